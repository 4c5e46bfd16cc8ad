"""Rows that occur more than once, as after oversampling. One that was fitted must not be judged by its copy."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from elmmpi.base import spans
from elmmpi.base.spans import Spans
from elmmpi.data.derivatives import terms_of
from elmmpi.data.holdout import spread_blocks
from elmmpi.data.summaries import KEPT_KEYS, Content, hash_numbers, is_among, uniform_hash
from elmmpi.data.table import Rows, Table
from elmmpi.parallel.team import Team

_MOST_VALUES_TO_SEARCH_ANYWAY = 2**24
_COMPARED_VALUES = 2**20
_COMMON = 0.05
"""A row that fills this share of a table, such as all zeros, will recur among new rows too."""
_LIKELY, _LIKELY_IF_CROWDED, _CROWDED = 0.7, 0.1, 10


@dataclass(frozen=True)
class Keyed:
    """Some rows with weight, in order. Copies have the same key."""

    places: np.ndarray
    keys: np.ndarray
    weight: np.ndarray
    labels: np.ndarray
    """Without classes, the terms of their operators."""


class Copies:
    """Among the `rows` of a table. All methods are collective."""

    def __init__(self, team: Team, table: Table, rows: Spans) -> None:
        self._team, self._table, self._rows = team, table, rows
        self._common = np.zeros(0, np.uint64)

    def keyed(self, rows: Spans) -> Keyed:
        with self._team.together():
            own = list(self._own(rows))
        return _stacked(self._team.collect(own))

    def elsewhere(self, probe: Keyed, apart: Spans) -> np.ndarray:
        """Flags of the probe's rows that have a copy outside `apart`, which chance does not explain."""
        return self._recurring(probe, spans.without(self._rows, apart), least=1)

    def recur_in(self, keys: np.ndarray, gone: Content, least_share: float) -> bool:
        """Whether over that share of the rows with these keys have a copy in a file that cannot be read."""
        known = np.array(gone.least_keys, np.uint64)
        keys = keys[keys <= known[-1]] if len(known) == KEPT_KEYS else keys
        share = is_among(keys, known).mean() if len(keys) else 0
        return share > least_share and not self._team.on_root(lambda: by_chance(self._values(), gone.kept, share))

    def held_together(self, held: Spans, among: Spans, share: float) -> Spans:
        """The rows that occur once stay as they are `held`. Of the others a `share` is taken, each with all copies.

        Adding the copies of those that are held would take nearly all of a row that was copied often.
        """
        probe = self.keyed(held)
        if not (is_copied := self._recurring(probe, self._rows, least=2)).any():
            return held
        drawn = self._where(lambda keys: (uniform_hash(keys, 0) < share) & ~is_among(keys, self._common))
        _, which, counts = np.unique(drawn.keys, return_inverse=True, return_counts=True)
        is_taken = (counts[which] > 1) & is_among(drawn.keys, drawn.keys[spans.holds(among, drawn.places)])
        single = spans.without(held, spans.of_members(probe.places[is_copied].tolist()))
        return spans.union(single + spans.of_members(drawn.places[is_taken].tolist())) or held

    def by_value(self, among: Spans, count: int) -> Spans:
        """About so many rows, whatever their order. None if a few rows fill the table."""
        probe = self.keyed(among)
        if not len(probe.keys) or np.unique(probe.keys, return_counts=True)[1].max() > _COMMON * len(probe.keys):
            return []
        last = np.sort(probe.keys)[min(max(count, 1), len(probe.keys)) - 1]
        return spans.of_members(probe.places[probe.keys <= last].tolist())

    def with_copies(self, rows: Spans) -> Spans:
        probe = self.keyed(rows)
        if not (is_copied := self._recurring(probe, self._rows, least=2, is_sure=True)).any():
            return rows
        copies = self._where(lambda keys: is_among(keys, probe.keys[is_copied]))
        return spans.union(rows + spans.of_members(copies.places.tolist()))

    def some_of_each(self, labels: list[object], among: Spans, count: int) -> dict[object, np.ndarray]:
        """The places of at most so many random rows of each class."""

        def fewer(places: np.ndarray) -> np.ndarray:
            return np.sort(places[np.argsort(uniform_hash(places, 0))[:count]])

        found = {label: np.zeros(0, np.int64) for label in labels}
        with self._team.together():
            for part in self._own(among):
                for label in found.keys() & set(part.labels.tolist()):
                    found[label] = fewer(np.append(found[label], part.places[part.labels == label]))
        return self._team.reduce(found, lambda a, b: {label: fewer(np.append(a[label], b[label])) for label in a})

    def _recurring(self, probe: Keyed, rows: Spans, least: int, is_sure: bool = False) -> np.ndarray:
        """A long table is read only if the probe has copies within itself. Any others are too few to flatter."""
        keys, which = np.unique(probe.keys, return_inverse=True)
        is_short = spans.total(rows) * self._table.row_values <= _MOST_VALUES_TO_SEARCH_ANYWAY
        counts = np.zeros(len(keys))
        if len(keys) and (is_sure or is_short or len(keys) < len(which)):
            with self._team.together():
                for part in self._own(rows):
                    at = np.searchsorted(keys, part.keys).clip(max=len(keys) - 1)
                    counts += np.bincount(at[keys[at] == part.keys], minlength=len(keys))
            self._team.sum(counts)
        others = np.maximum(counts[which] - (least - 1), 0)
        self._common = np.union1d(self._common, keys[counts > _COMMON * spans.total(self._rows)])
        others[is_among(probe.keys, self._common)] = 0
        if not others.any():
            return others > 0
        is_chance = self._team.on_root(lambda: by_chance(self._values(), spans.total(rows), others.mean()))
        return (others > 0) & (not is_chance)

    def _values(self) -> np.ndarray:
        count = min(max(_COMPARED_VALUES // self._table.row_values, 16), 2048)
        parts = self._table.gathered(spread_blocks(self._rows, count))
        return np.vstack([what_is_copied(rows[rows.weight > 0]) for rows in parts])

    def _where(self, is_wanted: Callable[[np.ndarray], np.ndarray]) -> Keyed:
        with self._team.together():
            own = [Keyed(*(one[is_wanted(part.keys)] for one in vars(part).values())) for part in self._own(self._rows)]
        return _stacked(self._team.collect(own))

    def _own(self, wanted: Spans) -> Iterator[Keyed]:
        share, done = spans.split(wanted, self._team.size)[self._team.rank - self._team.root], 0
        for rows in self._table.gathered(share):
            places, counts = spans.members_at(share, done, done + len(rows.x)), rows.weight > 0
            done, rows = done + len(rows.x), rows[counts]
            labels = rows.y if rows.y is not None and rows.y.ndim == 1 else terms_of(rows.derivatives, *rows.x.shape)
            yield Keyed(places[counts], hash_numbers(what_is_copied(rows)), rows.weight, labels)


@np.errstate(over="ignore")
def what_is_copied(rows: Rows) -> np.ndarray:
    """In float32, which a copy may have been through.

    Labels are left out. A row whose copies stayed in with another label would seem wrong for certain.
    """
    assert rows.y is not None
    return (rows.x if rows.y.ndim == 1 else np.hstack([rows.x, rows.y])).astype(np.float32)


def least_keys(rows: Rows, so_far: tuple[int, ...]) -> tuple[int, ...]:
    """Those that may enter a `Content`."""
    keys = hash_numbers(what_is_copied(rows))
    keys = keys[keys < np.uint64(so_far[-1])] if len(so_far) == KEPT_KEYS else keys
    return tuple(np.unique(keys)[:KEPT_KEYS].tolist())


def by_chance(values: np.ndarray, rows: int, equals: float) -> bool:
    """Whether a row would have about so many `equals` among the `rows` anyway, because the columns have few values.

    New rows will then recur as often, and a row that is equal to another is no copy of it. Columns that go together
    make more equals than are reckoned here, which is allowed for where every new row is sure to recur.
    """
    ranked = np.sort(np.nan_to_num(values, nan=np.inf), axis=0)
    place = np.arange(len(ranked))[:, None]
    is_first = np.vstack([np.ones((1, ranked.shape[1]), bool), ranked[1:] != ranked[:-1]])
    pairs = (place - np.maximum.accumulate(place * is_first, axis=0)).sum(axis=0)
    expected = rows * np.prod(pairs / max(len(ranked) * (len(ranked) - 1) / 2, 1))
    return bool(expected >= equals * (_LIKELY_IF_CROWDED if expected > _CROWDED else _LIKELY))


def _stacked(parts: list[Keyed]) -> Keyed:
    if not parts:
        return Keyed(np.zeros(0, np.int64), np.zeros(0, np.uint64), np.zeros(0), np.zeros(0, int))
    return Keyed(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))
