"""Virtual datasets. HDF5 reads a source that it cannot open as fill values, and says nothing."""

import os
import resource
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import h5py
import numpy as np

from elmmpi.hdf5.opening import find_dataset, open_file
from elmmpi.settings.errors import InputError

T = TypeVar("T")
Corners = tuple[tuple[int, ...], tuple[int, ...]]
"""The first and the last index that a source fills."""
_SOURCES_AT_ONCE = 8


def inspect_sources(dataset: h5py.Dataset, inspect: Callable[[h5py.Dataset], T]) -> list[tuple[Corners, T]]:
    """Each source's place, and what `inspect` makes of it. Any part that would read as fill values is refused."""
    found, filled, label = [], 0.0, f"{dataset.file.filename}: {dataset.name} is virtual"
    for source in dataset.virtual_sources():
        with open_file(_locate(dataset, source.file_name)) as file:
            inner = find_dataset(file, source.dset_name)
            corners, count = _selected(source.vspace, dataset.shape)
            if inner.size < count < np.inf or np.greater_equal(_reach(source.src_space, inner), inner.shape).any():
                raise InputError(f"{label}, and its source {file.filename} is too short: {inner.shape}.")
            if "scale_factor" in inner.attrs and "scale_factor" not in dataset.attrs:
                raise InputError(f"{label}, and hides that {file.filename} is packed. List the sources under `file`.")
            found.append((corners, inspect(inner)))
        filled += count
    if filled < dataset.size:
        raise InputError(f"{label}, and its sources fill only {filled:.0f} of its {dataset.size} values.")
    return found


def reopening_rows(places: Sequence[Corners], axis: int, label: str) -> list[int]:
    """HDF5 keeps each source open until the dataset is closed, so reading on would pass the limit on open files."""
    if not places:
        return []
    starts, ends = np.sort(np.array(places)[:, :, axis], axis=0).T
    side_by_side = (np.arange(1, len(starts) + 1) - np.searchsorted(ends, starts)).max()
    if 0 < resource.getrlimit(resource.RLIMIT_NOFILE)[0] < 2 * side_by_side:
        raise InputError(
            f"A row of {label} lies in {side_by_side} files, more than can be open at once. "
            "Raise the limit with ulimit -n."
        )
    return sorted(set(starts[_SOURCES_AT_ONCE::_SOURCES_AT_ONCE].tolist()))


def _selected(space: h5py.h5s.SpaceID, shape: tuple[int, ...]) -> tuple[Corners, float]:
    whole = (0,) * len(shape), tuple(size - 1 for size in shape)
    if _is_unlimited(space):
        return whole, np.inf
    return space.get_select_bounds() or whole, space.get_select_npoints()


def _reach(space: h5py.h5s.SpaceID, source: h5py.Dataset) -> tuple[int, ...]:
    """The last index that is taken from a source, where the mapping says."""
    is_stated = space.get_select_type() == h5py.h5s.SEL_HYPERSLABS and not _is_unlimited(space)
    bounds = space.get_select_bounds() if is_stated else None
    return bounds[1] if bounds and len(bounds[1]) == source.ndim else (-1,) * source.ndim


def _is_unlimited(space: h5py.h5s.SpaceID) -> bool:
    is_regular = space.get_select_type() == h5py.h5s.SEL_HYPERSLABS and space.is_regular_hyperslab()
    return is_regular and any(h5py.h5s.UNLIMITED in part for part in space.get_regular_hyperslab())


def _locate(dataset: h5py.Dataset, name: str) -> str:
    """The places where HDF5 looks, in its order."""
    own = dataset.file.filename
    if name == ".":
        return own
    folder, short = Path(own).absolute().parent, Path(name).name if os.path.isabs(name) else name
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", str(folder)).split(":")
    folders: list[str | Path] = [*filter(None, prefixes), folder, Path.cwd(), Path(own).resolve().parent]
    for path in [Path(name)] * os.path.isabs(name) + [Path(place, short) for place in folders]:
        if path.is_file():
            return str(path)
    raise InputError(f"{own}: {dataset.name} is virtual, and its source {name} is missing. It would read as zeros.")
