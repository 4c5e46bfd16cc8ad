"""Rows stream into the m × m sums G. The mathematics is in solver/primal.py."""

from collections.abc import Generator
from dataclasses import replace

import numpy as np

from elmmpi.backend.cpu import RUN_ROWS
from elmmpi.data.feed import Feed
from elmmpi.data.sample import spaced
from elmmpi.data.table import Table
from elmmpi.forms.form import Form, Reused, Steps, side_for_outputs, with_fresh_target_shift
from elmmpi.parallel import spans
from elmmpi.parallel.schedule import Schedule
from elmmpi.parallel.spans import Span, Spans
from elmmpi.runs.sources import Source
from elmmpi.solver.precision import rounding_error
from elmmpi.solver.primal import PrimalEquations, RowAdder
from elmmpi.solver.ridge import Solution
from elmmpi.solver.sums import SideSums
from elmmpi.state.records import Job, Pass, Run, Search, rows_of

_CHECKED_TARGETS = 32


class Primal(Form):
    @staticmethod
    def can_reuse(run: Run, span: Span, source: Source) -> bool:
        return span == (0, run.neurons) or source.run.row_sum == run.row_sum

    @staticmethod
    def missing_work(run: Run, reused: Reused, shift: np.ndarray) -> Job:
        covered = tuple(span for span, _ in reused)
        if covered == ((0, run.neurons),):
            return _other_rows(run, reused[0][1], shift)
        # All neurons see all rows again, so the side sums come anew at no cost worth saving.
        lost = max((_lost_trace(run, source) for _, source in reused), default=0.0)
        subtracted = (0.0, lost, *[0.0] * (run.encoding.outputs if run.encoding.classes is None else 0)) if lost else ()
        passes, side_sums = (Pass([(0, run.rows)], known=covered),), SideSums.empty(shift, run.encoding.outputs)
        return Job(with_fresh_target_shift(run), passes, side_sums, subtracted=subtracted)

    @staticmethod
    def corner(span: Span) -> int:
        return span[0]

    @staticmethod
    def factored_size(run: Run, span: Span, source: Source) -> int:
        return span[1] if source.run.row_sum == run.row_sum else 0

    @staticmethod
    def with_search(job: Job, search: Search | None) -> Job:
        """Held-out rows stay out of the sums until the last pass."""
        if not (search and search.source == "held-out"):
            return replace(job, search=search)
        passes, in_sums = [], search.rows
        for one in job.passes:
            if one.sign > 0 and not one.known:
                in_sums = spans.without(in_sums, one.spans)
                one = replace(one, spans=spans.without(one.spans, search.rows))
            passes.append(one)
        return replace(job, passes=(*passes, Pass(in_sums, sign=-1), Pass(search.rows)), search=search)

    @staticmethod
    def waiting_passes(job: Job) -> int:
        return int(job.search is not None and job.search.source == "held-out")

    @property
    def summed(self) -> Table:
        """The rows that the job's passes count."""
        return self.table

    def steps(self, current: Pass, schedule: Schedule) -> Steps:
        hidden, encoding = self.hidden, self.run.encoding
        feed = Feed(self.sums.team, hidden.team, self.summed, current.spans, encoding, hidden.chunk_rows)
        adder = RowAdder(self.sums, schedule, current.sign, hidden, encoding)

        def steps() -> Generator[int, None, None]:
            for chunk in feed.chunks(hidden.backend, hidden.backend.dtype):
                adder.add(chunk)
                yield feed.rows_left

        def settle() -> Spans:
            adder.flush()
            return feed.remaining()

        return steps(), settle

    def equations(self, held_out: Spans) -> PrimalEquations:
        return PrimalEquations(self.sums, self.run.encoding, self.run.intercept)

    def rounding_error(self, solution: Solution, cancellation: float) -> float:
        encoding, sample = self.run.encoding, self.probe()[:RUN_ROWS]
        assert sample.y is not None
        if encoding.classes is None:
            checked = spaced(sample.y.shape[1], _CHECKED_TARGETS)
            outputs = spaced(encoding.outputs, sample.y.shape[1])[checked]
            y = sample.y[:, checked] - encoding.target_shift[outputs]
        else:
            outputs = spaced(encoding.outputs, _CHECKED_TARGETS)
            y = 1.0 * (encoding.encode_y(sample.y) == outputs)
        weights = solution.weights.holding(solution.weights.values[:, outputs]).whole()
        z = encoding.steps.apply(sample.x, backend=self.hidden.backend)
        error = rounding_error(self.sums, self.hidden, solution, weights, z, y, self.run.rows)
        # Subtracted rows were rounded twice. Wild ones count in full, which overstates many ordinary ones.
        return error * (1 + cancellation)


def _other_rows(run: Run, source: Source, shift: np.ndarray) -> Job:
    """The same neurons, with files to add and to subtract."""
    assert source.snapshot
    old, before = source.run, source.snapshot.job
    had, has, fade = set(old.digests), set(run.digests), run.fade_since(old)
    leaving = tuple(file.faded(fade) for file in old.files if file.digest not in has)
    added = rows_of(run.files, has - had)
    passes = Pass(added), Pass(spans.union([(run.rows, run.rows + sum(file.rows for file in leaving))]), sign=-1)

    cross, totals = (
        fade * side_for_outputs(run, old, sums)
        for sums in (before.side_sums.cross[: run.neurons], before.side_sums.totals)
    )
    lost = before.subtracted and (before.subtracted[0], _lost_trace(run, source), *before.subtracted[2:])
    return Job(run, passes, SideSums(shift, cross, totals), leaving, tuple(fade * size for size in lost))


def _lost_trace(run: Run, source: Source) -> float:
    """What has been subtracted from the trace of a source's G, as if it had the neurons of `run`."""
    assert source.snapshot
    return sum(source.snapshot.job.subtracted[1:2]) * run.neurons / source.neurons
