"""A bounded random sample of the rows that depends on nothing but their values.

It holds the rows with the smallest hashes, so ranks, files and restarts can each sample their part and merge.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from elmmpi.data.table import Rows
from elmmpi.parallel import spans
from elmmpi.parallel.spans import Spans

_MOST_ROWS = 4096
_MOST_VALUES = 2**22
_MOST_TARGETS = 512
_LARGER = 4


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

    @property
    def rows(self) -> Rows:
        return Rows(self.x, self.y, np.ones(len(self)) if self.weight is None else self.weight)

    def without(self, rows: Spans) -> "Sample":
        """Unless that would leave nothing."""
        if self.places is None or (is_among := spans.holds(rows, self.places)).all():
            return self
        return self[~is_among]

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: np.ndarray | slice) -> "Sample":
        arrays: dict[str, Any] = {name: part[rows] for name, part in vars(self).items() if isinstance(part, np.ndarray)}
        return Sample(**arrays)

    @property
    def capacity(self) -> int:
        usual = max(16, min(_MOST_ROWS, _MOST_VALUES // self.x.shape[1]))
        return max(
            usual, self.is_large * _LARGER * min(_MOST_ROWS, _MOST_VALUES // (self.x.shape[1] + self.y[:1].size))
        )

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
    return Sample(hashes, x[chosen], y[chosen], weight[chosen], samples[0].is_large, places)
