"""From whole sums to the solution at one ridge, with checkpoints."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Protocol, TypeVar

from elmmpi.data.table import Table
from elmmpi.linalg.ridge import Solution, solve_at
from elmmpi.linalg.schur import Solved, Supply, System, TreeSolver
from elmmpi.linalg.tiles.bundle import Bundle, Damaged, Rectangle
from elmmpi.linalg.tiles.grid import Upper
from elmmpi.linalg.tiles.schedule import Node, build_tree
from elmmpi.linalg.tiles.tiled import Orders, TiledMatrix
from elmmpi.parallel.console import Console
from elmmpi.solvers.job import Factoring, Job, SecondSums
from elmmpi.solvers.sums import Sums

T = TypeVar("T")

_QUIET_SECONDS = 2.0


class Saver(Protocol):
    """Where a solver keeps its progress, and finds what was kept. All methods are collective."""

    @property
    def resumed(self) -> Job | None:
        """The job that this command has taken up from a checkpoint."""

    @property
    def factoring(self) -> Factoring | None:
        """How far the saved factor has come."""

    def paced(self, steps: Generator[T, None, None], save: Callable[[], None]) -> Iterator[T]:
        """The steps, with a pause to `save` whenever a checkpoint is due, and before a stop."""

    def save_sums(self, job: Job, matrices: Mapping[str, Iterable[Rectangle]]) -> None: ...

    def save_job(self, job: Job) -> None:
        """One that has moved on while its sums have not."""

    def save_factor(self, factor: Iterable[Rectangle], factoring: Factoring) -> None: ...

    def save_second(
        self, job: Job, table: Table, matrices: Mapping[str, Iterable[Rectangle]], record: SecondSums
    ) -> None: ...

    def sums(self) -> Bundle | None: ...

    def second(self) -> tuple[Bundle, SecondSums] | None: ...

    def factor(self) -> Bundle: ...

    def earlier_factor(self, damping: float) -> tuple[int, Bundle] | None:
        """A finished run's, if it has that damping, with the size of the corner of the matrix that it serves for."""


class Factoriser:
    """If it is `lean`, the tiles leave memory and are read from the last checkpoint. All methods are collective."""

    def __init__(self, console: Console, saver: Saver, sums: Sums, system: System, lean: bool) -> None:
        self._console, self._saver, self._gram, self._system = console, saver, sums.gram, system
        self._team, self._tiling, self._stored = sums.team, sums.gram.tiling, saver.sums() if lean else None
        self._first_shard, self._supply = _first_shard(sums), supply_of(sums)
        if self._stored:
            sums.gram.tiles.clear()
            self._supply = partial(read_tiles, self._stored, "gram")

    def solution(self, ridge: float, persist: bool, up_the_tree: bool = False) -> Solution:
        """From the checkpoint's factor if that is for this ridge, and otherwise by one factorisation over all ranks.

        `persist` is as for `solve_at`. Only the way `up_the_tree` can use an earlier run's factor.
        """
        saved = self._saver.factoring
        if not (saved and saved.ridge == ridge and (persist or not ridge or saved.damping == ridge)):
            saved = None

        def solve_tree(damping: float) -> Solved:
            pace = partial(self._paced, ridge, damping)
            tree = TreeSolver(self._gram.backend, self._system, damping, self._supply, pace=pace)
            if saved and saved.damping == damping and (solved := self._resumed(tree, saved)):
                return solved
            if up_the_tree:
                return self._from_an_earlier_factor(tree)
            return self._climb(tree, build_tree(self._tiling, self._team.size, flat=True))

        return solve_at(ridge, self._system, solve_tree, persist, saved.damping if saved else 0.0)

    def restore(self) -> None:
        """Have the tiles in memory again, to go on streaming."""
        if self._stored:
            gram, every = self._gram, Upper(range(self._tiling.count))
            self._supply(self._first_shard, [(self._first_shard.grid, every)])
            gram.tiles.update({tile: gram.blank(tile) for tile in gram.mine(every) if tile not in gram.tiles})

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
            factoring = Factoring(ridge, damping, edges[left.tiles.start], edges[left.first_column])
            self._saver.save_factor(factor.placed(), factoring)

        return self._saver.paced(steps, save)

    def _resumed(self, tree: TreeSolver, saved: Factoring) -> Solved | None:
        rows, columns = (self._tiling.tiles_in((edge, self._tiling.size)) for edge in (saved.done, saved.first_column))
        self._console.note(f"Solve    goes on from row {saved.done:,} of the factor's {self._tiling.size:,}")
        with self._unless_damaged(), self._metered(tree, len(rows)) as tree:
            tiles = partial(read_tiles, self._saver.factor(), "factor")
            return tree.resume(self._team, tiles, Upper(rows, columns.start))
        return None

    def _from_an_earlier_factor(self, tree: TreeSolver) -> Solved:
        # Only the root saves its work. So once a job has ended in the solve, the next one leaves all to the root.
        flat = self._saver.resumed is not None and not self._saver.resumed.passes
        with self._unless_damaged():
            if earlier := self._saver.earlier_factor(tree.damping):
                root = build_tree(self._tiling, self._team.size, earlier[0], flat)
                return self._climb(replace(tree, stored_factor=partial(read_tiles, earlier[1], "factor")), root)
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


def supply_of(sums: Sums) -> Supply:
    """From whole sums in memory."""
    return lambda matrix, orders: matrix.fetch(_first_shard(sums), orders)


def _first_shard(sums: Sums) -> TiledMatrix:
    return replace(sums.gram, team=sums.team, grid=replace(sums.gram.grid, first_rank=sums.team.root))


def read_tiles(bundle: Bundle, name: str, matrix: TiledMatrix, orders: Orders) -> None:
    with matrix.team.together():
        for i, j in (tile for grid, part in orders for tile in grid.owned(matrix.team.rank, part)):
            matrix.tiles[i, j] = matrix.backend.put(bundle.read(name, matrix.tiling.of(i), matrix.tiling.of(j)))
