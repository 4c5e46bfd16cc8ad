"""Choosing the ridge, and making the calibration and the curves, from rows that the weights have not seen."""

import math
from collections.abc import Callable
from dataclasses import replace

from elmmpi.network.record import Point
from elmmpi.runs.context import Context
from elmmpi.solver.search import search_ridge
from elmmpi.state.records import Run, Search, Tuning
from elmmpi.tuning.judges import Judge
from elmmpi.tuning.trial import Trial

_FEW_ROWS = 30


def tune(
    context: Context,
    run: Run,
    search: Search,
    judge: Judge,
    remember: Callable[[Search], None],
) -> Run:
    """The run with its ridge chosen. It is to `remember` the search after each trial. Collective."""
    console, curve = context.console, list(search.tried)
    mean_diagonal = judge.mean_diagonal if search.mean_diagonal is None else search.mean_diagonal
    best: tuple[float, float, Trial | None] = (math.inf, math.inf, None)

    def loss(ridge: float) -> float:
        nonlocal best
        point, trial = next((point for point in curve if point["ridge"] == ridge), None), None
        if point is None:
            trial = judge.trial(ridge)
            found = {"ridge": ridge} | trial.point() if trial and len(trial.y) else None
            if point := context.team.broadcast(found if found and found["loss"] < math.inf else None):
                curve.append(point)
                remember(replace(search, mean_diagonal=mean_diagonal, tried=tuple(curve)))
        if point:
            best = min(best, (point["loss"], ridge, trial), key=lambda entry: entry[0])
        if not search.is_single:
            console.note(f"Tune     ridge {ridge:<9.3g} {describe_point(point) if point else 'gives no solution'}")
        return point["loss"] if point else math.inf

    if search.ridges is None:
        inside = search_ridge(loss, mean_diagonal, context.config.solver.is_mixed)
    else:
        for ridge in sorted(set(search.ridges), reverse=True):
            loss(ridge)
        inside = search.is_single or min(search.ridges) < best[1] < max(search.ridges) or best[1] == 0
    _, ridge, trial = best
    if curve and trial is None:  # the best was tried before a checkpoint, and its scores are gone
        trial = judge.trial(ridge)
    if trial is None:
        return unjudged(context, run, search, mean_diagonal)
    warn_if_few(context, search, trial)
    if not inside:
        meaning = _at_the_edge(context, search, ridge > mean_diagonal)
        console.warn(f"The best ridge, {ridge:g}, is at the edge of those tried. {meaning}.")
    curve.sort(key=lambda point: point["ridge"])
    return assessed(replace(run, ridge=ridge), search, judge.with_sizes(ridge, trial), curve)


def unjudged(context: Context, run: Run, search: Search, mean_diagonal: float) -> Run:
    """For a search in which no trial gave scores."""
    ridge = max(search.ridges) if search.ridges else 1e-2 * mean_diagonal or 1.0
    if search.is_single:
        return replace(run, ridge=ridge, tuning=None)
    context.console.warn(f"No ridge could be judged on the {search.source} rows, so it is {ridge:g}.")
    return replace(run, ridge=ridge, ridges=None, tuning=None)


def warn_if_few(context: Context, search: Search, trial: Trial) -> None:
    if len(trial.y) < _FEW_ROWS and not search.is_single:
        context.console.warn(f"Only {len(trial.y)} {search.source} rows judge the ridge, so the choice is a rough one.")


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
    tuning = Tuning(
        search.source,
        len(trial.y),
        search.rows,
        trial.calibration(),
        [{"neurons": size} | trial.point(which) for which, size in enumerate(trial.sizes)],
        earlier if search.is_single else ridge_curve,
        stale=("ridge_curve",) if earlier else (),
        validation=search.validation,
        kept_apart=search.kept_apart,
    )
    return replace(run, tuning=tuning, tuned_neurons=run.tuned_neurons if search.is_single else run.neurons)


def describe_point(point: Point) -> str:
    figure = f"error {point['error']:.2%}" if "error" in point else f"RMSE {point['rmse']:.5g}"
    return f"{figure}, loss {point['loss']:.5g}"
