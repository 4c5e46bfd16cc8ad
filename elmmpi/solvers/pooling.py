"""The rows of a table that are there only as sums: adding them to the tiles, and a network's errors on them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from elmmpi.base import spans
from elmmpi.base.spans import Span, Spans
from elmmpi.data.labels import class_codes
from elmmpi.data.table import Table
from elmmpi.model import blocks
from elmmpi.model.feed import Encoding
from elmmpi.parallel.team import Team
from elmmpi.solvers.sums import Sums
from elmmpi.solvers.sums_file import PARTS, Part, SumsFile


@dataclass(frozen=True)
class SummedRows:
    """One part of a file."""

    span: Span
    file: SumsFile
    name: str
    fade: float

    @classmethod
    def among(cls, table: Table, rows: Spans) -> list["SummedRows"]:
        found = []
        for at, file in ((at, file) for at, file in enumerate(table.files) if isinstance(file, SumsFile)):
            start, stop = table.span(at)
            parts = zip(((start, stop - file.counts.held_out), (stop - file.counts.held_out, stop)), PARTS, strict=True)
            found += [cls(span, file, name, table.fades[at]) for span, name in parts if spans.within(rows, *span)]
        return found

    def add_to(self, sums: Sums, encoding: Encoding, sign: float) -> None:
        """Collective."""
        gram, factor = sums.gram, sign * self.fade
        with sums.team.together(), self._opened(encoding, sums.shift) as part:
            if gram.team.root == sums.team.root:
                for (i, j), tile in gram.tiles.items():
                    tile += gram.backend.put(
                        np.asfortranarray(factor * part.gram(gram.tiling.of(i), gram.tiling.of(j)))
                    )
                if len(sums.cross):
                    rows = slice(sums.first_row, sums.first_row + len(sums.cross))
                    sums.cross += gram.backend.put(
                        np.asfortranarray(factor * part.cross(rows, slice(0, sums.cross.shape[1])))
                    )
            sums.totals = sums.totals + factor * part.totals

    def errors(
        self, team: Team, encoding: Encoding, shift: np.ndarray, weights: np.ndarray, bias: np.ndarray
    ) -> np.ndarray:
        """This rank's share of the rows' weight, and of each target's Σ w·(y − h·W − b)². Not collective."""
        every, found = slice(0, len(weights)), np.zeros(1 + len(bias))
        upper = [
            block for block in blocks.blocks(every, every, (len(weights),) * 2) if block[0].start <= block[1].start
        ]
        with self._opened(encoding, shift) as part:
            level = bias + shift @ weights - part.target_shift
            for rows, columns in upper[team.rank - team.root :: team.size]:
                values = part.gram(rows, columns)
                if rows == columns:
                    values, cross = (
                        np.triu(values, 1) + np.diag(values.diagonal() / 2),
                        part.cross(rows, slice(0, len(found))),
                    )
                    found[1:] += 2 * (weights[rows] * (cross[:, :1] * level - cross[:, 1:])).sum(axis=0)
                found[1:] += 2 * (weights[rows] * (values @ weights[columns])).sum(axis=0)
            if team.is_root:
                (weight, *sums), squares = part.totals[0], part.totals[1, 1:]
                found += [weight, *(squares + level * (weight * level - 2 * np.array(sums)))]
        return self.fade * found

    @contextmanager
    def _opened(self, encoding: Encoding, shift: np.ndarray) -> Iterator[Part]:
        with self.file.part(self.name) as part:
            if encoding.classes is not None and (own := self.file.counts.classes) is not None:
                part = part.with_outputs(class_codes(encoding.classes, own))
            yield part.about(shift, encoding.target_shift)
