"""Solving at the ridge that was asked for, at ridge 0, or at the smallest one that the sums of one pass bear."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from elmmpi.linalg.schur import Solved, System
from elmmpi.linalg.tiles import substitution
from elmmpi.linalg.tiles.cholesky import Breakdown
from elmmpi.linalg.tiles.tiled import BlockVector, TiledMatrix

_MOST_ROUNDS = 100
_SETTLED = 1e-5
_LEAST_RIDGE = 3e-11
"""Of the mean diagonal. Below it, the rounding of the sums shows in the scores."""


@dataclass(frozen=True)
class Solution:
    weights: BlockVector
    penalty: np.ndarray
    """(c,): weightsᵀ·(rhs − M·weights), which is ridge·‖weights‖² at the optimum."""
    ridge: float
    damping: float
    """The factor is that of M + damping·I. It differs from the ridge where that is 0.

    After a second pass it is 0 itself, and the factor is empty.
    """
    factor: TiledMatrix
    settled: bool = True
    """False if the rounds of ridge 0 ran out."""

    def resolve(self, rhs: BlockVector) -> BlockVector:
        """The same factor on another right-hand side, which it overwrites. Collective."""
        substitution.solve(self.factor, range(self.factor.tiling.count), rhs)
        return rhs

    def resolve_whole(self, rhs: np.ndarray) -> np.ndarray:
        """Likewise, for a few columns that all ranks give and get."""
        return self.resolve(BlockVector.of(self.weights.team, self.weights.tiling, rhs)).whole()


def damping_for(ridge: float, mean_diagonal: float) -> float:
    """For ridge 0 it is a power of two, so that a grown network comes to the same value and can keep its factor."""
    return ridge or float(2.0 ** np.floor(np.log2(1e-8 * mean_diagonal or 1.0)))


def is_too_small(system: System, ridge: float) -> bool:
    """For the sums of one pass, unless they are well conditioned."""
    return ridge < max(_LEAST_RIDGE * system.mean_diagonal, first_damping(system, 0) / 4)


def first_damping(system: System, ridge: float, cancellation: float = 0.0) -> float:
    """Well above the rounding of the sums, and above the ridge. As a power of two, it hardly depends on the ranks."""
    least = max(system.noise().sum() / 4 * (1 + cancellation), 4 * ridge, 1e-300)
    return float(2.0 ** np.ceil(np.log2(least)))


def least_eigenvalue(solution: Solution, system: System) -> float:
    """Roughly, by inverse iteration. Lines of M that have no weight do not count. Collective."""
    vector = np.random.default_rng(0).standard_normal((len(system.diagonal), 1))
    vector *= 1 if system.d is None else system.d[:, None] > 0
    for _ in range(4):
        vector = solution.resolve_whole(vector / np.linalg.norm(vector)) * solution.damping
    return solution.weights.team.broadcast(solution.damping * (1 / float(np.linalg.norm(vector)) - 1))


def solve_at(
    ridge: float, system: System, solve_tree: Callable[[float], Solved], persist: bool = True, least: float = 0.0
) -> Solution:
    """Collective. `solve_tree` takes the damping, and raises Breakdown if that is too small.

    Without `persist`, that is the end; but ridge 0 has no damping of its own to insist on. An earlier try may have
    raised the damping to the `least` already.
    """
    damping = max(damping_for(ridge, system.mean_diagonal), least)
    while True:
        try:
            whole = solve_tree(float(damping))
            break
        except Breakdown:
            if ridge and not persist:
                raise
            floor = max(10 * system.noise().max(), 1e-300)
            damping = max(10 * damping, 10.0 ** np.ceil(np.log10(floor)))
    penalty = damping * whole.weights.dots(whole.weights)
    solution = Solution(whole.weights, penalty, ridge and float(damping), float(damping), whole.factor)
    return solution if ridge else _without_ridge(solution, system)


def _without_ridge(damped: Solution, system: System) -> Solution:
    """The Moore-Penrose solution, by W ← W + (M + εI)⁻¹(rhs − MW), which is W ← (M + εI)⁻¹(rhs + εW).

    Starting from zero, W never gains a part that M cannot see, so it ends as the smallest of the least-squares fits.
    """
    weights, last = damped.weights, np.inf
    for _ in range(_MOST_ROUNDS - 1):
        step = damped.resolve(weights.holding(system.rhs.values + damped.damping * weights.values))
        step.values[:] -= weights.values
        weights.values[:] += step.values
        sizes = weights.dots(weights)
        change = weights.team.broadcast(np.sqrt(np.max(step.dots(step) / np.where(sizes, sizes, 1))))
        # A tiny step that no longer shrinks is rounding, and more of them would only drive twin neurons apart.
        if change <= 1e-12 or 0.9 * last < change <= _SETTLED:
            break
        last = change
    penalty = damped.damping * weights.dots(step)
    return Solution(weights, penalty, 0.0, damped.damping, damped.factor, bool(change <= _SETTLED))
