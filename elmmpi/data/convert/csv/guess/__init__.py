"""All the guessing about a text table, behind `guess_dialect`. Nothing else is imported from here.

This folder is frozen: a doubtful file gets a question and an option, never a new rule.
"""

from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import count, islice

from elmmpi.base.errors import InputError
from elmmpi.base.text import decode
from elmmpi.base.wording import joined
from elmmpi.data.cells import Notation, is_flag
from elmmpi.data.convert.csv import Dialect
from elmmpi.data.convert.csv.guess.columns import find_notation, first_values, kind_of
from elmmpi.data.convert.csv.guess.footer import refusing_footers
from elmmpi.data.convert.csv.guess.sample import Clues, Sample
from elmmpi.data.convert.csv.guess.separators import SEPARATORS, find_separator, usual_width
from elmmpi.data.convert.csv.guess.top import find_top, require_no_bare_decimal_commas
from elmmpi.data.convert.csv.lines import Line, split
from elmmpi.data.convert.csv.reading import open_csv
from elmmpi.data.convert.options import Choices, TextOptions
from elmmpi.data.convert.roles import unread_columns
from elmmpi.data.convert.sheet import NUMBERS, Kind
from elmmpi.data.convert.streams import table_blocks
from elmmpi.data.recipe import Recipe, require_few_columns

_SAMPLE_BYTES, _SAMPLE_CELLS, _LEAST_ROWS = 2**20, 20_000, 12


def guess_dialect(path: str, options: TextOptions, choices: Choices, earlier: Recipe | None) -> Dialect:
    """The columns that the user names, and an `earlier` table, settle what the file leaves open."""
    raw = _first_block(path, options)
    text = decode(raw)
    separator = options.separator or find_separator(text, path, options.decimal, earlier)
    lines = _first_lines(text, separator, path)
    require_few_columns(width := usual_width(lines), path)
    top = find_top(Sample(path, lines, separator, options, Clues.of(choices, earlier)), width)
    if not top.rows:
        raise InputError(f"{path} has no rows" + (" below its header." if top.header else "."))
    rows = [line.cells for line in top.rows if len(line.cells) == width]
    if separator == "," and options.header is not False and options.decimal != ".":
        require_no_bare_decimal_commas(path, top, rows, text)
    names = top.names
    columns = [[row[at] for row in rows] if at < width else [] for at in range(len(names or ()) or width)]
    used = _used(columns, names, earlier)
    columns = [columns[at] for at in used]

    has_index = names is not None and names[used[0]] in ("", "Unnamed: 0")
    unique = _unique([names[at] for at in used], has_index) if names else None
    flags = frozenset(at for at, column in enumerate(columns) if any(map(is_flag, column)))
    kinds: tuple[Kind, ...] = tuple("text" for _ in used)  # for now, since it may take later rows to tell
    first, indexes = top.rows[0].number, (0,) if has_index else ()
    dialect = Dialect(path, options, separator, first, width, tuple(used), top.repeated, flags, unique, kinds, indexes)

    unread = unread_columns(open_csv(dialect), choices, earlier)
    read = {at: column for at, column in enumerate(columns) if at not in unread}
    read |= {} if earlier else first_values(dialect, read)
    kinds = tuple(kind_of(read.get(at, column)) for at, column in enumerate(columns))
    numbers = {at: column for at, column in read.items() if kinds[at] in NUMBERS}
    usual = earlier.decimal if earlier and separator != "," else None
    notation = Notation(options.decimal, True) if options.decimal else find_notation(dialect, numbers, usual)
    note = joined(
        ", ",
        SEPARATORS.get(separator, repr(separator)) if width > 1 else "one column",
        f"header in line {top.header.number}" if top.header else "no header",
        notation.decimal == "," and "decimal commas",
        text.encode() != raw and "Windows-1252",
        not names and used[-1] < width - 1 and "without its empty last column",
        options.footer and f"a footer of {options.footer}",
    )
    check = None if options.footer == 0 else partial(refusing_footers, path=path, left_out=options.footer or 0)
    skipped = tuple(line.number for line in top.skipped)
    return replace(dialect, kinds=kinds, notation=notation, note=note, skipped_lines=skipped, footer_check=check)


def _first_block(path: str, options: TextOptions) -> bytes:
    raw = b""
    with closing(table_blocks(path, _SAMPLE_BYTES, options)) as blocks:
        for block in islice(blocks, 16):
            if (raw := raw + block).count(b"\n") >= _LEAST_ROWS:
                break
    if raw.count(b"\0") > len(raw) / 10:
        raise InputError(
            f"{path} has many NUL bytes, so it is no text table. If it is UTF-16, give --encoding utf-16-le."
        )
    return raw


def _first_lines(text: str, separator: str, path: str) -> list[Line]:
    lines, total = [], 0
    for line in split(text, separator, path):
        lines.append(line)
        if (total := total + len(line.cells)) > _SAMPLE_CELLS and len(lines) >= _LEAST_ROWS:
            break
    if not lines:
        raise InputError(f"{path} is empty.")
    return lines


def _used(columns: list[list[str]], names: list[str] | None, earlier: Recipe | None) -> list[int]:
    """Without the empty, nameless columns that a spreadsheet leaves. With no header, that is only at the edges."""
    if names:
        return [at for at, column in enumerate(columns) if any(column) or names[at]] or [0]
    if earlier and len(columns) <= len(earlier.columns):
        return list(range(len(columns)))
    filled = [at for at, column in enumerate(columns) if any(column)] or [0]
    return list(range(filled[0], filled[-1] + 1))


def _unique(names: list[str], has_index: bool) -> tuple[str, ...]:
    """A second 'a' becomes 'a.1', as in pandas."""
    unique: dict[str, None] = {}
    given = set(names)
    for position, name in enumerate(names):
        name = "index" if has_index and not position else name or str(position)
        if name in unique or (name != names[position] and name in given):
            name = next(other for copy in count(1) if (other := f"{name}.{copy}") not in given and other not in unique)
        unique[name] = None
    return tuple(unique)
