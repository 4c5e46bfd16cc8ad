"""Arrays and text in a model's file, each with a checksum.

HDF5 checksums the metadata and we checksum the arrays. All text has a fixed length, because text of variable length
lies in a heap that neither covers, and HDF5 can hang or crash where that is damaged.
"""

from collections.abc import Iterator

import h5py
import numpy as np
import xxhash

from elmmpi.base import spans
from elmmpi.base.errors import InputError
from elmmpi.data.hdf5.opening import attribute

_MOST_PADDING = 2**27
"""Beyond it, as with one huge name among many, text goes into the heap after all."""
_PIECE_VALUES = 2**21


def columns_at_once(height: int) -> int:
    """Of a large array, which is written and checked in such pieces."""
    return max(1, _PIECE_VALUES // height)


def word(text: str) -> np.ndarray:
    """An attribute, with room to be edited."""
    return np.array(text.encode(), h5py.string_dtype(length=32))


def write(parent: h5py.Group, name: str, values: np.ndarray | list[str] | str) -> None:
    if isinstance(values, np.ndarray) and values.dtype.kind != "U":
        stored, digest = values, _digest(values)
    else:
        texts = [values] if isinstance(values, str) else list(values)
        encoded, digest = [text.encode() for text in texts], _text_digest(texts)
        length = max(1, *map(len, encoded))
        is_wasteful = length * len(encoded) > _MOST_PADDING + sum(map(len, encoded))
        stored = np.array(encoded, h5py.string_dtype(length=None if is_wasteful else length))
        stored = stored.reshape(() if isinstance(values, str) else -1)
    parent.create_dataset(name, data=stored).attrs["xxh3"] = word(digest)


def fill(dataset: h5py.Dataset, pieces: Iterator[np.ndarray]) -> None:
    """With as many of the next pieces as make up its columns."""
    digest, done = xxhash.xxh3_64(), 0
    while done < dataset.shape[1]:
        piece = next(pieces)
        dataset[:, done : done + piece.shape[1]] = piece
        digest.update(_column_major(piece))
        done += piece.shape[1]
    dataset.attrs["xxh3"] = word(digest.hexdigest())


def read_text(dataset: h5py.Dataset) -> list[str]:
    texts = [text.decode() for text in np.ravel(dataset[...]).tolist()]
    _require_digest(dataset, _text_digest(texts))
    return texts


def read(dataset: h5py.Dataset) -> np.ndarray:
    if h5py.check_string_dtype(dataset.dtype):
        values = np.array(read_text(dataset))
    else:
        values = np.asfortranarray(dataset[...], dataset.dtype.newbyteorder("="))
        _require_digest(dataset, _digest(values))
    values.flags.writeable = False
    return _finite(dataset, values)


def verify(dataset: h5py.Dataset) -> None:
    """Holding only a piece of it at a time."""
    digest = xxhash.xxh3_64()
    for start, stop in spans.pieces([(0, dataset.shape[1])], 2 * columns_at_once(len(dataset))):
        digest.update(_column_major(_finite(dataset, dataset[:, start:stop])))
    _require_digest(dataset, digest.hexdigest())


def _finite(dataset: h5py.Dataset, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise InputError(f"{dataset.file.filename} is damaged: {dataset.name} holds NaN or infinity.")
    return values


def _require_digest(dataset: h5py.Dataset, digest: str) -> None:
    if attribute(dataset, "xxh3") not in ("", digest):
        raise InputError(f"{dataset.file.filename} is damaged: {dataset.name} does not match its checksum.")


def _digest(values: np.ndarray) -> str:
    return xxhash.xxh3_64_hexdigest(_column_major(values))


def _text_digest(texts: list[str]) -> str:
    return xxhash.xxh3_64_hexdigest("\0".join(texts).encode())


def _column_major(values: np.ndarray) -> memoryview:
    """Little-endian, so that the checksum is of the values and not of how the file says to read them."""
    return values.astype(values.dtype.newbyteorder("<"), copy=False).ravel(order="F").view(np.uint8).data
