"""Splitting text into lines of cells."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass

from elmmpi.base.errors import InputError
from elmmpi.base.wording import listing
from elmmpi.data.cells import is_number

_FORCED_TEXT = re.compile(r'="(.*)"')
NO_BREAK_SPACES = "\u00a0\u2007\u202f"
csv.field_size_limit(2**26)


@dataclass(frozen=True)
class Line:
    number: int
    cells: list[str]
    text: str
    """As it is written, up to the first line end."""
    is_multiline: bool
    """A quoted cell runs on over more lines."""

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def extent(self) -> int:
        """Its cells up to the last that is filled."""
        return next(at for at in range(len(self.cells), 0, -1) if self.cells[at - 1])

    @property
    def excerpt(self) -> str:
        return listing([cell[:30] for cell in self.cells[: self.extent]], 6)

    @property
    def is_marked(self) -> bool:
        """As a comment, though a header or an id may be so too."""
        return self.cells[0].startswith(("#", "```")) or self.text.startswith("% ") or self.text.strip() == "%"

    def is_comment(self, width: int) -> bool:
        """Or Markdown's fence. A whole row may begin with # too, as an id."""
        is_phrase = self.cells[0] in ("#", "%") and (self.text[1:2] == " " or not any(map(is_number, self.cells)))
        return self.is_marked and (len(self.cells) != width or self.filled == 1 or is_phrase)


def split(text: str, separator: str, path: str, first_line: int = 1, strict: bool = False) -> Iterator[Line]:
    """The lines that are not blank, with the padding taken off their cells."""
    text = single_spaced(text.encode()).decode() if separator == " " else text
    rows = text.split("\n")
    ended = (f"{row}\n" for row in _unpadded_quotes(text, separator).split("\n"))
    reader, done = csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=strict), 0
    try:
        for cells in reader:
            is_multiline = reader.line_num > done + 1
            if strict and is_multiline and _are_rows(rows[done : reader.line_num], separator, len(cells)):
                raise csv.Error(f"it would join this row and those up to line {first_line + reader.line_num - 1}")
            if any(cells := [_bare(cell) for cell in cells]):
                yield Line(first_line + done, cells, rows[done], is_multiline)
            done = reader.line_num
    except csv.Error as error:
        raise InputError(f"{path}, line {first_line + done}: a quote is not closed, or is stray ({error}).") from None


def single_spaced(block: bytes) -> bytes:
    """With one space for each run of blanks between cells."""
    return b"\n".join([b" ".join(line.split()) for line in block.split(b"\n")])


def _unpadded_quotes(text: str, separator: str) -> str:
    """Behind a no-break space, the csv module would take a cell's quotes for a part of it."""
    if '"' not in text or not any(space in text for space in NO_BREAK_SPACES):
        return text
    # Every quoted cell is matched whole, so that nothing inside one is taken for the start of another.
    return re.sub(rf'(?<![^\n{re.escape(separator)}])[ {NO_BREAK_SPACES}]*+("(?:[^"]|"")*+")', r"\1", text)


def _are_rows(lines: list[str], separator: str, width: int) -> bool:
    """Whether the first and the last line of a quoted cell are whole rows, as where a quote stands for ditto."""
    first, last = ([cell.strip() for cell in line.split(separator)] for line in (lines[0], lines[-1]))
    if not len(first) == len(last) >= width or list(map(is_number, first)) != list(map(is_number, last)):
        return False
    return any(map(is_number, first)) or ('"' in first and '"' in last)


def _bare(cell: str) -> str:
    cell = cell.strip().lstrip("\ufeff")
    return forced[1] if cell.startswith('="') and (forced := _FORCED_TEXT.fullmatch(cell)) else cell
