"""A sample of windows, and what it tells about each target: whether it drifts, and how large its errors are."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from elmmpi.data.series.window import Window
from elmmpi.data.summaries import spaced
from elmmpi.model.widths import clear_slope

_DRIFTING = 0.3
"""The share of a target's variance that may lie between the quarters."""
_PULL_OF_A_WALK, _BY_CHANCE = 1.55, 1.89
"""The mean of the Dickey–Fuller distribution, and how much more one random walk in a hundred shows."""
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
    """Whether any of them may leave the levels that it has had."""

    @np.errstate(all="ignore")
    def of_a_forecast(self, window: Window) -> Self:
        spreads, powers, pulls, slow, shares = [], [], [], [], []
        for y, own in zip(self.y.transpose(2, 0, 1), window.targets, strict=True):
            past = y[:, :1] if own < 0 else self.steps[:, :, window.channels[own]]
            spreads.append(_spread(past, y[:, (window.future + 1) // 2]))
            is_whole = np.isfinite(y[:, 1]) & np.isfinite(past[:, -1])
            if len(y := y[is_whole]) < 2 * _WINDOWS_FOR_A_LAG or not np.ptp(past[is_whole, -1]):
                powers.append(0.0)
                continue
            errors, level, pull = _autoregression(past[is_whole], y[:, 1])
            quarters, levels = np.unique(self.quarters[is_whole], return_inverse=True)[1], np.nanmean(y, axis=1)
            powers.append(_power(errors, levels, quarters) if np.nanmin(y) >= 0 else 0.0)
            pulls.append(pull / (1 + window.overlap(self.total)))  # the test is made for far more steps than lags
            slow.append(np.bincount(np.flatnonzero(is_whole), level, len(is_whole)))
            shares.append(_means(levels, quarters)[quarters].var() / levels.var())
        drifts = not (pulls and _return(pulls, slow)) or max(shares) > _DRIFTING
        least = 1e-3 * np.nan_to_num(np.fmax.reduce(self.y[:, 0]) - np.fmin.reduce(self.y[:, 0]))
        sizes = np.where(least > 0, np.maximum(spreads, least), max(spreads) or 1)
        return replace(self, spreads=sizes, powers=tuple(powers), drifts=drifts)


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


def _return(pulls: list[float], levels: list[np.ndarray]) -> bool:
    """Whether nine targets in ten do. Those whose levels move apart confirm each other."""
    values = np.column_stack([levels[at] for at in spaced(len(levels), _MOST_COMPARED)])
    values = np.nan_to_num(values / np.linalg.norm(values, axis=0))
    apart = np.fmax(np.square(values).sum() ** 2 / np.square(values.T @ values).sum(), 1)
    return bool(np.quantile(pulls, 0.1, method="lower") > _PULL_OF_A_WALK + _BY_CHANCE / apart**0.5)


def _power(errors: np.ndarray, levels: np.ndarray, quarters: np.ndarray) -> float:
    """That of the level with which the errors clearly grow from one quarter to another."""
    sizes, levels = _means(abs(errors), quarters), _means(levels, quarters)
    logs, along = (np.log(own)[(sizes > 0) & (levels > 0), None] for own in (sizes, levels))
    slope, doubt = clear_slope(logs, along) if len(logs) > 3 else (0, 0)
    return round(float(np.clip(slope, 0, 1).sum()), 2) if slope > 2 * doubt else 0.0


def _means(values: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    return np.bincount(numbers, values) / np.bincount(numbers)
