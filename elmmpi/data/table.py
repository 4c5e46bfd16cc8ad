"""Files of rows, read as one table."""

from bisect import bisect_right
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, Protocol, TypeVar

import numpy as np

from elmmpi.base import spans
from elmmpi.base.errors import InputError
from elmmpi.base.spans import Span, Spans
from elmmpi.data.derivatives import padded, terms_of

T = TypeVar("T")
_BLOCK_VALUES, _GAP_VALUES = 2**18, 2**14
_MOST_BLOCK_ROWS = 2**14  # a label may take far more room than a value


@dataclass(frozen=True)
class Rows:
    """Out of a file, an array may be masked where values are missing."""

    x: np.ndarray
    """(k, d), of any numeric dtype."""
    y: np.ndarray | None
    """(k,) labels, (k, c) targets, or None where none were asked for."""
    weight: np.ndarray
    """(k,) float64."""
    derivatives: np.ndarray | None = None
    """(k, ·), as data/derivatives.py packs them."""
    context: np.ndarray | None = None
    """(k, ·), as a forecast's `Window` gives it."""

    def __getitem__(self, rows: np.ndarray | slice) -> "Rows":
        return self.each(lambda values: values[rows])

    def each(self, change: Callable[[np.ndarray], np.ndarray]) -> "Rows":
        return replace(self, **{part: change(values) for part, values in vars(self).items() if values is not None})


Reader = Callable[[int, int], Rows]


def concatenated(parts: Sequence[np.ndarray]) -> np.ndarray:
    """With any masks, and in their very dtype, which tells h5py that objects are text."""
    module: Any = np.ma if any(map(np.ma.isMaskedArray, parts)) else np
    whole = module.concatenate(parts)
    return whole.astype(parts[0].dtype, copy=False) if whole.dtype == object else whole


def stacked(parts: Sequence[Rows]) -> Rows:
    names = (name for name, values in vars(parts[0]).items() if values is not None and parts[1:])
    return replace(parts[0], **{name: concatenated([getattr(part, name) for part in parts]) for name in names})


class RowSource(Protocol):
    """Rows that can be read by position."""

    @property
    def path(self) -> str: ...
    @property
    def rows(self) -> int: ...
    @property
    def width(self) -> int: ...
    @property
    def y_width(self) -> int: ...
    @property
    def derivative_width(self) -> int: ...
    @property
    def takes_gaps(self) -> bool:
        """Whether those in x are for an input step to fill."""

    @property
    def has_checked_itself(self) -> bool:
        """Whether any missing values that it gives are to be skipped."""

    def open(self) -> AbstractContextManager[Reader]: ...

    def place(self, part: str, row: int, column: int) -> str:
        """Where a value of a part of `Rows` is, for a message."""


@dataclass(frozen=True)
class Block:
    """Consecutive rows of one file, finite but for gaps to be filled. A skipped row is zeros, with weight 0."""

    file: int
    start: int
    rows: Rows
    skipped: np.ndarray


class Table:
    def __init__(self, files: Sequence[RowSource], skip_missing: bool = False, fades: Sequence[float] = ()) -> None:
        """`fades` are factors on the weights of each file's rows."""
        self.fades = tuple(fades) or (1.0,) * len(files)
        self.files = tuple(files)
        self.skip_missing = skip_missing
        self.edges = [0, *accumulate(file.rows for file in files)]
        self.rows = self.edges[-1]
        self.width = files[0].width
        self.derivative_width = max(file.derivative_width for file in files)
        self.row_values = self.width + max(1, *(file.y_width for file in files)) + 1 + self.derivative_width
        self.block_rows = max(1, min(_BLOCK_VALUES // self.row_values, _MOST_BLOCK_ROWS))

    def span(self, file: int) -> Span:
        return self.edges[file], self.edges[file + 1]

    def blocks(self, wanted: Spans) -> Generator[Block, None, None]:
        """These rows in order, with one file open at a time."""
        for index, pieces in self.pieces(wanted).items():
            with self.files[index].open() as read:
                for start, stop in pieces:
                    yield self.checked(index, start, read(start, stop))

    def gathered(self, wanted: Spans) -> Generator[Rows, None, None]:
        """These rows in order, a block at a time. They may be scattered, so a short gap in a file is read across."""
        read: Spans = []
        bounds, done = [], 0  # of the wanted spans, among the rows that are read
        for start, stop in wanted:
            first, last = read[-1] if read else (-_GAP_VALUES, -_GAP_VALUES)
            is_near = (start - last) * self.row_values < _GAP_VALUES
            if is_near and bisect_right(self.edges, last - 1) == bisect_right(self.edges, start):
                read[-1], done = (first, stop), done + start - last
            else:
                read.append((start, stop))
            bounds += [done, done := done + stop - start]
        edges, done = np.array(bounds), 0
        for block in self.blocks(read):
            places = np.arange(done, done := done + len(block.skipped))
            is_wanted = np.searchsorted(edges, places, side="right") % 2 == 1
            yield block.rows if is_wanted.all() else block.rows[is_wanted]

    def pieces(self, wanted: Spans) -> dict[int, Spans]:
        """The blocks that `blocks` will yield, as rows of each file."""
        found: dict[int, Spans] = {}
        for start, stop in wanted:
            first, last = np.searchsorted(self.edges, [start, stop - 1], side="right") - 1
            for index in range(first, last + 1):
                origin, end = self.span(index)
                own = (max(start, origin) - origin, min(stop, end) - origin)
                found.setdefault(index, []).extend(spans.pieces([own], self.block_rows))
        return {index: pieces for index, pieces in found.items() if pieces}

    def checked(self, index: int, start: int, rows: Rows) -> Block:
        file, skipped = self.files[index], np.zeros(len(rows.x), bool)
        for part, values in vars(rows).items():
            if values is None or (bad := missing_cells(values)) is None:
                continue
            if part == "x" and file.takes_gaps:
                rows = replace(rows, x=with_gaps_as_nan(values))
                if not (bad := np.isinf(rows.x)).any():
                    continue
            if not (self.skip_missing or file.has_checked_itself):
                row, column = np.argwhere(bad)[0]
                may_fill = part == "x" and not (file.takes_gaps or self.derivative_width)
                among = "" if part == "derivatives" else f", column {column}"
                raise InputError(
                    f"{file.place(part, start + row, column)} is {describe_number(values.flat[bad.argmax()])} "
                    f"(row {start + row}{among}, counted from 0). Remove or fill that row, or leave such "
                    "rows out: data.missing: skip in a config, --missing skip with a model."
                    + (
                        " A network that is trained with data.missing: fill takes gaps in its inputs."
                        if may_fill
                        else ""
                    )
                )
            skipped |= bad.any(axis=1)
        if skipped.any():
            # Copies without masks: the values may be the caller's.
            rows = rows.each(np.array)
            for values in vars(rows).values():
                if values is not None:
                    values[skipped] = 0
        if (negative := np.flatnonzero(rows.weight < 0)).size:
            row = negative[0]
            raise InputError(f"{file.place('weight', start + row, 0)} is {rows.weight[row]:g}, a negative weight.")
        if self.derivative_width:
            rows = replace(rows, derivatives=padded(rows.derivatives, len(skipped), self.derivative_width))
            _require_terms(file, start, rows)
        return Block(index, start, replace(rows, weight=rows.weight * self.fades[index]), skipped)


def _require_terms(file: RowSource, start: int, rows: Rows) -> None:
    assert rows.y is not None
    is_absurd = (terms_of(rows.derivatives, len(rows.x), file.width) == 0) & rows.y.any(axis=1) & (rows.weight > 0)
    if is_absurd.any():
        raise InputError(
            f"{file.path}: in row {start + is_absurd.argmax()}, all coefficients of the operator are 0, but y is not. "
            "A row that gives a value needs 1 in operator.value."
        )


def missing_cells(values: np.ndarray) -> np.ndarray | None:
    """(k, columns) flags, or None if all values are there."""
    bad = np.ma.getmask(values)
    if values.dtype.kind == "f":
        bad = bad | ~np.isfinite(np.asarray(values))
    return bad.reshape(len(values), -1) if bad.any() else None


def with_gaps_as_nan(values: np.ndarray) -> np.ndarray:
    """Always the same NaN, since rows are known by their bits."""
    plain = np.asarray(values, float)
    return np.where(np.ma.getmaskarray(values) | np.isnan(plain), np.nan, plain)


def describe_number(value: Any) -> str:
    if value is np.ma.masked:
        return "missing: a fill value, out of its valid range, or masked"
    return "NaN" if np.isnan(value) else "infinite"


def read_ahead(items: Generator[T, None, None]) -> Iterator[T]:
    """The same items, each made on another thread while the one before is in use."""

    def fetch() -> list[T]:
        return next(([item] for item in items), [])

    with closing(items), ThreadPoolExecutor(1, "elmmpi-reader") as thread:
        coming = thread.submit(fetch)
        while ready := coming.result():
            coming = thread.submit(fetch)
            yield ready[0]
