"""Products with H and with its transpose, on pieces of H that never leave the processor's cache."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from elmmpi.backend import blas
from elmmpi.backend.activations import ACTIVATIONS, Neurons, distances
from elmmpi.parallel import spans
from elmmpi.parallel.spans import Span

_PIECE_BYTES = 2**20
_LEAST_ROWS = 64
_BLOCK_NEURONS = 8192
ThreadMap = Callable[..., Iterable[np.ndarray]]
"""A `map` that may use threads, in each of which BLAS starts no further ones."""
Join = Callable[[np.ndarray], np.ndarray] | None


@dataclass(frozen=True)
class _Block:
    """Neurons g([z, 1, ‖z‖²]·matrix). Only gaussian ones have a row for ‖z‖²."""

    columns: slice
    neurons: Neurons
    matrix: np.ndarray

    @classmethod
    def of(cls, first: int, neurons: Neurons, dtype: type) -> "_Block":
        rows = [neurons.weights, neurons.bias]
        if neurons.activation == "gaussian":
            centres, bias = neurons.weights, neurons.bias
            rows = [-2 * bias * centres, bias * np.einsum("ij,ij->j", centres, centres), bias]
        with np.errstate(over="ignore"):
            matrix: np.ndarray = np.vstack(rows, dtype=dtype)
        return cls(slice(first, first + len(neurons)), neurons, matrix)

    def fill(self, inputs: np.ndarray, h: np.ndarray) -> None:
        if self.neurons.are_products:
            np.matmul(inputs[:, : len(self.matrix)], self.matrix, out=h)
        else:
            h[:] = self.neurons.bias * distances(inputs[:, :-2], self.neurons) ** 2
        ACTIVATIONS[self.neurons.activation](h)


class Kernel:
    """All arrays are the host's. If other ranks hold the rest of the layer, `join` adds up their scores."""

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
