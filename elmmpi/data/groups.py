"""Rows that belong together. A group is known by a hash of its value, its *key*, and the lowest keys are held out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xxhash

from elmmpi.base import spans
from elmmpi.base.errors import InputError
from elmmpi.base.spans import Spans
from elmmpi.data.data_file import DataFile
from elmmpi.data.kinds import as_category
from elmmpi.data.table import missing_cells

_MOST_COUNTED = 2**16
_ROWS_AT_ONCE = 2**16


def keys_of(cells: Sequence[Any], words: Mapping[Any, str] | None = None) -> np.ndarray:
    """7, 7.0 and '7' are one group, and so are the enums of two files that have the same `words`."""

    def key(cell: Any) -> int:
        cell = (words or {}).get(cell, cell)
        text = str(int(cell)) if isinstance(cell, float) and cell.is_integer() else as_category(str(cell))
        return xxhash.xxh3_64_intdigest(text.encode())

    known = {cell: key(cell) for cell in set(cells)}
    return np.fromiter(map(known.__getitem__, cells), np.uint64, len(cells))


def read_keys(files: Mapping[int, DataFile], wanted: Spans, allow_missing: bool) -> Iterator[tuple[int, np.ndarray]]:
    """Runs of these rows, each with its position. The files are given by theirs. Rows with no value are one group."""
    for origin, file in files.items():
        if not (own := spans.within(wanted, origin, origin + file.rows)):
            continue
        words = dict(file.group.parts[0].decoding.numbering)
        with file.alone(file.group).open() as read:
            for start, stop in spans.pieces(own, _ROWS_AT_ONCE):
                values = read(start - origin, stop - origin).x
                cells, gaps = np.asarray(values)[:, 0].tolist(), missing_cells(values)
                for row in () if gaps is None else np.flatnonzero(gaps):
                    cells[row] = ""
                if "" in cells and not allow_missing:
                    raise InputError(
                        f"{file.place('group', start - origin + cells.index(''), 0)} is missing, but each row needs "
                        "a group. Fill it in. With data.missing: skip, all such rows count as one group."
                    )
                yield start, keys_of(cells, words)


@dataclass(frozen=True)
class Census:
    """The lowest keys in order, and the rows of each. Censuses add up, in any order."""

    keys: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))
    rows: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))

    @classmethod
    def of(cls, keys: np.ndarray) -> "Census":
        return cls(*np.unique(keys, return_counts=True))

    def __add__(self, other: "Census") -> "Census":
        keys, which = np.unique(np.concatenate([self.keys, other.keys]), return_inverse=True)
        rows = np.bincount(which, np.concatenate([self.rows, other.rows]), len(keys)).astype(np.int64)
        return Census(keys[:_MOST_COUNTED], rows[:_MOST_COUNTED])

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def is_complete(self) -> bool:
        return len(self) < _MOST_COUNTED

    def nearest(self, rows: float) -> int:
        """How many of the first groups come closest to so many rows. It is at least one, and never all."""
        return 1 + int(abs(self.rows[:-1].cumsum() - rows).argmin())
