"""Solving subnetworks and joining them up the tree: Theorem 1 of the paper."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass

import numpy as np

from elmmpi.base.errors import ElmError, InputError
from elmmpi.linalg.backends.cpu import Array, Backend
from elmmpi.linalg.tiles.cholesky import Elimination
from elmmpi.linalg.tiles.grid import Upper
from elmmpi.linalg.tiles.schedule import Node
from elmmpi.linalg.tiles.substitution import solve, substitute, subtract_corner
from elmmpi.linalg.tiles.tiled import BlockVector, Orders, TiledMatrix
from elmmpi.parallel.pacing import paced
from elmmpi.parallel.team import Team

Supply = Callable[[TiledMatrix, Orders], None]
"""Puts into a matrix the ordered tiles that are this rank's. Collective over all ranks."""
Pace = Callable[[Generator[None, None, None], TiledMatrix, Callable[[], Upper]], Iterator[None]]
"""Goes through the steps of an elimination. It may pause that, and save the matrix with the part that is left."""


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


@dataclass(frozen=True)
class Solved:
    factor: TiledMatrix
    weights: BlockVector


@dataclass(frozen=True)
class TreeSolver:
    backend: Backend
    system: System
    damping: float
    """What is added to the diagonal."""
    sums: Supply
    stored_factor: Supply | None = None
    pace: Pace | None = None
    """For the root, which has all ranks and three quarters of the work."""
    tick: Callable[[], None] = lambda: None
    """Called after each row of tiles."""

    def solve(self, team: Team, root: Node) -> Solved:
        """Level by level, each rank works on the node that it is part of. Collective.

        After a level, the rows of the weights for each of its nodes are the optimum of that subnetwork.
        """
        weights, factors = self.system.rhs.copy(), dict[Node, TiledMatrix]()
        for level in root.levels():
            node = next((node for node in level if team.rank in node.ranks), None)
            with team.subteam(node.ranks if node else range(team.rank, team.rank + 1)) as crew:
                factor = self._matrix(crew, node or root)
                if node and node.children:
                    left, right = node.children
                    factors.pop(right, None)  # its factor is of C, and the join needs that of S
                    own = factors.pop(left, None) or self._matrix(crew, left)
                    factor.fetch(own, [(node.grid, Upper(left.tiles))], copy=False)  # R₁, spread over both sides
                supply = self.stored_factor if level[0].stored else self.sums
                assert supply
                try:
                    supply(factor, [(one.grid, one.unsolved) for one in level])
                    if node:
                        factors[node] = factor
                        self._solve_node(factor, node, weights)
                except ElmError as error:  # which the whole crew has raised
                    team.defer_error(error)
            team.raise_if_any_failed()
        return Solved(factors[root], weights)

    def resume(self, team: Team, saved: Supply, left: Upper) -> Solved:
        """Finish the root's elimination from a pause, whatever its tree was. Collective."""
        whole, weights = Node(range(left.tiles.stop), team.ranks), self.system.rhs.copy()
        saved(factor := self._matrix(team, whole), [(whole.grid, whole.unsolved)])
        self._eliminate(factor, left)
        solve(factor, whole.tiles, weights)
        return Solved(factor, weights)

    def join(self, factor: TiledMatrix, node: Node, weights: BlockVector) -> None:
        """From the optima of two subnetworks to that of both as one.

        With M + λI = [[A, B], [Bᵀ, C]], the right side enters only as C·W₂, which is its right-hand side T₂.
        """
        assert node.children
        old, new = (side.tiles for side in node.children)
        weights[new][:] = self.system.rhs[new]
        subtract_corner(factor, old, new, weights, transposed=True)  # T₂ − BᵀW₁
        self._eliminate(factor, node.unsolved)  # X = R₁⁻ᵀB, and R_SᵀR_S = C − XᵀX
        solve(factor, new, weights)  # V₂ = S⁻¹(T₂ − BᵀW₁)

        push = weights.copy()
        push[old][:] = 0
        subtract_corner(factor, old, new, push, transposed=False)  # −XV₂
        substitute(factor, old, push, transposed=False)
        weights[old][:] += push[old]  # V₁ = W₁ − R₁⁻¹XV₂

    def leaf(self, factor: TiledMatrix, node: Node, weights: BlockVector) -> None:
        """From the right-hand side of a subnetwork to its optimum."""
        if not node.stored:
            self._eliminate(factor, node.unsolved)
        solve(factor, node.tiles, weights)

    def _solve_node(self, factor: TiledMatrix, node: Node, weights: BlockVector) -> None:
        for i, j in () if node.stored else factor.mine(node.unsolved):
            rows, columns = factor.tiling.of(i), factor.tiling.of(j)
            self.system.prepare(self.backend, rows, columns, factor.tiles[i, j], self.damping)
        (self.join if node.children else self.leaf)(factor, node, weights)

    def _eliminate(self, factor: TiledMatrix, part: Upper) -> None:
        elimination = Elimination(factor, part, self.system.noise())
        steps, is_root = elimination.steps(), len(factor.grid.row_of) == factor.tiling.count
        rows = self.pace(steps, factor, elimination.pause) if self.pace and is_root else paced(factor.team, steps)
        try:
            for _ in rows:
                self.tick()
        except ElmError:
            factor.team.settle()  # the last row is still on its way
            raise
        factor.team.settle()

    def _matrix(self, crew: Team, node: Node) -> TiledMatrix:
        return TiledMatrix(crew, self.backend, self.system.rhs.tiling, node.grid)
