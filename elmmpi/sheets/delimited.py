"""Opening CSV and its kin: all that is decided from the start of the file."""

import re
from collections import Counter
from collections.abc import Collection
from contextlib import closing
from itertools import islice

from elmmpi.settings.errors import InputError
from elmmpi.settings.text import decode
from elmmpi.sheets import cells, dialect
from elmmpi.sheets.cells import GAPS, Notation, holds_numbers
from elmmpi.sheets.dialect import Line
from elmmpi.sheets.header import column_names, find_top
from elmmpi.sheets.options import TextOptions
from elmmpi.sheets.parsing import Parser
from elmmpi.sheets.recipe import require_few_columns
from elmmpi.sheets.sheet import Kind, Sheet
from elmmpi.sheets.streams import text_blocks

_SAMPLE_BYTES, _SAMPLE_CELLS, _LEAST_ROWS = 2**20, 20_000, 12


def open_delimited(path: str, options: TextOptions, expected: Collection[str], usual_decimal: str | None) -> Sheet:
    """`usual_decimal` is that of an earlier file, and counts only where this one leaves it open."""
    raw = _start(path, options.encoding)
    text = decode(raw)
    separator = options.separator or dialect.find_separator(text, path)
    lines = _sample(text, separator, path)
    width = dialect.usual_width(lines)
    require_few_columns(width, path)
    top = find_top(path, lines, width, options.header, expected)
    if not top.rows:
        raise InputError(f"{path} has no rows" + (" below its header." if top.header else "."))
    names = column_names(top.header, top.rows, width) if top.header else None
    rows = [line.cells for line in top.rows if len(line.cells) == width]
    columns = [[row[at] for row in rows] if at < width else [] for at in range(len(names or ()) or width)]

    used = [at for at, column in enumerate(columns) if any(column) or (names and names[at])] or [0]
    used = used if names else list(range(used[0], used[-1] + 1))
    numeric = [columns[at] for at in used if holds_numbers(columns[at])]
    notation = _notation(path, numeric, separator, options.decimal, usual_decimal)
    has_index = bool(names) and names[used[0]] in ("", "Unnamed: 0") and len(set(columns[used[0]])) == len(rows)  # type: ignore[index]
    unique = _unique([names[at] for at in used], has_index) if names else None

    notes = [dialect.SEPARATORS.get(separator, repr(separator))]
    notes.append(f"header in line {top.header.number}" if top.header else "no header")
    notes += ["decimal commas"] * (notation.decimal == ",") + ["Windows-1252"] * (text.encode() != raw)
    notes += [f"line {line.number} skipped" for line in top.skipped[:3]] + ["and more"] * (len(top.skipped) > 3)
    header = top.header.cells if top.header else None
    parser = Parser(path, options.encoding, separator, notation, top.rows[0].number, width, used, unique, header)
    kinds = tuple(_kind(columns[at]) for at in used)
    return Sheet(path, unique, kinds, parser.batches, notation, indexes=(0,) * has_index, notes=tuple(notes))


def _start(path: str, encoding: str | None) -> bytes:
    raw = b""
    with closing(text_blocks(path, _SAMPLE_BYTES, encoding)) as blocks:
        for block in islice(blocks, 16):
            if (raw := raw + block).count(b"\n") >= _LEAST_ROWS:
                break
    if b"\0" in raw:
        raise InputError(f"{path} has NUL bytes, so it is no text table. If it is UTF-16, give --encoding utf-16-le.")
    return raw


def _sample(text: str, separator: str, path: str) -> list[Line]:
    lines, count = [], 0
    for line in dialect.split(text, separator, path):
        lines.append(line)
        if (count := count + len(line.cells)) > _SAMPLE_CELLS and len(lines) >= _LEAST_ROWS:
            break
    if not lines:
        raise InputError(f"{path} is empty.")
    return lines


def _notation(path: str, columns: list[list[str]], separator: str, given: str | None, usual: str | None) -> Notation:
    if given:
        return Notation(given, True)
    votes, doubtful = cells.decimal_marks({cell for column in columns for cell in column})
    if any(votes.values()):
        return Notation(max(votes, key=votes.__getitem__), True)
    if doubtful and ("," in doubtful or separator == ";"):
        if usual and usual in doubtful:
            return Notation(usual, True)
        raise InputError(
            f"{path}: {doubtful} could have decimals or thousands, and no number near the start tells which. Name the "
            "decimal mark, with --decimal . or --decimal ,"
        )
    return Notation()


def _kind(column: list[str]) -> Kind:
    filled = {cell for cell in column if cell not in GAPS}
    if filled and not holds_numbers(column):
        return "date" if 2 * sum(map(cells.is_date, filled)) > len(filled) else "text"
    is_whole = all(re.fullmatch(cells.WHOLE, cell) or cells.is_code(cell) for cell in filter(cells.is_number, filled))
    return "whole" if is_whole else "number"


def _unique(names: list[str], has_index: bool) -> tuple[str, ...]:
    """A second 'a' becomes 'a.1', as in pandas."""
    seen, unique = Counter[str](), []
    for position, name in enumerate(names):
        name = "index" if has_index and not position else name or str(position)
        unique.append(f"{name}.{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return tuple(unique)
