"""Drawing rows by their leverage: the share that a row has in its own score. A row unlike all others has nearly 1."""

from dataclasses import dataclass, replace

import numpy as np

from elmmpi.data.picks import RowSample, uniform_hash
from elmmpi.parallel.spans import Spans

_BY_LEVERAGE = 0.5


@dataclass(frozen=True)
class LeveragePass:
    """A pass over the rows that picks some. A row's leverage is about w·‖[h, 1]·sketch‖²."""

    sketch: np.ndarray
    """(m + 1, k)"""
    gain: float
    floor: float
    """A row's chance is floor + gain·leverage."""
    left: Spans
    found: RowSample
    double: bool
    """Whether they are to be summed in float64."""

    def chosen(
        self, rows: np.ndarray, leverage: np.ndarray, weight: np.ndarray, earlier: RowSample
    ) -> tuple[np.ndarray, np.ndarray]:
        """Those of these rows that are picked, and their factors. The sketch was made from the `earlier` picks.

        One of those stood for many rows, which has made its own leverage look that much smaller.
        """
        chance = np.fmin(self.floor + leverage * np.maximum(self.gain, earlier.factors_of(rows)), 1)
        is_picked = (uniform_hash(rows, self.found.drawn_for) < chance) & (weight > 0)
        return rows[is_picked], 1 / chance[is_picked]

    def with_found(self, chosen: list[tuple[np.ndarray, np.ndarray]], left: Spans) -> "LeveragePass":
        rows, factors = map(np.concatenate, zip((self.found.rows, self.found.factors), *chosen, strict=True))
        order = np.argsort(rows)
        return replace(self, left=left, found=replace(self.found, rows=rows[order], factors=factors[order]))


def gain_and_floor(leverages: np.ndarray, share: float) -> tuple[float, float]:
    """That pick this `share` of rows like those with these leverages: half of them blindly, half by leverage."""
    floor, leverages = (1 - _BY_LEVERAGE) * share, np.fmin(leverages, 1e30)
    gains = np.geomspace(1e-3, 1e6, 200)
    shares = [np.minimum(floor + gain * leverages, 1).mean() for gain in gains]
    return float(np.interp(share, shares, gains)), floor
