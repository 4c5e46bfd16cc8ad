"""Numbers can be the names of columns: positions, years, wavelengths, percentiles, the ids of sensors."""

from collections.abc import Sequence
from itertools import pairwise
from math import prod

from elmmpi.sheets.cells import POINT

_UNLIKE_NAMES, _LIKE_VALUES, _IN_DOUBT, _LIKE_NAMES, _NAMES = -3, -1, 0, 2, 4
_LONG_RUN, _ENOUGH_ROWS = 8, 5


def points(first: list[str], rows: list[list[str]]) -> int:
    """For the numbers of a line being the names of those in the `rows`. See body.py for the scale."""
    if len(first) > 3 and first[:2] == ["0", "1"] and first[-1] == "0":  # pandas numbers a joined column afresh
        first, rows = first[:-1], [row[:-1] for row in rows]
    way, step = _direction(first), _step(first)
    rows_step_too = any(_step(row) * way > 0 for row in rows[: 1 + (len(first) > 2)])
    if not rows or rows_step_too or (len(first) < 4 and _step([row[0] for row in (first, *rows[:3])]) == 1 < len(rows)):
        return _UNLIKE_NAMES
    if (way or len(first) == 1) and _are_years(first) and not any(map(_are_years, rows)):
        return _NAMES if len(first) > 2 and (step or _are_far(first, rows)) else _IN_DOUBT
    if way and all(cell.endswith("%") for cell in first) and not any("%" in cell for row in rows for cell in row):
        return _NAMES
    if step == 1 and first[0] in ("0", "1"):
        return _points_of_positions(first, rows)
    signs = sum((_are_whole_alone(first, rows), _are_far(first, rows)))
    if not way or len(first) < 3:
        are_ids = signs and all(map(str.isdigit, first)) and len(set(first)) == len(first)
        return _IN_DOUBT if are_ids else _LIKE_VALUES if way else _UNLIKE_NAMES
    signs += (bool(step) and len(first) > 3) + (len(first) >= _LONG_RUN and way not in map(_direction, rows))
    return _LIKE_VALUES if not signs else _LIKE_NAMES if signs > 1 and len(first) > 3 else _IN_DOUBT


def _points_of_positions(first: list[str], rows: list[list[str]]) -> int:
    """A simulation may also start at 0, 1, 2, and its next rows are then much like that."""
    chance = prod((1 + sum(row[at] == cell for row in rows)) / (2 + len(rows)) for at, cell in enumerate(first))
    if len(first) == 2:
        return _IN_DOUBT if chance < 0.05 else _LIKE_VALUES
    if len(first) > 3:
        return _LIKE_NAMES if chance < 1e-3 else _IN_DOUBT
    rows_rise = all(_direction(row) > 0 for row in rows[:_ENOUGH_ROWS])
    return _LIKE_NAMES if _are_whole_alone(first, rows) and not rows_rise else _IN_DOUBT


def _values(cells: Sequence[str]) -> list[float]:
    return [POINT.number(cell.replace(",", ".")) or 0 for cell in cells]


def _direction(cells: Sequence[str]) -> int:
    """1 if they only rise, −1 if they only fall, and otherwise 0."""
    ways = {(right > left) - (right < left) for left, right in pairwise(_values(cells))}
    return ways.pop() if len(ways) == 1 else 0


def _step(cells: Sequence[str]) -> int:
    """From each whole number to the next, or 0 unless it is always the same."""
    is_whole = all(cell.isascii() and cell.isdigit() and len(cell) < 20 for cell in cells)
    steps = {int(right) - int(left) for left, right in pairwise(cells)} if is_whole else set()
    return steps.pop() if len(steps) == 1 else 0


def _are_years(cells: Sequence[str]) -> bool:
    return all(len(cell) == 4 and cell.isdigit() and "1800" <= cell <= "2200" for cell in cells)


def _are_whole_alone(cells: list[str], rows: list[list[str]]) -> bool:
    """Above rows that all have decimals."""
    has_decimals = all(any(mark in "".join(row) for mark in ".,") for row in rows)
    return len(rows) >= _ENOUGH_ROWS and all(map(str.isdigit, cells)) and has_decimals


def _are_far(cells: list[str], rows: list[list[str]]) -> bool:
    """Above all the numbers of the rows."""
    least = min(_values(cells))
    return len(rows) >= _ENOUGH_ROWS and not any(10 * abs(value) >= least for row in rows for value in _values(row))
