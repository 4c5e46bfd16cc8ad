"""A ridge for each target: choosing among shared candidates, and solving once for each that is chosen. Collective."""

import math
from collections.abc import Callable, Generator
from dataclasses import replace
from typing import Any

import numpy as np

from elmmpi.forms.solving import SystemSolver
from elmmpi.runs.checkpoints import Checkpointer
from elmmpi.runs.context import Context
from elmmpi.settings.errors import Stopped
from elmmpi.settings.wording import counted
from elmmpi.solver.equations import Fit
from elmmpi.solver.ridge import Solution
from elmmpi.solver.search import search_ridges
from elmmpi.state.records import Run, Search, SolvedTargets
from elmmpi.tuning.choosing import assessed, describe_point, unjudged, warn_if_few
from elmmpi.tuning.judges import Judge
from elmmpi.tuning.trial import Trial


class _Candidates:
    """The points of those that were tried, and each target's scores at its best so far."""

    def __init__(self, context: Context, run: Run, search: Search, judge: Judge) -> None:
        self._context, self._judge, self._fixed = context, judge, run.ridges if search.is_single else None
        self.points: dict[float, dict[str, Any]] = {point["ridge"]: point for point in search.tried}
        self.trial: Trial | None = None
        self._scored_at, self._leverages = np.full(run.encoding.outputs, np.nan), dict[float, np.ndarray]()

    @property
    def chosen(self) -> np.ndarray:
        """(c,). Among equals it is the largest."""
        ridges = sorted(self.points, reverse=True)
        return np.array(
            self._fixed or np.take(ridges, np.argmin([self.points[one]["losses"] for one in ridges], axis=0))
        )

    def attempt(self, ridge: float) -> None:
        trial = self._judge.trial(ridge)
        point = {"ridge": ridge, "losses": trial.losses().tolist()} | trial.point() if trial and len(trial.y) else None
        if not (trial and self._context.team.broadcast(point is not None and point["loss"] < math.inf)):
            return
        self.points.setdefault(ridge, self._context.team.broadcast(point))
        self._scored_at[taken := self.chosen == ridge], self._leverages[ridge] = ridge, trial.leverage
        self.trial = self.trial.with_scores(trial, taken) if self.trial else trial

    def completed(self) -> Trial | None:
        """With the scores of those that were tried before a checkpoint, and the leverage at the median ridge."""
        chosen = self.chosen
        for ridge in np.unique(chosen[chosen != self._scored_at]).tolist():
            self.attempt(ridge)
        is_whole = self.trial and (chosen == self._scored_at).all()
        return replace(self.trial, leverage=self._leverages[_median(chosen)]) if self.trial and is_whole else None


def tune_targets(context: Context, run: Run, search: Search, judge: Judge, remember: Callable[[Search], None]) -> Run:
    """As `tune`. A search for a single ridge keeps the run's own."""
    candidates = _Candidates(context, run, search, judge)
    mean_diagonal = judge.mean_diagonal if search.mean_diagonal is None else search.mean_diagonal

    def losses(ridge: float) -> np.ndarray:
        if ridge not in candidates.points:
            candidates.attempt(ridge)
            remember(replace(search, mean_diagonal=mean_diagonal, tried=tuple(candidates.points.values())))
        point = candidates.points.get(ridge)
        context.console.note(f"Tune     ridge {ridge:<9.3g} {describe_point(point) if point else 'gives no solution'}")
        return np.array(point["losses"]) if point else np.full(run.encoding.outputs, np.inf)

    if search.ridges is None:
        search_ridges(losses, mean_diagonal, context.config.solver.is_mixed)
    elif not search.is_single:
        for ridge in sorted(set(search.ridges), reverse=True):
            losses(ridge)
    if not (candidates.points or search.is_single) or (trial := candidates.completed()) is None:
        return unjudged(context, run, search, mean_diagonal)
    warn_if_few(context, search, trial)
    chosen, listed = candidates.chosen, () if search.is_single else search.ridges
    if listed and (count := int(np.isin(chosen, [min(listed) or np.nan, max(listed)]).sum())):
        context.console.warn(
            f"For {counted(count, 'target')}, the best ridge is at the edge of those tried. List more."
        )
    curve = [{key: point[key] for key in point if key != "losses"} for _, point in sorted(candidates.points.items())]
    return assessed(replace(run, ridge=_median(chosen), ridges=tuple(chosen.tolist())), search, trial, curve)


def solve_targets(
    checkpointer: Checkpointer,
    solver: SystemSolver,
    run: Run,
    cancellation: float,
    finish: Callable[[], tuple[Solution, Fit]],
) -> tuple[Solution, Fit]:
    """`finish` solves at the run's median ridge, whose factor is the one to keep. So it comes last."""
    hidden, team, wanted = solver.form.hidden, solver.form.sums.team, np.array(run.ridges)
    weights = np.zeros((len(hidden.own), len(wanted)), order="F")
    done = SolvedTargets(np.full(len(wanted), np.nan), np.zeros(len(wanted)), np.zeros(len(wanted)))
    if (state := checkpointer.state) and (name := checkpointer.unfinished and checkpointer.unfinished.targets):
        bundle, done = team.on_root(lambda: state.targets(name))
        with team.together():
            weights = bundle.read("weights", hidden.columns, slice(0, len(wanted)))

    def take(ridge: float, solution: Solution, fit: Fit) -> None:
        nonlocal done
        own = wanted == ridge
        weights[:, own], done.bias[own], done.errors[own] = fit.weights[:, own], fit.bias[own], fit.errors[own]
        done.ridges[own] = solution.ridge
        if fit.rounding_error is not None:
            done = replace(done, rounding_error=max(fit.rounding_error, done.rounding_error or 0))

    def steps() -> Generator[None, None, None]:
        for ridge in np.unique(wanted[np.isnan(done.ridges) & (wanted != run.ridge)]).tolist():
            take(ridge, *solver.exactly(ridge, cancellation))
            yield

    def save() -> None:
        own = [(hidden.columns, slice(0, len(wanted)), weights)] * (hidden.team.root == team.root)
        checkpointer.keep_targets(checkpointer.write("targets", {"weights": own}, done))

    try:
        for _ in checkpointer.paced(steps(), save):
            pass
        solution, fit = finish()
    except Stopped:
        save()
        raise
    take(run.ridge, solution, fit)
    return solution, replace(fit, weights=weights, **vars(done))


def _median(ridges: np.ndarray) -> float:
    """One of them."""
    return float(np.sort(ridges)[len(ridges) // 2])
