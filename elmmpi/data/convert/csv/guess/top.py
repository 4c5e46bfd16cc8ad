"""Where the rows of a text table begin.

A line is left out only if it cannot be a row. One that may be a damaged row is kept, so that the reader names its
fault, and any other doubt gets a question.
"""

import re
from dataclasses import dataclass
from itertools import takewhile

from elmmpi.base.errors import InputError
from elmmpi.data.cells import is_number
from elmmpi.data.convert.csv.guess import series
from elmmpi.data.convert.csv.guess.body import HEADER, ROW, Body, Evidence
from elmmpi.data.convert.csv.guess.header import Header, are_units, find_header, is_rule
from elmmpi.data.convert.csv.guess.sample import Sample
from elmmpi.data.convert.csv.lines import Line

_MOST_OFFERS = 3


@dataclass(frozen=True)
class Top:
    header: Line | None
    names: list[str] | None
    """'' where a column has none."""
    skipped: list[Line]
    rows: list[Line]
    repeated: tuple[str, ...]
    """A later line with these cells is the header again."""


def find_top(sample: Sample, width: int) -> Top:
    lines, clues = sample.lines, sample.clues
    by_position = clues.unread_among([""] * width)
    body = Body(lines, width, clues.categories, by_position)
    header = None if sample.options.header is False else find_header(sample, body)
    if not header and sample.options.units:
        raise InputError(f"{sample.path} has no header for --units to count from. Give --header, or use --skip-lines.")
    if not header:
        count = next((at for at, line in enumerate(lines) if not _is_title(line, sample, body)), len(lines))
        return Top(None, None, lines[:count], lines[count:], ())
    at = lines.index(header.line)
    repeated = () if body.is_common(header.line) else tuple(header.line.cells)
    if (unread := clues.unread_among(header.names)) and unread != by_position:
        body = Body(lines, width, clues.categories, unread)
    end = at + 1 + _count_units(header, lines[at + 1 :], sample, body)
    return Top(header.line, header.names, lines[:at] + lines[at + 1 : end], lines[end:], repeated)


def _is_title(line: Line, sample: Sample, body: Body) -> bool:
    """Of a table that has no header."""
    if line.is_comment(body.width) or is_rule(line.cells):
        return True
    look, stands_apart = body.look(line), any(sample.are_apart(line, row) for row in body.rows[:1])
    if len(line.cells) != body.width:
        is_odd = look.begins_oddly and (bool(look.words) or stands_apart or 2 * len(line.cells) <= body.width)
        is_wordy = bool(look.words) and look.points > 0
        return is_odd or is_wordy or line.filled == 1 or not look.has_values or body.is_note(line)
    if sample.options.skip_lines is not None:
        return False
    is_bare = line.filled < body.filled and (line.extent == 1 or look.words > 0) and not look.has_values
    if body.is_note(line) or (is_bare and (look.begins_oddly or stands_apart)):
        return True
    if is_bare or (look.begins_oddly and stands_apart):
        raise InputError(
            f"{sample.place(line)} could be a title or a row. Give --skip-lines {line.number} if it is a title, or "
            f"--skip-lines {line.number - 1} if it is a row."
        )
    return False


def _count_units(header: Header, below: list[Line], sample: Sample, body: Body) -> int:
    """The lines between the header and the rows."""
    given = sample.options.units
    is_settled = bool(header.mentions) or sample.options.skip_lines is not None
    for count, line in enumerate(below):
        if count < (given or 0) or line.is_comment(body.width) or is_rule(line.cells):
            continue
        if given is not None or line.cells == header.line.cells:
            return count
        look = body.look(line)
        is_below_a_title = not is_settled and sample.is_like_a_title(header.line, line)
        is_units = bool(look.words) and are_units(line.cells)
        if is_units or look.has_only_names:  # no row, but perhaps the true header
            is_plain = is_units and (not is_below_a_title or any(cell.endswith((")", "]")) for cell in line.cells))
            if not (is_plain or is_settled or len(line.cells) != body.width):
                raise _which_header(header, below, count, sample, body)
        elif len(line.cells) == body.width and (
            (count and _names_an_index(line, look)) or _may_be_no_row(line, look, header, is_below_a_title, body)
        ):
            as_header = "" if header.mentions else f", or --skip-lines {line.number - 1} if it is the header"
            raise InputError(
                f"{sample.place(line)} could be units or a row. Give --units {count + 1} to leave it out, --units "
                f"{count} if it is a row{as_header}."
            )
        else:
            return count
    return len(below)


def _may_be_no_row(line: Line, look: Evidence, header: Header, is_below_a_title: bool, body: Body) -> bool:
    if set(line.cells) <= {"", "-"} or (look.words and not look.has_values):
        return True
    if look.of_numbers is not None:  # a first row often has round numbers, so it takes another sign
        begins_oddly = look.begins_oddly or bool(header.line.cells[0] and not line.cells[0])
        has_sign = begins_oddly or (is_below_a_title and not header.line.is_marked)
        return look.of_numbers >= (series.IN_DOUBT if has_sign else series.NAMES)
    if body.rows == [line]:
        return False
    return look.points > ROW if is_below_a_title else look.points >= HEADER and not look.has_values


def _names_an_index(line: Line, look: Evidence) -> bool:
    """As pandas does below a header of several levels."""
    return line.extent == 1 and len(line.cells) > 2 and look.begins_oddly


def _which_header(header: Header, below: list[Line], count: int, sample: Sample, body: Body) -> InputError:
    """It may also be one of the last lines of words above the rows."""

    def is_wordy(line: Line) -> bool:
        return bool((look := body.look(line)).words) or _names_an_index(line, look)

    wordy = list(takewhile(is_wordy, below[count:]))
    others = [line for line in wordy if len(line.cells) == body.width and body.look(line).has_only_names]
    others = others[-_MOST_OFFERS:] or wordy[:1]
    lines = "".join(f" or line {line.number} ({line.excerpt})" for line in others)
    options = "".join(f", or --skip-lines {line.number - 1} for line {line.number}" for line in others)
    return InputError(
        f"{sample.place(header.line)}{lines} could be the header. Give --units {count + len(wordy)} for line "
        f"{header.line.number}{options}."
    )


def require_no_bare_decimal_commas(path: str, top: Top, rows: list[list[str]], text: str) -> None:
    """They split each number in two, so the header comes out narrower than the rows and passes for a title."""
    line = top.header or next(reversed(top.skipped), None)
    if not line or not rows or '"' in text or re.search(r"\d ?, [-\d]", text) or line.is_marked:
        return
    filled = max(sum(map(bool, row)) for row in rows)
    could_be_split = not any("." in cell for row in rows for cell in row) and all(
        is_number(row[0]) and any(map(str.isdigit, row[1:])) for row in rows
    )
    if filled / 2 <= len(line.cells) < filled and could_be_split:
        raise InputError(
            f"{path}, line {line.number} has fewer cells than the rows. If their commas are also decimal marks, save "
            "it with semicolons. If they are not, give --decimal ."
        )
