"""What the rows of a text table look like, and how a line above them compares.

Evidence is counted in points, the powers of ten by which a line is likelier to be a header than a row.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from math import log10
from statistics import median_low

from elmmpi.sheets import series
from elmmpi.sheets.cells import GAPS, holds_numbers, is_number
from elmmpi.sheets.dialect import Line

ROW, ODD, HEADER, CERTAIN = -0.75, 1, 1.5, 3
"""Between ROW and HEADER a line is in doubt. A single cell is ODD if fewer than one row in ten has its like."""
_VALUE, _GAP, _LETTER, _TYPO, _WORD = -1.5, -1.5, -0.5, 0.75, 2
_DIGITS = re.compile(r"\d+")


@dataclass(frozen=True)
class Look:
    points: float
    has_words: bool
    """New ones where the rows have numbers, so that it cannot be read as one of them."""
    has_values: bool
    """Numbers where the rows have them, or their categories, ids or marks for a gap."""
    begins_oddly: bool


class _Column:
    def __init__(self, cells: list[str], is_numeric: bool) -> None:
        self._rows, self.is_numeric, self._counts = len(cells), is_numeric, Counter(cells)
        words = [] if is_numeric else cells
        self._patterns, self._styles = Counter(map(_pattern, words)), Counter(map(_style, words))
        self._unique = sum(self._counts[word] == 1 for word in words)

    def points(self, word: str, own: int) -> float:
        """`own` of the rows are the line itself, or copies of it."""
        rows = self._rows - own
        if self._counts[word] > own:
            return _VALUE if len(word) > 1 else _LETTER
        if self.is_numeric or not rows:
            return _TYPO if word[0].isdigit() else _WORD
        if _DIGITS.search(word) and 2 * (self._patterns[_pattern(word)] - own) > rows:
            return _VALUE
        alike = min(self._unique - (own == 1), self._styles[_style(word)] - own)
        return -log10((alike + 1) / (rows + 2))


class Body:
    def __init__(self, lines: list[Line], width: int, categories: Collection[str], unread: Collection[int]) -> None:
        """`categories` are those of an earlier table. The `unread` columns may hold words among their numbers."""
        self.width, self._categories = width, categories
        self.rows = _surely_rows([line for line in lines if len(line.cells) == width and line.filled >= min(width, 2)])
        cells = [[row.cells[at] for row in self.rows] for at in range(width)]
        numeric = {at for at in range(width) if holds_numbers(cells[at])}
        numeric = numeric.difference(unread) or numeric
        self._columns = [_Column(cells[at], at in numeric) for at in range(width)]
        self._copies, self._is_all_text = Counter(tuple(row.cells) for row in self.rows), not numeric
        self._numbers = {row.number for row in self.rows}
        self.filled = median_low([row.filled for row in self.rows] or [width])
        """The cells that a row usually has."""
        self.extent = max((row.extent for row in self.rows), default=width)
        """The width without empty last columns."""

    def look(self, line: Line, cells: Sequence[str] | None = None) -> Look:
        """At a line, or at other `cells` that it stands for."""
        own = int(line.number in self._numbers) if self.is_common(line) else self._copies[tuple(line.cells)]
        numbers, words, others = dict[int, str](), dict[int, float](), dict[int, float]()
        for at, (cell, column) in enumerate(zip(cells or line.cells, self._columns, strict=False)):
            if column.is_numeric and is_number(cell):
                numbers[at] = cell
            elif column.is_numeric and cell and cell in GAPS:
                others[at] = _GAP
            elif cell:
                points = _VALUE if cell in self._categories and not column.is_numeric else column.points(cell, own)
                (words if column.is_numeric and points > 0 else others)[at] = points
        distinct = {(cells or line.cells)[at]: points for at, points in words.items()}
        # One word all along the line may be its writer's word for a gap.
        total = sum(others.values()) + sum(distinct.values()) / (2 if len(words) > len(distinct) == 1 else 1)
        if numbers:
            rows = [[row.cells[at] for at in numbers] for row in self.rows if row.cells != line.cells]
            # A rare category does not make names of the numbers beside it.
            total = (total if words else min(total, 0)) + series.points(list(numbers.values()), rows)
        has_values = bool(numbers) or min(others.values(), default=0) < 0
        return Look(total, bool(words), has_values, 0 in words or others.get(0, 0) >= ODD)

    def is_note(self, line: Line) -> bool:
        """Such as 'Samples:,20'."""
        is_labelled = line.cells[0].endswith(":") and not any(row.cells[0].endswith(":") for row in self.rows[-1:])
        return is_labelled and line.filled == 2 and any(map(is_number, line.cells))

    def is_common(self, line: Line) -> bool:
        """Whether its copies are rows, and not the headers of files that were joined."""
        if not (copies := self._copies[tuple(line.cells)]):
            return False
        others = copies - (line.number in self._numbers)
        are_values = [
            bool(cell) and one.points(cell, copies) < 0 for cell, one in zip(line.cells, self._columns, strict=True)
        ]
        if self._is_all_text:
            return all(are_values) or 5 * others > len(self.rows)
        return others > 0 and 2 * sum(are_values) >= self.width


def _surely_rows(lines: list[Line]) -> list[Line]:
    """Without the first, nor the titles, names and units that would outvote the rows of a short file."""
    wordy = next((at for at, line in enumerate(lines) if any(map(is_number, line.cells))), len(lines))
    return lines[max(wordy, 1) if wordy <= max(2, len(lines) / 2) and wordy < len(lines) else 1 :] or lines


def _pattern(word: str) -> str:
    """Ids and dates share theirs."""
    return _DIGITS.sub("0", word)


def _style(word: str) -> tuple[bool, bool]:
    return bool(_DIGITS.search(word)), " " in word
