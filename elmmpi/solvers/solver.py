"""What every way to solve offers, and all that they have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from elmmpi.base import spans
from elmmpi.base.spans import Span
from elmmpi.data.labels import class_codes
from elmmpi.data.table import Rows, Table
from elmmpi.linalg.ridge import Solution, first_damping, is_too_small, least_eigenvalue
from elmmpi.linalg.tiles.bundle import Rectangle
from elmmpi.linalg.tiles.schedule import Schedule
from elmmpi.model.layer import SharedLayer
from elmmpi.parallel.console import Console
from elmmpi.solvers.factoring import Factoriser, Saver
from elmmpi.solvers.job import Job, Pass, Run, Search, target_means
from elmmpi.solvers.problem import Problem
from elmmpi.solvers.sums import Equations, Fit, Steps, Sums

_MOST_ROUNDING_ERROR, _MOST_RESIDUAL = 1e-3, 1e-8
_WELL_CONDITIONED = 1e-7
"""Of the mean diagonal: with no smaller eigenvalue, one pass gives the scores to 1e-10 at any ridge."""

Earlier = Sequence[tuple[Span, Job]]
"""Finished jobs, each with the place of its neurons in the wanted network."""

Probe = Callable[[], Rows]
"""Gives some typical rows in no order, to measure with. Collective."""


@dataclass(frozen=True)
class Means:
    """What a solver works with, besides its sums and its neurons."""

    console: Console
    saver: Saver
    problem: Problem
    table: Table
    probe: Probe
    lean: bool
    rows_alone: int
    """Both as in the layout."""
    all_rows: Callable[[], Table | str]
    """Gives those for a second pass, or else says what one would need. Collective."""


class NeedsPrimal(Exception):
    """Only that form makes a second pass."""

    def __init__(self, job: Job) -> None:
        self.job = job


@dataclass(frozen=True)
class Optimum:
    solution: Solution
    fit: Fit


class Solver(ABC):
    """The class plans a job from records alone. An instance owns that job on one rank, and is collective.

    It offers `stream`, and then `trial` and `solve` at any ridge. Its `problem_kind` knows what all that costs.
    """

    problem_kind: ClassVar[type[Problem]]
    why_all_rows: ClassVar[str | None] = None
    """What to tell a user, if every solve needs all rows whatever the sums hold."""
    sums_of_neurons_by: ClassVar[str | None] = None
    """The setting that would give the m × m sums of all rows, if these are not those."""

    @classmethod
    @abstractmethod
    def can_reuse(cls, run: Run, span: Span, old: Job) -> bool:
        """Whether the sums of a job with the same form, input steps and weights serve for these neurons."""

    @classmethod
    @abstractmethod
    def plan(cls, run: Run, search: Search | None, reused: Earlier, others: Earlier) -> Job:
        """With the passes that the `reused` sums lack. The sums of the `others` do not serve."""

    @classmethod
    @abstractmethod
    def placement(cls, run: Run, span: Span, old: Run) -> tuple[int, float]:
        """Where on the matrix's diagonal reused sums belong, and the factor on them."""

    @classmethod
    @abstractmethod
    def factored_size(cls, run: Run, span: Span, old: Run) -> int:
        """How much of the matrix the factor of a first, reused run covers."""

    @classmethod
    def may_shift(cls, run: Run) -> bool:
        """Whether the equations can undo a shift of H."""
        return True

    def __init__(self, job: Job, sums: Sums, hidden: SharedLayer, means: Means) -> None:
        self.job, self.sums, self.hidden, self.means = job, sums, hidden, means
        self._saved = job if means.saver.resumed is job else None
        """The job in the last checkpoint, while the sums are those on disk."""
        self._opened: tuple[Equations, Factoriser, float] | None = None
        self._at_zero: Solution | None = None
        """That of one pass, which has shown whether it is enough."""
        self._is_well_conditioned: bool | None = None

    @property
    def run(self) -> Run:
        return self.job.run

    def stream(self) -> None:
        """Make all passes that wait for no search. Then the sums are whole, and in the state's last checkpoint."""
        self._close()
        while len(self.job.passes) > self._waiting_passes():
            self._make_pass(self.job.passes[0])
        if self._saved is None:
            self._save()
        self.move_on()

    def trial(self, ridge: float) -> Optimum:
        """Well enough to judge the ridge by. Raises Breakdown if it is too small."""
        if isinstance(rows := self.rows_for_a_second_pass(ridge), Table):
            return self._after_a_second_pass(ridge, rows, sketched=True)
        solution = self._factoriser.solution(ridge, persist=False)
        return Optimum(solution, self.equations.fit(solution, sketched=True))

    def solve(self, ridge: float, is_last: bool = True) -> Optimum:
        """Exactly. After the last solve the sums are gone."""
        rows, sketched = self.rows_for_a_second_pass(ridge), is_last and self.job.has_novelty
        if isinstance(rows, Table):
            return self._after_a_second_pass(ridge, rows, sketched)
        least = first_damping(self.equations.system, 0, self._open()[2]) if rows and ridge else 0.0
        solution = self._at_zero if self._at_zero and not ridge else self._persisting(max(ridge, least), is_last)
        if is_last:
            self.sums.gram.tiles.clear()
        fit = self._checked(solution, self.equations.fit(solution, sketched))
        if rows:
            self._warn_of_one_pass(ridge, solution, fit, rows)
        return Optimum(solution, fit)

    def rows_for_a_second_pass(self, ridge: float) -> Table | str | None:
        """As in `Means`, or None if one pass serves this ridge."""
        system, saved = self.equations.system, self.means.saver.factoring
        if system.dtype != np.float64 or not is_too_small(system, ridge) or (ridge and saved and saved.ridge == ridge):
            return None
        if self._is_well_conditioned is None and not self.means.saver.second():
            self._at_zero = self._factoriser.solution(0.0, persist=True, up_the_tree=True)
            least = least_eigenvalue(self._at_zero, system)
            self._is_well_conditioned = least > _WELL_CONDITIONED * system.mean_diagonal
        rows = None if self._is_well_conditioned else self.means.all_rows()
        if ridge or isinstance(rows, Table):
            self._at_zero = None  # which frees its factor
        return rows

    def smaller_fits(self, solution: Solution, sizes: Sequence[int]) -> list[tuple[np.ndarray, np.ndarray]]:
        """As in `Equations`."""
        return self.equations.smaller_fits(solution, sizes) if solution.damping else []

    def move_on(self, **changes: Any) -> None:
        """Change fields of the job that leave the sums as they are, and save it."""
        if changes:
            self.job = replace(self.job, **changes)
        if self.job is not self._saved:
            self.means.saver.save_job(self.job)
            self._saved = self.job

    def cancellation(self) -> np.ndarray:
        """How many times what is left has been subtracted, for each of the sums' sizes."""
        if not self.job.subtracted:
            return np.zeros(2)
        pairs = zip(self.sums.sizes(self.run.encoding, centred=True), self.job.subtracted, strict=True)
        return np.array([lost and (lost / size if size > 0 else np.inf) for size, lost in pairs])

    @property
    def equations(self) -> Equations:
        return self._open()[0]

    @property
    def mean_diagonal(self) -> float:
        """As in `System`."""
        return self.equations.system.mean_diagonal

    @abstractmethod
    def _steps(self, current: Pass, schedule: Schedule) -> Steps:
        """Stream a pass into the tiles."""

    @abstractmethod
    def _new_equations(self) -> Equations:
        """Of the sums as they stand. Rows that are held out must not count."""

    def _after_a_second_pass(self, ridge: float, table: Table, sketched: bool) -> Optimum:
        raise NeedsPrimal(self.job)

    def _first_solution(self, ridge: float) -> Solution:
        """That from which a second pass starts."""
        return self._factoriser.solution(first_damping(self.equations.system, ridge, self._open()[2]), persist=True)

    def _warn_of_one_pass(self, ridge: float, solution: Solution, fit: Fit, needs: str) -> None:
        if ridge < solution.ridge or not solution.settled:
            error = f"{fit.relative_error:.0e}" if fit.relative_error > 1e-7 else "under 1e-07"  # sums show no less
            self.means.console.warn(
                f"Ridge {ridge:g} calls for a second pass, which needs {needs}. One pass acts like a ridge of "
                f"{solution.ridge or solution.damping / 100:.2g}, and leaves a training error of {error} of the "
                "targets' spread."
            )

    def _waiting_passes(self) -> int:
        """How many of the job's last passes wait for its search."""
        return 0

    def _rounding_error(self, solution: Solution, cancellation: float) -> float | None:
        """What float32 products have cost the scores, unless the fit measures that itself."""
        return None

    def _kept_rows(self) -> Iterator[Rectangle]:
        """This rank's part of the state's matrix 'rows'."""
        return iter(())

    @property
    def _factoriser(self) -> Factoriser:
        return self._open()[1]

    def _open(self) -> tuple[Equations, Factoriser, float]:
        """With the cancellation of the trace, which needs the tiles that a lean factoriser clears."""
        if self._opened is None:
            means, cancellation, equations = self.means, self.cancellation()[1], self._new_equations()
            factoriser = Factoriser(means.console, means.saver, self.sums, equations.system, means.lean)
            self._opened = equations, factoriser, cancellation
        return self._opened

    def _close(self) -> None:
        if self._opened:
            self._factoriser.restore()
        self._opened = self._at_zero = None
        if self._is_well_conditioned:  # other rows may spoil that
            self._is_well_conditioned = None

    def _persisting(self, ridge: float, up_the_tree: bool) -> Solution:
        solution = self._factoriser.solution(ridge, True, up_the_tree)
        if solution.ridge != ridge:
            self.means.console.warn(
                f"The factorisation broke down at ridge {ridge:g}, so the ridge was raised to {solution.ridge:g}. "
                "The model records both."
            )
        return solution

    def _checked(self, solution: Solution, fit: Fit) -> Fit:
        """With its rounding error, if the products were in float32."""
        warn, cancellation = self.means.console.warn, self._open()[2]
        if self.equations.system.dtype != np.float64:
            error = self._rounding_error(solution, cancellation) or fit.rounding_error or 0.0
            cause = " Subtractions add to that, and streaming all files again would undo it."
            if error > _MOST_ROUNDING_ERROR:
                warn(
                    f"Ridge {solution.ridge:g} is too small for mixed precision: the scores are about {error:.0e} of "
                    "their spread away from float64's. Raise the ridge, or train with solver.precision: double."
                    + (cause if cancellation > 1 else "")
                )
            return replace(fit, rounding_error=error)
        if fit.rounding_error is not None and fit.rounding_error > _MOST_RESIDUAL:
            warn(
                f"Ridge {solution.ridge:g} is too small for the {self.run.form} form to be exact: a residual of "
                f"{fit.rounding_error:.0e} is left. Raise the ridge, or set solver.form: primal."
            )
        return replace(fit, rounding_error=None)

    def _make_pass(self, current: Pass) -> None:
        console, problem, sums, encoding = self.means.console, self.means.problem, self.sums, self.run.encoding
        before, lost = np.array(sums.sizes(encoding) if current.sign < 0 else ()), self.job.subtracted or 0.0
        total, later = spans.total(current.spans), self.job.passes[1:]
        steps, settle = self._steps(current, Schedule(sums.gram.tiling, sums.gram.grid, sums.team.rank, current.known))

        def note_progress() -> None:
            left, self._saved = settle(), None
            self.job = replace(self.job, passes=(replace(current, spans=left), *later) if left else later)
            if current.sign < 0:
                self.job = replace(self.job, subtracted=tuple((abs(before - sums.sizes(encoding)) + lost).tolist()))

        def save() -> None:
            note_progress()
            self._save()

        label = "Stream" if current.sign > 0 else "Subtract"
        flops = problem.streamed_share * problem.flops_per_item(stop - start for start, stop in current.known)
        with console.phase("stream"), console.meter(label, total, f"{problem.streamed}s", flops) as report:
            for left in self.means.saver.paced(steps, save):
                report(total - left)
            note_progress()

    def _save(self) -> None:
        sums = self.sums
        self.job = self._saved = replace(self.job, side_sums=sums.record())
        matrices = {"gram": sums.gram.placed(), "hidden": self._placed_neurons(), "rows": self._kept_rows()}
        if not len(self.job.side_sums.cross):
            matrices["cross"] = sums.placed_cross()
        is_first_shard = sums.gram.team.root == sums.team.root
        self.means.saver.save_sums(self.job, matrices if is_first_shard else dict.fromkeys(matrices, ()))

    def _placed_neurons(self) -> Iterator[Rectangle]:
        own, origin, height = self.hidden.own, self.hidden.span[0], self.hidden.height
        for start, stop in spans.pieces([(0, len(own))], max(1, 2**20 // height)):
            values = own.part(start, stop).packed(np.empty((height, stop - start)))
            yield slice(0, height), slice(origin + start, origin + stop), values


def shift_of(run: Run, reused: Earlier) -> np.ndarray:
    """That of the reused sums, and NaN for the other neurons."""
    shift = np.full(run.neurons, np.nan)
    for (start, stop), old in reused:
        shift[start:stop] = old.side_sums.shift[: stop - start]
    return shift


def with_fresh_target_shift(run: Run) -> Run:
    """Where no sums of the targets are kept, their shift is free to leave forgotten rows behind."""
    if run.encoding.classes is not None:
        return run
    return replace(run, encoding=replace(run.encoding, target_shift=target_means(run.files)))


def for_outputs(run: Run, old: Run, values: np.ndarray) -> np.ndarray:
    """The `old` run's columns, for the outputs of `run`. A new class gets zeros, and one that has left is dropped."""
    if old.encoding.classes is None or run.encoding.classes is None:
        return values
    codes = class_codes(run.encoding.classes, old.encoding.classes)
    return values[:, codes] * (codes >= 0)


def side_for_outputs(run: Run, old: Run, sums: np.ndarray) -> np.ndarray:
    """Likewise for side sums, whose first column is that of the ones."""
    if old.encoding.classes is None:
        return sums
    return np.column_stack([sums[:, 0], for_outputs(run, old, sums[:, 1:])])
