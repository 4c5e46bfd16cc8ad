"""The kernel whose loops are compiled for the processor that it runs on."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Literal, TypeVar

import numpy as np

from elmmpi.base import spans
from elmmpi.base.spans import Span
from elmmpi.linalg.backends import blas
from elmmpi.linalg.backends.cpu import Backend
from elmmpi.model.activations import ACTIVATIONS, RULE, Layer, Neurons
from elmmpi.model.kernels import loops
from elmmpi.model.kernels.plain import Join, Kernel
from elmmpi.model.kernels.simd import Processor, compiled

_THIN = 128
"""With more inputs or targets the products are most of the work, and BLAS makes them."""
_PIECE_ROWS = 4 * loops.TILE_ROWS
_CACHE_LINE = 64
_RULE_VALUES = 2**17
T = TypeVar("T")


class CompiledKernel(Kernel):
    def __init__(self, layer: Layer, backend: Backend, dtype: type, processor: str) -> None:
        super().__init__(layer, backend, dtype)
        self._processor = Processor.named(processor)
        self._width = loops.tile_width(self._processor, dtype)

    def scores(self, z: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return self._pass(z, vectors, {})[0] if self._is_thin(z, vectors) else super().scores(z, vectors)

    def forward_backward(
        self, z: np.ndarray, vectors: np.ndarray, y: np.ndarray, weight: np.ndarray, join: Join = None
    ) -> tuple[np.ndarray, np.ndarray]:
        if join or not self._is_thin(z, vectors):
            return super().forward_backward(z, vectors, y, weight, join)
        return self._pass(z, vectors, {"y": np.ascontiguousarray(y), "weight": weight[:, None]})

    def _activate(
        self, z: np.ndarray, neurons: Neurons, out: np.ndarray, shift: np.ndarray | None, row_scale: np.ndarray | None
    ) -> None:
        if not out.size:
            return
        if neurons.are_rules:

            def keep(rows: slice, h: np.ndarray) -> None:
                out[rows] = h.T

            self._with_rules(z, neurons, keep, shift, row_scale)
            return
        (head, tail), is_wide = _terms(neurons), z.shape[1] > _THIN and neurons.function.is_of_products
        if is_wide:
            self.backend.multiply(z, head, out)
        else:
            blas.count(2.0 * out.size * z.shape[1])
        inputs = _inputs(z, len(tail), with_z=not is_wide)
        matrix = tail if is_wide else np.vstack([head, tail])
        shift = np.zeros(len(neurons), self.dtype) if shift is None else np.ascontiguousarray(shift)
        scale = np.ones(len(z), self.dtype) if row_scale is None else np.ascontiguousarray(row_scale)

        # The vectors lie along the axis on which `out` is contiguous.
        by_rows = out.strides[1] == out.itemsize
        items, lines, out = (inputs, matrix, out) if by_rows else (np.ascontiguousarray(matrix.T), inputs.T, out.T)
        own, along = (scale, shift) if by_rows else (shift, scale)
        program = compiled(self._processor, loops.outputs, neurons.activation, self.dtype, is_wide, by_rows)
        packed, along = self._packed(lines), self._packed(along[None]).reshape(1, -1)
        whole = out.shape[1] // self._width * self._width

        def fill(span: Span) -> None:
            part = slice(*span)
            given = {"items": items[part], "own": own[None, part]}
            if whole:
                program(packed=packed, out=out[part, :whole], along=along, **given)
            if rest := out.shape[1] - whole:
                block: np.ndarray = np.zeros((span[1] - span[0], self._width), self.dtype)
                block[:, :rest] = out[part, whole:]
                program(packed=packed[-len(lines) :], out=block, along=along[:, whole:], **given)
                out[part, whole:] = block[:, :rest]

        self.backend.in_shares(len(items), fill)

    def _with_rules(
        self,
        z: np.ndarray,
        rules: Neurons,
        use: Callable[[slice, np.ndarray], T],
        shift: np.ndarray | None = None,
        row_scale: np.ndarray | None = None,
    ) -> list[T]:
        """What `use` makes of each piece of the rows and their (m, k) outputs, while those are in the cache."""
        (numbers, bounds), width = np.split(rules.weights, 2), self._width
        columns, tested = np.unique(abs(numbers).astype(int) - 1, return_inverse=True)
        tested = tested.reshape(numbers.shape) + len(columns) * (numbers < 0)
        shift = np.zeros(len(rules)) if shift is None else shift
        table: np.ndarray = np.vstack([tested, bounds, rules.bias, shift]).T.astype(self.dtype, order="C")
        program = compiled(self._processor, loops.rules, self.dtype)
        step = max(_RULE_VALUES // len(rules) // width, 1) * width

        def share(span: Span) -> list[T]:
            signed, h = _aligned(2 * len(columns), step, self.dtype), _aligned(len(rules), step, self.dtype)
            scale: np.ndarray = np.ones((1, step), self.dtype)
            results = []
            for start, stop in spans.pieces([span], step):
                signed[: len(columns), : stop - start] = z[start:stop, columns].T
                signed[: len(columns), stop - start :] = 0
                np.negative(signed[: len(columns)], out=signed[len(columns) :])
                scale[0, : stop - start] = 1 if row_scale is None else row_scale[start:stop]
                program(signed=signed, rules=table, out=h, scale=scale)
                results.append(use(slice(start, stop), h[:, : stop - start]))
            return results

        return [result for own in self.backend.in_shares(len(z), share) for result in own]

    def _is_thin(self, z: np.ndarray, vectors: np.ndarray) -> bool:
        return max(z.shape[1], vectors.shape[1]) <= _THIN and bool(len(z) and vectors.size)

    @cached_property
    def _by_activation(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """The places of its neurons in the layer, and their packed weights."""
        found: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {}
        for at, group in (pair for pair in self.layer.placed() if not pair[1].are_rules):
            found.setdefault(group.activation, []).append((np.arange(at.start, at.stop), np.vstack(_terms(group))))
        joined = {name: [np.hstack(part) for part in zip(*found[name], strict=True)] for name in sorted(found)}
        return {name: (places, self._packed(matrix)) for name, (places, matrix) in joined.items()}

    @cached_property
    def _rules(self) -> tuple[np.ndarray, Neurons] | None:
        """All as one group, with their places in the layer."""
        found = [
            (np.arange(at.start, at.stop), one.weights, one.bias) for at, one in self.layer.placed() if one.are_rules
        ]
        if not found:
            return None
        places, weights, bias = map(np.hstack, zip(*found, strict=True))
        return places, Neurons(RULE, weights, bias)

    def _pass(self, z: np.ndarray, vectors: np.ndarray, wanted: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Without `wanted` targets and weights, the gradient is empty.

        The other neurons go forward and back in one loop, so the rules' scores come before it and their gradient after.
        """
        if self._rules is None:
            return self._fused_pass(z, vectors, wanted)
        places, rules = self._rules
        own = vectors[places]
        scores = np.vstack(self._with_rules(z, rules, lambda _, h: np.dot(h.T, own)), dtype=float)
        gradient = np.empty(vectors.shape if wanted else 0)
        if self._by_activation:
            more, gradient = self._fused_pass(z, vectors, wanted and wanted | {"y": wanted["y"] - scores})
            scores += more
        if wanted:
            with np.errstate(all="ignore"):  # the sums are checked for overflow
                residuals = (wanted["weight"] * (wanted["y"] - scores)).astype(self.dtype)
                terms = self._with_rules(z, rules, lambda rows, h: np.dot(h, residuals[rows]))
                gradient[places] = sum(terms, np.zeros(own.shape))
        return scores, gradient

    def _fused_pass(
        self, z: np.ndarray, vectors: np.ndarray, wanted: dict[str, np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        groups, dtype, width, targets = self._by_activation, self.dtype, self._width, vectors.shape[1]
        program = compiled(self._processor, loops.passing, tuple(groups), dtype, bool(wanted))
        blas.count(2.0 * len(z) * len(vectors) * (z.shape[1] + targets * (2 if wanted else 1)))
        inputs = _inputs(z, 2 if any(ACTIVATIONS[name].norm == 2 for name in groups) else 1)
        by_rows = wanted | {"inputs": inputs, "scores": np.empty((len(z), targets))}
        shared: dict[str, np.ndarray] = {}
        for name, (places, weights) in groups.items():
            shared |= {f"{name} weights": weights, f"{name} vectors": self._packed(vectors[places].T, "constant")}

        def share(span: Span) -> np.ndarray:
            room = {"partial": _aligned(targets * _PIECE_ROWS, loops.lanes_of(self._processor, dtype), dtype)}
            room["residuals"] = np.empty((targets, _PIECE_ROWS), dtype)
            for name, (places, _) in groups.items() if wanted else ():
                blocks = math.ceil(len(places) / width)
                room[f"{name} h"] = _aligned(blocks * _PIECE_ROWS, width, dtype)
                room[f"{name} gradient"] = np.zeros((blocks * targets, width))
            program(**shared, **room, **{name: values[slice(*span)] for name, values in by_rows.items()})
            gradient = np.zeros(vectors.shape if wanted else 0)
            for name, (places, _) in groups.items() if wanted else ():
                gradient[places] = (
                    room[f"{name} gradient"].reshape(-1, targets, width).mT.reshape(-1, targets)[: len(places)]
                )
            return gradient

        with np.errstate(all="ignore"):  # the sums are checked for overflow
            return by_rows["scores"], np.sum(self.backend.in_shares(len(z), share), axis=0)

    def _packed(self, matrix: np.ndarray, padding: Literal["edge", "constant"] = "edge") -> np.ndarray:
        """The last block is filled up with its last column, which cannot overflow alone, or with zeros."""
        width, (blocks, rest) = self._width, divmod(matrix.shape[1], self._width)
        packed = _aligned((blocks + bool(rest)) * len(matrix), width, self.dtype)
        view = packed.reshape(-1, len(matrix), width)
        view[:blocks] = matrix[:, : blocks * width].reshape(len(matrix), blocks, width).transpose(1, 0, 2)
        if rest:
            view[-1, :, :rest], view[-1, :, rest:] = matrix[:, -rest:], matrix[:, -1:] if padding == "edge" else 0
        return packed


@np.errstate(all="ignore")  # the sums are checked for overflow
def _terms(neurons: Neurons) -> tuple[np.ndarray, np.ndarray]:
    """Two matrices, with H = g(z·head + [1, ‖z‖²]·tail). Only `gaussian` has a row for ‖z‖²."""
    weights, bias = neurons.weights, neurons.bias
    if neurons.function.norm != 2:
        return weights, bias[None]
    return -2 * bias * weights, np.array([bias * np.einsum("ij,ij->j", weights, weights), bias])


def _inputs(z: np.ndarray, more: int, with_z: bool = True) -> np.ndarray:
    """[z, 1], and ‖z‖² too if two `more` are wanted."""
    count = z.shape[1] if with_z else 0
    inputs = np.empty((len(z), count + more), z.dtype)
    inputs[:, :count], inputs[:, count] = z[:, :count], 1
    if more > 1:
        np.einsum("ij,ij->i", z, z, out=inputs[:, -1])
    return inputs


def _aligned(rows: int, columns: int, dtype: type) -> np.ndarray:
    """Empty, and placed so that no vector straddles two lines of the cache."""
    size = rows * columns * np.dtype(dtype).itemsize
    room = np.empty(size + _CACHE_LINE, np.uint8)
    return room[-room.ctypes.data % _CACHE_LINE :][:size].view(dtype).reshape(rows, columns)
