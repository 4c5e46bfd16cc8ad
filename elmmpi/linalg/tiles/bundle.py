"""A folder that all ranks write once: matrices as rectangles, and one record about them.

A rectangle knows its place in its matrix but not the layout that made it, so any number of ranks can read it back.
"""

import io
import json
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from elmmpi.base.errors import InputError
from elmmpi.base.writing import sync, writing
from elmmpi.parallel.team import Team

Rectangle = tuple[slice, slice, np.ndarray]
_RECORD = "record.npz"


class Damaged(InputError):
    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(path, problem)
        self.path, self.problem = path, problem

    def __str__(self) -> str:
        return (
            f"The state is damaged: {self.path} {self.problem}. Restore it from a copy, or add --restart: that drops "
            "an unfinished run's checkpoint, and with train it starts afresh."
        )


def unknown_field(origin: object, name: str) -> InputError:
    """It may change the meaning of the others."""
    return InputError(
        f"{origin} has a field '{name}' that this elmmpi does not know or cannot read. A later release may have "
        "written it: upgrade elmmpi."
    )


@dataclass(frozen=True)
class BundleName:
    folder: str
    checksum: str
    """Of the record, which holds the checksums of the rectangles."""
    record: str = _RECORD
    format: int | None = None
    """Release 0.2.0 wrote it. It has no meaning now."""


@dataclass(frozen=True)
class Bundle:
    path: Path
    index: dict[str, np.ndarray]
    """For each matrix, one row a rectangle: top, bottom, left, right, rank, offset in the file, checksum.

    The rows are sorted by their top, and the array is column-major so that they can be searched.
    """

    def add_to(self, out: np.ndarray, matrix: str, top: int, left: int) -> None:
        """Add to `out` the part of a matrix that starts at (top, left). What lies outside the matrix counts as 0."""
        index, tallest = self.index[matrix], self._tallest[matrix]
        index = index[slice(*np.searchsorted(index[:, 0], [top - tallest, top + len(out)]))]
        corner = np.array([top, left])
        starts, stops = np.maximum(index[:, [0, 2]], corner), np.minimum(index[:, [1, 3]], corner + out.shape)
        for found in np.flatnonzero((starts < stops).all(axis=1)):
            there = tuple(map(slice, starts[found] - index[found, [0, 2]], stops[found] - index[found, [0, 2]]))
            out[tuple(map(slice, starts[found] - corner, stops[found] - corner))] += self._read(index[found])[there]

    def read(self, matrix: str, rows: slice, columns: slice) -> np.ndarray:
        # Not +0, since +0 + −0 would lose the sign.
        out = np.full((rows.stop - rows.start, columns.stop - columns.start), -0.0, order="F")
        self.add_to(out, matrix, rows.start, columns.start)
        return out

    @cached_property
    def _tallest(self) -> dict[str, int]:
        return {matrix: (index[:, 1] - index[:, 0]).max(initial=0) for matrix, index in self.index.items()}

    def _read(self, entry: np.ndarray) -> np.ndarray:
        top, bottom, left, right, rank, offset, checksum = entry.tolist()
        path, values = self.path / f"rank-{rank}.bin", np.empty((right - left, bottom - top), "<f8")
        try:
            with path.open("rb") as file:
                file.seek(offset)
                if file.readinto(values.data) < values.nbytes:
                    raise Damaged(path, "is truncated")
        except OSError as error:
            raise Damaged(path, f"cannot be read ({error.strerror})") from None
        if _checksum(values) != checksum:
            raise Damaged(path, "does not match its checksum")
        return values.T


def write_bundle(
    team: Team, state: Path, kind: str, matrices: Mapping[str, Iterable[Rectangle]], record: Any
) -> BundleName:
    """Each rank gives its rectangles, and the root a record made of JSON's types and arrays. Collective."""
    path = team.on_root(lambda: _new_folder(state, kind))
    entries: dict[str, list[list[int]]] = {matrix: [] for matrix in matrices}
    own = path / f"rank-{team.rank}.bin"
    with team.together(), writing(own):
        if matrices:
            with own.open("wb") as file:
                for matrix, rectangles in matrices.items():
                    for rows, columns, values in rectangles:
                        stored = np.ascontiguousarray(values.T, "<f8")
                        place = [rows.start, rows.stop, columns.start, columns.stop, team.rank, file.tell()]
                        entries[matrix].append([*place, _checksum(stored)])
                        file.write(stored.data)
            sync(own)
    index = {matrix: _index(team, np.array(mine, np.int64).reshape(-1, 7)) for matrix, mine in entries.items()}
    return team.on_root(lambda: _write_record(path, {"index": index, "record": record}))


def amend_bundle(state: Path, name: BundleName, record: Any) -> BundleName:
    """The same matrices under another record, which is written beside the first. Not collective."""
    content = {"index": open_bundle(state, name)[0].index, "record": record}
    return _write_record(state / name.folder, content, f"record-{secrets.token_hex(6)}.npz")


def open_bundle(state: Path, name: BundleName) -> tuple[Bundle, Any]:
    """A bundle and its record. Not collective."""
    path = state / name.folder / name.record
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise Damaged(path, f"cannot be read ({error.strerror})") from None
    if xxhash.xxh3_64_hexdigest(raw) != name.checksum:
        raise Damaged(path, "does not match its checksum")
    with np.load(io.BytesIO(raw), allow_pickle=False) as arrays:
        content = json.loads(
            arrays["json"].tobytes(), object_hook=lambda o: arrays[o["$array"]] if "$array" in o else o
        )
    if unknown := content.keys() - {"index", "record"}:
        raise unknown_field(path, min(unknown))
    bundle = Bundle(path.parent, content["index"])
    for index in bundle.index.values():
        _require_lengths(bundle.path, index)
    return bundle, content["record"]


def _index(team: Team, own: np.ndarray) -> np.ndarray | None:
    """On the root, the rectangles of all ranks. They may be millions, so it makes no second copy. Collective."""
    ends = team.stacked(np.array([len(own)]), team.rank - team.root, team.size).astype(int).cumsum().tolist()
    if not team.is_root:
        team.wait(*team.start_sending(own, team.root))
        return None
    index = np.empty((ends[-1], 7), np.int64, order="F")
    index[: len(own)] = own
    for rank, (start, stop) in zip(team.ranks[1:], pairwise(ends), strict=True):
        index[start:stop] = team.receive_array(np.empty((stop - start, 7), np.int64), rank)
    order = np.argsort(index[:, 0], kind="stable")
    for column in index.T:
        column[:] = column[order]
    return index


def _require_lengths(folder: Path, index: np.ndarray) -> None:
    ends = index[:, 5] + 8 * (index[:, 1] - index[:, 0]) * (index[:, 3] - index[:, 2])
    lengths = np.zeros(index[:, 4].max(initial=0) + 1, np.int64)
    np.maximum.at(lengths, index[:, 4], ends)
    for rank, end in ((rank, end) for rank, end in enumerate(lengths) if end):
        path = folder / f"rank-{rank}.bin"
        if not path.is_file() or path.stat().st_size < end:
            raise Damaged(path, "is truncated" if path.is_file() else "is missing")


def _new_folder(state: Path, kind: str) -> Path:
    path = state / f"{kind}-{secrets.token_hex(6)}"
    with writing(path):
        path.mkdir(parents=True)
    return path


def _write_record(path: Path, content: Any, file: str = _RECORD) -> BundleName:
    arrays: dict[str, Any] = {}

    def put_aside(array: np.ndarray) -> dict[str, str]:
        arrays[key := str(len(arrays))] = array
        return {"$array": key}

    text = json.dumps(content, default=put_aside)
    packed = io.BytesIO()
    np.savez(packed, json=np.frombuffer(text.encode(), np.uint8), **arrays)
    with writing(path / file):
        (path / file).write_bytes(packed.getbuffer())
        sync(path / file)
        sync(path)
    return BundleName(path.name, xxhash.xxh3_64_hexdigest(packed.getbuffer()), record=file)


def _checksum(values: np.ndarray) -> int:
    return xxhash.xxh3_64_intdigest(values.data) >> 1  # to fit an int64
