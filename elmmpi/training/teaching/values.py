"""The pilots for rows of plain values, which choose the input steps and a design. Collective."""

from dataclasses import replace
from functools import partial

import numpy as np

from elmmpi.base import spans
from elmmpi.base.wording import joined
from elmmpi.data.summaries import Sample
from elmmpi.data.table import Rows
from elmmpi.model.feed import TargetView
from elmmpi.model.neurons import line_pilot, rule_pilot
from elmmpi.model.neurons.designs import Design, among_the_first_third, is_taught
from elmmpi.model.neurons.groups import GroupSettings
from elmmpi.model.neurons.pilot import PilotRows, PilotSums, guessed
from elmmpi.model.neurons.pilot_search import MOST_THREADS, Effort, PilotSearch
from elmmpi.model.record import Pilots, describe_pilots
from elmmpi.model.steps.input_steps import InputSteps
from elmmpi.model.steps.scaling import Scaling
from elmmpi.parallel.resources import single_threaded_workers
from elmmpi.parallel.team import Team
from elmmpi.solvers.job import Run
from elmmpi.training.config.schema import Data
from elmmpi.training.context import Context
from elmmpi.training.tuning.judges import left_out_scores

_LEAST_ROWS, _MOST_ROWS_TO_LEAVE_OUT = 20, 500
MOST_OUTPUTS = 32
_TELLING_MARGIN = 3.0
_ROWS_AT_ONCE = 512
Choices = dict[str, tuple[InputSteps, str]]
"""Input steps, each with the name of its scale. The first are the run's."""


def learnt_from_values(
    context: Context, run: Run, settings: GroupSettings, sample: Sample, choices: Choices
) -> tuple[Run, Design]:
    team, weight = context.team, run.encoding.weights(Rows(sample.x, sample.y, sample.total_weights))
    sample, weight, is_open = sample[weight > 0], weight[weight > 0], settings.activation == "auto"
    problems, has_lines = _problems(context, run, sample, weight, choices), is_open and bool(run.encoding.context_width)
    linear = team.on_root(partial(line_pilot.linear_map, problems["usual"])) if has_lines and problems else None
    searched = problems if linear is None else {"usual": line_pilot.beyond(problems["usual"], linear)}
    with single_threaded_workers(min(context.resources.threads, MOST_THREADS)) as pool:
        search = PilotSearch(team, pool.map, searched, settings)
        best = search.best(Effort(len(sample), run.kept_rows).is_thorough) if problems else None
    if best is None:
        lines = line_pilot.unjudged(run.encoding.steps.width) if has_lines else None
        return _with_better_steps(context, run, sample, weight, choices), replace(
            plain_design(context, settings), lines=lines
        )

    (candidate, outcome), (plain, usual) = best, search.fitted[0]
    problem, (steps, scale), design = problems[candidate.steps], choices[candidate.steps], candidate.design
    squares = search.gradients(candidate, outcome).diagonal if linear is None else np.square(linear).sum(axis=1)
    if linear is not None and (window := run.encoding.window):
        overlap = window.overlap(run.kept_rows // window.lanes)
        design, outcome = team.on_root(partial(line_pilot.with_lines, problem, design, linear, overlap))
        usual = team.on_root(lambda: PilotSums(problem, problem.drawn(plain.design)).outcome() or guessed(problem))
    elif is_open and steps.keep_columns and problem.fitted_rows >= rule_pilot.LEAST_ROWS:
        design, outcome = team.on_root(partial(rule_pilot.with_rules, problem, design, outcome))
    shares, is_telling = (
        squares * problem.variances,
        steps.keep_columns and outcome.beats(guessed(problem), _TELLING_MARGIN),
    )
    record = Pilots(
        count=len(search.fitted),
        rows=len(sample),
        choice=joined(", ", f"{design}", f"scale {scale}", steps.geometry and "convolved"),
        loss=outcome.loss,
        usual_loss=usual.loss,
        importance=np.bincount(steps.sources, shares / (shares.sum() or 1)).tolist() if is_telling else None,
    )
    context.console.note(f"Pilots   {describe_pilots(record, run.row_info.inputs)}")
    # The root's, since each rank has scaled the metric with its own processor's rounding.
    design = team.broadcast(design)
    return replace(run, encoding=replace(run.encoding, steps=steps), scale=scale, pilots=dict(record)), design


def _problems(context: Context, run: Run, sample: Sample, weight: np.ndarray, choices: Choices) -> dict[str, PilotRows]:
    """One for each choice of steps, or none if the rows can teach nothing."""
    is_fitted = _to_fit(context.config.data, sample)
    fitted, judged = np.flatnonzero(is_fitted), np.flatnonzero(~is_fitted)
    if (
        run.encoding.has_one_class
        or min(len(np.unique(sample.hashes[part, 0])) for part in (fitted, judged)) < _LEAST_ROWS
    ):
        return {}
    sample, weight = sample[order := np.concatenate([fitted, judged])], weight[order] / weight.max()
    view, neurons = TargetView.of(run.encoding, sample, weight, MOST_OUTPUTS), Effort(len(order), run.kept_rows).neurons
    y, keys, problems = view(sample.y).astype(np.float32), sample.groups if context.config.data.is_grouped else None, {}
    groups = None if keys is None else np.unique(keys[len(fitted) :], return_inverse=True)[1]
    for name, (steps, _) in choices.items():
        z = sample_z(context.team, steps := rounded(steps), sample)
        summary = replace(run, encoding=replace(run.encoding, steps=steps)).summary
        problems[name] = PilotRows(summary, z, y, weight, view.has_classes, neurons, len(fitted), groups)
    return problems


def _with_better_steps(context: Context, run: Run, sample: Sample, weight: np.ndarray, choices: Choices) -> Run:
    """Rows that are too few for pilots can still tell whether to convolve, if each is left out in turn."""
    distinct, blocks = np.unique(sample.hashes[:, 0], return_inverse=True)
    if "convolved" not in choices or len(distinct) < 3 or len(sample) > _MOST_ROWS_TO_LEAVE_OUT:
        return run
    y = TargetView.of(run.encoding, sample, weight, MOST_OUTPUTS)(sample.y)

    def loss(name: str) -> float:
        z = rounded(choices[name][0]).apply(sample.x)
        z = (z - z.mean(axis=0)) * np.sqrt(weight / weight.sum() / (z.var(axis=0).sum() or 1))[:, None]
        scores = (left_out_scores(z @ z.T, y, weight, ridge, True, blocks)[0] for ridge in 10.0 ** np.arange(-5, 1))
        return min(float(weight @ np.square(one - y).sum(axis=1)) for one in scores)

    steps, scale = choices[context.team.on_root(lambda: min(("usual", "convolved"), key=loss))]
    return replace(run, encoding=replace(run.encoding, steps=steps), scale=scale)


def plain_design(context: Context, settings: GroupSettings) -> Design:
    context.console.note("Pilots   have too few distinct rows to learn from, so the layer is a plain one")
    return Design(
        settings.activation.replace("auto", "tanh"), "normal", 1.0 if settings.gain == "auto" else settings.gain
    )


def _to_fit(data: Data, sample: Sample) -> np.ndarray:
    """Two thirds of the sample. The others judge the pilots."""
    if data.is_grouped and sample.groups is not None:
        return ~_judging_groups(np.unique(sample.groups, return_inverse=True)[1], sample.y)
    if data.hold_out == "last" and sample.places is not None:
        return ~among_the_first_third(np.argsort(np.argsort(-sample.places)))
    return is_taught(sample.hashes[:, 0], 2**64 - 1)


def _judging_groups(groups: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Flags of their rows: a third of the groups of each class, where a group counts for its rarest.

    Without a rare class among the judges, the pilot that learns nothing would win.
    """
    rarity = np.zeros(groups.max() + 1)
    if y.ndim == 1:
        _, classes, counts = np.unique(y, return_inverse=True, return_counts=True)
        np.maximum.at(rarity, groups, np.argsort(np.argsort(-counts, kind="stable"))[classes])
    judges = np.zeros(len(rarity), bool)
    for own in (np.flatnonzero(rarity == level) for level in np.unique(rarity)):
        judges[own] = among_the_first_third(np.arange(len(own))) & (len(own) > 1)
    return (judges if judges.any() else among_the_first_third(np.arange(len(judges))))[groups]


def rounded(steps: InputSteps) -> InputSteps:
    """The last digits of a scaling depend on the ranks, and the pilots must not."""
    scale = rounded_sizes(steps.scaling.scale)
    return InputSteps((*steps.earlier, Scaling(np.round(steps.scaling.offset / scale * 2**10) / 2**10 * scale, scale)))


def rounded_sizes(sizes: np.ndarray) -> np.ndarray:
    fraction, exponent = np.frexp(sizes)
    return np.ldexp(np.round(fraction * 2**12), exponent - 12)


@np.errstate(over="ignore")
def sample_z(team: Team, steps: InputSteps, sample: Sample) -> np.ndarray:
    """The ranks share the rows, in pieces that do not depend on their number."""
    z = np.zeros((len(sample), steps.width), np.float32)
    for start, stop in list(spans.pieces([(0, len(z))], _ROWS_AT_ONCE))[team.rank - team.root :: team.size]:
        z[start:stop] = steps.apply(sample.x[start:stop])
    return team.sum(z)
