"""The iterative method's passes over all rows. All of it is collective."""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from elmmpi.backend.sweeper import Sweeper
from elmmpi.data.encoding import Chunk
from elmmpi.data.feed import Feed
from elmmpi.data.picks import Picks
from elmmpi.forms.form import Form
from elmmpi.parallel.resources import single_threaded_workers
from elmmpi.parallel.spans import Spans
from elmmpi.solver.descent import Sweep, totals_of
from elmmpi.solver.leverage import Draw


class Passes:
    """Each method gives steps that yield how many rows are left, and a function that says what they have made so far.

    With `alone`, each rank has all neurons and takes its own rows, so the ranks need not talk until a pass ends.
    """

    def __init__(self, form: Form, alone: bool, threads: int) -> None:
        self._team, self._run, self._table, self._threads = form.sums.team, form.run, form.table, threads
        self._hidden, self._probe = form.hidden.whole() if alone else form.hidden, form.probe

    def sweeping(self, sweep: Sweep) -> tuple[Generator[int, None, None], Callable[[], Sweep]]:
        hidden, encoding, feed = self._hidden, self._run.encoding, self._feed(sweep.left)
        pulled, totals, bias = np.zeros(sweep.pulled.shape), np.zeros(sweep.totals.shape), sweep.vectors[-1]

        @np.errstate(all="ignore")  # the sums are checked for overflow
        def add(sweeper: Sweeper, chunk: Chunk) -> None:
            y = encoding.targets(chunk.y) if sweep.measures else np.zeros((len(chunk), len(bias)))
            y[chunk.weight == 0] = 0
            scores, more = sweeper.there_and_back(chunk.z, sweep.vectors[hidden.columns], y - bias, chunk.weight)
            pulled[hidden.columns] += more
            if hidden.team.is_root:
                pulled[-1] += chunk.weight @ (y - bias - scores)
                totals[:] += totals_of(y, scores + bias, chunk.weight) if sweep.measures else 0

        def so_far() -> Sweep:
            sums = sweep.pulled + self._team.sum(pulled.copy()), sweep.totals + self._team.sum(totals.copy())
            return replace(sweep, left=feed.remaining(), pulled=sums[0], totals=sums[1])

        return self._steps(feed, np.float64 if sweep.double else np.float32, add), so_far

    def drawing(self, draw: Draw, earlier: Picks) -> tuple[Generator[int, None, None], Callable[[], Draw]]:
        feed, chosen = self._feed(draw.left), []

        def add(sweeper: Sweeper, chunk: Chunk) -> None:
            leverage = self._leverage(sweeper, chunk.z, chunk.weight, draw.sketch)
            if self._hidden.team.is_root:
                chosen.append(draw.chosen(feed.positions(), leverage, chunk.weight, earlier))

        return self._steps(feed, np.float32, add), lambda: draw.with_found(self._team.collect(chosen), feed.remaining())

    def usual_leverages(self, sketch: np.ndarray) -> np.ndarray:
        rows, encoding, depth = self._probe(), self._run.encoding, self._hidden.depth
        parts = (rows[start : start + depth] for start in range(0, len(rows.x), depth))
        z_of = partial(encoding.steps.apply, backend=self._hidden.backend)
        with self._sweeper(np.float64) as sweeper:
            found = [self._leverage(sweeper, z_of(part.x), encoding.weights(part), sketch) for part in parts]
        return self._team.broadcast(np.concatenate(found))

    @np.errstate(all="ignore")  # a row whose leverage overflows is picked
    def _leverage(self, sweeper: Sweeper, z: np.ndarray, weight: np.ndarray, sketch: np.ndarray) -> np.ndarray:
        size = abs(sketch).max()
        scores = size * sweeper.scores(z, sketch[self._hidden.columns] / size) + sketch[-1]
        return weight * np.einsum("ij,ij->i", scores, scores)

    def _feed(self, rows: Spans) -> Feed:
        return Feed(self._team, self._hidden.team, self._table, rows, self._run.encoding, self._hidden.depth)

    def _steps(self, feed: Feed, dtype: type, add: Callable[[Sweeper, Chunk], None]) -> Generator[int, None, None]:
        with self._sweeper(dtype) as sweeper:
            for chunk in feed.chunks(self._hidden.backend, dtype):
                add(sweeper, chunk)
                yield feed.rows_left

    @contextmanager
    def _sweeper(self, dtype: type) -> Iterator[Sweeper]:
        hidden, threads = self._hidden, self._threads
        join = hidden.team.sum if hidden.team.size > 1 else None
        with single_threaded_workers(threads) as pool:
            yield hidden.backend.sweeper(hidden.own.groups, dtype, pool.map if threads > 1 else map, threads, join)
