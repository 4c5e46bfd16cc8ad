"""Virtual datasets. HDF5 reads a source that it cannot open as fill values, and says nothing."""

import math
import os
import resource
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import h5py
import numpy as np

from elmmpi.base.errors import InputError
from elmmpi.data.hdf5 import anndata
from elmmpi.data.hdf5.decoding import NAMES, of_dataset, of_type, read_list
from elmmpi.data.hdf5.opening import find_dataset, open_file

T = TypeVar("T")
Corners = tuple[tuple[int, ...], tuple[int, ...]]
"""The first and the last index that a source fills."""
_SOURCES_AT_ONCE = 8
_LIST = "List the sources under `file`"
_GAPS, _WORDS = "the fill values", "the numbering of the categories"


def inspect_sources(dataset: h5py.Dataset, inspect: Callable[[h5py.Dataset], T]) -> list[tuple[Corners, list[str], T]]:
    """Each source's place, its file unless that is the dataset's own, and what `inspect` makes of it.

    Any part that would read as fill values, or as other values than it stands for, is refused.
    """
    found, sources, label = [], dataset.virtual_sources(), f"{dataset.file.filename}: {dataset.name} is virtual"
    own, names = _conventions(dataset), set()
    first: tuple[str, dict[str, Any]] | None = None
    for source in sources:
        path = _locate(dataset, source.file_name)
        others = [] if source.file_name == "." else [path]
        with open_file(path) as file:
            inner = find_dataset(file, source.dset_name)
            if not _fits(inner, source.src_space, source.vspace):
                raise InputError(f"{label}, and its source {file.filename} does not fit its place: {inner.shape}.")
            if isinstance(own_names := file.get(NAMES.format(source.dset_name)), h5py.Dataset):
                names.add(tuple(read_list(own_names)))
            theirs = _conventions(inner)
            first = first or (path, theirs)
            if differing := [key for key in theirs if theirs[key] != first[1][key]]:
                raise InputError(f"{label}, and its sources {first[0]} and {path} differ in {differing[0]}. {_LIST}.")
            if hidden := [key for key in theirs if _hides(own[key], theirs[key], key)]:
                raise InputError(f"{label}, and hides {hidden[0]} of {path}. {_LIST}, or give it the same.")
            found.append((_corners(source.vspace, dataset.shape), others, inspect(inner)))
        with keeping_open(dataset, others):  # where sources may grow, even the shape depends on their opening
            pass
    if len(names) > 1 and all(corner[-1] == 0 for (corner, _), _, _ in found):
        raise InputError(f"{label}, and its sources have other columns than each other, or another order.")
    if (filled := _filled([source.vspace for source in sources], dataset.shape)) < dataset.size:
        raise InputError(f"{label}, and its sources fill only {filled} of its {dataset.size} values.")
    return found


@contextmanager
def keeping_open(dataset: h5py.Dataset, sources: Iterable[str]) -> Iterator[None]:
    """Keep these source files open just as HDF5 opens them, so that it cannot fail to while it reads.

    Before 1.14.4 it locks them though their parent was opened without locks, and gives fill values where it cannot.
    """
    with ExitStack() as stack:
        for path in sources:
            try:
                opened = h5py.h5f.open(os.fsencode(path), h5py.h5f.ACC_RDONLY, dataset.file.id.get_access_plist())
            except OSError as error:
                raise InputError(
                    f"{dataset.file.filename}: {dataset.name} is virtual, and HDF5 {h5py.version.hdf5_version} cannot "
                    f"open its source {path}: {error}. Close it wherever it is open or, to do without locks, export "
                    "HDF5_USE_FILE_LOCKING=FALSE."
                ) from None
            stack.enter_context(closing(opened))
        yield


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


def _conventions(dataset: h5py.Dataset) -> dict[str, Any]:
    """What gives stored values their meaning. HDF5 passes a source's values on without it, even an enum's."""
    meaning, categories = of_dataset(dataset), anndata.categories(dataset)
    fields = {name: of_type(dataset.dtype[name].base).numbering for name in dataset.dtype.names or ()}
    words = meaning.numbering if categories is None else tuple(enumerate(read_list(categories)))
    return {
        "the packing by scale_factor and add_offset": meaning.packing,
        "the attribute _Unsigned": meaning.unsigned,
        "the valid range": meaning.valid,
        # NaN is missing whatever the attributes say.
        _GAPS: {gap for gap in meaning.gaps if not isinstance(gap, float) or math.isfinite(gap)},
        _WORDS: words or {name: numbering for name, numbering in fields.items() if numbering},
    }


def _hides(own: Any, theirs: Any, key: str) -> bool:
    """A virtual dataset may say what none of its sources does, and may leave their categories as numbers."""
    if key == _GAPS:
        return not theirs <= own
    return bool(theirs) and theirs != own and (key != _WORDS or bool(own))


def _corners(space: h5py.h5s.SpaceID, shape: tuple[int, ...]) -> Corners:
    whole = (0,) * len(shape), tuple(size - 1 for size in shape)
    return whole if _is_unlimited(space) else space.get_select_bounds() or whole


def _fits(source: h5py.Dataset, taken: h5py.h5s.SpaceID, place: h5py.h5s.SpaceID) -> bool:
    """HDF5 pours a whole source into its place value by value, so other widths would shear the rows."""
    if _is_unlimited(place) or not (slab := _slab(place)):
        return True
    if taken.get_select_type() == h5py.h5s.SEL_HYPERSLABS:
        last = taken.get_select_bounds()[1]
        return len(last) == source.ndim and bool(np.less(last, source.shape).all())
    wanted, there = ([size for size in shape if size != 1] for shape in (np.multiply(slab[2], slab[3]), source.shape))
    return there[1:] == wanted[1:] and there[:1] >= wanted[:1]


def _filled(places: list[h5py.h5s.SpaceID], shape: tuple[int, ...]) -> int:
    """How many values lie in any of the places, or all if that cannot be told."""
    union = h5py.h5s.create_simple(shape)
    union.select_none()
    for place in places:
        if _is_unlimited(place) or not (slab := _slab(place)):
            return math.prod(shape)
        start, stride, count, block = slab
        union.select_hyperslab(start, count, stride, block, h5py.h5s.SELECT_OR)
    return union.get_select_npoints()


def _slab(space: h5py.h5s.SpaceID) -> tuple[tuple[int, ...], ...] | None:
    """The start, stride, count and block of a regular selection."""
    if space.get_select_type() == h5py.h5s.SEL_ALL and space.shape:
        ones = (1,) * len(space.shape)
        return (0,) * len(ones), ones, ones, space.shape
    is_regular = space.get_select_type() == h5py.h5s.SEL_HYPERSLABS and space.is_regular_hyperslab()
    return space.get_regular_hyperslab() if is_regular else None


def _is_unlimited(space: h5py.h5s.SpaceID) -> bool:
    return any(h5py.h5s.UNLIMITED in part for part in _slab(space) or ())


def _locate(dataset: h5py.Dataset, name: str) -> str:
    """The places where HDF5 looks, in its order."""
    own = dataset.file.filename
    if name == ".":
        return own
    folder, short = Path(own).absolute().parent, Path(name).name if os.path.isabs(name) else name
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", str(folder)).split(":")
    folders: list[str | Path] = [*filter(None, prefixes), folder, Path.cwd(), Path(own).resolve().parent]
    as_written = [Path(name)] if os.path.isabs(name) else []
    for path in [*as_written, *(Path(place, short) for place in folders)]:
        if path.is_file():
            return str(path)
    raise InputError(f"{own}: {dataset.name} is virtual, and its source {name} is missing. It would read as zeros.")
