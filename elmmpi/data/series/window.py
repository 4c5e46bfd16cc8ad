"""How the steps around one step become the network's rows, and how its scores become a forecast.

Rows are known by their bits. So all arithmetic here is elementwise, and no result depends on the others of its block.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, TypeAdapter

from elmmpi.base.settings import Auto, Count, Name, Section, Whole
from elmmpi.base.wording import counted, joined
from elmmpi.data.kinds import codes_of
from elmmpi.data.table import Rows

DAY = 86400.0
SHAPES = ("level", "slope", "curvature")
_VALUES_AT_ONCE = 2**17


class WindowSettings(Section):
    past: Annotated[Count, Field(le=10**6)]
    future: Annotated[Whole, Field(le=10**5)] = 0
    centre: Auto | bool = "auto"
    shared: Auto | bool = "auto"
    view: Literal["auto", "steps", "shapes"] = "auto"
    time: Name | None = None


@dataclass(frozen=True)
class Window:
    """Models and states store it. A step gives one row or, if `shared`, one for each target: its *lanes*.

    A forecast's row has a context: for each of its targets the level that was taken off, then their last values, and
    then the number of its lane.
    """

    past: int
    future: int
    inputs: int
    """The columns of a step."""
    channels: tuple[int, ...]
    """Those whose past the network sees."""
    usual: tuple[float, ...]
    """A value of each channel, for a window that has nothing but gaps there."""
    time: int | None = None
    dates: tuple[int, ...] = ()
    categories: tuple[tuple[int, tuple[str, ...]], ...] = ()
    """Columns of which it sees the last step: as the weekday and the hour, or as a flag for each of these words."""
    targets: tuple[int, ...] = ()
    """For a forecast: the place of each among the `channels`, or −1."""
    origins: tuple[float, ...] = ()
    """A usual value of each target."""
    units: tuple[float, ...] = ()
    """If the lanes are brought to one scale: the unit of each."""
    powers: tuple[float, ...] = ()
    """That of its level with which each target's errors have grown."""
    reads_y: bool = True
    """Not if the targets are the very columns of x."""
    centre: bool = False
    shared: bool = False
    shapes: bool = False
    group: str | None = field(default=None, compare=False)
    """The column that tells series apart, wherever a file has it and names no other."""

    @property
    def lanes(self) -> int:
        return len(self.targets) if self.shared else 1

    @property
    def row_targets(self) -> int:
        """Of a forecast, in one row."""
        return len(self.targets) // self.lanes

    @property
    def width(self) -> int:
        """Of a row."""
        of_the_last_step = 2 * len(self.dates) + sum(len(words) for _, words in self.categories)
        return self.channel_width + (0 if self.shared else of_the_last_step)

    @property
    def channel_width(self) -> int:
        """Of its first part, which the channels give."""
        each = len(SHAPES) - self.centre if self.shapes else self.past
        return each if self.shared else each * len(self.channels)

    @property
    def offsets(self) -> np.ndarray:
        """From which the lanes are measured in their units. Centred ones need none."""
        return np.array(self.origins) * bool(self.units and not self.centre)

    @property
    def context_width(self) -> int:
        return 2 * self.row_targets + 1 if self.future else 0

    @property
    def values(self) -> int:
        """That one step takes from its past and its future."""
        return self.past * self.inputs + self.future * len(self.targets)

    @property
    def steps_at_once(self) -> int:
        return max(1, _VALUES_AT_ONCE // self.values)

    def overlap(self, windows: int) -> float:
        """The share of so many that one overlaps. By luck, a pilot may gain some times that in its log loss."""
        return (self.past + self.future) / windows

    @cached_property
    def legendre(self) -> np.ndarray:
        """(past, 2): the weights that give the slope and the curvature, as Legendre coefficients."""
        steps = 2 * np.arange(self.past) - (self.past - 1.0)
        bend = 3 * steps * steps - (self.past**2 - 1)
        return np.column_stack([one * one[-1] / (_summed(np.square(one)[None])[0] or 1) for one in (steps, bend)])

    @np.errstate(invalid="ignore", over="ignore")
    def rows(self, steps: np.ndarray, y: np.ndarray | None, weight: np.ndarray, fills: bool) -> Rows:
        """From (k, past, inputs) steps, in which a gap is NaN. For a forecast, y is (k, 1 + future, c) from now on."""
        seen = [self.channels[at] for at in self.targets] if self.shared else list(self.channels)
        values = steps if seen == list(range(self.inputs)) else steps[:, :, seen]
        if fills and np.isnan(values).any():
            values = _filled(values, np.array(self.usual)[list(self.targets) if self.shared else slice(None)])
        if self.units:
            values, y = (values - self.offsets) / self.units, None if y is None else (y - self.offsets) / self.units
        now, level = values[:, -1], np.zeros(values[:, -1].shape)
        if self.centre or self.shapes:
            level = _summed(values) / self.past
            values = values - level[:, None]
        if self.shapes:
            slope, curvature = (_summed(values * weights[:, None]) for weights in self.legendre.T)
            values = np.stack([slope, curvature] if self.centre else [level, slope, curvature], axis=1)
        x = self._by_lanes(values)
        if not self.shared and (self.dates or self.categories):
            x = np.hstack([x, *self._of_the_last_step(steps[:, -1], fills)])
        if not self.future:
            return Rows(x, y, weight)
        own = np.arange(len(self.targets)) if self.shared else np.array(self.targets)
        level = np.where((own >= 0) & self.centre, level[:, own], 0)
        last = np.where(own >= 0, now[:, own], 0 if y is None else y[:, 0])
        context = np.column_stack(
            [self._by_lanes(level[:, None]), self._by_lanes(last[:, None]), np.arange(len(x)) % self.lanes]
        )
        y = None if y is None else self._by_lanes(y[:, 1:] - level[:, None])
        return Rows(x, y, np.repeat(weight, self.lanes), context=context)

    def levelled(self, values: np.ndarray, context: np.ndarray | None) -> np.ndarray:
        """(k, …, outputs) scores or targets of some rows, with their level added back."""
        if context is None:
            return values
        level = np.tile(context[:, : self.row_targets], self.future)
        return values + level.reshape(len(level), *[1] * (values.ndim - 2), level.shape[1])

    def by_steps(self, values: np.ndarray) -> np.ndarray:
        """(k, future, c), from (k·lanes, outputs) values of whole steps."""
        by_lanes = values.reshape(len(values) // self.lanes, self.lanes, self.future, self.row_targets)
        return by_lanes.swapaxes(1, 2).reshape(len(by_lanes), self.future, len(self.targets))

    def forecast(self, scores: np.ndarray) -> np.ndarray:
        """Likewise from `levelled` scores, in the user's units."""
        return self.by_steps(scores) * self.units + self.offsets if self.units else self.by_steps(scores)

    def row_names(self, names: Sequence[str] | None) -> tuple[str, ...]:
        """Of the values in a row, from those of the columns."""
        names = names or [f"column {at}" for at in range(self.inputs)]
        channels = ["the channel"] if self.shared else [names[at] for at in self.channels]
        lags = (f"step {-lag}" for lag in reversed(range(self.past)))
        found = [f"{name}: {part}" for part in (SHAPES[self.centre :] if self.shapes else lags) for name in channels]
        found += [f"{names[at]}: {part}" for at in self.dates for part in ("weekday", "hour")]
        found += [f"{names[at]}: {word}" for at, words in self.categories for word in words]
        return tuple(found[: self.width])

    def to_json(self) -> str:
        return TypeAdapter(Window).dump_json(self).decode()

    @classmethod
    def from_json(cls, text: str) -> "Window":
        return TypeAdapter(cls).validate_python(json.loads(text))

    def __str__(self) -> str:
        ahead = f" → the next {self.future:,}" if self.future else ""
        return joined(
            "; ",
            f"{counted(self.past, 'step')} of {counted(len(self.channels), 'channel')}{ahead}",
            "as their level, slope and curvature" if self.shapes else "as they are",
            self.centre and "centred",
            self.shared and "one network for all channels",
            not self.shared and self.dates and "with the weekday and the hour",
        )

    def _by_lanes(self, values: np.ndarray) -> np.ndarray:
        """(k, n, c) values as rows."""
        return (values.swapaxes(1, 2) if self.shared else values).reshape(len(values) * self.lanes, -1)

    def _of_the_last_step(self, step: np.ndarray, fills: bool) -> Iterator[np.ndarray]:
        gap = 0.0 if fills else np.nan
        for seconds in (step[:, [at]] for at in self.dates):
            days = np.floor(seconds / DAY)
            yield np.where(np.isnan(seconds), gap, np.hstack([(days + 3) % 7, (seconds - days * DAY) / 3600]))
        for at, words in self.categories:
            yield np.where(np.isnan(step[:, [at]]), gap, step[:, [at]] == codes_of(words))


def fill_shifts(past: int) -> Iterator[np.ndarray]:
    """Where each step looks for a value, one after the other: ever further back, and at last ahead in its window."""
    for way in (-1, 1):
        yield from ((np.arange(past) + way * 2**power).clip(0, past - 1) for power in range((past - 1).bit_length()))


def _filled(values: np.ndarray, usual: np.ndarray) -> np.ndarray:
    values, with_gaps = values.copy(), np.isnan(values).any(axis=(1, 2))
    own = values[with_gaps]
    for places in fill_shifts(values.shape[1]):
        if (is_gap := np.isnan(own)).any():
            own = np.where(is_gap, own[:, places], own)
    values[with_gaps] = np.where(np.isnan(own), usual, own)
    return values


def _summed(values: np.ndarray) -> np.ndarray:
    """Along the second axis, in an order that depends on its length alone."""
    while (half := values.shape[1] // 2) > 0:
        values, odd = values[:, :half] + values[:, half : 2 * half], values[:, 2 * half :]
        values[:, : odd.shape[1]] += odd
    return values[:, 0]
