"""Column statistics that merge without losing digits."""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Moments:
    """Weighted statistics of each column.

    The mean is kept as its distance from one of the rows, so a column near 1e9 with unit spread is as exact as a
    centred one, and the way the rows were split does not show in the result.
    """

    weight: float
    origin: np.ndarray
    distance: np.ndarray
    squares: np.ndarray
    """The weighted sum of squared deviations from the mean."""
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, weight: np.ndarray) -> "Moments":
        """Of (k, d) values with (k,) positive weights."""
        total, origin = float(weight.sum()), values[0].astype(float)
        with np.errstate(over="ignore", invalid="ignore"):
            deviations = values.astype(float)
            deviations -= origin
            distance = weight @ deviations / total
            deviations -= distance
            squares = weight @ np.square(deviations, out=deviations)
        return cls(total, origin, distance, squares, values.min(axis=0).astype(float), values.max(axis=0).astype(float))

    @property
    def mean(self) -> np.ndarray:
        return self.origin + self.distance

    def centred(self) -> "Moments":
        """The same statistics, which no longer hold a row."""
        return replace(self, origin=self.mean, distance=self.distance - (self.mean - self.origin))

    @property
    def deviation(self) -> np.ndarray:
        """The standard deviation, or the range where the squares have overflowed or underflowed."""
        deviation = np.sqrt(self.squares / self.weight)
        return np.where(np.isfinite(deviation) & (deviation > 1e-150), deviation, self.high - self.low)

    @property
    def constant(self) -> np.ndarray:
        """Which columns differ by no more than rounding, as 0.1 + 0.2 does from 0.3."""
        return self.high - self.low <= 16 * np.spacing(np.maximum(abs(self.low), abs(self.high)))


def merged(first: Moments | None, second: Moments | None) -> Moments | None:
    """The statistics of both sets of rows, by the update of Chan, Golub and LeVeque."""
    if first is None or second is None:
        return first or second
    weight = first.weight + second.weight
    with np.errstate(over="ignore", invalid="ignore"):
        gap = (second.origin - first.origin) + (second.distance - first.distance)
        return Moments(
            weight,
            first.origin,
            first.distance + gap * (second.weight / weight),
            first.squares + second.squares + gap**2 * (first.weight / weight * second.weight),
            np.minimum(first.low, second.low),
            np.maximum(first.high, second.high),
        )
