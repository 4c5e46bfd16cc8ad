"""What the rows of a text table look like, and how a line above them compares.

Evidence is counted in points, the powers of ten by which a line is likelier to be a header than a row.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from math import log10
from statistics import median_low

from elmmpi.data.cells import GAPS, is_date, is_number
from elmmpi.data.convert.csv.guess import series
from elmmpi.data.convert.csv.guess.columns import holds_numbers, is_word
from elmmpi.data.convert.csv.lines import Line

ROW, ODD, HEADER, CERTAIN = -0.75, 1, 1.5, 3
"""Between ROW and HEADER a line is in doubt. A single cell is ODD if fewer than one row in ten has its like."""
_VALUE, _LETTER, _TYPO, _WORD = -1.5, -0.5, 0.75, 2
_DIGITS = re.compile(r"\d+")
_READING = re.compile(r"\d.*|[<>].*[^>]|ND|nd|(?i:n\.[ad]\.?|b\.?[dq]\.?l\.?|lo[dq]|missing|unknown)")
"""What a row may have in place of a number."""
_COMPARED_ROWS, _MOST_WORDY_LINES = 60, 2


@dataclass(frozen=True)
class Evidence:
    points: float
    words: int
    """How many new ones it has where the rows have numbers or dates. With any, it cannot be read as one of them."""
    of_numbers: int | None
    """The points of its numbers alone, if it has any."""
    has_values: bool
    """Numbers where the rows have them, or their categories, ids or marks for a gap."""
    has_only_names: bool
    """Several new words, and nothing that a row might hold."""
    begins_oddly: bool


class _Column:
    def __init__(self, cells: list[str], is_numeric: bool) -> None:
        self._rows, self._counts, self.is_numeric = len(cells), Counter(cells), is_numeric
        words = [] if is_numeric else cells
        self._patterns, self._styles = Counter(map(_pattern, words)), Counter(map(_style, words))
        self._unique = sum(self._counts[word] == 1 for word in words)
        self._has_dates = 2 * sum(map(is_date, words)) > len(cells)

    def is_foreign(self, cell: str) -> bool:
        """Whether a cell is not of the column's type."""
        return is_word(cell) and (self.is_numeric or (self._has_dates and not _DIGITS.search(cell)))

    def points(self, cell: str, own: int) -> float:
        """`own` of the rows are the line itself, or copies of it."""
        rows, has_digits = self._rows - own, bool(_DIGITS.search(cell))
        if self._counts[cell] > own or (self.is_numeric and cell in GAPS):
            return _LETTER if len(cell) == 1 and cell.isalpha() else _VALUE
        if self._has_dates and not has_digits:
            return CERTAIN
        if self.is_numeric or not rows:
            return _TYPO if cell[0].isdigit() else _WORD
        if has_digits and 2 * (self._patterns[_pattern(cell)] - own) > rows:
            return _VALUE
        alike = min(self._unique - (own == 1), self._styles[_style(cell)] - own)
        without_digits = self._styles[False, False] + self._styles[False, True] - own
        is_among_ids = not (has_digits or without_digits) and rows >= series.ENOUGH_ROWS
        return (_WORD if is_among_ids else 0) - log10((alike + 1) / (rows + 2))


class Body:
    def __init__(self, lines: list[Line], width: int, categories: Collection[str], unread: Collection[int]) -> None:
        """`categories` are those of an earlier table. The `unread` columns may hold words among their numbers."""
        self.width, self._categories = width, categories
        self.rows = _certain_rows([line for line in lines if len(line.cells) == width and line.filled >= min(width, 2)])
        cells = [[row.cells[at] for row in self.rows] for at in range(width)]
        numeric = {at for at in range(width) if holds_numbers(cells[at])}
        numeric = numeric.difference(unread) or numeric
        self._columns = [_Column(cells[at], at in numeric) for at in range(width)]
        self._copies, self._is_all_text = Counter(tuple(row.cells) for row in self.rows), not numeric
        self._line_numbers = {row.number for row in self.rows}
        self.filled = median_low([row.filled for row in self.rows] or [width])
        """The cells that a row usually has."""
        self.extent = max((row.extent for row in self.rows), default=width)
        """The width without empty last columns."""

    @cached_property
    def is_numbered(self) -> bool:
        """Its first column counts from 0 or 1. The very first row is not among `rows`."""
        labels = [row.cells[0] for row in self.rows]
        return any(labels == [str(start + at) for at in range(len(labels))] for start in (0, 1, 2))

    @cached_property
    def has_row_labels(self) -> bool:
        """As R writes them."""
        are_labels = all(is_word(row.cells[0]) or (row.text[0] == '"' and row.cells[0].isdigit()) for row in self.rows)
        return self.is_numbered or (are_labels and len({row.cells[0] for row in self.rows}) == len(self.rows))

    def look(self, line: Line, cells: Sequence[str] | None = None) -> Evidence:
        """At a line, or at other `cells` that it stands for."""
        filled = {at: cell for at, cell in enumerate((cells or line.cells)[: self.width]) if cell}
        numbers = {at: cell for at, cell in filled.items() if is_number(cell)}
        if not series.are_positions(list(numbers.values())):  # those name the columns of text too
            numbers = {at: cell for at, cell in numbers.items() if self._columns[at].is_numeric}
        own = int(line.number in self._line_numbers) if self.is_common(line) else self._copies[tuple(line.cells)]
        each = {at: self._points(cell, at, own) for at, cell in filled.items() if at not in numbers}
        foreign = {at for at, points in each.items() if points > 0 and self._columns[at].is_foreign(filled[at])}
        words = {filled[at]: each[at] for at in foreign}

        of_words = sum(words.values())
        if len(foreign) > len(words) == 1:  # one word all along the line may be its writer's word for a gap
            of_words /= 2
        others = [points for at, points in each.items() if at not in foreign]
        of_numbers = self._series_points(line, numbers) if numbers else None
        total = self._total(of_words, others, of_numbers)
        if self.rows and 0 not in filled and len(filled) == self.width - 1 and self.has_row_labels:
            begins_an_index = len(self.rows) > 1 and self.rows[0].cells[0] == "0"  # pandas gives it no name
            total = max(total, HEADER if begins_an_index else 0)
        has_values = bool(numbers) or min(others, default=0) < 0
        has_only_names = len(words) > 1 and not (has_values or any(map(_READING.fullmatch, filled.values())))
        return Evidence(
            total, len(words), of_numbers, has_values, has_only_names, 0 in foreign or each.get(0, 0) >= ODD
        )

    def is_note(self, line: Line) -> bool:
        """Such as 'Samples:,20'."""
        is_labelled = line.cells[0].endswith(":") and not any(row.cells[0].endswith(":") for row in self.rows[-1:])
        return is_labelled and line.filled == 2 and any(map(is_number, line.cells))

    def is_common(self, line: Line) -> bool:
        """Whether its copies are rows, and not the headers of files that were joined."""
        if not (copies := self._copies[tuple(line.cells)]):
            return False
        others = copies - (line.number in self._line_numbers)
        pairs = [(cell, column) for cell, column in zip(line.cells, self._columns, strict=True) if cell]
        if 5 * others > len(self.rows) and not any(column.is_foreign(cell) for cell, column in pairs):
            return True
        values = sum(column.points(cell, copies) < 0 for cell, column in pairs)
        return values == self.width if self._is_all_text else others > 0 and 2 * values >= self.width

    def _total(self, of_words: float, others: list[float], of_numbers: int | None) -> float:
        """Rare categories raise a doubt at most, since a header must also name the columns of numbers."""
        if of_words or (of_numbers or 0) >= series.LIKE_NAMES:
            return of_words + sum(others) + (of_numbers or 0)
        if self._is_all_text:  # beside one of the rows' own values, it takes many new words
            total = sum(others) + (of_numbers or 0)
            return min(total, ODD) if _VALUE in others and total < CERTAIN else total
        if of_numbers is None:
            return min(sum(others), ODD)
        values, odd = [points for points in others if points < 0], [points for points in others if points >= ODD]
        return min(of_numbers + sum(values or odd), ODD)

    def _points(self, cell: str, at: int, own: int) -> float:
        column = self._columns[at]
        return _VALUE if cell in self._categories and not column.is_numeric else column.points(cell, own)

    def _series_points(self, line: Line, numbers: dict[int, str]) -> int:
        others = islice((row for row in self.rows if row.cells != line.cells), _COMPARED_ROWS)
        return series.points(list(numbers.values()), [[row.cells[at] for at in numbers] for row in others])


def _certain_rows(lines: list[Line]) -> list[Line]:
    """Without the first, nor the titles, names and units that would outvote the rows of a short file."""
    wordy = next((at for at, line in enumerate(lines) if any(map(is_number, line.cells))), 0)
    if wordy > max(_MOST_WORDY_LINES, len(lines) / 2):  # a table of words, with a number here and there
        wordy = 0
    return lines[max(wordy, 1) :] or lines


def _pattern(word: str) -> str:
    """Ids and dates share theirs."""
    return _DIGITS.sub("0", word)


def _style(word: str) -> tuple[bool, bool]:
    return bool(_DIGITS.search(word)), " " in word
