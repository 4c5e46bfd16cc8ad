"""The ranks that work together, and all that they say to each other.

Every wait is a loop around non-blocking calls that sleeps when there is nothing to do, because MPI's own waits
spin and starve the working ranks where cores are shared. A team of one never calls MPI.
"""

import os
import pickle
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, TypeVar

import numpy as np

from elmmpi.base.errors import ElmError, Stopped

T = TypeVar("T")
Request = Any

# Open MPI 4 fails on counts above 2³¹, and reductions allocate copies of what they are given.
_PIECE_BYTES = 16 * 2**20
_BUSY_SECONDS = 0.001
_LONGEST_NAP = 0.002


class Tag(IntEnum):
    """Messages between two ranks that share a tag are received in the order in which they were sent."""

    VALUE = 0
    TILE = 1
    DIAGONAL = 2
    HELD = 3
    PASSING = 4
    GIVEN = 5
    PARTIAL = 6
    SOLVED = 7


_KINDS = ("other", "tiles", "tiles", "columns", "columns", "vectors", "vectors", "vectors")
"""Under which each tag's messages are counted."""


class Team:
    """A run of consecutive ranks. They keep their numbers in a subteam.

    Every rank of the team must make each call, except those that send or receive, `poll`, `wait` and `defer_error`.
    """

    def __init__(self, comm: Any = None, parent: "Team | None" = None, ranks: range | None = None) -> None:
        self._comm = comm
        self._world: Any = parent._world if parent else comm
        self._in_flight: list[Request] = parent._in_flight if parent else []
        self._error: ElmError | None = None
        self.received: dict[str, dict[str, int]] = parent.received if parent else {}
        """The 'messages' and 'bytes' of each kind, by this rank in all its teams. Sums and broadcasts do not count."""
        self.rank: int = self._world.rank if self._world else 0
        self.ranks = ranks or range(comm.size if comm else 1)
        self.size = len(self.ranks)
        self.root = self.ranks[0]
        self.is_root = self.rank == self.root

    @contextmanager
    def subteam(self, ranks: range) -> Iterator["Team"]:
        """A team of some of the ranks. Only they make the call."""
        if ranks == self.ranks:
            yield self
        elif len(ranks) == 1:
            yield self.alone()
        else:
            everyone = self._world.Get_group()
            group = everyone.Incl(list(ranks))
            comm = self._world.Create_group(group)
            try:
                yield Team(comm, self, ranks)
            finally:
                for handle in (comm, group, everyone):
                    handle.Free()

    def alone(self) -> "Team":
        """A team of this rank only."""
        return Team(None, self, range(self.rank, self.rank + 1))

    def send(self, array: np.ndarray, to: int, tag: Tag) -> Request:
        """Start to send a contiguous array, which must stay unchanged until the request is done."""
        return self._started(self._world.Isend(array, to, tag))

    def receive(self, array: np.ndarray, source: int, tag: Tag) -> Request:
        self._count(_KINDS[tag], array.nbytes)
        return self._started(self._world.Irecv(array, source, tag))

    def start_sending(self, array: np.ndarray, to: int) -> list[Request]:
        """A contiguous array of any size, for `receive_array`."""
        return [self.send(piece, to, Tag.VALUE) for piece in _pieces(array)]

    def receive_array(self, array: np.ndarray, source: int) -> np.ndarray:
        self.wait(*(self.receive(piece, source, Tag.VALUE) for piece in _pieces(array)))
        return array

    def poll(self) -> None:
        """Let messages move: over a network, most MPI libraries send nothing between calls."""
        if self._in_flight:
            self._in_flight[0].Testsome(self._in_flight)
            self._in_flight[:] = [request for request in self._in_flight if request]

    def wait(self, *requests: Request) -> None:
        began = time.monotonic()
        while any(requests):
            self.poll()
            if not any(requests):
                return
            waited = time.monotonic() - began
            if waited < _BUSY_SECONDS:
                os.sched_yield()
            else:
                time.sleep(min(waited / 16, _LONGEST_NAP))

    def settle(self) -> None:
        """Wait for all that this rank has started. Not collective."""
        self.wait(*self._in_flight)

    def barrier(self) -> None:
        self.sum(np.zeros(1))

    def start_sum(self, array: np.ndarray) -> Request:
        """Start to add up a small array over the ranks, in place."""
        if self.size == 1:
            return None
        from mpi4py import MPI

        return self._started(self._comm.Iallreduce(MPI.IN_PLACE, array))

    def sum(self, array: np.ndarray) -> np.ndarray:
        """Add up a contiguous array over the ranks, in place."""
        for piece in _pieces(array):
            self.wait(self.start_sum(piece))
        return array

    def broadcast_array(self, array: np.ndarray, source: int) -> np.ndarray:
        """Fill a contiguous array with one rank's values."""
        if self.size > 1:
            for piece in _pieces(array):
                self.wait(self._started(self._comm.Ibcast(piece, source - self.root)))
        return array

    def start_filling(self, flat: np.ndarray, counts: Sequence[int]) -> Request:
        """Start to complete an array of which the ranks, in order, have each filled `counts` values."""
        if self.size == 1:
            return None
        from mpi4py import MPI

        self._count("rows", flat.nbytes - flat.itemsize * counts[self.rank - self.root])
        return self._started(self._comm.Iallgatherv(MPI.IN_PLACE, [flat, list(counts)]))

    def stacked(self, own: np.ndarray, start: int, size: int) -> np.ndarray:
        """An array of `size` rows, of which each rank has some from `start` on. No two have the same one."""
        whole = np.zeros((size, *own.shape[1:]))
        whole[start : start + len(own)] = own
        return self.sum(whole)

    def broadcast(self, value: T | None, source: int | None = None) -> T:
        """The source's value, by default the root's."""
        source = self.root if source is None else source
        if self.size == 1:
            return value  # type: ignore[return-value]
        packed = _packed(value if self.rank == source else None)
        length = self.broadcast_array(np.array([len(packed)]), source)[0]
        packed = self.broadcast_array(packed if self.rank == source else np.empty(length, np.uint8), source)
        return value if self.rank == source else pickle.loads(packed.data)  # type: ignore[return-value]

    def reduce(self, value: T, merge: Callable[[T, T], T]) -> T:
        """Merge the ranks' values pairwise, in rank order. All get the result."""
        place, step = self.rank - self.root, 1
        while step < self.size:
            if place % (2 * step) == step:
                self.send_value(value, self.rank - step)
            elif place % (2 * step) == 0 and place + step < self.size:
                value = merge(value, self.receive_value(self.rank + step))
            step *= 2
        return self.broadcast(value)

    def collect(self, items: Iterable[T]) -> list[T]:
        """The items of all ranks, in rank order."""
        return self.reduce(list(items), lambda left, right: left + right)

    def send_value(self, value: object, to: int) -> None:
        """Send any value, and wait until it has gone. Only the receiver makes a matching call."""
        packed = _packed(value)
        self.wait(*self.start_sending(np.array([len(packed)]), to), *self.start_sending(packed, to))

    def receive_value(self, source: int) -> Any:
        length = self.receive_array(np.zeros(1, np.int64), source)[0]
        return pickle.loads(self.receive_array(np.empty(length, np.uint8), source).data)

    def defer_error(self, error: ElmError | None) -> None:
        """Keep an error that only this rank has met, until the next `raise_if_any_failed`."""
        self._error = _graver(self._error, error)

    @property
    def has_failed(self) -> bool:
        return self._error is not None

    def raise_if_any_failed(self) -> None:
        """If any rank has noted an error, all raise it."""
        error, self._error = self._error, None
        if self.sum(np.array([int(error is not None)]))[0]:
            raise self.reduce(error, _graver) or ElmError()

    @contextmanager
    def together(self) -> Iterator[None]:
        """Work that may fail on some ranks and then fails on all. No collective call may be made inside."""
        try:
            yield
        except ElmError as error:
            self.defer_error(error)
        self.raise_if_any_failed()

    def shared(self, work: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """The result for each item, in order, from one rank each."""
        first, last = (len(items) * (self.rank - self.root + end) // self.size for end in (0, 1))
        with self.together():
            own = list(map(work, items[first:last]))
        return self.collect(own)

    def on_root(self, work: Callable[[], T]) -> T:
        """Do something on the root alone, and give all ranks its result or its error."""
        result = None
        with self.together():
            if self.is_root:
                result = work()
        return self.broadcast(result)

    def _count(self, kind: str, size: int) -> None:
        tally = self.received.setdefault(kind, {"messages": 0, "bytes": 0})
        tally["messages"] += 1
        tally["bytes"] += size

    def _started(self, request: Request) -> Request:
        # The list also keeps the request's buffer alive.
        self._in_flight.append(request)
        return request


def _graver(first: ElmError | None, second: ElmError | None) -> ElmError | None:
    """The first error, but any real fault before a request to stop."""
    return second if first is None or (isinstance(first, Stopped) and second is not None) else first


def _packed(value: object) -> np.ndarray:
    return np.frombuffer(bytearray(pickle.dumps(value, pickle.HIGHEST_PROTOCOL)), np.uint8)


def _pieces(array: np.ndarray) -> list[np.ndarray]:
    assert array.flags.forc, "a copy would lose the result"
    flat, step = array.ravel(order="K"), _PIECE_BYTES // array.itemsize
    return [flat[start : start + step] for start in range(0, len(flat), step)]
