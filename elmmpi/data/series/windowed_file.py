"""A file of steps, read as the rows that its windows give."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import h5py
import numpy as np

from elmmpi.base import spans
from elmmpi.base.errors import InputError
from elmmpi.base.spans import Spans
from elmmpi.data.data_file import DataFile
from elmmpi.data.series.order import Series, survey
from elmmpi.data.series.window import Window
from elmmpi.data.signature import Signature
from elmmpi.data.table import Reader, Rows, Table, stacked, with_gaps_as_nan
from elmmpi.parallel.team import Team

_WINDOWS_READ_AHEAD, _LEAST_VALUES = 16, 2**14
_MOST_LOST_STEPS = 0.1
Stretches = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray | None, np.ndarray]]
"""For some steps: the steps, the y and the weight that `Window.rows` takes."""


@dataclass(frozen=True, eq=False, kw_only=True)
class WindowedFile(DataFile):
    """A forecast without a whole window has weight 0."""

    steps: DataFile
    window: Window
    series: Series
    labelled: bool
    skips: bool

    @property
    def rows(self) -> int:
        return self.steps.rows * self.window.lanes

    @property
    def width(self) -> int:
        return self.window.width

    @property
    def y_width(self) -> int:
        return self.window.future * self.window.row_targets or self.steps.y_width

    @property
    def row_shape(self) -> tuple[int, ...]:
        return (self.width,)

    @property
    def signature(self) -> Signature:
        return replace(self.steps.signature, window=self.window)

    @property
    def band_bytes(self) -> int:
        return self.steps.band_bytes + 16 * self._steps_ahead * (self.steps.width + self.steps.y_width + 1)

    @property
    def usable(self) -> tuple[np.ndarray, np.ndarray]:
        """In each series, the first place that can be trained on, and the end of those."""
        window, edges = self.window, self.series.edges
        starts = edges[:-1] + (window.past - 1 if window.future else 0)
        return starts, np.maximum(edges[1:] - window.future, starts)

    @property
    def unevenness(self) -> str | None:
        time, kinds = self.window.time, self.x.kinds
        found = self.series.unevenness(is_clock=time is not None and bool(kinds) and kinds[time] != "number")
        return _lost_steps(self) if self.marks.lost else found and f"{self.path} has {found}"

    def rows_between(self, starts: np.ndarray, stops: np.ndarray) -> Spans:
        """As in `Series`."""
        return [
            (start * self.window.lanes, stop * self.window.lanes) for start, stop in self.series.between(starts, stops)
        ]

    def place(self, part: str, row: int, column: int) -> str:
        return self.steps.place(part, row // self.window.lanes, column)

    @contextmanager
    def open(self, opened: h5py.File | None = None) -> Iterator[Reader]:
        window, lanes = self.window, self.window.lanes
        with self.stretches() as stretches:

            def read(start: int, stop: int) -> Rows:
                pieces = spans.pieces([(start // lanes, -(-stop // lanes))], window.steps_at_once)
                rows = stacked([window.rows(*stretches(np.arange(*span)), self.takes_gaps) for span in pieces])
                rows = rows[start % lanes : start % lanes + stop - start]
                if self.labelled and window.future:  # so that what is no window does not count as skipped
                    for values in filter(lambda one: one is not None, (rows.x, rows.y, rows.context)):
                        values[rows.weight == 0] = 0  # type: ignore[index]
                return rows

            yield read

    @contextmanager
    def stretches(self) -> Iterator[Stretches]:
        window, held, origin = self.window, None, 0
        with self.steps.open() as read:

            def stretches(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
                nonlocal held, origin
                before, after, is_whole = self.series.around(rows, window.past, window.future)
                first, end = int(before[:, 0].min()), int(after[:, -1].max()) + 1
                if held is None or first < origin or end > origin + len(held.x):
                    goes_on = held is not None and origin <= first <= origin + len(held.x)
                    origin, ahead = first, first + self._steps_ahead if goes_on else end
                    origin, ahead = (origin, ahead) if self.series.order is None else (0, self.steps.rows)
                    held = self._checked(read(origin, min(max(end, ahead), self.steps.rows)), origin)
                steps, weight = np.take(held.x, before - origin, axis=0), held.weight[rows - origin]
                if held.y is None or not window.future:
                    return steps, None if held.y is None else held.y[rows - origin], weight
                return steps, np.take(held.y, after - origin, axis=0), np.where(is_whole, weight, 0)

            yield stretches

    @property
    def _steps_ahead(self) -> int:
        if self.series.order is not None:
            return self.steps.rows
        return max(_WINDOWS_READ_AHEAD * (self.window.past + self.window.future), _LEAST_VALUES // self.steps.width)

    def _checked(self, rows: Rows, start: int) -> Rows:
        """Where gaps are filled, a step may lack its target. Only the windows that need it are then left out."""
        window = self.window
        if not self.skips:
            Table([self.steps]).checked(0, start, replace(rows, y=None) if self.takes_gaps else rows)
        x = with_gaps_as_nan(rows.x)
        if not (window.future and self.labelled):
            return replace(rows, x=x)
        y = x[:, [window.channels[at] for at in window.targets]] if rows.y is None else with_gaps_as_nan(rows.y)
        return replace(rows, x=x, y=y)


def windowed(team: Team, files: Sequence[DataFile], window: Window, labelled: bool, skips: bool) -> list[WindowedFile]:
    """Collective."""
    for file in files:
        if file.width != window.inputs:
            raise InputError(f"{file.path} has {file.width} columns, but the steps of this run have {window.inputs}.")
        if file.marks.lost > _MOST_LOST_STEPS:
            raise InputError(_lost_steps(file))
    return [
        WindowedFile(
            **vars(replace(file, has_checked_itself=True)),
            steps=file,
            window=window,
            series=series,
            labelled=labelled,
            skips=skips,
        )
        for file, series in zip(files, survey(team, files, window.time), strict=True)
    ]


def _lost_steps(file: DataFile) -> str:
    return (
        f"convert has taken {100 * file.marks.lost:.2g}% of the rows out of {file.path}, so its windows join steps "
        "that lay apart. Convert it with --series, without --missing skip, and split it only with --test-last."
    )


def steps_of(file: DataFile) -> DataFile:
    """The file with its rows as they are stored."""
    return file.steps if isinstance(file, WindowedFile) else file


def remarks_on(files: Sequence[DataFile]) -> list[str]:
    """About the uneven steps of the first few that have some."""
    return [remark for file in files if isinstance(file, WindowedFile) and (remark := file.unevenness)][:3]
