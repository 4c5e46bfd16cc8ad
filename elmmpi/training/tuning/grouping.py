"""Rows that must be held out together: groups, and the windows of a series. All of it is collective."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import cast

import numpy as np

from elmmpi.base import spans
from elmmpi.base.errors import InputError
from elmmpi.base.spans import Spans
from elmmpi.base.wording import counted
from elmmpi.data.data_file import DataFile
from elmmpi.data.groups import Census, read_keys
from elmmpi.data.series.windowed_file import WindowedFile
from elmmpi.data.summaries import Sample, is_among
from elmmpi.solvers.job import FileRecord
from elmmpi.solvers.sums_file import SumsFile
from elmmpi.training.context import Context
from elmmpi.training.files.windows import PARTS_OF_A_SERIES, has_enough_series

_LEAST_GROUPS, _FEW_GROUPS, _ENOUGH_GROUPS = 3, 10, 100
_MOST_STRETCHES = 1_000_000
_LAST_SHARE, _MOST_LAST_STEPS, _MOST_WINDOWS = 0.2, 20_000, 100
_ROWS_AT_ONCE = 2**16


class NoJudges(InputError):
    """No rows can be held out."""


class Grouping:
    """Of the rows in those of the `records` whose files are at hand."""

    def __init__(self, context: Context, records: tuple[FileRecord, ...], at_hand: Mapping[int, DataFile]) -> None:
        self._context, self._team, self._name = context, context.team, context.config.data.train.group or "file"
        origins = np.cumsum([0, *(record.rows for record in records)]).tolist()
        self._files = {
            at: at_hand[one.digest] for at, one in zip(origins, records, strict=False) if one.digest in at_hand
        }
        self.rows = spans.union((origin, origin + file.rows) for origin, file in self._files.items())

    def held_out(self, rows: int) -> Spans:
        """Whole groups with about that many rows. It takes many groups to judge well, so up to a quarter of all.

        A group with most of the rows stays in, or the trials would be fitted to little.
        """
        census, total = self._census(), spans.total(self.rows)
        is_large = 2 * census.rows > total
        census = Census(census.keys[~is_large], census.rows[~is_large])
        count = max(census.nearest(rows), min(len(census) // 4, _ENOUGH_GROUPS))
        self._warn_if_few(count)
        return self._rows_of(census.keys[:count])

    def with_whole_groups(self, rows: Spans) -> Spans:
        return self._rows_of(self.keys_at(spans.members_at(rows, 0, spans.total(rows)))) if rows else []

    def numbered(self) -> np.ndarray:
        """For each row of a short table, the place of its group in the order of the keys."""
        census = self._census()
        self._warn_if_few(len(census))
        return np.searchsorted(census.keys, np.concatenate(self._team.collect(keys for _, keys in self._own_keys())))

    def of_sample(self, sample: Sample) -> Sample:
        """With the groups of its rows."""
        return sample if sample.places is None else replace(sample, groups=self.keys_at(sample.places))

    def keys_at(self, places: np.ndarray) -> np.ndarray:
        groups = np.zeros(len(places), np.uint64)
        with self._team.together():
            for start, keys in self._own_keys():
                here = (start <= places) & (places < start + len(keys))
                groups[here] = keys[places[here] - start]
        return self._team.sum(groups)

    def _rows_of(self, wanted: np.ndarray) -> Spans:
        found: Spans = []
        with self._team.together():
            for start, keys in self._own_keys():
                edges = start + np.flatnonzero(np.diff(is_among(keys, wanted), prepend=False, append=False))
                found += zip(edges[::2].tolist(), edges[1::2].tolist(), strict=True)
                if len(found) > _MOST_STRETCHES:
                    break
        if self._team.sum(np.array([len(found)]))[0] > _MOST_STRETCHES:
            raise NoJudges(
                f"The {counted(len(wanted), 'group')} to hold out lie in over {_MOST_STRETCHES:,} separate stretches "
                f"of rows, which is the limit. Sort the rows by {self._name}, or give some groups as data.validation."
            )
        return spans.union(self._team.collect(found))

    def _own_keys(self) -> Iterator[tuple[int, np.ndarray]]:
        share = spans.split(self.rows, self._team.size)[self._team.rank - self._team.root]
        return read_keys(self._files, share, self._context.config.data.missing == "skip")

    def _census(self) -> Census:
        with self._team.together():
            own = sum((Census.of(keys) for _, keys in self._own_keys()), Census())
        if len(census := self._team.reduce(own, Census.__add__)) < _LEAST_GROUPS:
            raise NoJudges(
                f"The training rows have only {counted(len(census), 'group')} by {self._name}, and it takes at least "
                f"{_LEAST_GROUPS} to hold some out. Give data.validation, or remove data.train.group."
            )
        return census

    def _warn_if_few(self, count: int) -> None:
        if count < _FEW_GROUPS:
            self._context.console.warn(
                f"Only {counted(count, 'group')} by {self._name} can judge, so the ridge and the calibration are rough."
            )


class SeriesGrouping(Grouping):
    """Where rows are windows. A file without groups is one series."""

    @property
    def has_enough(self) -> bool:
        return has_enough_series(list(self._series.values()), self._context.config)

    def last_steps(self) -> tuple[Spans, Spans]:
        """Those of each series that are held out, and those of them that judge.

        The others are a gap, so that no judged target is fitted. Without a future it keeps the neighbours apart.
        """
        held, judging = list[tuple[int, int]](), list[tuple[int, int]]()
        total = sum(int((stops - starts).sum()) for starts, stops in (one.usable for one in self._series.values()))
        for origin, file in self._series.items():
            window, (starts, stops) = file.window, file.usable
            share = min(_LAST_SHARE, max(_MOST_LAST_STEPS, _MOST_WINDOWS * window.future) / max(total, 1))
            counts = np.ceil(share * (stops - starts)).astype(int)
            firsts = stops - counts - (window.future or np.minimum(window.past, counts))
            firsts, counts = np.where(firsts > starts, firsts, stops), np.where(firsts > starts, counts, 0)
            for found, own in ((held, firsts), (judging, stops - counts)):
                found += [(origin + start, origin + stop) for start, stop in file.rows_between(own, stops)]
        if not judging:
            raise NoJudges(
                f"The series give only {counted(total, 'window')}, which is too few to hold out the last ones behind "
                "a gap. Shorten data.window, or give data.validation."
            )
        return spans.union(held), spans.union(judging)

    def of_sample(self, sample: Sample) -> Sample:
        """Where series are few, their parts stand in for them, numbered from their ends."""
        if self.has_enough or sample.places is None:
            return super().of_sample(sample)
        parts = np.zeros(len(sample), np.uint64)
        for origin, file in self._series.items():
            here, (starts, stops) = (origin <= sample.places) & (sample.places < origin + file.rows), file.usable
            places, which = file.series.locate((sample.places[here] - origin) // file.window.lanes)
            parts[here] = PARTS_OF_A_SERIES * (stops[which] - 1 - places) // (stops - starts)[which]
        return replace(sample, groups=parts)

    @property
    def _series(self) -> dict[int, WindowedFile]:
        return cast(dict[int, WindowedFile], self._files)

    def _own_keys(self) -> Iterator[tuple[int, np.ndarray]]:
        share = spans.split(self.rows, self._team.size)[self._team.rank - self._team.root]
        for origin, file in self._series.items():
            for start, stop in spans.pieces(spans.within(share, origin, origin + file.rows), _ROWS_AT_ONCE):
                steps = np.arange(start - origin, stop - origin) // file.window.lanes
                yield start, file.series.keys[file.series.locate(steps)[1]]


def grouping_of(context: Context, records: tuple[FileRecord, ...], at_hand: Mapping[int, DataFile]) -> Grouping:
    of_rows = {digest: file for digest, file in at_hand.items() if not isinstance(file, SumsFile)}
    are_series = any(isinstance(file, WindowedFile) for file in of_rows.values())
    return (SeriesGrouping if are_series else Grouping)(context, records, of_rows)
