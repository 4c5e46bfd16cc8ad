"""From a config's data entry to shards whose shapes are checked."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np

from elmmpi.data import paths
from elmmpi.data.columns import Columns
from elmmpi.data.hdf5 import open_file
from elmmpi.data.table import Reader, Rows
from elmmpi.parallel.team import Team
from elmmpi.settings.errors import InputError, listing
from elmmpi.settings.schema import DataEntry, Task

_MOST_CACHE_BYTES = 512 * 2**20
FilePair = tuple[str, str]
"""The files of x and of y, which are usually one."""


@dataclass(frozen=True)
class FileShard:
    path: str
    y_path: str
    task: Task | None
    """None reads x alone."""
    x: tuple[Columns, ...]
    y: tuple[Columns, ...]
    weight: tuple[Columns, ...]
    stamp: str

    @property
    def rows(self) -> int:
        return self.x[0].rows

    @property
    def width(self) -> int:
        return sum(columns.width for columns in self.x)

    @property
    def row_shape(self) -> tuple[int, ...]:
        """Of one row of x before it is flattened."""
        return self.x[0].shape[1:] if len(self.x) == 1 and self.x[0].shape[1:] else (self.width,)

    @property
    def y_form(self) -> str:
        """What y holds. It must be the same wherever rows are put together."""
        width = sum(columns.width for columns in self.y)
        if self.task == "classification":
            return "text labels" if self.y[0].is_text else "numeric labels"
        return f"{width} target{'s' * (width != 1)}"

    @property
    def files(self) -> list[str]:
        return _files(*self.x, *self.y, *self.weight)

    def place(self, part: str, row: int, column: int) -> str:
        for columns in getattr(self, part):
            if column < columns.width:
                break
            column -= columns.width
        return columns.place(row, column)

    @contextmanager
    def open(self) -> Iterator[Reader]:
        every = (*self.x, *self.y, *self.weight)
        cache = min(2**20 + max(columns.band_bytes for columns in every), _MOST_CACHE_BYTES)
        with ExitStack() as stack:
            files = {
                path: stack.enter_context(open_file(path, rdcc_nbytes=cache, rdcc_nslots=100_003))
                for path in dict.fromkeys(columns.path for columns in every)
            }
            x, y, weight = (
                [columns.reader(files[columns.path]) for columns in part] for part in (self.x, self.y, self.weight)
            )

            def read(start: int, stop: int) -> Rows:
                return Rows(
                    _side_by_side(x, start, stop),
                    self._as_y(_side_by_side(y, start, stop), start) if y else None,
                    weight[0](start, stop)[:, 0].astype(float) if weight else np.ones(stop - start),
                )

            yield read

    def _as_y(self, values: np.ndarray, start: int) -> np.ndarray:
        if self.task == "multilabel" and (odd := np.argwhere(np.isfinite(values) & (values != 0) & (values != 1))).size:
            row, column = odd[0]
            raise InputError(
                f"{self.place('y', start + row, column)} is {values[row, column]}, but multilabel takes 0 and 1."
            )
        if self.task != "classification":
            return values.astype(float)
        if values.shape[1] == 1:
            return values[:, 0]
        if not (is_one_hot := ((values == 0) | (values == 1)).all(axis=1) & (values.sum(axis=1) == 1)).all():
            raise InputError(
                f"{self.y_path}: {self.y[0].name} has {values.shape[1]} columns, but its row "
                f"{start + is_one_hot.argmin()} is not one-hot. Classes need one label a row; for several targets, "
                "set task: regression or multilabel."
            )
        return values.argmax(axis=1)


def list_files(entry: DataEntry) -> list[FilePair]:
    files = paths.expand(entry.file)
    y_files = paths.expand(entry.y_file) if entry.y_file else files
    if len(files) != len(y_files):
        raise InputError(
            f"file and y_file are paired one to one, but file names {len(files)} ({listing(files, 3)}) "
            f"and y_file names {len(y_files)} ({listing(y_files, 3)})."
        )
    return list(zip(files, y_files, strict=True))


def open_entry(team: Team, entry: DataEntry, task: Task | None) -> list[FileShard]:
    """All shards of an entry. Collective."""
    shards = open_shards(team, team.on_root(lambda: list_files(entry)), entry, task)
    if not any(shard.rows for shard in shards):
        raise InputError(f"{listing(entry.file)}: {listing(entry.x)} has no rows.")
    return shards


def open_shards(team: Team, pairs: Sequence[FilePair], entry: DataEntry, task: Task | None) -> list[FileShard]:
    """Read the metadata of each file on one rank. Collective."""
    with team.together():
        first, last = (len(pairs) * (team.rank - team.root + end) // team.size for end in (0, 1))
        mine = [_open_shard(*pair, entry, task) for pair in pairs[first:last]]
    shards = team.collect(mine)
    for shard in shards[1:]:
        require_alike(shard, shards[0].width, shards[0].y_form, shards[0].path)
    return shards


def require_alike(shard: FileShard, width: int, y_form: str, other: str) -> None:
    if shard.width != width:
        names = listing(columns.name for columns in shard.x)
        raise InputError(f"{shard.path}: {names} has {shard.width} columns, but {other} has {width}.")
    if shard.task and shard.y_form != y_form:
        raise InputError(f"{shard.y_path}: {shard.y[0].name} holds {shard.y_form}, but {other} has {y_form}.")


def _open_shard(path: str, y_path: str, entry: DataEntry, task: Task | None) -> FileShard:
    weight_names = [entry.weight] if entry.weight and task else []
    with open_file(path) as file:
        x = tuple(Columns.find(file, name) for name in entry.x)
        weight = tuple(Columns.find(file, name) for name in weight_names if y_path == path or name in file)
    with open_file(y_path) as file:
        y = tuple(Columns.find(file, name) for name in (entry.y if task else ()))
        weight = weight or tuple(Columns.find(file, name) for name in weight_names)
    for columns in (*x, *y, *weight):
        if columns.rows != x[0].rows:
            raise InputError(
                f"{path}: {x[0].name} has {x[0].rows} rows (its shape is {x[0].shape}), but {columns.name}"
                f"{f' in {columns.path}' * (columns.path != path)} has {columns.rows} (its shape is {columns.shape})."
            )
        if columns.is_text and not (task == "classification" and y == (columns,) and columns.width == 1):
            raise InputError(f"{columns.path}: {columns.name} holds text, which only one column of class labels may.")
    if weight and weight[0].width != 1:
        raise InputError(f"{path}: {weight[0].name} has the shape {weight[0].shape}, but each row has one weight.")
    return FileShard(path, y_path, task, x, y, weight, paths.stamp(_files(*x, *y, *weight)))


def _files(*every: Columns) -> list[str]:
    return list(dict.fromkeys(file for columns in every for file in columns.files))


def _side_by_side(readers: list[Callable[[int, int], np.ndarray]], start: int, stop: int) -> np.ndarray:
    parts = [read(start, stop) for read in readers]
    return parts[0] if len(parts) == 1 else np.hstack(parts)
