"""Holding a file's columns against those of other files or of a network."""

from collections.abc import Sequence
from dataclasses import replace

from elmmpi.data.data_file import DataFile
from elmmpi.data.recipe import match_names
from elmmpi.data.signature import Signature, require_same_axes
from elmmpi.hdf5.axes import Axis, column_order
from elmmpi.hdf5.columns import Frame
from elmmpi.hdf5.limits import MOST_COLUMNS, require_at_most
from elmmpi.settings.errors import InputError
from elmmpi.settings.wording import listing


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
    file = replace(file, x=x, y=y).numbered_like(like.column_info)
    _require_usable(file)
    if file.width != like.width:
        raise InputError(f"{file.path}: {x.title} has {file.width} columns, but {like.owner} has {like.width}.")
    require_same_axes(file.row_shape, like.column_info.row_shape, f"{file.path}: {x.title}", like.owner)
    if file.task and (form := file.signature.y_form) != like.y_form:
        raise InputError(f"{file.y_path}: {y.title} holds {form}, but {like.owner} has {like.y_form}.")
    return file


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
    for frame in (file.x, file.y, file.weight, file.group):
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
