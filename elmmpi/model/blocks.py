"""Matrices in a file that are written and read a square block at a time, each with its own checksum."""

from collections.abc import Callable, Iterator
from itertools import product

import h5py
import numpy as np
import xxhash

from elmmpi.base.errors import InputError
from elmmpi.model import checked

SIDE = 512
Block = tuple[slice, slice]


def blocks(rows: slice, columns: slice, shape: tuple[int, ...]) -> Iterator[Block]:
    """Those of a matrix of that shape that hold some of these rows and columns."""
    along = (
        [slice(start, min(start + SIDE, size)) for start in range(part.start // SIDE * SIDE, part.stop, SIDE)]
        for part, size in zip((rows, columns), shape, strict=True)
    )
    return product(*along)


def write(
    group: h5py.Group, name: str, shape: tuple[int, int], values_of: Callable[[slice, slice], np.ndarray]
) -> None:
    dataset, digests = group.create_dataset(name, shape, "<f8"), np.zeros(-(-np.array(shape) // SIDE), np.uint64)
    for rows, columns in blocks(slice(0, shape[0]), slice(0, shape[1]), shape):
        dataset[rows, columns] = values = values_of(rows, columns)
        digests[rows.start // SIDE, columns.start // SIDE] = _digest(values)
    checked.write(group, f"{name}_xxh3", digests)


class Matrix:
    def __init__(self, group: h5py.Group, name: str) -> None:
        self._dataset, self._digests = group[name], checked.read(group[f"{name}_xxh3"])
        self.shape: tuple[int, ...] = self._dataset.shape

    def read(self, rows: slice, columns: slice) -> np.ndarray:
        out = np.empty((rows.stop - rows.start, columns.stop - columns.start), order="F")
        for block in blocks(rows, columns, self.shape):
            shared = [(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(block, (rows, columns), strict=True)]
            there, here = (
                tuple(
                    slice(start - part.start, stop - part.start)
                    for (start, stop), part in zip(shared, parts, strict=True)
                )
                for parts in (block, (rows, columns))
            )
            out[here] = self._block(*block)[there]
        return out

    def verify(self) -> None:
        for block in blocks(slice(0, self.shape[0]), slice(0, self.shape[1]), self.shape):
            self._block(*block)

    def _block(self, rows: slice, columns: slice) -> np.ndarray:
        values = self._dataset[rows, columns]
        if _digest(values) != self._digests[rows.start // SIDE, columns.start // SIDE]:
            raise InputError(
                f"{self._dataset.file.filename} is damaged: {self._dataset.name} does not match its checksum."
            )
        return values


def _digest(values: np.ndarray) -> int:
    return xxhash.xxh3_64_intdigest(np.ascontiguousarray(values, "<f8").data)
