"""Which line of a text table is its header, among titles, notes, units and the first rows."""

from collections.abc import Iterator
from dataclasses import dataclass

from elmmpi.settings.errors import InputError
from elmmpi.sheets.body import CERTAIN, HEADER, ROW, Body, Look
from elmmpi.sheets.cells import is_word
from elmmpi.sheets.dialect import Line
from elmmpi.sheets.start import Start
from elmmpi.sheets.units import are_units, is_rule


@dataclass(frozen=True)
class Header:
    line: Line
    names: list[str]
    """One for each column, with '' where it has none, unless the line does not fit the rows."""
    look: Look
    mentions: int
    """Of names that the clues give."""


def find_header(start: Start, body: Body) -> Header | None:
    wide = [one for one in _down_to_a_row(start, body) if one.line.filled >= max(body.filled - 1, min(body.filled, 2))]
    candidates = [one for one in wide if one.mentions or one.look.points > ROW or _is_no_row(one, body)]
    if not (candidates := candidates or (wide[:1] if start.options.header else [])):
        return None
    header = _best(candidates, start, body)
    if not (start.options.header or header.mentions) and _is_a_phrase(header, start, body):
        return None
    if other := None if start.options.header else _what_else_it_could_be(header, start, body):
        raise InputError(
            f"{start.place(header.line)} could be a header or {other}. Say which, with --header or --no-header."
        )
    if len(header.names) < body.width:
        raise InputError(
            f"{start.path}, line {header.line.number} has {len(header.names)} names for {body.extent} columns. Add the "
            "one that is missing. If the rows' commas are also decimal marks, save it with semicolons."
        )
    return header


def _down_to_a_row(start: Start, body: Body) -> Iterator[Header]:
    """Each line as a header, down to the first that is much like the rows."""
    seen = set()
    for line in start.lines:
        if body.is_note(line):
            continue
        names = _names(line, start, body)
        look = body.look(line, line.cells if len(line.cells) == body.width else names)
        if line.text not in seen:
            seen.add(line.text)
            yield Header(line, names, look, start.clues.mentions(names))
        is_whole = len(line.cells) == body.width and line.filled >= body.filled and not line.is_comment(body.width)
        if is_whole and not look.begins_oddly and look.points < (ROW if look.has_words else HEADER):
            return


def _is_no_row(one: Header, body: Body) -> bool:
    return one.look.has_words and len(one.line.cells) == body.width


def _best(candidates: list[Header], start: Start, body: Body) -> Header:
    """The first of those that have the most known names and fit the rows, unless it is a title above the next."""

    def promise(one: Header) -> tuple[int, bool]:
        return one.mentions, len(one.names) == body.width

    most = max(map(promise, candidates))
    header, *others = [one for one in candidates if promise(one) == most]
    for other in others:
        is_needed = other.look.has_words or header.line.extent < body.extent  # as it is no row, or as names are lacking
        is_clear = other.look.points >= (HEADER if is_needed else CERTAIN)
        is_weak = header.look.points < HEADER and start.options.skip_lines is None
        is_title = is_weak or start.is_like_a_title(header.line, other.line)
        if is_clear and is_title and not (are_units(other.names) or is_rule(other.names)):
            header = other
    return header


def _is_a_phrase(header: Header, start: Start, body: Body) -> bool:
    """One that does not fit the rows. But they may lack the last columns of a header that is longer."""
    is_like_a_title = any(start.is_like_a_title(header.line, row) for row in body.rows[:1])
    if len(header.names) == body.width:
        return header.line.is_marked and not any(header.names[body.filled - 1 :])
    return len(header.names) < body.width or start.separator == " " or is_like_a_title


def _what_else_it_could_be(header: Header, start: Start, body: Body) -> str | None:
    if header.mentions:  # a name that was given may also be a category
        below = (start.clues.mentions(row.cells) for row in body.rows if row is not header.line)
        return "a row" if header.look.points < HEADER and max(below, default=0) >= header.mentions else None
    if header.look.points < HEADER:
        return "a row"
    return None if any(header.names[body.filled - 1 :]) else "a title"


def _names(line: Line, start: Start, body: Body) -> list[str]:
    """Without the mark that NumPy, gnuplot or MATLAB puts before a header."""
    first, *rest = line.cells[: line.extent]
    is_a_name = len(rest) < body.width and (start.separator != " " or _are_numbered(body.rows))
    is_mark = first in ("#", "%") and not is_a_name
    names = rest if is_mark else [first.removeprefix("#").strip() or first, *rest]
    if len(line.cells) == body.extent - 1 and not line.is_marked and _have_labels(line, start, body):
        names = ["", *names]
    elif len(line.cells) - is_mark < body.extent:
        return names
    return names + [""] * (body.width - len(names))


def _have_labels(line: Line, start: Start, body: Body) -> bool:
    """Whether the rows below a line begin with labels, to which R gives no name."""
    rows = [row for row in start.lines if row.number > line.number and len(row.cells) == body.width]
    are_labels = all(is_word(row.cells[0]) or (row.text[0] == '"' and row.cells[0].isdigit()) for row in rows)
    return _are_numbered(rows) or (are_labels and len({row.cells[0] for row in rows}) == len(rows))


def _are_numbered(rows: list[Line]) -> bool:
    return all(row.cells[0] == str(place) for place, row in enumerate(rows, 1))
