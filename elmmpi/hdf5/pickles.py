"""The names and texts that pandas pickles into its files, read without running anything that a pickle names."""

import io
import pickle
from typing import Any

import h5py

from elmmpi.hdf5.opening import load_filters
from elmmpi.settings.errors import InputError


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
