"""From stored values to what they stand for, by the conventions of the tool that wrote them."""

import codecs
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import h5py
import numpy as np

from elmmpi.base.errors import InputError
from elmmpi.data.hdf5.opening import MOST_COLUMNS, MOST_PIECE_BYTES, attribute, load_filters, read_box, require_at_most

NAMES = "{}_names"
"""The dataset that names another's columns."""
_MATLAB_NUMBERS = ("double", "single", "logical", "int", "uint")
_NETCDF_MARKS = ("_Netcdf4Coordinates", "_Netcdf4Dimid")
# What a NetCDF writer leaves out holds these, though no attribute says so. Bytes have none to spare.
_NETCDF_GAPS = {"i2": 1 - 2**15, "u2": 2**16 - 1, "i4": 1 - 2**31, "u4": 2**32 - 1, "i8": 2 - 2**63, "u8": 2**64 - 2}
_NETCDF_GAPS_IN_FLOATS = 15 * 2.0**119
_LEAST_SENTINEL = 999
_TEXT = h5py.string_dtype()
"""Of any length. In NumPy's own type, one long text would make every cell as long."""
Numbering = tuple[tuple[int, str], ...]
"""Stored integers in order, each with the word that it stands for."""


@dataclass(frozen=True)
class Decoding:
    is_text: bool = False
    """Of the result."""
    problem: str | None = None
    """Why the values cannot be used. It matters only if they are asked for."""
    gaps: tuple[Any, ...] = ()
    """The stored values that stand for none."""
    valid: tuple[float, float] | None = None
    unsigned: bool = False
    packing: tuple[float, float] | None = None
    """value = stored · packing[0] + packing[1]"""
    categories: tuple[Any, ...] | None = None
    """The stored values are positions in this."""
    charset: str = "utf-8"
    numbering: Numbering = ()
    """As of an enum, after the `renumbering`."""
    renumbering: tuple[tuple[int, int], ...] = ()
    """Stored integers, each with the one that it becomes."""

    def numbered_like(self, numbers: Mapping[str, int]) -> "Decoding":
        """Words get these numbers. Any other word keeps its own, unless that is taken."""
        taken = set(numbers.values())
        free = count(max([*taken, *dict(self.numbering)], default=0) + 1)
        new = {
            old: numbers[word] if word in numbers else next(free) if old in taken else old
            for old, word in self.numbering
        }
        numbering = tuple(sorted((new[old], word) for old, word in self.numbering))
        return replace(self, numbering=numbering, renumbering=tuple(pair for pair in new.items() if pair[0] != pair[1]))

    def with_categories(self, categories: Sequence[Any]) -> "Decoding":
        is_text, valid = any(isinstance(category, str) for category in categories), (0, len(categories) - 1)
        return replace(self, is_text=is_text, categories=tuple(categories), valid=valid, numbering=())

    def apply(self, stored: np.ndarray, origin: str) -> np.ndarray:
        """Numbers or text. Where some are missing, it is a masked array."""
        missing = np.isin(stored, self.gaps, kind="sort") if self.gaps else np.False_
        values = stored.view(stored.dtype.str.replace("i", "u")) if self.unsigned else stored
        if self.valid:
            missing = missing | (values < self.valid[0]) | (values > self.valid[1])
        if self.categories is not None:
            categories = np.array(self.categories or [0], _TEXT if self.is_text else None)
            values = categories[np.where(missing, 0, values)]
        elif self.renumbering:
            old, new = np.array(self.renumbering).T
            at = np.searchsorted(old, stored).clip(max=len(old) - 1)
            values = np.where(old[at] == stored, new[at], stored)
        elif self.packing:
            values = values.astype(float) * self.packing[0] + self.packing[1]
        elif self.is_text:
            values = as_text(values, origin, self.charset)
        return np.ma.masked_array(values, missing) if missing.any() else values


def of_type(dtype: np.dtype) -> Decoding:
    if h5py.check_string_dtype(dtype):
        return Decoding(is_text=True)
    if dtype.kind not in "biuf":
        return Decoding(problem=f"has the type {dtype}. It must hold real numbers")
    members = h5py.check_enum_dtype(dtype) or {}
    words = (word.decode(errors="replace") if isinstance(word, bytes) else word for word in members)
    return Decoding(numbering=tuple(sorted(zip(members.values(), words, strict=True))))


def of_dataset(dataset: h5py.Dataset) -> Decoding:
    """MATLAB's classes, and the attributes by which NetCDF packs values and marks gaps."""
    plain = of_type(dataset.dtype.base)
    if not (kind := attribute(dataset, "MATLAB_class") or "double").startswith(_MATLAB_NUMBERS):
        return Decoding(problem=f"is a MATLAB {kind}. Save it as a numeric array, as by double() or findgroups()")
    if attribute(dataset, "NAME").startswith("This is a netCDF dimension"):
        return Decoding(problem="is a NetCDF dimension, and holds no data")
    if plain.is_text or plain.problem:
        return _with_text_gaps(plain, dataset) if _is_netcdf(dataset) or "_FillValue" in dataset.attrs else plain
    scale, offset = _numbers(dataset, "scale_factor") or [1], _numbers(dataset, "add_offset") or [0]
    if len(scale) + len(offset) > 2:
        return Decoding(problem="has several values for scale_factor or add_offset. Unpack it")
    unsigned = attribute(dataset, "_Unsigned").lower() == "true" and dataset.dtype.kind == "i"
    packing = None if (scale, offset) == ([1], [0]) else (scale[0], offset[0])
    return replace(plain, gaps=_gaps(dataset), valid=_valid(dataset, unsigned), unsigned=unsigned, packing=packing)


def has_letter_axis(dataset: h5py.Dataset) -> bool:
    """Whether it is NetCDF's older kind of text, with an axis for the letters."""
    return dataset.dtype == "S1" and dataset.ndim == 2 and _is_netcdf(dataset)


def value_count(dataset: h5py.Dataset) -> int:
    return len(dataset) if has_letter_axis(dataset) else (dataset.size or 0) * math.prod(dataset.dtype.shape)


def joined_letters(letters: np.ndarray) -> np.ndarray:
    """(k,) texts, without the spaces that Fortran pads with."""
    return np.char.rstrip(np.ascontiguousarray(letters).view(f"S{letters.shape[1]}")[:, 0])


def charset_in(item: h5py.HLObject, key: str = "encoding") -> str:
    try:
        return codecs.lookup(attribute(item, key)).name
    except LookupError:
        return "utf-8"


def _is_netcdf(dataset: h5py.Dataset) -> bool:
    return any(mark in dataset.attrs for mark in _NETCDF_MARKS)


def _with_text_gaps(plain: Decoding, dataset: h5py.Dataset) -> Decoding:
    """NetCDF leaves text empty or at its fill value, which older text has in every letter."""
    fills = np.ravel(dataset.attrs.get("_FillValue", ()))
    marks = {b"", *(fill if isinstance(fill, bytes) else str(fill).encode() for fill in fills)}
    marks |= {mark * dataset.shape[1] for mark in marks} if has_letter_axis(dataset) else set()
    return replace(plain, gaps=tuple(marks), charset=charset_in(dataset, "_Encoding"))


def _numbers(dataset: h5py.Dataset, name: str) -> list[Any]:
    values = np.ravel(dataset.attrs.get(name, ()))
    try:
        return (values if values.dtype.kind in "iuf" else values.astype(float)).tolist()
    except (ValueError, TypeError):
        raise InputError(f"{dataset.file.filename}: the {name} of {dataset.name} is not a number.") from None


def _gaps(dataset: h5py.Dataset) -> tuple[Any, ...]:
    dtype, gaps = dataset.dtype.base, _numbers(dataset, "_FillValue") + _numbers(dataset, "missing_value")
    if _is_netcdf(dataset) and "_FillValue" not in dataset.attrs and dtype.itemsize > 1:
        gaps.append(_NETCDF_GAPS.get(dtype.str[1:], _NETCDF_GAPS_IN_FLOATS))
    # HDF5's own fill value marks gaps only where it is a sentinel: 0, −1 or 255 may well be data.
    if dtype.itemsize > 1 and not dataset.dtype.shape and abs(float(dataset.fillvalue)) >= _LEAST_SENTINEL:
        gaps.append(dataset.fillvalue.item())
    return tuple(np.array(gaps, dtype).tolist() if dtype.kind == "f" else gaps)


def _valid(dataset: h5py.Dataset, unsigned: bool) -> tuple[float, float] | None:
    """Bounds in floats on packed integers are in unpacked units, against the convention, and netCDF4 ignores them."""
    low, high = _numbers(dataset, "valid_min") or [None], _numbers(dataset, "valid_max") or [None]
    bounds = (_numbers(dataset, "valid_range") or low + high)[:2]
    is_unpacked = "scale_factor" in dataset.attrs and any(isinstance(bound, float) for bound in bounds)
    if len(bounds) < 2 or bounds == [None, None] or (is_unpacked and dataset.dtype.kind != "f"):
        return None
    if unsigned:
        bounds = [bound and bound % 256**dataset.dtype.itemsize for bound in bounds]
    return -np.inf if bounds[0] is None else bounds[0], np.inf if bounds[1] is None else bounds[1]


def as_text(values: np.ndarray, origin: str, charset: str = "utf-8") -> np.ndarray:
    """Bytes of fixed or variable length as text, each distinct one decoded once."""
    cells = values.ravel().tolist()
    try:
        words = {cell: cell.decode(charset) if isinstance(cell, bytes) else cell or "" for cell in set(cells)}
    except UnicodeDecodeError as error:
        raise InputError(f"{origin} holds {bytes(error.object)!r}, which is not {charset.upper()}.") from None
    return np.array([words[cell] for cell in cells], _TEXT).reshape(values.shape)


def read_list(dataset: h5py.Dataset, field: str | None = None, charset: str = "utf-8") -> list[Any]:
    """A short dataset of names or categories, or one field of it, as text or numbers."""
    origin = f"{dataset.file.filename}: {dataset.name}"
    require_at_most(MOST_COLUMNS, value_count(dataset), "names or categories", origin)
    require_at_most(MOST_PIECE_BYTES, dataset.nbytes, "bytes", origin)
    load_filters(dataset)
    values = read_box(dataset)
    values = joined_letters(values) if has_letter_axis(dataset) else np.ravel(values[field] if field else values)
    if problem := of_type(values.dtype).problem:
        raise InputError(f"{origin} {problem}, or text.")
    return (values if values.dtype.kind in "biuf" else as_text(values, origin, charset)).tolist()
