"""Along which columns and directions a pilot's scores change."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from elmmpi.backend.activations import ACTIVATIONS, Neurons
from elmmpi.network.design import Design, Metric
from elmmpi.pilots.pilot import PilotRows

_MOST_DIRECTIONS, _MOST_DIRECTION_VALUES = 32, 50_000
_STEP = 0.01
_MIXTURES, _CLEARLY, _SHARE_OF_THE_MISSED = 24, 1.5, 0.5
_FLIPS, _LEAST_FLIPS_OF_A_COLUMN = 30_000, 4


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
    h = problem.drawn(design).outputs(problem.z, np.empty((len(problem.z), problem.neurons), np.float32))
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
    ACTIVATIONS[neurons.activation](sums)
    return sums
