"""Blocks, tiles and their owners, as pure arithmetic."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from elmmpi.parallel.spans import Span

Tile = tuple[int, int]
Owner = Callable[[int, int], int]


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


def inside(tiling: Tiling, squares: Iterable[Span]) -> np.ndarray:
    """(tiles, tiles) flags: which tiles lie in one of these squares on the diagonal."""
    flags = np.zeros((tiling.count, tiling.count), bool)
    for square in squares:
        tiles = tiling.tiles_in(square)
        flags[tiles.start : tiles.stop, tiles.start : tiles.stop] = True
    return flags


def gram_owners(tiling: Tiling, known: np.ndarray) -> np.ndarray:
    """(tiles, tiles): the block that sums each upper tile, which is the block of its row or of its column.

    Blocks stand in a ring and each takes the half of the others that follows it, so it needs only half of H.
    Tiles then move to their other block where that evens out the load. `known` tiles cost memory but no work,
    so they are evened out among themselves.
    """
    block = np.array([tiling.block_of(tile) for tile in range(tiling.count)])
    i, j = np.triu_indices(tiling.count)
    distance = 2 * (block[j] - block[i])
    by_row = np.where(distance == tiling.blocks, (i + j) % 2 == 0, distance < tiling.blocks)
    owner, other = np.where(by_row, block[i], block[j]), np.where(by_row, block[j], block[i])
    widths = np.diff(tiling.edges)
    cost = widths[i] * widths[j] * np.where(i == j, 0.5, 1.0)
    for kind in (known[i, j], ~known[i, j]):
        load = np.bincount(owner[kind], cost[kind], tiling.blocks)
        # Half a tile of slack, so that the ring is not given up for a trifle.
        while len(movable := np.flatnonzero(kind & (load[other] + 1.5 * cost <= load[owner]))):
            for tile in movable:
                if load[other[tile]] + 1.5 * cost[tile] <= load[owner[tile]]:
                    load[owner[tile]] -= cost[tile]
                    load[other[tile]] += cost[tile]
                    owner[tile], other[tile] = other[tile], owner[tile]
    owners = np.full((tiling.count, tiling.count), -1, np.int32)
    owners[i, j] = owner
    return owners


def grid_shape(ranks: int) -> tuple[int, int]:
    """The squarest grid that leaves at most one rank in twenty idle. A long, thin one would send far more."""
    rows = max(rows for rows in range(1, math.isqrt(ranks) + 1) if 20 * (ranks % rows) <= ranks)
    return rows, ranks // rows


def factor_owner(ranks: range, tiles: range) -> Owner:
    """Deal a factor's tiles over a grid of ranks, so that every step of the elimination has work for all.

    The deal starts at the last tile and turns back at each end, because later columns cost more.
    """
    rows, columns = grid_shape(len(ranks))

    def deal(tile: int, hands: int) -> int:
        lap, place = divmod(tiles.stop - 1 - tile, hands)
        return hands - 1 - place if lap % 2 else place

    return lambda i, j: ranks.start + deal(i, rows) * columns + deal(j, columns)
