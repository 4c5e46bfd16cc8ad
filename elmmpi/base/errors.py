"""The ways in which a run ends early on purpose. Anything else is a bug, and gets a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

from elmmpi.base.wording import joined, printable

_EXTRAS = {"convert": "pyarrow", "gpu": "torch", "onnx": "onnx", "report": "matplotlib", "sklearn": "scikit-learn"}


class ElmError(Exception):
    """An ending that one message explains. Under MPI all ranks raise it together."""

    exit_status = 1


class InputError(ElmError, ValueError):
    """A bad config, argument, data file, model or state."""

    exit_status = 2


class WriteFailure(ElmError):
    """A file could not be written, as on a full disk."""


class Stopped(ElmError):
    """The run was asked to stop, and the same command will go on with it."""

    exit_status = 75


def explanation(error: BaseException) -> str | None:
    """One line on an ending that is no bug: one of ours, or a limit of the machine."""
    if isinstance(error, MemoryError):
        return "Out of memory. Give each rank more, as by more nodes or a higher ulimit -v, or use fewer neurons."
    if isinstance(error, OSError) and error.strerror:
        return printable(joined(": ", error.filename, error.strerror)) + "."
    return printable(str(error)) if isinstance(error, ElmError) else None


@contextmanager
def needing_extra(extra: str, kind: type[Exception] = InputError) -> Iterator[None]:
    """Around the imports that only one of the package's extras provides."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = _EXTRAS[extra]
        raise kind(
            f"This needs {package}, which cannot be imported ({error}). Install it with `pip install {package}`, "
            f"or elmmpi with its extra '{extra}'."
        ) from None
