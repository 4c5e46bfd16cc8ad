"""Compound datasets and pandas' frames as named columns."""

import math
import posixpath
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import h5py

from elmmpi.base.errors import InputError
from elmmpi.base.wording import listing, suggestion
from elmmpi.data.hdf5 import anndata, decoding
from elmmpi.data.hdf5.columns import Columns, Frame
from elmmpi.data.hdf5.opening import MOST_COLUMNS, attribute, find_dataset, flag, require_at_most
from elmmpi.data.hdf5.pickles import PickledText, pickled_object, plain_data
from elmmpi.data.hdf5.stored import Stored

Blocks = Iterable[tuple[Columns, list[Any]]]
"""Columns with their names."""


def is_table(item: h5py.HLObject | None) -> bool:
    if isinstance(item, h5py.Dataset):
        return item.dtype.names is not None and item.ndim == 1
    return item is not None and attribute(item, "pandas_type") in ("frame", "frame_table", "series", "series_table")


def tables(file: h5py.File) -> list[str]:
    found: list[str] = []

    def visit(path: str, item: h5py.HLObject) -> None:
        if is_table(item) and not any(path.startswith(f"{table}/") for table in found):
            found.append(path)

    file.visititems(visit)
    return found


def open_table(file: h5py.File, name: str) -> Frame:
    """All its columns, in the order in which its writer shows them. A frame's row index is not among them."""
    item = file.get(name)
    if not is_table(item):
        there = tables(file)
        raise InputError(
            f"{file.filename} has no table '{name}'. Its compound datasets and pandas frames: "
            f"{listing(there) or 'none'}.{suggestion(name, there)}"
        )
    path = name  # of the group as it is reached from this file: behind a link, its own name is another
    folder = posixpath.dirname(name) or "/"
    if isinstance(item, h5py.Dataset) and is_table(file[folder]):
        item, path = file[folder], folder
    try:
        if isinstance(item, h5py.Dataset):
            return _joined(name, _fields(file, name))
        if attribute(item, "pandas_type") == "series":
            return _joined(name, [(_fixed_block(file, path, "values", 1), [name])])
        if attribute(item, "pandas_type") == "frame":
            return _joined(name, _fixed_blocks(file, path)).named(_fixed_names(item, "axis0"))
        order = _pickled(item, "non_index_axes")[0][1]
        levels = _pickled(item, "levels") if attribute(item, "table_type").endswith("multiframe") else []
        return _joined(name, _table_blocks(file, path)).named(_texts(order, item)).without(levels)
    except (TypeError, IndexError, AttributeError) as error:
        raise InputError(f"{file.filename}: the frame {name} is damaged: {error}.") from None


def _joined(table: str, blocks: Blocks) -> Frame:
    parts, names = zip(*blocks, strict=True)
    return Frame(parts, tuple(name for block in names for name in block), table)


def _fields(file: h5py.File, name: str) -> Blocks:
    dataset = find_dataset(file, name)
    stored = Stored.of(file.filename, name, dataset)
    types = {field: dataset.dtype[field] for field in dataset.dtype.names}
    count = sum(math.prod(dtype.shape) for dtype in types.values())
    require_at_most(MOST_COLUMNS, count, "columns", f"{file.filename}: {name}")
    for field, dtype in types.items():
        width, meaning = math.prod(dtype.shape), decoding.of_type(dtype.base)
        if (categories := anndata.categories(dataset, field)) is not None:
            words = tuple(enumerate(map(str, decoding.read_list(categories))))
            meaning = replace(meaning, numbering=words, valid=(0, len(words) - 1))
        names = [f"{field}[{index}]" for index in range(width)] if dtype.shape else [field]
        yield Columns(stored, meaning, field, width), names


def _fixed_blocks(file: h5py.File, path: str) -> Blocks:
    for block in range(file[path].attrs["nblocks"]):
        names = _fixed_names(file[path], f"block{block}_items")
        yield _fixed_block(file, path, f"block{block}_values", len(names)), names


def _fixed_block(file: h5py.File, path: str, member: str, width: int) -> Columns:
    group, dataset = file[path], file[path][member]
    stored = Stored.of(file.filename, posixpath.join("/", path, member), dataset)
    if "shape" in dataset.attrs:  # an empty frame holds a dummy value
        return Columns(replace(stored, shape=(0, width)), decoding.Decoding())
    if attribute(dataset, "PSEUDOATOM") == "object":
        index = next(group[key] for key in ("axis1", "axis1_label0", "index", "index_label0") if key in group)
        text = PickledText(file.filename, stored.name, (len(index), width), 8, stored.files)
        return Columns(text, decoding.Decoding(is_text=True, gaps=(None,)))
    kind = "bool" if dataset.id.get_type().get_class() == h5py.h5t.BITFIELD else attribute(dataset, "value_type")
    stored = replace(stored, transposed=dataset.ndim > 1 and not flag(dataset, "transposed"))
    return Columns(stored, _of_kind(decoding.of_type(dataset.dtype), kind))


def _fixed_names(group: h5py.Group, key: str) -> list[str]:
    if key not in group:
        raise InputError(f"{group.file.filename}: the columns of {group.name} have several levels. Flatten them.")
    if attribute(group[key], "PSEUDOATOM") != "object":
        return list(map(str, decoding.read_list(group[key], charset=decoding.charset_in(group))))
    return _texts(pickled_object(group[key]).state[-1], group)


def _table_blocks(file: h5py.File, path: str) -> Blocks:
    group = file[path]
    table, wanted = group["table"], _pickled(group, "values_cols")
    for columns, _ in _fields(file, posixpath.join("/", path, "table")):
        if (field := str(columns.field)) not in wanted:
            continue
        meaning = _of_kind(columns.decoding, attribute(table, f"{field}_dtype"))
        if attribute(table, f"{field}_meta") == "category":
            categories = group[f"meta/{field}/meta/table"]
            meaning = meaning.with_categories(decoding.read_list(categories, "values", decoding.charset_in(group)))
            if problem := _of_kind(meaning, attribute(categories, "values_dtype")).problem:
                meaning = replace(meaning, problem=problem)
        elif meaning.is_text:
            # What pandas wrote for NaN. An attribute that it left unset is a pickled None.
            marks = attribute(table, f"{field}_nan_rep"), attribute(group, "nan_rep"), "nan"
            gap = next(mark for mark in marks if mark not in ("", "N."))
            meaning = replace(meaning, gaps=(gap.encode(),), charset=decoding.charset_in(group))
        yield replace(columns, decoding=meaning), _texts(_pickled(table, f"{field}_kind"), group)


def _of_kind(meaning: decoding.Decoding, kind: str) -> decoding.Decoding:
    if kind.startswith(("datetime", "timedelta", "period")):
        return replace(meaning, problem="holds times. Turn them into numbers, or list the other columns under x")
    return meaning.with_categories([False, True]) if kind == "bool" else meaning


def _pickled(item: h5py.HLObject, key: str) -> Any:
    return plain_data(bytes(item.attrs[key]), f"{item.file.filename}: the attribute {key} of {item.name}")


def _texts(names: list[Any], group: h5py.Group) -> list[str]:
    if not all(isinstance(name, str | int | float) for name in names):
        raise InputError(f"{group.file.filename}: the columns of {group.name} must be named by text or numbers.")
    return list(map(str, names))
