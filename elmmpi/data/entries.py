"""From a config's data entry to files that fit each other, and the network if there is one."""

import posixpath
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import h5py
from pydantic import model_validator

from elmmpi.base import paths
from elmmpi.base.errors import InputError
from elmmpi.base.settings import Missing, Name, Names, Section, Task
from elmmpi.base.wording import listing
from elmmpi.data.data_file import DataFile
from elmmpi.data.derivatives import DerivativeColumns, OperatorEntry
from elmmpi.data.hdf5 import datasets
from elmmpi.data.hdf5.columns import Frame, Reading, choose, doubt, readings
from elmmpi.data.hdf5.opening import find_dataset, is_sums, open_file
from elmmpi.data.hdf5.tables import open_table
from elmmpi.data.marks import Marks
from elmmpi.data.matching import conformed
from elmmpi.data.series.window import Window
from elmmpi.data.series.windowed_file import windowed
from elmmpi.data.signature import Signature
from elmmpi.parallel.team import Team

FilePair = tuple[str, str]
"""The files of x and of y, which are usually one."""
DERIVATIVE_KEYS = ("gradient", "operator")


class DataEntry(Section):
    """Where one table of rows is."""

    file: Names
    x: Names | None = None
    """None only with a table, for all its other columns."""
    y: Names = ("y",)
    y_file: Names | None = None
    table: Name | None = None
    weight: Name | None = None
    transposed: bool | None = None
    group: Name | None = None
    gradient: Name | None = None
    operator: OperatorEntry | None = None

    @model_validator(mode="before")
    @classmethod
    def _x_has_a_default(cls, keys: Any) -> Any:
        is_open = isinstance(keys, dict) and keys.get("x") is None and not keys.get("table")
        return keys | {"x": "X"} if is_open else keys

    @property
    def patterns(self) -> tuple[str, ...]:
        return self.file + (self.y_file or ())

    @property
    def derivatives(self) -> dict[str, str]:
        """The datasets that it names, by their part. Each file may lack any of them."""
        named = {"gradient": self.gradient} | dict(self.operator or {})
        return {part: name for part, name in named.items() if name}

    def plain(self, *left_out: str) -> dict[str, Any]:
        """Its keys. Those for derivatives are there only if it has any, since requests store it whole."""
        return self.model_dump(mode="json", exclude={*left_out, *(() if self.derivatives else DERIVATIVE_KEYS)})

    def columns(self) -> dict[str, Any]:
        """The keys that say what goes into the sums, without those that say from which files."""
        return self.plain("file", "y_file", "group")


@dataclass(frozen=True)
class _Candidate:
    """A file whose orientation may still be open."""

    pair: FilePair
    options: dict[bool, Reading]
    from_matlab: bool
    recipe: str | None
    paths: list[str]
    marks: Marks
    may_fill: bool

    def way(self, like: Signature | None) -> bool | None:
        known = (like.width, like.column_info.transposed) if like else (None, None)
        return choose(self.options, self.from_matlab, *known)

    def data_file(self, task: Task | None, like: Signature | None) -> DataFile:
        if (way := self.way(like)) is None:
            raise doubt(self.options)
        x, y, weight, group, *others = self.options[way]
        takes_gaps, derivatives = x.is_table and self.may_fill, DerivativeColumns(*others)
        return DataFile(*self.pair, task, x, y, weight, "", self.recipe, group, self.marks, takes_gaps, derivatives)


def list_files(entry: DataEntry) -> list[FilePair]:
    files = paths.expand(entry.file)
    y_files = paths.expand(entry.y_file) if entry.y_file else files
    if len(files) != len(y_files):
        raise InputError(
            f"file and y_file are paired one to one, but file names {len(files)} ({listing(files, 3)}) "
            f"and y_file names {len(y_files)} ({listing(y_files, 3)})."
        )
    return list(zip(files, y_files, strict=True))


def open_entry(
    team: Team, entry: DataEntry, task: Task | None, like: Signature | None = None, missing: Missing = "auto"
) -> list[DataFile]:
    """All files of an entry. Named columns are matched with those of `like` by their names. Collective."""
    files = open_files(team, team.on_root(lambda: list_files(entry)), entry, task, like, like is not None, missing)
    if not any(file.rows for file in files):
        raise InputError(f"{listing(entry.file)}: {files[0].x.title} has no rows.")
    for part, name in entry.derivatives.items():
        if not any(getattr(file.derivatives, part).parts for file in files):
            with team.together(), open_file(files[0].path) as file:
                find_dataset(file, name)  # which says what is there
    return files


def open_files(
    team: Team,
    pairs: Sequence[FilePair],
    entry: DataEntry,
    task: Task | None,
    like: Signature | None = None,
    by_name: bool = False,
    missing: Missing = "auto",
    window: Window | None = None,
) -> list[DataFile]:
    """Read the metadata of each file on one rank. Collective.

    Gaps are let through if `missing` allows it, and the network that they are to be `like` can fill them. That
    network's window holds, unless another is given.
    """
    window, labelled = window or (like.window if like else None), task is not None
    task = None if window and not window.reads_y else task
    candidates = team.shared(lambda pair: _inspect_steps(pair, entry, task, window.group if window else None), pairs)
    stamps = team.on_root(lambda: [paths.stamp(candidate.paths) for candidate in candidates])
    if candidates and not like:
        clearest = min(candidates, key=lambda one: (len(one.options), one.way(None) is None))
        first_file = clearest.data_file(task, None)
        like = replace(first_file, takes_gaps=first_file.takes_gaps or missing == "fill").signature
    files = []
    for candidate, stamp in zip(candidates, stamps, strict=True):
        assert like
        takes_gaps = like.column_info.takes_gaps and missing in ("auto", "fill")
        file = replace(candidate.data_file(task, like), stamp=stamp, takes_gaps=takes_gaps)
        files.append(conformed(file, like, by_name, entry.x))
        like = like.with_names_of(files[-1].signature)
    return list(windowed(team, files, window, labelled, missing == "skip")) if window else files


def _inspect_steps(pair: FilePair, entry: DataEntry, task: Task | None, group: str | None) -> _Candidate:
    """With that group, if the entry names none and the file has such a column."""
    if group and not entry.group:
        with suppress(InputError):
            return _inspect(pair, entry.model_copy(update={"group": group}), task)
    return _inspect(pair, entry, task)


def _inspect(pair: FilePair, entry: DataEntry, task: Task | None) -> _Candidate:
    with open_file(pair[0]) as file, open_file(pair[1]) as y_file:
        if is_sums(file):
            raise InputError(f"{pair[0]} holds sums and no rows, so it serves only as data.train.")
        weight_names = [entry.weight] if entry.weight and task else []
        table = open_table(file, entry.table) if entry.table else None
        if table is not None:
            y_table = table if pair[0] == pair[1] else open_table(y_file, str(entry.table))
            x = (
                table.named(entry.x)
                if entry.x
                else table.without([*entry.y, *filter(None, [entry.weight, entry.group])])
            )
            y = y_table.named(entry.y if task else ())
            weight = (table if entry.weight in (table.names or ()) else y_table).named(weight_names)
        else:
            x = datasets.side_by_side(file, entry.x or ())
            y = _targets(entry.y if task else (), y_file, file, x)
            weight = datasets.side_by_side(file if entry.weight and entry.weight in file else y_file, weight_names)
        if not x.parts:
            raise InputError(f"{pair[0]}: {entry.table} has no columns besides y.")
        is_a_forecast = entry.x == entry.y and task == "regression"
        if x.table and not (entry.table or is_a_forecast) and set(x.stored) & set(y.stored):
            raise InputError(f"{pair[0]}: {x.table} holds y too. Give it as `table: {x.table}`, and y by its name.")
        group = _group(entry.group, x, file, y_file, entry.table) if entry.group else Frame()
        derivatives = DerivativeColumns(
            **{part: _if_there(name, file, y_file) for part, name in entry.derivatives.items()}
        )
        if entry.derivatives and x.kinds:
            raise InputError(f"{pair[0]}: derivatives need inputs that are all numbers, without categories or dates.")
        options = readings([x, y, weight, group, *derivatives.frames], entry.transposed)
        if table is None:
            options = {way: _named(file, y_file, *reading) for way, reading in options.items()}
        _require_no_input(entry, [reading[0] for reading in options.values()], pair[0])
        read = DataFile(*pair, task, x, y, weight, derivatives=derivatives).paths
        from_matlab = "MATLAB_class" in file[x.parts[0].stored.name].attrs
        recipe = datasets.recipe_of(file, Frame(x.parts[:1]) if entry.x == (*(entry.x or ())[:1], *entry.y) else x)
        marks = Marks.of(file) if recipe else Marks()
        return _Candidate(pair, options, from_matlab, recipe, read, marks, may_fill=not entry.derivatives)


def _targets(names: Sequence[str], y_file: h5py.File, file: h5py.File, x: Frame) -> Frame:
    """Datasets or, for a forecast, columns of x."""
    named = datasets.with_names(file, x) if names and not any(name in y_file for name in names) else Frame()
    return named.named(names) if named.names and {*names} <= {*named.names} else datasets.side_by_side(y_file, names)


def _if_there(name: str, *files: h5py.File) -> Frame:
    return next((datasets.side_by_side(file, [name]) for file in files if name in file), Frame())


def _group(name: str, x: Frame, file: h5py.File, y_file: h5py.File, table: str | None) -> Frame:
    if table:
        tables = [open_table(one, table) for one in (file, y_file)]
        return tables[name in (tables[1].names or ()) and name not in (tables[0].names or ())].named([name])
    path = datasets.path_beside(file, x, name)
    if path not in file and path not in y_file and _is_among(name, datasets.with_names(file, x)):
        return Frame()  # refused next, as an input
    return datasets.side_by_side(file if path in file else y_file, [path])


def _is_among(column: str, x: Frame) -> bool:
    """Release 0.2.0 made one input for each category."""
    return any(name == column or name.startswith(f"{column}=") for name in x.names or ())


def _require_no_input(entry: DataEntry, readings: list[Frame], path: str) -> None:
    """Unless it is listed under x by its own name."""
    if not entry.group or entry.group in (entry.x or ()):
        return
    column = posixpath.basename(entry.group)
    if any(_is_among(column, x) for x in readings):
        raise InputError(
            f"{path}: the group '{entry.group}' is also among the inputs in {readings[0].title}, where it would tell "
            f"the network nothing about a new group. Give convert --group {column}, or list the other columns under x."
        )


def _named(file: h5py.File, y_file: h5py.File, x: Frame, y: Frame, *others: Frame) -> Reading:
    return datasets.with_names(file, x), datasets.with_names(y_file, y), *others
