"""Holding the columns of a file, or of rows that a program hands over, against those of a network."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from numbers import Real
from typing import Any

import h5py
import numpy as np

from elmmpi.base.errors import InputError
from elmmpi.base.wording import listing
from elmmpi.data.data_file import DataFile, require_complete
from elmmpi.data.frames import Cells, cells_of, from_an_array, raw_rows
from elmmpi.data.hdf5 import datasets
from elmmpi.data.hdf5.axes import UNLABELLED, Axes, Axis, column_order
from elmmpi.data.hdf5.columns import Frame
from elmmpi.data.hdf5.opening import MOST_COLUMNS, require_at_most
from elmmpi.data.recipe import Column, Recipe, match_names
from elmmpi.data.signature import ColumnInfo, Signature, require_same_axes
from elmmpi.data.table import describe_number


def conformed(file: DataFile, like: Signature, by_name: bool, listed: Sequence[str] | None) -> DataFile:
    """The file, if it fits. With `by_name`, columns in another order are rearranged, and spare ones left out.

    A user who has `listed` the inputs one by one, under names of their own, means them in that order.
    """
    x, y = (_along_the_axes(file, part, like, by_name) for part in "xy")
    inputs, outputs = like.column_info.inputs, like.column_info.outputs
    if x.names and inputs and x.names != inputs:
        is_renamed = len(listed or ()) == like.width and not match_names(inputs, x.names)
        if by_name and not is_renamed and len(set(inputs)) == len(inputs):
            x = x.named(_as_spelt(inputs, x.names), f", which {like.owner} has")
        elif x.width == like.width and not is_renamed:
            raise _other_order(x, inputs, like.owner)
    if y.names and outputs and y.names != outputs and len(outputs) == y.width > 1:
        if not by_name:
            raise _other_order(y, outputs, like.owner)
        y = y.named(_as_spelt(outputs, y.names)) if match_names(outputs, y.names) else y
    if file.derivative_width and (x, y) != (file.x, file.y):
        raise InputError(f"{file.path} has derivatives, so its columns must be in the order that {like.owner} has.")
    file = replace(file, x=x, y=y).numbered_like(like.column_info)
    _require_usable(file)
    if file.width != like.width:
        raise InputError(f"{file.path}: {x.title} has {file.width} columns, but {like.owner} has {like.width}.")
    require_same_kinds(x, like)
    require_same_axes(file.row_shape, like.column_info.row_shape, f"{file.path}: {x.title}", like.owner)
    if file.task and (form := file.signature.y_form) != like.y_form:
        raise InputError(f"{file.y_path}: {y.title} holds {form}, but {like.owner} has {like.y_form}.")
    file.derivatives.require_fit(file.row_shape, file.y_width)
    return file


def require_same_kinds(x: Frame, like: Signature) -> None:
    own, theirs = (kinds or ("number",) * like.width for kinds in (x.kinds, like.column_info.kinds))
    if own != theirs:
        at, names = next(at for at in range(like.width) if own[at] != theirs[at]), x.names or like.column_info.inputs
        raise InputError(
            f"{x.parts[0].stored.path}: the column {names[at] if names else at} has the kind '{own[at]}', but "
            f"'{theirs[at]}' in {like.owner}. Convert its table with --like."
        )


def _as_spelt(wanted: Sequence[str], names: Sequence[str]) -> list[str]:
    found = match_names(wanted, names)
    return [names[found[name]] if name in found else name for name in wanted]


def _along_the_axes(file: DataFile, part: str, like: Signature, by_name: bool) -> Frame:
    """x or y, with the columns of each dataset in the order that the names and the coordinates of its axes give."""
    frame: Frame = getattr(file, part)
    if frame.names:
        return frame
    parts, first = [], 0
    for columns in frame.parts:
        wanted = like.column_info.axes.get(f"{part}{first}", ())
        if part == "x" and len(frame.parts) == 1 and columns.axes:
            wanted = wanted or _names_as_axes(like.column_info.inputs, columns.axes)
        if not by_name:  # training files may be tiles that were cut from anywhere
            own = {axis.name: axis for axis in columns.axes}
            wanted = tuple(Axis(one.name) if one.is_shifted(own.get(one.name, Axis(""))) else one for one in wanted)
        order = column_order(columns.axes, columns.stored.row_shape, wanted, columns.origin, like.owner)
        if order is not None and not by_name:
            raise InputError(
                f"{columns.origin} has its axes or their coordinates in another order than {like.owner}: "
                f"{listing(axis.name for axis in columns.axes[1:])}. Write them alike."
            )
        parts.append(columns if order is None else replace(columns, taken=tuple(order.tolist())))
        first += parts[-1].width
    return replace(frame, parts=tuple(parts))


def _other_order(frame: Frame, names: Sequence[str], owner: str) -> InputError:
    position, (own, theirs) = next(
        (at, pair) for at, pair in enumerate(zip(frame.names or (), names, strict=False)) if pair[0] != pair[1]
    )
    remedy = "List them under x, to match them by name" if frame.table else "Write them alike, as convert --like does"
    return InputError(
        f"{frame.parts[0].stored.path}: {frame.title} has other columns than {owner}, or another order: its column "
        f"{position} is '{own}', and not '{theirs}'. {remedy}."
    )


def _require_usable(file: DataFile) -> None:
    takes_text = file.task == "classification" and file.y.width == 1
    for frame in (file.x, file.y, file.weight, file.group, *file.derivatives.frames):
        if frame.parts:
            require_at_most(MOST_COLUMNS, frame.width, "columns", f"{frame.parts[0].stored.path}: {frame.title}")
        for stored in frame.stored:
            stored.require_within_limits()
        first = 0
        for columns in frame.parts:
            problem = columns.decoding.problem
            if not columns.width:
                raise InputError(f"{columns.origin} has the shape {columns.stored.shape}, which has no columns.")
            if columns.decoding.is_text and not (takes_text and frame is file.y) and frame is not file.group:
                problem = "holds text, which only one column of class labels may"
                problem += ". List the other columns under x" if frame.table and frame is file.x else ""
            if problem:
                raise InputError(f"{frame.place(first)} {problem}.")
            first += columns.width
    for name, frame in (("weight", file.weight), ("group", file.group)):
        if frame.width > 1:
            stored = frame.parts[0].stored
            raise InputError(f"{stored.path}: {stored.name} has the shape {stored.shape}, but each row has one {name}.")


def matched(X: Any, like: ColumnInfo, width: int | None = None, recipe: Recipe | None = None) -> Any:
    """Raw rows with the `width` columns of `like` in order, as far as both have names. They can be sliced by rows.

    The `recipe` is that of `like`, if its rows were a table.
    """
    if _is_in_hdf5(X):
        return _StoredRows(X, Signature("the model", width, "", like) if width else None)
    labels, axes, wanted = labels_of(X), _axes(X), like.axes.get("x0", ())
    if labels is not None and like.inputs:
        return _by_name(X, labels, like.inputs, recipe)
    if recipe and like.kinds and not hasattr(X, "toarray"):
        return _by_position(X, recipe)
    if labels and len(wanted) == 1 and wanted[0].orders(labels) and not _only_count(labels):
        order = column_order((Axis(""), Axis("", tuple(labels))), [len(labels)], wanted, "X", "the model")
        names = labels if order is None else [labels[at] for at in order]
        return _by_name(X, labels, tuple(map(str, names)), None)
    if hasattr(X, "var_names"):
        return X.X
    if axes:
        order = column_order(axes, X.shape[1:], wanted or _names_as_axes(like.inputs, axes), "X", "the model")
        return X[:] if order is None else np.ma.asarray(X[:]).reshape(len(X), -1)[:, order]
    return np.column_stack([X[name] for name in labels]) if labels and isinstance(X, np.ndarray) else X


def _names_as_axes(names: Sequence[str] | None, given: Axes) -> Axes:
    """The names of columns are the coordinate of a row's only axis."""
    return (Axis("", tuple(names)),) if names and not _only_count(given[-1].coordinate) else ()


def described(X: Any) -> ColumnInfo:
    """What rows say about their columns."""
    if _is_in_hdf5(X):
        return _StoredRows(X).file.signature.column_info
    labels, axes = labels_of(X), _axes(X)
    if labels and _only_count(labels):
        return ColumnInfo(axes={"x0": (Axis(UNLABELLED, tuple(range(len(labels)))),)})
    return ColumnInfo(tuple(map(str, labels)) if labels else None, axes={"x0": axes[1:]} if axes else {})


def whole(values: Any, name: str) -> Any:
    """Read, if they are in a file. No cell may be masked."""
    if _is_in_hdf5(values):
        values = _StoredRows(values)
    if isinstance(values, _StoredRows):
        values = values[0 : values.shape[0]].reshape(values.shape)
    if np.ma.isMaskedArray(values) and values.mask.any():
        place = ", ".join(map(str, np.argwhere(values.mask)[0]))
        raise InputError(f"{name}[{place}] is {describe_number(np.ma.masked)}.")
    return values


class _StoredRows:
    """A dataset, a sparse matrix or a table of an open HDF5 file, read and matched as the commands do it."""

    def __init__(self, item: h5py.HLObject, like: Signature | None = None) -> None:
        self._opened, path = item.file, item.file.filename
        x = datasets.with_names(item.file, datasets.side_by_side(item.file, [item.name]))
        self.file = DataFile(path, path, None, x, Frame(), Frame())
        require_complete([self.file])
        if like:
            self.file = conformed(self.file, like, by_name=True, listed=None)
        is_a_column = not x.table and not x.parts[0].stored.row_shape and x.width == 1
        self.shape, self.dtype = (self.file.rows, *(() if is_a_column else self.file.row_shape)), np.dtype(float)

    def __getitem__(self, rows: slice) -> np.ndarray:
        with self.file.open(self._opened) as read:
            return read(rows.start, rows.stop).x


def _is_in_hdf5(values: Any) -> bool:
    return isinstance(values, h5py.Dataset | h5py.Group)


def labels_of(X: Any) -> list[Any] | None:
    """Of the columns of an Arrow table, a DataFrame, an AnnData or an array of records. Arrow's index is none."""
    for key in ("column_names", "columns", "var_names"):
        if hasattr(X, key):
            return [label for label in getattr(X, key) if not str(label).startswith("__index_level_")]
    return list(X.dtype.names) if isinstance(X, np.ndarray) and X.dtype.names else None


def _only_count(labels: Sequence[Any]) -> bool:
    """As those of a DataFrame that was given none."""
    return list(labels) == list(range(len(labels)))


def _axes(X: Any) -> Axes:
    """Of an array of xarray or a variable of netCDF4."""
    if hasattr(X, "dims") and hasattr(X, "coords"):
        names, coordinates = X.dims, X.coords
    elif hasattr(X, "dimensions") and hasattr(X, "group"):
        names, coordinates = X.dimensions, X.group().variables
    else:
        return ()

    def coordinate(name: str) -> tuple[float | str, ...]:
        if name not in coordinates or " since " in str(getattr(coordinates[name], "units", "")):
            return ()
        values = np.asarray(coordinates[name][:])
        if values.dtype == object and isinstance(values[0], tuple):  # axes that xarray has stacked
            levels = getattr(X.indexes.get(name), "names", ())
            labels = tuple(_stacked_label(levels, cell) for cell in values if len(cell) == len(levels))
            return labels if len(set(labels)) == len(values) else ()
        return () if values.dtype.kind in "Mm" else tuple(values.tolist())

    return (Axis(str(names[0])), *(Axis(str(name), coordinate(name)) for name in names[1:])) if len(names) > 1 else ()


def _stacked_label(levels: Sequence[str], cell: Sequence[Any]) -> str:
    """Numbers may have been through float32. Times are left out, as along any axis."""
    words = (
        f"{np.float32(one):.6g}" if isinstance(one, Real) else "" if isinstance(one, date) else str(one) for one in cell
    )
    return " ".join(sorted(f"{level}={word}" for level, word in zip(levels, words, strict=True)))


def _by_name(table: Any, labels: list[Any], names: Sequence[str], recipe: Recipe | None) -> Any:
    """(n, d). Where release 0.2.0 made text one-hot, the table may have those columns instead."""
    texts = list(map(str, labels))
    has_all = len(match_names(names, texts)) == len(set(names))
    if not has_all and _only_count(labels):
        return _by_position(table, recipe) if recipe and set(recipe.kinds) != {"number"} else table
    if recipe is None or (has_all and any(column.is_one_hot for column in recipe.of("input"))):
        recipe = Recipe(tuple(Column(name, "input") for name in names), named=True)
    wanted = [column.name for column in recipe.of("input")]
    if hasattr(table, "var_names"):
        recipe.require_inputs(found := match_names(wanted, texts), texts, "X")
        values = table.X[:] if _is_in_hdf5(table.X) else table.X  # h5py takes columns only in their order
        return values[:, [found[name] for name in wanted]]
    return raw_rows(columns_for(recipe, table, labels), recipe)


def columns_for(recipe: Recipe, table: Any, labels: list[Any]) -> list[Cells]:
    """One for each of its inputs."""
    wanted = [column.name for column in recipe.of("input")]
    columns = cells_of(table, labels, wanted)
    found = match_names(wanted, [cells.name for cells in columns])
    recipe.require_inputs(found, list(map(str, labels)), "X")
    return [columns[found[name]] for name in wanted]


def _by_position(X: Any, recipe: Recipe) -> Any:
    """With the columns that were left out, or without. Another shape is for the caller to refuse."""
    values = np.array(X, object) if isinstance(X, list) else np.asanyarray(X)
    is_input = np.array([column.role == "input" for column in recipe.columns if column.role != "target"])
    values = values[:, is_input] if values.shape[1:] == is_input.shape else values
    return from_an_array(values, recipe) if values.shape[1:] == (is_input.sum(),) else values
