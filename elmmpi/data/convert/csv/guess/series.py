"""Numbers can be the names of columns: positions, years, wavelengths, percentiles, the ids of sensors.

Each function compares the numbers of a `first` line with the cells below them. body.py has the scale of the points.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from math import isclose, prod

from elmmpi.data.cells import POINT

UNLIKE_NAMES, LIKE_VALUES, IN_DOUBT, LIKE_NAMES, NAMES = -3, -1, 0, 2, 4
ENOUGH_ROWS = 5
"""To tell that none of them is like a line."""
_MANY_ROWS, _LONG_RUN, _MOST_FRAMES = 15, 8, 3
Rows = list[list[str]]


def are_positions(first: list[str]) -> bool:
    """They count from 0 or 1. pandas starts again at 0 for each frame that was joined."""
    if len(first) < 2 or first[0] not in ("0", "1") or not all(map(_is_whole, first)):
        return False
    restarts = [right for left, right in pairwise(map(int, first)) if right != left + 1]
    may_restart = first[0] == "0" and not any(restarts) and len(restarts) < min(_MOST_FRAMES, len(first) - 1)
    return not restarts or may_restart


def points(first: list[str], rows: Rows) -> int:
    if not rows or _are_like_the_rows(first, rows):
        return UNLIKE_NAMES
    if are_positions(first):
        return _points_of_positions(first, rows)
    if _has_a_count(first, rows):
        return UNLIKE_NAMES
    way = _direction(first)
    if (way or len(first) == 1) and _are_years(first) and not any(map(_are_years, rows)):
        return NAMES if len(first) > 2 and (_step(first) or _are_far(first, rows)) else IN_DOUBT
    if way and all(cell.endswith("%") for cell in first) and not any("%" in cell for row in rows for cell in row):
        return NAMES
    if way and len(first) > 2:
        return _points_of_a_run(first, rows, way)
    if _could_be_ids(first, rows):
        return IN_DOUBT
    return LIKE_VALUES if way > 0 and all(map(_is_whole, first)) else UNLIKE_NAMES


def _points_of_a_run(first: list[str], rows: Rows, way: int) -> int:
    """Numbers that only rise or fall. One sign of names raises a doubt, and two may settle it."""
    is_long = len(first) >= _LONG_RUN and way not in map(_direction, rows)
    is_very_long = is_long and len(first) >= 2 * _LONG_RUN and len(rows) >= ENOUGH_ROWS
    is_even = bool(_step(first)) and len(first) > 3
    signs = _are_whole_alone(first, rows) + _are_far(first, rows) + is_even + is_long + is_very_long
    goes_its_own_way = 2 * sum(_direction(row) == way for row in rows) <= len(rows)
    outside = _count_outside(first, rows)
    if signs > 1 and len(first) > 3 and (outside or goes_its_own_way):
        return LIKE_NAMES
    if not _has_fractions(first) and all(map(_has_fractions, rows)):  # as 1.0,2.0,3.0
        is_apart = goes_its_own_way or 2 * outside > len(first)
    else:
        is_apart = goes_its_own_way and outside == len(first)
    is_apart = is_apart and len(rows) >= _MANY_ROWS and not _lead_into(first, rows)
    return IN_DOUBT if signs or is_apart or _could_be_ids(first, rows) else LIKE_VALUES


def _could_be_ids(first: list[str], rows: Rows) -> bool:
    """Distinct whole numbers that are unlike the rows."""
    if not all(map(_is_whole, first)) or len(set(first)) < len(first):
        return False
    are_most_outside = len(rows) >= _MANY_ROWS and _count_outside(first, rows) > max(len(first) / 2, 2)
    return are_most_outside or _are_whole_alone(first, rows) or _are_far(first, rows)


def _points_of_positions(first: list[str], rows: Rows) -> int:
    """A row of ratings or codes may count up by chance, above all if each of its cells occurs in the rows."""
    is_alone, has_a_count = _are_whole_alone(first, rows), _has_a_count(first, rows)
    copies = [sum(row[at] == cell for row in rows) for at, cell in enumerate(first)][has_a_count:]
    chance = prod((1 + count) / (2 + len(rows)) for count in copies)
    is_unlikely = chance < (1e-7 if all(copies) or has_a_count else 1e-3)
    if len(set(first)) < 3:
        return IN_DOUBT if (is_alone or is_unlikely) and not has_a_count else LIKE_VALUES
    is_clear = is_alone or is_unlikely if len(first) > 3 else is_alone and not has_a_count
    return LIKE_NAMES if is_clear else IN_DOUBT


def _are_like_the_rows(first: list[str], rows: Rows) -> bool:
    """The next row steps along too, as in 1,2,3 and 4,5,6, or each column drifts away, as from a simulation's start."""
    if len(first) > 2 and _step(rows[0]) * _direction(first) > 0:
        return True
    if len(rows) < ENOUGH_ROWS:
        return False
    for start, column in zip(_values(first), map(_values, zip(*rows, strict=True)), strict=True):
        reach = 2 * max(abs(after - one) for one, after in pairwise(column[:ENOUGH_ROWS]))
        if not abs(column[0] - start) <= reach < (max(column) - min(column)) / 2:
            return False
    return True


def _lead_into(first: list[str], rows: Rows) -> bool:
    """Each is near the number below it, as in an initial state."""
    return all(isclose(one, below, rel_tol=0.25) for one, below in zip(_values(first), _values(rows[0]), strict=True))


def _has_a_count(first: list[str], rows: Rows) -> bool:
    """The first column rises in even steps, as a number or a time does, and begins with this line."""
    steps = [after - one for one, after in pairwise(_values([row[0] for row in (first, *rows[:3])]))]
    return len(steps) > 1 and steps[0] > 0 and all(isclose(step, steps[0]) for step in steps)


def _count_outside(first: list[str], rows: Rows) -> int:
    """Of the range of their column."""
    columns = map(_values, zip(*rows, strict=True))
    return sum(not min(one) <= value <= max(one) for value, one in zip(_values(first), columns, strict=True))


def _are_whole_alone(first: list[str], rows: Rows) -> bool:
    """Above rows that all have decimals."""
    have_decimals = all(any(mark in "".join(row) for mark in ".,") for row in rows)
    return len(rows) >= ENOUGH_ROWS and all(map(_is_whole, first)) and have_decimals


def _has_fractions(cells: Sequence[str]) -> bool:
    return any(value % 1 for value in _values(cells))


def _are_far(first: list[str], rows: Rows) -> bool:
    """Ten times all the numbers of the rows."""
    least = min(_values(first))
    return len(rows) >= ENOUGH_ROWS and all(10 * abs(value) < least for row in rows for value in _values(row))


def _are_years(cells: Sequence[str]) -> bool:
    return all(_is_whole(cell) and 1800 <= int(cell) <= 2200 for cell in cells)


def _direction(cells: Sequence[str]) -> int:
    """1 if they only rise, −1 if they only fall, and otherwise 0."""
    ways = {(right > left) - (right < left) for left, right in pairwise(_values(cells))}
    return ways.pop() if len(ways) == 1 else 0


def _step(cells: Sequence[str]) -> int:
    """From each whole number to the next, or 0 unless it is always the same."""
    steps = {int(right) - int(left) for left, right in pairwise(cells)} if all(map(_is_whole, cells)) else set()
    return steps.pop() if len(steps) == 1 else 0


def _is_whole(cell: str) -> bool:
    return cell.isascii() and cell.isdigit() and len(cell) < 20


def _values(cells: Sequence[str]) -> list[float]:
    return list(map(_value, cells))


@lru_cache(2**12)
def _value(cell: str) -> float:
    return POINT.number(cell.replace(",", ".")) or 0
