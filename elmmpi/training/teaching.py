"""What the groups of neurons learn from a sample of the rows: their designs and their rules. Collective."""

from dataclasses import replace
from functools import partial

import numpy as np

from elmmpi.base import spans
from elmmpi.base.errors import InputError
from elmmpi.base.wording import joined, listing
from elmmpi.data.derivatives import are_rare, terms_of
from elmmpi.data.summaries import Sample, spaced
from elmmpi.data.table import Rows
from elmmpi.linalg.backends.cpu import PLAIN
from elmmpi.model.activations import RULE, rescaled_rules
from elmmpi.model.feed import TargetView
from elmmpi.model.neurons import line_pilot, rule_pilot
from elmmpi.model.neurons.boosting import boosted_rules
from elmmpi.model.neurons.designs import Design, among_the_first_third, is_taught
from elmmpi.model.neurons.groups import Group, GroupSettings, draw
from elmmpi.model.neurons.pilot import PilotRows, PilotSums, guessed
from elmmpi.model.neurons.pilot_search import MOST_THREADS, Effort, PilotSearch
from elmmpi.model.neurons.slope_pilot import FOLDS, MOST_ROWS, NEURONS, SlopePilot, SlopeRows, SlopeSearch
from elmmpi.model.record import Pilots, describe_pilots
from elmmpi.model.slopes import Balance
from elmmpi.model.steps.input_steps import InputSteps
from elmmpi.model.steps.scaling import Scaling
from elmmpi.parallel.resources import blas_threads, single_threaded_workers
from elmmpi.parallel.team import Team
from elmmpi.solvers.job import Run
from elmmpi.training.config.schema import Data
from elmmpi.training.context import Context
from elmmpi.training.tuning.judges import left_out_scores

_LEAST_ROWS, _MOST_ROWS_TO_LEAVE_OUT = 20, 500
_MOST_OUTPUTS, _MOST_TARGETS_WITH_SLOPES = 32, 8
_TELLING_MARGIN = 3.0
_ROWS_AT_ONCE = 512
_RULES_FOR_ALL = 2000
"""Where all neurons are rules, so many are boosted."""
Choices = dict[str, tuple[InputSteps, str]]
"""Input steps, each with the name of its scale. The first are the run's."""


def taught(context: Context, run: Run, sample: Sample, choices: Choices | None = None) -> Run:
    """With all that its neurons are drawn from, out of those sampled rows that it has not spared.

    The first group with `init: auto` takes one of the `choices`, if there are any.
    """
    kept, sample = sample.start.without(run.untaught), sample.without(run.untaught)
    for index, group in enumerate(run.groups):
        if not lacks_a_design(group):
            continue
        alike = (
            one.learnt for one in run.groups if one.learnt and not lacks_a_design(one) and _kind(one) == _kind(group)
        )
        design = next(alike, None)
        with context.console.phase("pilots"), blas_threads(1):
            if group.learnt:
                design = context.team.broadcast(_without_rows(context, run, group.learnt, sample))
            elif group.settings.activation == RULE:
                height = 1.0 if group.settings.gain == "auto" else group.settings.gain
                design = Design(RULE, "auto", rule_share=1.0, rule_height=height)
            elif not design:
                choices, own = None, choices or {"usual": (run.encoding.steps, run.scale)}
                run, design = _learn(context, run, group.settings, sample, own)
        run = replace(
            run,
            groups=(*run.groups[:index], replace(group, learnt=replace(design, rules=None)), *run.groups[index + 1 :]),
        )
    with blas_threads(1):
        return replace(run, groups=tuple(_with_rules(context, run, one, sample) for one in run.groups), sample=kept)


def lacks_a_design(group: Group) -> bool:
    """Or has one of release 0.2.0, whose neurons would give rows away."""
    if not (design := group.learnt):
        return group.settings.init == "auto"
    return design.metric.moments is None if design.metric else design.init != "normal"


def _without_rows(context: Context, run: Run, design: Design, sample: Sample) -> Design:
    z = _sample_z(context.team, run.encoding.steps, sample.start)
    rows = PilotRows(run.summary, z, z[:, :0], np.ones(len(z)), False, 0, len(z))
    metric = replace(design.metric, moments=rows.moments) if design.metric else rows.even_metric()
    return replace(design, init="metric", metric=metric)


def _kind(group: Group) -> tuple[object, ...]:
    return group.settings.activation, group.settings.gain, group.settings.image_shape


def _with_rules(context: Context, run: Run, group: Group, sample: Sample) -> Group:
    """The trees see the values before the scaling, whose last digits depend on the ranks."""
    design, steps = group.design, run.encoding.steps
    if not design.rule_share or design.rules is not None:
        return group

    def boosted() -> np.ndarray:
        weight = run.encoding.weights(Rows(sample.x, sample.y, sample.total_weights))
        rows, weight, x = sample[weight > 0], weight[weight > 0], sample.x[weight > 0]
        for step in steps.earlier:
            x = step.apply(x, PLAIN)
        y = TargetView.of(run.encoding, rows, weight, _MOST_OUTPUTS).few(rows.y)
        count, seed = round(design.rule_share * _RULES_FOR_ALL), int(group.random().integers(2**31))
        rules = boosted_rules(x.astype(float), y, weight, count, seed)
        if not rules.size and design.activation == RULE:
            raise InputError("No rules were found: they need some dozens of rows, whose targets follow their inputs.")
        return rescaled_rules(rules, steps.scaling.offset, steps.scaling.scale)

    with context.console.phase("pilots"):
        return replace(group, learnt=replace(design, rules=context.team.on_root(boosted)))


def _learn(context: Context, run: Run, settings: GroupSettings, sample: Sample, choices: Choices) -> tuple[Run, Design]:
    if run.encoding.balance:
        return _learn_from_derivatives(context, run, settings, sample)
    weight = run.encoding.weights(Rows(sample.x, sample.y, sample.total_weights))
    is_fitted = _to_fit(context.config.data, sample)
    fitted, judged = (np.flatnonzero(part & (weight > 0)) for part in (is_fitted, ~is_fitted))
    best, order = None, np.concatenate([fitted, judged])
    if (
        min(len(np.unique(sample.hashes[part, 0])) for part in (fitted, judged)) >= _LEAST_ROWS
        and not run.encoding.has_one_class
    ):
        sample, weight = sample[order], weight[order] / weight.max()
        view = TargetView.of(run.encoding, sample, weight, _MOST_OUTPUTS)
        y, effort = view(sample.y).astype(np.float32), Effort(len(order), run.kept_rows)
        problems, keys = {}, sample.groups if context.config.data.is_grouped else None
        groups = None if keys is None else np.unique(keys[len(fitted) :], return_inverse=True)[1]
        for name, (steps, _) in choices.items():
            steps = _rounded(steps)
            z = _sample_z(context.team, steps, sample)
            summary = replace(run, encoding=replace(run.encoding, steps=steps)).summary
            problems[name] = PilotRows(summary, z, y, weight, view.has_classes, effort.neurons, len(fitted), groups)
        if has_lines := settings.activation == "auto" and bool(run.encoding.context_width):
            whole = problems["usual"]
            linear = context.team.on_root(partial(line_pilot.linear_map, whole))
            problems = {"usual": line_pilot.beyond(whole, linear)}
        with single_threaded_workers(min(context.resources.threads, MOST_THREADS)) as pool:
            search = PilotSearch(context.team, pool.map, problems, settings)
            best = search.best(effort.is_thorough)
    if best is None:
        run = _with_better_steps(context, run, sample[weight > 0], weight[weight > 0], choices)
        design, has_lines = (
            _plain(context, settings),
            settings.activation == "auto" and bool(run.encoding.context_width),
        )
        return run, replace(design, lines=line_pilot.unjudged(run.encoding.steps.width)) if has_lines else design

    (candidate, outcome), problem = best, problems[best[0].steps]
    steps, scale = choices[candidate.steps]
    shares, design = search.gradients(candidate, outcome).diagonal * problem.variances, candidate.design
    usual = search.fitted[0][1]
    if has_lines:
        problem, shares = whole, np.square(linear).sum(axis=1) * problem.variances
        design, found = context.team.on_root(partial(line_pilot.with_lines, whole, design, linear))
        plain = context.team.on_root(lambda: PilotSums(whole, whole.drawn(search.fitted[0][0].design)).outcome())
        outcome, usual = found or guessed(whole), plain or guessed(whole)
    elif settings.activation == "auto" and steps.keep_columns and len(fitted) >= rule_pilot.LEAST_ROWS:
        design, outcome = context.team.on_root(partial(rule_pilot.with_rules, problem, design, outcome))
    is_telling = steps.keep_columns and outcome.beats(guessed(problem), _TELLING_MARGIN)
    record = Pilots(
        count=len(search.fitted),
        rows=len(order),
        choice=joined(", ", f"{design}", f"scale {scale}", steps.geometry and "convolved"),
        loss=outcome.loss,
        usual_loss=usual.loss,
        importance=np.bincount(steps.sources, shares / (shares.sum() or 1)).tolist() if is_telling else None,
    )
    context.console.note(f"Pilots   {describe_pilots(record, run.row_info.inputs)}")
    # The root's, since each rank has scaled the metric with its own processor's rounding.
    design = context.team.broadcast(design)
    return replace(run, encoding=replace(run.encoding, steps=steps), scale=scale, pilots=dict(record)), design


def _with_better_steps(context: Context, run: Run, sample: Sample, weight: np.ndarray, choices: Choices) -> Run:
    """Rows that are too few for pilots can still tell whether to convolve, if each is left out in turn."""
    if "convolved" not in choices or len(sample) > _MOST_ROWS_TO_LEAVE_OUT:
        return run
    y, blocks = (
        TargetView.of(run.encoding, sample, weight, _MOST_OUTPUTS)(sample.y),
        np.unique(sample.hashes[:, 0], return_inverse=True)[1],
    )

    def loss(name: str) -> float:
        z = _rounded(choices[name][0]).apply(sample.x)
        z = (z - z.mean(axis=0)) * np.sqrt(weight / weight.sum() / (z.var(axis=0).sum() or 1))[:, None]
        scores = (left_out_scores(z @ z.T, y, weight, ridge, True, blocks)[0] for ridge in 10.0 ** np.arange(-5, 1))
        return min(float(weight @ np.square(one - y).sum(axis=1)) for one in scores)

    steps, scale = choices[
        context.team.on_root(lambda: min(("usual", "convolved"), key=loss)) if blocks.max() > 1 else "usual"
    ]
    return replace(run, encoding=replace(run.encoding, steps=steps), scale=scale)


def _plain(context: Context, settings: GroupSettings) -> Design:
    context.console.note("Pilots   have too few distinct rows to learn from, so the layer is a plain one")
    return Design(
        settings.activation.replace("auto", "tanh"), "normal", 1.0 if settings.gain == "auto" else settings.gain
    )


def _learn_from_derivatives(context: Context, run: Run, settings: GroupSettings, sample: Sample) -> tuple[Run, Design]:
    if (rows := _slope_rows(run, sample)) is None:
        return run, _plain(context, settings)

    def search() -> tuple[Design, Pilots]:
        assert run.encoding.balance
        best = (pilots := SlopeSearch(rows, settings, run.encoding.balance.gradient_weight)).best()
        shares = pilots.directions(best).diagonal * rows.plain.variances
        return best.design, Pilots(
            count=len(pilots.losses),
            rows=len(rows.chunk),
            choice=f"{best.design}, scale {run.scale}",
            loss=best.outcome.loss,
            usual_loss=pilots.losses[0],
            importance=(shares / shares.sum()).tolist() if shares.any() else None,
        )

    design, record = context.team.on_root(search)
    context.console.note(f"Pilots   {describe_pilots(record, run.column_info.inputs)}")
    return replace(run, pilots=dict(record)), design


def check_gradients(context: Context, run: Run, sample: Sample) -> None:
    """Warn if they plainly disagree with the values."""
    if not (context.config.data.train.gradient and (rows := _slope_rows(run, sample))):
        return
    with context.console.phase("pilots"), blas_threads(1):
        found = context.team.on_root(lambda: SlopePilot.of(rows, rows.design()).disagreements())
    inputs, outputs = run.column_info.inputs, run.column_info.outputs
    named = []
    for target, column, factor in found:
        whose = f" for {outputs[target] if outputs else f'target {target}'}" if run.encoding.outputs > 1 else ""
        named.append(f"{factor:.2g} times along {inputs[column] if inputs else f'input {column}'}{whose}")
    if named:
        context.console.warn(
            f"The gradients disagree with the values. Of the slope that those show, they are about "
            f"{listing(named, 4)}. Check their sign, their units and the order of their columns."
        )


def with_gradient_weight(context: Context, run: Run, sample: Sample) -> Run:
    """The best for the first group's neurons or, until those have a design, for plain ones."""
    config, balance, group = context.config, run.encoding.balance, run.groups[0]
    is_open = config.data.train.gradient and config.solver.gradient_weight == "auto"
    if not (balance and is_open and (rows := _slope_rows(run, sample.without(run.untaught)))):
        return run

    def best() -> float:
        if lacks_a_design(group):
            return SlopePilot.of(rows, rows.design()).best_gradient_weight()
        return SlopePilot(rows, draw(group, 0, min(group.size, NEURONS), rows.summary)).best_gradient_weight()

    with context.console.phase("pilots"), blas_threads(1):
        balance = replace(balance, gradient_weight=context.team.on_root(best))
    return replace(run, encoding=replace(run.encoding, balance=balance))


def _slope_rows(run: Run, sample: Sample) -> SlopeRows | None:
    """Some rows of each kind, weighted for all. None if too few can judge."""
    if run.encoding.balance is None or sample.derivatives is None:
        return None
    balance = Balance(_rounded_sizes(run.encoding.balance.units))
    encoding = replace(run.encoding, steps=_rounded(run.encoding.steps), balance=balance)
    terms, weight = terms_of(sample.derivatives, *sample.x.shape), sample.total_weights.astype(float)
    kinds = terms + 8 * sample.derivatives[:, 0]
    for own in (np.flatnonzero(kinds == kind) for kind in np.unique(kinds)):
        most = MOST_ROWS // len(np.unique(kinds))
        weight[own[:most]], weight[own[most:]] = weight[own[:most]] * max(len(own) / most, 1), 0
    taken = (weight > 0) & (terms > 0)
    sample, y = sample[taken], np.zeros((taken.sum(), encoding.outputs))
    y[:, spaced(encoding.outputs, sample.y.shape[1])] = sample.y
    keys = sample.hashes[:, 0] if sample.groups is None or len(np.unique(sample.groups)) < FOLDS else sample.groups
    folds = np.where(are_rare(terms[taken], 2 * FOLDS), -1, np.unique(keys, return_inverse=True)[1] % FOLDS)
    if len(np.unique(sample.hashes[folds >= 0, 0])) < 2 * FOLDS:
        return None
    chunk = encoding.encode(Rows(sample.x, y, weight[taken], sample.derivatives))
    targets = spaced(encoding.outputs, sample.y.shape[1])[spaced(sample.y.shape[1], _MOST_TARGETS_WITH_SLOPES)]
    return SlopeRows(encoding, replace(run, encoding=encoding).summary, chunk, folds, targets)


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


def _rounded(steps: InputSteps) -> InputSteps:
    """The last digits of a scaling depend on the ranks, and the pilots must not."""
    scale = _rounded_sizes(steps.scaling.scale)
    return InputSteps((*steps.earlier, Scaling(np.round(steps.scaling.offset / scale * 2**10) / 2**10 * scale, scale)))


def _rounded_sizes(sizes: np.ndarray) -> np.ndarray:
    fraction, exponent = np.frexp(sizes)
    return np.ldexp(np.round(fraction * 2**12), exponent - 12)


@np.errstate(over="ignore")
def _sample_z(team: Team, steps: InputSteps, sample: Sample) -> np.ndarray:
    """The ranks share the rows, in pieces that do not depend on their number."""
    z = np.zeros((len(sample), steps.width), np.float32)
    for start, stop in list(spans.pieces([(0, len(z))], _ROWS_AT_ONCE))[team.rank - team.root :: team.size]:
        z[start:stop] = steps.apply(sample.x[start:stop])
    return team.sum(z)
