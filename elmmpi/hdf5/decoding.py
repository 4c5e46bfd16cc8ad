"""From stored values to what they stand for, by the conventions of the tool that wrote them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import h5py
import numpy as np

from elmmpi.hdf5.opening import attribute
from elmmpi.settings.errors import InputError

_MATLAB_NUMBERS = ("double", "single", "logical", "int", "uint")
_NETCDF_MARKS = ("_Netcdf4Coordinates", "_Netcdf4Dimid")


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

    def with_categories(self, categories: Sequence[Any]) -> "Decoding":
        is_text = any(isinstance(category, str) for category in categories)
        return replace(self, is_text=is_text, categories=tuple(categories), valid=(0, len(categories) - 1))

    def apply(self, stored: np.ndarray, origin: str) -> np.ndarray:
        """Numbers or text. Where some are missing, it is a masked array."""
        missing = np.isin(stored, self.gaps) if self.gaps else None
        values = stored.view(stored.dtype.str.replace("i", "u")) if self.unsigned else stored
        if self.valid:
            outside = (values < self.valid[0]) | (values > self.valid[1])
            missing = outside if missing is None else missing | outside
        if self.categories is not None:
            values = np.array(self.categories or [""])[np.where(missing, 0, values)]  # type: ignore[arg-type]
        elif self.packing:
            values = values.astype(float) * self.packing[0] + self.packing[1]
        elif self.is_text:
            values = as_text(values, origin, self.charset)
        return np.ma.masked_array(values, missing) if missing is not None and missing.any() else values


def of_type(dtype: np.dtype) -> Decoding:
    if h5py.check_string_dtype(dtype):
        return Decoding(is_text=True)
    return Decoding(problem=None if dtype.kind in "biuf" else f"has the type {dtype}. It must hold real numbers")


def of_dataset(dataset: h5py.Dataset) -> Decoding:
    """MATLAB's classes, and the attributes by which NetCDF packs values and marks gaps."""
    attrs, plain = dataset.attrs, of_type(dataset.dtype)
    if not (kind := attribute(dataset, "MATLAB_class") or "double").startswith(_MATLAB_NUMBERS):
        return Decoding(problem=f"is a MATLAB {kind}. Save it as a numeric array, as by double() or findgroups()")
    if attribute(dataset, "NAME").startswith("This is a netCDF dimension"):
        return Decoding(problem="is a NetCDF dimension, and holds no data")
    if plain.is_text or plain.problem:
        return plain

    def numbers(name: str, *default: float) -> list[Any]:
        values = np.ravel(attrs.get(name, default))
        try:
            return (values.astype(float) if values.dtype.kind not in "iuf" else values).tolist()
        except (ValueError, TypeError):
            raise InputError(f"{dataset.file.filename}: the {name} of {dataset.name} is not a number.") from None

    gaps = numbers("_FillValue") + numbers("missing_value")
    # What a NetCDF writer left out holds a default that no attribute names. Bytes have none to spare for it.
    if any(mark in attrs for mark in _NETCDF_MARKS) and dataset.dtype.itemsize > 1 and dataset.fillvalue:
        gaps.append(dataset.fillvalue.item())
    if dataset.dtype.kind == "f":
        gaps = np.array(gaps, dataset.dtype).tolist()
    valid = numbers("valid_range") or numbers("valid_min", -np.inf) + numbers("valid_max", np.inf)
    packing = numbers("scale_factor", 1)[0], numbers("add_offset", 0)[0]
    return Decoding(
        gaps=tuple(gaps),
        valid=(valid[0], valid[-1]) if np.isfinite(valid).any() else None,
        unsigned=attribute(dataset, "_Unsigned").lower() == "true",
        packing=None if packing == (1, 0) else packing,
    )


def as_text(values: np.ndarray, origin: str, charset: str = "utf-8") -> np.ndarray:
    """Bytes of fixed or variable length as text, each distinct one decoded once."""
    cells = values.ravel().tolist()
    try:
        words = {cell: cell.decode(charset) if isinstance(cell, bytes) else cell or "" for cell in set(cells)}
    except UnicodeDecodeError as error:
        raise InputError(f"{origin} holds {bytes(error.object)!r}, which is not {charset.upper()}.") from None
    return np.array([words[cell] for cell in cells], str).reshape(values.shape)


def read_list(dataset: h5py.Dataset, values: np.ndarray | None = None) -> list[Any]:
    """A short dataset of names or categories, or these `values` from it, as text or numbers."""
    values = np.ravel(dataset[...] if values is None else values)
    origin = f"{dataset.file.filename}: {dataset.name}"
    if problem := of_type(values.dtype).problem:
        raise InputError(f"{origin} {problem}, or text.")
    return (values if values.dtype.kind in "biuf" else as_text(values, origin)).tolist()
