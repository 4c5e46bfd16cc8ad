"""Greedy forward selection: a Cholesky factorisation that pivots on the neuron which lowers the objective most.

With the chosen neurons eliminated, what is left of M + λI has the diagonal d, and what is left of T has the rows t.
Adding neuron j then lowers the objective of target k by t_jk² / d_j.
"""

import numpy as np

from elmmpi.linalg.backends import blas
from elmmpi.linalg.schur import System
from elmmpi.linalg.tiles.tiled import TiledMatrix

# Among gains this close, the first neuron wins. Rounding, which follows the ranks, must not decide.
_TIE = 1e-7
"""Among gains this close the first is taken, so that rounding, and with it the number of ranks, does not decide."""


class Selection:
    """Each rank has its block's rows of the factor's columns. There are no row shards. All methods are collective."""

    def __init__(self, gram: TiledMatrix, system: System, damping: float, count: int, say: np.ndarray) -> None:
        """`say` is the (c,) factors on the targets' objectives."""
        self._say = say
        self._gram, self._system, self._damping, self._team = gram, system, damping, gram.team
        self._own = own = slice(*system.rhs.span)
        self._least = np.maximum(system.noise()[own], damping)
        self._diagonal = (system.diagonal + np.einsum("ij,ij->i", system.u, system.v))[own] + damping
        self._rhs, self._is_taken = system.rhs.values.copy(order="F"), np.zeros(own.stop - own.start, bool)
        self._columns = np.zeros((own.stop - own.start, count), order="F")
        kept = count * self._team.is_root
        self._factor, self._forward = np.zeros((kept, kept), order="F"), np.zeros((kept, self._rhs.shape[1]))
        """On the root: R of the chosen neurons, and R⁻ᵀT."""
        self.chosen: list[int] = []

    def step(self) -> None:
        done, (neuron, pivot, left, row) = len(self.chosen), self._best()
        column = self._column(neuron)[:, None]
        blas.multiply(self._columns[:, :done], -row[:, None], column, keep=1.0)
        column[self._is_taken] = 0
        self._columns[:, done] = (column := column / pivot)[:, 0]
        self._diagonal -= column[:, 0] ** 2
        blas.multiply(column, left[None] / -pivot, self._rhs, keep=1.0)
        if self._team.is_root:
            self._factor[: done + 1, done], self._forward[done] = np.append(row, pivot), left / pivot
        self.chosen.append(neuron)

    def gain(self, count: int) -> float:
        """By how much the first neurons that were chosen lower the squared errors: ‖R⁻ᵀT‖² + λ‖W‖²."""

        def on_root() -> float:
            weights = np.array(forward := self._forward[:count], order="F")
            blas.solve_triangle(self._factor[:count, :count], weights, transposed=False)
            return float(np.sum(forward**2) + self._damping * np.sum(weights**2))

        return self._team.on_root(on_root)

    def _best(self) -> tuple[int, float, np.ndarray, np.ndarray]:
        """The neuron, the root of its d, its t, and its row of the factor's columns so far."""
        team, outputs, diagonal = self._team, self._rhs.shape[1], np.maximum(self._diagonal, self._least)
        gains = np.where(
            self._is_taken, -1, np.nan_to_num(np.einsum("ij,ij,j->i", self._rhs, self._rhs, self._say) / diagonal)
        )
        leaders = team.stacked(np.array([gains.max(initial=-1)]), team.rank - team.root, team.size)
        enough, found = (1 - _TIE) * leaders.max(), np.empty(2 + outputs + len(self.chosen))
        if (owner := team.root + int(np.argmax(leaders >= enough))) == team.rank:
            self._is_taken[at := np.argmax(gains >= enough)] = True
            row = self._columns[at, : len(self.chosen)]
            found[:] = np.hstack([self._own.start + at, np.sqrt(diagonal[at]), self._rhs[at], row])
        team.broadcast_array(found, owner)
        return int(found[0]), found[1], found[2 : 2 + outputs], found[2 + outputs :]

    def _column(self, neuron: int) -> np.ndarray:
        """This rank's rows of one column of M."""
        return self._gram.column(neuron)[self._own] + self._system.u[self._own] @ self._system.v[neuron]
