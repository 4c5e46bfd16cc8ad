"""One small network, fitted to two thirds of a sample and judged on the rest. It runs on one thread of one rank."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from elmmpi.backend import blas
from elmmpi.backend.cpu import PLAIN
from elmmpi.network.design import Design, Metric
from elmmpi.network.drawing import Group, draw
from elmmpi.network.inits import DataSummary
from elmmpi.network.layer import Layer
from elmmpi.network.uncertainty import calibrated
from elmmpi.settings.schema import GroupSettings

_RIDGES = 10.0 ** np.arange(-6, 2.5)
_FEW_ROWS = 2000
_MOST_SHARED, _MOST_SHARED_VALUES = 16, 20_000


@dataclass(frozen=True)
class PilotRows:
    """The sample after some input steps. The first rows are those to fit."""

    summary: DataSummary
    z: np.ndarray
    """(n, d), in float32."""
    y: np.ndarray
    """(n, c): targets of unit variance, or one-hot classes."""
    weight: np.ndarray
    has_classes: bool
    neurons: int
    fitted_rows: int

    @property
    def fitted(self) -> slice:
        return slice(self.fitted_rows)

    @property
    def judged(self) -> slice:
        return slice(self.fitted_rows, None)

    @property
    def few(self) -> slice:
        """Fitted rows, enough for a mean."""
        return slice(min(self.fitted.stop, _FEW_ROWS))

    @cached_property
    def variances(self) -> np.ndarray:
        return self.z.var(axis=0, dtype=float)

    @cached_property
    def moments(self) -> np.ndarray:
        """As a `Metric` has them. There are too few directions to tell one row from another."""
        mean, (rows, width) = self.z.mean(axis=0, dtype=float), self.z[self.few].shape
        count = min(width, _MOST_SHARED, _MOST_SHARED_VALUES // width, rows // 10)
        centred = np.nan_to_num(self.z[self.few] - mean) / np.sqrt(rows)
        basis = np.random.Generator(np.random.PCG64(0)).standard_normal((width, count))
        for _ in range(4):
            basis = np.linalg.qr(centred.T @ (centred @ basis))[0]
        shared = np.linalg.qr(centred @ basis)[0].T @ centred
        own = np.sqrt(np.maximum(np.square(centred).sum(axis=0) - np.square(shared).sum(axis=0), 0))
        return np.vstack([mean, own, shared])

    def even_metric(self) -> Metric:
        return self.metric(np.ones(width := self.z.shape[1]), np.empty((width, 0)))

    def metric(self, columns: np.ndarray, directions: np.ndarray) -> Metric:
        columns, along = columns * ~self.summary.ignored, self.z[self.few] @ directions.astype(np.float32)
        spread = np.sqrt(self.variances @ columns**2 + along.var(axis=0, dtype=float).sum()) or 1.0
        return Metric(columns / spread, directions / spread, self.moments)

    def drawn(self, design: Design) -> Layer:
        neurons = draw(Group(GroupSettings(neurons=self.neurons), 0, design), 0, self.neurons, self.summary)
        return Layer((neurons,)).on(PLAIN, np.float32)


@dataclass(frozen=True)
class Outcome:
    losses: np.ndarray
    """Of each judged row, times its share of their weight."""
    weights: np.ndarray
    """Of the outputs."""

    @property
    def loss(self) -> float:
        return float(self.losses.sum())

    def beats(self, other: "Outcome", margin: float) -> bool:
        """By more than so many standard errors of the difference."""
        gains = other.losses - self.losses
        return bool(gains.sum() > margin * gains.std() * np.sqrt(len(gains)))


@np.errstate(all="ignore")
def fit_pilot(problem: PilotRows, design: Design) -> Outcome | None:
    """None if it gives no finite scores."""
    fitted, weight = problem.fitted, problem.weight
    h = problem.drawn(design).outputs(problem.z, np.empty((len(problem.z), problem.neurons), np.float32))
    share = (weight[fitted] / weight[fitted].sum()).astype(np.float32)
    h -= share @ h[fitted]
    h[fitted] *= np.sqrt(share)[:, None]
    gram, mean = (h[fitted].T @ h[fitted]).astype(float), share @ problem.y[fitted]
    rhs = (h[fitted].T @ (np.sqrt(share)[:, None] * (problem.y[fitted] - mean))).astype(float)
    if not (np.isfinite(gram).all() and gram.trace() > 0):
        return None

    @cache
    def trial(at: int) -> tuple[float, np.ndarray, np.ndarray]:
        weights = _solved(gram, rhs, _RIDGES[at] * gram.trace() / len(gram))
        losses = _losses(problem, h[problem.judged] @ weights.astype(np.float32) + mean)
        return float(np.nan_to_num(losses.sum(), nan=np.inf)), losses, weights

    at = len(_RIDGES) // 2
    while (
        best := min(range(max(at - 1, 0), min(at + 2, len(_RIDGES))), key=lambda near: (trial(near)[0], near != at))
    ) != at:
        at = best
    loss, losses, weights = trial(at)
    return Outcome(losses, weights.astype(np.float32)) if np.isfinite(loss) else None


def guessed(problem: PilotRows) -> Outcome:
    """That of always giving the mean."""
    mean = np.average(problem.y[problem.fitted], 0, problem.weight[problem.fitted])
    return Outcome(_losses(problem, np.broadcast_to(mean, problem.y[problem.judged].shape)), mean[:0])


def _solved(gram: np.ndarray, rhs: np.ndarray, ridge: float) -> np.ndarray:
    factor, weights = np.array(gram, order="F"), np.array(rhs, order="F")
    factor[np.diag_indices(len(factor))] += ridge
    if not blas.cholesky(factor):
        return weights * np.nan
    for transposed in (True, False):
        blas.solve_triangle(factor, weights, transposed)
    return weights


def _losses(problem: PilotRows, scores: np.ndarray) -> np.ndarray:
    y, weight = problem.y[problem.judged], problem.weight[problem.judged]
    if problem.has_classes:
        scores = calibrated(scores.astype(float), y.argmax(axis=1), weight)
    return np.square(scores - y).mean(axis=1) * weight / weight.sum()
