"""What the rows of a text table look like, and how a line above them compares."""

import re
from collections.abc import Collection
from statistics import median_low

from elmmpi.sheets import series
from elmmpi.sheets.cells import holds_numbers, is_number, is_word
from elmmpi.sheets.dialect import Line

_DIGITS = re.compile(r"\d+")
_NO_UNIT = re.compile(r"[-:=]*|[(\[].*[)\]]")


class Body:
    """Judged without the first line that could be a row."""

    def __init__(self, lines: list[Line], width: int, categories: Collection[str], unread: Collection[int]) -> None:
        """`categories` are those of an earlier table. The `unread` columns may hold words among their numbers."""
        self.width, self._categories = width, categories
        full = list(filter(self.is_full, lines))
        self._rows = full[1:] or full
        numeric = [at for at in range(width) if holds_numbers([line.cells[at] for line in self._rows])]
        self._numeric = [at for at in numeric if at not in unread] or numeric
        self._textual = sorted(set(range(width)).difference(self._numeric))
        self._usually_filled = median_low([line.filled for line in self._rows] or [width])
        self._usual_extent = median_low([line.extent for line in self._rows] or [width])
        self.extent = max((line.extent for line in self._rows), default=width)
        """The width without empty last columns."""

    def is_full(self, line: Line) -> bool:
        return len(line.cells) == self.width and line.filled >= min(self.width, 2)

    def is_row(self, line: Line) -> bool:
        """Whether it could be one, with gaps."""
        if len(line.cells) != self.width or self._words(line) or self.is_note(line):
            return False
        is_an_id = any(_DIGITS.sub("0", line.cells[0]) == _DIGITS.sub("0", row.cells[0]) for row in self._rows[-1:])
        if self._numbers(line) or self._recurs(line) or (is_an_id and _DIGITS.search(line.cells[0])):
            return True
        if not self._rows:
            return any(map(is_number, line.cells))
        return not self._numeric and self.is_full(line) and line.extent >= self._usual_extent

    def is_complete_row(self, line: Line) -> bool:
        return self.is_row(line) and line.filled >= self._usually_filled

    def is_note(self, line: Line) -> bool:
        """Such as 'Samples:,20'."""
        is_labelled = line.cells[0].endswith(":") and not any(row.cells[0].endswith(":") for row in self._rows[-1:])
        return is_labelled and line.filled == 2 and any(map(is_number, line.cells))

    def could_be_a_header(self, line: Line) -> bool:
        """A title is not as wide as the rows."""
        is_wide = line.filled >= max(self._usually_filled - 1, min(self._usually_filled, 2))
        return is_wide and not self.is_note(line) and (bool(self._words(line)) or len(line.cells) != self.width)

    def names_all_numbers(self, line: Line) -> bool:
        return len(self._words(line)) == len(self._numeric) > 0

    def is_units(self, line: Line, unread: Collection[int]) -> bool:
        """Or a rule under the header. Only columns that are read as numbers have units."""
        others = [line.cells[at] for at in (*self._textual, *unread) if at < len(line.cells)]
        has_marks = self._words(line) or all(re.fullmatch("[-:=]*", cell) for cell in line.cells)
        is_plain = not any(re.match(r"(?!1/)\d", cell) or is_number(cell) for cell in line.cells)
        return bool(has_marks) and is_plain and all(map(_NO_UNIT.fullmatch, others))

    def is_partly_a_row(self, line: Line) -> bool:
        numbers = self._numbers(line)
        has_values = 2 * len(numbers) >= max(len(self._numeric), 1) and not series.direction(numbers)
        is_damaged = bool(numbers) or all(word[0].isdigit() for word in self._words(line))
        return has_values or sum(self._recurs(line, [at]) for at in self._textual) >= (1 if is_damaged else 2)

    def is_unlike_the_rest(self, line: Line) -> bool | None:
        """Whether a line that could be a row is a header, or None if that cannot be told."""
        rest = [other for other in self._rows if other is not line]
        categorical = [at for at in self._textual if 2 * len({other.cells[at] for other in rest}) <= len(rest)]
        if self._numeric:
            is_alone = any(line.cells[at] for at in categorical) and not self._recurs(line)
            return bool(rest) and series.are_names(self._numbers(line), list(map(self._numbers, rest)), is_alone)
        if self.is_common(line) or any(
            cell in self._categories or (is_number(cell) and not rest) for cell in line.cells if cell
        ):
            return False
        recurring = sum(self._recurs(line, [at]) for at in categorical)
        return None if 2 * recurring == len(categorical) else 2 * recurring < len(categorical)

    def is_common(self, line: Line) -> bool:
        """Whether lines like it are rows of a table of words, and not the headers of files that were joined."""
        twins = sum(row.cells == line.cells for row in self._rows if row is not line)
        has_values = all(self._recurs(line, [at]) for at in range(self.width))
        return not self._numeric and (has_values or 5 * twins > len(self._rows))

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
