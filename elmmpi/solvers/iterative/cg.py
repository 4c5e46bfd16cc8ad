"""Preconditioned conjugate gradients on the true system, as values that can be saved between any two chunks of rows.

The unknowns are the weights above the bias, (m + 1, c), so H gains a column of ones and nothing need be centred.
The products are made in float32 while that gains digits. A pass in float64 then measures the true gradient.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from elmmpi.base.spans import Spans
from elmmpi.linalg.backends.cpu import Array
from elmmpi.solvers.sums import Fit

# Scores that hardly vary are held to this share of the targets' size, since their own spread may be mere rounding.
_LEAST_SPREAD = 1e-3
_MARGIN = 1.4  # by which a measured error may exceed the foreseen one
_USELESS_REACH = 0.05
_RECENT_PASSES = 6
TOTALS_POWERS = np.array([0, 1, 2, 1, 2, 2])
"""Of the targets' unit, in each of the totals."""


@dataclass(frozen=True)
class GradientPass:
    """A pass over the rows that sums [H, 1]ᵀ·w·(Y − [H, 1]·vectors). Y counts as 0 unless it `measures`."""

    vectors: np.ndarray
    measures: bool
    double: bool
    left: Spans
    gradient_sums: np.ndarray
    totals: np.ndarray
    """(6, c), as `add_totals` gives them, if it measures."""

    @classmethod
    def over(cls, rows: Spans, vectors: np.ndarray, measures: bool, double: bool) -> "GradientPass":
        return cls(vectors, measures, double, rows, np.zeros(vectors.shape), np.zeros((6, vectors.shape[1])))


def add_totals(totals: Array, y: Array, scores: Array, weight: Array) -> None:
    """The weighted sums of 1, y, y², the scores, their squares, and the squared errors."""
    totals[0] += weight.sum()
    for at, term in enumerate((y, y**2, scores, scores**2, (y - scores) ** 2), 1):
        totals[at] += weight @ term


@dataclass(frozen=True)
class CGState:
    weights: np.ndarray
    ridge: float = 0.0
    rows: int = 0
    """How many the gradient is of."""
    gradient: np.ndarray | None = None
    """Downhill: T − (G + λI)·weights."""
    totals: np.ndarray | None = None
    is_measured: bool = False
    """The gradient comes straight from the rows, in float64."""
    last_step: tuple[np.ndarray, np.ndarray] | None = None
    """Its direction p, and (G + λI)·p."""
    errors: tuple[float, ...] = ()
    """After each pass with this ridge and this sample."""
    measured_error: float | None = None
    """The last of those that was measured in float64."""
    reach: float = 1e-6
    """By what factor the error can fall before the rounding of float32 takes over."""
    gradient_pass: GradientPass | None = None

    @property
    def needs_double(self) -> bool:
        return self.reach > _USELESS_REACH

    def restarted(self) -> "CGState":
        """From the same weights, with another sample."""
        return CGState(self.weights, reach=self.reach)

    def gradient_at(self, ridge: float) -> np.ndarray:
        assert self.gradient is not None
        return np.vstack([self.gradient[:-1] + (self.ridge - ridge) * self.weights[:-1], self.gradient[-1]])

    def measuring(self, rows: Spans, double: bool) -> "CGState":
        return replace(self, gradient_pass=GradientPass.over(rows, self.weights, True, double or self.needs_double))

    def stepping(self, rows: Spans, step: np.ndarray) -> "CGState":
        """Along the preconditioned gradient, less its part along the last step. That holds for any gradient."""
        if self.last_step:
            direction, image = self.last_step
            step = step - direction * _ratio(_dots(step, image), _dots(direction, image))
        return replace(
            self, gradient_pass=GradientPass.over(rows, _ratio(step, abs(step).max(axis=0)), False, self.needs_double)
        )

    def after(self, gradient_pass: GradientPass) -> "CGState":
        """With the result of a finished pass."""
        gradient_sums = gradient_pass.gradient_sums.copy()
        gradient_sums[:-1] -= self.ridge * gradient_pass.vectors[:-1]
        if gradient_pass.measures:
            return replace(
                self,
                gradient=gradient_sums,
                totals=gradient_pass.totals,
                is_measured=gradient_pass.double,
                gradient_pass=None,
            )
        assert self.gradient is not None and self.totals is not None
        direction, image = gradient_pass.vectors, -gradient_sums
        slope = _dots(self.gradient, direction)
        length = _ratio(slope, _dots(direction, image))
        weights, totals = self.weights + length * direction, self.totals.copy()
        # The objective has fallen by length·slope, and the squared errors are that less the penalty.
        totals[5] -= length * slope + self.ridge * _dots((weights + self.weights)[:-1], (length * direction)[:-1])
        moved = replace(self, weights=weights, gradient=self.gradient - length * image, totals=totals)
        return replace(moved, last_step=(direction, image), is_measured=False, gradient_pass=None)

    def error(self, step: np.ndarray, against_residuals: bool = False) -> float:
        """The RMS error of the worst target's scores, relative to their spread. `step` is M⁻¹·gradient.

        With A = G + λI, the weights are A⁻¹·gradient from the optimum. So gradientᵀ·A⁻¹·gradient is the squared error
        of the scores and a little more, and the sample's M is close to A.
        """
        assert self.gradient is not None and self.totals is not None
        weight, _, y_squares, scores, score_squares, residuals = self.totals
        if against_residuals:
            size = np.maximum(residuals, _LEAST_SPREAD**4 * y_squares)
        else:
            size = np.maximum(score_squares - scores**2 / weight, _LEAST_SPREAD**2 * y_squares)
        return math.sqrt(_ratio(abs(_dots(self.gradient, step)), size).max())

    def judged(self, error: float) -> "CGState":
        """With the error of its gradient noted. If a measured one is worse than foreseen, rounding is the cause."""
        if not self.is_measured:
            return replace(self, errors=(*self.errors, error))
        if self.errors and error > _MARGIN * self.errors[-1]:
            reach = max(self.reach, error / (self.measured_error or math.inf))
            return replace(self, errors=(error,), measured_error=error, reach=reach)
        return replace(self, errors=(*self.errors[:-1], error), measured_error=error)

    def has_hit_the_floor(self, error: float) -> bool:
        """Whether steps in float64 have left this newly measured error where it was."""
        return self.is_measured and self.needs_double and error > 0.7 * (self.measured_error or math.inf)

    def should_measure(self, tolerance: float) -> bool:
        """The way down is cut into as few equal falls as float32 can make, with a measurement after each."""
        start, goal = self.measured_error or self.errors[0], tolerance / _MARGIN
        # Until the first measurement, the gradient carries the rounding of the scores themselves.
        if self.is_measured or self.errors[-1] <= max(goal, (self.reach if self.measured_error is None else 0.0)):
            return not self.is_measured
        falls = 1 if self.needs_double else max(math.ceil(math.log(goal / start, self.reach)), 1)
        return self.errors[-1] <= start * (goal / start) ** (1 / falls)

    def passes_left(self, tolerance: float) -> float | None:
        """At the recent rate, once there is one."""
        recent = self.errors[-1 - _RECENT_PASSES :]
        if len(recent) < 3:
            return None
        rate = math.log(recent[-1] / recent[0]) / (len(recent) - 1) if recent[0] and recent[-1] else -math.inf
        if rate >= 0:
            return math.inf
        return 1 + max(math.ceil(math.log(tolerance / _MARGIN / (recent[-1] or 1)) / rate), 0)

    def has_stalled(self, tolerance: float, affordable: float) -> bool:
        """Whether more passes are left than are `affordable`. A few wild rows slow only the first ones."""
        return len(self.errors) > _RECENT_PASSES and (self.passes_left(tolerance) or 0) > affordable

    def fit(self, target_shift: np.ndarray, own: slice) -> Fit:
        """For the rank with these neurons."""
        assert self.totals is not None
        weight, y, y_squares, _, _, errors = self.totals
        total_squares = np.maximum(y_squares - y**2 / weight, 0)
        return Fit(
            self.weights[own], self.weights[-1] + target_shift, np.maximum(errors, 0), total_squares, float(weight[0])
        )


def _dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", a, b)


def _ratio(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """A target that is solved exactly gives 0 / 0."""
    return a / np.where(b > 0, b, 1) * (b > 0)
