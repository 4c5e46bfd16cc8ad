"""From a sample's sums to the optimum of all rows. The mathematics is in solver/descent.py."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from elmmpi.forms.form import Form
from elmmpi.forms.iterative import held_out, iteration_of
from elmmpi.forms.passes import Passes
from elmmpi.forms.solving import SystemSolver
from elmmpi.network.record import Convergence
from elmmpi.parallel import spans
from elmmpi.planning.layout import Layout
from elmmpi.runs.context import Context
from elmmpi.runs.sources import Source
from elmmpi.settings.wording import counted, joined
from elmmpi.solver.descent import CGState
from elmmpi.solver.equations import Fit
from elmmpi.solver.ridge import Solution
from elmmpi.solver.system import Overflow
from elmmpi.training.sampler import Sampler
from elmmpi.training.streaming import Streamer

# Of the residuals' size. It adds the square of that to a trial's loss.
_TOLERANCE_OF_A_TRIAL = 1e-2
_PASSES_WITH_A_NEW_SAMPLE, _MOST_PASSES_AFTER_DIRECT = 15, 30


class IterativeSolver:
    """The `Solver` of the iterative method. `open_solver` gives that of the streamer's sums as they stand."""

    def __init__(
        self, context: Context, streamer: Streamer, layout: Layout, open_solver: Callable[[], SystemSolver]
    ) -> None:
        self._console, self._team, self._streamer = context.console, context.team, streamer
        self._run, self._costs = streamer.job.run, layout.problem.pass_costs
        self._rows = spans.without([(0, self._run.rows)], held_out(streamer.job))
        self._passes = Passes(streamer.form, layout.passes_alone, context.resources.threads)
        self._sampler = Sampler(context.console, streamer, self._passes, open_solver)

    @property
    def form(self) -> Form:
        return self._streamer.form

    @property
    def mean_diagonal(self) -> float:
        return self._sampler.solver.mean_diagonal

    def attempt(self, ridge: float) -> tuple[Solution, Fit]:
        solution, cg = self._solved(ridge, _TOLERANCE_OF_A_TRIAL, is_final=False)
        if cg is None:
            return solution, self._sampler.equations.fit(solution, sketched=True)
        self._streamer.note(cg=replace(cg, is_measured=False))
        return solution, self._fit(solution, cg, sketched=True)

    def smaller_fits(self, solution: Solution, sizes: Sequence[int]) -> list[tuple[np.ndarray, np.ndarray]]:
        return self._sampler.solver.smaller_fits(solution, sizes) if self._sampler.has_all_rows else []

    def restore(self) -> None:
        self._sampler.solver.restore()

    def finish(
        self, ridge: float, sources: Sequence[Source], factored: int, cancellation: float, sketched: bool
    ) -> tuple[Solution, Fit]:
        assert self._run.target
        tolerance = self._run.target.tolerance
        solution, cg = self._solved(ridge, tolerance, is_final=True)
        assert cg and cg.is_measured
        self.form.sums.gram.tiles.clear()
        self._streamer.note(cg=cg)
        self._streamer.amend()
        if (error := cg.errors[-1]) > tolerance:
            self._console.warn(
                f"The error of the scores stays at {error:.1e}, above the tolerance of {tolerance:g}: float64 has no "
                f"more digits at ridge {solution.ridge:g}. Raise the ridge or solver.tolerance."
            )
        iteration = iteration_of(self._streamer.job)
        convergence = Convergence(
            error=error,
            tolerance=tolerance,
            passes=iteration.passes,
            sample_rows=len(iteration.row_sample),
            sample_precision="float64" if iteration.double else "float32",
        )
        return solution, replace(self._fit(solution, cg, sketched), convergence=convergence)

    def _fit(self, solution: Solution, cg: CGState, sketched: bool) -> Fit:
        """The sample's factor is close enough for a sketch."""
        sketch = self._sampler.equations.novelty_sketch(solution) if sketched else None
        return replace(cg.fit(self._run.encoding.target_shift, self.form.hidden.columns), sketch=sketch)

    def _solved(self, ridge: float, tolerance: float, is_final: bool) -> tuple[Solution, CGState | None]:
        """The sample's solution, and the descent from it. A trial of the direct method needs none."""
        while True:
            solution = self._sampler.factor(ridge, is_final)
            if self._sampler.is_direct and not is_final:
                return solution, None
            if cg := self._converged(solution, self._start(solution, is_final), tolerance, is_final):
                return solution, cg
            self._sampler.enlarge(solution)

    def _start(self, solution: Solution, is_final: bool) -> CGState:
        """With its first pass at hand, unless it has ended."""
        sampler, last = self._sampler, iteration_of(self._streamer.job).cg
        ridge, rows = solution.ridge, spans.total(self._rows)
        if last and (last.ridge, last.rows) == (ridge, rows) and (last.gradient_pass or last.is_measured):
            return last
        if last is None or sampler.has_all_rows:
            weights = sampler.equations.with_bias(solution)
        elif last.rows == rows and last.gradient is not None:  # another ridge changes the gradient in a known way
            weights = last.weights + sampler.equations.precondition(solution, last.gradient_at(ridge))
        else:
            weights = last.weights
        reach = 1.0 if sampler.is_direct else last.reach if last else CGState.reach
        fresh = CGState(weights, ridge, rows, reach=reach)
        return fresh.measuring(self._rows, double=is_final and sampler.has_all_rows)

    def _converged(self, solution: Solution, cg: CGState, tolerance: float, is_final: bool) -> CGState | None:
        """None if the passes stall."""
        equations, is_direct = self._sampler.equations, self._sampler.is_direct
        while cg.gradient_pass:
            cg = self._after_the_pass(before := cg)
            assert cg.gradient is not None
            with np.errstate(all="ignore"):
                step = equations.precondition(solution, cg.gradient)
                error = self._team.broadcast(cg.error(step, against_residuals=not is_final))
            if not math.isfinite(error):
                if before.needs_double:
                    raise Overflow()
                cg = CGState(before.weights, before.ridge, before.rows, reach=1.0).measuring(self._rows, True)
                continue
            is_at_the_floor, cg = cg.has_hit_the_floor(error), cg.judged(error)
            is_done = is_at_the_floor or (error <= tolerance and (cg.is_measured or not is_final))
            if is_final:
                self._report(cg, None if is_done else cg.passes_left(tolerance))
            has_stalled = error > tolerance and cg.has_stalled(tolerance, self._affordable(cg))
            if is_done or (has_stalled and is_direct and cg.is_measured):
                break
            if has_stalled and not is_direct:
                self._streamer.note(cg=cg)
                return None
            if is_final and (has_stalled or cg.should_measure(tolerance)):
                cg = cg.measuring(self._rows, double=True)
            else:
                cg = cg.stepping(self._rows, step)
        return cg

    def _after_the_pass(self, cg: CGState) -> CGState:
        streamer, begun = self._streamer, cg.gradient_pass
        assert begun
        number, (steps, so_far) = iteration_of(streamer.job).passes + 1, self._passes.gradient_pass(begun)
        streamer.follow(
            f"Pass {number}",
            spans.total(begun.left),
            steps,
            lambda: streamer.note(cg=replace(cg, gradient_pass=so_far())),
        )
        streamer.note(passes=number)
        noted = iteration_of(streamer.job).cg
        assert noted and noted.gradient_pass
        with np.errstate(all="ignore"):
            return cg.after(noted.gradient_pass)

    def _affordable(self, cg: CGState) -> float:
        """As many passes as it would take to finish with the next sample."""
        if self._sampler.is_direct:
            return _MOST_PASSES_AFTER_DIRECT
        return _PASSES_WITH_A_NEW_SAMPLE + self._sampler.price(self._costs) / self._costs.one_pass(cg.needs_double)

    def _report(self, cg: CGState, left: float | None) -> None:
        label = f"Pass {iteration_of(self._streamer.job).passes}"
        outlook = left is not None and math.isfinite(left) and f"about {counted(round(left), 'pass')} left"
        error = f"error {cg.errors[-1]:.1e}"
        self._console.note(f"{label:8} {joined(', ', error, cg.is_measured and 'measured in float64', outlook)}")
