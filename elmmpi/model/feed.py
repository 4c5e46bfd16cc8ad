"""From stored rows to the chunks of numbers that a group of ranks multiplies. One rank reads each row."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from elmmpi.base import spans
from elmmpi.base.errors import ElmError
from elmmpi.base.spans import Spans
from elmmpi.data.derivatives import Operators, gradients_in
from elmmpi.data.labels import Label, class_codes
from elmmpi.data.series.window import Window
from elmmpi.data.summaries import Moments, Sample, thinned
from elmmpi.data.table import Rows, Table, read_ahead
from elmmpi.linalg.backends.cpu import PLAIN, Backend
from elmmpi.model.slopes import Balance
from elmmpi.model.steps.input_steps import InputSteps
from elmmpi.parallel.team import Request, Team


@dataclass(frozen=True)
class Chunk:
    """Encoded rows, packed side by side so that they travel as one message."""

    values: np.ndarray
    width: int
    dtype: type = np.float64
    """Both of z. The rest is always float64."""
    derivative_width: int = 0
    context_width: int = 0

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice) -> "Chunk":
        return replace(self, values=self.values[rows])

    @property
    def z(self) -> np.ndarray:
        """(k, d) inputs after their steps."""
        return self.values.view(self.dtype)[:, : self.width]

    @property
    def y(self) -> np.ndarray:
        """(k, c) targets, or (k, 1) class codes with −1 for an unknown label."""
        return self.values[:, _doubles(self.width, self.dtype) : -1 - self.derivative_width - self.context_width]

    @property
    def context(self) -> np.ndarray | None:
        """As the rows have it. Such rows have no derivatives."""
        return self.values[:, -1 - self.context_width : -1] if self.context_width else None

    @property
    def derivatives(self) -> np.ndarray | None:
        """As the rows have them."""
        return self.values[:, -1 - self.derivative_width : -1] if self.derivative_width else None

    @property
    def weight(self) -> np.ndarray:
        return self.values[:, -1]


@dataclass(frozen=True)
class Encoding:
    steps: InputSteps
    classes: np.ndarray | None
    target_shift: np.ndarray
    """(c,): subtracted from the targets before any product, so that centring cancels little. 0 for classes."""
    multilabel: bool = False
    class_weights: tuple[tuple[Label, float], ...] = ()
    """Factors on the row weights. A label keeps its factor for good, so that its rows can be subtracted again."""
    balance: Balance | None = None
    """If the run takes derivatives. Its only step is then the scaling."""
    window: Window | None = None
    """If the rows are made from steps."""

    @property
    def context_width(self) -> int:
        return self.window.context_width if self.window else 0

    def levelled(self, values: np.ndarray, context: np.ndarray | None) -> np.ndarray:
        """As in `Window`."""
        return self.window.levelled(values, context) if self.window else values

    @property
    def outputs(self) -> int:
        return len(self.target_shift)

    @property
    def class_count(self) -> int:
        return 1 if self.classes is None else len(self.classes)

    @property
    def has_one_class(self) -> bool:
        return self.classes is not None and len(self.classes) == 1

    @property
    def y_width(self) -> int:
        return self.outputs if self.classes is None else 1

    def blank(self, rows: int, dtype: type = np.float64, derivative_width: int = 0) -> Chunk:
        width = _doubles(self.steps.width, dtype) + self.y_width + derivative_width + self.context_width + 1
        return Chunk(np.zeros((rows, width)), self.steps.width, dtype, derivative_width, self.context_width)

    def encode(
        self, rows: Rows, out: Chunk | None = None, work: np.ndarray | None = None, backend: Backend = PLAIN
    ) -> Chunk:
        """`work` is as for `InputSteps.apply`."""
        width = 0 if rows.derivatives is None else rows.derivatives.shape[1]
        chunk = self.blank(len(rows.x), derivative_width=width) if out is None else out
        with np.errstate(over="ignore", invalid="ignore"):  # the sums are checked for overflow
            self.steps.apply(rows.x, chunk.z, work, backend)
        chunk.z[rows.weight == 0] = 0  # what a row without weight holds must not overflow
        chunk.y[:] = self.encode_y(rows.y)
        chunk.weight[:] = self.weights(rows)
        if chunk.derivatives is not None:
            chunk.derivatives[:] = rows.derivatives
        if chunk.context is not None:
            chunk.context[:] = 0 if rows.context is None else rows.context
        return chunk

    def weights(self, rows: Rows) -> np.ndarray:
        if self.balance:
            return rows.weight * self.balance.factors(rows.derivatives)
        if not self.class_weights or rows.y is None:
            return rows.weight
        labels, factors = zip(*self.class_weights, strict=True)
        return rows.weight * np.array([*factors, 1.0])[class_codes(rows.y, np.array(labels, object))]

    def encode_y(self, y: np.ndarray | None) -> np.ndarray:
        assert y is not None
        return y if self.classes is None else class_codes(y, self.classes)[:, None]

    def targets(self, y: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """The (k, c) shifted targets for a chunk's y: one-hot for classes."""
        out = np.empty((len(y), self.outputs)) if out is None else out
        if self.classes is None:
            return np.subtract(y, self.target_shift, out=out)
        return np.equal(y, np.arange(self.outputs), out=out)

    def operators(self, chunk: Chunk) -> Operators | None:
        """For derivatives by z."""
        return Operators.of(chunk.derivatives, self.steps.scaling.scale)

    def gradients(self, chunk: Chunk) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The places of the k rows that have one, and the roots of its weight.

        Then (k, c, d) slopes along the standardised inputs, times those roots.
        """
        rows, gradients = gradients_in(chunk.derivatives, self.outputs, chunk.width)
        assert self.balance
        root = np.sqrt(self.balance.gradient_weight * chunk.weight[rows])
        return rows, root, gradients * self.balance.units * root[:, None, None]

    @property
    def units_of_z(self) -> np.ndarray:
        """(d, 1): how far z moves for one deviation of each input."""
        assert self.balance
        return (self.balance.units / self.steps.scaling.scale)[:, None]


@dataclass(frozen=True)
class TargetView:
    """The targets for a step or a layer to learn from: of unit variance, or one-hot. Mixtures stand in for many."""

    classes: np.ndarray | None
    mixture: np.ndarray
    mean: np.ndarray | float = 0.0
    unit: np.ndarray | float = 1.0

    @classmethod
    def of(cls, encoding: Encoding, sample: Sample, weight: np.ndarray, most: int) -> "TargetView":
        outputs = sample.y.shape[1] if encoding.classes is None else encoding.outputs
        random = np.random.Generator(np.random.PCG64(0))
        mixture = np.eye(outputs) if outputs <= most else random.standard_normal((outputs, most))
        if encoding.classes is not None:
            return cls(encoding.classes, mixture)
        moments = Moments.of(sample.y, weight)
        unit = 1.0 if encoding.multilabel else np.where(moments.constant, np.inf, moments.deviation)
        return cls(None, mixture, moments.mean, unit)

    @property
    def has_classes(self) -> bool:
        return self.classes is not None and len(self.classes) == self.mixture.shape[1]

    def __call__(self, y: np.ndarray) -> np.ndarray:
        if self.classes is not None:
            return self.mixture[class_codes(y, self.classes)]
        return (thinned(y) - self.mean) / self.unit @ self.mixture

    def few(self, y: np.ndarray) -> np.ndarray:
        """The second of two classes says nothing more."""
        return self(y)[:, :1] if self.has_classes and len(self.mixture) == 2 else self(y)


def _doubles(count: int, dtype: type) -> int:
    """The room that so many values take."""
    return -(-count * np.dtype(dtype).itemsize // 8)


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
        buffers = [self._encoding.blank(sum(self._counts(0)), dtype, self._table.derivative_width) for _ in range(3)]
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
