"""Columns of a table, wherever they are stored, and the axis along which their rows run.

MATLAB, Julia, R and Fortran write the axes in the reverse of C's order.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from elmmpi.base.errors import InputError
from elmmpi.base.wording import listing, suggestion
from elmmpi.data.hdf5.axes import Axes
from elmmpi.data.hdf5.decoding import Decoding
from elmmpi.data.hdf5.stored import Stored
from elmmpi.data.kinds import ColumnKind


@dataclass(frozen=True)
class Columns:
    """Those of one dataset, or of one field of it."""

    stored: Stored
    decoding: Decoding
    field: str | None = None
    field_width: int = 1
    taken: tuple[int, ...] | None = None
    """Which of them, if not all."""
    mask: Stored | None = None
    """Flags the values that are missing."""
    can_turn: bool = False
    """Nothing in the file says along which axis the rows run."""
    axes: Axes = ()
    kinds: tuple[ColumnKind, ...] = ()
    """Of all its columns, if it was converted from a table."""

    @property
    def width(self) -> int:
        return len(self.taken) if self.taken else self.field_width * math.prod(self.stored.row_shape)

    @property
    def path(self) -> str:
        """Inside the file."""
        return f"{self.stored.name}/{self.field}" if self.field else self.stored.name

    @property
    def origin(self) -> str:
        return f"{self.stored.path}: {self.stored.name}"

    def turned(self, transposed: bool) -> "Columns":
        if not self.can_turn:
            return self
        return replace(self, stored=replace(self.stored, transposed=transposed), kinds=() if transposed else self.kinds)

    def values(self, rows: Mapping[Stored, np.ndarray]) -> np.ndarray:
        """(k, width), from the same rows of each dataset."""
        stored = rows[self.stored][self.field] if self.field else rows[self.stored]
        stored = stored.reshape(len(stored), -1)
        values = self.decoding.apply(stored[:, self.taken] if self.taken else stored, self.origin)
        return np.ma.masked_array(values, rows[self.mask]) if self.mask and rows[self.mask].any() else values


@dataclass(frozen=True)
class Frame:
    """Columns side by side."""

    parts: tuple[Columns, ...] = ()
    names: tuple[str, ...] | None = None
    """One for each column, where the file has them."""
    table: str | None = None
    """The table that they are from."""

    @property
    def width(self) -> int:
        return sum(columns.width for columns in self.parts)

    @property
    def kinds(self) -> tuple[ColumnKind, ...]:
        """Empty if all are numbers."""
        if not any(set(columns.kinds) - {"number"} for columns in self.parts):
            return ()
        parts = ((one.kinds, one.taken or range(one.width)) for one in self.parts)
        return tuple(kinds[at] if kinds else "number" for kinds, taken in parts for at in taken)

    @property
    def is_table(self) -> bool:
        """Or was one before it was converted."""
        return self.table is not None or any(columns.kinds for columns in self.parts)

    @property
    def stored(self) -> list[Stored]:
        return list(dict.fromkeys(one for columns in self.parts for one in (columns.stored, columns.mask) if one))

    @property
    def sources(self) -> list[tuple[str, str, int]]:
        """Where each column is stored."""
        return [(one.stored.path, one.path, at) for one in self.parts for at in one.taken or range(one.width)]

    @property
    def title(self) -> str:
        return self.table or listing(dict.fromkeys(columns.path for columns in self.parts))

    def changed(self, change: Callable[[Columns], Columns]) -> "Frame":
        return replace(self, parts=tuple(map(change, self.parts)))

    def at(self, positions: Sequence[int]) -> "Frame":
        """These columns, in this order."""
        places = [
            (part, within)
            for part, columns in enumerate(self.parts)
            for within in columns.taken or range(columns.width)
        ]
        runs = groupby((places[position] for position in positions), key=lambda place: place[0])
        parts = tuple(replace(self.parts[part], taken=tuple(within for _, within in run)) for part, run in runs)
        return Frame(parts, self.names and tuple(self.names[position] for position in positions), self.table)

    def named(self, names: Sequence[str], reason: str = "") -> "Frame":
        """These columns. The name of a field that is an array stands for all of its columns."""
        positions, own = self._positions(), self.names or ()
        if absent := [name for name in names if name not in positions]:
            raise InputError(
                f"{self._label} has no column '{absent[0]}'{reason}. Its columns: {listing(own, 20)}."
                f"{suggestion(absent[0], own)}"
            )
        if twins := [name for name in names if len(positions[name]) > 1 and own[positions[name][0]] == name]:
            raise InputError(f"{self._label} has several columns named '{twins[0]}'. Rename them.")
        return self.at([position for name in names for position in positions[name]])

    def without(self, names: Iterable[str]) -> "Frame":
        positions = self._positions()
        unwanted = {position for name in names for position in positions.get(name, ())}
        return self.at([position for position in range(self.width) if position not in unwanted])

    def values(self, rows: Mapping[Stored, np.ndarray]) -> np.ndarray:
        parts = [columns.values(rows) for columns in self.parts]
        if len(parts) == 1:
            return parts[0]
        return np.ma.hstack(parts) if any(map(np.ma.isMaskedArray, parts)) else np.hstack(parts)

    def place(self, column: int, row: int | None = None) -> str:
        """Where a column or one of its values is, for a message."""
        one = self.at([column]).parts[0]
        if self.table and self.names:
            return f"{one.stored.path}: {self.table}[{'' if row is None else f'{row}, '}'{self.names[column]}']"
        return one.origin if row is None else f"{one.origin}[{one.stored.index(row, (one.taken or (0,))[0])}]"

    @property
    def _label(self) -> str:
        return f"{self.parts[0].stored.path}: {self.title}"

    def _positions(self) -> dict[str, list[int]]:
        by_field: dict[str, list[int]] = {}
        by_name: dict[str, list[int]] = {}
        fields = (columns.field for columns in self.parts for _ in range(columns.width))
        for position, (name, field) in enumerate(zip(self.names or (), fields, strict=False)):
            by_name.setdefault(name, []).append(position)
            by_field.setdefault(field or name, []).append(position)
        return by_field | by_name


Reading = tuple[Frame, ...]
"""x, and the frames that go with it, all with equally many rows."""


def readings(frames: Sequence[Frame], transposed: bool | None) -> dict[bool, Reading]:
    """The ways to read the frames in which their shapes fit together, by whether they are transposed."""
    first = frames[0].parts[0]
    is_open = transposed is None and first.can_turn and max(first.stored.shape) > 1
    ways = (False, True) if is_open else (bool(transposed),)
    options = {way: _turned(frames, way) for way in ways}
    if fitting := {way: reading for way, reading in options.items() if not _misfits(reading)}:
        return fitting
    x, other = options[ways[0]][0].parts[0].stored, _misfits(options[ways[0]])[0].stored
    elsewhere = f" in {other.path}" if other.path != x.path else ""
    raise InputError(
        f"{x.path}: {x.name} has {x.rows} rows (its shape is {x.shape}), but {other.name}{elsewhere} has "
        f"{other.rows} (its shape is {other.shape})."
    )


def choose(options: dict[bool, Reading], from_matlab: bool, width: int | None, habit: bool | None) -> bool | None:
    """Which to take, or None where there is doubt. `width` and `habit` are those of the other files, if known."""
    ways = [way for way, reading in options.items() if reading[0].width == width] or list(options)
    if len(ways) == 1:
        return ways[0]
    if habit == from_matlab:  # the files are written alike
        return habit
    plain, turned = (options[way][0].parts[0].stored.rows for way in (False, True))
    if plain > turned or not plain:
        return False
    return True if from_matlab and turned > plain else None


def doubt(options: dict[bool, Reading]) -> InputError:
    x = options[False][0].parts[0].stored
    return InputError(
        f"{x.path}: {x.name} has the shape {x.shape}, so its rows could run along its first axis or its last. Set "
        "`transposed: false` for the first or `true` for the last; with a model, --no-transposed or --transposed."
    )


def _turned(frames: Sequence[Frame], transposed: bool) -> Reading:
    rows = frames[0].parts[0].turned(transposed).stored.rows

    def turn(columns: Columns) -> Columns:
        # A vector lies either way, whatever the matrix beside it does.
        is_vector = sorted(columns.stored.shape) == sorted([1, rows])
        return columns.turned(columns.stored.shape[0] != rows if is_vector and rows > 1 else transposed)

    return tuple(frame.changed(turn) for frame in frames)


def _misfits(reading: Reading) -> list[Columns]:
    rows = reading[0].parts[0].stored.rows
    return [columns for frame in reading for columns in frame.parts if columns.stored.rows != rows]
