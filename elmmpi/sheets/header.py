"""Where the rows of a text table begin, and what stands above them: titles, a header, units."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

from elmmpi.settings.errors import InputError
from elmmpi.sheets.cells import GAPS, POINT, holds_numbers, is_number
from elmmpi.sheets.dialect import Line

_LONG_COUNT = 8


@dataclass(frozen=True)
class Top:
    header: Line | None
    skipped: list[Line]
    rows: list[Line]


def find_top(path: str, lines: list[Line], width: int, has_header: bool | None, expected: Collection[str]) -> Top:
    """`expected` are names that the user or an earlier file has given to columns.

    A line that may be a damaged row is never skipped: the reader names its fault.
    """
    body, wanted = _Body(lines, width), {name.casefold() for name in expected if not is_number(name)}

    def mentions(line: Line) -> int:
        return sum(cell.casefold() in wanted for cell in _names(line))

    start = next((index for index, line in enumerate(lines) if body.is_row(line)), len(lines))
    wide = [line for line in lines[:start] if body.is_wide(line)]
    header = max(wide, key=lambda line: (mentions(line), sum(map(_is_word, line.cells))), default=None)
    if has_header is False:
        header = None
    elif header:
        if not (has_header or mentions(header)) and body.is_partly_a_row(header):
            raise _doubt(path, header)
    elif rows := lines[start:]:
        is_named = mentions(rows[0]) > max(map(mentions, rows[1:]), default=0)
        if has_header or is_named or body.is_unlike_the_rest(path, rows[0]):
            header, start = rows[0], start + 1

    def is_damaged(line: Line) -> bool:
        if line.cells[0].startswith("#") or (header and line.number <= header.number):
            return False
        if header:
            return not body.is_units(line)
        return line in wide or 2 * sum(map(is_number, line.cells)) > max(line.filled, 2)

    start = next((index for index, line in enumerate(lines[:start]) if is_damaged(line)), start)
    return Top(header, [line for line in lines[:start] if line is not header], lines[start:])


def column_names(header: Line, rows: Sequence[Line], width: int) -> list[str]:
    """'' where a column has no name."""
    names = _names(header)
    if names[0] == "#" and len(names) > width:
        names = names[1:]
    labels = [line.cells[0] for line in rows]
    if len(names) == width - 1 and any(line.cells[-1] for line in rows) and len(set(labels)) == len(labels):
        names = ["", *names]  # R leaves the row labels without a name
    last_named = max((position for position, name in enumerate(names) if name), default=0)
    return (names + [""] * width)[: max(width, last_named + 1)]


class _Body:
    """What the rows look like, judged without the first line that could be one."""

    def __init__(self, lines: list[Line], width: int) -> None:
        full = [line for line in lines if len(line.cells) == width and line.filled >= min(width, 2)]
        self._rows, self._width = full[1:] or full, width
        self._numeric = [at for at in range(width) if holds_numbers([line.cells[at] for line in self._rows])]
        self._filled = max((line.filled for line in self._rows), default=width)

    def is_row(self, line: Line) -> bool:
        if len(line.cells) != self._width:
            return False
        if not self._numeric:
            return line.filled >= min(self._width, 2)
        return bool(self._numbers(line)) and not any(_is_word(line.cells[at]) for at in self._numeric)

    def is_wide(self, line: Line) -> bool:
        """As a header is, and a title is not."""
        return line.filled >= max(self._filled - 1, min(self._filled, 2))

    def is_units(self, line: Line) -> bool:
        has_words = any(_is_word(line.cells[at]) for at in self._numeric if at < len(line.cells))
        is_dashes = set(line.cells) <= {"", "-"}
        return is_dashes or (has_words and not any(map(is_number, line.cells)) and not self._recurs(line))

    def is_partly_a_row(self, line: Line) -> bool:
        numbers = self._numbers(line)
        has_values = 2 * len(numbers) >= max(len(self._numeric), 1) and not (len(numbers) > 1 and _rise(numbers))
        is_misspelt = all(line.cells[at][:1].isdigit() for at in self._numeric if at < len(line.cells))
        return has_values or (is_misspelt and self._recurs(line))

    def is_unlike_the_rest(self, path: str, line: Line) -> bool:
        """Whether a line that could be a row is a header. Numbers can be names too: positions, years, wavelengths."""
        rest = [other for other in self._rows if other is not line]
        has_categories = any(2 * len({other.cells[at] for other in rest}) <= len(rest) for at in self._textual)
        is_alone = has_categories and not self._recurs(line)
        if not self._numeric:
            if not has_categories:
                raise _doubt(path, line)
            return is_alone
        numbers = self._numbers(line)
        counts = any(numbers == [str(start + step) for step in range(len(numbers))] for start in (0, 1))
        if len(numbers) < 3 or not _rise(numbers) or any(_rise(self._numbers(other)) for other in rest):
            return False
        if counts and (is_alone or len(numbers) >= _LONG_COUNT):
            return True
        if counts or is_alone or len(numbers) >= _LONG_COUNT:
            raise _doubt(path, line)
        return False

    @property
    def _textual(self) -> set[int]:
        return set(range(self._width)).difference(self._numeric)

    def _numbers(self, line: Line) -> list[str]:
        return [line.cells[at] for at in self._numeric if at < len(line.cells) and is_number(line.cells[at])]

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


def _rise(cells: list[str]) -> bool:
    values = [POINT.number(cell.replace(",", ".")) or 0 for cell in cells]
    return all(left < right for left, right in pairwise(values))


def _doubt(path: str, line: Line) -> InputError:
    return InputError(
        f"{path}, line {line.number} ({', '.join(line.cells[:6])}{', …' * (len(line.cells) > 6)}) could be a header "
        "or a row. Say which, with --header or --no-header."
    )
