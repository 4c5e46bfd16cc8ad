"""The dense kernels. All work in place, on views too, and release the GIL.

`scipy.linalg.blas` does neither: it holds the GIL, which stalls the reading thread, and silently copies a view.
So the same routines are called through the pointers that SciPy exports for Cython.
"""

import ctypes
import os
import sys
from collections.abc import Callable
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from typing import Any

import numpy as np

# BLAS solves triangles more slowly than it multiplies, so wider ones are halved until most of the work is products.
_NARROW = 128
_flops = [0.0]


@cache
def load() -> dict[str, Any]:
    """SciPy's BLAS and LAPACK. Threads can be limited only in a library that is loaded, so call this before."""
    return _capsules("cython_blas") | _capsules("cython_lapack")


def _capsules(module: str) -> dict[str, Any]:
    """Load one extension without the rest of scipy.linalg, whose hundreds of files every rank would wait for."""
    import scipy

    name = f"scipy.linalg.{module}"
    if (loaded := sys.modules.get(name)) is None:
        spec = PathFinder.find_spec(name, [os.path.join(folder, "linalg") for folder in scipy.__path__])
        assert spec and spec.loader
        spec.loader.exec_module(loaded := module_from_spec(spec))
        sys.modules.pop(name, None)  # or a later import of scipy.linalg would not make it an attribute
    return loaded.__pyx_capi__


def flops_done() -> float:
    """By these kernels, in this process so far."""
    return _flops[0]


def count(flops: float) -> None:
    """Of products that were made elsewhere."""
    _flops[0] += flops


def multiply(a: np.ndarray, b: np.ndarray, out: np.ndarray, scale: float = 1.0, keep: float = 0.0) -> None:
    """out ← scale·a·b + keep·out"""
    assert (a.shape[1], a.shape[0], b.shape[1]) == (b.shape[0], *out.shape)
    if not _by_columns(out):
        a, b, out = b.T, a.T, out.T
    _flops[0] += 2 * out.size * len(b)
    (a_flag, *a_data), (b_flag, *b_data) = _operand(a, out), _operand(b, out)
    _call(
        "gemm", out, a_flag, b_flag, *out.shape, a.shape[1], float(scale), *a_data, *b_data, float(keep), *_matrix(out)
    )


def add_product(a: np.ndarray, b: np.ndarray, out: np.ndarray, scale: float = 1.0, keep: float = 1.0) -> None:
    """out ← scale·aᵀb + keep·out. If a is b, only the upper triangle is computed."""
    if a is b:
        flag, *data = _operand(a.T, out)
        _flops[0] += out.size * len(a)
        _call("syrk", out, b"U", flag, len(out), len(a), float(scale), *data, float(keep), *_matrix(out))
    else:
        multiply(a.T, b, out, scale, keep)


def solve_triangle(factor: np.ndarray, b: np.ndarray, transposed: bool) -> None:
    """b ← R⁻ᵀb or R⁻¹b, for R the upper triangle of `factor`."""
    if transposed and min(b.shape) > _NARROW:
        half = len(b) // 2
        solve_triangle(factor[:half, :half], b[:half], transposed)
        add_product(factor[:half, half:], b[:half], b[half:], -1.0)
        solve_triangle(factor[half:, half:], b[half:], transposed)
    else:
        _flops[0] += b.size * len(b)
        _call("trsm", b, b"L", b"U", b"T" if transposed else b"N", b"N", *b.shape, 1.0, *_matrix(factor), *_matrix(b))


def cholesky(a: np.ndarray) -> bool:
    """Overwrite the upper triangle with R, where a = RᵀR. False if a is not positive definite."""
    status = _integer()()
    _flops[0] += len(a) ** 3 / 3
    _call("potrf", a, b"U", len(a), *_matrix(a), status)
    return status.value == 0


def inverse(a: np.ndarray) -> np.ndarray:
    """Of a symmetric matrix. If that is positive definite, it takes a third of the flops of NumPy's."""
    if not cholesky(upper := np.array(a, order="F")):
        return np.linalg.inv(a)
    _call("potri", upper, b"U", len(a), *_matrix(upper), _integer()())
    return np.where(np.tri(len(a), dtype=bool), upper.T, upper)


def _by_columns(a: np.ndarray) -> bool:
    return a.strides[0] == a.itemsize or len(a) <= 1


def _matrix(a: np.ndarray) -> tuple[np.ndarray, int]:
    """A column-major matrix and its leading dimension."""
    assert _by_columns(a) and a.dtype.isnative
    return a, max(a.strides[1] // a.itemsize if a.shape[1] > 1 else 0, len(a), 1)


def _operand(a: np.ndarray, out: np.ndarray) -> tuple[bytes, np.ndarray, int]:
    assert a.dtype == out.dtype
    if _by_columns(a):
        return b"N", *_matrix(a)
    return b"T", *_matrix(a.T if _by_columns(a.T) else np.asfortranarray(a.T))


def _call(name: str, result: np.ndarray, *arguments: Any) -> None:
    prefix, real = {"float64": ("d", ctypes.c_double), "float32": ("s", ctypes.c_float)}[result.dtype.name]

    def pointer(argument: Any) -> Any:
        if isinstance(argument, np.ndarray):
            return ctypes.c_void_p(argument.ctypes.data)
        if isinstance(argument, int | float):
            argument = real(argument) if isinstance(argument, float) else _integer()(argument)
        return argument if isinstance(argument, bytes) else ctypes.byref(argument)

    if result.size:
        _routine(prefix + name)(*map(pointer, arguments))


@cache
def _integer() -> type[ctypes.c_int64 | ctypes.c_int]:
    """SciPy can be built with 64-bit integers in these routines."""
    import scipy

    is_wide = scipy.show_config(mode="dicts")["Build Dependencies"]["blas"].get("cython blas ilp64")
    return ctypes.c_int64 if is_wide else ctypes.c_int


@cache
def _routine(name: str) -> Callable[..., None]:
    capsule = load()[name]
    label = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return ctypes.CFUNCTYPE(None)(address(capsule, label(capsule)))
