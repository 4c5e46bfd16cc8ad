"""The pass without products that finds statistics, classes and bad values before any expensive work."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np

from elmmpi.base import spans
from elmmpi.base.errors import ElmError, InputError
from elmmpi.base.spans import Spans
from elmmpi.data.copies import least_keys
from elmmpi.data.derivatives import Operators
from elmmpi.data.labels import MOST_CLASSES, Label
from elmmpi.data.summaries import Content, Moments, Sample, merged, pooled, positioned, row_hashes, thinned
from elmmpi.data.table import Block, Rows, Table
from elmmpi.parallel.team import Team


@dataclass
class Findings:
    """What some rows of a table hold. Rows with weight 0 count only for the digests."""

    rows: Spans = field(default_factory=list)
    contents: dict[int, Content] = field(default_factory=dict)
    """By file."""
    inputs: Moments | None = None
    samples: list[Sample] = field(default_factory=list)
    """Pooled into one after `+`."""

    def __add__(self, other: "Findings") -> "Findings":
        samples = self.samples + other.samples
        return Findings(
            spans.union(self.rows + other.rows),
            {file: self.content(file) + other.content(file) for file in sorted(self.contents | other.contents)},
            merged(self.inputs, other.inputs),
            [pooled(samples)] if samples else [],
        )

    def content(self, file: int) -> Content:
        return self.contents.get(file, Content())


class Scan:
    """Each rank reads its share of the rows that `found` does not cover yet."""

    def __init__(self, team: Team, table: Table, found: Findings | None = None, large_sample: bool = False) -> None:
        self._team, self._table, self._large_sample = team, table, large_sample
        self._before, self._mine = found or Findings(), Findings()
        self._threshold = np.uint64(2**64 - 1)

    def steps(self) -> Generator[int, None, None]:
        """Scan, yielding about how many rows all ranks have done. Collective, and equally long on all ranks."""
        team, table = self._team, self._table
        remaining = spans.without([(0, table.rows)], self._before.rows)
        share = spans.split(remaining, team.size)[team.rank - team.root]
        count = team.reduce(sum(map(len, table.pieces(share).values())), max)
        with closing(table.blocks(share)) as blocks:
            for step in range(count):
                try:
                    if not team.has_failed and (block := next(blocks, None)):
                        self._add(block)
                except ElmError as error:
                    team.defer_error(error)
                yield table.rows - spans.total(remaining) * (count - step - 1) // count

    def findings(self) -> Findings:
        """Of all ranks so far. Collective."""
        self._team.raise_if_any_failed()
        return self._before + self._team.reduce(Findings() + self._mine, Findings.__add__)

    def _add(self, block: Block) -> None:
        mine, counts = self._mine, block.rows.weight > 0
        rows = block.rows if counts.all() else block.rows[counts]
        assert rows.y is not None
        labels = self._label_weights(block, rows.y, rows.weight) if rows.y.ndim == 1 else ()
        of_x, of_rows = row_hashes(block.rows)
        digest, row_sum = int(positioned(of_rows, block.start).sum()), int(of_rows[counts].sum())
        totals = _totals_of_values(rows) if rows.y.ndim == 2 else ()
        content = mine.content(block.file)
        keys = least_keys(rows, content.least_keys)
        gaps = int(np.isnan(rows.x).sum()) if self._table.files[block.file].takes_gaps else 0
        content += Content(digest, row_sum, len(rows.x), int(block.skipped.sum()), labels, totals, keys, gaps)
        if len(content.labels) > MOST_CLASSES:
            raise InputError(
                f"{self._table.files[block.file].path} has more than {MOST_CLASSES:,} different labels. "
                "If y is a quantity, set task: regression."
            )
        mine.contents[block.file] = content
        start = self._table.edges[block.file] + block.start
        mine.rows = spans.union([*mine.rows, (start, start + len(counts))])
        if len(rows.x):
            mine.inputs = merged(mine.inputs, Moments.of(rows.x, rows.weight))
            hashes = np.column_stack([of_x[counts], of_rows[counts], np.ones(len(rows.x), np.uint64)])
            chosen, kept = hashes[:, 0] <= self._threshold, (rows.x, thinned(rows.y))
            x, y = (values[chosen].view(values.dtype.str) for values in kept)  # without an enum's words
            places = start + np.flatnonzero(counts)[chosen]
            derivatives = None if rows.derivatives is None else rows.derivatives[chosen]
            self._offer(
                Sample(hashes[chosen], x, y, rows.weight[chosen], self._large_sample, places, None, derivatives)
            )

    def _offer(self, candidates: Sample) -> None:
        samples = self._mine.samples
        samples += [candidates] if len(candidates) else []
        if sum(map(len, samples)) > 2 * candidates.capacity:
            samples[:] = [pooled(samples)]
            self._threshold = samples[0].threshold

    def _label_weights(self, block: Block, y: np.ndarray, weight: np.ndarray) -> tuple[tuple[Label, float], ...]:
        labels = block.rows.y
        assert labels is not None
        if labels.dtype.kind == "f" and (fractional := np.flatnonzero(labels % 1)).size:
            place = self._table.files[block.file].place("y", block.start + fractional[0], 0)
            raise InputError(
                f"{place} is {labels[fractional[0]]}, but a class label is a whole number or text. "
                "For a continuous target, set task: regression."
            )
        distinct, inverse = np.unique(y, return_inverse=True)
        return tuple(zip(distinct.tolist(), np.bincount(inverse, weight).tolist(), strict=True))


def _totals_of_values(rows: Rows) -> tuple[float, ...]:
    assert rows.y is not None
    weight, y = rows.weight, rows.y
    if operators := Operators.of(rows.derivatives, np.ones(rows.x.shape[1])):
        gives_value = operators.terms == 1
        weight, y = weight[gives_value], y[gives_value] / operators.value[gives_value, None]
    return float(weight.sum()), *(weight @ y).tolist()
