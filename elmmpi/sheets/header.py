"""Where the rows of a text table begin, and what stands above them: titles, a header, units.

A line that may be a damaged row is never skipped, so that the reader names its fault.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

from elmmpi.settings.errors import InputError, listing
from elmmpi.sheets.cells import GAPS, POINT, holds_numbers, is_number
from elmmpi.sheets.dialect import Line

_LONG_RUN, _ENOUGH_ROWS = 8, 5
_NO_UNIT = re.compile(r"|-|[(\[].*[)\]]")


@dataclass(frozen=True)
class Top:
    header: Line | None
    skipped: list[Line]
    rows: list[Line]


def find_top(path: str, lines: list[Line], width: int, has_header: bool | None, expected: Collection[str]) -> Top:
    """`expected` are names that the user or an earlier file has given to columns."""
    body = _Body(lines, width)
    start = next((index for index, line in enumerate(lines) if body.is_row(line)), len(lines))
    header = None if has_header is False else _header(path, lines, start, body, bool(has_header), expected)
    below = lines[lines.index(header) + 1 :] if header else lines

    def is_skipped(line: Line) -> bool:
        if line.is_comment(width):
            return True
        if header:
            return body.is_units(line)
        return not (body.is_full(line) or 2 * sum(map(is_number, line.cells)) > max(line.filled, 2))

    rows = below[next((index for index, line in enumerate(below) if not is_skipped(line)), len(below)) :]
    return Top(header, [line for line in lines[: len(lines) - len(rows)] if line is not header], rows)


def column_names(header: Line, width: int) -> list[str]:
    """'' where a column has no name."""
    names = _names(header)
    names = names[1:] if names[0] == "#" and len(names) > width else names
    last_named = max((position for position, name in enumerate(names) if name), default=0)
    return (names + [""] * width)[: max(width, last_named + 1)]


def _header(
    path: str, lines: list[Line], start: int, body: "_Body", is_certain: bool, expected: Collection[str]
) -> Line | None:
    """`start` is the first line that could be a row."""
    wanted = {name.casefold() for name in expected}

    def mentions(line: Line) -> int:
        names = [name.casefold() for name in _names(line) if name]
        is_all_known = len(names) > 1 and len(set(names)) == len(names) == len(wanted) and wanted.issuperset(names)
        return sum(name in wanted and (is_all_known or not is_number(name)) for name in names)

    def promise(line: Line) -> tuple[int, bool, int]:
        return mentions(line), not line.cells[0].startswith("#"), min(sum(map(_is_word, line.cells)), body.width)

    if header := max(filter(body.could_be_a_header, lines[:start]), key=promise, default=None):
        if not (is_certain or mentions(header)) and body.is_partly_a_row(header):
            raise _doubt(path, header)
        return header
    first, rest = next(iter(lines[start:]), None), lines[start + 1 :]
    if first and (is_certain or mentions(first) > max(map(mentions, rest), default=0)):
        return first
    return first if first and body.is_unlike_the_rest(path, first) else None


class _Body:
    """What the rows look like, judged without the first line that could be one."""

    def __init__(self, lines: list[Line], width: int) -> None:
        self.width = width
        full = list(filter(self.is_full, lines))
        self._rows = full[1:] or full
        self._numeric = [at for at in range(width) if holds_numbers([line.cells[at] for line in self._rows])]
        self._textual = sorted(set(range(width)).difference(self._numeric))
        self._filled = max((line.filled for line in self._rows), default=width)

    def is_full(self, line: Line) -> bool:
        return len(line.cells) == self.width and line.filled >= min(self.width, 2)

    def is_row(self, line: Line) -> bool:
        if not self._numeric:
            return self.is_full(line)
        return len(line.cells) == self.width and bool(self._numbers(line)) and not self._words(line)

    def could_be_a_header(self, line: Line) -> bool:
        """A title is not as wide as the rows."""
        is_wide = line.filled >= max(self._filled - 1, min(self._filled, 2))
        return is_wide and (bool(self._words(line)) or len(line.cells) != self.width)

    def is_units(self, line: Line) -> bool:
        """Only numbers have units."""
        others = [line.cells[at] for at in self._textual if at < len(line.cells)]
        has_marks = self._words(line) or set(line.cells) <= {"", "-"}
        is_plain = not any(cell[:1].isdigit() or is_number(cell) for cell in line.cells if not cell.startswith("1/"))
        return bool(has_marks) and is_plain and all(map(_NO_UNIT.fullmatch, others))

    def is_partly_a_row(self, line: Line) -> bool:
        numbers = self._numbers(line)
        has_values = 2 * len(numbers) >= max(len(self._numeric), 1) and not (len(numbers) > 1 and _rise(numbers))
        return has_values or (all(word[0].isdigit() for word in self._words(line)) and self._recurs(line))

    def is_unlike_the_rest(self, path: str, line: Line) -> bool:
        """Whether a line that could be a row is a header. Numbers can be names too: positions, years, wavelengths."""
        rest = [other for other in self._rows if other is not line]
        has_categories = any(2 * len({other.cells[at] for other in rest}) <= len(rest) for at in self._textual)
        is_alone = has_categories and not self._recurs(line)
        if not self._numeric:
            if not has_categories:
                raise _doubt(path, line)
            return is_alone
        if not rest:
            return False
        numbers, others = self._numbers(line), [self._numbers(other) for other in rest]
        if len(numbers) < 2 or not _rise(numbers) or any(map(_is_even_run, others[: 1 + (len(numbers) > 2)])):
            return False
        is_long = len(numbers) >= _LONG_RUN and not any(map(_rise, others))
        stands_out = is_alone or is_long or (len(rest) >= _ENOUGH_ROWS and _stands_out(numbers, others))
        counts = _is_even_run(numbers) and numbers[0] in ("0", "1") and int(numbers[1]) - int(numbers[0]) == 1
        if len(numbers) > 2 and _is_even_run(numbers) and (stands_out or (counts and not line.cells[0])):
            return True
        if (stands_out and (counts or len(numbers) > 2)) or (counts and len(numbers) > 2):
            raise _doubt(path, line)
        return False

    def _numbers(self, line: Line) -> list[str]:
        return [line.cells[at] for at in self._numeric if at < len(line.cells) and is_number(line.cells[at])]

    def _words(self, line: Line) -> list[str]:
        """Where the rows have numbers."""
        return [line.cells[at] for at in self._numeric if at < len(line.cells) and _is_word(line.cells[at])]

    def _recurs(self, line: Line) -> bool:
        """Whether one of its words is a value of that column."""
        words = {at: line.cells[at] for at in self._textual if at < len(line.cells) and line.cells[at]}
        return any(other.cells[at] == words[at] for other in self._rows if other.cells != line.cells for at in words)


def _names(line: Line) -> list[str]:
    """Without the # that NumPy and gnuplot put before a header."""
    first, *rest = line.cells
    return [first.removeprefix("#").strip() or first, *rest]


def _is_word(cell: str) -> bool:
    return cell not in GAPS and not is_number(cell)


def _values(cells: Sequence[str]) -> list[float]:
    return [POINT.number(cell.replace(",", ".")) or 0 for cell in cells]


def _rise(cells: list[str]) -> bool:
    return all(left < right for left, right in pairwise(_values(cells)))


def _is_even_run(cells: list[str]) -> bool:
    """Whole numbers that rise in equal steps."""
    is_whole = all(cell.isascii() and cell.isdigit() for cell in cells)
    return is_whole and _rise(cells) and len({int(right) - int(left) for left, right in pairwise(cells)}) == 1


def _stands_out(cells: list[str], rows: list[list[str]]) -> bool:
    """Whole numbers above rows that all have decimals, or numbers far above all of theirs."""
    if all(map(str.isdigit, cells)) and not any(all(map(str.isdigit, row)) for row in rows):
        return True
    return min(_values(cells)) > 10 * max(max(map(abs, _values(row)), default=0) for row in rows)


def _doubt(path: str, line: Line) -> InputError:
    return InputError(
        f"{path}, line {line.number} ({listing(line.cells, 6)}) could be a header or a row. Say which, with --header "
        "or --no-header."
    )
