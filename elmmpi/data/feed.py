"""Chunks of rows for a group of ranks, with each row read from disk by one rank only."""

from collections.abc import Generator, Iterator
from itertools import chain

import numpy as np

from elmmpi.backend.cpu import Backend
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
    A fault in reading is noted in the team, and nothing may be kept before the team's next `raise_if_any_failed`.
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
        return spans.union(chain.from_iterable(rest))

    def positions(self) -> np.ndarray:
        """In the table, of the rows of the last chunk."""
        first, last = (self._done - 1) * self._slice, self._done * self._slice
        return np.concatenate([spans.members_at(self._shares[rank], first, last) for rank in self._group.ranks])

    def chunks(self, backend: Backend, dtype: type = np.float64) -> Generator[Chunk, None, None]:
        """Collective. A chunk is valid until the next is asked for.

        Three buffers take turns: one is in use, one travels between the ranks, and the reader encodes into one.
        """
        buffers = [self._encoding.blank(sum(self._counts(0)), dtype) for _ in range(3)]
        filled = read_ahead(self._fill(buffers, backend))
        coming = self._share(0, buffers, filled)
        for step in range(self._steps):
            chunk, request = coming
            self._team.wait(request)
            if step + 1 < self._steps:
                coming = self._share(step + 1, buffers, filled)
            self._done = step + 1
            yield chunk

    def _counts(self, step: int) -> list[int]:
        """The rows that each rank of the group gives to a chunk."""
        return [min(max(self._sizes[rank] - step * self._slice, 0), self._slice) for rank in self._group.ranks]

    def _place(self, step: int, buffers: list[Chunk]) -> tuple[Chunk, Chunk]:
        """A chunk, and this rank's slice of it."""
        counts, place = self._counts(step), self._group.rank - self._group.root
        chunk, start = buffers[step % len(buffers)][: sum(counts)], sum(counts[:place])
        return chunk, chunk[start : start + counts[place]]

    def _share(self, step: int, buffers: list[Chunk], filled: Iterator[bool]) -> tuple[Chunk, Request]:
        (chunk, mine), is_read = self._place(step, buffers), False
        try:
            is_read = next(filled, False)
        except ElmError as error:
            self._team.defer_error(error)
        if not is_read:
            mine.values[:] = 0
        counts = [count * chunk.values.shape[1] for count in self._counts(step)]
        return chunk, self._group.start_filling(chunk.values.reshape(-1), counts)

    def _fill(self, buffers: list[Chunk], backend: Backend) -> Generator[bool, None, None]:
        """Encodes this rank's rows straight into their places, and yields as each slice is full."""
        work = np.empty((min(self._table.block_rows, self._slice), self._encoding.steps.width))
        step, room = 0, self._place(0, buffers)[1]
        for rows in self._table.gathered(self._shares[self._team.rank]):
            while count := min(len(rows.x), len(room)):
                self._encoding.encode(rows[:count], room[:count], work[:count], backend)
                rows, room = rows[count:], room[count:]
                if not len(room):
                    yield True
                    room = self._place(step := step + 1, buffers)[1]
