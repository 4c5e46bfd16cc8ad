"""Which character separates a text table's cells."""

import re
from itertools import islice

from elmmpi.settings.errors import InputError
from elmmpi.sheets.cells import is_number
from elmmpi.sheets.dialect import Line, split, usual_width

SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_JUDGED_ROWS, _JUDGED_CELLS = 100, 50


def find_separator(text: str, path: str, commas_are_decimal: bool) -> str:
    """The one that gives rows of equal length, with the most digits in whole cells. Of equals, the comma is late.

    If `commas_are_decimal`, lines such as 1,5 are one column.
    """
    if stated := re.match(r'\s*"?sep=(.)"?\r?\n', text):  # Excel's hint
        return stated[1]
    lines = {separator: _first_lines(text, separator, path) for separator in SEPARATORS}
    merits = {separator: _merit(lines[separator], separator, commas_are_decimal) for separator in SEPARATORS}
    best = max(SEPARATORS, key=merits.__getitem__)
    best = best if merits[best][0] else ","
    return " " if best == "," and merits[" "][0] and _has_decimal_commas(lines[" "], path) else best


def _first_lines(text: str, separator: str, path: str) -> list[Line]:
    try:
        return list(islice(split(text, separator, path), _JUDGED_ROWS))
    except InputError:
        return []


def _merit(lines: list[Line], separator: str, commas_are_decimal: bool) -> tuple[bool, float, float]:
    rows = lines[len(lines) // 2 :]
    cells = [cell for line in rows for cell in line.cells[:_JUDGED_CELLS] if cell]
    numbers = list(filter(is_number, cells))
    if not rows or ((width := usual_width(rows)) == 1 and not (commas_are_decimal and numbers == cells)):
        return False, -1, 0
    if separator == " " and numbers != cells:  # spaces also split phrases, times and padded cells
        numbers = []
    share = sum(len(line.cells) == width for line in rows) / len(rows)
    return share >= 0.5, round(_digits(numbers) / max(_digits(cells), 1), 2), share


def _has_decimal_commas(lines: list[Line], path: str) -> bool:
    """Of lines split at spaces. 'Oslo 5,25' is a word and a number, or else a phrase and 25."""
    rows = lines[len(lines) // 2 :]
    width, with_commas = usual_width(rows), [cell for line in rows for cell in line.cells if "," in cell]
    if 2 * len(with_commas) <= len(rows) or not all(is_number(cell) and cell[-1] != "," for cell in with_commas):
        return False
    headers = [line.cells for line in lines if line.cells[0][:1] != "#" and not any(map(is_number, line.cells))]
    if headers and "," in "".join(headers[-1]):
        return False
    if len(with_commas) > len(rows) or width > 3 or any(len(cells) == width for cells in headers):
        return True
    raise InputError(
        f"{path}, line {rows[0].number} ({' '.join(rows[0].cells)}) could be split at its comma or at its spaces. Say "
        "which, with --separator , or --separator space"
    )


def _digits(cells: list[str]) -> int:
    return sum(map(str.isdigit, "".join(cells)))
