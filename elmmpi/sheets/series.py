"""Numbers can be the names of columns: positions, years, wavelengths, percentiles."""

from collections.abc import Sequence
from itertools import pairwise

from elmmpi.sheets.cells import POINT

_LONG_RUN, _ENOUGH_ROWS = 8, 5
_YEARS = range(1800, 2201)


def are_names(first: list[str], rows: list[list[str]], is_alone: bool) -> bool | None:
    """Of the numbers in a table's first line, or None if it cannot be told. `is_alone`: no row shares its words."""
    if len(first) > 3 and first[:2] == ["0", "1"] and first[-1] == "0":  # pandas numbers a joined column afresh
        first = first[:-1]
    way, step, is_short = direction(first), _step(first), len(first) < 3
    if any(_step(row) * way > 0 for row in rows[: 2 - is_short]):
        return False
    if not way:
        is_apart = all(map(str.isdigit, first)) and not any(cell.isdigit() for row in rows for cell in row)
        return None if is_apart and len(set(first)) == len(first) > 0 and len(rows) >= _ENOUGH_ROWS else False
    if _are_years(first) and step and not any(map(_are_years, rows)):
        return None if is_short else True
    if all(cell.endswith("%") for cell in first) and not any("%" in cell for row in rows for cell in row):
        return True
    is_long = len(first) >= _LONG_RUN and way not in map(direction, rows)
    stands_out = is_long or (len(rows) >= _ENOUGH_ROWS and _stands_out(first, rows))
    counts = step == 1 and first[0] in ("0", "1")
    if is_short:
        return None if counts and (stands_out or is_alone) else False
    if (stands_out and step > 0) or (is_long and step) or (is_alone and counts and (first[0] == "0" or len(first) > 3)):
        return True
    return None if stands_out or is_alone or counts else False


def direction(cells: Sequence[str]) -> int:
    """1 if they only rise, −1 if they only fall, and otherwise 0."""
    ways = {(right > left) - (right < left) for left, right in pairwise(_values(cells))}
    return ways.pop() if len(ways) == 1 else 0


def _values(cells: Sequence[str]) -> list[float]:
    return [POINT.number(cell.replace(",", ".")) or 0 for cell in cells]


def _step(cells: Sequence[str]) -> int:
    """From each whole number to the next, or 0 unless it is always the same."""
    is_whole = all(cell.isascii() and cell.isdigit() for cell in cells)
    steps = {int(right) - int(left) for left, right in pairwise(cells)} if is_whole else set()
    return steps.pop() if len(steps) == 1 else 0


def _are_years(cells: Sequence[str]) -> bool:
    return all(value in _YEARS for value in _values(cells))


def _stands_out(cells: list[str], rows: list[list[str]]) -> bool:
    """Whole numbers above rows that all have decimals, or numbers far above all of theirs."""
    if all(map(str.isdigit, cells)) and not any(all(map(str.isdigit, row)) for row in rows):
        return True
    return min(_values(cells)) > 10 * max(max(map(abs, _values(row)), default=0) for row in rows)
