"""A matrix whose upper tiles are spread over ranks, and the right-hand sides and weights that go with it."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from elmmpi.base.spans import Span
from elmmpi.linalg.backends.cpu import Array, Backend
from elmmpi.linalg.tiles.grid import Grid, Tile, Tiling, Upper
from elmmpi.linalg.tiles.schedule import first_rank
from elmmpi.parallel.team import Request, Tag, Team

Arrival = Callable[[], Array]
"""Waits for a message, and gives its values on the back end."""
Orders = Sequence[tuple[Grid, Upper]]
"""Tiles that are wanted, by their owners in each grid. No rank is in two of the grids."""


@dataclass
class TiledMatrix:
    """Symmetric or upper triangular. Below the diagonal, a diagonal tile holds nothing of meaning."""

    team: Team
    backend: Backend
    tiling: Tiling
    grid: Grid
    tiles: dict[Tile, Array] = field(default_factory=dict)
    """This rank's, column-major."""

    def mine(self, part: Upper) -> list[Tile]:
        return self.grid.owned(self.team.rank, part)

    def shape(self, tile: Tile) -> tuple[int, int]:
        return self.tiling.width(tile[0]), self.tiling.width(tile[1])

    def blank(self, tile: Tile) -> Array:
        return self.backend.zeros(self.shape(tile))

    def placed(self) -> Iterator[tuple[slice, slice, np.ndarray]]:
        """This rank's tiles on the host, with the rows and columns that each covers."""
        for (i, j), values in self.tiles.items():
            yield self.tiling.of(i), self.tiling.of(j), self.backend.get(values)

    def on_host(self, values: Array) -> np.ndarray:
        """Messages keep moving while the device finishes them."""
        self.backend.wait(meanwhile=self.team.poll)
        return self.backend.get(values)

    def send(self, values: Array, ranks: Collection[int], tag: Tag = Tag.TILE) -> list[Request]:
        """One copy on the host serves all the ranks."""
        if not ranks:
            return []
        copy = self.on_host(values)
        return [self.team.send(copy, rank, tag) for rank in ranks]

    def receive(self, buffer: np.ndarray, source: int, tag: Tag = Tag.TILE) -> Arrival:
        request = self.team.receive(buffer, source, tag)

        @cache
        def arrived() -> Array:
            self.team.wait(request)
            return self.backend.put(buffer)

        return arrived

    def receive_tile(self, tile: Tile, source: int, tag: Tag = Tag.TILE) -> Arrival:
        return self.receive(np.empty(self.shape(tile), order="F"), source, tag)

    def fetch(self, source: "TiledMatrix", orders: Orders, copy: bool = True) -> None:
        """Serve the orders from the source, and take this rank's part. Collective over the owners on both sides.

        Without `copy`, the source loses the tiles.
        """
        rank, sent, coming = self.team.rank, [], {}
        for grid, part in orders:
            for tile in grid.owned(rank, part):
                if (giver := source.grid.owner(*tile)) != rank:
                    coming[tile] = self.receive_tile(tile, giver)
            for tile in source.mine(part):
                values = source.tiles[tile] if copy else source.tiles.pop(tile)
                if (taker := grid.owner(*tile)) == rank:
                    self.tiles[tile] = values + 0.0 if copy else values
                else:
                    sent += self.send(values, [taker])
        self.tiles.update({tile: arrived() for tile, arrived in coming.items()})
        self.team.wait(*sent)

    def diagonal(self) -> np.ndarray:
        """(size,), on all ranks. Collective."""
        result = np.zeros(self.tiling.size)
        for (i, j), values in self.tiles.items():
            if i == j:
                result[self.tiling.of(i)] = self.backend.get(values.diagonal())
        return self.team.sum(result)

    def column(self, index: int) -> np.ndarray:
        """(size,): one of a symmetric matrix, on all ranks. Collective."""
        tiling, result = self.tiling, self.backend.zeros((self.tiling.size,))
        tile = bisect_right(tiling.edges, index) - 1
        at = index - tiling.edges[tile]
        for other in range(tiling.count):
            if (values := self.tiles.get((min(other, tile), max(other, tile)))) is not None:
                part = result[tiling.of(other)]
                above = tiling.width(other) if other < tile else at if other == tile else 0
                if above:
                    part[:above] = values[:above, at]
                if other >= tile:
                    part[above:] = values[at, above:]
        return self.team.sum(self.backend.get(result))

    def times(self, vectors: np.ndarray) -> np.ndarray:
        """The product of a symmetric matrix with (size, c) vectors that all ranks have. Collective."""
        result, given = self.backend.zeros(vectors.shape), self.backend.put(vectors)
        for tile, values in self.tiles.items():
            self.add_tile_times(tile, values, given, result)
        return self.team.sum(self.backend.get(result))

    def add_tile_times(self, tile: Tile, values: Array, vectors: Array, result: Array) -> None:
        """Add to `result` what a tile and its mirror image give to the product with the vectors."""
        rows, columns = map(self.tiling.of, tile)
        if rows == columns:
            values = self.backend.symmetric(values)
        else:
            self.backend.multiply(values.T, vectors[rows], result[columns], keep=1.0)
        self.backend.multiply(values, vectors[columns], result[rows], keep=1.0)


@dataclass(frozen=True)
class BlockVector:
    """(size, c) values on the host. Each block's rows lie with its *keeper*, the first of the ranks that solve it.

    Without row shards, that is the rank that streams the block.
    """

    team: Team
    tiling: Tiling
    values: np.ndarray
    """This rank's rows, column-major."""

    @classmethod
    def of(cls, team: Team, tiling: Tiling, whole: np.ndarray) -> "BlockVector":
        """From values that all ranks have."""
        return cls(team, tiling, np.array(whole[slice(*cls(team, tiling, whole).span)], order="F"))

    @classmethod
    def from_blocks(cls, team: Team, tiling: Tiling, own: np.ndarray) -> "BlockVector":
        """From the column-major rows that rank b has for block b. Collective."""
        vector, block = cls(team, tiling, own), team.rank - team.root
        if team.size == tiling.blocks:
            return vector
        sent = team.start_sending(own, vector._keeper_of(block)) if block < tiling.blocks else []
        values = np.empty((vector.span[1] - vector.span[0], own.shape[1]), order="F")
        team.receive_array(values, team.root + vector._kept_block)
        team.wait(*sent)
        return cls(team, tiling, values)

    def to_blocks(self, group_size: int) -> np.ndarray:
        """For each rank, the rows of the block that it streams, if so many ranks make a shard. Collective."""
        team, block = self.team, (self.team.rank - self.team.root) % group_size
        if team.size == self.tiling.blocks:
            return self.values
        takers = team.ranks[self._kept_block :: group_size]
        sent = [request for rank in takers for request in team.start_sending(self.values, rank)]
        start, stop = self.tiling.block(block)
        own = team.receive_array(np.empty((stop - start, self.values.shape[1]), order="F"), self._keeper_of(block))
        team.wait(*sent)
        return own

    @property
    def span(self) -> Span:
        return self.tiling.block(self._kept_block)

    def keeper(self, tile: int) -> int:
        return self._keeper_of(self.tiling.block_of(tile))

    def __getitem__(self, tiles: range) -> np.ndarray:
        """This rank's rows among those of some tiles."""
        rows = self.tiling.of(tiles, self.span[0])
        return self.values[max(rows.start, 0) : max(rows.stop, 0)]

    def holding(self, values: np.ndarray) -> "BlockVector":
        return replace(self, values=np.asfortranarray(values))

    def copy(self) -> "BlockVector":
        return self.holding(self.values.copy(order="F"))

    def whole(self) -> np.ndarray:
        """On all ranks. Collective."""
        return self.team.stacked(self.values, self.span[0], self.tiling.size)

    def dots(self, other: "BlockVector") -> np.ndarray:
        """(c,): of each column with the other's. Collective."""
        return self.team.sum(np.einsum("ij,ij->j", self.values, other.values))

    def weighted_sum(self, factors: np.ndarray) -> np.ndarray:
        """(c,), for (size,) factors that all ranks have. Collective."""
        return self.team.sum(factors[slice(*self.span)] @ self.values)

    def _keeper_of(self, block: int) -> int:
        return self.team.root + first_rank(block, self.tiling.blocks, self.team.size)

    @property
    def _kept_block(self) -> int:
        """One past the last, if this rank keeps none."""
        block = -((self.team.root - self.team.rank) * self.tiling.blocks // self.team.size)
        return block if self._keeper_of(block) == self.team.rank else self.tiling.blocks
