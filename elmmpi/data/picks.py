"""A weighted sample of a table's rows, known by their positions."""

from collections.abc import Generator
from dataclasses import dataclass, field, replace

import numpy as np

from elmmpi.data.content import splitmix64
from elmmpi.data.table import Block, Table
from elmmpi.parallel import spans
from elmmpi.parallel.spans import Spans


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


def uniform_hash(rows: np.ndarray, seed: int) -> np.ndarray:
    """A number in [0, 1) for each position, whichever rank asks."""
    return (splitmix64(splitmix64(rows.astype(np.uint64)) + np.uint64(seed)) >> np.uint64(11)) / 2.0**53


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
