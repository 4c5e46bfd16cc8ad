"""From the paths and globs in a config to a list of files."""

import glob
import os
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path

import xxhash

from elmmpi.base.errors import InputError
from elmmpi.base.wording import listing, suggestion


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


def table_files(patterns: Iterable[str]) -> list[str]:
    """As `expand`, with a folder as the files below it. Spark's own files begin with _ or a dot."""

    def parts(folder: str) -> list[str]:
        names = sorted(glob.glob("**/*", root_dir=folder, recursive=True), key=_natural_order)
        shown = (name for name in names if not any(part[0] == "_" and "=" not in part for part in Path(name).parts))
        if not (found := [path for name in shown if os.path.isfile(path := os.path.join(folder, name))]):
            raise InputError(f"{folder} is a folder with no files of a table.")
        return found

    return expand(part for path in expand(patterns) for part in (parts(path) if os.path.isdir(path) else [path]))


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


def would_match(pattern: str, places: Sequence[str]) -> bool:
    """Whether a path or a glob stands for one of these sorted paths, which need not exist."""
    pattern = os.path.normpath(pattern)
    start = re.split(r"[*?[]", pattern)[0]
    near = takewhile(lambda place: place.startswith(start), _from(start, places))
    return next(_from(pattern, places), None) == pattern or any(Path(place).match(pattern) for place in near)


def same_file(first: str | Path, second: str | Path) -> bool:
    try:
        return os.path.samefile(first, second)
    except OSError:
        return os.path.realpath(first) == os.path.realpath(second)


def stamp(paths: Iterable[str]) -> str:
    """Changes whenever one of the files is written, replaced or removed. An equal stamp spares reading them.

    Hosts may number inodes differently, so only the root takes stamps.
    """
    try:
        facts = [
            (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in map(os.stat, paths)
        ]
    except OSError:
        return "missing"
    return xxhash.xxh3_64_hexdigest(repr(facts).encode())


def stamps_of(paths: Iterable[str]) -> dict[str, str]:
    return {path: stamp([path]) for path in paths}


def require_unchanged(stamps: dict[str, str]) -> None:
    """After reading files that were stamped before. What was read of one that was written may mix two versions."""
    if changed := [path for path in stamps if stamp([path]) != stamps[path]]:
        raise InputError(f"{listing(changed)} changed or vanished while it was read. Run again once it is complete.")


def _from(first: str, places: Sequence[str]) -> Iterator[str]:
    return (places[at] for at in range(bisect_left(places, first), len(places)))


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
