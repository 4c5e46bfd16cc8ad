"""The names and texts that pandas pickles into its files, read without running anything that a pickle names."""

import io
import pickle
from typing import Any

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
