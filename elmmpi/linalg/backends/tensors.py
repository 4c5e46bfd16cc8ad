"""The back end on PyTorch's tensors. On the processor it is the device `torch-cpu`, and cuda.py puts it on a GPU."""

import errno
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch

from elmmpi.base import spans
from elmmpi.linalg.backends import blas
from elmmpi.linalg.backends.cpu import DEVICE_PIECE_VALUES, Array, Backend

# PyTorch has no syrk, so a wider tile on the diagonal is halved, and its lower quarter left out.
_WIDEST_SQUARE = 1024
_PIECE_VALUES = 2**23


@contextmanager
def exact_products(threads: int) -> Iterator[None]:
    """Without TF32, which keeps three digits. A program that uses PyTorch itself gets its settings back."""
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        for library in (torch.backends.cuda, torch.backends.mkldnn):
            settings: Any = getattr(library, "matmul", None)
            if hasattr(settings, "fp32_precision"):  # from PyTorch 2.9 on
                stack.callback(_restore_precision, settings, settings.fp32_precision)
                settings.fp32_precision = "ieee"  # or the older setting below could not be read
        stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_num_threads(threads)
        torch.set_float32_matmul_precision("highest")
        try:
            yield
        except torch.OutOfMemoryError:
            remedy = "End what else runs on it. In training, more GPUs, layout.lean or a smaller layout.chunk_rows help"
            raise OSError(errno.ENOMEM, f"The GPU is out of memory. {remedy}") from None
        except getattr(torch, "AcceleratorError", ()) as error:
            raise OSError(errno.EIO, f"The GPU has failed: {str(error).splitlines()[0]}") from None


def _restore_precision(settings: Any, before: str) -> None:
    """A library that had the global value goes on following that."""
    settings.fp32_precision = "none"
    if settings.fp32_precision != before:
        settings.fp32_precision = before


class Tensors(Backend):
    """Values cross only in `_upload` and `_download`, through host memory that is pinned if there is a GPU."""

    name, library, piece_values = "torch-cpu", "torch", DEVICE_PIECE_VALUES

    def __init__(self, device: torch.device | None = None) -> None:
        super().__init__()
        self._device = device or torch.device("cpu")

    def zeros(self, shape: tuple[int, ...], dtype: Any = np.float64) -> Array:
        return _turned(torch.zeros(tuple(shape[::-1]), dtype=_kind(dtype), device=self._device))

    @np.errstate(over="ignore")  # the sums are checked for overflow
    def put(self, values: np.ndarray, dtype: type | None = None) -> Array:
        by_columns = values.ndim > 1 and values.strides[0] < values.strides[-1]
        staged = self._staging(values.shape, _kind(dtype or values.dtype), by_columns)
        staged.numpy()[...] = values
        return self._upload(staged)

    def get(self, array: Array) -> np.ndarray:
        """Column-major. It waits for the device, so MPI never sends what is not there yet."""
        return self._download(array, self._staging(array.shape, array.dtype, by_columns=True)).numpy()

    def symmetric(self, tile: Array) -> Array:
        return tile.triu() + tile.triu(1).T

    def add_to_diagonal(self, tile: Array, value: float) -> None:
        tile.diagonal().add_(value)

    def multiply(self, a: Array, b: Array, out: Array, keep: float = 0.0) -> None:
        self.add_product(a.T, b, out, 1.0, keep)

    def add_product(self, a: Array, b: Array, out: Array, scale: float = 1.0, keep: float = 1.0) -> None:
        if a is b and len(out) > _WIDEST_SQUARE:
            half = len(out) // 2
            left, right = a[:, :half], a[:, half:]
            self.add_product(left, left, out[:half, :half], scale, keep)
            self.add_product(left, right, out[:half, half:], scale, keep)
            self.add_product(right, right, out[half:, half:], scale, keep)
        else:
            blas.count(2 * out.numel() * len(a))
            out.addmm_(a.T, b, beta=keep, alpha=scale)

    def solve_triangle(self, factor: Array, b: Array, transposed: bool) -> None:
        blas.count(b.numel() * len(b))
        b.copy_(torch.linalg.solve_triangular(factor.T if transposed else factor, b, upper=not transposed))

    def cholesky(self, a: Array) -> bool:
        blas.count(len(a) ** 3 / 3)
        factor, status = torch.linalg.cholesky_ex(self.symmetric(a), upper=True)
        a.copy_(factor)
        return not self.get(status)

    def medians(self, values: Array) -> Array:
        return values.sort(dim=0)[0][(len(values) - 1) // 2 : len(values) // 2 + 1].mean(dim=0)

    def interpolated(self, x: Array, knots: Array, values: Array) -> Array:
        x = x.clamp(knots[:, 0], knots[:, -1]).T.contiguous()
        at = (torch.searchsorted(knots.contiguous(), x, right=True) - 1).clamp_(0, knots.shape[1] - 2)
        start, gap = knots.gather(1, at), knots.diff().gather(1, at)
        return (values.gather(1, at) + (x - start) / gap.masked_fill(gap <= 0, 1) * values.diff().gather(1, at)).T

    def patches(self, images: Array, size: tuple[int, ...]) -> Array:
        views, axes = images, range(2, images.ndim)
        for axis, length in zip(axes, size, strict=True):
            views = views.unfold(axis, length, 1)
        return views.permute(1, *range(images.ndim, views.ndim), 0, *axes).flatten(0, len(size)).flatten(1).T

    def squares(self, values: Array) -> Array:
        return values.square().sum(dim=1)

    def distances(self, points: Array, centres: Array, norm: float) -> Array:
        return torch.cdist(points, centres, norm)

    def boxes(self, points: Array, conditions: Array, heights: Array, out: Array) -> None:
        def fill(rows: slice, _: slice) -> None:
            out[rows] = heights
            for numbers, bounds in zip(*conditions.chunk(2), strict=True):
                out[rows] *= numbers.sign() * points[rows].index_select(1, numbers.abs().long() - 1) > bounds

        self.in_pieces(out, fill)

    def in_pieces(self, values: Array, change: Callable[[slice, slice], None]) -> None:
        """They are large, but `distances` cannot write in place."""
        for start, stop in spans.pieces([(0, len(values))], max(_PIECE_VALUES // max(values.shape[1], 1), 1)):
            change(slice(start, stop), slice(None))

    def _staging(self, shape: tuple[int, ...], dtype: torch.dtype, by_columns: bool) -> torch.Tensor:
        order, pinned = -1 if by_columns else 1, self._device.type != "cpu"
        staged = torch.empty(tuple(shape[::order]), dtype=dtype, device="cpu", pin_memory=pinned)
        return _turned(staged) if by_columns else staged

    def _upload(self, staged: torch.Tensor) -> Array:
        return staged

    def _download(self, array: Array, staged: torch.Tensor) -> torch.Tensor:
        return staged.copy_(array)


def _kind(dtype: Any) -> torch.dtype:
    return getattr(torch, np.dtype(dtype).name)


def _turned(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.permute(tuple(reversed(range(tensor.ndim))))
