"""Telling a file's format by its first bytes, since its name may say anything."""

from collections.abc import Collection
from itertools import zip_longest

from elmmpi.settings.errors import InputError
from elmmpi.sheets import arrays
from elmmpi.sheets.delimited import open_delimited
from elmmpi.sheets.libsvm import is_libsvm, open_libsvm
from elmmpi.sheets.options import TextOptions
from elmmpi.sheets.parquet import open_parquet
from elmmpi.sheets.recipe import Recipe
from elmmpi.sheets.sheet import Sheet
from elmmpi.sheets.streams import first_bytes

_OTHERS = {
    b"\x89HDF": "is HDF5 already, and is read in place. See elmmpi info",
    b"MATLAB": "is a MATLAB file. Saved with -v7.3, it is read in place",
    b"PK\x03\x04": "is a zip archive, as .xlsx and .npz are. Unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "is an Excel workbook. Save the sheet as CSV",
    b"ARROW1": "is an Arrow file. Save it as Parquet",
    b"\x28\xb5\x2f\xfd": "is compressed with zstd. Unpack it; gzip, bzip2 and xz are read",
    b"\x80": "is a pickle, which could run code. Save it as Parquet or CSV",
}


def paired(paths: list[str], y_paths: list[str]) -> list[tuple[str, str | None]]:
    """Each file with that of its targets. Among arrays, those with one axis are the targets of the others."""
    if not y_paths and all(_is_array(first_bytes(path)) for path in paths):
        vectors = list(filter(arrays.is_vector, paths))
        if len(vectors) < len(paths):
            paths, y_paths = [path for path in paths if path not in vectors], vectors
    if y_paths and len(y_paths) != len(paths):
        raise InputError(f"Inputs and targets are paired file by file, but there are {len(paths)} and {len(y_paths)}.")
    return list(zip_longest(paths, y_paths))


def open_sheet(
    path: str, y_path: str | None, options: TextOptions, mentioned: Collection[str], earlier: Recipe | None
) -> Sheet:
    """The names that the user has `mentioned`, and an `earlier` table, settle what the file leaves open."""
    start = first_bytes(path)
    if y_path or _is_array(start):
        return arrays.open_arrays(path, y_path)
    if start.startswith(b"PAR1"):
        return open_parquet(path)
    if what := next((what for magic, what in _OTHERS.items() if start.startswith(magic)), None):
        raise InputError(f"{path} {what}.")
    if not options.separator and is_libsvm(start):
        return open_libsvm(path, [column.name for column in earlier.of("input")] if earlier else [])
    expected = [*mentioned, *(column.name for column in (earlier.columns if earlier and earlier.named else ()))]
    return open_delimited(path, options, expected, earlier.decimal if earlier else None)


def _is_array(start: bytes) -> bool:
    return start.startswith(arrays.NPY) or arrays.is_idx(start)
