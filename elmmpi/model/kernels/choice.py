"""Which kernel a job gets. The compiler is loaded only for one that repays it."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

from elmmpi.base.errors import InputError
from elmmpi.base.wording import listing
from elmmpi.linalg.backends.cpu import PLAIN, Backend, NumPyBackend
from elmmpi.model.activations import ACTIVATIONS, Activation, Layer
from elmmpi.model.kernels.plain import Kernel

_SETTINGS = ("auto", "numpy", "native", "x86-64-v2", "x86-64-v3", "x86-64-v4")
_WORTH_COMPILING = 2**25
"""The values of H on which the compiled kernel saves the time that it takes to load."""
_COMPILER_BYTES = 75 * 2**20
_DEVICE_FLOPS = 300.0
"""As in `Activation`. There each value goes through memory several times."""


def kernel_for(layer: Layer, values: float, backend: Backend = PLAIN, dtype: type = np.float64) -> Kernel:
    """For a job in which this process makes about so many `values` of H."""
    if backend.library != "numpy" or not _compiles(values):
        return Kernel(layer, backend, dtype)
    from elmmpi.model.kernels.compiled import CompiledKernel

    return CompiledKernel(layer, backend, dtype, _setting())


@contextmanager
def kernel_in_a_program(layer: Layer, values: float) -> Iterator[Kernel]:
    """Outside a command. Compiled loops take as many threads as the program lets BLAS have."""
    if not _compiles(values):
        yield Kernel(layer, PLAIN, np.float64)
        return
    from elmmpi.parallel.resources import blas_thread_count

    with ThreadPoolExecutor(threads := blas_thread_count(), "elmmpi-kernel") as pool:
        yield kernel_for(layer, values, NumPyBackend(np.float64, pool.map if threads > 1 else map, threads))


def require_usable_setting() -> None:
    """So that a wrong one is refused before any work."""
    if _setting() not in ("auto", "numpy"):
        from elmmpi.model.kernels.simd import Processor

        Processor.named(_setting())


# Plans must be the same on all ranks, and the setting need not be. So these two do not look at it.


def compiler_bytes(values: float) -> int:
    return _COMPILER_BYTES if values >= _WORTH_COMPILING else 0


def activation_flops(sizes: Sequence[tuple[str, int]], device: str) -> float:
    """As in `Activation`, on average over groups of these activations and sizes in a large job."""
    flops = [ACTIVATIONS.get(name, Activation).flops for name, _ in sizes]
    return float(np.average(flops, weights=[size for _, size in sizes])) if device == "cpu" else _DEVICE_FLOPS


def _compiles(values: float) -> bool:
    if _setting() != "auto":
        return _setting() != "numpy"
    if values < _WORTH_COMPILING:
        return False
    from elmmpi.model.kernels.simd import may_run

    return may_run()


def _setting() -> str:
    if (setting := os.environ.get("ELMMPI_KERNELS") or "auto") not in _SETTINGS:
        raise InputError(f"ELMMPI_KERNELS is '{setting}', but must be one of {listing(_SETTINGS, 6)}.")
    return setting
