"""Virtual datasets. HDF5 reads a source that it cannot open as fill values, and says nothing."""

import os
import resource
from pathlib import Path

import h5py
import numpy as np

from elmmpi.data.hdf5 import find_dataset, load_filters, open_file
from elmmpi.settings.errors import InputError

_SOURCES_AT_ONCE = 8


def inspect_sources(dataset: h5py.Dataset) -> tuple[list[str], list[int]]:
    """The files behind a virtual dataset, all checked, and the rows at which to reopen it.

    HDF5 keeps each source open until the dataset is closed, so reading on would pass the limit on open files.
    """
    files, reach = [], []
    for source in dataset.virtual_sources():
        path = _locate(dataset, source.file_name)
        with open_file(path) as file:
            inner = find_dataset(file, source.dset_name)
            load_filters(inner)
            files += [path, *(inspect_sources(inner)[0] if inner.is_virtual else [])]
        first, last = source.vspace.get_select_bounds() or ((0,), (0,))
        reach.append((first[0], last[0]))
    if not reach:
        raise InputError(f"{dataset.file.filename}: {dataset.name} is virtual, and has no sources.")
    starts, ends = np.sort(np.array(reach), axis=0).T
    side_by_side = (np.arange(1, len(starts) + 1) - np.searchsorted(ends, starts)).max()
    if 0 < resource.getrlimit(resource.RLIMIT_NOFILE)[0] < 2 * side_by_side:
        raise InputError(
            f"{dataset.file.filename}: a row of {dataset.name} lies in {side_by_side} files, more than can be open "
            "at once. Raise the limit with ulimit -n."
        )
    return files, sorted(set(starts[_SOURCES_AT_ONCE::_SOURCES_AT_ONCE].tolist()))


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
