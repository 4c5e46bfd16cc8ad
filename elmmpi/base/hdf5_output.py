"""Writing HDF5 to a disk that may fill up. HDF5 can crash when a write fails, so it is never told of one."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py


class _Patient(io.FileIO):
    """Keeps the first failure to itself, and writes nothing after it."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        size = len(rest)
        while len(rest) and not self.failure:
            rest = rest[self._attempt(super().write, rest) :]
        return size

    def truncate(self, size: int | None = None) -> int:
        return self._attempt(super().truncate, size)

    def check(self) -> None:
        if self.failure:
            raise self.failure

    def _attempt(self, action: Callable[[Any], int], argument: Any) -> int:
        try:
            return action(argument)
        except OSError as error:
            self.failure = self.failure or error
            return 0


@contextmanager
def writing_hdf5(path: Path, mode: str = "w") -> Iterator[tuple[h5py.File, Callable[[], None]]]:
    """The file, and a function that raises a failure early. Otherwise it is raised when the file is closed."""
    with _Patient(path, "w+" if mode == "w" else "r+") as raw:
        try:
            # The format of HDF5 1.8 is the first with checksums on its metadata, and MATLAB reads it.
            with h5py.File(raw, mode, libver=("v108", "v108")) as file:
                yield file, raw.check
        finally:
            raw.check()
