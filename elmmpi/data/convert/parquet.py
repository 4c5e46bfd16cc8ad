"""Parquet as Spark and pandas write it: in parts, with columns in the names of folders, and with vectors."""

import os
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from elmmpi.base.errors import InputError
from elmmpi.data.cells import POINT, is_code
from elmmpi.data.convert.sheet import BATCH_BYTES, NUMBERS, TIMES, Batch, Kind, Sheet, rows_from
from elmmpi.data.kinds import seconds_of
from elmmpi.data.recipe import match_names, require_few_columns

_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_SPARK_VECTOR = ["type", "size", "indices", "values"]
_JUDGED_VECTORS = 1000


@dataclass(frozen=True)
class _Source:
    """Where a column of the sheet is in the file."""

    field: str
    element: int | None = None
    width: int = 0
    """Both for a column of vectors."""
    constant: str | None = None
    """The value that a folder's name gives it."""


def is_parquet(start: bytes) -> bool:
    return start.startswith(b"PAR1\x15")


def partitions(paths: Sequence[str], wanted: Collection[str]) -> dict[str, dict[str, str]]:
    """For each file, the KEY=VALUE of its folders. A key with one value in all is left out, unless it is `wanted`."""

    def of(path: str) -> dict[str, str]:
        folders = takewhile(lambda name: "=" in name[1:], reversed(Path(os.path.abspath(path)).parent.parts))
        pairs = (map(unquote, name.split("=", 1)) for name in reversed(list(folders)))
        return {key: "" if value == _NO_PARTITION else value for key, value in pairs}

    found = {path: of(path) for path in paths}
    keys = dict.fromkeys(key for own in found.values() for key in own)
    taken = [key for key in keys if len({own.get(key) for own in found.values()}) > 1 or match_names([key], [*wanted])]
    return {path: {key: own[key] for key in taken if key in own} for path, own in found.items()}


def open_parquet(path: str, parts: dict[str, dict[str, str]], whole: Collection[str]) -> Sheet:
    """`parts` are the `partitions` of all files. Vectors that are to stay `whole` are not spread over columns."""
    with _opened(path) as file:
        schema = file.schema_arrow
        if twins := [name for name, count in Counter(schema.names).items() if count > 1]:
            raise InputError(f"{path} has several columns named '{twins[0]}'. Rename them.")
        spread = (field for field in schema if _holds_vectors(field.type) and not match_names([field.name], [*whole]))
        widths = {field.name: _width(file, field) for field in spread}
    require_few_columns(sum(widths.values()), path)
    pandas = schema.pandas_metadata or {}
    categorical = {one["field_name"] for one in pandas.get("columns", ()) if one["pandas_type"] == "categorical"}
    columns: dict[str, tuple[Kind, _Source]] = {}
    for name, dtype in zip(schema.names, schema.types, strict=True):
        if width := widths.get(name):
            columns |= {f"{name}[{at}]": ("number", _Source(name, at, width)) for at in range(width)}
        else:
            columns[name] = (
                "category" if name in categorical or pa.types.is_dictionary(dtype) else _kind(dtype),
                _Source(name),
            )
    for key, value in parts[path].items():
        values = {own.get(key, "") for own in parts.values()}
        are_numbers = not any(POINT.number(one) is None or is_code(one) for one in values)
        kind: Kind = "category" if key in categorical else "number" if are_numbers else "text"
        columns.setdefault(key, (kind, _Source(key, constant=value)))
    kinds, sources = zip(*columns.values(), strict=True) if columns else ((), ())
    indexes = tuple(column for column, name in enumerate(columns) if name in pandas.get("index_columns", []))
    return Sheet(path, tuple(columns), kinds, partial(_batches, path, sources), indexes=indexes, note="Parquet")


@contextmanager
def _opened(path: str) -> Iterator[pyarrow.parquet.ParquetFile]:
    try:
        # With a buffer, a row group is not read whole. Spark's times would overflow as nanoseconds.
        options = {"buffer_size": 2**16, "pre_buffer": False, "coerce_int96_timestamp_unit": "us"}
        with pyarrow.parquet.ParquetFile(path, **options) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet: {str(error).splitlines()[0]}") from None


def _kind(dtype: pa.DataType) -> Kind:
    if pa.types.is_integer(dtype) or pa.types.is_boolean(dtype):
        return "whole"
    if pa.types.is_floating(dtype) or pa.types.is_decimal(dtype) or pa.types.is_null(dtype):
        return "number"
    if pa.types.is_timestamp(dtype) or pa.types.is_date(dtype):
        return "timestamp"
    if pa.types.is_duration(dtype) or pa.types.is_time(dtype):
        return "duration"
    return "other" if pa.types.is_nested(dtype) else "text"


def _holds_vectors(dtype: pa.DataType) -> bool:
    if pa.types.is_struct(dtype):
        return {field.name for field in dtype} == set(_SPARK_VECTOR)
    is_list = pa.types.is_list(dtype) or pa.types.is_large_list(dtype) or pa.types.is_fixed_size_list(dtype)
    return is_list and _kind(dtype.value_type) in NUMBERS


def _lengths(vectors: pa.Array) -> pa.Array:
    if pa.types.is_struct(vectors.type):  # only a sparse one states its size
        return pc.coalesce(pc.struct_field(vectors, "size"), pc.list_value_length(pc.struct_field(vectors, "values")))
    return pc.list_value_length(vectors)


def _width(file: pyarrow.parquet.ParquetFile, field: pa.Field) -> int:
    """0 unless the first vectors are equally long."""
    for batch in file.iter_batches(_JUDGED_VECTORS, columns=[field.name]):
        if lengths := _lengths(batch[0]).drop_null().unique().to_pylist():
            return 0 if lengths[1:] else lengths[0]
    return 0


def _dense(vectors: pa.Array, width: int, place: str, first: int) -> np.ndarray:
    """(k, width), with gaps for a row that has no vector."""
    lengths = _lengths(vectors).fill_null(width).to_numpy()
    if (odd := np.flatnonzero(lengths != width)).size:
        raise InputError(
            f"{place} has {lengths[odd[0]]} values in row {first + odd[0]}, but {width} in the first rows."
        )
    is_spark = pa.types.is_struct(vectors.type)
    values = pc.struct_field(vectors, "values") if is_spark else vectors
    counts = pc.list_value_length(values).fill_null(0).to_numpy()
    rows = np.repeat(np.arange(len(counts)), counts)
    columns = np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
    if is_spark:
        indices = pc.struct_field(vectors, "indices")
        sparse, is_sparse = indices.flatten().to_numpy(False), pc.list_value_length(indices).fill_null(0).to_numpy() > 0
        if len(sparse) != is_sparse[rows].sum() or not ((sparse >= 0) & (sparse < width)).all():
            raise InputError(f"{place} has a sparse vector whose indices do not fit its values or its size.")
        columns[is_sparse[rows]] = sparse
    dense = np.zeros((len(counts), width))
    dense[vectors.is_null().to_numpy(False)] = np.nan
    dense[rows, columns] = _numbers(values.flatten())
    return dense


def _batches(path: str, sources: Sequence[_Source], numeric: Sequence[int], textual: Sequence[int]) -> Iterator[Batch]:
    wanted = {sources[at].field: sources[at].width for at in (*numeric, *textual) if sources[at].constant is None}
    with _opened(path) as file:
        first, step = 0, max(BATCH_BYTES // (8 * sum(width or 1 for width in wanted.values()) + 8), 1)
        for batch in file.iter_batches(step, columns=list(wanted) or file.schema_arrow.names[:1]):
            spread = ((name, width) for name, width in wanted.items() if width)
            vectors = {name: _dense(batch[name], width, f"{path}: the column {name}", first) for name, width in spread}
            numbers = np.empty((len(batch), len(numeric)), order="F")
            for position, source in enumerate(sources[at] for at in numeric):
                is_element = source.element is not None
                numbers[:, position] = (
                    vectors[source.field][:, source.element] if is_element else _numbers(_cells(batch, source, vectors))
                )
            yield Batch(
                numbers, {at: _as_text(_cells(batch, sources[at], vectors)) for at in textual}, rows_from(first)
            )
            first += len(batch)


def _cells(batch: pa.RecordBatch, source: _Source, vectors: dict[str, np.ndarray]) -> pa.Array:
    if source.constant is not None:
        return pa.repeat(pa.scalar(source.constant or None, pa.string()), len(batch))
    cells = batch[source.field] if source.element is None else pa.array(vectors[source.field][:, source.element])
    return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells


def _numbers(values: pa.Array) -> np.ndarray:
    if pa.types.is_time(values.type):
        values = values.cast(pa.time64("us"), safe=False).cast(pa.int64()).cast(pa.duration("us"))
    if _kind(values.type) in TIMES:
        return seconds_of(values.to_numpy(False))
    return values.cast(pa.float64(), safe=False).to_numpy(False)


def _as_text(values: pa.Array) -> pa.Array:
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values.cast(pa.float64())), None, values)
    with suppress(pa.ArrowException):
        return (values.cast(pa.int8()) if pa.types.is_boolean(values.type) else values).cast(pa.string()).fill_null("")
    return pa.array(["" if value is None else str(value) for value in values.to_pylist()], pa.string())
