"""Outputs that are complete under their name or absent, and the refusal of those that cannot or must not be written."""

import errno
import glob
import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from elmmpi.base.errors import InputError, WriteFailure
from elmmpi.base.paths import same_file


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary name to write to. If all goes well, that file is made durable and takes the place of `path`."""
    path = Path(os.path.realpath(path))  # write through a link, not over it
    temporary = temporary_name(path)
    try:
        with writing(path):
            yield temporary
            sync(temporary)
            os.replace(temporary, path)
            sync(path.parent)
    finally:
        with suppress(OSError):
            temporary.unlink()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write into one message."""
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        cause = f"the disk is full, or a limit is reached ({error.strerror})" if is_full else error.strerror or error
        raise WriteFailure(f"Cannot write {path}: {cause}.") from None


def remove_leftovers(path: Path) -> None:
    """Delete what killed runs left of their attempts to replace a file. Only the holder of its lock may."""
    path = Path(os.path.realpath(path))
    for leftover in path.parent.glob(f".{glob.escape(path.name)}.????????.partial"):
        leftover.unlink(missing_ok=True)


def free_bytes(path: Path) -> int:
    return shutil.disk_usage(path if path.exists() else path.parent).free


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some file systems cannot sync a folder
            raise
    finally:
        os.close(descriptor)


def temporary_name(path: Path) -> Path:
    # Not mkstemp, whose mode of 0600 would survive the rename.
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")


def require_output(path: Path, what: str, inputs: Iterable[str | Path], is_ours: Callable[[Path], bool]) -> None:
    """Only an earlier result of the same kind may be replaced, so that a slip of the hand costs no data."""
    require_apart(path, inputs)
    require_writable(path, what)
    if path.exists() and path.stat().st_size and not is_ours(path):
        raise InputError(f"The output {path} holds something else, and no {what}. Remove it, or name another output.")


def require_apart(output: Path, inputs: Iterable[str | Path]) -> None:
    if clashes := [path for path in inputs if same_file(output, path)]:
        alias = "" if str(clashes[0]) == str(output) else f", as {clashes[0]}"
        raise InputError(f"The output {output} is also an input{alias}. Name another output.")


def require_writable(path: Path, what: str, folder: bool = False) -> None:
    """Find out now, by trying, whether a file or a folder can be made here later."""
    path = Path(os.path.realpath(path))
    if path.exists() and not (path.is_dir() if folder else path.is_file()):
        raise InputError(f"Cannot write the {what} {path}: it exists, and is not a {'folder' if folder else 'file'}.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write the {what} {path}: there is no folder {path.parent}.")
    probe = temporary_name(path / "probe" if path.is_dir() else path)
    try:
        probe.touch()
        probe.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write the {what} {path}: {error.strerror}.") from None
