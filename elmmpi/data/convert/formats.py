"""Telling a file's format by its first bytes, since its name may say anything."""

import os
import re
from collections.abc import Callable
from functools import partial
from itertools import zip_longest

from elmmpi.base import paths
from elmmpi.base.errors import InputError
from elmmpi.data.convert import arrays
from elmmpi.data.convert.csv.guess import guess_dialect
from elmmpi.data.convert.csv.reading import open_csv
from elmmpi.data.convert.libsvm import is_libsvm, open_libsvm
from elmmpi.data.convert.options import Conversion
from elmmpi.data.convert.parquet import is_parquet, open_parquet, partitions
from elmmpi.data.convert.roles import first_recipe
from elmmpi.data.convert.sheet import Sheet
from elmmpi.data.convert.streams import first_bytes
from elmmpi.data.hdf5.opening import NETCDF_3
from elmmpi.data.recipe import Recipe

_OTHERS = {
    rb"\x89HDF": "is HDF5 already, and is read in place. See elmmpi info",
    NETCDF_3[0]: NETCDF_3[1],
    rb"MATLAB \d\.\d MAT": "is a MATLAB file. Saved with -v7.3, it is read in place",
    rb"PK\x03\x04": "is a zip archive, as .xlsx and .npz are. Unpack it, or save the sheet as CSV",
    rb"\xd0\xcf\x11\xe0": "is an Excel workbook. Save the sheet as CSV",
    rb"ARROW1\0": "is an Arrow file. Save it as Parquet",
    rb"\x28\xb5\x2f\xfd": "is compressed with zstd. Unpack it; gzip, bzip2 and xz are read",
    rb"\x80[\x02-\x05]": "is a pickle, which could run code. Save it as Parquet or CSV",
}


def open_sheets(conversion: Conversion, recipe: Recipe | None) -> tuple[list[Sheet], Recipe]:
    """The sheets, and their recipe: that which is given, or one made from the first."""
    files, choices = paths.table_files(conversion.files), conversion.choices
    if odd := [path for path in files if not os.path.isfile(path)]:
        raise InputError(f"{odd[0]} is not a plain file. Name files, since their start is read more than once.")
    in_folders = set(files).difference(paths.expand(conversion.files))
    if odd := [path for path in files if path in in_folders and not is_parquet(first_bytes(path))]:
        raise InputError(f"{odd[0]} is not Parquet, and only that is read by the folder. Name files, or give a glob.")
    if not conversion.text.separator and all(is_libsvm(first_bytes(path)) for path in files):
        expected = [column.name for column in recipe.of("input")] if recipe else []
        sheets = open_libsvm(files, expected, allows_others=conversion.policy.unseen in ("skip", "commonest"))
        return sheets, recipe or first_recipe(sheets[0], choices)
    whole = [*choices.drop, *choices.text, *choices.keep, *(one.name for one in (recipe.columns if recipe else ()))]
    parquet = partial(open_parquet, parts=partitions(files, [*whole, *choices.y]), whole=whole)
    sheets = []
    for path, y_path in _paired(files, paths.expand(conversion.y_files)):
        sheets.append(_open(path, y_path, conversion, recipe, parquet))
        recipe = recipe or first_recipe(sheets[0], choices)
    assert recipe
    return sheets, recipe


def _paired(files: list[str], y_files: list[str]) -> list[tuple[str, str | None]]:
    """Each file with that of its targets. Among arrays, those with one axis are the targets of the others."""
    if not y_files and all(arrays.is_array(first_bytes(path)) for path in files):
        vectors = list(filter(arrays.is_vector, files))
        if len(vectors) < len(files):
            files, y_files = [path for path in files if path not in vectors], vectors
    if y_files and len(y_files) != len(files):
        raise InputError(f"Inputs and targets are paired file by file, but there are {len(files)} and {len(y_files)}.")
    return list(zip_longest(files, y_files))


def _open(
    path: str, y_path: str | None, conversion: Conversion, earlier: Recipe | None, parquet: Callable[[str], Sheet]
) -> Sheet:
    start = first_bytes(path)
    if y_path or arrays.is_array(start):
        return arrays.open_arrays(path, y_path)
    if is_parquet(start):
        return parquet(path)
    if what := next((what for magic, what in _OTHERS.items() if re.match(magic, start)), None):
        raise InputError(f"{path} {what}.")
    return open_csv(guess_dialect(path, conversion.text, conversion.choices, earlier))
