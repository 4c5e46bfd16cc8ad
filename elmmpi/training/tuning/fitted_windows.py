"""A second witness for a forecast: its errors on the windows that it was fitted to.

The errors of h steps ahead overlap, so k judging windows are worth about k/h. Where those are few, their mean is
mostly chance. It is then drawn towards what generalised cross-validation makes of the many fitted windows.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from elmmpi.data.series.window import Window
from elmmpi.solvers.sums import Fit

_WORTH, _MOST_SAY = 40.0, 0.8
"""Of the fit: in judging errors that do not overlap, and as a share of the verdict."""
_MOST_USED, _MOST_DISTRUST = 0.9, 10.0
"""A fit with more freedom tells nothing. It then counts as that many times worse than it was judged."""
_BY_HEART = 1 / 3
"""Overlapping errors are easier to learn by heart. So each degree of freedom costs this power of the horizon."""
_BY_CHANCE = 2.0
"""In standard errors."""


@dataclass(frozen=True)
class FittedWindows:
    """All arrays are (c,), and errors are mean squares."""

    errors: np.ndarray
    used: np.ndarray
    """The fit's degrees of freedom, over its rows."""
    horizons: np.ndarray
    judging_rows: int

    @classmethod
    def of(cls, window: Window, fit: Fit, judging_weights: np.ndarray) -> Self:
        horizons = np.repeat(np.arange(1, window.future + 1), window.row_targets)
        used = fit.freedom * judging_weights.mean() / fit.weight
        return cls(fit.errors / fit.weight, np.full(len(horizons), used), horizons, len(judging_weights))

    def with_outputs(self, other: Self, taken: np.ndarray) -> Self:
        errors, used = np.where(taken, [other.errors, other.used], [self.errors, self.used])
        return replace(self, errors=errors, used=used)

    def losses(self, judged: np.ndarray) -> np.ndarray:
        """To choose a ridge by, from the errors of the judging rows."""
        return self._pooled(judged, np.fmin(self._left_out(self.horizons**_BY_HEART), _MOST_DISTRUST * judged))

    def widening(self, judged: np.ndarray) -> np.ndarray:
        """Factors on the intervals, in case a calm stretch has judged. None is below 1, since noise may grow.

        Chance has least say one step ahead. A difference beyond it there is one of the noise, and takes them back.
        """
        ratios = np.fmax(self._pooled(judged, self._left_out(1.0)) / np.where(judged > 0, judged, np.inf), 1)
        by_chance = 1 + _BY_CHANCE * np.sqrt(2 * self.horizons / self.judging_rows)
        beyond = np.resize(np.maximum(ratios / by_chance, 1)[self.horizons == 1], len(ratios))
        return np.sqrt((ratios / beyond**2).clip(1, by_chance))

    def _left_out(self, cost: np.ndarray | float) -> np.ndarray:
        """NaN for a fit that has nearly learnt its rows by heart."""
        return self.errors / np.where(self.used < _MOST_USED, 1 - self.used, np.nan) ** (2 * cost)

    def _pooled(self, judged: np.ndarray, left_out: np.ndarray) -> np.ndarray:
        say = np.minimum(_WORTH / (_WORTH + self.judging_rows / self.horizons), _MOST_SAY)
        return judged + say * (left_out - judged)
