"""One small network, fitted to two thirds of a sample and judged on the rest, and what its gradients say.

It runs on one thread of one rank.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

import numpy as np

from elmmpi.data.summaries import spaced
from elmmpi.linalg.backends import blas
from elmmpi.model.activations import Layer, Neurons
from elmmpi.model.calibration import calibrated
from elmmpi.model.kernels.choice import kernel_for
from elmmpi.model.neurons.designs import DataSummary, Design, Metric
from elmmpi.model.neurons.groups import Group, GroupSettings, draw

_RIDGES = 10.0 ** np.arange(-6, 2.5)
_NO_LOSS = 1e30
_FEW_ROWS = 2000
WORTH_OF_A_SEARCH = 16
"""What compiling saves a rank on all its pilots, counted in pilots of float64. It must not depend on the ranks."""
_MOST_SHARED, _MOST_SHARED_VALUES = 16, 20_000

_MOST_DIRECTIONS, _MOST_DIRECTION_VALUES = 32, 50_000
_STEP = 0.01
_MIXTURES, _CLEARLY, _SHARE_OF_THE_MISSED = 24, 1.5, 0.5
_FLIPS, _LEAST_FLIPS_OF_A_COLUMN = 30_000, 4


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
    groups: np.ndarray | None = None
    """The number of each judged row's group, if they have any."""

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

    @property
    def tree_targets(self) -> np.ndarray:
        """The second of two classes says nothing more."""
        return self.y[:, :1] if self.has_classes and self.y.shape[1] == 2 else self.y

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

    def drawn(self, design: Design, count: int | None = None) -> Layer:
        count = count or self.neurons
        return draw(Group(GroupSettings(neurons=count), 0, design), 0, count, self.summary)

    def outputs(self, layer: Layer) -> np.ndarray:
        kernel = kernel_for(layer, WORTH_OF_A_SEARCH * len(self.z) * self.neurons, dtype=np.float32)
        return kernel.outputs(self.z, np.empty((len(self.z), len(layer)), np.float32))


@dataclass(frozen=True)
class Outcome:
    losses: np.ndarray
    """Of each judged row or group, times its share of their weight."""
    weights: np.ndarray
    """Of the outputs."""
    ridge: int = 0
    """Its place among those that are tried."""

    @property
    def loss(self) -> float:
        return float(self.losses.sum())

    def beats(self, other: "Outcome", margin: float) -> bool:
        """By more than so many standard errors of the difference."""
        gains = other.losses - self.losses
        return bool(gains.sum() > margin * gains.std() * np.sqrt(len(gains)))


class PilotSums:
    """Those of a layer, from which networks of some of its neurons can be solved."""

    @np.errstate(all="ignore")
    def __init__(self, problem: PilotRows, layer: Layer, columns: slice = slice(0)) -> None:
        """Those `columns` of z stand before the layer's outputs, as linear neurons."""
        fitted, weight, h = problem.fitted, problem.weight, problem.outputs(layer)
        h = np.hstack([problem.z[:, columns], h]) if columns != slice(0) else h
        share = (weight[fitted] / weight[fitted].sum()).astype(np.float32)
        h -= share @ h[fitted]
        h[fitted] *= np.sqrt(share)[:, None]
        self._problem, self._judged, self._mean = problem, h[problem.judged], share @ problem.y[fitted]
        self.gram = h[fitted].T @ h[fitted]
        self._rhs = h[fitted].T @ (np.sqrt(share)[:, None] * (problem.y[fitted] - self._mean))

    @np.errstate(all="ignore")
    def outcome(self, factors: np.ndarray | None = None, near: "Outcome | None" = None) -> "Outcome | None":
        """At the best ridge, with those factors on the neurons' outputs. None if it gives no finite scores."""
        factors = np.ones(len(self.gram)) if factors is None else factors
        used = np.flatnonzero(factors)
        gram = (self.gram if factors.all() else self.gram[np.ix_(used, used)]).astype(float)
        penalties = gram.diagonal() @ factors[used] ** 2 / len(gram) / factors[used] ** 2
        if not (np.isfinite(gram).all() and gram.trace() > 0):
            return None

        @cache
        def trial(at: int) -> Outcome:
            weights = np.zeros(self._rhs.shape, np.float32)
            weights[used] = solved(gram, self._rhs[used], _RIDGES[at] * penalties)
            return Outcome(
                np.nan_to_num(_losses(self._problem, self._judged @ weights + self._mean), nan=np.inf), weights, at
            )

        best = downhill(trial, near.ridge if near else len(_RIDGES) // 2, len(_RIDGES))
        return best if best.loss < _NO_LOSS else None


def downhill(trial: Callable[[int], Outcome], start: int, count: int) -> Outcome:
    """From that place among so many ridges. Where there is no solution, it goes to larger ones."""
    at, best = -1, start
    while best != at:
        at = best
        best = min(range(max(at - 1, 0), min(at + 2, count)), key=lambda one: (trial(one).loss, one != at))
        best = min(at + 1, count - 1) if trial(best).loss >= _NO_LOSS else best
    return trial(at)


def guessed(problem: PilotRows) -> Outcome:
    """That of always giving the mean."""
    mean = np.average(problem.y[problem.fitted], 0, problem.weight[problem.fitted])
    return Outcome(_losses(problem, np.broadcast_to(mean, problem.y[problem.judged].shape)), mean[:0])


def solved(gram: np.ndarray, rhs: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    factor, weights = np.array(gram.T, order="F"), np.array(rhs, float, order="F")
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
    losses = np.square(scores - y).mean(axis=1) * weight / weight.sum()
    return losses if problem.groups is None else np.bincount(problem.groups, losses)


@dataclass(frozen=True)
class Gradients:
    """The mean of ∇f·∇fᵀ over the rows, as its diagonal and its leading eigenvectors (Radhakrishnan et al. 2024)."""

    diagonal: np.ndarray
    vectors: np.ndarray
    values: np.ndarray

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, problem: PilotRows, design: Design, weights: np.ndarray) -> Self:
        """With slopes S, hidden weights V and output weights W, it is V·(SᵀS ∘ WWᵀ)·Vᵀ. That is never formed."""
        neurons, weight = problem.drawn(design).groups[0], problem.weight[problem.few]
        neurons = Neurons(neurons.activation, neurons.weights.astype(np.float32), neurons.bias.astype(np.float32))
        sums, weights = problem.z[problem.few] @ neurons.weights + neurons.bias, weights / (abs(weights).max() or 1)
        slopes = (_activated(neurons, sums + _STEP) - _activated(neurons, sums - _STEP)) / (2 * _STEP)
        slopes *= np.sqrt(weight / weight.sum()).astype(np.float32)[:, None]
        right = neurons.weights.T.astype(float)
        left = right.T @ ((slopes.T @ slopes) * (weights @ weights.T))
        diagonal = np.maximum(np.einsum("ij,ji->i", left, right), 0)
        wanted = _with_flips(diagonal, problem.z, neurons, sums, weights)
        factor = np.sqrt(wanted / np.where(diagonal > 0, diagonal, np.inf))
        left, right = left * factor[:, None], right * factor

        count = min(len(left), _MOST_DIRECTIONS, max(_MOST_DIRECTION_VALUES // len(left), 1))
        basis = np.random.Generator(np.random.PCG64(0)).standard_normal((len(left), count))
        for _ in range(4):
            basis = np.linalg.qr(left @ (right @ basis))[0]
        values, vectors = np.linalg.eigh((basis.T @ left) @ (right @ basis))
        return cls(wanted, basis @ vectors, np.maximum(values, 0))

    @classmethod
    def of_slopes(cls, slopes: np.ndarray) -> Self:
        """From the (k, c, d) slopes of some rows. There are too few directions to tell those of one row."""
        lines = slopes.reshape(-1, width := slopes.shape[2])
        count = min(_MOST_DIRECTIONS, max(_MOST_DIRECTION_VALUES // width, 1), len(slopes) // 4)
        _, sizes, vectors = np.linalg.svd(lines[spaced(len(lines), _FEW_ROWS)], full_matrices=False)
        squares = sizes**2 * max(len(lines) / _FEW_ROWS, 1)
        return cls(np.square(lines).sum(axis=0), vectors[:count].T, squares[:count])

    def metric(self, problem: PilotRows, power: float, has_directions: bool) -> Metric:
        """Weights along that power of the matrix, or of its diagonal."""
        vectors, values = (part[..., : None if has_directions else 0] for part in (self.vectors, self.values))
        return problem.metric(np.maximum(self.diagonal - vectors**2 @ values, 0) ** power, vectors * values**power)


def correlated(problem: PilotRows) -> Metric:
    """Each column by its own bearing on the targets. Among thousands of columns, a first pilot finds none."""
    z, y, weight = (part[problem.fitted] for part in (problem.z, problem.y, problem.weight))
    products = z.T @ ((y - np.average(y, 0, weight)) * (weight / weight.sum())[:, None]).astype(np.float32)
    variances = np.where(problem.variances > 0, problem.variances, np.inf)
    return problem.metric(np.square(products, dtype=float).sum(axis=1) / variances**1.5, np.empty((len(variances), 0)))


@np.errstate(all="ignore")
def widened(problem: PilotRows, design: Design, weights: np.ndarray) -> Metric:
    """The metric with the columns that explain its pilot's errors. Gradients alone never bring a column back.

    A column may matter only together with those that the pilot has. So it is a score test of the column's products
    with mixtures of the pilot's neurons.
    """
    assert design.metric
    random, share = np.random.Generator(np.random.PCG64(0)), (problem.weight / problem.weight.sum()).astype(np.float32)
    h = problem.outputs(problem.drawn(design))
    errors, z = problem.y - h @ weights, problem.z - share @ problem.z
    errors, h = errors - share @ errors, h - share @ h
    mixtures = np.linalg.qr(np.column_stack([share, h @ random.standard_normal((h.shape[1], _MIXTURES), np.float32)]))[
        0
    ]
    terms = (
        mixtures * share[:, None] * (errors @ random.standard_normal((errors.shape[1], mixtures.shape[1]), np.float32))
    )
    found, by_luck = np.square(terms.T @ z, dtype=float).sum(axis=0), np.square(terms).sum(axis=1) @ np.square(z)
    excess = np.nan_to_num(np.maximum(found / by_luck - _CLEARLY, 0) / problem.variances, posinf=0)
    missed = problem.metric(np.sqrt(excess), design.metric.directions[:, :0])
    return problem.metric(
        np.hypot(design.metric.columns, _SHARE_OF_THE_MISSED * missed.columns), design.metric.directions
    )


def _with_flips(squares: np.ndarray, z: np.ndarray, neurons: Neurons, sums: np.ndarray, w: np.ndarray) -> np.ndarray:
    """No row holds a pilot's slope in check on a column of two values. So there take the step from one to the other."""
    low, high, squares = z.min(axis=0), z.max(axis=0), squares.copy()
    columns = np.flatnonzero(((z == low) | (z == high)).all(axis=0) & (high > low))
    sums = sums[: max(_FLIPS // max(len(columns), 1), _LEAST_FLIPS_OF_A_COLUMN)]
    scores = _activated(neurons, sums.copy()) @ w
    for column in columns:
        step = (low[column] + high[column] - 2 * z[: len(sums), column])[:, None]
        change = _activated(neurons, sums + step * neurons.weights[column]) @ w - scores
        squares[column] = np.square(change / step, dtype=float).sum(axis=1).mean()
    return squares


def _activated(neurons: Neurons, sums: np.ndarray) -> np.ndarray:
    neurons.function.numpy(sums)
    return sums
