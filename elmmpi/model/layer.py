"""A hidden layer that is spread over ranks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from elmmpi.base import spans
from elmmpi.base.spans import Span, Spans
from elmmpi.linalg.backends.cpu import Backend
from elmmpi.model.activations import Layer, Neurons
from elmmpi.model.kernels.choice import kernel_for
from elmmpi.model.kernels.plain import Kernel
from elmmpi.model.slopes import Slopes
from elmmpi.parallel.team import Team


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
    values: float
    """Of H, that a rank makes in the whole job."""
    inputs: int
    height: int
    """Of z, and of the packed layer."""
    recomputes: bool = False
    """Whether a rank makes the columns of H that it needs from other blocks, and does not receive them."""

    @property
    def columns(self) -> slice:
        return slice(*self.span)

    def kernel(self, layer: Layer | None = None, dtype: type = np.float64) -> Kernel:
        """Of this rank's neurons, unless others are given."""
        return kernel_for(self.own if layer is None else layer, self.values, self.backend, dtype)

    @cached_property
    def exact(self) -> Kernel:
        return self.kernel()

    @property
    def rounded(self) -> Kernel:
        """In the precision of the back end's products."""
        return self.exact if self.backend.dtype == np.float64 else self.kernel(dtype=self.backend.dtype)

    def slopes(self, layer: Layer | None = None, dtype: type = np.float64) -> Slopes:
        """Likewise."""
        return Slopes(self.own if layer is None else layer, partial(self.kernel, dtype=dtype))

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
        buffer: np.ndarray = np.empty((min(longest, spans.total(wanted)), self.height), dtype)
        for rank, block in enumerate(zip(self.edges, self.edges[1:], strict=False), team.root):
            for start, stop in spans.pieces(spans.within(wanted, *block), longest):
                own = self.own.part(start - origin, stop - origin) if rank == team.rank else Layer(())
                own.packed(buffer.T)
                kinds = team.broadcast([(at, group.activation) for at, group in own.placed()], rank)
                team.broadcast_array(buffer[: stop - start], rank)
                groups = (Neurons.unpacked(activation, buffer[at].T, self.inputs) for at, activation in kinds)
                yield (start, stop), Layer(tuple(groups))
