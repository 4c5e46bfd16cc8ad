"""A sample of windows, and what it tells about each target: whether it drifts, and how large its errors are."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from elmmpi.data.series.window import Window
from elmmpi.data.summaries import spaced
from elmmpi.model.widths import clear_slope

_DRIFTING = 0.3
"""The share of a target's variance that may lie between the quarters."""
_PULL_OF_A_WALK, _MORE_BY_CHANCE = 1.55, 1.89
"""The mean of the Dickey–Fuller distribution, and how much more one random walk in a hundred shows."""
_COMPOUNDING = -3.0
"""A pull below this is a push, as of growth by a percentage."""
_MOST_LAGS, _WINDOWS_FOR_A_LAG, _MOST_COMPARED = 400, 4, 100


@dataclass(frozen=True)
class SampledWindows:
    steps: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    """As `Window.rows` takes them."""
    parts: np.ndarray
    """The number of the series, or of the stretch of time, that each judges with. It is −1 for those to fit."""
    total: int
    """The windows that they were drawn from."""
    quarters: np.ndarray
    """A number for each quarter of each series."""
    spreads: np.ndarray = field(default_factory=lambda: np.ones(1))
    """Of a forecast's targets: about the sizes of their errors."""
    powers: tuple[float, ...] = ()
    """As in a `Window`."""
    drifts: bool = False
    """Unless the levels tell what comes next, because the targets return to them or grow in proportion to them."""

    @np.errstate(all="ignore")
    def of_a_forecast(self, window: Window) -> Self:
        spreads, powers, courses = [], [], []
        for y, own in zip(self.y.transpose(2, 0, 1), window.targets, strict=True):
            past = y[:, :1] if own < 0 else self.steps[:, :, window.channels[own]]
            spreads.append(_spread(past, y[:, (window.future + 1) // 2]))
            course = _course(past, y, self.quarters)
            powers.append(course.power if course else 0.0)
            courses += [course] if course else []
        least = 1e-3 * np.nan_to_num(np.fmax.reduce(self.y[:, 0]) - np.fmin.reduce(self.y[:, 0]))
        return replace(
            self,
            spreads=np.where(least > 0, np.maximum(spreads, least), max(spreads) or 1),
            powers=tuple(powers),
            drifts=not (
                courses and (_compound(courses) or _return_to_their_levels(courses, window.overlap(self.total)))
            ),
        )


@dataclass(frozen=True)
class _Course:
    """Of a target that changes."""

    pull: float
    levels: np.ndarray
    """As from `_autoregression`, with 0 for a window that has a gap."""
    between_quarters: float
    """That share of its variance."""
    power: float


def _course(past: np.ndarray, y: np.ndarray, quarters: np.ndarray) -> _Course | None:
    is_whole, levels = np.isfinite(y[:, 1]) & np.isfinite(past[:, -1]), np.zeros(len(y))
    past, y, quarters = past[is_whole], y[is_whole], np.unique(quarters[is_whole], return_inverse=True)[1]
    if len(y) < 2 * _WINDOWS_FOR_A_LAG or not np.ptp(past[:, -1]):
        return None
    errors, levels[is_whole], pull = _autoregression(past, y[:, 1])
    means = np.nanmean(y, axis=1)
    power = _power(errors, means, quarters) if np.nanmin(y) >= 0 else 0.0
    return _Course(pull, levels, _means(means, quarters)[quarters].var() / means.var(), power)


def _spread(past: np.ndarray, later: np.ndarray) -> float:
    """The distance from that one of the past steps which is nearest on average."""
    squares = np.square(np.ma.masked_invalid(past) - np.ma.masked_invalid(later[:, None]))
    return float(np.ma.filled(squares.mean(axis=0).min(), 0)) ** 0.5


def _autoregression(past: np.ndarray, following: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The next change is fitted to the last changes and the level, as in the augmented Dickey–Fuller test.

    It gives the errors, the part of the level that the changes do not tell, and its pull in standard errors.
    """
    lags, last = min(_MOST_LAGS, past.shape[1], len(past) // _WINDOWS_FOR_A_LAG), past[:, -1]
    both, size = np.column_stack([following - last, last]), abs(last - last.mean()).max()
    changes = np.nan_to_num(np.diff(past[:, -lags:]) / size)
    both, changes = (both - both.mean(axis=0)) / size, changes - changes.mean(axis=0)
    products = changes.T @ changes + 1e-12 * len(past) * np.eye(changes.shape[1])
    change, level = (both - changes @ np.linalg.solve(products, changes.T @ both)).T
    pull = -(change @ level) / (level @ level)
    errors = change + pull * level
    return errors, level, float(pull * np.sqrt((len(past) - lags - 1) * (level @ level) / (errors @ errors)))


def _compound(courses: list[_Course]) -> bool:
    return all(one.pull < _COMPOUNDING for one in courses)


def _return_to_their_levels(courses: list[_Course], overlap: float) -> bool:
    """Nine in ten must pass the test, which is stricter for few windows. Those that move apart confirm each other."""
    levels = np.column_stack([courses[at].levels for at in spaced(len(courses), _MOST_COMPARED)])
    levels = np.nan_to_num(levels / np.linalg.norm(levels, axis=0))
    apart = np.fmax(np.square(levels).sum() ** 2 / np.square(levels.T @ levels).sum(), 1)
    pull = np.quantile([one.pull for one in courses], 0.1, method="lower") / (1 + overlap)
    is_level = all(one.between_quarters <= _DRIFTING for one in courses)
    return is_level and bool(pull > _PULL_OF_A_WALK + _MORE_BY_CHANCE / apart**0.5)


def _power(errors: np.ndarray, levels: np.ndarray, quarters: np.ndarray) -> float:
    """That of the level with which the errors clearly grow from one quarter to another."""
    sizes, levels = _means(abs(errors), quarters), _means(levels, quarters)
    logs, along = (np.log(own)[(sizes > 0) & (levels > 0), None] for own in (sizes, levels))
    slope, doubt = clear_slope(logs, along) if len(logs) > 3 else (0, 0)
    return round(float(np.clip(slope, 0, 1).sum()), 2) if slope > 2 * doubt else 0.0


def _means(values: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    return np.bincount(numbers, values) / np.bincount(numbers)
