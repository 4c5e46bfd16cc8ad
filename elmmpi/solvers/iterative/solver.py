"""From a sample's sums to the optimum of all rows. The mathematics is in cg.py."""

import math
from dataclasses import replace
from typing import cast

import numpy as np

from elmmpi.base import spans
from elmmpi.base.spans import Spans
from elmmpi.base.wording import counted, joined
from elmmpi.linalg.ridge import Solution
from elmmpi.linalg.schur import Overflow
from elmmpi.model.record import Convergence
from elmmpi.solvers.iterative.cg import CGState
from elmmpi.solvers.iterative.costs import IterativeProblem
from elmmpi.solvers.iterative.sampling import SampleSolver, iteration_of
from elmmpi.solvers.job import Job, Run, Search
from elmmpi.solvers.solver import Earlier, Optimum, for_outputs
from elmmpi.solvers.sums import Fit

# Of the residuals' size. It adds the square of that to a trial's loss.
_TOLERANCE_OF_A_TRIAL = 1e-2
_PASSES_WITH_A_NEW_SAMPLE, _MOST_PASSES_AFTER_DIRECT = 15, 30


class IterativeSolver(SampleSolver):
    @classmethod
    def plan(cls, run: Run, search: Search | None, reused: Earlier, others: Earlier) -> Job:
        """It starts from the mean of the earlier networks."""
        job = super().plan(run, search, reused, others)
        run, starts = job.run, []
        for (first, last), old in (*reused, *others):
            # Some of a network's neurons are no start: their weights may be huge, and cancel only with the rest.
            if (
                old.iteration
                and old.iteration.cg
                and (last - first, run.intercept) == (old.run.neurons, old.run.intercept)
            ):
                weights = for_outputs(run, old.run, old.iteration.cg.weights)
                shift = for_outputs(run, old.run, old.run.encoding.target_shift[None])[0]
                start = np.zeros((run.neurons + 1, run.encoding.outputs))
                start[first:last] = weights[:-1]
                start[-1] = (weights[-1] + shift) * run.intercept - run.encoding.target_shift
                starts.append(start)
        return replace(
            job, iteration=replace(iteration_of(job), cg=CGState(np.mean(starts, axis=0)) if starts else None)
        )

    def trial(self, ridge: float) -> Optimum:
        solution, cg = self._solved(ridge, _TOLERANCE_OF_A_TRIAL, is_final=False)
        if cg is None:
            return Optimum(solution, self.equations.fit(solution, sketched=True))
        self._note(cg=replace(cg, is_measured=False))
        return Optimum(solution, self._fit(solution, cg, sketched=True))

    def solve(self, ridge: float, is_last: bool = True) -> Optimum:
        assert self.run.target and is_last
        tolerance = self.run.target.tolerance
        solution, cg = self._solved(ridge, tolerance, is_final=True)
        assert cg and cg.is_measured
        self.sums.gram.tiles.clear()
        self._note(cg=cg)
        self.move_on()
        error, iteration = cg.errors[-1], self._iteration
        if error > tolerance:
            self.means.console.warn(
                f"The error of the scores stays at {error:.1e}, above the tolerance of {tolerance:g}: float64 has no "
                f"more digits at ridge {solution.ridge:g}. Raise the ridge or solver.tolerance."
            )
        convergence = Convergence(
            error=error,
            tolerance=tolerance,
            passes=iteration.passes,
            sample_rows=len(iteration.row_sample),
            sample_precision="float64" if iteration.double else "float32",
        )
        return Optimum(solution, replace(self._fit(solution, cg, self.job.has_novelty), convergence=convergence))

    @property
    def _rows(self) -> Spans:
        return spans.without([(0, self.run.rows)], self.job.held_out)

    def _fit(self, solution: Solution, cg: CGState, sketched: bool) -> Fit:
        """The sample's factor is close enough for a sketch."""
        sketch = self.equations.novelty_sketch(solution) if sketched else None
        return replace(cg.fit(self.run.encoding.target_shift, self.hidden.columns), sketch=sketch)

    def _solved(self, ridge: float, tolerance: float, is_final: bool) -> tuple[Solution, CGState | None]:
        """The sample's solution, and where the passes lead from it. A trial of the direct method needs none."""
        while True:
            solution = self._sample_solution(ridge, is_final)
            if self._is_direct and not is_final:
                return solution, None
            if cg := self._converged(solution, self._start(solution, is_final), tolerance, is_final):
                return solution, cg
            self._enlarge(solution)

    def _start(self, solution: Solution, is_final: bool) -> CGState:
        """With its first pass at hand, unless it has ended."""
        last, ridge, rows = self._iteration.cg, solution.ridge, spans.total(self._rows)
        if last and (last.ridge, last.rows) == (ridge, rows) and (last.gradient_pass or last.is_measured):
            return last
        if last is None or self._has_all_rows:
            weights = self.equations.with_bias(solution)
        elif last.rows == rows and last.gradient is not None:  # another ridge changes the gradient in a known way
            weights = last.weights + self.equations.precondition(solution, last.gradient_at(ridge))
        else:
            weights = last.weights
        reach = 1.0 if self._is_direct else (last or CGState).reach
        return CGState(weights, ridge, rows, reach=reach).measuring(self._rows, double=is_final and self._has_all_rows)

    def _converged(self, solution: Solution, cg: CGState, tolerance: float, is_final: bool) -> CGState | None:
        """None if the passes stall."""
        while cg.gradient_pass:
            before, cg = cg, self._after_its_pass(cg)
            assert cg.gradient is not None
            with np.errstate(all="ignore"):
                step = self.equations.precondition(solution, cg.gradient)
                error = self.sums.team.broadcast(cg.error(step, against_residuals=not is_final))
            if not math.isfinite(error):
                if before.needs_double:
                    raise Overflow()
                cg = CGState(before.weights, before.ridge, before.rows, reach=1.0).measuring(self._rows, True)
                continue
            is_at_the_floor, cg = cg.has_hit_the_floor(error), cg.judged(error)
            is_done = is_at_the_floor or (error <= tolerance and (cg.is_measured or not is_final))
            if is_final:
                self._report(cg, None if is_done else cg.passes_left(tolerance))
            has_stalled = error > tolerance and cg.has_stalled(tolerance, self._affordable_passes(cg))
            if is_done or (has_stalled and self._is_direct and cg.is_measured):
                break
            if has_stalled and not self._is_direct:
                self._note(cg=cg)
                return None
            if is_final and (has_stalled or cg.should_measure(tolerance)):
                cg = cg.measuring(self._rows, double=True)
            else:
                cg = cg.stepping(self._rows, step)
        return cg

    def _after_its_pass(self, cg: CGState) -> CGState:
        assert cg.gradient_pass
        label, (steps, so_far) = f"Pass {self._iteration.passes + 1}", self._passes.gradient_pass(cg.gradient_pass)
        self._follow(label, cg.gradient_pass.left, steps, lambda: self._note(cg=replace(cg, gradient_pass=so_far())))
        noted = self._iteration.cg
        assert noted and noted.gradient_pass
        with np.errstate(all="ignore"):
            return cg.after(noted.gradient_pass)

    def _affordable_passes(self, cg: CGState) -> float:
        """As many as it would take to finish with the next sample."""
        if self._is_direct:
            return _MOST_PASSES_AFTER_DIRECT
        problem = cast(IterativeProblem, self.means.problem)
        price = problem.summing(*self._next_sample()) + problem.factoring
        return _PASSES_WITH_A_NEW_SAMPLE + price / problem.one_pass(cg.needs_double)

    def _report(self, cg: CGState, left: float | None) -> None:
        label = f"Pass {self._iteration.passes}"
        outlook = left is not None and math.isfinite(left) and f"about {counted(round(left), 'pass')} left"
        facts = f"error {cg.errors[-1]:.1e}", cg.is_measured and "measured in float64", outlook
        self.means.console.note(f"{label:8} {joined(', ', *facts)}")
