"""Finding the groups among a run's rows. It reads only their column. All of it is collective."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from elmmpi.data.data_file import DataFile
from elmmpi.data.groups import Census, read_keys
from elmmpi.data.sample import Sample
from elmmpi.parallel import spans
from elmmpi.parallel.spans import Spans
from elmmpi.runs.context import Context
from elmmpi.settings.errors import InputError
from elmmpi.settings.wording import counted
from elmmpi.state.records import FileRecord

_LEAST_GROUPS, _FEW_GROUPS, _ENOUGH_GROUPS = 3, 10, 100
_MOST_STRETCHES = 1_000_000


class NoJudges(InputError):
    """No rows can be held out."""


class Grouping:
    """Of the rows in those of the `records` whose files are at hand."""

    def __init__(self, context: Context, records: tuple[FileRecord, ...], at_hand: Mapping[int, DataFile]) -> None:
        self._context, self._team, self._name = context, context.team, context.config.data.train.group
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
                edges = start + np.flatnonzero(np.diff(np.isin(keys, wanted), prepend=False, append=False))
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
