"""Datasets as columns, with the names, categories and masks that stand beside them."""

import posixpath
from collections.abc import Sequence
from dataclasses import replace

import h5py

from elmmpi.hdf5 import decoding
from elmmpi.hdf5.columns import Columns, Frame
from elmmpi.hdf5.opening import attribute, find_dataset
from elmmpi.hdf5.packed import SparseRows
from elmmpi.hdf5.stored import Stored
from elmmpi.hdf5.tables import is_table
from elmmpi.settings.errors import InputError

NAMES, RECIPE = "{}_names", "{}_recipe"
"""The datasets that `convert` writes beside another."""
_MEMBERS = {"categorical": "codes", "nullable": "values"}


def dropped_path(name: str) -> str:
    """Where `convert` puts a column that is no input, from the group of X. HDF5 allows no slash in a name."""
    return "dropped/" + ("·" if name == "." else name.replace("/", "∕"))


def side_by_side(file: h5py.File, names: Sequence[str]) -> Frame:
    """Not yet named, because the widths depend on which way the rows run."""
    return Frame(tuple(_columns(file, name) for name in names))


def with_names(file: h5py.File, frame: Frame) -> Frame:
    """Named by the file or, where each of several datasets is one column, by what differs in their paths."""
    paths = [columns.stored.name for columns in frame.parts]
    if len(paths) == frame.width > 1:
        steps = [path.strip("/").split("/") for path in paths]
        start, end = (_shared([one[::way] for one in steps]) for way in (1, -1))
        return replace(frame, names=tuple("/".join(one[start : len(one) - end]) for one in steps))
    names = tuple(name for path in paths for name in _names(file, path))
    return replace(frame, names=names) if len(names) == frame.width else frame


def recipe_of(file: h5py.File, frame: Frame) -> str | None:
    """How `convert` made these columns, if it did."""
    found = file.get(RECIPE.format(frame.parts[0].stored.name)) if len(frame.parts) == 1 else None
    return str(decoding.read_list(found)[0]) if isinstance(found, h5py.Dataset) and found.size == 1 else None


def _shared(lists: list[list[str]]) -> int:
    """How many items they all begin with."""
    return next((at for at, items in enumerate(zip(*lists, strict=False)) if len(set(items)) > 1), 0)


def _columns(file: h5py.File, name: str) -> Columns:
    item, label = file.get(name), f"{file.filename}: {name}"
    if is_table(item):
        raise InputError(f"{label} is a table. Give it as `table: {name}`, and name its columns with x and y.")
    if isinstance(item, h5py.Group):
        kind = attribute(item, "encoding-type")
        if kind == "csr_matrix":
            return Columns(SparseRows.of_group(file, name), decoding.of_type(item["data"].dtype))
        if kind == "csc_matrix" or "MATLAB_sparse" in item.attrs:
            raise InputError(f"{label} is sparse by columns, so its rows cannot be streamed. Save it as CSR, or full.")
        name = _member(item, name)
    dataset = find_dataset(file, name)
    meaning = decoding.of_dataset(dataset)
    if not dataset.shape or "MATLAB_empty" in dataset.attrs:
        raise InputError(f"{label} is empty or a single value, and not a table of rows.")
    if meaning.problem:
        raise InputError(f"{label} {meaning.problem}.")
    if (categories := _categories(dataset)) is not None:
        meaning = meaning.with_categories(decoding.read_list(categories))
    can_turn = dataset.ndim > 1 and "encoding-type" not in dataset.attrs  # AnnData's rows always come first
    return Columns(Stored.of(file.filename, name, dataset), meaning, mask=_mask(file, dataset), can_turn=can_turn)


def _member(group: h5py.Group, name: str) -> str:
    """The path of the values, if the group is one of AnnData's columns."""
    member = _MEMBERS.get(attribute(group, "encoding-type").partition("-")[0])
    return posixpath.join(name, member) if member else name


def _categories(dataset: h5py.Dataset) -> h5py.Dataset | None:
    if isinstance(reference := dataset.attrs.get("categories"), h5py.Reference):  # before AnnData 0.8
        return dataset.file[reference]
    if attribute(dataset.parent, "encoding-type") != "categorical" or not dataset.name.endswith("/codes"):
        return None
    return find_dataset(dataset.file, _member(dataset.parent["categories"], f"{dataset.parent.name}/categories"))


def _mask(file: h5py.File, dataset: h5py.Dataset) -> Stored | None:
    group = dataset.parent
    is_vaex = group.parent.name.endswith("/columns") and dataset.name.endswith("/data")
    if is_vaex and {"null_bitmap", "indices", "dictionary"} & group.keys():
        raise InputError(f"{file.filename}: {group.name} is one of vaex's Arrow columns. Export it as Parquet.")
    if "mask" not in group or not (is_vaex or attribute(group, "encoding-type").startswith("nullable")):
        return None
    return Stored.of(file.filename, group["mask"].name, group["mask"])


def _names(file: h5py.File, path: str) -> list[str]:
    found = file.get(NAMES.format(path))
    if attribute(file, "encoding-type") == "anndata" and path.strip("/").partition("/")[0] in ("X", "layers"):
        index = f"var/{attribute(file['var'], '_index')}"
        found = file.get(_member(file[index], index)) if index in file else None
    return list(map(str, decoding.read_list(found))) if isinstance(found, h5py.Dataset) else []
