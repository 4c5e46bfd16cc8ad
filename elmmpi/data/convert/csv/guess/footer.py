"""The lines of sums or averages below a spreadsheet's rows, which would pass for rows."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass

import numpy as np
import pyarrow.compute as pc

from elmmpi.base.errors import InputError
from elmmpi.data.convert.sheet import Batch

_LAST_ROWS, _LEAST_ROWS_ABOVE = 8, 3
_VERY_UNLIKELY, _UNLIKELY = 1e-5, 0.02
_TOTAL = "(grand )?total|totale|totaal|sum|summ[ae]|gesamt(ergebnis|summe)?"
_MEAN = "(weighted |overall |grand )?(average|avg|mean)|mittelwert|durchschnitt|moyenne"
_NOTE = re.compile(r"(?i)(source|note|quelle)s?\b|\*")
# These may also be a category or a name, so the numbers must bear them out. 25% is a quartile.
_FIGURE = re.compile(
    rf"(?i)((?P<total>{_TOTAL})|((?P<min>min)|(?P<max>max))(imum)?|(?P<mean>{_MEAN})"
    r"|(?P<error>sem|s\.e\.(m\.?)?|st(d|andard)\W*err(or)?)|(?P<count>count|anzahl|n)|(?P<median>median)"
    r"|(?P<deviation>sd|std|st(d|andard)?\W*dev(iation)?)|(?P<variance>var(iance)?)|\d\d%)s?(?P<more>\W.*)?"
)


@dataclass(frozen=True)
class _Summary:
    """Of each column of numbers, without its gaps."""

    count: np.ndarray
    total: np.ndarray
    squares: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @np.errstate(all="ignore")
    def with_rows(self, numbers: np.ndarray) -> "_Summary":
        low, high = np.fmin.reduce(numbers, initial=np.inf), np.fmax.reduce(numbers, initial=-np.inf)
        count, total = len(numbers), numbers.sum(axis=0)
        if np.isnan(total).any():
            count, numbers = count - np.isnan(numbers).sum(axis=0), np.where(np.isnan(numbers), 0, numbers)
            total = numbers.sum(axis=0)
        sums = self.count + count, self.total + total, self.squares + np.einsum("ij,ij->j", numbers, numbers)
        return _Summary(*sums, np.fmin(self.low, low), np.fmax(self.high, high))

    @np.errstate(all="ignore")
    def is_shown_by(self, row: np.ndarray, label: re.Match[str] | None) -> bool:
        """Whether a row's numbers are figures of this summary, as far as they are written out, and not by chance."""
        if not (judged := np.isfinite(row) & (self.count >= _LEAST_ROWS_ABOVE)).any():
            return False
        row, above = row[judged], _Summary(*(one[judged] for one in astuple(self)))
        slack = 0.6 * _last_place(row) + 1e-9 * abs(row)
        figures = above._named_figures(label) if label and (above.high > above.low).any() else []
        is_named = any((abs(row - figure) <= slack + doubt).all() for figure, doubt in figures)
        return is_named or above._has_sums_or_means(row, slack, None if figures else label)

    def _named_figures(self, label: re.Match[str]) -> list[tuple[np.ndarray, np.ndarray | float]]:
        """What a row with this label may hold, give or take how much. A median is within a deviation of the mean."""
        mean = self.total / self.count
        lost = 1e-12 * mean**2
        variances = [np.maximum(self.squares - self.total * mean, 0) / (self.count - less) for less in (0, 1)]
        figures: dict[str, list[tuple[np.ndarray, np.ndarray | float]]] = {
            "min": [(self.low, 0)],
            "max": [(self.high, 0)],
            "count": [(self.count, 0)],
            "median": [(mean, np.sqrt(variances[0] + lost))],
            "deviation": [(np.sqrt(variance), np.sqrt(lost)) for variance in variances],
            "error": [(np.sqrt(variance / self.count), np.sqrt(lost)) for variance in variances],
            "variance": [(variance, lost) for variance in variances],
        }
        return next((figures[name] for name in figures if label[name]), [])

    def _has_sums_or_means(self, row: np.ndarray, slack: np.ndarray, label: re.Match[str] | None) -> bool:
        count, total, low, high, mean = self.count, self.total, self.low, self.high, self.total / self.count
        is_mean, is_sum = abs(row - mean) <= slack, abs(row - total) <= np.fmin(slack * np.sqrt(count), 0.01 * abs(row))
        is_beyond = is_sum & (abs(row) > 2 * np.maximum(-low, high))
        spread = np.where(is_beyond, abs(row), np.minimum(mean - low, high - mean))
        chance = np.fmin(slack / abs(spread), 1)[is_mean | is_beyond].prod()
        if not label and np.allclose(row, (low + high) / 2, rtol=1e-12, atol=0):  # a designed experiment's centre
            return False
        if is_beyond.any() and ((label and label["total"]) or chance < (_UNLIKELY if is_sum.all() else _VERY_UNLIKELY)):
            return True
        return bool((is_mean | is_sum).all() and chance < (_UNLIKELY if label else _VERY_UNLIKELY))


def refusing_footers(batches: Iterable[Batch], width: int, path: str, left_out: int) -> Iterator[Batch]:
    """The same batches, each with `width` columns of numbers. `left_out` lines are cut off already."""
    above = _Summary(*(np.full(width, start) for start in (0.0, 0.0, 0.0, np.inf, -np.inf)))
    held = deque[Batch]()
    for batch in batches:
        held.append(batch)
        while sum(len(later.numbers) for later in held) - len(held[0].numbers) >= _LAST_ROWS:
            above = above.with_rows(held[0].numbers)
            yield held.popleft()
    last: list[tuple[Batch, int]] = []
    for batch in reversed(held):
        first = max(len(batch.numbers) - _LAST_ROWS + len(last), 0)
        above = above.with_rows(batch.numbers[:first])
        last[:0] = [(batch, row) for row in range(first, len(batch.numbers))]
    if (start := _start_of_footer(above, last, held)) is not None:
        batch, row = last[start]
        raise InputError(
            f"{path}, {batch.line(row)} seems to hold sums or other figures of the rows above, or a note. Leave out "
            f"the last lines with --footer {len(last) - start + left_out} or, if it is a row, give --footer 0."
        )
    yield from held


def _start_of_footer(above: _Summary, last: list[tuple[Batch, int]], near: Sequence[Batch]) -> int | None:
    """A footer may begin with labelled figures that cannot be checked, such as a quartile."""
    start = 0
    for position, (batch, row) in enumerate(last):
        label = _label(batch, row, near)
        is_named = position == len(last) - 1 > 0 and _is_footer_by_name(batch, row, label, near)
        if is_named or _are_notes(last[position:]) or above.is_shown_by(batch.numbers[row], label):
            return start
        if not label:
            for earlier, at in last[start : position + 1]:
                above = above.with_rows(earlier.numbers[at : at + 1])
            start = position + 1
    return None


def _is_footer_by_name(batch: Batch, row: int, label: re.Match[str] | None, near: Sequence[Batch]) -> bool:
    """Average is as likely to be a grade, except in a first column of many names."""
    if not label or label["more"] not in (None, ":"):
        return False
    if label["mean"] and label[0] == _first_cell(batch, row):
        return len({name for one in near for name in one.texts[0].unique().to_pylist()}) >= _LAST_ROWS
    return bool(label["total"])


def _are_notes(rows: list[tuple[Batch, int]]) -> bool:
    """Such as 'Source: census,,', which --fill would make a row."""
    have_only_gaps = all(batch.numbers.size and np.isnan(batch.numbers[row]).all() for batch, row in rows)
    return have_only_gaps and bool(_NOTE.match(_first_cell(*rows[0])))


def _first_cell(batch: Batch, row: int) -> str:
    return batch.texts[0][row].as_py() if 0 in batch.texts else ""


def _label(batch: Batch, row: int, near: Sequence[Batch]) -> re.Match[str] | None:
    """The row's name of a figure, if no row near it has the same."""
    for at, texts in batch.texts.items():
        label = _FIGURE.fullmatch(texts[row].as_py())
        if label and sum(pc.equal(other.texts[at], label[0]).true_count for other in near) == 1:
            return label
    return None


def _last_place(numbers: np.ndarray) -> np.ndarray:
    """0.01 for 3.25, and 1 for a whole number."""
    places = np.zeros(len(numbers))
    for decimals in range(15, -1, -1):
        places[np.isclose(numbers.round(decimals), numbers, rtol=1e-14, atol=0)] = 10.0**-decimals
    return places
