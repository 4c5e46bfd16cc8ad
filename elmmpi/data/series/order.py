"""Which steps of a file belong to which series, and whether their times are in order."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property
from itertools import groupby

import numpy as np

from elmmpi.base import spans
from elmmpi.base.errors import InputError
from elmmpi.base.spans import Span, Spans
from elmmpi.base.wording import counted
from elmmpi.data.data_file import DataFile
from elmmpi.data.groups import read_keys
from elmmpi.data.summaries import hash_numbers
from elmmpi.data.table import with_gaps_as_nan
from elmmpi.parallel.team import Team

_STEPS_AT_ONCE, _STEPS_OF_A_KEY = 2**16, 16
_MOST_INTERLEAVED_VALUES = 2**25
_BINS_OF_AN_OCTAVE, _EVEN_BINS = 16, 3
"""Months of 28 and of 31 days are even."""
Intervals = dict[int, tuple[int, int, float]]
"""The times between steps, by the bin of their size: how many there are, and the row and the size of the first."""


@dataclass(frozen=True, eq=False)
class Series:
    """Those of one file. A step's *place* is its row once they lie one after the other."""

    edges: np.ndarray
    """The first place of each, and the end."""
    keys: np.ndarray
    order: np.ndarray | None = None
    """The row at each place, if they are interleaved."""
    intervals: Intervals = field(default_factory=dict)

    @classmethod
    def of(cls, keys: np.ndarray) -> "Series":
        """From each step's."""
        starts = np.flatnonzero(np.diff(keys, prepend=~keys[:1]))
        if len(np.unique(keys[starts])) == len(starts):
            return cls(np.append(starts, len(keys)), keys[starts])
        order = np.argsort(keys, kind="stable")
        return replace(cls.of(keys[order]), order=order)

    def locate(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The place of each, and the number of its series."""
        places = rows if self.order is None else self._places[rows]
        return places, np.searchsorted(self.edges, places, side="right") - 1

    def rows_at(self, places: np.ndarray) -> np.ndarray:
        return places if self.order is None else self.order[places]

    def around(self, rows: np.ndarray, past: int, future: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The (k, past) rows up to these, the (k, 1 + future) from these on, and whether the series has them all."""
        places, which = self.locate(rows)
        first, last = self.edges[which], self.edges[which + 1] - 1
        before = np.maximum(places[:, None] + np.arange(1 - past, 1), first[:, None])
        after = np.minimum(places[:, None] + np.arange(1 + future), last[:, None])
        return self.rows_at(before), self.rows_at(after), (places - past >= first - 1) & (places + future <= last)

    def between(self, starts: np.ndarray, stops: np.ndarray) -> Spans:
        """The rows from one place to another in each series."""
        places = spans.union(zip(starts.tolist(), stops.tolist(), strict=True))
        if self.order is None:
            return places
        return spans.of_members(self.order[spans.members_at(places, 0, spans.total(places))].tolist())

    def timed(self, times: np.ndarray, place: Callable[[int], str], origin: int = 0) -> "Series":
        """With its intervals, unless a step is out of order. The rows are counted from the `origin`."""
        rows = self.rows_at(np.arange(len(times)))
        rows = rows[np.isfinite(times[rows])]
        sizes, is_inside = np.diff(times[rows]), np.diff(self.locate(rows)[1]) == 0
        sizes, rows, earlier = sizes[is_inside], origin + rows[1:][is_inside], origin + rows[:-1][is_inside]
        if (sizes <= 0).any():
            at = np.flatnonzero(sizes <= 0)[rows[sizes <= 0].argmin()]
            raise InputError(
                f"{place(rows[at])} is {'the same time as' if sizes[at] == 0 else 'before'} the step in row "
                f"{earlier[at]} (row {rows[at]}, counted from 0). Sort each series by time, with one row for each. If "
                "there are several series, name the column that tells them apart as the group."
            )
        bins = np.unique(np.round(np.log2(sizes) * _BINS_OF_AN_OCTAVE), return_index=True, return_counts=True)
        found = {int(one): (int(count), int(rows[at]), float(sizes[at])) for one, at, count in zip(*bins, strict=True)}
        return replace(self, intervals=found)

    def unevenness(self, is_clock: bool) -> str | None:
        """In words."""
        if not self.intervals:
            return None
        usual = max(self.intervals, key=lambda one: self.intervals[one][0])
        if not (odd := [found for one, found in self.intervals.items() if abs(one - usual) > _EVEN_BINS]):
            return None
        _, row, size = min(odd, key=lambda found: found[1])
        sizes = [str(timedelta(seconds=one)) if is_clock else f"{one:g}" for one in (self.intervals[usual][2], size)]
        return (
            f"{counted(sum(found[0] for found in odd), 'uneven step')}: most are {sizes[0]} apart, but row {row} "
            f"comes after {sizes[1]}. Windows count rows, and take no notice of that."
        )

    @cached_property
    def _places(self) -> np.ndarray:
        assert self.order is not None
        return np.argsort(self.order)


def survey(team: Team, files: Sequence[DataFile], time: int | None) -> list[Series]:
    """It reads their groups, and the input that is the `time`. Collective."""
    pieces = [
        (at, span)
        for at, file in enumerate(files)
        if file.group.parts or time is not None
        for span in spans.pieces([(0, file.rows)], _STEPS_AT_ONCE)
    ]
    read = team.shared(lambda piece: (piece[0], _part(files[piece[0]], time, piece[1])), pieces)
    parts = {at: [part for _, part in found] for at, found in groupby(read, key=lambda pair: pair[0])}
    return team.on_root(lambda: [_joined(file, time, parts.get(at, [])) for at, file in enumerate(files)])


def _part(file: DataFile, time: int | None, span: Span) -> Series | None:
    """With the step before them, for its time. None if they are interleaved."""
    start = max(span[0] - 1, 0)
    found = _read(file, time, (start, span[1]))
    return replace(found, edges=found.edges + start) if found.order is None else None


def _read(file: DataFile, time: int | None, span: Span) -> Series:
    keys = np.zeros(span[1] - span[0], np.uint64)
    if file.group.parts:
        keys = np.concatenate([own for _, own in read_keys({0: file}, [span], allow_missing=False)])
    if time is None:
        return Series.of(keys)
    column, name = file.x.at([time]), f"the time '{file.x.names[time]}'" if file.x.names else "the time"
    with file.alone(column).open() as read:
        times = with_gaps_as_nan(read(*span).x)[:, 0]
    return Series.of(keys).timed(times, lambda row: f"{column.place(0, row)}, {name},", span[0])


def _joined(file: DataFile, time: int | None, parts: list[Series | None]) -> Series:
    known = [part for part in parts if part]
    intervals = _merged(part.intervals for part in known)
    if not (file.group.parts and file.rows):
        return Series(np.array([0, file.rows]), _key_of_some_steps(file), None, intervals)
    if len(known) == len(parts):
        starts = np.concatenate([part.edges[bool(at) : -1] for at, part in enumerate(known)])
        keys = np.concatenate([part.keys[bool(at) :] for at, part in enumerate(known)])
        if len(np.unique(keys)) == len(keys):
            return Series(np.append(starts, file.rows), keys, None, intervals)
    if file.rows * (file.width + file.y_width) > _MOST_INTERLEAVED_VALUES:
        raise InputError(
            f"{file.path}: the series by {file.group.title} are interleaved, which is for files of at most "
            f"{_MOST_INTERLEAVED_VALUES:,} values. Sort its rows by that column, and then by time."
        )
    return _read(file, time, (0, file.rows))


def _key_of_some_steps(file: DataFile) -> np.ndarray:
    if not file.rows:
        return np.zeros(1, np.uint64)
    starts = (max(file.rows - _STEPS_OF_A_KEY, 0) * third // 2 for third in range(3))
    with file.alone(file.x).open() as read:
        steps = [with_gaps_as_nan(read(start, min(start + _STEPS_OF_A_KEY, file.rows)).x) for start in starts]
    return hash_numbers(np.vstack(steps).reshape(1, -1))


def _merged(parts: Iterable[Intervals]) -> Intervals:
    found: Intervals = {}
    for one, (count, row, size) in (item for part in parts for item in part.items()):
        before, row, size = found.get(one, (0, row, size))
        found[one] = before + count, row, size
    return found
