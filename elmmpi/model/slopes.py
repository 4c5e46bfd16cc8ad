"""The derivatives of a layer: the lines of H for rows with an operator or a gradient, and a network's own gradient.

With a = z·w + b, a row that asks for A·f + B·∇f + Σ Cₖₗ·∂ₖ∂ₗf has the line A·g(a) + (B·w)·g′(a) + (wᵀCw)·g″(a).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from elmmpi.base import spans
from elmmpi.data.derivatives import Operators
from elmmpi.linalg.backends.cpu import Array
from elmmpi.model.activations import Layer, Neurons
from elmmpi.model.kernels.plain import Kernel

_NEURONS_AT_ONCE = 1024


@dataclass(frozen=True)
class Balance:
    """How derivatives weigh against values. The first run fixes it."""

    units: np.ndarray
    """(d,): the deviation of each input."""
    gradient_weight: float = 1.0

    def factors(self, derivatives: np.ndarray | None) -> np.ndarray | float:
        """On the rows' weights. They bring the coefficients of each, for standardised inputs, to a length of 1."""
        if (operators := Operators.of(derivatives, np.where(self.units > 0, self.units, 1))) is None:
            return 1.0
        return 1 / np.where(operators.sizes > 0, operators.sizes, np.inf)

    def is_like(self, other: "Balance") -> bool:
        return self.gradient_weight == other.gradient_weight and np.allclose(self.units, other.units, 1e-12, 0)


class Slopes:
    """Of a layer without rules. Arrays are the back end's, and derivatives are by z."""

    def __init__(self, layer: Layer, kernel_of: Callable[[Layer], Kernel]) -> None:
        self._layer, self._kernel_of, self._twins = layer, kernel_of, dict[tuple[int, str, float], Kernel]()
        self.kernel = kernel_of(layer)

    def lines(self, z: Array, operators: Operators | None, out: Array, shift: Array, row_scale: Array) -> Array:
        """(k, m) values of row_scale·(H − A·shift), where H has the line of each row's operator."""
        if operators is None:
            return self.kernel.outputs(z, out, shift, row_scale)
        backend = self.kernel.backend
        value, first, diagonal, square = map(backend.put, vars(operators).values())
        for at, neurons, g, twin in self._groups(z):
            weights, line = neurons.weights, value[:, None] * (g if shift is None else g - shift[at])
            if operators.first.any():
                line += self._product(first, weights) * neurons.function.slope(g, twin)
            if operators.diagonal.any() or operators.square.size:
                assert neurons.function.curvature
                along = self._product(diagonal, weights * weights)
                for k in range(len(weights) if operators.square.size else 0):
                    along += self._product(square[:, k * len(weights) : (k + 1) * len(weights)], weights) * weights[k]
                line += along * neurons.function.curvature(g, twin)
            out[:, at] = line if row_scale is None else line * row_scale[:, None]
        return out

    def slopes(self, z: Array, out: Array, row_scale: Array) -> Array:
        """(k, m) values of row_scale·g′(a). Times row j of the `weights`, they are the lines for input j."""
        for at, neurons, g, twin in self._groups(z):
            out[:, at] = neurons.function.slope(g, twin) * row_scale[:, None]
        return out

    @cached_property
    def weights(self) -> Array:
        """(d, m)"""
        return self.kernel.backend.put(np.hstack([neurons.weights for neurons in self._layer.groups]))

    def gradients(self, z: Array, vectors: Array) -> Array:
        """(k, c·d): those of H·vectors."""
        inputs, total = z.shape[1], self.kernel.backend.zeros((len(z), vectors.shape[1] * z.shape[1]))
        for at, neurons, g, twin in self._groups(z):
            slopes = neurons.function.slope(g, twin)
            for target, vector in enumerate(vectors[at].T):
                own = total[:, target * inputs : (target + 1) * inputs]
                if neurons.function.norm:  # a = bias·‖z − weights‖²
                    vector = -2 * neurons.bias * vector
                    own -= z * self._product(slopes, vector[:, None])
                own += self._product(slopes, (neurons.weights * vector).T)
        return total

    def _groups(self, z: Array) -> Iterator[tuple[slice, Neurons, Array, Callable[[str, float], Array]]]:
        """A few neurons at a time, with their place, their outputs and their twins."""
        for (at, own), (_, placed) in zip(self._layer.placed(), self.kernel.layer.placed(), strict=True):
            for start, stop in spans.pieces([(0, len(own))], _NEURONS_AT_ONCE):
                twin = partial(self._twin, z, at.start + start, own[start:stop])
                yield slice(at.start + start, at.start + stop), placed[start:stop], twin(own.activation, 0), twin

    def _twin(self, z: Array, place: int, neurons: Neurons, activation: str, more: float) -> Array:
        if (key := (place, activation, more)) not in self._twins:
            self._twins[key] = self._kernel_of(Layer((Neurons(activation, neurons.weights, neurons.bias + more),)))
        return self._twins[key].outputs(z)

    def _product(self, a: Array, b: Array) -> Array:
        self.kernel.backend.multiply(a, b, out := self.kernel.backend.zeros((len(a), b.shape[1])))
        return out
