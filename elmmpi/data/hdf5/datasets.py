"""Datasets as columns, with the names, categories and masks that stand beside them."""

import math
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import get_args

import h5py
import numpy as np

from elmmpi.base import spans
from elmmpi.base.errors import InputError
from elmmpi.data.hdf5 import anndata, decoding
from elmmpi.data.hdf5.axes import axes_of
from elmmpi.data.hdf5.columns import Columns, Frame
from elmmpi.data.hdf5.opening import MOST_COLUMNS, attribute, find_dataset
from elmmpi.data.hdf5.stored import LetterRows, SparseRows, Stored
from elmmpi.data.hdf5.tables import is_table, open_table
from elmmpi.data.kinds import ColumnKind
from elmmpi.data.recipe import Recipe

RECIPE, KINDS, CATEGORIES, DROPPED = "{}_recipe", "{}_kinds", "{}_categories", "dropped"
"""What `convert` writes beside X."""
_WORDS_AT_ONCE = 2**16


def column_path(group: str, name: str) -> str:
    """Where a user's column goes in a group that we write. HDF5 allows no slash in a name."""
    return f"{group}/" + ("·" if name == "." else name.replace("/", "∕"))


def path_beside(file: h5py.File, x: Frame, name: str) -> str:
    """Of a column that `convert` has dropped from x, of a dataset in x's folder, or else the name itself."""
    folder = posixpath.dirname(x.parts[0].stored.name)
    places = [posixpath.join(folder, column_path(DROPPED, name)), posixpath.join(folder, name)]
    return next((place for place in places if place in file), name)


def side_by_side(file: h5py.File, names: Sequence[str]) -> Frame:
    """A lone table stands for all its columns. Datasets are not named yet: their widths depend on the orientation."""
    if len(names) == 1 and is_table(file.get(names[0])):
        return open_table(file, names[0])
    return Frame(tuple(_columns(file, name) for name in names))


def with_names(file: h5py.File, frame: Frame) -> Frame:
    """Named by the file or, where each of several datasets is one column, by what differs in their paths."""
    paths = [columns.path for columns in frame.parts]
    if frame.names or not 0 < frame.width <= MOST_COLUMNS:
        return frame
    frame = frame.changed(lambda columns: _with_axes(file, columns))
    found = [next(filter(None, (_names(*place, part) for place in _places(file, part))), []) for part in frame.parts]
    if len(paths) == frame.width > 1 and not all(found):
        steps = [path.strip("/").split("/") for path in paths]
        start, end = (_shared_steps([one[::way] for one in steps]) for way in (1, -1))
        return replace(frame, names=tuple("/".join(one[start : len(one) - end]) for one in steps))
    if not any(found):
        return frame
    names: list[str] = []
    for own, columns in zip(found, frame.parts, strict=True):
        names += own or [f"{posixpath.basename(columns.path)}[{index}]" for index in range(columns.width)]
    return replace(frame, names=tuple(names))


def recipe_of(file: h5py.File, frame: Frame) -> str | None:
    """How `convert` made these columns, if it did."""
    places = _places(file, frame.parts[0]) if len(frame.parts) == 1 else []
    for holder, path in places:
        if isinstance(recipe := holder.get(RECIPE.format(path)), h5py.Dataset) and recipe.size == 1:
            return str(decoding.read_list(recipe)[0])
    return None


def describe_columns(file: h5py.File, path: str, recipe: Recipe, words: Mapping[int, Sequence[str]]) -> None:
    """Write beside a dataset of raw rows what they stand for. The `words` are by column."""
    file[RECIPE.format(path)] = np.bytes_(recipe.to_json())
    has_kinds = recipe.takes_gaps or set(recipe.kinds) != {"number"}
    if recipe.named or any(column.is_text for column in recipe.of("input")):
        file[decoding.NAMES.format(path)] = np.array(recipe.input_names, h5py.string_dtype())
    if has_kinds:
        file[KINDS.format(path)] = np.array(recipe.kinds, "S")
    for column, own in words.items():
        if odd := next((word for word in own if "\0" in word), None):
            raise InputError(f"The column {recipe.input_names[column]} has a NUL byte in {odd[:60]!r}. Remove it.")
        file[f"{CATEGORIES.format(path)}/{column}"] = np.array(own, h5py.string_dtype())


def read_words(file: h5py.File, column: Columns) -> Iterator[list[str]]:
    """Those of one column of categories, some at a time."""
    for holder, path in _places(file, column):
        if (words := holder.get(f"{CATEGORIES.format(path)}/{(column.taken or (0,))[0]}")) is not None:
            for start, stop in spans.pieces([(0, len(words))], _WORDS_AT_ONCE):
                yield words.asstr(errors="replace")[start:stop].tolist()
            return


def _with_kinds(file: h5py.File, columns: Columns) -> Columns:
    for holder, path in _places(file, columns):
        if isinstance(stored := holder.get(KINDS.format(path)), h5py.Dataset) and stored.shape == (columns.width,):
            kinds = tuple(decoding.read_list(stored))
            return replace(columns, kinds=kinds) if set(kinds) <= set(get_args(ColumnKind)) else columns
    return columns


def _with_axes(file: h5py.File, columns: Columns) -> Columns:
    return (
        replace(columns, axes=axes_of(file[columns.stored.name], columns.stored.transposed))
        if columns.can_turn
        else columns
    )


def _places(file: h5py.File, columns: Columns) -> list[tuple[h5py.File, str]]:
    """Where the user found them, and where they are if that is a link."""
    given, item = (file, columns.stored.name), file[columns.stored.name]
    return [given] if (item.file, item.name) == given else [given, (item.file, item.name)]


def _shared_steps(paths: list[list[str]]) -> int:
    """How many they all begin with."""
    return next((at for at, steps in enumerate(zip(*paths, strict=False)) if len(set(steps)) > 1), 0)


def _columns(file: h5py.File, name: str) -> Columns:
    item, label = file.get(name), f"{file.filename}: {name}"
    if is_table(item):
        raise InputError(f"{label} is a table. Give it as `table: {name}`, and name its columns with x and y.")
    holder = file.get(posixpath.dirname(name) or "/") if item is None else None
    if isinstance(holder, h5py.Dataset) and is_table(holder):
        return _field(file, *posixpath.split(name))
    if isinstance(item, h5py.Group):
        kind, shape = anndata.sparse_form(item)
        if kind == "csr":
            return Columns(SparseRows.of_group(file, name, shape), decoding.of_type(item["data"].dtype))
        if kind == "csc" or "MATLAB_sparse" in item.attrs:
            raise InputError(f"{label} is sparse by columns, so its rows cannot be streamed. Save it as CSR, or full.")
        name = anndata.member(item, name)
    dataset = find_dataset(file, name)
    meaning = decoding.of_dataset(dataset)
    if not dataset.shape or "MATLAB_empty" in dataset.attrs:
        raise InputError(f"{label} is empty or a single value, and not a table of rows.")
    if meaning.problem:
        raise InputError(f"{label} {meaning.problem}.")
    if (categories := anndata.categories(dataset)) is not None:
        meaning = meaning.with_categories(decoding.read_list(categories))
    stored, width = Stored.of(file.filename, name, dataset), math.prod(dataset.dtype.shape)
    if decoding.has_letter_axis(dataset):
        return Columns(LetterRows.of_letters(stored), meaning)
    can_turn = dataset.ndim > 1 and "encoding-type" not in dataset.attrs  # AnnData's rows always come first
    columns = Columns(stored, meaning, field_width=width, mask=_mask(file, dataset), can_turn=can_turn and width == 1)
    return _with_kinds(file, columns)


def _field(file: h5py.File, table: str, field: str) -> Columns:
    """A column of a compound dataset, as obs/label is before AnnData 0.7."""
    columns = open_table(file, table).named([field]).parts[0]
    if (categories := anndata.categories(file[table], columns.field)) is None:
        return columns
    return replace(columns, decoding=columns.decoding.with_categories(decoding.read_list(categories)))


def _mask(file: h5py.File, dataset: h5py.Dataset) -> Stored | None:
    group = dataset.parent
    is_vaex = group.parent.name.endswith("/columns") and dataset.name.endswith("/data")
    if is_vaex and {"null_bitmap", "indices", "dictionary"} & group.keys():
        raise InputError(f"{file.filename}: {group.name} is one of vaex's Arrow columns. Export it as Parquet.")
    if "mask" not in group or not (is_vaex or attribute(group, "encoding-type").startswith("nullable")):
        return None
    return Stored.of(group.file.filename, group["mask"].name, group["mask"])


def _names(file: h5py.File, path: str, columns: Columns) -> list[str]:
    """From beside the dataset, from AnnData's table of variables, or from a NetCDF coordinate that is text."""
    places = [file.get(decoding.NAMES.format(path))]
    if "DIMENSION_LIST" in file[path].attrs and len(columns.stored.shape) == 2:
        scales = file[path].dims[0 if columns.stored.transposed else 1].values()
        places += [scale for scale in scales if h5py.check_string_dtype(scale.dtype)]
    fitting = (one for one in places if isinstance(one, h5py.Dataset) and decoding.value_count(one) == columns.width)
    found = next((list(map(str, decoding.read_list(one))) for one in fitting), [])
    return found or anndata.variable_names(file, path, columns.width)
