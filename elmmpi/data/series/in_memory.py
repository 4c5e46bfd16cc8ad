"""The windows of steps that a program hands over."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from elmmpi.base import spans
from elmmpi.base.errors import InputError
from elmmpi.data.frames import is_gap
from elmmpi.data.groups import keys_of
from elmmpi.data.matching import labels_of, whole
from elmmpi.data.series.order import Series
from elmmpi.data.series.window import Window
from elmmpi.data.table import Rows, stacked

_ROWS_AT_ONCE = 2048


def rows_of_steps(
    window: Window, steps: np.ndarray, X: Any, groups: Any, column: str | None, fills: bool
) -> Iterator[Rows]:
    """The (n, inputs) `steps` were made from X. Without `groups`, that `column` of X is taken, if it has it."""
    if groups is None and column in (labels_of(X) or ()) and not hasattr(X, "var_names"):
        groups = X[column]
    steps, series = np.asarray(steps, float), Series.of(_keys(groups, len(steps)))
    if window.time is not None:
        series.timed(steps[:, window.time], lambda row: f"X[{row}, {window.time}]")

    def cut(start: int, stop: int) -> Rows:
        before = series.around(np.arange(start, stop), window.past, 0)[0]
        return window.rows(np.take(steps, before, axis=0), None, np.ones(stop - start), fills)

    for span in spans.pieces([(0, len(steps))], max(_ROWS_AT_ONCE // window.lanes, 1)):
        yield stacked([cut(*part) for part in spans.pieces([span], window.steps_at_once)])


def _keys(groups: Any, count: int) -> np.ndarray:
    if groups is None:
        return np.zeros(count, np.uint64)
    cells = np.asarray(whole(groups, "groups"), object)
    if cells.shape not in ((count,), (count, 1)):
        raise InputError(f"groups has the shape {cells.shape}, but must hold one value for each of {count} steps.")
    names = cells.ravel().tolist()
    if any(map(is_gap, set(names))):
        raise InputError(f"groups[{list(map(is_gap, names)).index(True)}] is missing, but each step needs a group.")
    return keys_of(names)
