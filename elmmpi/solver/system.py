"""The linear system that every form of the problem comes to."""

from dataclasses import dataclass

import numpy as np

from elmmpi.backend.cpu import Array, Backend
from elmmpi.settings.errors import InputError
from elmmpi.tiles.block_vector import BlockVector


class Overflow(InputError):
    def __str__(self) -> str:
        return "The sums have overflowed. Scale the inputs (data.scale), the targets or the weights."


@dataclass(frozen=True)
class System:
    """(M + λI)·W = rhs, where M = D·(sums + U·Vᵀ)·D. All ranks hold all of the arrays but `rhs`.

    The sums stay as they were streamed. Centring, weights and the ridge are put on each tile as the solve takes it.
    """

    u: np.ndarray
    v: np.ndarray
    """(size, r) each."""
    d: np.ndarray | None
    """(size,), or None for the identity."""
    rhs: BlockVector
    diagonal: np.ndarray
    """(size,): of the sums."""
    mean_diagonal: float
    """The mean diagonal of the centred G, against which a ridge is large or small."""
    dtype: type = np.float64
    """Of the products that made the sums."""

    def __post_init__(self) -> None:
        """Collective."""
        extremes = np.array([self.rhs.values.min(initial=0), self.rhs.values.max(initial=0)])
        flaws = self.rhs.team.sum(1.0 - np.isfinite(extremes))
        if flaws.any() or not all(np.isfinite(values).all() for values in (self.u, self.v, self.diagonal)):
            raise Overflow()

    def prepare(self, backend: Backend, rows: slice, columns: slice, tile: Array, damping: float) -> None:
        """Turn a tile of the sums into that of M + damping·I."""
        backend.multiply(backend.put(self.u[rows]), backend.put(self.v[columns]).T, tile, keep=1.0)
        if self.d is not None:
            tile *= backend.put(self.d[rows, None])
            tile *= backend.put(self.d[columns])
        if rows == columns:
            backend.add_to_diagonal(tile, damping)

    def noise(self) -> np.ndarray:
        """(size,): a squared pivot below this is made of rounding errors."""
        size = self.diagonal + abs(self.u * self.v).sum(axis=1)
        relative = 16 * np.finfo(np.float64).eps if self.dtype == np.float64 else np.finfo(np.float32).eps
        return float(relative) * size * (1 if self.d is None else self.d**2)
