"""From a run and its sample to the designs of its groups and, in a first run, its input steps. Collective."""

from dataclasses import replace

import numpy as np

from elmmpi.data.encoding import Encoding
from elmmpi.data.fitting import fit_steps
from elmmpi.data.labels import class_codes
from elmmpi.data.sample import Sample
from elmmpi.data.table import Rows
from elmmpi.network.design import Design, among_the_first_third, is_taught
from elmmpi.network.drawing import Group
from elmmpi.network.record import Pilots, describe_pilots
from elmmpi.parallel import spans
from elmmpi.parallel.resources import blas_threads
from elmmpi.parallel.team import Team
from elmmpi.pilots.pilot import PilotRows, guessed
from elmmpi.pilots.search import PilotSearch
from elmmpi.planning.images import possible_geometry
from elmmpi.runs.context import Context
from elmmpi.settings.schema import Data, GroupSettings
from elmmpi.settings.wording import joined
from elmmpi.state.records import Run
from elmmpi.steps.input_steps import InputSteps
from elmmpi.steps.moments import Moments

_MOST_NEURONS, _LEAST_ROWS = 800, 20
_MOST_OUTPUTS = 32
_TELLING_MARGIN = 3.0
_ROWS_AT_ONCE = 512
Choices = dict[str, tuple[InputSteps, str]]
"""Input steps, each with the name of its scale. The first are the run's."""


def taught(context: Context, run: Run, sample: Sample, is_first: bool) -> Run:
    """With all that its neurons are drawn from, out of those sampled rows that it has not spared.

    In a first run, the first group with `init: auto` also chooses the input steps.
    """
    kept, sample = sample.start.without(run.untaught), sample.without(run.untaught)
    for index, group in enumerate(run.groups):
        if not lacks_a_design(group):
            continue
        alike = (
            one.learnt for one in run.groups if one.learnt and not lacks_a_design(one) and _kind(one) == _kind(group)
        )
        design = next(alike, None)
        if group.learnt:
            design = context.team.broadcast(_without_rows(context, run, group.learnt, sample))
        elif not design:
            with context.console.phase("pilots"), blas_threads(1):
                choices = _choices(context, run, is_first and not any(other.learnt for other in run.groups))
                run, design = _learn(context, run, group.settings, sample, choices)
        run = replace(run, groups=(*run.groups[:index], replace(group, learnt=design), *run.groups[index + 1 :]))
    return replace(run, sample=kept)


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


def _choices(context: Context, run: Run, are_open: bool) -> Choices:
    data, choices = context.config.data, {"usual": (run.encoding.steps, run.scale)}
    geometry = possible_geometry(context.config, run.row_shape) if are_open else None
    if are_open and data.scale == "auto" and not data.convolve:
        choices["quantile"] = context.team.on_root(lambda: fit_steps("quantile", None, run.inputs, run.sample))
    if geometry and not data.convolve:
        choices["convolved"] = context.team.on_root(lambda: fit_steps(data.scale, geometry, run.inputs, run.sample))
    return choices


def _learn(context: Context, run: Run, settings: GroupSettings, sample: Sample, choices: Choices) -> tuple[Run, Design]:
    weight = run.encoding.weights(Rows(sample.x, sample.y, sample.total_weights))
    is_fitted = _to_fit(context.config.data, sample)
    fitted, judged = (np.flatnonzero(part & (weight > 0)) for part in (is_fitted, ~is_fitted))
    best, order = None, np.concatenate([fitted, judged])
    if min(len(np.unique(sample.hashes[part, 0])) for part in (fitted, judged)) >= _LEAST_ROWS:
        sample, weight = sample[order], weight[order] / weight.max()
        y, has_classes = _targets(run.encoding, sample, weight)
        problems = {}
        for name, (steps, _) in choices.items():
            z = _sample_z(context.team, steps := _rounded(steps), sample)
            summary = replace(run, encoding=replace(run.encoding, steps=steps)).summary
            problems[name] = PilotRows(summary, z, y, weight, has_classes, min(_MOST_NEURONS, len(order)), len(fitted))
        search = PilotSearch(context.team, problems, settings)
        best = search.best()
    if best is None:
        context.console.note("Pilots   have too few distinct rows to learn from, so the layer is the default one")
        activation, gain = settings.activation.replace("auto", "tanh"), settings.gain
        return run, Design(activation, "normal", 1.0 if gain == "auto" else gain)

    (candidate, outcome), problem = best, problems[best[0].steps]
    steps, scale = choices[candidate.steps]
    shares = search.gradients(candidate, outcome).diagonal * problem.variances
    is_telling = not steps.convolution and outcome.beats(guessed(problem), _TELLING_MARGIN)
    record = Pilots(
        count=len(search.fitted),
        rows=len(order),
        choice=joined(", ", f"{candidate.design}", f"scale {scale}", steps.convolution and "convolved"),
        loss=outcome.loss,
        usual_loss=search.fitted[0][1].loss,
        importance=(shares / (shares.sum() or 1)).tolist() if is_telling else None,
    )
    context.console.note(f"Pilots   {describe_pilots(record, run.column_info.inputs)}")
    # The root's, since each rank has scaled the metric with its own processor's rounding.
    design = context.team.broadcast(candidate.design)
    return replace(run, encoding=replace(run.encoding, steps=steps), scale=scale, pilots=dict(record)), design


def _to_fit(data: Data, sample: Sample) -> np.ndarray:
    """Two thirds of the sample. The others judge the pilots."""
    if data.train.group and sample.groups is not None:
        return ~among_the_first_third(np.unique(sample.groups, return_inverse=True)[1])
    if data.hold_out == "last" and sample.places is not None:
        return ~among_the_first_third(np.argsort(np.argsort(-sample.places)))
    return is_taught(sample.hashes[:, 0], 2**64 - 1)


def _targets(encoding: Encoding, sample: Sample, weight: np.ndarray) -> tuple[np.ndarray, bool]:
    """At most a few columns, and whether they are classes. Random mixtures stand in for more."""
    outputs = sample.y.shape[1] if encoding.classes is None else encoding.outputs
    mixture = np.eye(outputs) if outputs <= _MOST_OUTPUTS else None
    if mixture is None:
        mixture = np.random.Generator(np.random.PCG64(0)).standard_normal((outputs, _MOST_OUTPUTS))
    if encoding.classes is not None:
        return mixture[class_codes(sample.y, encoding.classes)].astype(np.float32), encoding.outputs <= _MOST_OUTPUTS
    moments = Moments.of(sample.y, weight)
    unit = 1.0 if encoding.multilabel else np.where(moments.constant, np.inf, moments.deviation)
    return ((sample.y - moments.mean) / unit @ mixture).astype(np.float32), False


def _rounded(steps: InputSteps) -> InputSteps:
    """The last digits of a scaling depend on the ranks, and the pilots must not."""
    fraction, exponent = np.frexp(steps.scale)
    scale = np.ldexp(np.round(fraction * 2**12), exponent - 12)
    return replace(steps, offset=np.round(steps.offset / scale * 2**10) / 2**10 * scale, scale=scale)


@np.errstate(over="ignore")
def _sample_z(team: Team, steps: InputSteps, sample: Sample) -> np.ndarray:
    """The ranks share the rows, in pieces that do not depend on their number."""
    z = np.zeros((len(sample), steps.width), np.float32)
    for start, stop in list(spans.pieces([(0, len(z))], _ROWS_AT_ONCE))[team.rank - team.root :: team.size]:
        z[start:stop] = steps.apply(sample.x[start:stop])
    return team.sum(z)
