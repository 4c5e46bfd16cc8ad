"""Only a sample of the rows streams into the m × m sums. They precondition the passes in forms/passes.py."""

from dataclasses import replace

import numpy as np

from elmmpi.data.picks import Picked, Picks
from elmmpi.data.table import Table
from elmmpi.forms.form import Reused, for_outputs
from elmmpi.forms.primal import Primal
from elmmpi.parallel import spans
from elmmpi.parallel.spans import Span, Spans
from elmmpi.planning.sampling import BLIND_ROWS_A_NEURON
from elmmpi.runs.job_table import Probe
from elmmpi.runs.sources import Source
from elmmpi.solver.descent import Descent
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
        old, picks = source.run, iteration_of(source.snapshot.job).picks
        has_its_rows = old.digests == run.digests[: len(old.digests) if span[1] == run.neurons else None]
        return span[0] == 0 and has_its_rows and len(picks) >= len(_first_picks(run))

    @staticmethod
    def missing_work(run: Run, reused: Reused, shift: np.ndarray) -> Job:
        """New rows wait for the factor, which says which of them to pick."""
        job, iteration = Primal.missing_work(run, reused, shift), Iteration(_first_picks(run))
        for span, source in reused:
            assert source.snapshot
            kept = iteration_of(source.snapshot.job)
            iteration = Iteration(kept.picks, kept.double)
            if span[1] == run.neurons:
                return replace(job, passes=(), iteration=iteration)
        return replace(job, passes=(replace(job.passes[0], spans=[(0, len(iteration.picks))]),), iteration=iteration)

    @staticmethod
    def factored_size(run: Run, span: Span, source: Source) -> int:
        return 0

    @staticmethod
    def with_start(job: Job, placed: Reused) -> Job:
        """The mean of the sources' networks."""
        run, starts = job.run, []
        for (first, last), source in placed:
            if source.snapshot and (old := source.snapshot.job.iteration) and old.descent:
                weights = for_outputs(run, source.run, old.descent.weights)
                shift = for_outputs(run, source.run, source.run.encoding.target_shift[None])[0]
                start = np.zeros((run.neurons + 1, run.encoding.outputs))
                start[first:last] = weights[: last - first]
                start[-1] = (weights[-1] + shift) * run.intercept - run.encoding.target_shift
                # Some of a network's neurons are no start: their weights may be huge, and cancel only with the rest.
                starts += [start] * (last - first == source.neurons and source.run.intercept == run.intercept)
        descent = Descent(np.mean(starts, axis=0)) if starts else None
        return replace(job, iteration=replace(iteration_of(job), descent=descent))

    @staticmethod
    def with_search(job: Job, search: Search | None) -> Job:
        among_picks = search and replace(search, rows=iteration_of(job).picks.among(search.rows))
        return replace(Primal.with_search(job, among_picks), search=search)

    @staticmethod
    def waiting_passes(job: Job) -> int:
        return int(bool(iteration_of(job).picks.among(held_out(job))))

    def __init__(self, job: Job, sums: Sums, hidden: SharedLayer, table: Table, probe: Probe) -> None:
        iteration = iteration_of(job)
        sums.gram.backend = hidden.backend.in_precision(np.float64 if iteration.double else np.float32)
        super().__init__(job, sums, replace(hidden, backend=sums.gram.backend), table, probe)
        self._picks = iteration.picks

    @property
    def summed(self) -> Table:
        return Picked(self.table, self._picks)


def iteration_of(job: Job) -> Iteration:
    assert job.iteration
    return job.iteration


def held_out(job: Job) -> Spans:
    return job.search.rows if job.search and job.search.source == "held-out" else []


def with_picks(job: Job, picks: Picks, double: bool, summed: int) -> Job:
    """The job for another sample, of which the first `summed` picks are the present ones."""
    waiting = picks.among(held_out(job))
    passes = (Pass(part) for part in (spans.without([(summed, len(picks))], waiting), waiting) if part)
    iteration = iteration_of(job)
    descent = iteration.descent and iteration.descent.restarted()
    iteration = replace(iteration, picks=picks, double=double, draw=None, descent=descent)
    return replace(job, passes=tuple(passes), iteration=iteration, subtracted=job.subtracted if summed else ())


def _first_picks(run: Run) -> Picks:
    """All rows, or enough to judge the others' leverage by."""
    assert run.aim
    if run.aim.sample_rows >= run.rows:
        return Picks.everything(run.rows)
    count = min(BLIND_ROWS_A_NEURON * run.neurons, run.aim.sample_rows)
    return Picks.blindly(run.rows, min(count * run.rows // run.kept_rows, 100 * count))
