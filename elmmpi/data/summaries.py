"""What is known of some rows, as values that merge in any order. So none of it depends on ranks, files or restarts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import zip_longest
from typing import Any

import numpy as np
import xxhash

from elmmpi.base import spans
from elmmpi.base.spans import Spans
from elmmpi.data.labels import Label
from elmmpi.data.table import Rows

_WORD = 2**64
KEPT_KEYS = 128

_MOST_ROWS = 4096
_MOST_VALUES = 2**22
_MOST_TARGETS = 512
_LARGER = 4


@dataclass(frozen=True)
class Content:
    """What a set of rows of one file holds. Contents add up, in any order."""

    digest: int = 0
    """Of the rows and their positions."""
    row_sum: int = 0
    """Of the rows that count, without positions: its sum over files does not depend on the split into files."""
    kept: int = 0
    skipped: int = 0
    labels: tuple[tuple[Label, float], ...] = ()
    """Each label, with the weight of its rows."""
    totals: tuple[float, ...] = ()
    """Where there are targets: the weight of the rows that give their values, and then each target's weighted sum."""
    least_keys: tuple[int, ...] = ()
    """Of those by which copies are known. They are a fair sample, and stand for the rows once the file is gone."""
    gaps: int = 0
    """The cells of x that are filled."""

    def __add__(self, other: "Content") -> "Content":
        labels = dict(self.labels)
        for label, weight in other.labels:
            labels[label] = labels.get(label, 0.0) + weight
        return Content(
            (self.digest + other.digest) % _WORD,
            (self.row_sum + other.row_sum) % _WORD,
            self.kept + other.kept,
            self.skipped + other.skipped,
            tuple(labels.items()),
            tuple(map(sum, zip_longest(self.totals, other.totals, fillvalue=0.0))),
            tuple(sorted({*self.least_keys, *other.least_keys})[:KEPT_KEYS]),
            self.gaps + other.gaps,
        )


def row_hashes(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """(k,) hashes of x alone, and of the whole rows."""
    assert rows.y is not None
    of_x = hash_numbers(rows.x)
    if rows.y.ndim == 1:
        distinct, inverse = np.unique(rows.y, return_inverse=True)
        texts = (label if isinstance(label, str) else str(int(label)) for label in distinct.tolist())
        of_y = np.array([xxhash.xxh3_64_intdigest(text.encode()) for text in texts], np.uint64)[inverse]
    else:
        of_y = hash_numbers(rows.y)
    if rows.derivatives is not None:
        of_y = of_y + splitmix64(hash_numbers(rows.derivatives))  # which is 0 for a row without any
    return of_x, splitmix64(splitmix64(splitmix64(of_x) + of_y) + hash_numbers(rows.weight[:, None]))


def positioned(hashes: np.ndarray, start: int) -> np.ndarray:
    return splitmix64(hashes + splitmix64(np.arange(start + 1, start + 1 + len(hashes), dtype=np.uint64)))


def hash_numbers(values: np.ndarray) -> np.ndarray:
    """(k,): one for each row."""
    bits = values.astype(float, order="C").view(np.uint64)
    # The bits of a small number are all at the top, where a product would drop most of them.
    bits ^= bits >> np.uint64(32)
    return splitmix64(np.einsum("ij,j->i", bits, _column_keys(values.shape[1])))


@cache
def _column_keys(width: int) -> np.ndarray:
    return splitmix64(np.arange(1, width + 1, dtype=np.uint64)) | np.uint64(1)


def is_among(hashes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """NumPy 2.0's other way overflows on them."""
    return np.isin(hashes, others, kind="sort")


def splitmix64(words: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser: a one-to-one map in which every bit affects every other."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


def uniform_hash(rows: np.ndarray, seed: int) -> np.ndarray:
    """A number in [0, 1) for each position, whichever rank asks."""
    return (splitmix64(splitmix64(rows.astype(np.uint64)) + np.uint64(seed)) >> np.uint64(11)) / 2.0**53


@dataclass(frozen=True)
class Moments:
    """Weighted statistics of each column.

    The mean is kept as its distance from one of the rows, so a column near 1e9 with unit spread is as exact as a
    centred one, and the way the rows were split does not show in the result.
    """

    weight: float
    origin: np.ndarray
    distance: np.ndarray
    squares: np.ndarray
    """The weighted sum of squared deviations from the mean."""
    low: np.ndarray
    high: np.ndarray
    present: np.ndarray | None = None
    """If there are gaps: the weight of each column's other rows. A column with no value has the bounds NaN."""

    @classmethod
    def of(cls, values: np.ndarray, weight: np.ndarray) -> "Moments":
        """Of (k, d) values with (k,) positive weights."""
        total, origin = float(weight.sum()), values[0].astype(float)
        with np.errstate(over="ignore", invalid="ignore"):
            deviations = values.astype(float)
            deviations -= origin
            distance = weight @ deviations / total
            if np.isnan(distance).any() and np.isnan(values).any():
                return cls._with_gaps(values.astype(float), weight)
            deviations -= distance
            squares = weight @ np.square(deviations, out=deviations)
        return cls(total, origin, distance, squares, values.min(axis=0).astype(float), values.max(axis=0).astype(float))

    @classmethod
    def _with_gaps(cls, values: np.ndarray, weight: np.ndarray) -> "Moments":
        is_there, low, high = ~np.isnan(values), np.fmin.reduce(values), np.fmax.reduce(values)
        present, origin = weight @ is_there, np.nan_to_num(values[is_there.argmax(axis=0), np.arange(len(low))])
        deviations = np.where(is_there, values - origin, 0)
        distance = weight @ deviations / np.where(present > 0, present, 1)
        squares = weight @ np.square((deviations - distance) * is_there)
        return cls(float(weight.sum()), origin, distance, squares, low, high, present)

    @property
    def weights(self) -> np.ndarray:
        """Of the rows with a value in each column."""
        return np.full(len(self.origin), self.weight) if self.present is None else self.present

    def without_gaps(self) -> "Moments":
        """As if the gaps were like the other values of their column, or 0 where it has none."""
        if self.present is None:
            return self
        squares = self.squares * self.weight / np.where(self.present > 0, self.present, 1)
        return Moments(self.weight, self.origin, self.distance, squares, *np.nan_to_num([self.low, self.high]))

    @property
    def mean(self) -> np.ndarray:
        return self.origin + self.distance

    def spread_about(self, centre: np.ndarray) -> np.ndarray:
        return np.hypot(self.deviation, self.mean - centre)

    def with_columns_of(self, other: "Moments", columns: np.ndarray) -> "Moments":
        """The flagged ones. The other may lack the last columns, and neither has gaps."""
        other, at = replace(other, squares=other.squares * (self.weight / other.weight)), np.flatnonzero(columns)
        parts: dict[str, Any] = {name: part.copy() for name, part in vars(self).items() if isinstance(part, np.ndarray)}
        for name, part in parts.items():
            part[at] = getattr(other, name)[at]
        return replace(self, **parts)

    def centred(self) -> "Moments":
        """The same statistics, which no longer hold a row."""
        return replace(self, origin=self.mean, distance=self.distance - (self.mean - self.origin))

    @property
    def deviation(self) -> np.ndarray:
        """The standard deviation, or the range where the squares have overflowed or underflowed."""
        deviation = np.sqrt(self.squares / np.maximum(self.weights, 1e-300))
        return np.where(np.isfinite(deviation) & (deviation > 1e-150), deviation, self.high - self.low)

    @property
    def constant(self) -> np.ndarray:
        """Which columns differ by no more than rounding, as 0.1 + 0.2 does from 0.3."""
        return ~(self.high - self.low > 16 * np.spacing(np.maximum(abs(self.low), abs(self.high))))


def merged(first: Moments | None, second: Moments | None) -> Moments | None:
    """The statistics of both sets of rows, by the update of Chan, Golub and LeVeque."""
    if first is None or second is None:
        return first or second
    own, theirs = first.weights, second.weights
    origin, share = np.where(own > 0, first.origin, second.origin), theirs / np.where(theirs > 0, own + theirs, 1)
    with np.errstate(over="ignore", invalid="ignore"):
        gap = np.where(theirs > 0, (second.origin - origin) + (second.distance - first.distance), 0)
        return Moments(
            first.weight + second.weight,
            origin,
            first.distance + gap * share,
            first.squares + second.squares + gap**2 * (own * share),
            np.fmin(first.low, second.low),
            np.fmax(first.high, second.high),
            None if first.present is None and second.present is None else own + theirs,
        )


@dataclass(frozen=True)
class KeyedSums:
    """Rows of values that add up by their keys. Sorting waits until the entries have doubled, so it costs n·log n."""

    parts: tuple[tuple[np.ndarray, np.ndarray], ...]
    """(k,) keys and (k, v) values. The first part has been summed."""

    @classmethod
    def of(cls, keys: np.ndarray, values: np.ndarray) -> "KeyedSums":
        order = np.argsort(keys, kind="stable")
        starts = np.flatnonzero(np.diff(keys := keys[order], prepend=~keys[:1]))
        return cls(((keys[starts], np.add.reduceat(values[order], starts) if len(keys) else values),))

    def __add__(self, other: "KeyedSums") -> "KeyedSums":
        both = KeyedSums(self.parts + other.parts)
        return KeyedSums((both.summed(),)) if len(both) > 2 * len(self.parts[0][0]) else both

    def __len__(self) -> int:
        return sum(len(keys) for keys, _ in self.parts)

    def summed(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct keys in order, with their sums."""
        return self.of(*map(np.concatenate, zip(*self.parts, strict=True))).parts[0]


@dataclass(frozen=True)
class Sample:
    hashes: np.ndarray
    """(k, 3): of x, of the whole row, and how often that row occurs."""
    x: np.ndarray
    y: np.ndarray
    """Of many targets, only some that are evenly `spaced`."""
    weight: np.ndarray | None = None
    """Of one copy of each row. Release 0.1.0 kept none."""
    is_large: bool = False
    """For the pilots. A run keeps only its `start`."""
    places: np.ndarray | None = None
    """Of each row's first copy in the table that was scanned."""
    groups: np.ndarray | None = None
    """Their keys, if the run has groups."""
    derivatives: np.ndarray | None = None

    @property
    def rows(self) -> Rows:
        return Rows(self.x, self.y, np.ones(len(self)) if self.weight is None else self.weight, self.derivatives)

    def without(self, rows: Spans) -> "Sample":
        """Unless that would leave nothing."""
        if self.places is None:
            return self
        is_among = spans.holds(rows, self.places)
        return self if is_among.all() else self[~is_among]

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: np.ndarray | slice) -> "Sample":
        arrays: dict[str, Any] = {name: part[rows] for name, part in vars(self).items() if isinstance(part, np.ndarray)}
        return Sample(**arrays)

    @property
    def capacity(self) -> int:
        width = self.x.shape[1] + (0 if self.derivatives is None else self.derivatives.shape[1])
        usual = max(16, min(_MOST_ROWS, _MOST_VALUES // width))
        if not self.is_large:
            return usual
        return max(usual, _LARGER * min(_MOST_ROWS, _MOST_VALUES // (width + self.y[:1].size)))

    @property
    def start(self) -> "Sample":
        """The sample of the usual size."""
        return self[np.arange(min(len(self), replace(self, is_large=False).capacity))]

    @property
    def total_weights(self) -> np.ndarray:
        """Of all copies of each row."""
        return self.hashes[:, 2] * (1.0 if self.weight is None else self.weight)

    @property
    def threshold(self) -> np.uint64:
        """No row whose hash of x is larger can enter this pooled sample."""
        return self.hashes[-1, 0] if len(self) == self.capacity else np.uint64(2**64 - 1)


def most_sampled_values(width: int, is_large: bool) -> int:
    """For rows of that width."""
    return max(16 * width, min(_MOST_ROWS * width, _MOST_VALUES + _MOST_ROWS * _MOST_TARGETS)) * (
        _LARGER if is_large else 1
    )


def spaced(count: int, most: int) -> np.ndarray:
    """At most so many of the indices up to `count`."""
    return np.arange(min(count, most)) * count // min(count, most)


def thinned(y: np.ndarray) -> np.ndarray:
    """What a sample keeps of some rows' labels or targets."""
    return y if y.ndim == 1 or y.shape[1] <= _MOST_TARGETS else y[:, spaced(y.shape[1], _MOST_TARGETS)]


def pooled(samples: Sequence[Sample]) -> Sample:
    """One sample of all that these were drawn from, sorted by hash and without repeated rows."""
    hashes, x = (np.concatenate([getattr(sample, part) for sample in samples]) for part in ("hashes", "x"))
    y = np.concatenate([thinned(sample.y) for sample in samples])
    order = np.lexsort((hashes[:, 1], hashes[:, 0]))
    starts = np.flatnonzero(np.concatenate([[True], (hashes[order[1:], :2] != hashes[order[:-1], :2]).any(axis=1)]))
    chosen, copies = order[starts][: samples[0].capacity], np.add.reduceat(hashes[order, 2], starts)
    weight = np.concatenate([np.ones(len(one)) if one.weight is None else one.weight for one in samples])
    hashes = np.column_stack([hashes[chosen, :2], copies[: len(chosen)]])
    known = [one.places for one in samples if one.places is not None]
    places = (
        np.minimum.reduceat(np.concatenate(known)[order], starts)[: len(chosen)] if len(known) == len(samples) else None
    )
    given = [one.derivatives for one in samples if one.derivatives is not None]
    derivatives = np.concatenate(given)[chosen] if given else None
    return Sample(hashes, x[chosen], y[chosen], weight[chosen], samples[0].is_large, places, None, derivatives)
