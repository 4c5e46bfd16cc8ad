"""Where AnnData keeps names and categories.

From 0.8 on every group says what it is. In 0.7 only the tables do, and before that they are compound datasets.
"""

import posixpath

import h5py

from elmmpi.data.hdf5.decoding import read_list
from elmmpi.data.hdf5.opening import attribute, find_dataset

_MEMBERS = {"categorical": "codes", "nullable": "values"}


def is_anndata(file: h5py.File) -> bool:
    return attribute(file, "encoding-type") == "anndata" or all(_index(file, table) for table in ("obs", "var"))


def annotations(file: h5py.File) -> dict[str, bool]:
    """The path of each column of obs, and whether it has categories."""
    table = file.get("obs")
    if isinstance(table, h5py.Dataset):
        return {f"obs/{field}": categories(table, field) is not None for field in (table.dtype.names or ())[1:]}
    paths = [f"obs/{name}" for name in table.attrs.get("column-order", ())] if table else []
    return {path: isinstance(file[path], h5py.Group) or "categories" in file[path].attrs for path in paths}


def variable_names(file: h5py.File, path: str, width: int) -> list[str]:
    """Of the columns of the matrix at `path`, if it has so many."""
    path = path.strip("/")
    is_main = path.partition("/")[0] in ("X", "layers")
    table = "var" if is_main else {"raw/X": "raw/var", "raw.X": "raw.var"}.get(path)
    index = _index(file, table) if table and is_anndata(file) else None
    return list(map(str, read_list(*index))) if index and index[0].size == width else []


def sparse_form(group: h5py.Group) -> tuple[str, tuple[int, ...]]:
    """'csr' or 'csc', if it is either, and its shape."""
    kind = attribute(group, "h5sparse_format") or attribute(group, "encoding-type").removesuffix("_matrix")
    return kind, tuple(map(int, group.attrs.get("h5sparse_shape", group.attrs.get("shape", ()))))


def member(group: h5py.Group, name: str) -> str:
    """The path of the values, if the group is a column."""
    inside = _MEMBERS.get(attribute(group, "encoding-type").partition("-")[0])
    return posixpath.join(name, inside) if inside else name


def categories(dataset: h5py.Dataset, field: str | None = None) -> h5py.Dataset | None:
    """What the values of a dataset, or of one field of it, are positions in."""
    if field:
        found = dataset.file.get(f"uns/{field}_categories") if dataset.name == "/obs" else None
        return found if isinstance(found, h5py.Dataset) and dataset.dtype[field].kind in "iu" else None
    if isinstance(reference := dataset.attrs.get("categories"), h5py.Reference):
        return dataset.file[reference]
    if attribute(dataset.parent, "encoding-type") != "categorical" or not dataset.name.endswith("/codes"):
        return None
    return find_dataset(dataset.file, member(dataset.parent["categories"], f"{dataset.parent.name}/categories"))


def _index(file: h5py.File, path: str) -> tuple[h5py.Dataset, str | None] | None:
    """The dataset, and the field, that name a table's rows."""
    table = file.get(path)
    if isinstance(table, h5py.Dataset):
        fields = table.dtype.names
        return (table, fields[0]) if fields and h5py.check_string_dtype(table.dtype[0]) else None
    name = attribute(table, "_index") if table else ""
    found = table.get(member(table[name], name)) if name and name in table else None
    return (found, None) if isinstance(found, h5py.Dataset) else None
