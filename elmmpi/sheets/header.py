"""Where the rows of a text table begin, and what stands above them: titles, a header, units.

A line that may be a damaged row is never skipped, so that the reader names its fault.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from elmmpi.settings.errors import InputError, listing
from elmmpi.sheets.body import Body
from elmmpi.sheets.cells import is_number, is_word
from elmmpi.sheets.dialect import Line


@dataclass(frozen=True)
class Clues:
    """What the user or an earlier table says about a file."""

    has_header: bool | None
    names: Collection[str]
    categories: Collection[str]
    inputs: int
    """How many of the names a header has at least, if it has only known ones."""
    unread: Collection[str]
    """The names or positions of columns that are not read as numbers."""

    def unread_among(self, names: Sequence[str]) -> set[int]:
        words = {word.casefold() for word in self.unread}
        return {at for at, name in enumerate(names) if words & {name.casefold(), str(at), str(at - len(names))}}


@dataclass(frozen=True)
class Top:
    header: Line | None
    names: list[str] | None
    """'' where a column has none."""
    skipped: list[Line]
    rows: list[Line]
    repeated: list[str] | None
    """A later line with these cells is the header again."""


def find_top(path: str, lines: list[Line], width: int, separator: str, clues: Clues) -> Top:
    body = Body(lines, width, clues.categories, clues.unread_among([""] * width))
    header = None if clues.has_header is False else _Search(path, lines, body, separator, clues).header()
    names = _names(header, width) if header else None
    if header and names and len(header.cells) < body.extent:
        names = ["", *names[:-1]]
    below = lines[lines.index(header) + 1 :] if header else lines

    def is_skipped(line: Line) -> bool:
        if line.is_comment(width):
            return True
        if names:
            return body.is_units(line, clues.unread_among(names))
        is_mostly_numbers = 2 * sum(map(is_number, line.cells)) > max(line.filled, 2)
        return body.is_note(line) or not (body.is_full(line) or body.is_row(line) or is_mostly_numbers)

    rows = below[_first(below, lambda line: not is_skipped(line)) :]
    skipped = [line for line in lines[: len(lines) - len(rows)] if line is not header]
    return Top(header, names, skipped, rows, header.cells if header and not body.is_common(header) else None)


class _Search:
    def __init__(self, path: str, lines: list[Line], body: Body, separator: str, clues: Clues) -> None:
        self._path, self._lines, self._body, self._separator = path, lines, body, separator
        self._inputs = clues.inputs
        self._is_certain, self._wanted = bool(clues.has_header), {name.casefold() for name in clues.names}

    def header(self) -> Line | None:
        lines, body = self._lines, self._body
        start = _first(lines, body.is_row)
        notes = lines[start : _first(lines, body.is_complete_row)]
        above = [*filter(body.could_be_a_header, lines[:start])]
        above += [line for line in notes if body.names_all_numbers(line) and all(line.cells != o.cells for o in above)]
        if line := self._best(above):
            if not self._is_called_for(line) and body.is_partly_a_row(line):
                raise self._doubt(line)
            return line
        if start == len(lines):
            return None
        first = lines[start]
        if self._is_certain or self._mentions(first) > max(map(self._mentions, lines[start + 1 :]), default=0):
            return first
        if (is_header := body.is_unlike_the_rest(first)) is None or (not is_header and self._mentions(first)):
            raise self._doubt(first)
        return first if is_header else None

    def _best(self, candidates: list[Line]) -> Line | None:
        """Of equals, the first after the last blank line: titles stand apart, and units follow the names."""
        width, numbers = self._body.width, [0, *(line.number for line in self._lines)]
        paragraphs = dict(zip(numbers[1:], accumulate(b > a + 1 for a, b in pairwise(numbers)), strict=True))

        def promise(line: Line) -> tuple[int, ...]:
            words = min(sum(map(is_word, line.cells)), width)
            return self._mentions(line), self._fits(line), line.cells[0][:1] != "#", words, paragraphs[line.number]

        line = max(candidates, key=promise, default=None)
        if not line or self._fits(line):
            return line
        if len(line.cells) > width:  # the rows may lack their last cells, unless it is plainly a phrase
            is_phrase = self._separator == " " or line.cells[0].startswith("#")
            return None if is_phrase and not self._is_called_for(line) else line
        if self._is_called_for(line):
            raise InputError(
                f"{self._path}, line {line.number} has {len(line.cells)} names for {self._body.extent} columns. Add "
                "the one that is missing. If the rows' commas are also decimal marks, save it with semicolons."
            )
        return None

    def _fits(self, line: Line) -> bool:
        """R gives no name to its column of row labels."""
        body = self._body
        if len(line.cells) >= body.extent:
            return len(_names(line, body.width)) == body.width
        rows = [row for row in self._lines if row.number > line.number and len(row.cells) == body.width]
        labels = [row.cells[0] for row in rows]
        are_labels = all(is_word(row.cells[0]) or (row.is_quoted and row.cells[0].isdigit()) for row in rows)
        are_labels = are_labels or labels == [str(place + 1) for place in range(len(rows))]
        is_one_short = len(line.cells) == body.extent - 1 and not line.cells[0].startswith("#")
        return is_one_short and are_labels and len(set(labels)) == len(labels)

    def _is_called_for(self, line: Line) -> bool:
        return self._is_certain or self._mentions(line) > 0

    def _mentions(self, line: Line) -> int:
        names, wanted = [name.casefold() for name in _names(line, self._body.width) if name], self._wanted
        is_all_known = len(set(names)) == len(names) >= max(self._inputs, 2) and wanted.issuperset(names)
        return sum(name in wanted and (is_all_known or not is_number(name)) for name in names)

    def _doubt(self, line: Line) -> InputError:
        return InputError(
            f"{self._path}, line {line.number} ({listing(line.cells, 6)}) could be a header or a row. Say which, with "
            "--header or --no-header."
        )


def _names(line: Line, width: int) -> list[str]:
    """At least `width`, and without the mark that NumPy, gnuplot or MATLAB puts before a header."""
    first, *rest = line.cells[: line.extent]
    names = rest if first in ("#", "%") and len(rest) >= width else [first.removeprefix("#").strip() or first, *rest]
    return names + [""] * (width - len(names))


def _first(lines: list[Line], test: Callable[[Line], bool]) -> int:
    return next((index for index, line in enumerate(lines) if test(line)), len(lines))
