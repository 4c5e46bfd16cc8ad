"""The HDF5 file that `convert` writes, and which rows it sets aside for testing. docs/formats.md describes it."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from elmmpi.base.errors import InputError
from elmmpi.data.convert.encoder import EncodedRows
from elmmpi.data.groups import Census, keys_of
from elmmpi.data.hdf5.datasets import CATEGORIES, DROPPED, column_path, describe_columns
from elmmpi.data.hdf5.decoding import NAMES
from elmmpi.data.hdf5.opening import attribute, open_file
from elmmpi.data.marks import Marks
from elmmpi.data.recipe import Recipe
from elmmpi.data.summaries import splitmix64

FORMAT = "elmmpi-data"
_CHUNK_BYTES, _COPY_BYTES = 2**20, 2**24
_WIDEST_FIXED_TEXT = 128

_MILLION = 10**6
TestRows = Callable[[int, EncodedRows, np.ndarray], np.ndarray]
"""Flags for the wanted rows of a piece, given how many came before."""


class ConvertedFile:
    def __init__(self, file: h5py.File, check: Callable[[], None], split: TestRows | None) -> None:
        self._file, self._check, self._split = file, check, split
        self._datasets: dict[str, h5py.Dataset] = {}
        self.rows = {"": 0, "test/": 0}
        """By the start of the paths."""
        self.holes = self._unwanted = 0
        """The rows that were not wanted between two that were, and those since the last."""

    def append(self, piece: EncodedRows, wanted: np.ndarray) -> None:
        """Add the `wanted` rows."""
        carried = {column_path(DROPPED, name): texts for name, texts in piece.carried.items()}
        columns = {"X": piece.x, "y": piece.y} | carried
        arrays = {name: _as_array(values) for name, values in columns.items() if values is not None}
        self._count_holes(wanted)
        parts = {"": wanted}
        if self._split:
            is_test = np.zeros(len(wanted), bool)
            is_test[wanted] = self._split(sum(self.rows.values()), piece, wanted)
            parts = {"": wanted & ~is_test, "test/": is_test}
        for prefix, rows in ((prefix, rows) for prefix, rows in parts.items() if rows.any()):
            for name, values in arrays.items():
                chosen = values if rows.all() else values[rows]
                _add_rows(self._dataset_for(prefix + name, chosen), chosen)
            self.rows[prefix] += int(rows.sum())
        self._check()

    def finish(self, recipe: Recipe, marks: Marks, words: dict[int, list[str]]) -> None:
        """The `words` of each input that holds categories are by its place."""
        self._file.attrs["format"] = FORMAT
        marks.write(self._file)
        y_names = [column.name for column in recipe.of("target")] if recipe.named else []
        if odd := [name for name in recipe.input_names + y_names if "\0" in name]:
            raise InputError(f"The column '{odd[0][:60]}' has a NUL byte in its name, so part of the file may be lost.")
        for prefix in (prefix for prefix, rows in self.rows.items() if rows):
            describe_columns(self._file, f"{prefix}X", recipe, {} if prefix else words)
            if prefix and words:
                self._file[CATEGORIES.format(f"{prefix}X")] = self._file[CATEGORIES.format("X")]
            if (y := self._datasets.get(f"{prefix}y")) is not None and y.dtype.kind in "SO":
                y.attrs["_FillValue"] = ""
            if y_names and y is not None:
                self._file[NAMES.format(f"{prefix}y")] = np.array(y_names, h5py.string_dtype())

    def _count_holes(self, wanted: np.ndarray) -> None:
        if not len(places := np.flatnonzero(wanted)):
            self._unwanted += len(wanted)
            return
        before = self._unwanted + places[0] if any(self.rows.values()) else 0
        self.holes += int(before + places[-1] - places[0] + 1 - len(places))
        self._unwanted = int(len(wanted) - 1 - places[-1])

    def _dataset_for(self, name: str, values: np.ndarray) -> h5py.Dataset:
        """If its type cannot hold the values too, its rows are copied into one that can."""
        old = self._datasets.get(name)
        dtype = values.dtype if old is None else np.result_type(old.dtype, values.dtype)
        if old is not None and dtype == old.dtype:
            return old
        if dtype.kind in "SO":
            dtype = h5py.string_dtype(length=dtype.itemsize if dtype.kind == "S" else None)
        shape = values.shape[1:]
        row_bytes = dtype.itemsize * math.prod(shape)
        chunk_rows = max(1, min(_CHUNK_BYTES // row_bytes, max(len(values), 256)))
        self._file.pop(name, None)
        new = self._file.create_dataset(name, (0, *shape), dtype, maxshape=(None, *shape), chunks=(chunk_rows, *shape))
        for start in range(0, 0 if old is None else len(old), step := max(1, _COPY_BYTES // row_bytes)):
            _add_rows(new, old[start : start + step])  # type: ignore[index]
        self._datasets[name] = new
        return new


def is_converted(path: Path) -> bool:
    if not h5py.is_hdf5(path):
        return False
    with open_file(path) as file:
        return attribute(file, "format") == FORMAT


def _add_rows(dataset: h5py.Dataset, values: np.ndarray) -> None:
    dataset.resize(len(dataset) + len(values), axis=0)
    dataset[-len(values) :] = values.astype(dataset.dtype, copy=False).view(dataset.dtype)


def _as_array(values: np.ndarray | pa.Array) -> np.ndarray:
    """Text of a fixed length is far faster to write. It is a power of two, so that it seldom has to grow."""
    if isinstance(values, np.ndarray):
        return values
    width = max(8, 1 << ((pc.max(pc.binary_length(values)).as_py() or 1) - 1).bit_length())
    if width > _WIDEST_FIXED_TEXT:
        return values.cast(pa.binary()).to_numpy(zero_copy_only=False)
    return np.frombuffer(pc.ascii_rpad(values, width, "\0").buffers()[2], f"S{width}", len(values))


@dataclass(frozen=True)
class Split:
    fraction: float
    seed: int = 0
    last: bool = False
    of_each_group: bool = False
    """Whether the last rows are those of each."""

    def planned(self, pieces: Iterable[EncodedRows], group: str | None) -> TestRows:
        """The `pieces` are read only if the last rows or whole groups are to be taken."""
        if self.last and self.of_each_group and group:
            return self._last_of_each(pieces, group)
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

    def _last_of_each(self, pieces: Iterable[EncodedRows], group: str) -> TestRows:
        rows = Counter(key for piece in pieces for key in self._keys(piece, group)[~piece.skipped].tolist())
        left = {key: count - round(self.fraction * count) for key, count in rows.items()}

        def is_late(key: int) -> bool:
            left[key] -= 1
            return left[key] < 0

        return lambda first, piece, wanted: np.fromiter(map(is_late, self._keys(piece, group)[wanted].tolist()), bool)

    def _keys(self, piece: EncodedRows, group: str) -> np.ndarray:
        return self._drawn(keys_of(piece.carried[group].to_pylist()))

    def _drawn(self, numbers: np.ndarray) -> np.ndarray:
        return splitmix64(numbers.astype(np.uint64) + splitmix64(np.array([(self.seed + 1) % 2**64], np.uint64)))
