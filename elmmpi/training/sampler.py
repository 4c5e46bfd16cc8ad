"""Keeping the iterative method's sums those of a sample that is good enough, and factoring them."""

from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np

from elmmpi.data.picks import RowSample
from elmmpi.forms.iterative import Iterative, iteration_of, with_row_sample
from elmmpi.forms.passes import Passes
from elmmpi.forms.solving import SystemSolver
from elmmpi.parallel import spans
from elmmpi.planning.sampling import LEVERAGE_PROBES, PassCosts
from elmmpi.runs.console import Console
from elmmpi.settings.wording import counted
from elmmpi.solver.leverage import LeveragePass, gain_and_floor
from elmmpi.solver.primal import PrimalEquations
from elmmpi.solver.ridge import Solution
from elmmpi.solver.system import Overflow
from elmmpi.state.records import Iteration
from elmmpi.tiles.cholesky import Breakdown
from elmmpi.training.streaming import Streamer

_ENLARGEMENT, _MOST_ROWS_A_NEURON = 4, 1000
# Both are relative to the mean diagonal of the centred G.
_RIDGE_FOR_A_SEARCH, _TOO_SMALL_FOR_FLOAT32 = 1e-6, 3e-7


class Sampler:
    """A sample that fails gives way to a larger or a more precise one. All methods are collective.

    The last of them is all rows in float64, which is the direct method.
    """

    def __init__(
        self, console: Console, streamer: Streamer, passes: Passes, open_solver: Callable[[], SystemSolver]
    ) -> None:
        self._console, self._streamer, self._passes, self._open_solver = console, streamer, passes, open_solver
        self._run = streamer.job.run
        self._solver: SystemSolver | None = None
        if self._iteration.leverage_pass:
            self._finish_draw()
        else:
            self._open()

    @property
    def solver(self) -> SystemSolver:
        assert self._solver
        return self._solver

    @property
    def equations(self) -> PrimalEquations:
        return cast(PrimalEquations, self.solver.equations)

    @property
    def has_all_rows(self) -> bool:
        return self._iteration.row_sample.whole == self._run.rows

    @property
    def is_direct(self) -> bool:
        return self.has_all_rows and self._iteration.double

    def factor(self, ridge: float, is_final: bool) -> Solution:
        """The sample's own solution. A ridge that float64 cannot bear is raised if it `is_final`, or else refused."""
        self._complete(ridge if is_final else min(ridge, _RIDGE_FOR_A_SEARCH * self.solver.mean_diagonal or ridge))
        while True:
            try:
                if is_final:
                    return self.solver.up_the_tree(ridge, persist=self.is_direct)
                return self.solver.at_once(ridge)
            except Breakdown:
                if self._iteration.double and not is_final:
                    raise
            # Outside the handler, whose traceback still holds the broken factor.
            row_sample = RowSample.everything(self._run.rows) if self._iteration.double else self._iteration.row_sample
            self._take(row_sample, True, cause=f"Ridge {ridge:g} is too small for this sample's precision")

    def price(self, costs: PassCosts) -> float:
        """Of the next sample."""
        return costs.summing(*self._next()) + costs.factoring

    def enlarge(self, solution: Solution) -> None:
        """It uses up the solution's factor."""
        (size, double), cause = self._next(), "The passes have stalled"
        if size == self._run.rows:
            solution.factor.tiles.clear()
            self._take(RowSample.everything(size), double, cause=cause)
        else:
            self._console.note(f"{cause}, so a sample of {counted(size, 'row')} is drawn.")
            self._draw(solution, RowSample(0, drawn_for=size), double)

    @property
    def _iteration(self) -> Iteration:
        return iteration_of(self._streamer.job)

    def _next(self) -> tuple[int, bool]:
        """The size of the next sample, and whether it is in float64."""
        row_sample, rows = self._iteration.row_sample, self._run.rows
        size = _ENLARGEMENT * max(len(row_sample), row_sample.drawn_for)
        if self.has_all_rows or size > _MOST_ROWS_A_NEURON * self._run.neurons:
            return rows, True
        return rows if 2 * size > rows else size, self._iteration.double

    def _complete(self, ridge: float) -> None:
        """Replace a sample that is blind or far too small, and extend one that new files have had no chance in."""
        assert self._run.target
        row_sample, double = self._iteration.row_sample, self._iteration.double
        rows, wanted = self._run.rows, self._run.target.sample_rows
        is_too_small = 2 * row_sample.drawn_for < wanted
        if self.has_all_rows or (row_sample.covered == rows and not is_too_small):
            return
        if wanted >= rows:
            self._take(
                RowSample.everything(rows), double, summed=row_sample.whole * (len(row_sample) == row_sample.whole)
            )
            return
        solution = self.solver.at_once(ridge, persist=True)
        if is_too_small:
            is_too_fine = solution.ridge > ridge and ridge < _TOO_SMALL_FOR_FLOAT32 * self.solver.mean_diagonal
            self._draw(
                solution, RowSample(0, drawn_for=wanted), double or (is_too_fine and not self._streamer.job.search)
            )
        else:
            self._draw(solution, replace(row_sample, drawn_for=wanted), double)

    def _draw(self, solution: Solution, kept: RowSample, double: bool) -> None:
        """Add to the picks that are `kept` some of the rows that they do not cover. It uses up the factor."""
        sketch, rows = self.equations.sketch(solution, LEVERAGE_PROBES), self._run.rows
        solution.factor.tiles.clear()
        gain, floor = gain_and_floor(self._passes.usual_leverages(sketch), kept.drawn_for / self._run.kept_rows)
        self._streamer.note(leverage_pass=LeveragePass(sketch, gain, floor, [(kept.covered, rows)], kept, double))
        self._finish_draw()

    def _finish_draw(self) -> None:
        begun, earlier, rows = self._iteration.leverage_pass, self._iteration.row_sample, self._run.rows
        assert begun
        steps, so_far = self._passes.leverage_pass(begun, earlier)
        self._streamer.follow(
            "LeveragePass", spans.total(begun.left), steps, lambda: self._streamer.note(leverage_pass=so_far())
        )
        leverage_pass = self._iteration.leverage_pass
        assert leverage_pass
        self._streamer.note(passes=self._iteration.passes + 1)
        how = "drawn by their leverage" + ", to be summed in float64" * leverage_pass.double
        self._console.note(f"Sample   {len(leverage_pass.found):,} of {counted(rows, 'row')}, {how}")
        self._take(
            replace(leverage_pass.found, covered=rows),
            leverage_pass.double,
            summed=len(earlier) * bool(leverage_pass.found.covered),
        )

    def _take(self, row_sample: RowSample, double: bool, summed: int = 0, cause: str = "") -> None:
        """Sum another sample, of which the first `summed` picks are in the sums already."""
        if cause and double and row_sample.whole == self._run.rows:
            self._console.warn(f"{cause}, so the direct method takes over.")
        elif cause:
            precision = "float64" if double else "float32"
            self._console.note(f"{cause}, so {counted(len(row_sample), 'row')} are summed in {precision}.")
        streamer, form = self._streamer, self._streamer.form
        if self._solver:
            self._solver.restore()
        if not summed:
            form.sums.clear()
        streamer.job = with_row_sample(streamer.job, row_sample, double, summed)
        streamer.form, self._solver = Iterative(streamer.job, form.sums, form.hidden, form.table, form.probe), None
        streamer.run()
        self._open()

    def _open(self) -> None:
        try:
            with np.errstate(divide="ignore"):
                self._solver = self._open_solver()
        except Overflow:
            if self.is_direct:
                raise
            self._take(
                RowSample.everything(self._run.rows), True, cause="The sample's sums have overflowed or are empty"
            )
