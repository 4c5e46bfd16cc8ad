"""Linear neurons for a forecast, so that its layer holds the best linear map, and how much say the others get."""

import math
from dataclasses import replace

import numpy as np

from elmmpi.model.activations import Layer, Neurons
from elmmpi.model.neurons.designs import Design, Lines
from elmmpi.model.neurons.pilot import Outcome, PilotRows, PilotSums, guessed

_RECENT = slice(-1500, None)
"""The columns that these pilots see."""
_MOST_DIRECTION_VALUES = 50_000
_FACTORS, _FAINT = (0.1, 0.3, 1.0, 3.0, 10.0), 0.03
"""The spread of the other neurons' outputs, against that of the lines. It is faint unless they clearly help."""
_MARGIN, _LUCK = 1.0, 3.0
"""In standard errors, and as in `Window.overlap`."""
_SHARE_BESIDE_OTHERS = 0.75


def linear_map(problem: PilotRows) -> np.ndarray:
    """(d, c)"""
    weights, outcome = (
        np.zeros((problem.z.shape[1], problem.y.shape[1])),
        PilotSums(problem, Layer(()), _RECENT).outcome(),
    )
    if outcome:
        weights[_RECENT] = outcome.weights
    return weights


def beyond(problem: PilotRows, weights: np.ndarray) -> PilotRows:
    """With what that map leaves, for the search to suit the other neurons to."""
    rest = problem.y - problem.z @ weights.astype(np.float32)
    rest -= rest.mean(axis=0)
    return replace(problem, y=rest / (rest.std() or 1))


def with_lines(problem: PilotRows, design: Design, weights: np.ndarray, overlap: float) -> tuple[Design, Outcome]:
    """The first lines lie along the pilot's map, so that few of them hold most of it."""
    spreads = (problem.z[problem.few] @ weights).std(axis=0)
    directions = (weights[:, spreads > 0] / spreads[spreads > 0])[:, : max(_MOST_DIRECTION_VALUES // len(weights), 1)]
    layer = Layer((Neurons("linear", directions, np.zeros(directions.shape[1])), *problem.drawn(design).groups))
    sums = PilotSums(problem, layer, _RECENT)
    is_line = np.arange(len(sums.gram)) < len(sums.gram) - problem.neurons
    spread = float(np.sqrt(sums.gram.diagonal()[~is_line].mean(dtype=float))) or 1.0
    linear = best = sums.outcome(1.0 * is_line)
    chosen = _FAINT
    for factor in _FACTORS:
        tried = sums.outcome(np.where(is_line, 1, factor / spread), best)
        if tried and (not (linear and best) or (tried.loss < best.loss and _helps(tried, linear, overlap))):
            best, chosen = tried, factor
    share = 1.0 if chosen == _FAINT else _SHARE_BESIDE_OTHERS
    return replace(design, lines=Lines(directions, share, float(f"{spread / chosen:.2g}"))), best or guessed(problem)


def _helps(tried: Outcome, linear: Outcome, overlap: float) -> bool:
    return tried.beats(linear, _MARGIN) and tried.loss < math.exp(-_LUCK * overlap) * linear.loss


def unjudged(width: int) -> Lines:
    return Lines(np.zeros((width, 0)), 1.0, 1 / _FAINT)
