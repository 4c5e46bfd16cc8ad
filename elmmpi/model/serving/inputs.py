"""The rows that a model is applied to: HDF5 files in place, and other tables through a temporary conversion."""

import posixpath
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, cast

import h5py
import numpy as np

from elmmpi.base import paths
from elmmpi.base.errors import InputError, needing_extra
from elmmpi.base.spans import Spans
from elmmpi.base.wording import joined, listing
from elmmpi.base.writing import writing
from elmmpi.data.convert.options import Conversion, Like, Policy, TextOptions
from elmmpi.data.data_file import DataFile, require_complete
from elmmpi.data.entries import DataEntry, open_entry
from elmmpi.data.hdf5.datasets import RECIPE, path_beside, read_words, side_by_side
from elmmpi.data.hdf5.decoding import read_list
from elmmpi.data.hdf5.opening import open_file
from elmmpi.data.hdf5.tables import open_table, tables
from elmmpi.data.marks import Marks
from elmmpi.data.recipe import Recipe
from elmmpi.data.series.window import Window
from elmmpi.data.series.windowed_file import WindowedFile, remarks_on, steps_of
from elmmpi.data.signature import Signature
from elmmpi.data.table import Reader, Table
from elmmpi.model.model import ModelOutline
from elmmpi.model.model_file import is_model, read_outline
from elmmpi.parallel.console import Console
from elmmpi.parallel.team import Team

_HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5", ".h5ad", ".mat", ".nc")


@dataclass(frozen=True)
class DataChoice:
    """The data as the command line gives it."""

    tables: Conversion
    keys: dict[str, Any]
    """Of a data entry. Those that are None take their values from the model's training."""
    last: bool = False
    """Whether only the last step of each series is wanted."""


@dataclass(frozen=True)
class Inputs:
    table: Table
    rows: Spans
    """Those of the table that are wanted."""
    files: list[DataFile]
    kept: Sequence[str]
    """The names of the columns to pass on."""
    stamps: dict[str, str]
    """Of the user's files, from before they were read."""


@contextmanager
def open_inputs(
    team: Team, model: ModelOutline, origin: Path, data: DataChoice, labelled: bool, scratch: Path
) -> Iterator[Inputs]:
    """`scratch` is a folder that all ranks can read. Collective."""
    patterns, kept = data.tables.files, data.tables.choices.keep
    given = [*patterns, *(name for key in ("x", "y", "y_file") for name in data.keys.get(key) or ())]
    if "" in (*given, *kept):
        raise InputError("The name of a file, dataset or column is empty.")
    stamps = team.on_root(lambda: paths.stamps_of(paths.table_files(patterns)))
    first = next(iter(stamps))
    if not model.window and (data.last or data.keys.get("group")):
        raise InputError(f"--{'last' if data.last else 'group'} is for series, but {origin} has no data.window.")
    is_converted = not team.on_root(lambda: _is_hdf5(first))
    tables = [[path] for path in stamps] if model.window else [patterns]  # no window may cross from one to the next
    named = {str(scratch / f".elmmpi-{secrets.token_hex(4)}.partial"): own for own in tables if is_converted}
    temporaries = team.broadcast(named)
    try:
        for temporary, own in temporaries.items():
            choice = replace(data, tables=replace(data.tables, files=own))
            kept = team.on_root(partial(_convert, model, choice, labelled, Path(temporary)))
        if is_converted:
            entry = DataEntry(file=tuple(temporaries), transposed=False, group=data.keys.get("group"))
        else:
            entry = team.on_root(lambda: _entry(model, data, first))
        sizes = model.inputs, model.classes, model.outputs
        like = Signature.of(f"the model {origin}", *sizes, model.column_info, _window_for(model, is_converted))
        missing = data.tables.policy.missing
        if missing == "fill" and not model.column_info.takes_gaps:
            raise InputError(f"{origin} cannot fill gaps, because it was not trained with data.missing: fill.")
        try:
            files = open_entry(team, entry, model.task if labelled else None, like, missing)  # type: ignore[arg-type]
        except InputError as error:
            raise InputError(_with_names(str(error), temporaries)) from None
        require_complete(files)
        if not is_converted:
            Console(team.is_root).note(f"Read     {_reading(files)}")
            stamps = team.on_root(lambda: paths.stamps_of(path for file in files for path in file.paths)) | stamps
        if model.window:
            for remark in remarks_on(files):
                Console(team.is_root).warn(_with_names(remark, temporaries))
            yield _of_series(team, cast(list[WindowedFile], files), kept, stamps, data.last, is_converted)
        else:
            table = Table(files, missing == "skip" or is_converted)
            yield Inputs(table, [(0, table.rows)], files, kept, stamps)
    finally:
        for temporary in temporaries if team.is_root else ():
            Path(temporary).unlink(missing_ok=True)


def _with_names(message: str, temporaries: Mapping[str, Sequence[str]]) -> str:
    """Those of the user's tables."""
    for temporary, own in temporaries.items():
        message = message.replace(temporary, listing(own, 3))
    return message


def _window_for(model: ModelOutline, is_converted: bool) -> Window | None:
    """In a converted table, the targets that are channels have become inputs."""
    window = model.window
    if window and window.future and min(window.targets) >= 0 and is_converted:
        return replace(window, reads_y=False)
    return window


def _of_series(
    team: Team, files: list[WindowedFile], kept: Sequence[str], stamps: dict[str, str], last: bool, is_converted: bool
) -> Inputs:
    console, ends = Console(team.is_root), [file.series.edges[1:] for file in files if file.rows]
    by = f" by {posixpath.basename(files[0].group.title)}" if files[0].group.parts else ", one in each file"
    console.note(f"Series   {sum(map(len, ends)):,}{by}")
    files = [replace(file, skips=file.skips or is_converted) for file in files if file.rows]
    table = Table(files)
    table.block_rows = -(-table.block_rows // files[0].window.lanes) * files[0].window.lanes
    of_files = zip(files, ends, table.edges, strict=False)
    rows = [(at + a, at + b) for file, own, at in of_files for a, b in file.rows_between(own - 1, own)]
    return Inputs(table, rows if last else [(0, table.rows)], list(files), kept, stamps)


def kept_columns(inputs: Inputs) -> list[dict[str, DataFile]]:
    """Checked in all files before any row is read."""
    return [{name: _kept(steps_of(file), name) for name in inputs.kept} for file in inputs.files]


class KeptColumns(ExitStack):
    """Reads the columns that go into the output unchanged, with one file open at a time."""

    def __init__(self, files: list[dict[str, DataFile]]) -> None:
        super().__init__()
        self._files = files
        self._open: dict[int, dict[str, Reader]] = {}

    def read(self, file: int, start: int, stop: int) -> dict[str, np.ndarray]:
        if file not in self._open:
            self.close()
            self._open = {file: {name: self.enter_context(one.open()) for name, one in self._files[file].items()}}
        return {name: read(start, stop).x[:, 0] for name, read in self._open[file].items()}


def _reading(files: list[DataFile]) -> str:
    """The default datasets are those of training, which a user may not expect."""
    titles = dict.fromkeys(frame.title for frame in (files[0].x, files[0].y) if frame.parts)
    is_turned = any(file.signature.column_info.transposed for file in files)
    return joined(
        ", ",
        f"{listing((file.path for file in files), 3)}: {' and '.join(titles)}",
        is_turned and "stored transposed",
    )


def _is_hdf5(path: str) -> bool:
    """Or should be, so that a damaged file is not taken for text."""
    return path.lower().endswith(_HDF5_SUFFIXES) or h5py.is_hdf5(path)


def _entry(model: ModelOutline, data: DataChoice, first: str) -> DataEntry:
    options = data.tables
    if (
        options.text != TextOptions()
        or options.choices.drop
        or options.choices.dates
        or options.policy != Policy(options.policy.missing)
    ):
        raise InputError(
            f"{first} is HDF5, so --drop, --date, --fill, --unseen and the options for text do not apply to it."
        )
    trained = model.record.get("config", {}).get("data", {}).get("train", {})
    given = {key: value for key, value in data.keys.items() if value is not None}
    table = given.get("table", trained.get("table"))
    if table and "table" not in given:
        with open_file(first) as file:
            if table not in file:  # the file's only table, whatever it is called
                table = there[0] if len(there := tables(file)) == 1 else None
    if bool(table) != bool(trained.get("table")):  # names of columns and of datasets do not carry over to each other
        trained = {"y": model.output_names} if table and model.output_names else {}
    keys = {key: trained[key] for key in ("x", "y", "transposed") if trained.get(key) is not None}
    return DataEntry(file=tuple(data.tables.files), **keys | given | {"table": table})


def _convert(model: ModelOutline, data: DataChoice, labelled: bool, temporary: Path) -> list[str]:
    with needing_extra("convert"):
        from elmmpi.data.convert.converter import Converter
    if odd := [key for key in ("x", "table", "weight", "transposed") if data.keys.get(key) is not None]:
        raise InputError(f"--{odd[0]} is for HDF5 files. A table's inputs are found by their names or their order.")
    labelled = labelled and not (model.forecasting and min(model.forecasting.targets) >= 0)
    tables = replace(data.tables, policy=replace(data.tables.policy, series=bool(model.window)))
    converter = Converter(tables, model.recipe, wants_targets=labelled)
    kept = converter.carried if data.tables.choices.keep else []
    if model.window and (group := data.keys.get("group") or model.group):
        converter.carry(group, is_needed=bool(data.keys.get("group")))
    for label, text in converter.readings():
        Console(speaks=True).note(f"{label:8} {text}")
    if labelled and not converter.has_targets:
        raise InputError(f"{data.tables.files[0]} has no target to evaluate against. Name its column with --y.")
    with writing(temporary):
        converter.write_for_a_model(temporary)
    return kept


def _kept(data: DataFile, name: str) -> DataFile:
    """A column of the file's table, one that `convert` dropped, one of its inputs, or a dataset."""
    with open_file(data.path) as file:
        found = path_beside(file, data.x, name)
        table = open_table(file, data.x.table) if data.x.table else None
        if table and (name in (table.names or ()) or found not in file):
            frame = table.named([name])
        elif found not in file and name in (data.x.names or ()):
            if (frame := data.x.named([name])).kinds == ("category",):
                raise InputError(
                    f"--keep {name}: {data.path} has only the codes of its categories. Predict on its table."
                )
        else:
            frame = side_by_side(file, [found])
            frame = frame.changed(lambda columns: columns.turned(columns.stored.shape[0] != data.rows))
    if (frame.parts[0].stored.rows, frame.width) != (data.rows, 1):
        raise InputError(f"--keep {name}: it is not one value for each of the {data.rows:,} rows of {data.path}.")
    return data.alone(frame)


def like_of(path: Path) -> Like:
    """From a converted file or a model."""
    with open_file(path) as file:
        if (name := RECIPE.format("X")) in file:
            recipe, x = Recipe.from_json(read_list(file[name])[0], path), side_by_side(file, ["X"])
            columns = (at for at, kind in enumerate(recipe.kinds) if kind == "category")
            words = {at: list(chain(*read_words(file, x.at([at]).parts[0]))) for at in columns}
            marks = Marks.of(file)
            return Like(path, recipe.knowing(words), marks.group, marks.series)
        if not is_model(file):
            raise InputError(f"--like {path} is neither a file that convert wrote nor a model.")
    model = read_outline(path)
    return Like(path, model.table_recipe, model.group or "", bool(model.window))
