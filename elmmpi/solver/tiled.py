"""A matrix whose upper tiles are spread over ranks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from elmmpi.parallel.team import Tag, Team
from elmmpi.parallel.tiling import Owner, Tile, Tiling


@dataclass
class TiledMatrix:
    """Symmetric or upper triangular. Below the diagonal, a diagonal tile holds nothing of meaning."""

    team: Team
    tiling: Tiling
    owner: Owner
    tiles: dict[Tile, np.ndarray] = field(default_factory=dict)
    """This rank's, column-major."""

    def mine(self, tiles: Iterable[Tile]) -> list[Tile]:
        return [tile for tile in tiles if self.owner(*tile) == self.team.rank]

    def blank(self, tile: Tile, dtype: type = np.float64) -> np.ndarray:
        return np.zeros((self.tiling.width(tile[0]), self.tiling.width(tile[1])), dtype, order="F")

    def placed(self) -> Iterator[tuple[slice, slice, np.ndarray]]:
        """This rank's tiles, with the rows and columns that each covers."""
        for (i, j), values in self.tiles.items():
            yield self.tiling.of(i), self.tiling.of(j), values

    def fetch(self, source: "TiledMatrix", tiles: Iterable[Tile], copy: bool = True) -> None:
        """Bring tiles from their owners in `source` to their owners here. Collective.

        Without `copy`, the source loses them.
        """
        team, requests = self.team, []
        for tile in tiles:
            giver, taker = source.owner(*tile), self.owner(*tile)
            if giver == team.rank:
                values = source.tiles[tile] if copy else source.tiles.pop(tile)
                if taker == team.rank:
                    self.tiles[tile] = values.copy(order="F") if copy else values
                else:
                    requests.append(team.send(values, taker, Tag.TILE))
            elif taker == team.rank:
                self.tiles[tile] = self.blank(tile)
                requests.append(team.receive(self.tiles[tile], giver, Tag.TILE))
        team.wait(*requests)

    def diagonal(self) -> np.ndarray:
        """(size,), on all ranks. Collective."""
        result = np.zeros(self.tiling.size)
        for rows, columns, values in self.placed():
            if rows == columns:
                result[rows] = values.diagonal()
        return self.team.sum(result)

    def times(self, vector: np.ndarray) -> np.ndarray:
        """The product of a symmetric matrix with a vector that all ranks have. Collective."""
        result = np.zeros(self.tiling.size)
        for rows, columns, values in self.placed():
            result[rows] += (np.triu(values) if rows == columns else values) @ vector[columns]
            result[columns] += vector[rows] @ (np.triu(values, 1) if rows == columns else values)
        return self.team.sum(result)
