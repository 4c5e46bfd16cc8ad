"""From whole sums to output weights."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Protocol

import numpy as np

from elmmpi.forms.form import Form
from elmmpi.parallel.spans import Spans
from elmmpi.parallel.tiling import Upper
from elmmpi.parallel.tree import Node, build_tree
from elmmpi.runs.checkpoints import Checkpointer
from elmmpi.runs.console import Console
from elmmpi.runs.sources import Source
from elmmpi.solver.equations import Fit
from elmmpi.solver.ridge import Solution, solve_at
from elmmpi.solver.schur import Solved, Supply, TreeSolver
from elmmpi.state.bundle import Bundle, Damaged
from elmmpi.state.folder import Factoring, StateFolder
from elmmpi.tiles.tiled import Orders, TiledMatrix

_MOST_ROUNDING_ERROR = 1e-3
_MOST_RESIDUAL = 1e-8
_QUIET_SECONDS = 2.0


class Solver(Protocol):
    """A job whose passes are made, ready to be solved at any ridge. All methods are collective."""

    @property
    def form(self) -> Form: ...

    @property
    def mean_diagonal(self) -> float:
        """As in `System`."""

    def attempt(self, ridge: float) -> tuple[Solution, Fit]:
        """Well enough to judge the ridge by, and with its sketch. Raises Breakdown if it is too small."""

    def smaller_fits(self, solution: Solution, sizes: Sequence[int]) -> list[tuple[np.ndarray, np.ndarray]]:
        """As in `Equations`."""

    def restore(self) -> None:
        """Have the tiles in memory again, to go on streaming."""

    def finish(
        self, ridge: float, sources: Sequence[Source], factored: int, cancellation: float, sketched: bool
    ) -> tuple[Solution, Fit]:
        """The first source's factor covers `factored` neurons, and serves if its damping fits."""


class SystemSolver:
    """The `Solver` of the sums as they stand.

    If it is `lean`, the tiles leave memory and are read from the last checkpoint.
    """

    def __init__(self, console: Console, checkpointer: Checkpointer, form: Form, held_out: Spans, lean: bool) -> None:
        self._console, self._saver, self.form, self.equations = console, checkpointer, form, form.equations(held_out)
        sums = form.sums
        self._team, self._lean, self._tiling = sums.team, lean and checkpointer.last_sums(), sums.gram.tiling
        self._first_shard = replace(sums.gram, team=sums.team, grid=replace(sums.gram.grid, first_rank=sums.team.root))
        self._supply: Supply = lambda matrix, orders: matrix.fetch(self._first_shard, orders)
        if self._lean:
            sums.gram.tiles.clear()
            self._supply = partial(_read_tiles, self._lean.bundle, "gram")

    @property
    def mean_diagonal(self) -> float:
        return self.equations.system.mean_diagonal

    def at_once(self, ridge: float, persist: bool = False) -> Solution:
        """One factorisation over all ranks, with no tree. `persist` is as for `solve_at`."""
        root = build_tree(self._tiling, self._team.size, flat=True)
        return self._solved(ridge, persist, partial(self._climb, root=root))

    def up_the_tree(
        self, ridge: float, sources: Sequence[Source] = (), factored: int = 0, persist: bool = True
    ) -> Solution:
        return self._solved(ridge, persist, partial(self._with_stored_factor, sources, factored), warns=True)

    def attempt(self, ridge: float) -> tuple[Solution, Fit]:
        solution = self.at_once(ridge)
        return solution, self.equations.fit(solution, sketched=True)

    def exactly(self, ridge: float, cancellation: float) -> tuple[Solution, Fit]:
        """As `finish` does, but the sums stay for another ridge."""
        root = build_tree(self._tiling, self._team.size, flat=True)
        solution = self._solved(ridge, True, partial(self._climb, root=root), warns=True)
        return solution, self._checked_fit(solution, cancellation, sketched=False)

    def smaller_fits(self, solution: Solution, sizes: Sequence[int]) -> list[tuple[np.ndarray, np.ndarray]]:
        return self.equations.smaller_fits(solution, sizes)

    def restore(self) -> None:
        if self._lean:
            gram, every = self.form.sums.gram, Upper(self._tiles)
            self._supply(self._first_shard, [(self._first_shard.grid, every)])
            gram.tiles.update({tile: gram.blank(tile) for tile in gram.mine(every) if tile not in gram.tiles})

    def finish(
        self, ridge: float, sources: Sequence[Source], factored: int, cancellation: float, sketched: bool
    ) -> tuple[Solution, Fit]:
        solution = self.up_the_tree(ridge, sources, factored)
        self.form.sums.gram.tiles.clear()
        return solution, self._checked_fit(solution, cancellation, sketched)

    def _checked_fit(self, solution: Solution, cancellation: float, sketched: bool) -> Fit:
        fit, warn = self.equations.fit(solution, sketched), self._console.warn
        if self.equations.system.dtype != np.float64:
            return self._with_rounding_error(solution, fit, cancellation)
        if fit.rounding_error is not None and fit.rounding_error > _MOST_RESIDUAL:
            warn(
                f"Ridge {solution.ridge:g} is too small for the {self.form.run.form} form to be exact: a residual of "
                f"{fit.rounding_error:.0e} is left. Raise the ridge, or set solver.form: primal."
            )
        if not solution.settled:
            warn(
                "Ridge 0 has not settled: H is singular or nearly so, and directions that are weaker than a ridge of "
                f"{solution.damping / 100:.0e} stay damped."
            )
        return replace(fit, rounding_error=None)

    @property
    def _tiles(self) -> range:
        return range(self._tiling.count)

    def _solved(
        self, ridge: float, persist: bool, afresh: Callable[[TreeSolver], Solved], warns: bool = False
    ) -> Solution:
        """From the checkpoint's factor, if that is for this ridge."""
        saved = self._saver.factoring
        saved = saved if saved and saved.ridge == ridge and (persist or not ridge or saved.damping == ridge) else None

        def solve_tree(damping: float) -> Solved:
            pace = partial(self._paced, ridge, damping)
            tree = TreeSolver(self.form.hidden.backend, self.equations.system, damping, self._supply, pace=pace)
            return (saved and saved.damping == damping and self._resumed(tree, saved)) or afresh(tree)

        solution = solve_at(ridge, self.equations.system, solve_tree, persist, saved.damping if saved else 0.0)
        if warns and solution.ridge != ridge:
            self._console.warn(
                f"The factorisation broke down at ridge {ridge:g}, so the ridge was raised to {solution.ridge:g}. "
                "The model records both."
            )
        return solution

    def _paced(
        self,
        ridge: float,
        damping: float,
        steps: Generator[None, None, None],
        factor: TiledMatrix,
        pause: Callable[[], Upper],
    ) -> Iterator[None]:
        def save() -> None:
            left, edges = pause(), self._tiling.edges
            name = self._saver.write("factor", {"factor": factor.placed()}, None)
            self._saver.keep_factor(name, Factoring(ridge, damping, edges[left.tiles.start], edges[left.first_column]))

        return self._saver.paced(steps, save)

    def _resumed(self, tree: TreeSolver, saved: Factoring) -> Solved | None:
        state, name = self._saver.state, self._saver.unfinished.factor if self._saver.unfinished else None
        assert state and name
        rows, columns = (self._tiling.tiles_in((edge, self._tiling.size)) for edge in (saved.done, saved.first_column))
        self._console.note(f"Solve    goes on from row {saved.done:,} of the factor's {self._tiling.size:,}")
        with self._unless_damaged(), self._metered(tree, len(rows)) as tree:
            tiles = partial(_read_tiles, self._team.on_root(lambda: state.bundle(name)), "factor")
            return tree.resume(self._team, tiles, Upper(rows, columns.start))
        return None

    def _with_stored_factor(self, sources: Sequence[Source], factored: int, tree: TreeSolver) -> Solved:
        # Only the root saves its work. So once a job has ended in the solve, the next one leaves all to the root.
        flat = self._saver.resumed is not None and not self._saver.resumed.job.passes
        with self._unless_damaged():
            if factored and (stored := self._stored_factor(sources[0], tree.damping)):
                root = build_tree(self._tiling, self._team.size, factored, flat)
                return self._climb(replace(tree, stored_factor=stored), root)
        return self._climb(tree, build_tree(self._tiling, self._team.size, flat=flat))

    def _climb(self, tree: TreeSolver, root: Node) -> Solved:
        nodes = (node for node in root.bottom_up() if self._team.root in node.ranks and not node.stored)
        with self._metered(tree, sum(len(node.tiles) for node in nodes)) as tree:
            return tree.solve(self._team, root)

    @contextmanager
    def _metered(self, tree: TreeSolver, steps: int) -> Iterator[TreeSolver]:
        done = count(1)
        with self._console.meter("Solve", steps, patience=_QUIET_SECONDS) as report:
            yield replace(tree, tick=lambda: report(next(done)))

    @contextmanager
    def _unless_damaged(self) -> Iterator[None]:
        """A factor can be made again."""
        try:
            yield
        except Damaged as damage:
            if not damage.path.parent.name.startswith("factor"):
                raise
            self._console.warn(f"{damage.path} {damage.problem}, so the factor is computed again from the sums.")

    def _stored_factor(self, source: Source, damping: float) -> Supply | None:
        assert source.snapshot and source.finished
        if source.finished.damping != damping:
            return None
        state, name = StateFolder(source.snapshot.bundle.path.parent), source.finished.factor
        return partial(_read_tiles, self._team.on_root(lambda: state.bundle(name)), "factor")

    def _with_rounding_error(self, solution: Solution, fit: Fit, cancellation: float) -> Fit:
        error = self.form.rounding_error(solution, cancellation) or fit.rounding_error or 0.0
        if error > _MOST_ROUNDING_ERROR:
            cause = (
                " Subtractions add to that, and streaming all files again would undo it." if cancellation > 1 else ""
            )
            self._console.warn(
                f"Ridge {solution.ridge:g} is too small for mixed precision: the scores are about {error:.0e} of their "
                f"spread away from float64's. Raise the ridge, or train with solver.precision: double.{cause}"
            )
        return replace(fit, rounding_error=error)


def _read_tiles(bundle: Bundle, name: str, matrix: TiledMatrix, orders: Orders) -> None:
    with matrix.team.together():
        for i, j in (tile for grid, part in orders for tile in grid.owned(matrix.team.rank, part)):
            matrix.tiles[i, j] = matrix.backend.put(bundle.read(name, matrix.tiling.of(i), matrix.tiling.of(j)))
