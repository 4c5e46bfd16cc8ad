"""What each rank of a first run receives, computes and holds, counted from the schedules that it follows. No MPI.

It covers one pass of the stream and the final solve. The parts of the right-hand sides that travel in the solve, and
the flops spent on them, are left out: they are about 2c/m of the tiles'.
"""

from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace

import numpy as np

from elmmpi.linalg.tiles.grid import Grid, Tiling, Upper
from elmmpi.linalg.tiles.schedule import Node, Schedule, build_tree, tiles_to_eliminate_with
from elmmpi.training.planning.layout import Layout
from elmmpi.training.planning.machine import Machine


@dataclass(frozen=True)
class Count:
    """Of one rank in one phase."""

    messages: int = 0
    bytes: int = 0
    """That it receives."""
    flops: float = 0.0
    buffer_bytes: int = 0
    """At the peak, for columns of H or for other ranks' tiles."""

    def __add__(self, other: "Count") -> "Count":
        *totals, _ = (mine + theirs for mine, theirs in zip(astuple(self), astuple(other), strict=True))
        return Count(*totals, max(self.buffer_bytes, other.buffer_bytes))  # type: ignore[call-arg]

    def message_seconds(self, machine: Machine, ranks: int) -> float:
        return self.messages * machine.latency + self.bytes * machine.link_seconds(ranks)


def count_ranks(layout: Layout) -> Iterator[dict[str, Count]]:
    """For each rank, its 'stream' and its 'solve'."""
    tiling, grid = layout.tiles()
    root = build_tree(tiling, layout.ranks)
    for rank in range(layout.ranks):
        solve = sum((_node(tiling, grid, node, rank, layout.lean) for node in _nodes_of(root, rank)), Count())
        yield {"stream": _stream(layout, tiling, grid, rank), "solve": solve}


def _stream(layout: Layout, tiling: Tiling, grid: Grid, rank: int) -> Count:
    problem, size, first = layout.problem, layout.group_size, rank - rank % layout.group_size
    schedule = Schedule(tiling, replace(grid, first_rank=first), rank)
    others = schedule.held + schedule.passing
    own, foreign = schedule.width(list(schedule.own)), schedule.width(others)
    if problem.holds_rows:  # a piece of the layer lies in one block
        blocks = np.diff(np.arange(size + 1) * problem.neurons // size)
        items, chunks, beside = problem.neurons, int((-(-blocks // layout.chunk_rows)).sum()), 0
        shared = Count(chunks, (items - int(blocks[rank])) * problem.item_bytes)
    else:  # each rank reads its own share, and gives each chunk a slice of it
        first_row, own_first, own_last, last_row = (
            problem.length * edge // layout.ranks for edge in (first, rank, rank + 1, first + size)
        )
        items, beside = last_row - first_row, 1 + problem.outputs
        chunks = -(problem.length // -(layout.ranks * max(layout.chunk_rows // size, 1)))
        shared = Count(chunks, (items - (own_last - own_first)) * problem.row_bytes)
    made = own + (foreign if layout.recomputes else 0)
    panels, slots, slot = schedule.buffers(layout.chunk_rows, problem.product_bytes, layout.recomputes)
    return (shared if size > 1 else Count()) + Count(
        0 if layout.recomputes else chunks * len(others),
        0 if layout.recomputes else items * foreign * problem.product_bytes,
        items * (schedule.products + 2.0 * made * problem.inputs + 2.0 * own * beside),
        problem.product_bytes * (layout.chunk_rows * (panels * own + schedule.width(schedule.held)) + slots * slot),
    )


def _nodes_of(node: Node, rank: int) -> Iterator[Node]:
    if rank in node.ranks:
        yield node
        for child in node.children or ():
            yield from _nodes_of(child, rank)


def _node(tiling: Tiling, sums: Grid, node: Node, rank: int, lean: bool) -> Count:
    count = _elimination(tiling, node.grid, rank, node.unsolved)
    if not lean:
        count += _moved(tiling, sums, node.grid, rank, node.unsolved)
    if node.children:
        count += _moved(tiling, node.children[0].grid, node.grid, rank, Upper(node.children[0].tiles))
    return count


def _moved(tiling: Tiling, source: Grid, target: Grid, rank: int, part: Upper) -> Count:
    """They arrive in their places, and need no buffer."""
    rows, columns = target.lines(rank, part)
    coming = (source.owners_of(rows[:, None], columns) != rank) & (rows[:, None] <= columns)
    return Count(int(coming.sum()), int(8 * tiling.widths[rows] @ coming @ tiling.widths[columns]))


def _elimination(tiling: Tiling, grid: Grid, rank: int, part: Upper) -> Count:
    widths, start = tiling.widths, part.tiles.start
    rows, columns = grid.lines(rank, part)
    if not len(rows):
        return Count()
    needed, above_row = tiles_to_eliminate_with(grid, rank, part)
    # Of the tiles (k, j) above those rows, it has made itself those in its own rows and columns.
    column = (rank - grid.first_rank) % grid.shape[1]
    has_column, own_rows = grid.column_of[needed - grid.origin] == column, np.searchsorted(rows, above_row)
    heights = np.append(0, widths[part.tiles.start : part.tiles.stop].cumsum())
    foreign_height = heights[above_row - start] - has_column * np.append(0, widths[rows].cumsum())[own_rows]
    diagonals = rows[(rows < columns[-1]) & (grid.owners_of(rows, rows) != rank)]

    down, across, above = widths[rows, None], widths[columns], heights[rows - start, None]
    on_the_diagonal = down**2 * (above + down / 3)
    flops = np.where(rows[:, None] < columns, down * across * (2.0 * above + down), 0)
    return Count(
        int((above_row - start - has_column * own_rows).sum()) + len(diagonals),
        int(8 * (foreign_height @ widths[needed] + np.square(widths[diagonals]).sum())),
        float(flops.sum() + (on_the_diagonal * (rows[:, None] == columns)).sum()),
        (int(2 * 8 * widths.max() * widths[needed].sum()) if grid.shape != (1, 1) else 0),
    )
