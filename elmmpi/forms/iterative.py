"""Only a sample of the rows streams into the m × m sums. They precondition the passes in forms/passes.py."""

from dataclasses import replace

import numpy as np

from elmmpi.data.picks import RowSample, SampledTable
from elmmpi.data.table import Table
from elmmpi.forms.form import Reused, for_outputs
from elmmpi.forms.primal import Primal
from elmmpi.parallel import spans
from elmmpi.parallel.spans import Span, Spans
from elmmpi.planning.sampling import BLIND_ROWS_A_NEURON
from elmmpi.runs.job_table import Probe
from elmmpi.runs.sources import Source
from elmmpi.solver.descent import CGState
from elmmpi.solver.shared_layer import SharedLayer
from elmmpi.solver.sums import Sums
from elmmpi.state.records import Iteration, Job, Pass, Run, Search


class Iterative(Primal):
    reads_all_rows = True

    @staticmethod
    def can_reuse(run: Run, span: Span, source: Source) -> bool:
        """Each source has a sample of its own, so only the first one's is kept.

        A sample with forgotten rows is not: it could be far stiffer than the true system, and would hide the error.
        """
        assert source.snapshot
        old, row_sample = source.run, iteration_of(source.snapshot.job).row_sample
        has_its_rows = old.digests == run.digests[: len(old.digests) if span[1] == run.neurons else None]
        return span[0] == 0 and has_its_rows and len(row_sample) >= len(_first_row_sample(run))

    @staticmethod
    def missing_work(run: Run, reused: Reused, shift: np.ndarray) -> Job:
        """New rows wait for the factor, which says which of them to pick."""
        job, iteration = Primal.missing_work(run, reused, shift), Iteration(_first_row_sample(run))
        for span, source in reused:
            assert source.snapshot
            kept = iteration_of(source.snapshot.job)
            iteration = Iteration(kept.row_sample, kept.double)
            if span[1] == run.neurons:
                return replace(job, passes=(), iteration=iteration)
        return replace(
            job, passes=(replace(job.passes[0], spans=[(0, len(iteration.row_sample))]),), iteration=iteration
        )

    @staticmethod
    def factored_size(run: Run, span: Span, source: Source) -> int:
        return 0

    @staticmethod
    def with_start(job: Job, placed: Reused) -> Job:
        """The mean of the sources' networks."""
        run, starts = job.run, []
        for (first, last), source in placed:
            if source.snapshot and (old := source.snapshot.job.iteration) and old.cg:
                weights = for_outputs(run, source.run, old.cg.weights)
                shift = for_outputs(run, source.run, source.run.encoding.target_shift[None])[0]
                start = np.zeros((run.neurons + 1, run.encoding.outputs))
                start[first:last] = weights[: last - first]
                start[-1] = (weights[-1] + shift) * run.intercept - run.encoding.target_shift
                # Some of a network's neurons are no start: their weights may be huge, and cancel only with the rest.
                starts += [start] * (last - first == source.neurons and source.run.intercept == run.intercept)
        cg = CGState(np.mean(starts, axis=0)) if starts else None
        return replace(job, iteration=replace(iteration_of(job), cg=cg))

    @staticmethod
    def with_search(job: Job, search: Search | None) -> Job:
        among_the_sample = search and replace(search, rows=iteration_of(job).row_sample.among(search.rows))
        return replace(Primal.with_search(job, among_the_sample), search=search)

    @staticmethod
    def waiting_passes(job: Job) -> int:
        return int(bool(iteration_of(job).row_sample.among(held_out(job))))

    def __init__(self, job: Job, sums: Sums, hidden: SharedLayer, table: Table, probe: Probe) -> None:
        iteration = iteration_of(job)
        sums.gram.backend = hidden.backend.in_precision(np.float64 if iteration.double else np.float32)
        super().__init__(job, sums, replace(hidden, backend=sums.gram.backend), table, probe)
        self._row_sample = iteration.row_sample

    @property
    def summed(self) -> Table:
        return SampledTable(self.table, self._row_sample)


def iteration_of(job: Job) -> Iteration:
    assert job.iteration
    return job.iteration


def held_out(job: Job) -> Spans:
    return job.search.rows if job.search and job.search.source == "held-out" else []


def with_row_sample(job: Job, row_sample: RowSample, double: bool, summed: int) -> Job:
    """The job for another sample, of which the first `summed` picks are the present ones."""
    waiting = row_sample.among(held_out(job))
    passes = (Pass(part) for part in (spans.without([(summed, len(row_sample))], waiting), waiting) if part)
    iteration = iteration_of(job)
    cg = iteration.cg and iteration.cg.restarted()
    iteration = replace(iteration, row_sample=row_sample, double=double, leverage_pass=None, cg=cg)
    return replace(job, passes=tuple(passes), iteration=iteration, subtracted=job.subtracted if summed else ())


def _first_row_sample(run: Run) -> RowSample:
    """All rows, or enough to judge the others' leverage by."""
    assert run.target
    if run.target.sample_rows >= run.rows:
        return RowSample.everything(run.rows)
    count = min(BLIND_ROWS_A_NEURON * run.neurons, run.target.sample_rows)
    return RowSample.blindly(run.rows, min(count * run.rows // run.kept_rows, 100 * count))
