"""A bounded random sample of the rows that depends on nothing but their values.

It holds the rows with the smallest hashes, so ranks, files and restarts can each sample their part and merge.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_MOST_ROWS = 4096
_MOST_VALUES = 2**22


@dataclass(frozen=True)
class Sample:
    hashes: np.ndarray
    """(k, 3): of x, of the whole row, and how often that row occurs."""
    x: np.ndarray
    y: np.ndarray

    def __len__(self) -> int:
        return len(self.x)

    @property
    def capacity(self) -> int:
        return max(16, min(_MOST_ROWS, _MOST_VALUES // self.x.shape[1]))

    @property
    def repeated(self) -> float:
        """The share of the distinct rows that occur more than once."""
        return float(np.mean(self.hashes[:, 2] > 1))

    @property
    def threshold(self) -> np.uint64:
        """No row whose hash of x is larger can enter this pooled sample."""
        return self.hashes[-1, 0] if len(self) == self.capacity else np.uint64(2**64 - 1)


def pooled(samples: Sequence[Sample]) -> Sample:
    """One sample of all that these were drawn from, sorted by hash and without repeated rows."""
    hashes, x, y = (np.concatenate([getattr(sample, part) for sample in samples]) for part in ("hashes", "x", "y"))
    order = np.lexsort((hashes[:, 1], hashes[:, 0]))
    starts = np.flatnonzero(np.concatenate([[True], (hashes[order[1:], :2] != hashes[order[:-1], :2]).any(axis=1)]))
    chosen, copies = order[starts][: samples[0].capacity], np.add.reduceat(hashes[order, 2], starts)
    return Sample(np.column_stack([hashes[chosen, :2], copies[: len(chosen)]]), x[chosen], y[chosen])
