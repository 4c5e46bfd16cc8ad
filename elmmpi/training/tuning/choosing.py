"""Choosing the ridge with few trials, since each costs a factorisation, and solving for it. Collective."""

import math
from collections.abc import Callable, Generator, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from elmmpi.base import spans
from elmmpi.base.errors import Stopped
from elmmpi.base.wording import counted
from elmmpi.model.calibration import Calibration
from elmmpi.model.record import Point
from elmmpi.parallel.pacing import stop_if_asked
from elmmpi.solvers.job import Run, Search, Tuning
from elmmpi.solvers.solver import Optimum, Solver
from elmmpi.training.context import Context
from elmmpi.training.planning.layout import MOST_ROWS_TO_CROSS_VALIDATE
from elmmpi.training.state.checkpoints import Checkpointer
from elmmpi.training.state.folder import SolvedTargets
from elmmpi.training.tuning.judges import Judge, Trial
from elmmpi.training.tuning.squares import SquaresJudge

# Positions are decades above the mean diagonal of the centred G.
_START, _STEP = (-2.75, -1.25, -4.25), 1.5
_LOWEST, _LOWEST_IN_FLOAT32, _HIGHEST = -10.25, -5.75, 3.25
_WORTH_A_STEP = 1e-3
_BEYOND, _STEEP = (-13.25, -16.25, -19.25, -22.25, -math.inf), 0.5
"""Those that need a second pass, and the factor by which a loss must have fallen in the last step before them."""
_FREE_OF_NOISE, _NEARLY_FREE_OF_NOISE, _CLEARLY_WORSE = 1e-7, 1e-3, 30.0
"""Two losses, and a factor on one."""

_FEW_ROWS = 30


def search_ridge(loss: Callable[[float], float], mean_diagonal: float, mixed: bool = False) -> bool:
    """Call `loss` on four to ten ridges, of which the best is near its minimum. False if that lies beyond the range.

    It walks downhill until the best trial has a worse one on each side, and then refines once or twice.
    """
    losses: dict[float, float] = {}

    def trial(position: float) -> None:
        losses[position] = loss(_ridge_at(position, mean_diagonal))

    for position in _START:
        trial(position)
    while (best := min(losses, key=losses.__getitem__)) in (min(losses), max(losses)):
        onward = -_STEP if best == min(losses) else _STEP
        if losses[best] >= (1 - _WORTH_A_STEP) * losses[best - onward] and math.isfinite(losses[best]):
            return True  # flat from here on
        if not math.isfinite(losses[best]):
            best, onward = max(losses), _STEP
        if not (_LOWEST_IN_FLOAT32 if mixed else _LOWEST) <= best + onward <= _HIGHEST:
            return False
        trial(best + onward)
    for least_gap in (0.5, 0.2):
        if (vertex := _between(losses, least_gap)) is not None:
            trial(vertex)
    return True


def _between(losses: dict[float, float], least_gap: float) -> float | None:
    """The vertex of the parabola through the best trial and its neighbours, but no nearer to it than the gap."""
    positions = sorted(losses)
    middle = positions.index(min(losses, key=losses.__getitem__))
    left, best, right = positions[middle - 1 : middle + 2]
    heights = np.log([max(losses[position], 1e-300) for position in (left, best, right)])
    vertex = best + least_gap
    if np.isfinite(heights).all() and (curve := np.polyfit([left, best, right], heights, 2))[0] > 0:
        vertex = -curve[1] / (2 * curve[0])
        if right - left < 2 * _STEP and heights[1] - np.polyval(curve, vertex) < _WORTH_A_STEP:
            return None
    position = best + math.copysign(max(abs(vertex - best), least_gap), vertex - best)
    return float(position) if left + 0.1 < position < right - 0.1 else None


def search_ridges(losses: Callable[[float], np.ndarray], mean_diagonal: float, mixed: bool = False) -> None:
    """Call `losses`, which gives one for each target, a decade further each way while some target still gains."""
    found: dict[float, np.ndarray] = {}

    def trial(position: float) -> None:
        found[position] = losses(_ridge_at(position, mean_diagonal))

    for position in (_START[0], _START[0] + 1, _START[0] - 1):
        trial(position)
    for step, end in ((1, max), (-1, min)):
        while (_LOWEST_IN_FLOAT32 if mixed else _LOWEST) <= (edge := end(found)) + step <= _HIGHEST:
            others = np.min([found[position] for position in found if position != edge], axis=0)
            if not (found[edge] < (1 - _WORTH_A_STEP) * others).any() and (step < 0 or np.isfinite(others).any()):
                break
            trial(edge + step)


def falls_steeply(losses: dict[float, np.ndarray], mean_diagonal: float, factor: float) -> bool:
    """Whether some target's loss does so at the lowest ridge that one pass bears. Noise would have flattened it."""
    lowest, *others = sorted(losses)
    if not others or lowest > _ridge_at(_LOWEST + 1, mean_diagonal):
        return False
    steep = factor ** (math.log10(others[0] / lowest) / _STEP) * losses[others[0]]
    return bool((losses[lowest] < np.maximum(steep, _FREE_OF_NOISE)).any())


def search_on(losses: Callable[[float], np.ndarray], best: np.ndarray, ridges: Iterable[float]) -> None:
    """Until all targets clearly lose. Without noise, a loss falls in stairs, on which few rows find false minima."""
    for ridge in ridges:
        if not ((found := losses(ridge)) < _CLEARLY_WORSE * best).any():
            return
        best = np.minimum(best, found)


def _ridge_at(position: float, mean_diagonal: float) -> float:
    return float(f"{(mean_diagonal or 1.0) * 10**position:.3g}")


class _Candidates:
    """The points of the ridges that were tried, and each output's scores at its best so far.

    Where all outputs share a ridge, they have one column of losses between them.
    """

    def __init__(self, context: Context, run: Run, search: Search, judge: Judge | SquaresJudge) -> None:
        self._team, self._judge, self._outputs = context.team, judge, run.encoding.outputs
        self._fixed = run.ridges if search.is_single else None
        self.is_per_target = bool(self._fixed) if search.is_single else run.is_per_target
        self.points: dict[float, dict[str, Any]] = {point["ridge"]: point for point in search.tried}
        self._trial: Trial | None = None
        self._scored_at, self._leverages = np.full(self._outputs, np.nan), dict[float, np.ndarray]()

    def losses(self, ridge: float) -> np.ndarray:
        point = self.points.get(ridge, {"loss": math.inf})
        return np.broadcast_to(point.get("losses", point["loss"]), self._outputs if self.is_per_target else 1)

    @property
    def best(self) -> np.ndarray:
        return np.min(list(map(self.losses, self.points)), axis=0)

    @property
    def chosen(self) -> np.ndarray:
        """(c,). Among equals, a shared ridge is the first that was tried, and a target's own is the largest."""
        if self._fixed:
            return np.array(self._fixed)
        ridges = sorted(self.points, reverse=True) if self.is_per_target else list(self.points)
        return np.broadcast_to(np.take(ridges, np.argmin(list(map(self.losses, ridges)), axis=0)), self._outputs)

    def attempt(self, ridge: float) -> None:
        trial, point = self._judge.trial(ridge), None
        if trial and len(trial.y):
            point = {
                "ridge": ridge,
                **({"losses": trial.losses().tolist()} if self.is_per_target else {}),
            } | trial.point()
        point = self._team.broadcast(point if point and point["loss"] < math.inf else None)
        if trial and point:
            self.points.setdefault(ridge, point)
            taken = self.chosen == ridge
            self._scored_at[taken], self._leverages[ridge] = ridge, trial.leverage
            self._trial = self._trial.with_scores(trial, taken) if self._trial and not taken.all() else trial

    def completed(self) -> Trial | None:
        """With the scores of those that were tried before a checkpoint, and the leverage at the median ridge."""
        if not (self.points or self._fixed):
            return None
        chosen = self.chosen
        for ridge in np.unique(chosen[chosen != self._scored_at]).tolist():
            self.attempt(ridge)
        is_whole = self._trial and (chosen == self._scored_at).all()
        return replace(self._trial, leverage=self._leverages[_median(chosen)]) if self._trial and is_whole else None


def choose_ridge(context: Context, solver: Solver, search: Search, judge: Judge | SquaresJudge) -> Run:
    """The solver's run with its ridge or ridges chosen, and calibrated. Each trial is saved."""
    run, candidates = solver.run, _Candidates(context, solver.run, search, judge)
    mean_diagonal = judge.mean_diagonal if search.mean_diagonal is None else search.mean_diagonal

    def losses(ridge: float) -> np.ndarray:
        if ridge not in candidates.points:
            candidates.attempt(ridge)
            solver.move_on(search=replace(search, mean_diagonal=mean_diagonal, tried=tuple(candidates.points.values())))
            stop_if_asked(context.team)
        point = candidates.points.get(ridge)
        if not search.is_single:
            context.console.note(
                f"Tune     ridge {ridge:<9.3g} {describe_point(point) if point else 'gives no solution'}"
            )
        return candidates.losses(ridge)

    is_inside, is_mixed = True, context.config.solver.is_mixed
    if search.ridges is not None:
        for ridge in sorted(set(search.ridges), reverse=True):
            losses(ridge)
    elif candidates.is_per_target:
        search_ridges(losses, mean_diagonal, is_mixed)
    else:
        is_inside = search_ridge(lambda ridge: float(losses(ridge)[0]), mean_diagonal, is_mixed)
    needs, at = None, partial(_ridge_at, mean_diagonal=mean_diagonal)
    if search.ridges is None and candidates.points and run.encoding.classes is None:
        is_exact = run.encoding.balance or candidates.best.min() < _NEARLY_FREE_OF_NOISE
        is_equation = bool(context.config.data.train.operator)
        if is_equation or (run.rows <= MOST_ROWS_TO_CROSS_VALIDATE and is_exact and not is_mixed):
            search_on(losses, candidates.best, map(at, np.arange(_START[-1] - _STEP, _LOWEST - 1, -_STEP).tolist()))
        tried = {ridge: candidates.losses(ridge) for ridge in candidates.points if ridge > at(_LOWEST - 1)}
        if falls_steeply(tried, mean_diagonal, 1 - _WORTH_A_STEP if is_equation else _STEEP):
            if isinstance(rows := solver.means.all_rows(), str):
                needs = rows
            else:
                search_on(losses, candidates.best, map(at, _BEYOND))
                is_inside = True
    if (trial := candidates.completed()) is None:
        return unjudged(context, run, search, mean_diagonal)

    chosen = candidates.chosen
    run = replace(run, ridge=_median(chosen), ridges=tuple(chosen.tolist()) if candidates.is_per_target else None)
    if not search.is_single:
        _warn_of_the_choice(context, run, search, len(trial.y), is_inside, run.ridge > mean_diagonal, needs)
    curve = [{key: point[key] for key in point if key != "losses"} for _, point in sorted(candidates.points.items())]
    return assessed(run, search, judge.with_sizes(run.ridge, trial), curve)


def unjudged(context: Context, run: Run, search: Search, mean_diagonal: float) -> Run:
    """For a search in which no trial gave scores."""
    ridge = max(search.ridges) if search.ridges else 1e-2 * mean_diagonal or 1.0
    if search.is_single:
        return replace(run, ridge=ridge, tuning=None)
    context.console.warn(f"No ridge could be judged on the {search.source} rows, so it is {ridge:g}.")
    return replace(run, ridge=ridge, ridges=None, tuning=None)


def _warn_of_the_choice(
    context: Context, run: Run, search: Search, rows: int, is_inside: bool, is_large: bool, needs: str | None
) -> None:
    warn, edges = context.console.warn, [min(search.ridges) or np.nan, max(search.ridges)] if search.ridges else []
    if rows < _FEW_ROWS:
        warn(f"Only {rows} {search.source} rows judge the ridge, so the choice is a rough one.")
    count = int(np.isin(run.ridges or run.ridge, edges).sum())
    if run.ridges and count:
        warn(f"For {counted(count, 'target')}, the best ridge is at the edge of those tried. List more.")
    elif count or needs or not is_inside:
        remedy = f"A smaller one needs {needs}" if needs else _at_the_edge(context, search, is_large)
        warn(f"The best ridge, {run.ridge:g}, is at the edge of those tried. {remedy}.")


def _at_the_edge(context: Context, search: Search, is_large: bool) -> str:
    if search.ridges:
        return "List more, or use ridge: auto"
    if is_large:
        return "The network predicts those rows hardly better than their mean does"
    if context.config.solver.is_mixed:
        return "A smaller one needs solver.precision: double"
    return "The targets seem to be free of noise or too rough for this network.gain, or those rows recur in training"


def assessed(run: Run, search: Search, trial: Trial, ridge_curve: list[Point]) -> Run:
    """The run with the calibration and the size curve of a trial at its ridge."""
    if not len(trial.y):
        return run
    keeps_its_choice = search.is_single and not isinstance(run.ridge_setting, float)
    earlier = run.tuning.ridge_curve if run.tuning and keeps_its_choice else []
    are_many = search.source == "held-out" and not search.kept_apart and 5 * spans.total(search.rows) > run.rows
    calibration = trial.calibration(are_many) if search.calibrates else Calibration()
    trial = replace(trial, fitted_windows=None)  # the smaller networks have none
    tuning = Tuning(
        search.source,
        len(trial.y),
        search.rows,
        calibration,
        [{"neurons": size} | trial.point(which) for which, size in enumerate(trial.sizes)],
        earlier if search.is_single else ridge_curve,
        stale=("ridge_curve",) if earlier else (),
        validation=search.validation,
        kept_apart=search.kept_apart,
        forecast=(forecast := trial.forecast(calibration)) and dict(forecast),
    )
    return replace(run, tuning=tuning, tuned_neurons=run.tuned_neurons if search.is_single else run.neurons)


def describe_point(point: Point) -> str:
    figure = f"error {point['error']:.2%}" if "error" in point else f"RMSE {point['rmse']:.5g}"
    return f"{figure}, loss {point['loss']:.5g}"


def solve_for_each_target(checkpointer: Checkpointer, solver: Solver) -> Optimum:
    """Once for each ridge that was chosen. The median comes last, since its factor is the one to keep."""
    run, hidden, team, wanted = solver.run, solver.hidden, solver.sums.team, np.array(solver.run.ridges)
    weights = np.zeros((len(hidden.own), len(wanted)), order="F")
    done = SolvedTargets(np.full(len(wanted), np.nan), np.zeros(len(wanted)), np.zeros(len(wanted)))
    state, name = checkpointer.state, checkpointer.unfinished and checkpointer.unfinished.targets
    if state and name:
        bundle, done = team.on_root(lambda: state.targets(name))
        with team.together():
            weights = bundle.read("weights", hidden.columns, slice(0, len(wanted)))

    def take(ridge: float, optimum: Optimum) -> None:
        nonlocal done
        own, solution, fit = wanted == ridge, optimum.solution, optimum.fit
        weights[:, own], done.bias[own], done.errors[own] = fit.weights[:, own], fit.bias[own], fit.errors[own]
        done.ridges[own] = solution.ridge
        if fit.rounding_error is not None:
            done = replace(done, rounding_error=max(fit.rounding_error, done.rounding_error or 0))

    def steps() -> Generator[None, None, None]:
        for ridge in np.unique(wanted[np.isnan(done.ridges) & (wanted != run.ridge)])[::-1].tolist():
            take(ridge, solver.solve(ridge, is_last=False))
            yield

    def save() -> None:
        own = [(hidden.columns, slice(0, len(wanted)), weights)] if hidden.team.root == team.root else []
        checkpointer.keep_targets(checkpointer.write("targets", {"weights": own}, done))

    try:
        for _ in checkpointer.paced(steps(), save):
            pass
        last = solver.solve(run.ridge)
    except Stopped:
        save()
        raise
    take(run.ridge, last)
    return Optimum(last.solution, replace(last.fit, weights=weights, **vars(done)))


def _median(ridges: np.ndarray) -> float:
    """One of them."""
    return float(np.sort(ridges)[len(ridges) // 2])
