"""One dataset as columns of a table."""

import math
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import h5py
import numpy as np

from elmmpi.data.hdf5 import find_dataset, load_filters
from elmmpi.data.virtual import inspect_sources
from elmmpi.settings.errors import InputError


@dataclass(frozen=True)
class Columns:
    path: str
    name: str
    shape: tuple[int, ...]
    is_text: bool
    band_bytes: int
    """Of the chunks that one row touches. A cache of this size decompresses each chunk once."""
    files: tuple[str, ...]
    """All the files that its values come from."""
    reopen_at: tuple[int, ...]

    @classmethod
    def find(cls, file: h5py.File, name: str) -> "Columns":
        dataset = find_dataset(file, name)
        is_text = h5py.check_string_dtype(dataset.dtype) is not None
        if not is_text and dataset.dtype.kind not in "biuf":
            raise InputError(f"{file.filename}: {name} has the type {dataset.dtype}. It must hold real numbers.")
        if not dataset.shape or 0 in dataset.shape[1:]:
            raise InputError(f"{file.filename}: {name} has the shape {dataset.shape}, which is not a table of rows.")
        load_filters(dataset)
        sources, reopen_at = inspect_sources(dataset) if dataset.is_virtual else ([], [])
        files = tuple(dict.fromkeys([file.filename, dataset.file.filename, *sources]))
        return cls(file.filename, name, dataset.shape, is_text, _band_bytes(dataset), files, tuple(reopen_at))

    @property
    def rows(self) -> int:
        return self.shape[0]

    @property
    def width(self) -> int:
        return math.prod(self.shape[1:])

    def place(self, row: int, column: int) -> str:
        index = (row, *np.unravel_index(column, self.shape[1:])) if self.shape[1:] else (row,)
        return f"{self.path}: {self.name}[{', '.join(map(str, index))}]"

    def reader(self, file: h5py.File) -> Callable[[int, int], np.ndarray]:
        """A function from a span of rows to their (k, width) values."""
        opened: dict[int, h5py.Dataset] = {}

        def read_part(start: int, stop: int) -> np.ndarray:
            if (part := bisect_right(self.reopen_at, start)) not in opened:
                opened.clear()
                opened[part] = self._reopened(file)
            return opened[part][start:stop].reshape(stop - start, self.width)

        def read(start: int, stop: int) -> np.ndarray:
            cuts = self.reopen_at[bisect_right(self.reopen_at, start) : bisect_right(self.reopen_at, stop - 1)]
            parts = [read_part(*span) for span in pairwise([start, *cuts, stop])]
            values = parts[0] if len(parts) == 1 else np.concatenate(parts)
            return self._decoded(values) if self.is_text else values

        return read

    def _reopened(self, file: h5py.File) -> h5py.Dataset:
        dataset = find_dataset(file, self.name)
        if dataset.shape != self.shape:
            raise InputError(
                f"{self.path} changed during the run: {self.name} was {self.shape}, and is {dataset.shape}."
            )
        load_filters(dataset)
        return dataset

    def _decoded(self, values: np.ndarray) -> np.ndarray:
        words, positions = np.unique(values.astype(bytes), return_inverse=True)
        try:
            return np.array([word.decode() for word in words])[positions].reshape(values.shape)
        except UnicodeDecodeError as error:
            raise InputError(f"{self.path}: {self.name} holds {bytes(error.object)!r}, which is not UTF-8.") from None


def _band_bytes(dataset: h5py.Dataset) -> int:
    if not dataset.chunks:
        return 0
    across = (math.ceil(size / chunk) for size, chunk in zip(dataset.shape[1:], dataset.chunks[1:], strict=True))
    return math.prod(across) * math.prod(dataset.chunks) * dataset.dtype.itemsize
