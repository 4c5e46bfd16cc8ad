"""From whole sums to a linear system, and from its solution to the weights of the network."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from elmmpi.data.picks import uniform_hash
from elmmpi.network.novelty import NOVELTY_PROBES
from elmmpi.network.record import Convergence
from elmmpi.parallel.spans import Span
from elmmpi.solver.ridge import Solution
from elmmpi.solver.system import System


@dataclass(frozen=True)
class Sketch:
    """More outputs of the network, whose squares add up to a row's leverage over the mean of the training rows'."""

    weights: np.ndarray
    bias: np.ndarray
    """As in `Fit`."""

    def over(self, leverage: float) -> "Sketch":
        root = np.sqrt(leverage if leverage > 0 else 1.0)
        return Sketch(self.weights / root, self.bias / root)


def random_signs(span: Span, stream: int) -> np.ndarray:
    """Some rows of a matrix Ω for which Ω·Ωᵀ is the identity on average. They do not depend on who asks."""
    places = np.arange(span[0] * NOVELTY_PROBES, span[1] * NOVELTY_PROBES).reshape(-1, NOVELTY_PROBES)
    return np.asfortranarray(np.where(uniform_hash(places, stream) < 0.5, -1, 1) / np.sqrt(NOVELTY_PROBES))


@dataclass(frozen=True)
class Fit:
    """Output weights, and how well they fit the training rows."""

    weights: np.ndarray
    """(k, c), for this rank's block of the hidden layer."""
    bias: np.ndarray
    errors: np.ndarray
    total_squares: np.ndarray
    """(c,) each: weighted sums of squares, of the errors and of the targets' deviations from their mean."""
    weight: float
    rounding_error: float | None = None
    """Of the scores, relative to their spread, where it was measured."""
    convergence: Convergence | None = None
    sketch: Sketch | None = None
    ridges: np.ndarray | None = None
    """(c,), if each target has its own."""


class Equations(ABC):
    """Making them, and all their methods, are collective."""

    system: System

    @abstractmethod
    def fit(self, solution: Solution, sketched: bool = False) -> Fit: ...

    def smaller_fits(self, solution: Solution, sizes: Sequence[int]) -> list[tuple[np.ndarray, np.ndarray]]:
        """As in `Fit`, the weights and the bias of the first neurons' network for each size, if they come cheaply."""
        return []
