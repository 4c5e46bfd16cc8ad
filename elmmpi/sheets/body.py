"""What the rows of a text table look like, and how a line above them compares."""

import re
from collections.abc import Collection
from statistics import median_low

from elmmpi.sheets import series
from elmmpi.sheets.cells import holds_numbers, is_number, is_word
from elmmpi.sheets.dialect import Line

_NO_UNIT = re.compile(r"[-:=]*|[(\[].*[)\]]")


class Body:
    """Judged without the first line that could be a row. `categories` are those of an earlier table."""

    def __init__(self, lines: list[Line], width: int, categories: Collection[str]) -> None:
        self.width, self._categories = width, categories
        full = list(filter(self.is_full, lines))
        self._rows = full[1:] or full
        self._numeric = [at for at in range(width) if holds_numbers([line.cells[at] for line in self._rows])]
        self._textual = sorted(set(range(width)).difference(self._numeric))
        filled = [line.filled for line in self._rows] or [width]
        self._most_filled, self._usually_filled = max(filled), median_low(filled)
        self.extent = max((line.extent for line in self._rows), default=width)
        """The width without empty last columns."""

    def is_full(self, line: Line) -> bool:
        return len(line.cells) == self.width and line.filled >= min(self.width, 2)

    def is_row(self, line: Line) -> bool:
        """Whether it could be one, with gaps."""
        if len(line.cells) != self.width or self._words(line) or self.is_note(line):
            return False
        if self._numbers(line) or self._recurs(line):
            return True
        return not self._numeric and self.is_full(line) and line.extent >= self.extent

    def is_complete_row(self, line: Line) -> bool:
        return self.is_row(line) and line.filled >= self._usually_filled

    def is_note(self, line: Line) -> bool:
        """Such as 'Samples:,20'."""
        is_labelled = line.cells[0].endswith(":") and not any(row.cells[0].endswith(":") for row in self._rows[-1:])
        return is_labelled and any(map(is_number, line.cells))

    def could_be_a_header(self, line: Line) -> bool:
        """A title is not as wide as the rows."""
        is_wide = line.filled >= max(self._most_filled - 1, min(self._most_filled, 2))
        return is_wide and not self.is_note(line) and (bool(self._words(line)) or len(line.cells) != self.width)

    def names_all_numbers(self, line: Line) -> bool:
        return len(self._words(line)) == len(self._numeric) > 0

    def is_units(self, line: Line) -> bool:
        """Or a rule under the header. Only numbers have units."""
        others = [line.cells[at] for at in self._textual if at < len(line.cells)]
        has_marks = self._words(line) or all(re.fullmatch("[-:=]*", cell) for cell in line.cells)
        is_plain = not any(re.match(r"(?!1/)\d", cell) or is_number(cell) for cell in line.cells)
        return bool(has_marks) and is_plain and all(map(_NO_UNIT.fullmatch, others))

    def is_partly_a_row(self, line: Line) -> bool:
        numbers = self._numbers(line)
        has_values = 2 * len(numbers) >= max(len(self._numeric), 1) and not series.direction(numbers)
        return has_values or (all(word[0].isdigit() for word in self._words(line)) and self._recurs(line))

    def is_unlike_the_rest(self, line: Line) -> bool | None:
        """Whether a line that could be a row is a header, or None if that cannot be told."""
        rest = [other for other in self._rows if other is not line]
        categorical = [at for at in self._textual if 2 * len({other.cells[at] for other in rest}) <= len(rest)]
        if self._numeric:
            is_alone = any(line.cells[at] for at in categorical) and not self._recurs(line)
            return bool(rest) and series.are_names(self._numbers(line), list(map(self._numbers, rest)), is_alone)
        if any(cell in self._categories for cell in line.cells if cell):
            return False
        recurring = sum(self._recurs(line, [at]) for at in categorical)
        return None if 2 * recurring == len(categorical) else 2 * recurring < len(categorical)

    def _numbers(self, line: Line) -> list[str]:
        return [line.cells[at] for at in self._numeric if at < len(line.cells) and is_number(line.cells[at])]

    def _words(self, line: Line) -> list[str]:
        """Where the rows have numbers."""
        return [line.cells[at] for at in self._numeric if at < len(line.cells) and is_word(line.cells[at])]

    def _recurs(self, line: Line, columns: list[int] | None = None) -> bool:
        """Whether one of its words is a value of that column."""
        words = {at: line.cells[at] for at in columns or self._textual if at < len(line.cells) and line.cells[at]}
        others = (other for other in self._rows if other.cells != line.cells)
        is_known = any(word in self._categories for word in words.values())
        return is_known or any(other.cells[at] == words[at] for other in others for at in words)
