"""The iterative method's passes over all rows. All of it is collective."""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from elmmpi.base.spans import Spans
from elmmpi.model.feed import Chunk, Feed
from elmmpi.model.kernels import Kernel, kernel_for
from elmmpi.model.layer import SharedLayer
from elmmpi.parallel.resources import single_threaded_workers
from elmmpi.parallel.team import Team
from elmmpi.solvers.iterative.cg import GradientPass, totals_of
from elmmpi.solvers.iterative.row_sample import LeveragePass, RowSample
from elmmpi.solvers.job import Run
from elmmpi.solvers.solver import Means


class Passes:
    """Each method gives steps that yield how many rows are left, and a function that says what they have made so far.

    With `passes_alone`, each rank has all neurons and takes its own rows, so the ranks need not talk until a pass ends.
    """

    def __init__(self, team: Team, run: Run, hidden: SharedLayer, means: Means) -> None:
        self._team, self._run, self._table, self._threads = team, run, means.table, means.threads
        self._hidden, self._probe = hidden.whole() if means.passes_alone else hidden, means.probe

    def gradient_pass(
        self, gradient_pass: GradientPass
    ) -> tuple[Generator[int, None, None], Callable[[], GradientPass]]:
        hidden, encoding, feed = self._hidden, self._run.encoding, self._feed(gradient_pass.left)
        gradient_sums, totals, bias = (
            np.zeros(gradient_pass.gradient_sums.shape),
            np.zeros(gradient_pass.totals.shape),
            gradient_pass.vectors[-1],
        )

        @np.errstate(all="ignore")  # the sums are checked for overflow
        def add(kernel: Kernel, chunk: Chunk) -> None:
            y = encoding.targets(chunk.y) if gradient_pass.measures else np.zeros((len(chunk), len(bias)))
            y[chunk.weight == 0] = 0
            scores, more = kernel.forward_backward(
                chunk.z, gradient_pass.vectors[hidden.columns], y - bias, chunk.weight
            )
            gradient_sums[hidden.columns] += more
            if hidden.team.is_root:
                gradient_sums[-1] += chunk.weight @ (y - bias - scores)
                totals[:] += totals_of(y, scores + bias, chunk.weight) if gradient_pass.measures else 0

        def so_far() -> GradientPass:
            sums = (
                gradient_pass.gradient_sums + self._team.sum(gradient_sums.copy()),
                gradient_pass.totals + self._team.sum(totals.copy()),
            )
            return replace(gradient_pass, left=feed.remaining(), gradient_sums=sums[0], totals=sums[1])

        return self._steps(feed, np.float64 if gradient_pass.double else np.float32, add), so_far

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
        z_of = partial(encoding.steps.apply, backend=self._hidden.backend)
        with self._kernel(np.float64) as kernel:
            found = [self._leverage(kernel, z_of(part.x), encoding.weights(part), sketch) for part in parts]
        return self._team.broadcast(np.concatenate(found))

    @np.errstate(all="ignore")  # a row whose leverage overflows is picked
    def _leverage(self, kernel: Kernel, z: np.ndarray, weight: np.ndarray, sketch: np.ndarray) -> np.ndarray:
        size = abs(sketch).max()
        scores = size * kernel.scores(z, sketch[self._hidden.columns] / size) + sketch[-1]
        return weight * np.einsum("ij,ij->i", scores, scores)

    def _feed(self, rows: Spans) -> Feed:
        return Feed(self._team, self._hidden.team, self._table, rows, self._run.encoding, self._hidden.chunk_rows)

    def _steps(self, feed: Feed, dtype: type, add: Callable[[Kernel, Chunk], None]) -> Generator[int, None, None]:
        with self._kernel(dtype) as kernel:
            for chunk in feed.chunks(self._hidden.backend, dtype):
                add(kernel, chunk)
                yield feed.rows_left

    @contextmanager
    def _kernel(self, dtype: type) -> Iterator[Kernel]:
        hidden, threads = self._hidden, self._threads
        join = hidden.team.sum if hidden.team.size > 1 else None
        with single_threaded_workers(threads) as pool:
            yield kernel_for(hidden.backend, hidden.own.groups, dtype, pool.map if threads > 1 else map, threads, join)
