"""Whether a converted table holds series, and the window to start from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from elmmpi.data.data_file import DataFile
from elmmpi.data.entries import DataEntry, open_entry
from elmmpi.data.groups import read_keys
from elmmpi.data.hdf5.datasets import DROPPED, column_path
from elmmpi.data.marks import Marks
from elmmpi.data.series.order import Series
from elmmpi.data.series.window import DAY
from elmmpi.data.table import with_gaps_as_nan
from elmmpi.parallel.team import Team

_SAMPLED_VALUES, _FIRST_ROWS = 2**22, 2**16
_LEAST_STEPS, _REGULAR = 8, 0.6
_USUAL_PAST, _MOST_PAST = 48, 400
_PERIODS = (DAY, 7 * DAY, 365.25 * DAY)


@dataclass(frozen=True)
class SeriesGuess:
    """Some keys of data.train, and those of the window, with a remark. Unless it `is_likely`, that is only a hint."""

    entry: dict[str, Any]
    window: dict[str, Any]
    remark: str
    is_likely: bool


def guessed_series(path: Path, file: h5py.File, is_of_classes: bool) -> SeriesGuess | None:
    """It takes a column that counts steps. With a target and no group, the rows may as well be a plain table."""
    if "X_recipe" not in file or "X_names" not in file:
        return None
    marks, has_y = Marks.of(file), "y" in file
    group = marks.group or None
    data = open_entry(Team(), DataEntry(file=(str(path),), group=group, transposed=False), None)[0]
    rows = min(data.rows, _SAMPLED_VALUES // data.width)
    keys = np.concatenate([own for _, own in read_keys({0: data}, [(0, rows)], True)]) if group else np.zeros(rows, int)
    series, kinds = Series.of(keys), data.x.kinds or ("number",) * data.width
    steps = int(np.median(np.diff(series.edges)))
    if steps < _LEAST_STEPS or not ((time := _time(data, series, kinds)) or (group and not has_y) or marks.series):
        return None
    (column, interval), names = time or (-1, np.inf), data.x.names or ()
    if time and not group and "test/X" in file and file["test/X"][0, column] < file["X"][-1, column]:
        return None  # a split at random has left holes in both parts
    periods = [round(one / interval) for one in _PERIODS if kinds[column] == "date" and 3 < one / interval < _MOST_PAST]
    past = max(min(2 * periods[0] if periods else _USUAL_PAST, steps // 3), 2)
    future = max(min(periods[0] if periods else past // 4, steps // 8), 1)
    if "test/X" in file:  # it has no earlier steps to look back on
        room = 3 * steps * len(file["test/X"]) // (4 * data.rows) if not group or _shares_groups(file, group) else steps
        future = max(min(future, room // 3), 1)
        past = max(min(past, room - future), 2)
    window = {"past": past, "future": future}
    timed = {"time": names[column]} if time else {}
    if not has_y:
        return SeriesGuess({"x": "X", "y": "X"}, window | timed, "a guess; all columns of numbers are forecast", True)
    if not is_of_classes and not any(kind == "number" for at, kind in enumerate(kinds) if at != column):
        return SeriesGuess({"x": ["X", "y"]}, window | timed, "a guess; y is forecast from its own past", True)
    forecast = f"; to forecast it, add future: {window['future']} here, and x: [X, y] above"
    remark = "y at each step from the steps up to it" + ("" if is_of_classes else forecast)
    return SeriesGuess({}, {"past": past} | timed, remark, group is not None or marks.series)


def _shares_groups(file: h5py.File, group: str) -> bool:
    """Whether the test rows go on with the series of training."""
    path = column_path(DROPPED, group)
    return file[f"test/{path}"][0] in file[path][:_FIRST_ROWS]


def _time(data: DataFile, series: Series, kinds: tuple[str, ...]) -> tuple[int, float] | None:
    """A column that mostly moves by one interval from a step to the next, and that interval. Dates come first."""
    with data.open() as read:
        x = with_gaps_as_nan(read(0, int(series.edges[-1])).x)[series.rows_at(np.arange(series.edges[-1]))]
    changes = np.delete(np.diff(x, axis=0), series.edges[1:-1] - 1, axis=0)
    for at in sorted((at for at, kind in enumerate(kinds) if kind != "category"), key=lambda at: kinds[at] != "date"):
        interval = np.median(np.nan_to_num(changes[:, at]))
        is_even = np.mean(abs(changes[:, at] - interval) < 0.15 * abs(interval)) > _REGULAR
        if interval and ((kinds[at] == "date" and (is_even or data.group.parts)) or (is_even and interval > 0)):
            return at, abs(float(interval))
    return None
