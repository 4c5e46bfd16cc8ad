"""What one rank does in the stream and up the tree, as pure arithmetic. The run follows it, and `plan` counts it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from elmmpi.base.spans import Span
from elmmpi.linalg.tiles.grid import Grid, Tiling, Upper, factor_grid

PANEL_BUDGET = 64 * 2**20


def panel_slots(slot_bytes: int) -> int:
    """Through how many buffers other ranks' tiles of H pass."""
    return max(2, PANEL_BUDGET // 2 // max(slot_bytes, 1))


class Schedule:
    """Adding PᵀP to a rank's tiles, for a panel P of which each rank makes its own block of columns.

    Of the other blocks, it holds the parts of P for its tile columns, and lets those for its tile rows pass by.
    """

    def __init__(self, tiling: Tiling, grid: Grid, rank: int, known: Iterable[Span] = ()) -> None:
        """The squares on the diagonal that are `known` need no work."""
        self._tiling, self._grid, self._rank = tiling, grid, rank
        self._first_column = np.arange(tiling.count)
        for square in map(tiling.tiles_in, known):
            self._first_column[square.start : square.stop] = square.stop

        self.own = tiling.tiles_in(tiling.block(rank - grid.first_rank))
        rows, columns = grid.lines(rank, Upper(range(tiling.count)))
        wanted = self._wanted(rows[:, None], columns)
        self.work = {i: columns[row].tolist() for i, row in zip(rows.tolist(), wanted, strict=True) if row.any()}
        """The columns of its tiles in each row."""
        self.held: list[int] = [j for j in columns[wanted.any(axis=0)].tolist() if j not in self.own]
        self.passing = self._staggered(sorted(self.work.keys() - {*self.own, *self.held}))

    @cached_property
    def sends(self) -> list[tuple[int, int, bool]]:
        """Each of its own parts of P with a rank that needs it, and whether that rank holds it."""
        every, found = np.arange(self._tiling.count), []
        for tile in self.own:
            holders = self._grid.owners(every[self._wanted(every, every[tile])].tolist(), [tile])
            others = self._grid.owners([tile], every[self._wanted(every[tile], every)].tolist())
            found += [(tile, rank, rank in holders) for rank in dict.fromkeys(holders + others) if rank != self._rank]
        return found

    @property
    def products(self) -> int:
        """The flops of its tiles for one row of P."""
        widths = self._tiling.widths
        return int(sum(widths[i] * (2 * widths[row].sum() - widths[i] * (i == row[0])) for i, row in self.work.items()))

    def width(self, tiles: list[int]) -> int:
        return int(self._tiling.widths[tiles].sum())

    def buffers(self, chunk_rows: int, value_bytes: int, recomputes: bool) -> tuple[int, int, int]:
        """How many panels of its own block it has, how many slots, and the values in a slot."""
        slot = chunk_rows * int(self._tiling.widths[self.passing].max(initial=0))
        slots = min(len(self.passing), 1 if recomputes else panel_slots(slot * value_bytes))
        # With two panels, a rank can start the next chunk while a slower one still fetches the last.
        return 2 if not recomputes and self._tiling.blocks > 1 else 1, slots, slot

    def _wanted(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        return j >= self._first_column[i]

    def _staggered(self, tiles: list[int]) -> list[int]:
        """So that the ranks of a grid row do not all ask the same one first. Each block's tiles keep their order."""
        columns = self._grid.shape[1]
        start = (self._rank - self._grid.first_rank) % columns * len(tiles) // columns
        first = self._tiling.block_of(tiles[start]) if tiles else 0
        return sorted(tiles, key=lambda tile: self._tiling.block_of(tile) < first)


def tiles_to_eliminate_with(grid: Grid, rank: int, part: Upper) -> tuple[np.ndarray, np.ndarray]:
    """Ascending tile columns j, and for each the tile row above which a rank needs every finished tile (k, j)."""
    rows, columns = grid.lines(rank, part)
    needed = np.union1d(rows, columns)
    return needed, rows[np.searchsorted(rows, needed, side="right") - 1]


@dataclass(frozen=True, eq=False)
class Node:
    """A subnetwork, and the ranks that solve it."""

    tiles: range
    ranks: range
    children: "tuple[Node, Node] | None" = None
    stored: bool = False
    """An earlier run has left this subnetwork's factor."""
    skipped: bool = False
    """It is not solved on its own. As a right side it need not be, since a join takes only its sums."""

    @cached_property
    def grid(self) -> Grid:
        """Of its factor."""
        return factor_grid(self.ranks, self.tiles)

    @property
    def unsolved(self) -> Upper:
        """The tiles that it takes from the sums: all but those of its left side."""
        return Upper(self.tiles, self.children[1].tiles.start if self.children else self.tiles.start)

    def bottom_up(self) -> Iterator["Node"]:
        for child in self.children or ():
            yield from child.bottom_up()
        if not self.skipped:
            yield self

    @cached_property
    def height(self) -> int:
        return 1 + max(child.height for child in self.children) if self.children else 0

    def levels(self) -> list[list["Node"]]:
        """From the leaves up. The nodes of a level share no rank, so a stored one, which has all, stands alone."""
        levels: list[list[Node]] = [[] for _ in range(self.height + 2)]
        for node in self.bottom_up():
            levels[-1 if node is self else -2 if node.stored else node.height].append(node)
        return [level for level in levels if level]


def first_rank(block: int, blocks: int, ranks: int) -> int:
    """Of those that solve a block. With row shards, there are several ranks for each."""
    return block * ranks // blocks


def build_tree(tiling: Tiling, ranks: int, factored: int = 0, flat: bool = False) -> Node:
    """The tree over all tiles. If the first `factored` neurons are solved already, they are the root's left side.

    A `flat` tree leaves all the rest to its root.
    """

    def pair_up(tiles: range) -> Node:
        blocks = range(tiling.block_of(tiles[0]), tiling.block_of(tiles[-1]) + 1)
        crew = range(first_rank(blocks.start, tiling.blocks, ranks), first_rank(blocks.stop, tiling.blocks, ranks))
        if len(blocks) == 1:
            return Node(tiles, crew)
        # The right side's factor is not kept, so the left side is the larger one.
        middle = tiling.tiles_in(tiling.block(blocks[(len(blocks) + 1) // 2])).start
        return Node(tiles, crew, (pair_up(range(tiles.start, middle)), pair_up(range(middle, tiles.stop))))

    old, new = tiling.tiles_in((0, factored)), tiling.tiles_in((factored, tiling.size))
    everyone = range(ranks)
    if not new:
        return Node(old, everyone, stored=True)
    if old:
        right = Node(new, everyone, skipped=True) if flat else pair_up(new)
        return Node(range(tiling.count), everyone, (Node(old, everyone, stored=True), right))
    return Node(new, everyone) if flat else pair_up(new)
