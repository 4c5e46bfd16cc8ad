"""The iterative method's passes over all rows. All of it is collective."""

from collections.abc import Callable, Generator
from dataclasses import replace
from functools import partial

import numpy as np

from elmmpi.base.spans import Spans
from elmmpi.model.feed import Chunk, Feed
from elmmpi.model.kernels.plain import Kernel
from elmmpi.model.layer import SharedLayer
from elmmpi.parallel.team import Team
from elmmpi.solvers.iterative.cg import TOTALS_POWERS, GradientPass, add_totals
from elmmpi.solvers.iterative.row_sample import LeveragePass, RowSample
from elmmpi.solvers.job import Run
from elmmpi.solvers.solver import Means


class Passes:
    """Each method gives steps that yield how many rows are left, and a function that says what they have made so far.

    With `rows_alone`, each rank has all neurons and takes its own rows, so the ranks need not talk until a pass ends.
    """

    def __init__(self, team: Team, run: Run, hidden: SharedLayer, means: Means) -> None:
        self._team, self._run, self._table, self._probe = team, run, means.table, means.probe
        self._hidden = replace(hidden.whole(), chunk_rows=means.rows_alone) if means.rows_alone else hidden
        self._join = self._hidden.team.sum if self._hidden.team.size > 1 else None

    def gradient_pass(
        self, gradient_pass: GradientPass
    ) -> tuple[Generator[int, None, None], Callable[[], GradientPass]]:
        """The sums stay on the device until they are asked for, so its copies overlap its products."""
        hidden, backend, encoding = self._hidden, self._hidden.backend, self._run.encoding
        feed, dtype = self._feed(gradient_pass.left), np.float64 if gradient_pass.double else np.float32
        # The vectors and the rows' weights are scaled to about 1, so that float32 has the range for them.
        size = abs(gradient_pass.vectors).max(axis=0)
        size[(size == 0) | gradient_pass.double] = 1
        scaled = gradient_pass.vectors / size
        vectors, bias = backend.put(scaled[hidden.columns], dtype), backend.put(scaled[-1])
        own, of_bias, totals = (backend.zeros((rows, len(size))) for rows in (len(hidden.own), 1, len(TOTALS_POWERS)))

        @np.errstate(all="ignore")  # the sums are checked for overflow
        def add(kernel: Kernel, chunk: Chunk) -> None:
            y = encoding.targets(chunk.y) / size if gradient_pass.measures else np.zeros((len(chunk), len(size)))
            y[chunk.weight == 0] = 0
            heaviest = chunk.weight.max(initial=1e-300)
            wanted, weight = backend.put(y - scaled[-1]), backend.put(chunk.weight / heaviest)
            scores, gradient = kernel.forward_backward(backend.put(chunk.z), vectors, wanted, weight, self._join)
            own[:] += gradient * float(heaviest)
            if hidden.team.is_root:
                weight = weight * float(heaviest)
                of_bias[0] += weight @ (wanted - scores)
                if gradient_pass.measures:
                    add_totals(totals, wanted + bias, scores + bias, weight)

        @np.errstate(all="ignore")
        def so_far() -> GradientPass:
            found = np.zeros(scaled.shape)
            found[hidden.columns], found[-1:] = backend.get(own), backend.get(of_bias)
            return replace(
                gradient_pass,
                left=feed.remaining(),
                gradient_sums=gradient_pass.gradient_sums + self._team.sum(found * size),
                totals=gradient_pass.totals + self._team.sum(backend.get(totals) * size ** TOTALS_POWERS[:, None]),
            )

        return self._steps(feed, dtype, add), so_far

    def leverage_pass(
        self, leverage_pass: LeveragePass, earlier: RowSample
    ) -> tuple[Generator[int, None, None], Callable[[], LeveragePass]]:
        feed, chosen = self._feed(leverage_pass.left), []

        def add(kernel: Kernel, chunk: Chunk) -> None:
            leverage = self._leverage(kernel, chunk.z, chunk.weight, leverage_pass.sketch)
            if self._hidden.team.is_root:
                chosen.append(leverage_pass.chosen(feed.positions(), leverage, chunk.weight, earlier))

        return self._steps(feed, np.float32, add), lambda: leverage_pass.with_found(
            self._team.collect(chosen), feed.remaining()
        )

    def usual_leverages(self, sketch: np.ndarray) -> np.ndarray:
        rows, encoding, chunk_rows = self._probe(), self._run.encoding, self._hidden.chunk_rows
        parts = (rows[start : start + chunk_rows] for start in range(0, len(rows.x), chunk_rows))
        z_of, kernel = partial(encoding.steps.apply, backend=self._hidden.backend), self._hidden.kernel()
        found = [self._leverage(kernel, z_of(part.x), encoding.weights(part), sketch) for part in parts]
        return self._team.broadcast(np.concatenate(found))

    @np.errstate(all="ignore")  # a row whose leverage overflows is picked
    def _leverage(self, kernel: Kernel, z: np.ndarray, weight: np.ndarray, sketch: np.ndarray) -> np.ndarray:
        hidden, backend, size = self._hidden, kernel.backend, abs(sketch).max()
        scores = kernel.scores(backend.put(z), backend.put(sketch[hidden.columns] / size, kernel.dtype))
        scores = size * hidden.team.sum(backend.get(scores)) + sketch[-1]
        return weight * np.einsum("ij,ij->i", scores, scores)

    def _feed(self, rows: Spans) -> Feed:
        return Feed(self._team, self._hidden.team, self._table, rows, self._run.encoding, self._hidden.chunk_rows)

    def _steps(self, feed: Feed, dtype: type, add: Callable[[Kernel, Chunk], None]) -> Generator[int, None, None]:
        kernel = self._hidden.kernel(dtype=dtype)
        for chunk in feed.chunks(self._hidden.backend, dtype):
            add(kernel, chunk)
            yield feed.rows_left
