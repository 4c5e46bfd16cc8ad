"""Choosing the ridge, and making the calibration and the curves, from rows that the weights have not seen."""

import math
from dataclasses import replace
from typing import Any

from elmmpi.data.holdout import most_scored_rows, spread_blocks
from elmmpi.data.table import Table
from elmmpi.network.uncertainty import Calibration
from elmmpi.parallel import spans
from elmmpi.parallel.layout import MOST_ROWS_TO_CROSS_VALIDATE
from elmmpi.parallel.spans import Spans
from elmmpi.settings.errors import InputError
from elmmpi.settings.schema import Config
from elmmpi.solver.search import search_ridge
from elmmpi.state.records import Job, Pass, Run, Search, Tuning
from elmmpi.workflows.judges import CrossValidator, Examiner, Trial
from elmmpi.workflows.session import Session
from elmmpi.workflows.sizing import holds_out

_MOST_VALUES_TO_CROSS_VALIDATE = 2**24


def plan_search(config: Config, run: Run, choose: bool, hold_out: bool, at_hand: Spans) -> Search | None:
    """What to judge by, or None for nothing.

    With `choose` the config's ridges are tried, and otherwise only the run's. Training rows are used only with
    `hold_out`, and only those `at_hand`.
    """
    setting = config.solver.ridge
    ridges = (
        (None if setting == "auto" else setting if isinstance(setting, tuple) else (setting,))
        if choose
        else (run.ridge,)
    )
    if config.data.validation:
        return Search("validation", [], ridges) if choose or config.solver.calibrate is not False else None
    if not hold_out:
        return None
    if not at_hand:
        raise InputError(
            "Tuning needs some training rows to hold out, but no file is at hand. List one, or give data.validation."
        )
    few = run.rows <= min(MOST_ROWS_TO_CROSS_VALIDATE, _MOST_VALUES_TO_CROSS_VALIDATE // run.encoding.inputs)
    if few and spans.total(at_hand) == run.rows:
        return Search("cross-validation", at_hand, ridges)
    return Search(
        "held-out", spread_blocks(at_hand, min(run.rows // 10, most_scored_rows(run.encoding.outputs))), ridges
    )


def first_search(config: Config, run: Run) -> Search | None:
    size = run.neurons if run.form == "primal" else run.rows
    return plan_search(
        config, run, not isinstance(config.solver.ridge, float), holds_out(config, size), [(0, run.rows)]
    )


def with_search(job: Job, search: Search | None) -> Job:
    """The job, with the held-out rows kept out of the sums until its last pass. The dual form just masks them."""
    if not (search and search.adds_back(job.run)):
        return replace(job, search=search)
    passes, in_sums = [], search.rows
    for one in job.passes:
        if one.sign > 0 and not one.known:
            one, in_sums = replace(one, spans=spans.without(one.spans, search.rows)), spans.without(in_sums, one.spans)
        passes.append(one)
    passes += [Pass(in_sums, sign=-1), Pass(search.rows)]
    return replace(job, passes=tuple(one for one in passes if one.spans), search=search)


def validation_rows(table: Table, outputs: int) -> Spans:
    return spread_blocks([(0, table.rows)], most_scored_rows(outputs))


def tune(session: Session, run: Run, search: Search, judge: Examiner | CrossValidator) -> Run:
    """The run with its ridge chosen. Collective."""
    console, curve = session.console, []
    best: tuple[float, float, Trial | None] = (math.inf, math.inf, None)

    def loss(ridge: float) -> float:
        nonlocal best
        trial = judge.trial(ridge)
        found = session.team.broadcast(trial.loss() if trial else math.inf)
        if trial and found < math.inf:
            curve.append({"ridge": ridge} | trial.point())
            best = min(best, (found, ridge, trial), key=lambda entry: entry[0])
        if not search.is_single:
            console.note(
                f"Tune     ridge {ridge:<9.3g} {describe_point(curve[-1]) if found < math.inf else 'gives no solution'}"
            )
        return found

    if search.ridges is None:
        inside = search_ridge(loss, judge.spread, session.config.solver.precision == "mixed")
    else:
        for ridge in sorted(set(search.ridges), reverse=True):
            loss(ridge)
        inside = search.is_single or min(search.ridges) < best[1] < max(search.ridges) or best[1] == 0
    _, ridge, trial = best
    if trial is None:
        ridge = max(search.ridges) if search.ridges else 1.0
        if not search.is_single:
            console.warn(f"No ridge could be judged on the {search.source} rows, so it is {ridge:g}.")
        return replace(run, ridge=ridge, tuning=None)
    if not inside:
        remedy = (
            "List more, or use ridge: auto"
            if search.ridges
            else "A small one asks for precision: double or more neurons"
        )
        console.warn(f"The best ridge, {ridge:g}, is at the edge of those tried. {remedy}.")
    return assessed(
        replace(run, ridge=ridge),
        search,
        judge.with_sizes(ridge, trial),
        sorted(curve, key=lambda point: point["ridge"]),
    )


def assessed(run: Run, search: Search, trial: Trial, ridge_curve: list[dict[str, Any]]) -> Run:
    """The run with the calibration and the size curve of a trial at its ridge."""
    if not len(trial.y):
        return run
    earlier = run.tuning.ridge_curve if run.tuning and search.is_single else []
    tuning = Tuning(
        search.source,
        len(trial.y),
        search.rows,
        Calibration.fitted(run.encoding, trial.scores[:, -1], trial.y, trial.weight),
        [{"neurons": size} | trial.point(which) for which, size in enumerate(trial.sizes)],
        earlier if search.is_single else ridge_curve,
        stale=("ridge_curve",) * bool(earlier),
    )
    return replace(run, tuning=tuning)


def describe_point(point: dict[str, Any]) -> str:
    figure = f"error {point['error']:.2%}" if "error" in point else f"RMSE {point['rmse']:.5g}"
    return f"{figure}, loss {point['loss']:.5g}"
