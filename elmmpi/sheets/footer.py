"""The lines of sums or averages below a spreadsheet's rows, which would pass for rows."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from elmmpi.settings.errors import InputError
from elmmpi.sheets.sheet import Batch

_LAST_ROWS, _LEAST_ROWS_ABOVE = 8, 3
_LEAST_CHANCE = 1e-5
_TOTAL = re.compile(r"(?i)((grand )?total|sum|summe|gesamt)s?:?")
# These may also be a category or a name, so the numbers must bear them out.
_STATISTIC = re.compile(r"(?i)(average|avg|mean|mittelwert|durchschnitt|moyenne|min(imum)?|max(imum)?)s?\b.*")


@dataclass(frozen=True)
class _Summary:
    """Of each column of numbers, without its gaps."""

    count: np.ndarray
    total: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def empty(cls, width: int) -> "_Summary":
        return cls(np.zeros(width), np.zeros(width), np.full(width, np.inf), np.full(width, -np.inf))

    @np.errstate(all="ignore")
    def with_rows(self, numbers: np.ndarray) -> "_Summary":
        count, total = len(numbers), numbers.sum(axis=0)
        if np.isnan(total).any():
            count, total = count - np.isnan(numbers).sum(axis=0), np.nansum(numbers, axis=0)
        low, high = np.fmin.reduce(numbers, initial=np.inf), np.fmax.reduce(numbers, initial=-np.inf)
        return _Summary(self.count + count, self.total + total, np.fmin(self.low, low), np.fmax(self.high, high))

    @np.errstate(all="ignore")
    def is_shown_by(self, row: np.ndarray, is_labelled: bool) -> bool:
        """Whether all of a row's numbers are figures of this summary, as far as they are written out."""
        judged = np.isfinite(row) & (self.count >= _LEAST_ROWS_ABOVE)
        slack, mean = 0.6 * _last_place(row) + 1e-9 * abs(row), self.total / self.count
        is_mean = abs(row - mean) <= slack
        is_sum = abs(row - self.total) <= np.minimum(slack * np.sqrt(self.count), 0.01 * abs(row))
        is_extreme = is_labelled & ((row == self.low) | (row == self.high))
        if not (judged.any() and (is_mean | is_sum | is_extreme)[judged].all()):
            return False
        is_beyond = is_sum & (abs(row) > 1.5 * np.maximum(-self.low, self.high))
        chance = np.fmin(slack / abs(np.minimum(mean - self.low, self.high - mean)), 1)[judged & is_mean].prod()
        return bool(is_labelled or is_beyond[judged].any() or chance < _LEAST_CHANCE)


def refusing_footers(batches: Iterable[Batch], width: int, path: str, left_out: int) -> Iterator[Batch]:
    """The same batches, each with `width` columns of numbers. `left_out` lines are cut off already."""
    above, held = _Summary.empty(width), deque[Batch]()
    for batch in batches:
        held.append(batch)
        while sum(len(later.numbers) for later in held) - len(held[0].numbers) >= _LAST_ROWS:
            above = above.with_rows(held[0].numbers)
            yield held.popleft()
    left = sum(len(batch.numbers) for batch in held)
    for batch in held:
        first = min(max(left - _LAST_ROWS, 0), len(batch.numbers))
        above, left = above.with_rows(batch.numbers[:first]), left - first
        for row in range(first, len(batch.numbers)):
            labels = _lone_words(batch, row, held)
            is_total = left == 1 and any(map(_TOTAL.fullmatch, labels))
            if is_total or above.is_shown_by(batch.numbers[row], any(map(_STATISTIC.fullmatch, labels))):
                raise InputError(
                    f"{path}, {batch.line(row)} seems to hold sums or averages of the rows above. Leave out the last "
                    f"lines with --footer {left + left_out} or, if it is a row, give --footer 0."
                )
            above, left = above.with_rows(batch.numbers[row : row + 1]), left - 1
    yield from held


def _lone_words(batch: Batch, row: int, held: Sequence[Batch]) -> list[str]:
    """The row's names of a figure that the rows near it do not have."""
    words = {at: texts[row].as_py() for at, texts in batch.texts.items()}
    return [
        word
        for at, word in words.items()
        if (_TOTAL.fullmatch(word) or _STATISTIC.fullmatch(word))
        and sum(pc.equal(other.texts[at], word).true_count for other in held) == 1
    ]


def _last_place(numbers: np.ndarray) -> np.ndarray:
    """0.01 for 3.25, and 1 for a whole number."""
    places = np.zeros(len(numbers))
    for decimals in range(15, -1, -1):
        places[np.isclose(numbers.round(decimals), numbers, rtol=1e-14, atol=0)] = 10.0**-decimals
    return places
