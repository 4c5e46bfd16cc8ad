"""Which line of a text table is its header, among titles, notes, units and the first rows."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from elmmpi.base.errors import InputError
from elmmpi.data.cells import is_number
from elmmpi.data.convert.csv.guess.body import CERTAIN, HEADER, ROW, Body, Evidence
from elmmpi.data.convert.csv.guess.sample import Sample
from elmmpi.data.convert.csv.lines import Line

_MOST_NOTES = 100
_PREFIXED = "[pnuµμmcdhkMGT]?(m|g|s|l|L|A|V|W|Wh|Ah|J|N|Pa|Hz|bar|mol|eV|Ω|[Oo]hm|S|rad|Nm|cal|Sv|Gy|Bq|bit)|[kKMGT]i?B"
_WORDS = (
    "sec|second|min|minute|hr|hour|day|week|month|yr|year|deg|degree|deg ?[cfk]|celsius|kelvin|volt|amp|watt|met(er|re)"
    "|lit(er|re)|gram|tonne|ton|in|inch|inches|ft|feet|mi|mile|lb|oz|gal|psi|atm|mmhg|mph|kph|knot|rpm|bpm|pp[mbt]|db|ha"
    "|lux|px|pixel|byte|percent|pct|usd|eur|euro|gbp|chf|jpy|dollar|pc|piece|count|a\\.?u\\.?|unit|unitless"
    "|text|string|str|int|integer|float|double|real|number|numeric|bool|boolean|continuous|discrete|nominal|categorical"
)
_ONE = rf"({_PREFIXED}|[CFKTht%‰$€£¥]|[°º] ?[CFK]?|(?i:({_WORDS})s?))(\^?-?\d\d?|[⁻¹²³]+)?"
_UNIT = re.compile(rf"[(\[].*[)\]]|-|1|(1/)?{_ONE}([ /*·.]{_ONE})*")
_RULE = re.compile(r"[-:=_+|]{2,}|")


@dataclass(frozen=True)
class Header:
    line: Line
    names: list[str]
    """One for each column, with '' where it has none, unless the line does not fit the rows."""
    look: Evidence
    mentions: int
    """Of names that the clues give."""


def find_header(sample: Sample, body: Body) -> Header | None:
    wide = [one for one in _down_to_a_row(sample, body) if _is_wide(one.line, body)]
    candidates = [one for one in wide if one.mentions or one.look.points > ROW or _is_no_row(one, body)]
    if sample.options.header:
        candidates = candidates or wide[:1]
    else:
        candidates = [one for one in candidates if one.mentions or not _is_no_header(one, sample, body)]
    if not candidates:
        return None
    header = _best(candidates, sample, body)
    other = None if sample.options.header else _what_else_it_could_be(header, sample, body)
    if other:
        hint = (
            f" If the header is below it, give --skip-lines {header.line.number}."
            if header is not candidates[-1]
            else ""
        )
        raise InputError(
            f"{sample.place(header.line)} could be a header or {other}. Say which, with --header or --no-header.{hint}"
        )
    if len(header.names) < body.width:
        raise InputError(
            f"{sample.path}, line {header.line.number} has {len(header.names)} names for {body.extent} columns. Add "
            "the one that is missing. If the rows' commas are also decimal marks, save it with semicolons."
        )
    return header


def _down_to_a_row(sample: Sample, body: Body) -> Iterator[Header]:
    """Each line as a header, down to the first that is plainly a row, or until too many may be rows."""
    seen, like_rows = set(), 0
    for line in sample.lines:
        if body.is_note(line):
            continue
        names = _names(line, sample, body)
        look = body.look(line, line.cells if len(line.cells) == body.width else names)
        if line.text not in seen:
            seen.add(line.text)
            yield Header(line, names, look, sample.clues.mentions(names))
        if look.points < HEADER and not (look.begins_oddly or line.is_comment(body.width)):
            is_whole, like_rows = len(line.cells) == body.width and line.filled >= body.filled, like_rows + 1
            if (is_whole and look.points <= ROW) or like_rows == _MOST_NOTES:
                return


def _is_wide(line: Line, body: Body) -> bool:
    """A header may lack a name, or more if it has the last."""
    return line.filled >= max(body.filled - 1, min(body.filled, 2)) or line.extent == body.extent


def _is_no_row(one: Header, body: Body) -> bool:
    return bool(one.look.words) and len(one.line.cells) == body.width


def _best(candidates: list[Header], sample: Sample, body: Body) -> Header:
    """The first of those that have the most known names and fit the rows, unless it is a title above the next."""

    def promise(one: Header) -> tuple[int, bool]:
        return one.mentions, len(one.names) == body.width

    most = max(map(promise, candidates))
    equals = [one for one in candidates if promise(one) == most]
    header = equals[0]
    for above, other in pairwise(equals):
        could_be_first_row = not other.look.words and header.line.extent >= body.extent
        is_clear = other.look.points >= (CERTAIN if could_be_first_row else HEADER)
        is_weak = header.look.points < HEADER or (_is_setting(above) and _has_distinct_names(other))
        may_be_the_units = sample.options.units and other is equals[-1]
        is_open = sample.options.skip_lines is None and not may_be_the_units
        is_title = (is_weak and is_open) or sample.is_like_a_title(header.line, other.line)
        if is_clear and is_title and not (are_units(other.names) or is_rule(other.names)):
            header = other
    return header


def _is_setting(one: Header) -> bool:
    """Such as 'Gain,5' or 'Rate,50,Hz'."""
    numbers = [at for at, cell in enumerate(one.line.cells) if is_number(cell)]
    return one.look.begins_oddly and numbers == [1] and one.line.extent <= 3


def _has_distinct_names(one: Header) -> bool:
    return one.look.has_only_names and len(set(one.names)) == len(one.names)


def _is_no_header(header: Header, sample: Sample, body: Body) -> bool:
    """A lone row for a model, or a phrase that does not fit the rows. But they may lack a header's last columns."""
    if sample.clues.inputs and sample.lines == [header.line] and header.look.of_numbers is not None:
        return True
    is_like_a_title = any(sample.is_like_a_title(header.line, row) for row in body.rows[:1])
    if len(header.names) == body.width:
        return header.line.is_marked and (header.look.points < HEADER or _lacks_last_names(header, body))
    return len(header.names) < body.width or sample.separator == " " or is_like_a_title


def _what_else_it_could_be(header: Header, sample: Sample, body: Body) -> str | None:
    if header.mentions:  # a name that was given may also be a category
        below = (sample.clues.mentions(row.cells) for row in body.rows if row is not header.line)
        return "a row" if header.look.points < HEADER and max(below, default=0) >= header.mentions else None
    # After an earlier table, unknown names are as likely to be numbers or new categories.
    may_be_values = (sample.clues.categories or sample.clues.lacks_inputs(header.names)) and not header.look.words
    if header.look.points < HEADER or may_be_values:
        return "a row"
    # Between spaces, a comment may have a word for each column by chance.
    is_aside = header.line.is_marked and sample.separator == " " and sample.has_blank_below(header.line)
    return "a title" if is_aside or _lacks_last_names(header, body) else None


def _lacks_last_names(header: Header, body: Body) -> bool:
    return not any(header.names[body.filled - 1 :])


def _names(line: Line, sample: Sample, body: Body) -> list[str]:
    """Without the mark that NumPy, gnuplot or MATLAB puts before a header."""
    first, *rest = line.cells[: line.extent]
    is_a_name = len(rest) < body.width and (sample.separator != " " or body.is_numbered)
    is_mark = first in ("#", "%") and not is_a_name
    names = rest if is_mark else [first.removeprefix("#").strip() or first, *rest]
    if len(line.cells) == body.extent - 1 and not line.is_marked and body.has_row_labels:
        names = ["", *names]
    elif len(line.cells) - is_mark < body.extent:
        return names
    return names + [""] * (body.width - len(names))


def is_rule(cells: Sequence[str]) -> bool:
    return all(map(_RULE.fullmatch, cells))


def are_units(cells: Sequence[str]) -> bool:
    """Most are. Single letters are also common names, so they count only if nothing else is there."""
    filled = [cell for cell in cells if cell]
    units = [cell for cell in filled if len(cell) < 40 and _UNIT.fullmatch(cell)]
    words = [unit for unit in units if unit not in ("-", "1")]
    if not words or any(cell[0].isdigit() for cell in filled if cell not in units):
        return False
    are_letters = all(len(word) == 1 and word.isalpha() for word in words)
    return len(units) == len(filled) or (2 * len(units) > len(filled) and not are_letters)
