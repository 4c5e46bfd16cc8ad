"""Triangular solves and products with a tiled factor, in place on a `BlockVector`. All of it is collective.

No step involves all ranks. A part of the vector goes only to the owners of its row or column of tiles, and a rank sends
each sum on as soon as it has made its last term. So later steps are under way while earlier ones still update the rest.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from elmmpi.base import spans
from elmmpi.linalg.backends.cpu import Array
from elmmpi.linalg.tiles.tiled import BlockVector, TiledMatrix
from elmmpi.parallel.team import Tag

BATCH_VALUES = 2**22
"""The targets go in batches, so that a rank's unfinished sums hold no more."""
_NONE = range(0)


def substitute(factor: TiledMatrix, tiles: range, vectors: BlockVector, transposed: bool) -> None:
    """vectors ← R⁻ᵀ·vectors or R⁻¹·vectors, for the part R of the factor on these tiles."""
    order = tiles if transposed else tiles[::-1]

    def neighbours(k: int) -> tuple[range, range]:
        return order[: order.index(k)], order[order.index(k) + 1 :]

    _Flow(factor, vectors, order, neighbours, transposed, solves=True).run()


def solve(factor: TiledMatrix, tiles: range, vectors: BlockVector) -> None:
    """vectors ← (RᵀR)⁻¹·vectors"""
    substitute(factor, tiles, vectors, transposed=True)
    substitute(factor, tiles, vectors, transposed=False)


def subtract_corner(matrix: TiledMatrix, left: range, right: range, vectors: BlockVector, transposed: bool) -> None:
    """vectors[right] −= Bᵀ·vectors[left] if `transposed`, and otherwise vectors[left] −= B·vectors[right].

    B is the part of the matrix in the tile rows `left` and the tile columns `right`.
    """
    sources, targets = (left, right) if transposed else (right, left)

    def neighbours(k: int) -> tuple[range, range]:
        return (_NONE, targets) if k in sources else (sources, _NONE)

    _Flow(matrix, vectors, [*sources, *targets], neighbours, transposed, solves=False).run()


@dataclass
class _Flow:
    """In order, each part x_k of the vector loses the terms of those before it, and then gives to those after it."""

    matrix: TiledMatrix
    vectors: BlockVector
    order: Sequence[int]
    neighbours: Callable[[int], tuple[range, range]]
    """Those before k, and those after it."""
    transposed: bool
    solves: bool
    """Whether x_k is also solved with the diagonal tile."""

    def run(self) -> None:
        matrix, rank = self.matrix, self.matrix.team.rank
        place = {k: index for index, k in enumerate(self.order)}
        pairs = (tile if self.transposed else tile[::-1] for tile in matrix.tiles)
        uses: dict[int, list[int]] = {}
        for k, j in sorted(((k, j) for k, j in pairs if k in place and j in place), key=lambda pair: place[pair[1]]):
            uses.setdefault(k, []).extend([j] if j in self.neighbours(k)[1] else [])
        steps = [k for k in self.order if uses.get(k) or rank in (self._finisher(k), self.vectors.keeper(k))]
        height = sum(map(matrix.tiling.width, self.order)) // matrix.grid.shape[0] + 1
        for start, stop in spans.pieces([(0, self.vectors.values.shape[1])], max(BATCH_VALUES // height, 1)):
            self._batch(slice(start, stop), steps, uses)

    def _batch(self, batch: slice, steps: list[int], uses: dict[int, list[int]]) -> None:
        matrix, team, backend = self.matrix, self.matrix.team, self.matrix.backend
        kept = {k: self.vectors[range(k, k + 1)][:, batch] for k in steps if self.vectors.keeper(k) == team.rank}
        for k in (k for k in kept if self._finisher(k) != team.rank):
            team.send(np.array(kept[k], order="F"), self._finisher(k), Tag.GIVEN)
        last_term = {j: k for k in steps for j in uses.get(k, ())}
        sums: dict[int, Array] = {}
        for k in steps:
            shape = matrix.tiling.width(k), batch.stop - batch.start
            if self._finisher(k) == team.rank:
                x = self._finished(k, shape, kept.get(k), sums)
            else:
                x = matrix.receive(np.empty(shape, order="F"), self._finisher(k), Tag.SOLVED)()
            if k in kept:
                kept[k][:] = backend.get(x)
            for j in uses.get(k, ()):
                team.poll()
                if j not in sums:
                    sums[j] = backend.zeros((matrix.tiling.width(j), shape[1]))
                backend.multiply(matrix.tiles[k, j].T if self.transposed else matrix.tiles[j, k], x, sums[j], keep=1.0)
                if last_term[j] == k and self._finisher(j) != team.rank:
                    matrix.send(sums.pop(j), [self._finisher(j)], Tag.PARTIAL)
        team.settle()

    def _finished(self, k: int, shape: tuple[int, int], given: np.ndarray | None, sums: dict[int, Array]) -> Array:
        """x_k, which is then on its way to all who need it."""
        matrix, rank, keeper = self.matrix, self.matrix.team.rank, self.vectors.keeper(k)
        before, after = self.neighbours(k)
        if given is None:
            x = matrix.receive(np.empty(shape, order="F"), keeper, Tag.GIVEN)()
        else:
            x = matrix.backend.put(np.array(given, order="F"))
        for other in self._owners(before, [k]):
            x -= sums.pop(k) if other == rank else matrix.receive(np.empty(shape, order="F"), other, Tag.PARTIAL)()
        if self.solves:
            matrix.backend.solve_triangle(matrix.tiles[k, k], x, self.transposed)
        matrix.send(x, {*self._owners([k], after), keeper} - {rank}, Tag.SOLVED)
        return x

    def _finisher(self, k: int) -> int:
        return self.matrix.grid.owner(k, k) if self.solves else self.vectors.keeper(k)

    def _owners(self, givers: Sequence[int], takers: Sequence[int]) -> list[int]:
        grid = self.matrix.grid
        return grid.owners(givers, takers) if self.transposed else grid.owners(takers, givers)
