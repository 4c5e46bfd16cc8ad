"""Opening users' HDF5 files, with errors that name the cause.

A file of a few bytes can declare any shape, so sizes are held against limits before anything of that size is made.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from elmmpi.base.errors import InputError
from elmmpi.base.wording import listing, suggestion

MOST_COLUMNS = 20_000_000
MOST_ROWS = 10**12
MOST_CHUNKS_IN_A_ROW = 2_000_000
MOST_PIECE_BYTES = 2**32
"""Of a chunk or a stored row, which are read whole."""

# What h5py raises on a damaged file depends on where the damage is.
DAMAGE = (OSError, RuntimeError, KeyError, UnicodeError)
NETCDF_3 = rb"CDF[\x01\x02\x05]", "is NetCDF-3, the classic format. Make it NetCDF-4, as by nccopy -k nc4"
"""How such a file begins, and what to say of it."""
UNSIEVED = "elmmpi-unsieved"
"""A driver that reads only the bytes that are asked for. HDF5 otherwise fetches 64 KiB for each short stretch."""


SUMS_FORMAT = "elmmpi-sums"
"""The attribute `format` of such a file, which every reader of rows or of models must tell apart."""


def require_at_most(limit: int, count: int, things: str, holder: str, remedy: str = "Check its shape") -> None:
    if count > limit:
        raise InputError(f"{holder} has {count:,} {things}, and the limit is {limit:,}. {remedy}.")


h5py.register_driver(UNSIEVED, lambda properties: properties.set_sieve_buf_size(0))


@contextmanager
def open_file(path: str | Path, **options: Any) -> Iterator[h5py.File]:
    """Open for reading. Faults that show while the file is open become an InputError too."""
    file = _opened(path, options)
    try:
        with file:
            yield file
    except DAMAGE as error:
        raise InputError(f"{path} cannot be read, and may be damaged: {_first_line(error)}") from None


def find_dataset(file: h5py.File, name: str) -> h5py.Dataset:
    found = file.get(name)
    if isinstance(found, h5py.Dataset) and found.shape is not None:
        return found
    if found is None and isinstance(link := file.get(name, getlink=True), h5py.ExternalLink):
        raise InputError(f"{file.filename}: {name} is a link to {link.path} in {link.filename}, which is missing.")
    there = datasets(file)
    shown = listing((f"{path} {dataset.shape}" for path, dataset in there.items()), most=20) or "none"
    hint = suggestion(name, there) if found is None else ""
    raise InputError(f"{file.filename} has no dataset '{name}'. Its datasets: {shown}.{hint}")


def datasets(file: h5py.File) -> dict[str, h5py.Dataset]:
    """Its own, and those of other files that it links to."""
    paths: list[str] = []
    file.visit(paths.append)
    return {path: item for path in (*paths, *links(file)) if isinstance(item := file.get(path), h5py.Dataset)}


def links(file: h5py.File) -> dict[str, h5py.ExternalLink]:
    """Those to other files."""
    found: dict[str, Any] = {}
    file.visititems_links(found.__setitem__)
    return {path: link for path, link in found.items() if isinstance(link, h5py.ExternalLink)}


def is_sums(file: h5py.File) -> bool:
    return attribute(file, "format") == SUMS_FORMAT


def attribute(item: h5py.HLObject, name: str) -> str:
    """An attribute that is text, or ''."""
    value = item.attrs.get(name)
    return value.decode(errors="replace") if isinstance(value, bytes) else value if isinstance(value, str) else ""


def flag(item: h5py.HLObject, name: str) -> bool:
    """An attribute that is true or false, or False. It may be a bit field, as in `read_box`."""
    if name not in item.attrs:
        return False
    stored = item.attrs.get_id(name)
    if not _has_bit_fields(stored):
        return bool(item.attrs[name])
    stored.read(value := np.zeros(stored.shape, stored.dtype), mtype=stored.get_type())
    return bool(value.any())


def read_box(dataset: h5py.Dataset, *slices: slice) -> np.ndarray:
    """dataset[slices]. h5py cannot convert PyTables' booleans of one bit, so those are read as they lie."""
    if not _has_bit_fields(dataset.id):
        return dataset[slices]
    sides = [
        range(size)[slices[axis] if axis < len(slices) else slice(None)] for axis, size in enumerate(dataset.shape)
    ]
    values, place = np.zeros(shape := tuple(map(len, sides)), dataset.dtype), dataset.id.get_space()
    if values.size:
        place.select_hyperslab(tuple(side.start for side in sides), shape)
        dataset.id.read(h5py.h5s.create_simple(shape), place, values, mtype=dataset.id.get_type())
    return values


def _has_bit_fields(stored: h5py.h5d.DatasetID | h5py.h5a.AttrID) -> bool:
    return stored.get_type().detect_class(h5py.h5t.BITFIELD) and not stored.dtype.hasobject


def load_filters(dataset: h5py.Dataset) -> None:
    """Make sure that the dataset can be decompressed. The plugins are imported only if it needs one."""
    properties = dataset.id.get_create_plist()
    for number, _, _, name in map(properties.get_filter, range(properties.get_nfilters())):
        if not h5py.h5z.filter_avail(number):
            import hdf5plugin  # noqa: F401

            if not h5py.h5z.filter_avail(number):
                raise InputError(
                    f"{dataset.file.filename}: {dataset.name} is compressed with the unknown filter {number} "
                    f"{name.decode(errors='replace')}. Point HDF5_PLUGIN_PATH at its plugin."
                )


def _opened(path: str | Path, options: dict[str, Any]) -> h5py.File:
    # Many parallel file systems refuse locks. But if this process has the file open already, the two must agree.
    failures = []
    for locking in (False, "best-effort", True):
        try:
            return h5py.File(path, "r", locking=locking, **options)
        except DAMAGE as error:
            failures.append(error)
    if not os.path.exists(path):
        raise InputError(f"{path} does not exist.")
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder. Name the files in it, as in '{path}/*.h5'.")
    if not os.access(path, os.R_OK):
        raise InputError(f"{path} cannot be read: permission denied.")
    if h5py.is_hdf5(path):
        cause = _first_line(failures[0])
        raise InputError(f"{path} cannot be opened, and may be damaged or still being written: {cause}")
    with open(path, "rb") as file:
        start = file.read(8)
    if re.match(NETCDF_3[0], start):
        raise InputError(f"{path} {NETCDF_3[1]}.")
    is_matlab = start.startswith(b"MATLAB")
    remedy = "In MATLAB, save it with -v7.3" if is_matlab else "elmmpi convert takes CSV, Parquet, LIBSVM, .npy and IDX"
    raise InputError(f"{path} is not an HDF5 file, or its start is damaged. {remedy}.")


def _first_line(error: Exception) -> str:
    return str(error).strip("'\"").partition("\n")[0]
