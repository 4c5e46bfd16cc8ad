"""Columns of a table, wherever they are stored."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from elmmpi.hdf5.axes import Axes
from elmmpi.hdf5.decoding import Decoding
from elmmpi.hdf5.stored import Stored
from elmmpi.settings.errors import InputError
from elmmpi.settings.wording import listing, suggestion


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
        return replace(self, stored=replace(self.stored, transposed=transposed)) if self.can_turn else self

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
    def stored(self) -> list[Stored]:
        return list(dict.fromkeys(one for columns in self.parts for one in (columns.stored, columns.mask) if one))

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
