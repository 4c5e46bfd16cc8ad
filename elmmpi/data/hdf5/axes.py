"""The axes of a dataset as NetCDF names them, and the order in which they put its columns."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass

import h5py
import numpy as np

from elmmpi.base.errors import InputError
from elmmpi.base.wording import listing
from elmmpi.data.hdf5.decoding import of_dataset, read_list
from elmmpi.data.hdf5.opening import attribute

UNLABELLED = "default labels"
"""The axis of a DataFrame whose columns are only counted."""
_CLOSE = 1e-6
"""Coordinates may have been through float32."""


@dataclass(frozen=True)
class Axis:
    name: str
    coordinate: tuple[float | str, ...] = ()
    """A value for each place along it, if it has them."""

    def orders(self, labels: Sequence[object]) -> bool:
        """Whether columns with these labels go by its coordinate. A DataFrame's 0, 1, 2 say nothing about others."""
        return bool(self.coordinate and labels) and (self.name != UNLABELLED or set(labels) == set(self.coordinate))

    def is_shifted(self, other: "Axis") -> bool:
        """Whether the other has the same steps, as the tiles of one grid do."""
        own, theirs = np.array(self.coordinate), np.array(other.coordinate)
        if own.shape != theirs.shape or "U" in (own.dtype.kind, theirs.dtype.kind):
            return False
        return bool(np.allclose(np.diff(own), np.diff(theirs), rtol=0, atol=4 * _CLOSE * abs(own).max(initial=0)))


Axes = tuple[Axis, ...]


def axes_of(dataset: h5py.Dataset, transposed: bool) -> Axes:
    """That of the rows comes first, without its coordinate. A dataset that names none of its axes has none."""
    if dataset.ndim < 2 or not {"DIMENSION_LIST", "DIMENSION_LABELS"} & dataset.attrs.keys():
        return ()
    axes: list[Axis] = []
    for at in reversed(range(dataset.ndim)) if transposed else range(dataset.ndim):
        scale = dataset.dims[at][0] if len(dataset.dims[at]) else None
        name = dataset.dims[at].label if scale is None else posixpath.basename(scale.name)
        has_values = bool(axes) and scale is not None and scale.shape == (dataset.shape[at],)
        axes.append(Axis(name, _coordinate(scale) if has_values else ()))
    return tuple(axes)


def column_order(own: Axes, shape: Sequence[int], like: Axes, holder: str, owner: str) -> np.ndarray | None:
    """Where each column of rows with the axes `like` is among these, or None if it is in its place.

    `own` begins with the axis of the rows, and `shape` and `like` are those of one row.
    """
    if not own or len(own) - 1 != len(like):
        return None
    names, wanted = [axis.name for axis in own[1:]], [axis.name for axis in like]
    if own[0].name and own[0].name in set(wanted) - set(names):
        raise InputError(f"{holder} has its rows along '{own[0].name}', which for {owner} is an axis of each row.")
    turn = _turn(names, wanted)
    order = np.arange(np.prod(shape, dtype=int)).reshape(shape).transpose(turn)
    for at, axis in enumerate(like):
        found = own[1 + turn[at]]
        if axis.orders(found.coordinate):
            order = order.take(_places(found, axis, holder, owner), at)
    is_in_place = order.size == np.prod(shape) and (order.ravel() == np.arange(order.size)).all()
    return None if is_in_place else order.ravel()


def _turn(names: list[str], wanted: list[str]) -> list[int]:
    """For each wanted axis, that of the same name. The others pair up in their order."""
    known = {name: names.index(name) for name in wanted if names.count(name) == wanted.count(name) == 1}
    rest = iter(sorted(set(range(len(names))) - set(known.values())))
    return [known[name] if name in known else next(rest) for name in wanted]


def _places(found: Axis, wanted: Axis, holder: str, owner: str) -> np.ndarray:
    own, theirs = np.array(found.coordinate), np.array(wanted.coordinate)
    if own.dtype.kind != "U" and theirs.dtype.kind != "U":
        own, theirs = own.astype(float), theirs.astype(float)
        slack = min(_CLOSE * abs(theirs).max(), np.diff(np.unique(theirs)).min(initial=np.inf) / 4)
        if own.shape == theirs.shape and (abs(own - theirs) <= slack).all():
            return np.arange(len(own))
        order = np.argsort(own, kind="stable")
        places = order[np.searchsorted(own[order], theirs - slack).clip(max=len(own) - 1)]
        is_there = abs(own[places] - theirs) <= slack
    else:
        place = {str(value).removesuffix(".0"): at for at, value in enumerate(found.coordinate)}
        places = np.array([place.get(str(value).removesuffix(".0"), -1) for value in wanted.coordinate])
        is_there = places >= 0
    if not is_there.all():
        lacking = wanted.coordinate[is_there.argmin()]
        raise InputError(
            f"{holder} has no {found.name or 'column'} {lacking}, which {owner} has. It has "
            f"{listing(found.coordinate, 8)}. If only the order counts, remove that coordinate."
        )
    return places


def _coordinate(scale: h5py.Dataset) -> tuple[float | str, ...]:
    """None for times, since a window of them lies elsewhere in each file."""
    meaning = of_dataset(scale)
    if meaning.problem or " since " in attribute(scale, "units"):
        return ()
    if meaning.is_text:
        return tuple(read_list(scale))
    values = np.ma.filled(meaning.apply(np.array(read_list(scale), scale.dtype), scale.name).astype(float), np.nan)
    return tuple(values.tolist()) if np.isfinite(values).all() else ()
