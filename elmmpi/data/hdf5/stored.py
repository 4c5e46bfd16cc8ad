"""A dataset's rows as they are stored, read so that no chunk is decompressed twice."""

import math
import os
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Self

import h5py
import numpy as np

from elmmpi.base.errors import InputError
from elmmpi.base.wording import listing
from elmmpi.data.hdf5.decoding import joined_letters
from elmmpi.data.hdf5.opening import (
    MOST_CHUNKS_IN_A_ROW,
    MOST_PIECE_BYTES,
    MOST_ROWS,
    find_dataset,
    load_filters,
    read_box,
    require_at_most,
)
from elmmpi.data.hdf5.virtual import Corners, inspect_sources, keeping_open, reopening_rows

Read = Callable[[int, int], np.ndarray]
"""From a span of rows to their values."""
# Where a row's values lie far apart, each read costs a call or a seek for every column.
_ROWS_IF_SCATTERED = 8192
_CHUNKS_IF_SCATTERED = 2**14  # HDF5 needs some kilobytes for each chunk in a read
_CACHE_LINE = 64

_MOST_HELD_VALUES = 2**23


@dataclass(frozen=True)
class Stored:
    path: str
    name: str
    shape: tuple[int, ...]
    """As in the file."""
    itemsize: int
    files: tuple[str, ...]
    """All the files that its values come from."""
    chunks: tuple[int, ...] | None = None
    sources: tuple[tuple[Corners, tuple[str, ...]], ...] = field(default=(), compare=False)
    """Of a virtual dataset: the place of each, and the other HDF5 files that are opened for it."""
    hole: str | None = None
    """A message, if some of it was never written."""
    transposed: bool = False
    """Rows run along the last axis."""

    @classmethod
    def of(cls, path: str, name: str, dataset: h5py.Dataset) -> Self:
        """`path` and `name` are as the user gave them, and may be links to elsewhere."""
        load_filters(dataset)
        files, chunks, places = [path, dataset.file.filename, *_raw_files(dataset)], dataset.chunks, []
        hole = None if dataset.is_virtual else _hole(dataset)
        if dataset.is_virtual:
            inspected = inspect_sources(dataset, lambda inner: cls.of(inner.file.filename, name, inner))
            for place, opened, source in inspected:
                files += source.files
                places.append((place, (*opened, *(inner for _, paths in source.sources for inner in paths))))
                chunks, hole = source.chunks if len(source.shape) == dataset.ndim else None, hole or source.hole
        unique = tuple(dict.fromkeys(files))
        return cls(path, name, dataset.shape, dataset.dtype.itemsize, unique, chunks, tuple(places), hole)

    @property
    def rows(self) -> int:
        return self._turned(self.shape)[0]

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self._turned(self.shape)[1:]

    @property
    def row_bytes(self) -> int:
        return self.itemsize * math.prod(self.row_shape)

    @property
    def band(self) -> int:
        """How many rows are best read at once."""
        is_scattered = self.transposed or len(self.shape) == 1
        if not self.chunks:
            return _ROWS_IF_SCATTERED if self.transposed or (is_scattered and self.row_bytes < 2**13) else 1
        height = self._turned(self.chunks)[0]
        count = min(_ROWS_IF_SCATTERED // height, _CHUNKS_IF_SCATTERED // self._chunks_in_a_row)
        return height * max(1, count) if is_scattered and self.row_bytes < 2**13 else height

    @property
    def _chunks_in_a_row(self) -> int:
        sizes = zip(self.row_shape, self._turned(self.chunks or ())[1:], strict=False)
        return max(1, math.prod(-(-size // chunk) for size, chunk in sizes))

    def require_within_limits(self) -> None:
        label, rechunk = f"{self.path}: {self.name}", "Rechunk it, as by h5repack"
        chunk_bytes = self.itemsize * math.prod(self.chunks or ())
        require_at_most(MOST_ROWS, self.rows, "rows", label)
        require_at_most(MOST_PIECE_BYTES, self.row_bytes, "bytes in a row", label)
        require_at_most(MOST_PIECE_BYTES, chunk_bytes, "bytes in a chunk", label, rechunk)
        require_at_most(MOST_CHUNKS_IN_A_ROW, self._chunks_in_a_row, "chunks in a row", label, rechunk)

    def index(self, row: int, column: int) -> str:
        """A value's place as the file has it."""
        within = np.unravel_index(column, self.row_shape) if self.row_shape else ()
        return ", ".join(map(str, self._turned((row, *map(int, within)))))

    def reader(self, file: h5py.File, most_rows: int) -> Read:
        """Reads on to the end of a band, up to `most_rows`, and keeps what was not yet asked for."""
        read, band = self._source(file), self.band
        first, kept = 0, np.empty(0)

        def from_band(start: int, stop: int) -> np.ndarray:
            nonlocal first, kept
            parts, asked = [], stop - start
            while start < stop:
                if not first <= start < first + len(kept):
                    first, kept = start, np.empty(0)  # frees the spent band before the next is read
                    kept = read(start, min(-(-stop // band) * band, max(stop, start + most_rows), self.rows))
                # A view of a tall band would keep it in memory beside the next.
                rows = slice(start - first, stop - first)
                parts.append(kept[rows].copy() if len(kept) > 4 * asked else kept[rows])
                start += len(parts[-1])
            return parts[0] if len(parts) == 1 else np.concatenate(parts or [read(stop, stop)])

        return read if band == 1 else from_band

    def _source(self, file: h5py.File) -> Read:
        places, axis = [place for place, _ in self.sources], -self.transposed
        reopen_at = reopening_rows(places, axis, f"{self.name} in {self.path}")
        firsts, lasts = np.array([(first[axis], last[axis]) for first, last in places]).reshape(-1, 2).T
        opened: dict[int, h5py.Dataset] = {}

        def read_part(start: int, stop: int) -> np.ndarray:
            if (part := bisect_right(reopen_at, start)) not in opened:
                opened.clear()
                opened[part] = self._reopened(file)
            touched = np.flatnonzero((firsts < stop) & (start <= lasts))
            with keeping_open(opened[part], {path for source in touched for path in self.sources[source][1]}):
                return self._rows_of(opened[part], start, stop)

        def read(start: int, stop: int) -> np.ndarray:
            cuts = reopen_at[bisect_right(reopen_at, start) : bisect_right(reopen_at, stop - 1)]
            parts = [read_part(*span) for span in pairwise([start, *cuts, stop])]
            return parts[0] if len(parts) == 1 else np.concatenate(parts)

        return read

    def _rows_of(self, dataset: h5py.Dataset, start: int, stop: int) -> np.ndarray:
        if self.transposed:
            return read_box(dataset, *[slice(None)] * (dataset.ndim - 1), slice(start, stop)).T
        if not (self.chunks and len(self.shape) == 2 and self.chunks[1] * self.itemsize < _CACHE_LINE < self.row_bytes):
            return read_box(dataset, slice(start, stop))
        # HDF5 would scatter each narrow chunk over the rows value by value.
        values = np.empty((stop - start, self.shape[1]), dataset.dtype, order="F")
        for left in range(0, self.shape[1], self.chunks[1]):
            columns = slice(left, left + self.chunks[1])
            values[:, columns] = read_box(dataset, slice(start, stop), columns)
        return values

    def _reopened(self, file: h5py.File) -> h5py.Dataset:
        dataset = find_dataset(file, self.name)
        if dataset.shape != self.shape:
            raise InputError(
                f"{self.path} changed during the run: {self.name} was {self.shape}, and is {dataset.shape}."
            )
        load_filters(dataset)
        return dataset

    def _turned(self, axes: tuple[int, ...]) -> tuple[int, ...]:
        return axes[::-1] if self.transposed else axes


def _hole(dataset: h5py.Dataset) -> str | None:
    """HDF5 reads what was never written as the fill value, which is usually 0."""
    if dataset.chunks:
        wanted = math.prod(-(-size // chunk) for size, chunk in zip(dataset.shape, dataset.chunks, strict=True))
        written = dataset.id.get_num_chunks() if wanted else 0
        problem = f"{wanted - written} of its {wanted} chunks were" if written < wanted else None
    elif dataset.external:  # past the end of a raw file, it reads zeros
        paths, lacking = _raw_files(dataset), dataset.nbytes
        for path, (_, offset, size) in zip(paths, dataset.external, strict=True):
            lacking -= min(max(os.path.getsize(path) - offset, 0), size) if os.path.isfile(path) else 0
        problem = f"{lacking} bytes of its raw files ({listing(paths, 3)}) were" if lacking > 0 else None
    else:
        problem = "it was" if dataset.size and not dataset.id.get_storage_size() else None
    return problem and (
        f"{dataset.file.filename}: {dataset.name} is incomplete: {problem} never written, and would read as fill "
        "values. Finish writing it, or resize it to the rows that it has."
    )


def _raw_files(dataset: h5py.Dataset) -> list[str]:
    """Where HDF5 looks for values that lie outside its file: from the working directory, unless told otherwise."""
    folder = os.path.dirname(os.path.abspath(dataset.file.filename))
    prefix, paths = os.environ.get("HDF5_EXTFILE_PREFIX", "").replace("${ORIGIN}", folder), []
    for name, _, _ in dataset.external or ():
        path, beside = os.path.join(prefix, name), os.path.join(folder, name)
        if not prefix and os.path.isfile(beside) and os.path.realpath(path) != os.path.realpath(beside):
            raise InputError(
                f"{dataset.file.filename}: {dataset.name} is stored in {name}, which HDF5 would look for in the "
                "working directory. To read the one beside it, export HDF5_EXTFILE_PREFIX='${ORIGIN}'."
            )
        paths.append(path)
    return paths


@dataclass(frozen=True)
class SparseRows(Stored):
    """A group in the compressed sparse row format."""

    parts: tuple[Stored, ...] = ()

    @classmethod
    def of_group(cls, file: h5py.File, name: str, shape: tuple[int, ...]) -> "SparseRows":
        names = (f"{name}/{part}" for part in ("indptr", "indices", "data"))
        parts = tuple(Stored.of(file.filename, part, find_dataset(file, part)) for part in names)
        if len(shape) != 2 or parts[0].rows != shape[0] + 1 or parts[1].rows != parts[2].rows:
            raise InputError(f"{file.filename}: the parts of the sparse matrix {name} do not fit its shape {shape}.")
        hole = next((part.hole for part in parts if part.hole), None)
        return cls(file.filename, name, shape, parts[2].itemsize, parts[2].files, hole=hole, parts=parts)

    def _source(self, file: h5py.File) -> Read:
        from scipy.sparse import csr_array

        edges_of, columns_of, values_of = (part.reader(file, _MOST_HELD_VALUES) for part in self.parts)

        def read(start: int, stop: int) -> np.ndarray:
            edges = edges_of(start, stop + 1)
            span = int(edges[0]), int(edges[-1])
            try:
                if not 0 <= span[0] <= span[1] <= self.parts[2].rows:
                    raise ValueError("its indptr points outside its data")
                parts = values_of(*span), columns_of(*span), edges - edges[0]
                matrix = csr_array(parts, shape=(stop - start, self.shape[1]))
                matrix.check_format()
            except ValueError as error:
                raise InputError(f"{self.path}: the sparse matrix {self.name} is damaged: {error}.") from None
            return matrix.toarray()

        return read


@dataclass(frozen=True)
class LetterRows(Stored):
    """NetCDF's older kind of text, with an axis for the letters."""

    raw: Stored | None = None

    @classmethod
    def of_letters(cls, letters: Stored) -> "LetterRows":
        rows, length = letters.shape
        chunks = letters.chunks and letters.chunks[:1]
        return cls(letters.path, letters.name, (rows,), length, letters.files, chunks, hole=letters.hole, raw=letters)

    def _source(self, file: h5py.File) -> Read:
        assert self.raw
        read = self.raw._source(file)
        return lambda start, stop: joined_letters(read(start, stop))
