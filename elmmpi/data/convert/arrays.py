"""NumPy's .npy and MNIST's IDX: a short header, and then an array."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from elmmpi.base import spans
from elmmpi.base.errors import InputError
from elmmpi.data.convert.sheet import BATCH_BYTES, NUMBERS, TIMES, Batch, Kind, Sheet, rows_from
from elmmpi.data.convert.streams import open_bytes
from elmmpi.data.kinds import seconds_of
from elmmpi.data.recipe import require_few_columns

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_BAND_BYTES = 64 * 2**20
_KINDS: dict[str, Kind] = {
    "f": "number",
    "U": "text",
    "S": "text",
    "M": "timestamp",
    "m": "duration",
    **dict.fromkeys("biu", "whole"),
}


def is_array(start: bytes) -> bool:
    is_idx = len(start) > 4 and start[:2] == b"\0\0" and start[2] in _IDX_TYPES and start[3] > 0
    return is_idx or start.startswith(npy.MAGIC_PREFIX)


@dataclass(frozen=True)
class _Array:
    path: str
    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int
    by_columns: bool

    @property
    def width(self) -> int:
        return len(self.dtype.names or ()) or math.prod(self.shape[1:])

    @property
    def kinds(self) -> list[Kind]:
        types = [self.dtype[name] for name in self.dtype.names] if self.dtype.names else [self.dtype] * self.width
        return [_KINDS.get(dtype.kind, "other") for dtype in types]

    def pieces(self, rows: int) -> Iterator[np.ndarray]:
        """(k, width), or (k,) records."""
        values, size = math.prod(self.shape[1:]), self.dtype.itemsize
        # By columns, each read takes a seek for every column, and a compressed file is unpacked from its start.
        band = rows * max(_BAND_BYTES // max(rows * values * size, 1), 1) if self.by_columns else rows
        with open_bytes(self.path) as file:
            for start, stop in spans.pieces([(0, self.shape[0])], band):
                if self.by_columns:
                    places = (column * self.shape[0] + start for column in range(values))
                    raw = b"".join(self._read(file, place * size, (stop - start) * size) for place in places)
                else:
                    raw = self._read(file, start * values * size, (stop - start) * values * size)
                shape = (-1, *self.shape[1:])
                held = np.frombuffer(raw, self.dtype).reshape(shape, order="F" if self.by_columns else "C")
                for first in range(0, len(held), rows):
                    piece = held[first : first + rows].astype(self.dtype.newbyteorder("="), copy=False)
                    yield piece if self.dtype.names else piece.reshape(len(piece), -1)

    def _read(self, file: IO[bytes], place: int, length: int) -> bytes:
        file.seek(self.offset + place)
        if len(raw := file.read(length)) < length:
            raise InputError(f"{self.path} is truncated: it is too short for the shape {self.shape}.")
        return raw


def open_arrays(path: str, y_path: str | None) -> Sheet:
    """The columns of `y_path` follow the others, and are the targets."""
    arrays = [_open(one) for one in filter(None, (path, y_path))]
    x, y = arrays[0], arrays[-1]
    if x.shape[0] != y.shape[0]:
        raise InputError(f"{path} has {x.shape[0]} rows, but {y_path} has {y.shape[0]}.")
    if (y_path and x.dtype.names) or (y is not x and y.dtype.names):
        raise InputError(f"{path} and {y_path} cannot be paired, because one holds records. Name its target with --y.")
    kinds = tuple(kind for array in arrays for kind in array.kinds)

    def batches(numeric: Sequence[int], textual: Sequence[int]) -> Iterator[Batch]:
        if odd := [at for at in numeric if kinds[at] not in (*NUMBERS, *TIMES)]:
            raise InputError(f"{path}: its column {odd[0]} must hold real numbers.")
        row_bytes = sum(array.dtype.itemsize * math.prod(array.shape[1:]) for array in arrays)
        rows = max(BATCH_BYTES // max(8 * len(kinds), row_bytes), 1)
        for index, pieces in enumerate(zip(*(array.pieces(rows) for array in arrays), strict=True)):
            own, theirs = [at for at in numeric if at < x.width], [at - x.width for at in numeric if at >= x.width]
            parts = [_numbers(pieces[0], own), *([_numbers(pieces[1], theirs)] if theirs else [])]
            texts = {
                at: _as_text(_column(pieces[at >= x.width], at - (x.width if at >= x.width else 0))) for at in textual
            }
            yield Batch(np.hstack(parts), texts, rows_from(index * rows))

    targets, note = tuple(range(x.width, len(kinds))), f"an array of {x.shape}"
    is_table = bool(x.dtype.names) or x.kinds[0] not in NUMBERS
    return Sheet(
        path, x.dtype.names, kinds, batches, targets=targets, row_shape=x.shape[1:], note=note, is_table=is_table
    )


def is_vector(path: str) -> bool:
    array = _open(path)
    return len(array.shape) == 1 and not array.dtype.names


def _open(path: str) -> _Array:
    with open_bytes(path) as file:
        if not is_array(start := file.read(8)):
            raise InputError(f"{path} is neither .npy nor IDX, and only those come in pairs.")
        try:
            if start.startswith(npy.MAGIC_PREFIX):
                read_header = npy.read_array_header_1_0 if start[6] == 1 else npy.read_array_header_2_0
                shape, by_columns, dtype = read_header(file, max_header_size=2**22)
            else:
                sizes = np.frombuffer(start[4:] + file.read(4 * start[3] - 4), ">u4", start[3])
                shape, by_columns, dtype = tuple(sizes.tolist()), False, np.dtype(_IDX_TYPES[start[2]])
        except (ValueError, IndexError) as error:
            raise InputError(f"{path} is damaged: {error}.") from None
        array = _Array(path, shape, dtype, file.tell(), by_columns)
    if array.dtype.hasobject:
        raise InputError(f"{path} holds pickled objects, which could run code. Save it as numbers or fixed-width text.")
    if not array.shape or not array.width or (array.dtype.names and len(array.shape) > 1):
        raise InputError(f"{path} has the shape {array.shape}, which is not a table of rows.")
    require_few_columns(array.width, path)
    return array


def _column(piece: np.ndarray, column: int) -> np.ndarray:
    return piece[piece.dtype.names[column]] if piece.dtype.names else piece[:, column]


def _numbers(piece: np.ndarray, columns: list[int]) -> np.ndarray:
    if not columns:
        return np.empty((len(piece), 0), np.uint8)
    parts = [_column(piece, column) for column in columns] if piece.dtype.names else [piece[:, columns]]
    return np.column_stack([seconds_of(part) if part.dtype.kind in "Mm" else part for part in parts])


def _as_text(values: np.ndarray) -> pa.Array:
    values = values.astype(np.uint8) if values.dtype.kind == "b" else values
    if values.dtype.kind == "S":
        return pa.array([value.decode(errors="replace") for value in values.tolist()], pa.string())
    return pa.array(values.astype(str))
