"""The back end on the processor. That of another device overrides its methods."""

import math
from collections.abc import Callable, Iterable
from copy import copy
from typing import Any, Self, TypeVar

import numpy as np

from elmmpi.base import spans
from elmmpi.base.spans import Span
from elmmpi.linalg.backends import blas

T = TypeVar("T")
Array = Any
"""An array of a back end: a tile, a part of H, or what is multiplied with one.

Other code may slice and transpose it, and do arithmetic with others like it. All else goes through the back end.
"""
ThreadMap = Callable[..., Iterable[Any]]
"""A `map` that may use threads."""
# A piece of this many values stays in the cache through all the steps that follow the product.
_PIECE_VALUES = 2**16

RUN_ROWS = 512
"""The most rows of one product in float32. A GPU keeps one running sum over them, whose error grows quickly."""


DEVICE_PIECE_VALUES = 2**25
"""What a GPU works on at once."""


class Backend:
    name, library = "cpu", "numpy"
    memory = math.inf
    """The bytes that this rank may use on a device with a memory of its own."""
    piece_values = 2**18
    """How many an input step should work on at once."""

    def __init__(self, dtype: type = np.float64, thread_map: ThreadMap = map, threads: int = 1) -> None:
        """`dtype` is that of the products that make the sums."""
        self.dtype, self._earlier_flops = dtype, blas.flops_done()
        self._thread_map, self._threads = thread_map, threads

    @property
    def flops(self) -> float:
        return blas.flops_done() - self._earlier_flops

    def in_precision(self, dtype: type) -> Self:
        """The same device, with other products."""
        other = copy(self)
        other.dtype = dtype
        return other

    def zeros(self, shape: tuple[int, ...], dtype: Any = np.float64) -> Array:
        """Column-major."""
        return np.zeros(shape, dtype, order="F")

    @np.errstate(over="ignore")  # the sums are checked for overflow
    def put(self, values: np.ndarray, dtype: type | None = None) -> Array:
        """From the host. The result may be the same array."""
        return values.astype(dtype or values.dtype, copy=False)

    def get(self, array: Array) -> np.ndarray:
        """To the host, as for a message or a checkpoint. The result may be the same array."""
        return array

    def wait(self, meanwhile: Callable[[], None]) -> None:
        """Until the device has done all that it was given, so that a `get` need not wait."""

    def symmetric(self, tile: Array) -> Array:
        """The whole of a diagonal tile, of which only the upper triangle has meaning."""
        return np.triu(tile) + np.triu(tile, 1).T

    def add_to_diagonal(self, tile: Array, value: float) -> None:
        tile[np.diag_indices(len(tile))] += value

    def multiply(self, a: Array, b: Array, out: Array, keep: float = 0.0) -> None:
        """out ← a·b + keep·out"""
        blas.multiply(a, b, out, keep=keep)

    def add_product(self, a: Array, b: Array, out: Array, scale: float = 1.0, keep: float = 1.0) -> None:
        """out ← scale·aᵀb + keep·out. If a is b, only the upper triangle need be right."""
        blas.add_product(a, b, out, scale, keep)

    def product_in_runs(self, a: Array, b: Array, out: Array, scale: float) -> None:
        """out ← scale·aᵀb, as `add_product` makes it, with a rounding error that hardly depends on the library."""
        for start, stop in spans.pieces([(0, max(len(a), 1))], RUN_ROWS):
            left = a[start:stop]
            self.add_product(left, left if a is b else b[start:stop], out, scale, keep=1.0 if start else 0.0)

    def solve_triangle(self, factor: Array, b: Array, transposed: bool) -> None:
        """b ← R⁻ᵀb or R⁻¹b, for R the upper triangle of `factor`."""
        blas.solve_triangle(factor, b, transposed)

    def cholesky(self, a: Array) -> bool:
        """Overwrite the upper triangle with R, where a = RᵀR. False if a is not positive definite."""
        return blas.cholesky(a)

    def medians(self, values: Array) -> Array:
        """Of each column."""
        return np.median(values, axis=0)

    def interpolated(self, x: Array, knots: Array, values: Array) -> Array:
        """Each column of (k, d) x through its row of the (d, knots) table, and constant outside it.

        A binary search in all columns at once, since they may be many more than the rows.
        """
        x, left = np.clip(x, knots[:, 0], knots[:, -1]), knots.shape[1] - 1
        knots, values, at = knots.ravel(), values.ravel(), np.tile(np.arange(0, knots.size, left + 1), (len(x), 1))
        while left > 1:
            at += (half := left // 2) * (knots[at + half] <= x)
            left -= half
        gap = knots[at + 1] - knots[at]
        return values[at] + (x - knots[at]) / np.where(gap > 0, gap, 1) * (values[at + 1] - values[at])

    def patches(self, images: Array, size: tuple[int, ...]) -> Array:
        """From (k, C, side, …) images, a row with the C·size·… values of each patch."""
        views = np.lib.stride_tricks.sliding_window_view(images, size, tuple(range(2, images.ndim)))
        order = 1, *range(images.ndim, views.ndim), 0, *range(2, images.ndim)
        return views.transpose(order).reshape(images.shape[1] * math.prod(size), -1).T

    def squares(self, values: Array) -> Array:
        """The sum of each row's."""
        return np.einsum("ij,ij->i", values, values)

    def distances(self, points: Array, centres: Array, norm: float) -> Array:
        """Between each row of the one and each row of the other."""
        from scipy.spatial.distance import cdist

        return cdist(points, np.ascontiguousarray(centres), "minkowski", p=norm)

    def boxes(self, points: Array, conditions: Array, heights: Array, out: Array) -> None:
        """out ← each box's height where a point meets all its conditions, which are as the weights of rules."""
        numbers, bounds = np.split(conditions, 2)
        columns, signs = abs(numbers).astype(int) - 1, np.sign(numbers)[:, :, None]

        def fill(span: Span) -> None:
            for rows in (slice(*own) for own in spans.pieces([span], max(_PIECE_VALUES // len(heights), 64))):
                turned, inside = np.ascontiguousarray(points[rows].T), np.True_
                for column, sign, bound in zip(columns, signs, bounds, strict=True):
                    inside = inside & (sign * turned[column] > bound[:, None])
                np.multiply(inside.T, heights, out=out[rows])

        self.in_shares(len(points), fill)

    def in_pieces(self, values: Array, change: Callable[[slice, slice], None]) -> None:
        """Have each piece changed, by its rows and its columns. It stays in the cache meanwhile."""
        axis = int(values.strides[1] > values.strides[0])  # that along which memory is not contiguous
        step, whole = max(1, _PIECE_VALUES // max(values.shape[1 - axis], 1)), slice(None)
        cuts = [slice(*span) for span in spans.pieces([(0, values.shape[axis])], step)]
        list(self._thread_map(lambda cut: change(whole, cut) if axis else change(cut, whole), cuts))

    def in_shares(self, count: int, work: Callable[[Span], T]) -> list[T]:
        """The results for each thread's share of so many items."""
        return list(self._thread_map(work, spans.pieces([(0, count)], max(-(-count // self._threads), 1))))


class NumPyBackend(Backend):
    def multiply(self, a: Array, b: Array, out: Array, keep: float = 0.0) -> None:
        assert not keep
        np.matmul(a, b, out)


PLAIN = NumPyBackend()
"""For prediction, which starts sooner without SciPy's BLAS."""
