"""What streaming builds up, and the equations that lead from it to a network's weights."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from elmmpi.base import spans
from elmmpi.base.spans import Span, Spans
from elmmpi.data.summaries import uniform_hash
from elmmpi.linalg.backends.cpu import Array
from elmmpi.linalg.ridge import Solution
from elmmpi.linalg.schur import System
from elmmpi.linalg.tiles.bundle import Rectangle
from elmmpi.linalg.tiles.tiled import TiledMatrix
from elmmpi.model.calibration import NOVELTY_PROBES
from elmmpi.model.feed import Encoding
from elmmpi.model.record import Convergence
from elmmpi.parallel.team import Team

_MOST_VALUES_IN_A_RECORD = 2**21
_RECTANGLE = 1024

Steps = tuple[Generator[int, None, None], Callable[[], Spans]]
"""Steps that yield how much of a pass is left, and a function that makes the sums whole and says what is left."""


@dataclass(frozen=True)
class SideSums:
    """The record of the sums besides the Gram matrix, for H and Y less their shifts and with each row's weight w.

    Like the matrix they hold no ridge and are not centred, so rows can be added and subtracted. The dual form uses
    only the shift.
    """

    shift: np.ndarray
    """(m,): a middle value of each neuron. Taking it off first leaves little for the centring to cancel."""
    cross: np.ndarray
    """(m, 1 + c): Σ w·hᵀ[1, y]. If it has no rows, it is too large for a record, and lies beside the matrix."""
    totals: np.ndarray
    """(2, 1 + c): Σ w·[1, y], and Σ w·[1, y]²"""

    @classmethod
    def empty(cls, shift: np.ndarray, outputs: int) -> "SideSums":
        return cls(shift, np.broadcast_to(0.0, (len(shift), 1 + outputs)), np.zeros((2, 1 + outputs)))


@dataclass
class Sums:
    """One rank's part of them. When they are whole, the tiles and `cross` of all shards but the first are zero."""

    team: Team
    gram: TiledMatrix
    """G or K. Its team is the ranks that stream the same rows."""
    shift: np.ndarray
    cross: Array
    totals: np.ndarray
    """As in `SideSums`, but `cross` has only the rows of this rank's block, and in the dual form none."""

    @property
    def first_row(self) -> int:
        """Of `cross`."""
        return self.gram.tiling.block(self.team.rank - self.gram.team.root)[0]

    def clear(self) -> None:
        for values in (*self.gram.tiles.values(), self.cross):
            values[:] = 0
        self.totals = np.zeros(self.totals.shape)

    def record(self) -> SideSums:
        """Collective."""
        fits = len(self.shift) * self.totals.shape[1] <= _MOST_VALUES_IN_A_RECORD
        return SideSums(self.shift, self.whole_cross(slice(None)) if fits else self.totals[:0], self.totals)

    def whole_cross(self, columns: slice) -> np.ndarray:
        """Collective."""
        return self.team.stacked(self.gram.backend.get(self.cross[:, columns]), self.first_row, len(self.shift))

    def placed_cross(self) -> Iterator[Rectangle]:
        return placed_rows(self.cross, self.first_row, self.gram.backend.get)

    def diagonal(self) -> np.ndarray:
        """Of whole sums, on all ranks. Collective."""
        return self.team.broadcast_array(self.gram.diagonal(), self.team.root)

    def sizes(self, encoding: Encoding, centred: bool = False) -> tuple[float, ...]:
        """How large whole sums are: the total weight, the trace of G, and each target's squares. Collective."""
        (weight, *y_sums), (_, *y_squares) = self.totals[:, : None if encoding.classes is None else 1]
        squares = np.array([self.diagonal().sum(), *y_squares])
        if centred and weight > 0:
            squares -= np.array([np.linalg.norm(self.whole_cross(slice(1))), *y_sums]) ** 2 / weight
        return float(weight), *squares.tolist()


def placed_rows(values: Array, origin: int, get: Callable[[Array], np.ndarray] = np.asarray) -> Iterator[Rectangle]:
    """Some rows of a matrix, from the `origin` on, in pieces for a bundle."""
    for (top, bottom), (left, right) in product(*(spans.pieces([(0, n)], _RECTANGLE) for n in values.shape)):
        yield slice(origin + top, origin + bottom), slice(left, right), get(values[top:bottom, left:right])


def pool_shards(sums: Sums) -> None:
    """Add the tiles and `cross` of all row shards into those of the first, and set the others to zero. Collective."""
    team, backend, blocks = sums.team, sums.gram.backend, sums.gram.team.size
    shard, step = team.rank // blocks, 1
    while step * blocks < team.size and shard % step == 0:
        giving = shard % (2 * step) == step
        partner = team.rank + (-step if giving else step) * blocks
        for values in [*sums.gram.tiles.values(), sums.cross] if partner < team.size else ():
            if giving:
                team.wait(*team.start_sending(backend.get(values), partner))
                values[:] = 0
            else:
                values += backend.put(team.receive_array(np.empty(values.shape, order="F"), partner))
        step *= 2


@dataclass(frozen=True)
class Sketch:
    """More outputs of the network, whose squares add up to a row's leverage over the mean of the training rows'."""

    weights: np.ndarray
    bias: np.ndarray
    """As in `Fit`."""
    unit: float = 1.0
    """The leverage that counts as 1."""

    def over(self, leverage: float) -> "Sketch":
        root = np.sqrt(leverage if leverage > 0 else 1.0)
        return Sketch(self.weights / root, self.bias / root, self.unit * leverage)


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

    @property
    def freedom(self) -> float:
        """Its degrees of freedom, as its sketch estimates them."""
        assert self.sketch
        return 1 + self.weight * self.sketch.unit

    @property
    def relative_error(self) -> float:
        """Of the worst target, against its spread."""
        return float(np.sqrt(np.max(self.errors / np.where(self.total_squares > 0, self.total_squares, np.inf))))


class Equations(ABC):
    """Making them, and all their methods, are collective."""

    system: System

    @abstractmethod
    def fit(self, solution: Solution, sketched: bool = False) -> Fit: ...

    def smaller_fits(self, solution: Solution, sizes: Sequence[int]) -> list[tuple[np.ndarray, np.ndarray]]:
        """As in `Fit`, the weights and the bias of the first neurons' network for each size, if they come cheaply."""
        return []
