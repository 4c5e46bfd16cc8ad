"""Which character separates a text table's cells."""

import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import islice

from elmmpi.base.errors import InputError
from elmmpi.data.cells import is_number
from elmmpi.data.convert.csv.lines import Line, split
from elmmpi.data.kinds import as_category
from elmmpi.data.recipe import Recipe

SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_JUDGED_ROWS, _JUDGED_CELLS = 100, 50


@dataclass(frozen=True, order=True)
class _Fit:
    is_even: bool = False
    """Most rows come out equally long."""
    lead: int = 0
    """Minus the number of lines above them: a header fits only the right separator."""
    digits: float = 0
    """The share of the digits that are in cells which are numbers."""
    share: float = 0
    numbers: float = field(default=0, compare=False)
    """The share of the cells that are."""


def find_separator(text: str, path: str, decimal: str | None, earlier: Recipe | None) -> str:
    """Of equals, the comma is late. Lines such as 1,5 or New York are one column if an `earlier` table had only it."""
    if stated := re.match(r'\s*"?sep=(.)"?\r?\n', text):  # Excel's hint
        return stated[1]
    inputs = earlier.of("input") if earlier else []
    commas_are_decimal = decimal == "," or (earlier is not None and earlier.decimal == "," and len(inputs) == 1)
    first_lines = filter(None, map(as_category, text.split("\n", _JUDGED_ROWS)[:_JUDGED_ROWS]))
    if len(inputs) == 1 and any(line in inputs[0].categories for line in first_lines):
        return next((separator for separator in SEPARATORS if separator not in text), ",")
    lines = {separator: _first_lines(text, separator, path) for separator in SEPARATORS}
    fits = {separator: _fit_of(lines[separator], commas_are_decimal) for separator in SEPARATORS}
    spaces = fits.pop(" ")
    best = max(fits, key=fits.__getitem__)
    fit, best = fits[best], best if fits[best].is_even else ","
    if not spaces.is_even or (fit.is_even and spaces.lead < fit.lead):
        return best
    # Spaces also split phrases, times and padded cells, so they must do clearly better.
    if spaces.digits > fit.digits and spaces.numbers >= (1 if fit.digits else 0.75):
        return " "
    return " " if (best == "," and _has_decimal_commas(lines[" "], path)) or not fit.is_even else best


def _first_lines(text: str, separator: str, path: str) -> list[Line]:
    try:
        return list(islice(split(text, separator, path), _JUDGED_ROWS))
    except InputError:
        return []


def _fit_of(lines: list[Line], commas_are_decimal: bool) -> _Fit:
    rows = lines[len(lines) // 2 :]
    cells = [cell for line in rows for cell in line.cells[:_JUDGED_CELLS] if cell]
    numbers = list(filter(is_number, cells))
    width = usual_width(rows) if cells else 0
    if not cells or (width == 1 and not (commas_are_decimal and numbers == cells)):
        return _Fit()
    share = sum(len(line.cells) == width for line in rows) / len(rows)
    fits = [len(line.cells) == width for line in lines if not line.is_marked]
    above = next((at for at in range(len(fits)) if all(fits[at : at + 3])), len(fits))
    digits = round(_digits(numbers) / max(_digits(cells), 1), 2)
    return _Fit(share >= 0.5, -above, digits, share, len(numbers) / len(cells))


def _has_decimal_commas(lines: list[Line], path: str) -> bool:
    """Of lines split at spaces. 'Oslo 5,25' is a word and a number, or else a phrase and 25."""
    rows = lines[len(lines) // 2 :]
    width, with_commas = usual_width(rows), [cell for line in rows for cell in line.cells if "," in cell]
    if 2 * len(with_commas) <= len(rows) or not all(is_number(cell) and cell[-1] != "," for cell in with_commas):
        return False
    headers = [line.cells for line in lines if not line.is_marked and not any(map(is_number, line.cells))]
    if headers and "," in "".join(headers[-1]):
        return False
    has_quotes = any('" ' in line.text or ' "' in line.text for line in rows)
    if len(with_commas) > len(rows) or width > 3 or has_quotes or any(len(cells) == width for cells in headers):
        return True
    raise InputError(
        f"{path}, line {rows[0].number} ({' '.join(rows[0].cells)}) could be split at its comma or at its spaces. Say "
        "which, with --separator , or --separator space"
    )


def _digits(cells: list[str]) -> int:
    return sum(map(str.isdigit, "".join(cells)))


def usual_width(lines: list[Line]) -> int:
    """Comments and titles may outnumber the rows of a short file, so the later lines count more."""
    weights = Counter[int]()
    for position, line in enumerate(lines, 1):
        weights[len(line.cells)] += position * (1 if line.filled > 1 else 0.01)  # type: ignore[assignment]
    return weights.most_common(1)[0][0]
