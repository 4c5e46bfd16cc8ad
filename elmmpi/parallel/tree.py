"""The binary tree in which subnetworks are joined."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from elmmpi.parallel.tiling import Tiling


@dataclass(frozen=True)
class Node:
    """A subnetwork, and the ranks that solve it."""

    tiles: range
    ranks: range
    children: "tuple[Node, Node] | None" = None
    stored: bool = False
    """An earlier run has left this subnetwork's factor."""

    def bottom_up(self) -> Iterator["Node"]:
        for child in self.children or ():
            yield from child.bottom_up()
        yield self


def build_tree(tiling: Tiling, ranks: int, factored: int = 0) -> Node:
    """The tree over all tiles. If the first `factored` neurons are solved already, they are the root's left side."""
    old, new = tiling.tiles_in((0, factored)), tiling.tiles_in((factored, tiling.size))
    everyone = range(ranks)
    if not new:
        return Node(old, everyone, stored=True)
    fresh = _pair_up(tiling, new)
    if old:
        return Node(range(tiling.count), everyone, (Node(old, everyone, stored=True), fresh))
    return replace(fresh, ranks=everyone)


def _pair_up(tiling: Tiling, tiles: range) -> Node:
    ranks = range(tiling.block_of(tiles[0]), tiling.block_of(tiles[-1]) + 1)
    if len(ranks) == 1:
        return Node(tiles, ranks)
    # The right side's factor is not kept, so the left side is the larger one.
    middle = tiling.tiles_in(tiling.block(ranks[(len(ranks) + 1) // 2])).start
    sides = _pair_up(tiling, range(tiles.start, middle)), _pair_up(tiling, range(middle, tiles.stop))
    return Node(tiles, ranks, sides)
