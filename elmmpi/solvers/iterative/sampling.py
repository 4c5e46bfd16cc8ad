"""Keeping the iterative method's sums those of a sample that is good enough."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from elmmpi.base import spans
from elmmpi.base.spans import Span, Spans
from elmmpi.base.wording import counted, joined
from elmmpi.data.table import Table
from elmmpi.linalg.ridge import Solution
from elmmpi.linalg.schur import Overflow
from elmmpi.linalg.tiles.cholesky import Breakdown
from elmmpi.model.layer import SharedLayer
from elmmpi.solvers.gram import PrimalEquations
from elmmpi.solvers.iterative.costs import BLIND_ROWS_A_NEURON, LEVERAGE_PROBES, IterativeProblem
from elmmpi.solvers.iterative.passes import Passes
from elmmpi.solvers.iterative.row_sample import LeveragePass, RowSample, SampledTable, gain_and_floor
from elmmpi.solvers.job import Iteration, Job, Pass, Run, Search
from elmmpi.solvers.primal import PrimalSolver, missing_work, with_rows_last
from elmmpi.solvers.solver import Earlier, Means
from elmmpi.solvers.sums import Sums

_ENLARGEMENT, _MOST_ROWS_A_NEURON = 4, 5000
# Both are relative to the mean diagonal of the centred G.
_RIDGE_FOR_A_SEARCH, _TOO_SMALL_FOR_FLOAT32 = 1e-6, 3e-7
_QUIET_SECONDS = 30.0  # each pass ends with a line of its own


class SampleSolver(PrimalSolver):
    """Only a sample of the rows streams into the m × m sums.

    A sample that fails gives way to a larger or a more precise one. The last of them is all rows in float64, which is
    the direct method.
    """

    problem_kind, sums_of_neurons_by = IterativeProblem, "solver.method=direct"
    why_all_rows = " The iterative method reads all rows in every pass."

    @classmethod
    def can_reuse(cls, run: Run, span: Span, old: Job) -> bool:
        """Each job has a sample of its own, so only the first one's is kept.

        A sample with forgotten rows is not: it could be far stiffer than the true system, and would hide the error.
        """
        digests = old.run.digests
        has_its_rows = digests == run.digests[: len(digests) if span[1] == run.neurons else None]
        return span[0] == 0 and has_its_rows and len(iteration_of(old).row_sample) >= len(_first_sample(run))

    @classmethod
    def plan(cls, run: Run, search: Search | None, reused: Earlier, others: Earlier) -> Job:
        """New rows wait for the factor, which says which of them to take."""
        job, iteration = replace(missing_work(run, reused), search=search), Iteration(_first_sample(run))
        if reused:
            kept = iteration_of(reused[0][1])
            iteration = Iteration(kept.row_sample, kept.double)
        sample, is_summed = iteration.row_sample, bool(reused) and reused[0][0][1] == run.neurons
        passes = [] if is_summed else [replace(job.passes[0], spans=[(0, len(sample))])]
        return replace(job, passes=with_rows_last(passes, sample.among(job.held_out)), iteration=iteration)

    @classmethod
    def factored_size(cls, run: Run, span: Span, old: Run) -> int:
        return 0

    def __init__(self, job: Job, sums: Sums, hidden: SharedLayer, means: Means) -> None:
        super().__init__(job, sums, hidden, means)
        self._made_passes: Passes | None = None
        self._take_the_precision()

    @property
    def equations(self) -> PrimalEquations:
        return cast(PrimalEquations, super().equations)

    @property
    def mean_diagonal(self) -> float:
        self._be_ready()
        return super().mean_diagonal

    def smaller_fits(self, solution: Solution, sizes: Sequence[int]) -> list[tuple[np.ndarray, np.ndarray]]:
        return super().smaller_fits(solution, sizes) if self._has_all_rows else []

    @property
    def _iteration(self) -> Iteration:
        return iteration_of(self.job)

    @property
    def _has_all_rows(self) -> bool:
        return self._iteration.row_sample.whole == self.run.rows

    @property
    def _is_direct(self) -> bool:
        return self._has_all_rows and self._iteration.double

    @property
    def _passes(self) -> Passes:
        if self._made_passes is None:
            self._made_passes = Passes(self.sums.team, self.run, self.hidden, self.means)
        return self._made_passes

    @property
    def _summed(self) -> Table:
        return SampledTable(self.means.table, self._iteration.row_sample)

    def _waiting_passes(self) -> int:
        return 1 if self._iteration.row_sample.among(self.job.held_out) else 0

    def _note(self, **changes: Any) -> None:
        """Change fields of the job's `Iteration`."""
        self.job = replace(self.job, iteration=replace(self._iteration, **changes))

    def _follow(self, label: str, rows: Spans, steps: Generator[int, None, None], note: Callable[[], None]) -> None:
        """Make a pass that adds nothing to the sums. `note` puts its progress into the job."""

        def save() -> None:
            note()
            self.move_on()

        console, total = self.means.console, spans.total(rows)
        with console.phase("passes"), console.meter(label, total, "rows", patience=_QUIET_SECONDS) as report:
            for left in self.means.saver.paced(steps, save):
                report(total - left)
            note()
        self._note(passes=self._iteration.passes + 1)

    def _sample_solution(self, ridge: float, is_final: bool) -> Solution:
        """A ridge that float64 cannot bear is raised if it `is_final`, or else refused."""
        self._be_ready()
        self._complete(ridge if is_final else min(ridge, _RIDGE_FOR_A_SEARCH * self.mean_diagonal or ridge))
        while True:
            try:
                if is_final and self._is_direct:
                    return self._persisting(ridge, up_the_tree=True)
                return self._factoriser.solution(ridge, persist=False, up_the_tree=is_final)
            except Breakdown:
                if self._iteration.double and not is_final:
                    raise
            # Outside the handler, whose traceback still holds the broken factor.
            sample = RowSample.everything(self.run.rows) if self._iteration.double else self._iteration.row_sample
            self._take(sample, True, cause=f"Ridge {ridge:g} is too small for this sample's precision")

    def _enlarge(self, solution: Solution) -> None:
        """It uses up the solution's factor."""
        (size, double), cause = self._next_sample(), "The passes have stalled"
        if size == self.run.rows:
            solution.factor.tiles.clear()
            self._take(RowSample.everything(size), double, cause=cause)
        else:
            self.means.console.note(f"{cause}, so a sample of {counted(size, 'row')} is drawn.")
            self._draw(solution, RowSample(0, drawn_for=size), double)

    def _next_sample(self) -> tuple[int, bool]:
        """Its size, and whether it is in float64."""
        sample, rows = self._iteration.row_sample, self.run.rows
        size = _ENLARGEMENT * max(len(sample), sample.drawn_for)
        if self._has_all_rows or size > _MOST_ROWS_A_NEURON * self.run.neurons:
            return rows, True
        return rows if 2 * size > rows else size, self._iteration.double

    def _complete(self, ridge: float) -> None:
        """Replace a sample that is blind or far too small, and extend one that new files have had no chance in."""
        assert self.run.target
        sample, double = self._iteration.row_sample, self._iteration.double
        rows, wanted = self.run.rows, self.run.target.sample_rows
        is_too_small = 2 * sample.drawn_for < wanted
        if self._has_all_rows or (sample.covered == rows and not is_too_small):
            return
        if wanted >= rows:
            self._take(RowSample.everything(rows), double, summed=sample.whole if len(sample) == sample.whole else 0)
            return
        solution = self._factoriser.solution(ridge, persist=True)
        if is_too_small:
            is_too_fine = solution.ridge > ridge and ridge < _TOO_SMALL_FOR_FLOAT32 * self.mean_diagonal
            self._draw(solution, RowSample(0, drawn_for=wanted), double or (is_too_fine and not self.job.search))
        else:
            self._draw(solution, replace(sample, drawn_for=wanted), double)

    def _draw(self, solution: Solution, kept: RowSample, double: bool) -> None:
        """Add to the rows that are `kept` some of those that they do not cover. It uses up the factor."""
        sketch = self.equations.sketch(solution, LEVERAGE_PROBES)
        solution.factor.tiles.clear()
        gain, floor = gain_and_floor(self._passes.usual_leverages(sketch), kept.drawn_for / self.run.kept_rows)
        self._note(leverage_pass=LeveragePass(sketch, gain, floor, [(kept.covered, self.run.rows)], kept, double))
        self._finish_the_draw()

    def _finish_the_draw(self) -> None:
        begun, earlier, rows = self._iteration.leverage_pass, self._iteration.row_sample, self.run.rows
        assert begun
        steps, so_far = self._passes.leverage_pass(begun, earlier)
        self._follow("Draw", begun.left, steps, lambda: self._note(leverage_pass=so_far()))
        assert self._iteration.leverage_pass
        found = self._iteration.leverage_pass.found
        how = joined(", ", "drawn by their leverage", begun.double and "to be summed in float64")
        self.means.console.note(f"Sample   {len(found):,} of {counted(rows, 'row')}, {how}")
        self._take(replace(found, covered=rows), begun.double, summed=len(earlier) if found.covered else 0)

    def _take(self, sample: RowSample, double: bool, summed: int = 0, cause: str = "") -> None:
        """Sum another sample, of which the first `summed` rows are in the sums already."""
        if cause and double and sample.whole == self.run.rows:
            self.means.console.warn(f"{cause}, so the direct method takes over.")
        elif cause:
            precision = "float64" if double else "float32"
            self.means.console.note(f"{cause}, so {counted(len(sample), 'row')} are summed in {precision}.")
        self._close()
        if not summed:
            self.sums.clear()
        waiting, cg = sample.among(self.job.held_out), self._iteration.cg
        passes = tuple(Pass(part) for part in (spans.without([(summed, len(sample))], waiting), waiting) if part)
        self.job = replace(self.job, passes=passes, subtracted=self.job.subtracted if summed else ())
        self._note(row_sample=sample, double=double, leverage_pass=None, cg=cg and cg.restarted())
        self._take_the_precision()
        self.stream()
        self._be_ready()

    def _take_the_precision(self) -> None:
        self.sums.gram.backend = self.hidden.backend.in_precision(np.float64 if self._iteration.double else np.float32)
        self.hidden = replace(self.hidden, backend=self.sums.gram.backend)

    def _be_ready(self) -> None:
        """Have the equations of a sample, if need be of another."""
        if self._iteration.leverage_pass:
            self._finish_the_draw()
        try:
            with np.errstate(divide="ignore"):
                self._open()
        except Overflow:
            if self._is_direct:
                raise
            self._take(
                RowSample.everything(self.run.rows), True, cause="The sample's sums have overflowed or are empty"
            )


def iteration_of(job: Job) -> Iteration:
    assert job.iteration
    return job.iteration


def _first_sample(run: Run) -> RowSample:
    """All rows, or enough to judge the others' leverage by."""
    assert run.target
    if run.target.sample_rows >= run.rows:
        return RowSample.everything(run.rows)
    count = min(BLIND_ROWS_A_NEURON * run.neurons, run.target.sample_rows)
    return RowSample.blindly(run.rows, min(count * run.rows // run.kept_rows, 100 * count))
