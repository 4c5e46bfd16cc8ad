"""Chunks of rows for a group of ranks, with each row read from disk by one rank only."""

from collections.abc import Generator, Iterator
from itertools import chain

import numpy as np

from elmmpi.data.encoding import Chunk, Encoding
from elmmpi.data.table import Table, read_ahead
from elmmpi.parallel import spans
from elmmpi.parallel.spans import Spans
from elmmpi.parallel.team import Request, Team
from elmmpi.settings.errors import ElmError


class Feed:
    """Every rank reads straight through its own share of the rows, and gives each chunk an equal slice.

    So all ranks decompress at once, and a chunk of the file is split between ranks only where two shares meet.
    The ranks of a `group` all get the same chunks; other groups of the `team` get other rows, in as many chunks.
    A fault in reading is noted in the team, and nothing may be kept before the team's next `agree`.
    """

    def __init__(self, team: Team, group: Team, table: Table, rows: Spans, encoding: Encoding, chunk_rows: int) -> None:
        self._team, self._group, self._table, self._encoding = team, group, table, encoding
        self._shares = dict(zip(team.ranks, spans.split(rows, team.size), strict=True))
        self._sizes = {rank: spans.total(share) for rank, share in self._shares.items()}
        self._slice = max(1, chunk_rows // group.size)
        self._steps = -(-max(self._sizes.values()) // self._slice)
        self._done = 0

    @property
    def rows_left(self) -> int:
        return sum(max(size - self._done * self._slice, 0) for size in self._sizes.values())

    def remaining(self) -> Spans:
        """The rows that no group has been given yet."""
        rest = (
            spans.portion(share, self._done * self._slice, self._sizes[rank]) for rank, share in self._shares.items()
        )
        return spans.joined(chain.from_iterable(rest))

    def chunks(self) -> Generator[Chunk, None, None]:
        """Collective. A chunk is valid until the next is asked for, and the next is on its way meanwhile."""
        slices = read_ahead(self._slices())
        buffers = np.empty(
            (2, min(self._slice, max(self._sizes.values())) * self._group.size, self._encoding.packed_width)
        )
        coming = self._start(0, slices, buffers[0])
        for step in range(self._steps):
            chunk, request = coming
            self._team.wait(request)
            if step + 1 < self._steps:
                coming = self._start(step + 1, slices, buffers[(step + 1) % 2])
            self._done = step + 1
            yield chunk

    def _start(self, step: int, slices: Iterator[np.ndarray], buffer: np.ndarray) -> tuple[Chunk, Request]:
        group = self._group
        counts = [min(max(self._sizes[rank] - step * self._slice, 0), self._slice) for rank in group.ranks]
        values, place = buffer[: sum(counts)], group.rank - group.root
        mine = values[sum(counts[:place]) :][: counts[place]]
        try:
            mine[:] = next(slices, 0) if len(mine) else 0
        except ElmError as error:
            self._team.note(error)
            mine[:] = 0
        request = group.start_filling(values.reshape(-1), [count * buffer.shape[1] for count in counts])
        return Chunk(values, self._encoding.inputs), request

    def _slices(self) -> Generator[np.ndarray, None, None]:
        """This rank's rows, encoded, in slices of equal length but for the last."""
        waiting: list[np.ndarray] = []
        for block in self._table.blocks(self._shares[self._team.rank]):
            values = self._encoding.encode(block.rows).values
            while len(values) >= (room := self._slice - sum(map(len, waiting))):
                yield np.concatenate([*waiting, values[:room]]) if waiting else values[:room]
                waiting, values = [], values[room:]
            waiting += [values] if len(values) else []
        if waiting:
            yield np.concatenate(waiting)
