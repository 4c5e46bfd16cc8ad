"""A hidden layer, whole or spread over ranks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from elmmpi.base import spans
from elmmpi.base.spans import Span, Spans
from elmmpi.linalg.backends.cpu import PLAIN, Array, Backend
from elmmpi.model.activations import Neurons
from elmmpi.model.kernels import activate
from elmmpi.parallel.team import Team

_NEURONS_AT_ONCE = 1024


@dataclass(frozen=True)
class Layer:
    groups: tuple[Neurons, ...]

    def __len__(self) -> int:
        return sum(map(len, self.groups))

    def placed(self) -> Iterator[tuple[slice, Neurons]]:
        """Each group with its columns in the layer."""
        start = 0
        for group in self.groups:
            yield slice(start, start + len(group)), group
            start += len(group)

    def part(self, start: int, stop: int) -> "Layer":
        parts = (group[max(start - at.start, 0) : max(stop - at.start, 0)] for at, group in self.placed())
        return Layer(tuple(part for part in parts if len(part)))

    def on(self, backend: Backend, dtype: type = np.float64) -> "Layer":
        """With its arrays on the back end, as `outputs` and `combined` need them."""
        put = partial(backend.put, dtype=dtype)
        return Layer(tuple(Neurons(group.activation, put(group.weights), put(group.bias)) for group in self.groups))

    def outputs(
        self, z: Array, out: Array, backend: Backend = PLAIN, shift: Array | None = None, row_scale: Array | None = None
    ) -> Array:
        """Fills (k, m) `out` with row_scale · (g(z·weights + bias) − shift), for (k, d) inputs after their steps."""
        for columns, group in self.placed():
            activate(z, group, out[:, columns], backend, None if shift is None else shift[columns], row_scale)
        return out

    def new_outputs(self, z: Array, backend: Backend, shift: Array | None = None) -> Array:
        """For a few rows, in float64."""
        return self.outputs(z, backend.zeros((len(z), len(self))), backend, shift)

    def combined(self, z: Array, weights: Array, backend: Backend = PLAIN) -> Array:
        """(k, c) values of H·weights, for which H is never held whole."""
        result, term = (backend.zeros((len(z), weights.shape[1])) for _ in range(2))
        buffer = backend.zeros((len(z), min(len(self), _NEURONS_AT_ONCE)))
        for start, stop in spans.pieces([(0, len(self))], _NEURONS_AT_ONCE):
            h = self.part(start, stop).outputs(z, buffer[:, : stop - start], backend)
            backend.multiply(h, weights[start:stop], term)
            result += term
        return result


@dataclass(frozen=True)
class SharedLayer:
    """A hidden layer of which each rank holds one block."""

    team: Team
    edges: tuple[int, ...]
    """Rank k of the team holds the neurons from edges[k] to edges[k + 1], if there are that many blocks."""
    span: Span
    own: Layer
    """On the host."""
    backend: Backend
    chunk_rows: int
    """The most rows or neurons that are streamed at once."""
    recomputes: bool = False
    """Whether a rank makes the columns of H that it needs from other blocks, and does not receive them."""

    @property
    def columns(self) -> slice:
        return slice(*self.span)

    @cached_property
    def exact(self) -> Layer:
        """This rank's neurons on the back end, in float64."""
        return self.own.on(self.backend)

    @property
    def rounded(self) -> Layer:
        """Likewise, in the precision of its products."""
        return self.exact if self.backend.dtype == np.float64 else self.own.on(self.backend, self.backend.dtype)

    def whole(self) -> "SharedLayer":
        """A copy of all neurons for each rank. Collective."""
        span = 0, self.edges[-1]
        return replace(self, team=self.team.alone(), edges=span, span=span, own=self.copies([span])[0])

    def copies(self, wanted: Spans) -> list[Layer]:
        """For each of these ascending spans, which may differ from rank to rank, its neurons. Collective."""
        found: dict[int, list[Neurons]] = {start: [] for start, _ in wanted}
        for (first, last), piece in self.pieces([(0, self.edges[-1])], self.edges[-1] // (len(self.edges) - 1) + 1):
            for start, stop in (span for span in wanted if span[0] < last and first < span[1]):
                groups = piece.part(start - first, stop - first).groups
                found[start] += [Neurons(one.activation, one.weights.copy(), one.bias.copy()) for one in groups]
        return [Layer(tuple(groups)) for groups in found.values()]

    def pieces(self, wanted: Spans, longest: int, dtype: type = np.float64) -> Iterator[tuple[Span, Layer]]:
        """These neurons in order, a few at a time, on all ranks. Collective.

        They pass through one buffer, so a piece is valid until the next is asked for.
        """
        team, origin = self.team, self.span[0]
        inputs = team.broadcast(len(self.own.groups[0].weights) if team.is_root else None)
        buffer: np.ndarray = np.empty((min(longest, spans.total(wanted)), inputs + 1), dtype)
        for rank, block in enumerate(zip(self.edges, self.edges[1:], strict=False), team.root):
            for start, stop in spans.pieces(spans.within(wanted, *block), longest):
                placed = list(self.own.part(start - origin, stop - origin).placed()) if rank == team.rank else []
                for at, group in placed:
                    buffer[at, :-1], buffer[at, -1] = group.weights.T, group.bias
                kinds = team.broadcast([(at, group.activation) for at, group in placed], rank)
                team.broadcast_array(buffer[: stop - start], rank)
                groups = (Neurons(activation, buffer[at, :-1].T, buffer[at, -1]) for at, activation in kinds)
                yield (start, stop), Layer(tuple(groups))
