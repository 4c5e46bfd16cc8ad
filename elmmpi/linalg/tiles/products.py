"""Adding PᵀP to a tiled matrix, for a panel P of which each rank holds its own block of columns."""

from collections import deque
from collections.abc import Callable
from functools import cache, partial
from itertools import cycle

import numpy as np

from elmmpi.linalg.backends.cpu import Array
from elmmpi.linalg.tiles.grid import Tile
from elmmpi.linalg.tiles.schedule import Schedule
from elmmpi.linalg.tiles.tiled import Arrival, TiledMatrix
from elmmpi.parallel.team import Request, Tag

Maker = Callable[[int, Array], Array]
"""Fills an array with the columns of the panel for one tile."""
Factor = Callable[[int, int], Array]
"""Gives a tile by which the product's is multiplied, entry by entry."""


class PanelProducts:
    """It follows a `Schedule`, so no rank ever holds a whole panel. All buffers are made once.

    `panel` and `add` alternate, on all ranks of the matrix's team.
    """

    def __init__(self, gram: TiledMatrix, schedule: Schedule, chunk_rows: int, maker: Maker | None = None) -> None:
        """`chunk_rows` is the most rows of a panel. With a `maker`, other ranks' columns are made, not sent."""
        self._gram, self._team, self._tiling = gram, gram.team, gram.tiling
        self._schedule, self._maker = schedule, maker
        backend, dtype = gram.backend, gram.backend.dtype
        panels, slots, slot = schedule.buffers(chunk_rows, np.dtype(dtype).itemsize, maker is not None)
        room = partial(backend.zeros if maker else np.empty, dtype=dtype)
        self._held = {tile: room((chunk_rows * self._tiling.width(tile),)) for tile in schedule.held}
        self._slots = [room((slot,)) for _ in range(slots)]
        self._block = self._tiling.of(schedule.own)
        self._width = self._block.stop - self._block.start
        self._panels = cycle(
            [(backend.zeros((chunk_rows * self._width,), dtype), list[Request]()) for _ in range(panels)]
        )
        self._sending: list[Request] = []
        self._scratch = None if dtype == np.float64 else backend.zeros((int(self._tiling.widths.max()) ** 2,), dtype)
        at_hand = [(i, j) for i, row in schedule.work.items() if i in schedule.own or i in self._held for j in row]
        self._at_hand = sorted(at_hand, key=lambda tile: sum(index not in schedule.own for index in tile))

    def panel(self, chunk_rows: int) -> Array:
        """Room for this rank's (depth, block) part of the next panel."""
        buffer, self._sending = next(self._panels)
        self._team.wait(*self._sending)
        return _shaped(buffer, chunk_rows, self._width)

    def add(self, panel: Array, sign: float, factor: Factor | None = None) -> None:
        schedule, chunk_rows, self._factor = self._schedule, len(panel), factor
        own = {tile: panel[:, self._tiling.of(tile, self._block.start)] for tile in schedule.own}
        on_host = cache(lambda tile: self._gram.on_host(own[tile]))
        self._sending[:] = [
            self._team.send(on_host(tile), rank, Tag.HELD if is_held else Tag.PASSING)
            for tile, rank, is_held in (() if self._maker else schedule.sends)
        ]
        columns: dict[int, Arrival] = {tile: partial(own.__getitem__, tile) for tile in own}
        columns |= {tile: self._ask(tile, buffer, chunk_rows, Tag.HELD) for tile, buffer in self._held.items()}
        turns = zip(schedule.passing, cycle(self._slots))
        asked = ((tile, self._ask(tile, slot, chunk_rows, Tag.PASSING)) for tile, slot in turns)
        coming = deque(next(asked) for _ in self._slots)
        self._update(self._at_hand, columns, sign)
        while coming:
            tile, arrived = coming.popleft()
            self._update([(tile, j) for j in schedule.work[tile]], columns | {tile: arrived}, sign)
            coming.extend(filter(None, [next(asked, None)]))

    def _ask(self, tile: int, buffer: Array, chunk_rows: int, tag: Tag) -> Arrival:
        values = _shaped(buffer, chunk_rows, self._tiling.width(tile))
        if self._maker:
            return cache(partial(self._maker, tile, values))
        return self._gram.receive(values, self._team.root + self._tiling.block_of(tile), tag)

    def _update(self, tiles: list[Tile], columns: dict[int, Arrival], sign: float) -> None:
        for i, j in tiles:
            self._team.poll()
            left = columns[i]()
            right = left if i == j else columns[j]()
            if self._factor:
                self._gram.backend.add_product(left, right, product := self._gram.blank((i, j)), sign)
                product *= self._factor(i, j)
                self._take(i, j, product)
            elif self._scratch is None:
                self._gram.backend.add_product(left, right, self._gram.tiles[i, j], sign)
            else:
                product = _shaped(self._scratch, *self._gram.shape((i, j)))
                self._gram.backend.product_in_runs(left, right, product, sign)
                self._take(i, j, product)

    def _take(self, i: int, j: int, product: Array) -> None:
        """Add a product that was not made in the sums."""
        self._gram.tiles[i, j] += product


def _shaped(buffer: Array, rows: int, columns: int) -> Array:
    """Column-major."""
    return buffer[: rows * columns].reshape((columns, rows)).T
