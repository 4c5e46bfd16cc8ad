"""Which kernel a job gets. The compiler is loaded only for one that repays it."""

import math
import os
from collections.abc import Sequence

import numpy as np

from elmmpi.base.errors import InputError
from elmmpi.base.wording import listing
from elmmpi.linalg.backends.cpu import PLAIN, Backend
from elmmpi.model.activations import ACTIVATIONS, Activation, Layer
from elmmpi.model.kernels.plain import Kernel

_SETTINGS = ("auto", "numpy", "native", "x86-64-v2", "x86-64-v3", "x86-64-v4")
_WORTH_COMPILING = 2**25
"""The values of H on which the compiled kernel saves the time that it takes to load."""
COMPILER_BYTES = 75 * 2**20
_PLAIN_FLOPS = 300.0
"""As in `Activation`, with the trips through memory. A GPU's are about as dear, beside its products."""


def kernel_for(layer: Layer, values: float, backend: Backend = PLAIN, dtype: type = np.float64) -> Kernel:
    """For a job in which this process makes about so many `values` of H."""
    if backend.library != "numpy" or not compiles(values):
        return Kernel(layer, backend, dtype)
    from elmmpi.model.kernels.compiled import CompiledKernel

    return CompiledKernel(layer, backend, dtype, _setting())


def compiles(values: float) -> bool:
    """Whether such a job on the processor does."""
    return values >= _WORTH_COMPILING if _setting() == "auto" else _setting() != "numpy"


def activation_flops(sizes: Sequence[tuple[str, int]], device: str) -> float:
    """As in `Activation`, on average over groups of these activations and sizes in a large job."""
    least = 0.0 if device == "cpu" and compiles(math.inf) else _PLAIN_FLOPS
    flops = [max(ACTIVATIONS.get(name, Activation).flops, least) for name, _ in sizes]
    return float(np.average(flops, weights=[size for _, size in sizes]))


def require_usable_setting() -> None:
    """So that a wrong one is refused before any work."""
    if _setting().startswith("x86"):
        from elmmpi.model.kernels.simd import Processor

        Processor.named(_setting())


def _setting() -> str:
    if (setting := os.environ.get("ELMMPI_KERNELS") or "auto") not in _SETTINGS:
        raise InputError(f"ELMMPI_KERNELS is '{setting}', but must be one of {listing(_SETTINGS, 6)}.")
    return setting
