"""Knowing a file by its rows, whatever its name, its dtype or the rank that reads it."""

from dataclasses import dataclass
from functools import cache
from itertools import zip_longest

import numpy as np
import xxhash

from elmmpi.data.labels import Label
from elmmpi.data.table import Rows

_WORD = 2**64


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
    """Where there are targets: the weight of the rows, and then each target's weighted sum."""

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


def splitmix64(words: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser: a one-to-one map in which every bit affects every other."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))
