"""Parquet files."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from elmmpi.base.errors import InputError
from elmmpi.data.convert.sheet import BATCH_BYTES, Batch, Kind, Sheet, rows_from


def open_parquet(path: str) -> Sheet:
    with _opened(path) as file:
        schema = file.schema_arrow
    if twins := [name for name, count in Counter(schema.names).items() if count > 1]:
        raise InputError(f"{path} has several columns named '{twins[0]}'. Rename them.")
    labels = (schema.pandas_metadata or {}).get("index_columns", [])
    indexes = tuple(column for column, name in enumerate(schema.names) if name in labels)
    kinds = tuple(map(_kind, schema.types))
    return Sheet(path, tuple(schema.names), kinds, partial(_batches, path), indexes=indexes, note="Parquet")


@contextmanager
def _opened(path: str) -> Iterator[pyarrow.parquet.ParquetFile]:
    try:
        # With a buffer, a row group is not read whole.
        with pyarrow.parquet.ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet: {str(error).splitlines()[0]}") from None


def _kind(dtype: pa.DataType) -> Kind:
    dtype = dtype.value_type if pa.types.is_dictionary(dtype) else dtype
    if pa.types.is_integer(dtype) or pa.types.is_boolean(dtype):
        return "whole"
    if pa.types.is_floating(dtype) or pa.types.is_decimal(dtype) or pa.types.is_null(dtype):
        return "number"
    if pa.types.is_temporal(dtype):
        return "date"
    return "other" if pa.types.is_nested(dtype) else "text"


def _batches(path: str, numeric: Sequence[int], textual: Sequence[int]) -> Iterator[Batch]:
    with _opened(path) as file:
        names, first = file.schema_arrow.names, 0
        wanted = [names[column] for column in dict.fromkeys((*numeric, *textual))]
        for batch in file.iter_batches(max(BATCH_BYTES // (8 * len(wanted)), 1), columns=wanted):
            numbers = np.empty((len(batch), len(numeric)), order="F")
            for position, column in enumerate(numeric):
                numbers[:, position] = batch[names[column]].cast(pa.float64(), safe=False).to_numpy(False)
            yield Batch(numbers, {column: _as_text(batch[names[column]]) for column in textual}, rows_from(first))
            first += len(batch)


def _as_text(values: pa.Array) -> pa.Array:
    with suppress(pa.ArrowException):
        return (values.cast(pa.int8()) if pa.types.is_boolean(values.type) else values).cast(pa.string()).fill_null("")
    return pa.array(["" if value is None else str(value) for value in values.to_pylist()], pa.string())
