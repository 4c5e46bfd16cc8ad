"""Which of a table's rows `convert` sets aside for testing."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from elmmpi.data.content import splitmix64
from elmmpi.data.groups import Census, keys_of
from elmmpi.settings.errors import InputError
from elmmpi.sheets.encoder import EncodedRows

_MILLION = 10**6
TestRows = Callable[[int, EncodedRows, np.ndarray], np.ndarray]
"""Flags for the wanted rows of a piece, given how many came before."""


@dataclass(frozen=True)
class Split:
    fraction: float
    seed: int = 0
    last: bool = False

    def planned(self, pieces: Iterable[EncodedRows], group: str | None) -> TestRows:
        """The `pieces` are read only if the last rows or whole groups are to be taken."""
        if self.last:
            rows = sum(int((~piece.skipped).sum()) for piece in pieces)
            edge = rows - round(self.fraction * rows)
            return lambda first, piece, wanted: np.arange(first, first + wanted.sum()) >= edge
        if not group:
            return lambda first, piece, wanted: self.test_rows(first, int(wanted.sum()))
        census = sum((Census.of(self._keys(piece, group)[~piece.skipped]) for piece in pieces), Census())
        if len(census) < 2:
            raise InputError(f"All rows have the same {group}, so --test-fraction cannot keep the groups whole.")
        last = np.uint64(self.fraction * 2**64)
        if census.is_complete:
            last = census.keys[census.nearest(self.fraction * census.rows.sum()) - 1]
        return lambda first, piece, wanted: self._keys(piece, group)[wanted] <= last

    def test_rows(self, first: int, count: int) -> np.ndarray:
        """One from each stretch of 1 / fraction rows, so the share is exact and a sorted file is stratified."""
        rows, parts = np.arange(first, first + count), round(self.fraction * _MILLION)
        stretch = rows * parts // _MILLION
        start, stop = -(-stretch * _MILLION // parts), -(-(stretch + 1) * _MILLION // parts)
        return rows == start + (self._drawn(stretch) % (stop - start).astype(np.uint64)).astype(np.int64)

    def _keys(self, piece: EncodedRows, group: str) -> np.ndarray:
        return self._drawn(keys_of(piece.carried[group].to_pylist()))

    def _drawn(self, numbers: np.ndarray) -> np.ndarray:
        return splitmix64(numbers.astype(np.uint64) + splitmix64(np.array([(self.seed + 1) % 2**64], np.uint64)))
