"""Blocks, tiles and the ranks that own them, as pure arithmetic. Nothing here lists the tiles of other ranks."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from elmmpi.base.spans import Span

Tile = tuple[int, int]

_NARROWEST_STRIPE = 32


@dataclass(frozen=True)
class Tiling:
    """An axis cut into one contiguous block for each rank, and each block into tiles."""

    edges: tuple[int, ...]
    block_edges: tuple[int, ...]

    @classmethod
    def cut(cls, size: int, blocks: int, widest: int, breaks: Iterable[int] = ()) -> "Tiling":
        """No tile is wider than `widest` or crosses one of the `breaks`."""
        block_edges = [size * block // blocks for block in range(blocks + 1)]
        edges = [0]
        for start, stop in pairwise(sorted({*block_edges, *(edge for edge in breaks if edge < size)})):
            count = math.ceil((stop - start) / widest)
            edges += [start + (stop - start) * (tile + 1) // count for tile in range(count)]
        return cls(tuple(edges), tuple(block_edges))

    @property
    def size(self) -> int:
        return self.edges[-1]

    @property
    def count(self) -> int:
        return len(self.edges) - 1

    @property
    def blocks(self) -> int:
        return len(self.block_edges) - 1

    @cached_property
    def widths(self) -> np.ndarray:
        return np.diff(self.edges)

    def width(self, tile: int) -> int:
        return self.edges[tile + 1] - self.edges[tile]

    def of(self, tiles: int | range, origin: int = 0) -> slice:
        """The indices that one tile or a range of tiles covers, counted from `origin`."""
        start, stop = (tiles, tiles + 1) if isinstance(tiles, int) else (tiles.start, tiles.stop)
        return slice(self.edges[start] - origin, self.edges[stop] - origin)

    def block(self, block: int) -> Span:
        """A block's indices. Ranks past the last block have none."""
        return self.block_edges[min(block, self.blocks)], self.block_edges[min(block + 1, self.blocks)]

    def block_of(self, tile: int) -> int:
        return bisect_right(self.block_edges, self.edges[tile]) - 1

    def tiles_in(self, span: Span) -> range:
        """The tiles of a span whose ends are edges."""
        return range(bisect_left(self.edges, span[0]), bisect_left(self.edges, span[1]))


@dataclass(frozen=True)
class Upper:
    """The tiles (i, j) with i ≤ j, row by row. They may be millions, so they are never listed."""

    tiles: range
    first_column: int = 0

    def __iter__(self) -> Iterator[Tile]:
        return ((i, j) for i in self.tiles for j in range(max(i, self.first_column), self.tiles.stop))


@dataclass(frozen=True, eq=False)
class Grid:
    """Ranks stand in p rows and q columns. Tile (i, j) belongs to the one in row `row_of[i]` and column `column_of[j]`.

    So a rank's tiles touch only about 1/p + 1/q of the matrix's indices.
    """

    first_rank: int
    shape: tuple[int, int]
    origin: int
    """The first tile, from which the two arrays count."""
    row_of: np.ndarray
    column_of: np.ndarray

    def owner(self, i: int, j: int) -> int:
        return int(self._ranks_at(self.row_of[i - self.origin], self.column_of[j - self.origin]))

    def owners_of(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        return self._ranks_at(self.row_of[i - self.origin], self.column_of[j - self.origin])

    def _ranks_at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.first_rank + rows * self.shape[1] + columns

    def owners(self, rows: Sequence[int], columns: Sequence[int]) -> list[int]:
        """Of a rectangle of tiles, in the order in which it meets them."""
        down, across = (
            np.array(list(dict.fromkeys(hands[np.asarray(tiles, int) - self.origin].tolist())), int)
            for hands, tiles in ((self.row_of, rows), (self.column_of, columns))
        )
        return self._ranks_at(down[:, None], across).ravel().tolist()

    def lines(self, rank: int, part: Upper) -> tuple[np.ndarray, np.ndarray]:
        """The ascending tile rows and tile columns in which a rank has some of the part."""
        row, column = divmod(rank - self.first_rank, self.shape[1])
        start, stop = part.tiles.start, part.tiles.stop
        first = max(start, part.first_column)
        rows = start + np.flatnonzero(self.row_of[start - self.origin : stop - self.origin] == row)
        columns = first + np.flatnonzero(self.column_of[first - self.origin : stop - self.origin] == column)
        return rows[rows <= columns.max(initial=-1)], columns[columns >= rows.min(initial=stop)]

    def owned(self, rank: int, part: Upper) -> list[Tile]:
        """Row by row."""
        rows, columns = self.lines(rank, part)
        return [(i, j) for i in rows.tolist() for j in columns[columns >= i].tolist()]


def grid_shape(ranks: int) -> tuple[int, int]:
    """The squarest grid that leaves at most one rank in twenty idle. A long, thin one would send far more."""
    rows = max(rows for rows in range(1, math.isqrt(ranks) + 1) if 20 * (ranks % rows) <= ranks)
    return rows, ranks // rows


def factor_grid(ranks: range, tiles: range) -> Grid:
    """Deals a factor's tiles one by one, so that every step of the elimination has work for all.

    The deal starts at the last tile, because later columns cost more.
    """
    shape, from_the_end = grid_shape(len(ranks)), np.arange(len(tiles))[::-1]
    return Grid(ranks.start, shape, tiles.start, *(_there_and_back(from_the_end, hands) for hands in shape))


def sums_grid(size: int, blocks: int, widest: int, breaks: Iterable[int] = ()) -> tuple[Tiling, Grid]:
    """The tiles of the sums, and their owners among ranks 0 to `blocks` − 1.

    Each stretch between two breaks is cut into 2p equal stripes, which are dealt there and back to the grid's rows, and
    likewise into 2q for its columns. By that symmetry, the ranks have equal shares of each triangle and rectangle that
    the breaks mark off. So the work is even, whichever of those an earlier run has summed already.
    """
    shape, stretches = grid_shape(blocks), list(pairwise(sorted({0, size, *(edge for edge in breaks if edge < size)})))
    edges = [start for start, _ in stretches]
    for hands in (hands for hands in shape if hands > 1):
        for start, stop in (span for span in stretches if span[1] - span[0] >= 2 * hands * _NARROWEST_STRIPE):
            edges += [start + (stop - start) * stripe // (2 * hands) for stripe in range(2 * hands)]
    tiling = Tiling.cut(size, blocks, widest, edges)

    middles, (starts, stops) = np.array(tiling.edges[:-1]) + tiling.widths / 2, np.array(stretches).T
    stretch = np.searchsorted(stops, middles)
    place = (middles - starts[stretch]) / (stops - starts)[stretch]
    return tiling, Grid(0, shape, 0, *(_there_and_back((2 * hands * place).astype(int), hands) for hands in shape))


def _there_and_back(cards: np.ndarray, hands: int) -> np.ndarray:
    lap, place = np.divmod(cards, hands)
    return np.where(lap % 2, hands - 1 - place, place)
