"""The weighted sample of rows whose sums precondition the passes, and how it is drawn.

A row's leverage is the share that it has in its own score. A row unlike all others has nearly 1.
"""

from collections.abc import Generator
from dataclasses import dataclass, field, replace

import numpy as np

from elmmpi.base import spans
from elmmpi.base.spans import Spans
from elmmpi.data.summaries import uniform_hash
from elmmpi.data.table import Block, Table

_BY_LEVERAGE = 0.5


@dataclass(frozen=True)
class RowSample:
    """The first `whole` rows as they are, and then some of the others, each of which stands for many."""

    covered: int
    """The rows that it was taken from. Those of later files had no chance."""
    whole: int = 0
    rows: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    """(k,) ascending positions."""
    factors: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """(k,) on their weights: one over each row's chance."""
    drawn_for: int = 0
    """The size that was asked for, or 0 if it was taken blindly."""

    def __len__(self) -> int:
        return self.whole + len(self.rows)

    @classmethod
    def everything(cls, rows: int) -> "RowSample":
        return cls(rows, rows, drawn_for=rows)

    @classmethod
    def blindly(cls, rows: int, count: int) -> "RowSample":
        """One row from each of `count` stretches, since files are often sorted."""
        edges = np.linspace(0, rows, min(count, rows) + 1).round().astype(np.int64)
        lengths = np.diff(edges)
        return cls(
            rows, 0, edges[:-1] + (uniform_hash(edges[1:], rows) * lengths).astype(np.int64), lengths.astype(float)
        )

    def among(self, rows: Spans) -> Spans:
        """Which of the picks lie in these rows of the table."""
        edges = np.array(rows, np.int64).reshape(-1, 2)
        before = np.minimum(edges, self.whole) + np.searchsorted(self.rows, edges)
        return spans.union((start, stop) for start, stop in before.tolist())

    def factors_of(self, rows: np.ndarray) -> np.ndarray:
        """0 for a row that is not picked."""
        found, places = (rows < self.whole).astype(float), np.searchsorted(self.rows, rows)
        is_picked = places < np.searchsorted(self.rows, rows, side="right")
        found[is_picked] = self.factors[places[is_picked]]
        return found


class SampledTable(Table):
    """A table of the picks alone, in which they are counted from 0."""

    def __init__(self, table: Table, row_sample: RowSample) -> None:
        super().__init__(table.files, table.skip_missing, table.fades)
        self._row_sample = row_sample

    def blocks(self, wanted: Spans) -> Generator[Block, None, None]:
        row_sample = self._row_sample
        yield from super().blocks(spans.within(wanted, 0, row_sample.whole))
        places = spans.within(wanted, row_sample.whole, len(row_sample))
        stretches = [
            (int(row_sample.rows[a - row_sample.whole]), int(row_sample.rows[b - 1 - row_sample.whole]) + 1)
            for a, b in places
        ]
        for block in super().blocks(stretches):
            first = self.edges[block.file] + block.start
            own = slice(*np.searchsorted(row_sample.rows, [first, first + len(block.skipped)]))
            rows = block.rows[taken := row_sample.rows[own] - first]
            weighted = replace(rows, weight=rows.weight * row_sample.factors[own])
            yield replace(block, rows=weighted, skipped=block.skipped[taken])


@dataclass(frozen=True)
class LeveragePass:
    """A pass over the rows that picks some. A row's leverage is about w·‖[h, 1]·sketch‖²."""

    sketch: np.ndarray
    """(m + 1, k)"""
    gain: float
    floor: float
    """A row's chance is floor + gain·leverage."""
    left: Spans
    found: RowSample
    double: bool
    """Whether they are to be summed in float64."""

    def chosen(
        self, rows: np.ndarray, leverage: np.ndarray, weight: np.ndarray, earlier: RowSample
    ) -> tuple[np.ndarray, np.ndarray]:
        """Those of these rows that are picked, and their factors. The sketch was made from the `earlier` picks.

        One of those stood for many rows, which has made its own leverage look that much smaller.
        """
        chance = np.fmin(self.floor + leverage * np.maximum(self.gain, earlier.factors_of(rows)), 1)
        is_picked = (uniform_hash(rows, self.found.drawn_for) < chance) & (weight > 0)
        return rows[is_picked], 1 / chance[is_picked]

    def with_found(self, chosen: list[tuple[np.ndarray, np.ndarray]], left: Spans) -> "LeveragePass":
        rows, factors = map(np.concatenate, zip((self.found.rows, self.found.factors), *chosen, strict=True))
        order = np.argsort(rows)
        return replace(self, left=left, found=replace(self.found, rows=rows[order], factors=factors[order]))


def gain_and_floor(leverages: np.ndarray, share: float) -> tuple[float, float]:
    """That pick this `share` of rows like those with these leverages: half of them blindly, half by leverage."""
    floor, leverages = (1 - _BY_LEVERAGE) * share, np.fmin(leverages, 1e30)
    gains = np.geomspace(1e-3, 1e6, 200)
    shares = [np.minimum(floor + gain * leverages, 1).mean() for gain in gains]
    return float(np.interp(share, shares, gains)), floor
