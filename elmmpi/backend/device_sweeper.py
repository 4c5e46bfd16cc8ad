"""A `Kernel` whose pieces of H lie on a device, where they should be large."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from elmmpi.backend.activations import Neurons
from elmmpi.backend.cpu import Backend
from elmmpi.backend.sweeper import Join, Kernel
from elmmpi.parallel import spans

PIECE_VALUES, STEP_VALUES = 2**27, 2**25
"""What a device works on at once: of H in a pass, and in an input step."""


class DeviceKernel(Kernel):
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
        height = max(rows if self._join else min(PIECE_VALUES // neurons, rows), 1)
        room = backend.zeros((height, neurons), dtype)
        for piece in (slice(*span) for span in spans.pieces([(0, rows)], height)):
            h = room[: piece.stop - piece.start]
            for group, first in zip(self._groups, self._edges, strict=False):
                backend.activate(inputs[piece], group, h[:, first : first + len(group)], None, None)
            backend.multiply(h, given, scores[piece])
            if self._join:
                scores[piece] = backend.put(self._join(backend.get(scores[piece])))
            if y is not None and weight is not None:
                backend.add_product(h, weight[piece] * (y[piece] - scores[piece]), gradient)
        return backend.get(scores).astype(float), backend.get(gradient if wanted else gradient[:0]).astype(float)
