"""From whole sums to output weights. Collective."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np

from elmmpi.data.table import Rows
from elmmpi.parallel.layout import Layout
from elmmpi.parallel.tiling import Tile
from elmmpi.parallel.tree import Node, build_tree
from elmmpi.solver.dual import Dual
from elmmpi.solver.precision import rounding_error
from elmmpi.solver.primal import Primal
from elmmpi.solver.ridge import Solution, solve_at
from elmmpi.solver.schur import Subnetwork, Supply, TreeSolver
from elmmpi.solver.sums import Fit, Sums
from elmmpi.solver.tiled import TiledMatrix
from elmmpi.state.bundle import Bundle, Damaged
from elmmpi.state.folder import StateFolder
from elmmpi.state.records import Run
from elmmpi.workflows.session import Session
from elmmpi.workflows.sources import Source
from elmmpi.workflows.streaming import Streamer

_CHECKED_ROWS = 512
_MOST_ROUNDING_ERROR = 1e-3


def solve(
    session: Session, layout: Layout, streamed: Streamer, sources: Sequence[Source], factored: int
) -> tuple[Solution, Fit]:
    """The first source's factor covers the first `factored` neurons, and serves if its damping is the one needed."""
    team, run, sums = session.team, streamed.job.run, streamed.sums
    diagonal, tiling = sums.diagonal(), sums.gram.tiling
    form = (
        Dual(sums, run.intercept, diagonal, streamed.rows) if streamed.rows else Primal(sums, run.intercept, diagonal)
    )
    supply = _from_state(session, sums) if layout.lean else _from_memory(sums)

    def solve_tree(damping: float, factored: int = factored) -> Subnetwork:
        try:
            stored = _stored_factor(session, sources[0], damping) if factored else None
            root = build_tree(tiling, team.size, factored if stored else 0)
            return _climb(session, TreeSolver(tiling, form.system, damping, supply, stored), root)
        except Damaged as damage:
            if not (factored and damage.path.parent.name.startswith("factor")):
                raise
            session.console.warn(f"{damage.path} {damage.problem}, so the factor is computed again from the sums.")
            return solve_tree(damping, 0)

    solution = solve_at(run.ridge, form.system, solve_tree)
    if solution.ridge != run.ridge:
        session.console.warn(
            f"The factorisation broke down at ridge {run.ridge:g}, so the ridge was raised to {solution.ridge:g}. "
            "The model records both."
        )
    sums.gram.tiles.clear()
    fit = form.fit(solution)
    return solution, fit if sums.dtype == np.float64 else _with_rounding_error(session, run, sums, solution, fit)


def _with_rounding_error(session: Session, run: Run, sums: Sums, solution: Solution, fit: Fit) -> Fit:
    error = fit.rounding_error
    if error is None:
        x, y = run.sample.x[:_CHECKED_ROWS], run.sample.y[:_CHECKED_ROWS]
        error = rounding_error(sums, solution, run.encoding.encode(Rows(x, y, np.ones(len(x)))), run.rows)
    if error > _MOST_ROUNDING_ERROR:
        session.console.warn(
            f"Ridge {solution.ridge:g} is too small for mixed precision: the scores are about {error:.0e} of their "
            "spread away from float64's. Raise the ridge, or train with solver.precision: double."
        )
    return replace(fit, rounding_error=error)


def _climb(session: Session, solver: TreeSolver, root: Node) -> Subnetwork:
    team, done = session.team, count(1)
    steps = sum(len(node.tiles) - 1 for node in root.bottom_up() if team.root in node.ranks and not node.stored)
    with session.console.meter("Solve", steps) as report:
        return replace(solver, tick=lambda: report(next(done))).solve(team, root)


def _from_memory(sums: Sums) -> Supply:
    first_shard = TiledMatrix(sums.team, sums.gram.tiling, lambda i, j: int(sums.owners[i, j]), sums.gram.tiles)
    return lambda matrix, tiles: matrix.fetch(first_shard, tiles)


def _from_state(session: Session, sums: Sums) -> Supply:
    state, name = session.state, session.unfinished and session.unfinished.sums
    assert state and name
    sums.gram.tiles.clear()
    return partial(_read_tiles, session.team.on_root(lambda: state.bundle(name)), "gram")


def _stored_factor(session: Session, source: Source, damping: float) -> Supply | None:
    assert source.snapshot and source.finished
    if source.finished.damping != damping:
        return None
    state, name = StateFolder(source.snapshot.bundle.path.parent), source.finished.factor
    return partial(_read_tiles, session.team.on_root(lambda: state.bundle(name)), "factor")


def _read_tiles(bundle: Bundle, name: str, matrix: TiledMatrix, tiles: list[Tile]) -> None:
    with matrix.team.together():
        for i, j in matrix.mine(tiles):
            matrix.tiles[i, j] = bundle.read(name, matrix.tiling.of(i), matrix.tiling.of(j))
