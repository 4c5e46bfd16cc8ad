"""The products of a hidden layer H: its outputs, H·V, and a pass's way forward and back."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from elmmpi.base import spans
from elmmpi.base.spans import Span
from elmmpi.linalg.backends import blas
from elmmpi.linalg.backends.cpu import PLAIN, Array, Backend
from elmmpi.model.activations import Neurons

_PIECE_BYTES = 2**20
_LEAST_ROWS = 64
_BLOCK_NEURONS = 8192
ThreadMap = Callable[..., Iterable[np.ndarray]]
"""A `map` that may use threads, in each of which BLAS starts no further ones."""
Join = Callable[[np.ndarray], np.ndarray] | None

DEVICE_H_VALUES = 2**27
"""Of H, that a device holds at once in a pass."""


def activate(
    z: Array, neurons: Neurons, out: Array, backend: Backend, shift: Array | None = None, row_scale: Array | None = None
) -> None:
    """out ← row_scale · (H − shift), for (k, d) inputs. All arrays are the back end's."""
    function, centres = neurons.function, neurons.weights.T
    if neurons.are_products:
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


def kernel_for(
    backend: Backend, groups: Sequence[Neurons], dtype: type, thread_map: ThreadMap, threads: int, join: Join
) -> "Kernel":
    if backend.library == "numpy":
        return Kernel(groups, dtype, thread_map, threads, join)
    return DeviceKernel(backend, groups, dtype, join)


@dataclass(frozen=True)
class _Block:
    """Neurons g([z, 1, ‖z‖²]·matrix). Only gaussian ones have a row for ‖z‖²."""

    columns: slice
    neurons: Neurons
    matrix: np.ndarray

    @classmethod
    def of(cls, first: int, neurons: Neurons, dtype: type) -> "_Block":
        rows = [neurons.weights, neurons.bias]
        if neurons.function.norm == 2:
            centres, bias = neurons.weights, neurons.bias
            rows = [-2 * bias * centres, bias * np.einsum("ij,ij->j", centres, centres), bias]
        with np.errstate(over="ignore"):
            matrix: np.ndarray = np.vstack(rows, dtype=dtype)
        return cls(slice(first, first + len(neurons)), neurons, matrix)

    def fill(self, inputs: np.ndarray, h: np.ndarray) -> None:
        if self.neurons.are_products:
            np.matmul(inputs[:, : len(self.matrix)], self.matrix, out=h)
            self.neurons.function.numpy(h)
        else:
            activate(inputs[:, :-2], self.neurons, h, PLAIN)


class Kernel:
    """The passes of the iterative method, on pieces of H that never leave the processor's cache.

    All arrays are the host's. If other ranks hold the rest of the layer, `join` adds up their scores.
    """

    def __init__(self, groups: Sequence[Neurons], dtype: type, thread_map: ThreadMap, threads: int, join: Join) -> None:
        self._dtype, self._thread_map, self._threads, self._join = dtype, thread_map, threads, join
        self._blocks: list[_Block] = []
        self._neurons = 0
        widest = min(_BLOCK_NEURONS, sum(map(len, groups)) // threads + 1) if join else _BLOCK_NEURONS
        for group in groups:
            for start, stop in spans.pieces([(0, len(group))], widest):
                self._blocks.append(_Block.of(self._neurons + start, group[start:stop], dtype))
            self._neurons += len(group)

    def scores(self, z: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """(k, c): H·vectors"""
        return self._run(z, vectors, None)[0]

    def forward_backward(
        self, z: np.ndarray, vectors: np.ndarray, y: np.ndarray, weight: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The (k, c) scores H·vectors, and the (m, c) values of Hᵀ·weight·(y − scores)."""
        # Scaled to about 1, so that float32 has the range for them.
        size = np.maximum(abs(vectors).max(axis=0, initial=1e-300), abs(y).max(axis=0, initial=0))
        heaviest = weight.max(initial=1e-300)
        wanted = (y / size).astype(self._dtype), (weight[:, None] / heaviest).astype(self._dtype)
        scores, gradient = self._run(z, vectors / size, wanted)
        return scores * size, gradient * (size * heaviest)

    @np.errstate(all="ignore")  # the sums are checked for overflow
    def _run(
        self, z: np.ndarray, vectors: np.ndarray, wanted: tuple[np.ndarray, np.ndarray] | None
    ) -> tuple[np.ndarray, np.ndarray]:
        rows, outputs, vectors = len(z), vectors.shape[1], np.ascontiguousarray(vectors, self._dtype)
        inputs = np.column_stack([z, np.ones(rows, z.dtype), np.einsum("ij,ij->i", z, z)])
        scores: np.ndarray = np.zeros((rows, outputs), self._dtype)
        blas.count(2.0 * rows * self._neurons * (z.shape[1] + outputs * (2 if wanted else 1)))
        # Ranks that join their scores must wait for each other, so they take a whole chunk, and threads share its
        # neurons. Otherwise threads share the rows, a piece at a time. Wide products need taller pieces.
        fitting = _PIECE_BYTES // (scores.itemsize * max(self._neurons, 1))
        height = max(rows, 1) if self._join else max(fitting, _LEAST_ROWS, z.shape[1] + outputs)
        lanes = spans.split([(0, rows)], 1 if self._join else self._threads)
        outer, inner = (map, self._thread_map) if self._join or self._threads == 1 else (self._thread_map, map)

        @np.errstate(all="ignore")
        def lane(share: list[Span]) -> np.ndarray:
            gradient = np.zeros_like(vectors)
            room = [np.empty((min(height, rows), block.matrix.shape[1]), self._dtype) for block in self._blocks]

            @np.errstate(all="ignore")
            def there(block: _Block, h: np.ndarray) -> np.ndarray:
                block.fill(inputs[piece], h)
                return h @ vectors[block.columns]

            def back(block: _Block, h: np.ndarray) -> np.ndarray:
                return np.add(part := gradient[block.columns], h.T @ residuals, out=part)

            for start, stop in spans.pieces(share, height):
                piece, h = slice(start, stop), [buffer[: stop - start] for buffer in room]
                scores[piece] = sum(inner(there, self._blocks, h))
                if self._join:
                    self._join(scores[piece])
                if wanted:
                    residuals = wanted[1][piece] * (wanted[0][piece] - scores[piece])
                    list(inner(back, self._blocks, h))
            return gradient

        gradient = np.sum(list(outer(lane, lanes)), axis=0, dtype=float)
        return scores.astype(float), gradient


class DeviceKernel(Kernel):
    """Its pieces of H lie on a device, where they should be large."""

    def __init__(self, backend: Backend, groups: Sequence[Neurons], dtype: type, join: Join) -> None:
        self._backend, self._dtype, self._join = backend, dtype, join
        self._groups = [
            Neurons(g.activation, backend.put(g.weights, dtype), backend.put(g.bias, dtype)) for g in groups
        ]
        self._edges = [0, *accumulate(map(len, groups))]

    def _run(
        self, z: np.ndarray, vectors: np.ndarray, wanted: tuple[np.ndarray, np.ndarray] | None
    ) -> tuple[np.ndarray, np.ndarray]:
        backend, dtype, rows, neurons = self._backend, self._dtype, len(z), self._edges[-1]
        inputs, given = backend.put(z, dtype), backend.put(vectors, dtype)
        y, weight = map(backend.put, wanted) if wanted else (None, None)
        scores, gradient = backend.zeros((rows, vectors.shape[1]), dtype), backend.zeros(vectors.shape, dtype)
        # Ranks that join their scores must do so equally often, so they take a whole chunk.
        height = max(rows if self._join else min(DEVICE_H_VALUES // neurons, rows), 1)
        room = backend.zeros((height, neurons), dtype)
        for piece in (slice(*span) for span in spans.pieces([(0, rows)], height)):
            h = room[: piece.stop - piece.start]
            for group, first in zip(self._groups, self._edges, strict=False):
                activate(inputs[piece], group, h[:, first : first + len(group)], backend)
            backend.multiply(h, given, scores[piece])
            if self._join:
                scores[piece] = backend.put(self._join(backend.get(scores[piece])))
            if y is not None and weight is not None:
                backend.add_product(h, weight[piece] * (y[piece] - scores[piece]), gradient)
        return backend.get(scores).astype(float), backend.get(gradient if wanted else gradient[:0]).astype(float)
