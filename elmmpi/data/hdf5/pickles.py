"""The names and texts that pandas pickles into its files, read without running anything that a pickle names."""

import io
import pickle
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np

from elmmpi.base.errors import InputError
from elmmpi.data.hdf5.opening import find_dataset, load_filters
from elmmpi.data.hdf5.stored import Read, Stored


class Inert:
    """Stands in for every class and function in a pickle, and only keeps what it is given."""

    state: Any = None
    arguments: tuple[Any, ...] = ()

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return type("Inert", (Inert,), {})  # a class of its own, which the pickle may do with as it likes


def plain_data(raw: bytes, origin: str) -> Any:
    """Lists, tuples, dicts, numbers and text come back as they are, and any other object as an `Inert`."""
    try:
        return _DataOnly(io.BytesIO(raw), encoding="utf-8").load()
    except Exception:  # a damaged pickle can raise nearly anything
        raise InputError(f"{origin} is a pickle that is damaged, or holds more than plain data.") from None


def pickled_object(dataset: h5py.Dataset) -> Any:
    """What PyTables keeps as the one row of an array of objects."""
    load_filters(dataset)
    return plain_data(dataset[0].tobytes(), f"{dataset.file.filename}: {dataset.name}")


@dataclass(frozen=True)
class PickledText(Stored):
    """A block of objects in pandas' fixed format. It is one pickle, so it cannot be read in parts."""

    def _source(self, file: h5py.File) -> Read:
        cells = _cells(pickled_object(find_dataset(file, self.name)), f"{self.path}: {self.name}", self.shape)
        return lambda start, stop: cells[start:stop]


def _cells(array: object, origin: str, shape: tuple[int, ...]) -> np.ndarray:
    # A pickled array's state ends with its cells, row by row.
    state: Any = getattr(array, "state", None)
    cells = state[-1] if isinstance(state, tuple) and state else None
    if not isinstance(cells, list) or len(cells) != np.prod(shape):
        raise InputError(f"{origin} is pickled in a form that cannot be read safely. Save it with format='table'.")
    cells = list(map(_as_text, cells))
    if odd := [cell for cell in cells if isinstance(cell, Inert)]:
        raise InputError(f"{origin} holds {len(odd)} objects that are not plain text. Save it with format='table'.")
    return np.array(cells, object).reshape(shape)


def _as_text(cell: object) -> str | bytes | Inert | None:
    """None for a gap. NumPy's own kind of string is pickled as its type and its bytes."""
    match cell:
        case Inert(arguments=(Inert(arguments=(str(kind), *_), state=(_, "<", *_)), bytes(raw))) if kind[:1] == "U":
            return raw.decode("utf-32-le", errors="replace").rstrip("\0")
        case Inert():
            return cell if cell.arguments else None  # pandas' NA has none
    return str(cell) if isinstance(cell, int) else cell if isinstance(cell, str | bytes) else None
