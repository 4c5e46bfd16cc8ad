"""The kernel in the back end's own operations: for a device, for a small job, and as the reference."""

from collections.abc import Callable
from functools import partial

import numpy as np

from elmmpi.base import spans
from elmmpi.linalg.backends.cpu import Array, Backend
from elmmpi.model.activations import Layer, Neurons

_NEURONS_AT_ONCE = 1024
_LEAST_ROWS = 64
Join = Callable[[np.ndarray], np.ndarray] | None
"""Adds up the scores of the ranks that hold the parts of a layer."""

DEVICE_H_VALUES = 2**27
"""Of H, that a device holds at once in a pass."""


class Kernel:
    """A layer on a back end. All arrays are the back end's, and z and the vectors have the kernel's `dtype`."""

    def __init__(self, layer: Layer, backend: Backend, dtype: type) -> None:
        put = partial(backend.put, dtype=dtype)
        self.layer = Layer(tuple(Neurons(one.activation, put(one.weights), put(one.bias)) for one in layer.groups))
        self.backend, self.dtype = backend, dtype

    def outputs(self, z: Array, out: Array = None, shift: Array = None, row_scale: Array = None) -> Array:
        """(k, m) values of row_scale·(H − shift), for (k, d) inputs after their steps."""
        out = self.backend.zeros((len(z), len(self.layer)), self.dtype) if out is None else out
        for columns, group in self.layer.placed():
            self._activate(z, group, out[:, columns], None if shift is None else shift[columns], row_scale)
        return out

    def scores(self, z: Array, vectors: Array) -> Array:
        """(k, c) values of H·vectors in float64, for which H is never held whole."""
        backend, shape = self.backend, (len(z), vectors.shape[1])
        result, term = backend.zeros(shape), backend.zeros(shape, self.dtype)
        room = backend.zeros((len(z), min(len(self.layer), _NEURONS_AT_ONCE)), self.dtype)
        for start, stop in spans.pieces([(0, len(self.layer))], _NEURONS_AT_ONCE):
            for columns, group in self.layer.part(start, stop).placed():
                self._activate(z, group, room[:, columns], None, None)
            backend.multiply(room[:, : stop - start], vectors[start:stop], term)
            result += term
        return result

    @np.errstate(all="ignore")  # the sums are checked for overflow
    def forward_backward(
        self, z: Array, vectors: Array, y: Array, weight: Array, join: Join = None
    ) -> tuple[Array, Array]:
        """The (k, c) scores H·vectors, and the (m, c) values of Hᵀ·weight·(y − scores). Those four are in float64."""
        backend, neurons, targets = self.backend, len(self.layer), vectors.shape[1]
        if join:  # all ranks must call it equally often
            height = len(z)
        elif backend.library == "numpy":  # a piece stays in the cache, but wide products need a taller one
            height = max(backend.piece_values // neurons, _LEAST_ROWS, z.shape[1] + targets)
        else:
            height = DEVICE_H_VALUES // neurons
        height = max(min(height, len(z)), 1)
        room, thin = backend.zeros((height, neurons), self.dtype), backend.zeros((height, targets), self.dtype)
        scores, gradient = backend.zeros((len(z), targets)), backend.zeros((neurons, targets))
        term = backend.zeros((neurons, targets), self.dtype)
        for start, stop in spans.pieces([(0, len(z))], height):
            piece, h, own = slice(start, stop), room[: stop - start], thin[: stop - start]
            backend.multiply(self.outputs(z[piece], h), vectors, own)
            scores[piece] = backend.put(join(backend.get(own))) if join else own
            own[:] = weight[piece, None] * (y[piece] - scores[piece])
            backend.multiply(h.T, own, term)
            gradient += term
        return scores, gradient

    def _activate(self, z: Array, neurons: Neurons, out: Array, shift: Array, row_scale: Array) -> None:
        activate(z, neurons, out, self.backend, shift, row_scale)


def activate(
    z: Array, neurons: Neurons, out: Array, backend: Backend, shift: Array | None = None, row_scale: Array | None = None
) -> None:
    """out ← row_scale · (H − shift), for (k, d) inputs. All arrays are the back end's."""
    if neurons.are_rules:
        backend.boxes(z, neurons.weights, neurons.bias, out)
        if shift is not None:
            out -= shift
        if row_scale is not None:
            out *= row_scale[:, None]
        return
    function, centres = neurons.function, neurons.weights.T
    if neurons.function.is_of_products:
        backend.multiply(z, neurons.weights, out)
    squares = backend.squares(z) if function.norm == 2 else None

    @np.errstate(over="ignore", under="ignore", invalid="ignore")  # the sums are checked for overflow
    def finish(rows: slice, columns: slice) -> None:
        piece = out[rows, columns]
        if function.norm is None:
            piece += neurons.bias[columns]
        elif squares is None:
            piece[:] = neurons.bias[columns] * backend.distances(z[rows], centres[columns], function.norm) ** 2
        else:
            piece *= -2
            piece += squares[rows, None]
            piece += backend.squares(centres[columns])
            piece *= neurons.bias[columns]
        getattr(function, backend.library)(piece)
        if shift is not None:
            piece -= shift[columns]
        if row_scale is not None:
            piece *= row_scale[rows, None]

    backend.in_pieces(out, finish)
