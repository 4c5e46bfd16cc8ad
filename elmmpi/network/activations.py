"""The activation functions. Each overwrites its argument."""

from collections.abc import Callable

import numpy as np


def _sigmoid(z: np.ndarray) -> None:
    # ½ + ½·tanh(z/2) is twice as fast as the usual form, and cannot overflow.
    z *= 0.5
    np.tanh(z, out=z)
    z *= 0.5
    z += 0.5


def _radbas(z: np.ndarray) -> None:
    np.square(z, out=z)
    decay(z)


def decay(z: np.ndarray) -> None:
    """exp(−z), cut off where the square of the result would be subnormal: BLAS crawls on such numbers."""
    np.minimum(z, -0.45 * np.log(np.finfo(z.dtype).tiny), out=z)
    np.negative(z, out=z)
    np.exp(z, out=z)


ACTIVATIONS: dict[str, Callable[[np.ndarray], object]] = {
    "sigmoid": _sigmoid,
    "tanh": lambda z: np.tanh(z, out=z),
    "relu": lambda z: np.maximum(z, 0, out=z),
    "radbas": _radbas,
    "cos": lambda z: np.cos(z, out=z),
    "linear": lambda z: None,
    "gaussian": decay,  # of bias·‖z − weights‖²
}
