"""Cholesky elimination of a tiled matrix. All of it is collective."""

from collections.abc import Generator

import numpy as np

from elmmpi.base.errors import ElmError
from elmmpi.linalg.backends.cpu import Array, Backend
from elmmpi.linalg.tiles.grid import Upper
from elmmpi.linalg.tiles.schedule import tiles_to_eliminate_with
from elmmpi.linalg.tiles.tiled import Arrival, TiledMatrix
from elmmpi.parallel.team import Tag


class Breakdown(ElmError):
    """The matrix is not positive definite, to working precision."""


class Elimination:
    """Turns [[R₁, B], [·, C]] into [[R₁, X], [·, R_S]], where `part` is B and C, from the first row that is left.

        X = R₁⁻ᵀB        S = C − XᵀX = R_SᵀR_S

    With no R₁, this is the plain factorisation. It goes down the tile rows, and looks ahead: the next row is finished
    and sent before the rest is updated, so that it has arrived when it is needed.
    """

    def __init__(self, matrix: TiledMatrix, part: Upper, noise: np.ndarray) -> None:
        self._matrix, self._part, self._noise = matrix, part, noise
        self._row: _Row | None = None
        """Finished, but not yet subtracted from the rows below."""
        self._done = part.tiles.start

    def steps(self) -> Generator[None, None, None]:
        """One for each row. A breakdown is noted in the team."""
        for k in self._part.tiles:
            last = self._row
            if last:
                last.subtract_from(range(k, k + 1))
            self._row, self._done = _Row(self._matrix, self._from(k), self._noise), k + 1
            if last:
                last.subtract_from(range(k + 1, self._part.tiles.stop))
            del last
            yield

    def pause(self) -> Upper:
        """Between two steps: make the matrix one from which another elimination can go on, and give that one's part."""
        if self._row:
            self._row.subtract_from(range(self._done, self._part.tiles.stop))
        self._row = None
        return self._from(self._done)

    def _from(self, row: int) -> Upper:
        return Upper(range(row, self._part.tiles.stop), self._part.first_column)


class _Row:
    """The first tile row k of a part: finished by its owners, and on its way to the ranks that it updates."""

    def __init__(self, matrix: TiledMatrix, part: Upper, noise: np.ndarray) -> None:
        team, grid, k, first = matrix.team, matrix.grid, part.tiles.start, part.first_column
        self._matrix, self._k = matrix, k
        self._arriving: dict[int, Arrival] = {}
        below, written = part.tiles[1:], range(max(k + 1, first), part.tiles.stop)
        self._rows, self._columns = grid.lines(team.rank, Upper(below, first))
        needed, above_row = tiles_to_eliminate_with(grid, team.rank, part)
        for j in needed[above_row > k].tolist():
            self._expect(j, Tag.TILE)
        if grid.owner(k, k) == team.rank:
            if k >= first and not _factor(matrix.backend, matrix.tiles[k, k], noise[matrix.tiling.of(k)]):
                team.defer_error(Breakdown())
            self._hand_out(k, grid.owners([k], written), Tag.DIAGONAL)
        rows, columns = grid.lines(team.rank, Upper(part.tiles, k + 1))
        mine = columns.tolist() if k in rows[:1] else []
        if mine and mine[-1] >= first:
            self._expect(k, Tag.DIAGONAL)
        for j in mine:
            if j >= first:
                matrix.backend.solve_triangle(self._tile(k), matrix.tiles[k, j], transposed=True)
            above = grid.owners(range(k + 1, j), [j]) if j >= first else []
            self._hand_out(j, above + grid.owners([j], range(max(j, first), part.tiles.stop)), Tag.TILE)

    def subtract_from(self, rows: range) -> None:
        for i in (i for i in self._rows.tolist() if i in rows):
            for j in self._columns[self._columns >= i].tolist():
                self._matrix.team.poll()
                self._matrix.backend.add_product(self._tile(i), self._tile(j), self._matrix.tiles[i, j], -1.0)

    def _expect(self, j: int, tag: Tag) -> None:
        matrix, tile = self._matrix, (self._k, j)
        if (owner := matrix.grid.owner(*tile)) != matrix.team.rank:
            self._arriving[j] = matrix.receive_tile(tile, owner, tag)

    def _hand_out(self, j: int, users: list[int], tag: Tag) -> None:
        matrix = self._matrix
        matrix.send(matrix.tiles[self._k, j], set(users) - {matrix.team.rank}, tag)

    def _tile(self, j: int) -> Array:
        return self._arriving[j]() if j in self._arriving else self._matrix.tiles[self._k, j]


def _factor(backend: Backend, tile: Array, noise: np.ndarray) -> bool:
    if backend.cholesky(tile) and (backend.get(tile.diagonal()) ** 2 > noise).all():
        return True
    tile[:] = 0
    backend.add_to_diagonal(tile, 1e100)  # harmless for the few steps until all ranks know
    return False
