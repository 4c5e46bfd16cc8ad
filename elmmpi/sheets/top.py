"""Where the rows of a text table begin.

A line is left out only if it cannot be a row. One that may be a damaged row is kept, so that the reader names its
fault, and any other doubt gets a question.
"""

from dataclasses import dataclass

from elmmpi.settings.errors import InputError
from elmmpi.sheets.body import CERTAIN, HEADER, ROW, Body
from elmmpi.sheets.cells import is_number
from elmmpi.sheets.dialect import Line
from elmmpi.sheets.header import Header, find_header
from elmmpi.sheets.start import Start
from elmmpi.sheets.units import are_units, is_rule


@dataclass(frozen=True)
class Top:
    header: Line | None
    names: list[str] | None
    """'' where a column has none."""
    skipped: list[Line]
    rows: list[Line]
    repeated: list[str] | None
    """A later line with these cells is the header again."""


def find_top(start: Start, width: int) -> Top:
    lines, clues = start.lines, start.clues
    body = Body(lines, width, clues.categories, clues.unread_among([""] * width))
    header = None if start.options.header is False else find_header(start, body)
    if not header:
        count = next((at for at, line in enumerate(lines) if not _is_title(line, start, body)), len(lines))
        return Top(None, None, lines[:count], lines[count:], None)
    at = lines.index(header.line)
    repeated = None if body.is_common(header.line) else header.line.cells
    if unread := clues.unread_among(header.names):
        body = Body(lines, width, clues.categories, unread)
    end = at + 1 + _count_units(header, lines[at + 1 :], start, body)
    return Top(header.line, header.names, lines[:at] + lines[at + 1 : end], lines[end:], repeated)


def _is_title(line: Line, start: Start, body: Body) -> bool:
    """Of a table that has no header."""
    if line.is_comment(body.width) or is_rule(line.cells):
        return True
    look = body.look(line)
    if len(line.cells) != body.width:
        return look.points > 0 or look.begins_oddly or line.filled == 1 or not look.has_values or body.is_note(line)
    if start.options.skip_lines is not None:
        return False
    stands_apart = any(start.are_apart(line, row) for row in body.rows[:1])
    is_bare = line.filled < body.filled and bool(line.cells[0]) and not look.has_values
    if body.is_note(line) or (is_bare and (look.begins_oddly or stands_apart)):
        return True
    if is_bare or (look.begins_oddly and stands_apart):
        raise InputError(
            f"{start.place(line)} could be a title or a row. Give --skip-lines {line.number} if it is a title, or "
            f"--skip-lines {line.number - 1} if it is a row."
        )
    return False


def _count_units(header: Header, below: list[Line], start: Start, body: Body) -> int:
    """The lines between the header and the rows."""
    given = start.options.units
    for count, line in enumerate(below):
        if count < (given or 0) or line.is_comment(body.width) or is_rule(line.cells):
            continue
        if given is not None or (is_units := _is_units(line, header, start, body)) is False:
            return count
        if is_units is None:
            as_header = "" if header.mentions else f", or --skip-lines {line.number - 1} if it is the header"
            raise InputError(
                f"{start.place(line)} could be units or a row. Give --units {count + 1} to leave it out, --units "
                f"{count} if it is a row{as_header}."
            )
    return len(below)


def _is_units(line: Line, header: Header, start: Start, body: Body) -> bool | None:
    """Or else a row. None if that cannot be told, or if it may be the true header."""
    look, is_below_a_title = body.look(line), not header.mentions and start.is_like_a_title(header.line, line)
    if line.cells == header.line.cells:
        return False
    if look.has_words and are_units(line.cells):
        return None if is_below_a_title and not any(cell.endswith((")", "]")) for cell in line.cells) else True
    if set(line.cells) <= {"", "-"} or (look.has_words and not look.has_values and len(line.cells) == body.width):
        return None
    # Numbers like names are also how a first row may begin, so they need more to raise a doubt than new words do.
    usual, below_a_title = (CERTAIN, HEADER) if any(map(is_number, line.cells)) else (HEADER, ROW)
    doubtful = below_a_title if is_below_a_title else usual
    return None if look.points > doubtful and len(line.cells) == body.width and body.rows != [line] else False
