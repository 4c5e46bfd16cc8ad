"""From the paths and globs in a config to a list of files."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path

import xxhash

from elmmpi.settings.errors import InputError, listing, suggestion


def expand(patterns: Iterable[str]) -> list[str]:
    """The files in the order given, each glob's in natural order. A file that appears twice is refused."""
    paths = [path for pattern in patterns for path in matches(pattern) or _refuse_missing(pattern)]
    seen: dict[tuple[int, int], str] = {}
    for path in paths:
        status = os.stat(path)
        if (key := (status.st_dev, status.st_ino)) in seen:
            alias = "" if seen[key] == path else f", also as {seen[key]}"
            raise InputError(f"{path} is listed twice{alias}. List each file once, or its rows would count double.")
        seen[key] = path
    return paths


def matches(pattern: str) -> list[str]:
    if os.path.exists(pattern):
        return [pattern]
    # A folder that exists is meant literally, even if it is called run[1].
    folder = next(parent for parent in Path(pattern).absolute().parents if parent.is_dir())
    found = glob.glob(str(Path(pattern).absolute().relative_to(folder)), root_dir=folder, recursive=True)
    paths = [str(folder / name) for name in sorted(found, key=_natural_order)]
    if broken := [path for path in paths if not os.path.exists(path)]:
        raise InputError(f"{broken[0]} is a link to a file that does not exist.")
    return paths


def same_file(first: str | Path, second: str | Path) -> bool:
    try:
        return os.path.samefile(first, second)
    except OSError:
        return os.path.realpath(first) == os.path.realpath(second)


def stamp(paths: Iterable[str]) -> str:
    """Changes whenever one of the files is written, replaced or removed. An equal stamp spares reading them."""
    try:
        facts = [
            (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in map(os.stat, paths)
        ]
    except OSError:
        return "missing"
    return xxhash.xxh3_64_hexdigest(repr(facts).encode())


def _natural_order(name: str) -> tuple[list[str | int], str]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))], name


def _refuse_missing(pattern: str) -> list[str]:
    path = Path(pattern)
    problem = f"No file matches {pattern}." if re.search(r"[*?[]", path.name) else f"{pattern} does not exist."
    try:
        names = sorted((name for name in os.listdir(path.parent) if not name.startswith(".")), key=_natural_order)
    except OSError as error:
        raise InputError(f"{problem} Its folder cannot be listed: {error.strerror}.") from None
    raise InputError(f"{problem} Its folder holds {listing(names) or 'nothing'}.{suggestion(path.name, names)}")
