"""What a run fixes for good, from its scan: the input steps, the classes and the designs of its neurons. Collective."""

import secrets
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from elmmpi.base import spans
from elmmpi.base.errors import InputError
from elmmpi.base.wording import joined
from elmmpi.data.data_file import signature_of
from elmmpi.data.labels import MOST_CLASSES, class_array, class_codes, class_weights
from elmmpi.data.summaries import Content, Moments, Sample
from elmmpi.data.table import Rows
from elmmpi.model.feed import Encoding
from elmmpi.model.neurons.designs import Design, among_the_first_third, is_taught
from elmmpi.model.neurons.groups import Group, GroupSettings, extended, kind_of
from elmmpi.model.neurons.pilot import PilotRows, guessed
from elmmpi.model.neurons.pilot_search import PilotSearch
from elmmpi.model.record import Pilots, describe_pilots
from elmmpi.model.steps.input_steps import InputSteps, fit_steps
from elmmpi.model.steps.scaling import Scaling, ignored_columns
from elmmpi.model.steps.step import StepRows
from elmmpi.parallel.resources import blas_threads
from elmmpi.parallel.team import Team
from elmmpi.solvers.job import FileRecord, Run, target_means
from elmmpi.training.config.schema import Data
from elmmpi.training.context import Context
from elmmpi.training.files.scanning import FoundFiles, Scanned, require_distinct, require_rows
from elmmpi.training.planning.sizing import possible_geometry, with_form
from elmmpi.training.tuning.judging_rows import Grouping, Judging

_MOST_NEURONS, _LEAST_ROWS = 800, 20
_MOST_OUTPUTS = 32
_TELLING_MARGIN = 3.0
_ROWS_AT_ONCE = 512
Choices = dict[str, tuple[InputSteps, str]]
"""Input steps, each with the name of its scale. The first are the run's."""


def defined(context: Context, scanned: Scanned) -> tuple[Run, FoundFiles]:
    """The run that the config asks for, and its files. It uses up the scan's sample."""
    run, found = first_run(context, scanned, extended([], context.config.network)), FoundFiles.of(scanned)
    sample = scanned.findings.samples.pop()
    if any(group.learns_from_rows for group in run.groups):
        run = taught(context, Judging(context, run, found).with_spared_rows(), sample, is_first=True)
    return with_form(context.config, run), found


def first_run(
    context: Context, scanned: Scanned, groups: tuple[Group, ...], given: tuple[InputSteps, str] | None = None
) -> Run:
    """Fix the input steps unless they are `given`, the classes and the sample, from all the training rows."""
    config, found = context.config, scanned.findings
    require_distinct(scanned.records)
    require_rows(context, scanned.records)
    assert found.inputs
    inputs = found.inputs
    if config.data.train.group:
        grouping = Grouping(context, tuple(scanned.records), FoundFiles.of(scanned).by_digest)
        found.samples[0] = grouping.of_sample(found.samples[0])
    sample = found.samples[0].start
    row_shape = scanned.files[0].row_shape
    ridge = config.solver.ridge
    steps, scale = given or fitted_steps(context, inputs, sample, row_shape)
    encoding = Encoding(steps, None, target_means(scanned.records), config.task == "multilabel")
    run = Run(
        id=new_id(context),
        settings=config.frozen(),
        home=str(context.model_path.parent),
        files=tuple(scanned.records),
        forgotten=(),
        encoding=with_classes(context, encoding, scanned.records),
        inputs=inputs,
        ignored=ignored_columns(config.data.scale, inputs),
        sample=sample,
        row_shape=row_shape,
        scale=scale,
        groups=groups,
        declared=tuple(map(kind_of, config.network)),
        form="primal",
        intercept=config.solver.intercept,
        ridge=ridge if isinstance(ridge, float) else 1.0,
        ridge_setting=config.solver.ridge_setting,
        column_info=signature_of(scanned.files).column_info,
        dormant=ignored_columns(config.data.scale, inputs),
    )
    return with_form(config, run)


def fitted_steps(
    context: Context, inputs: Moments, sample: Sample, row_shape: tuple[int, ...], **changes: object
) -> tuple[InputSteps, str]:
    """Those that the config asks for, with some `changes` to its keys under `data`."""
    settings = context.config.data.model_copy(update=changes)
    given_shape = context.config.image_shape if settings.convolve else None
    rows = StepRows(sample.x, sample.total_weights, row_shape, given_shape, inputs)
    with blas_threads(1):  # so that they are the same to the last bit, however many threads a rank has
        return context.team.on_root(lambda: fit_steps(settings, rows))


def with_classes(context: Context, encoding: Encoding, records: Sequence[FileRecord]) -> Encoding:
    """The encoding for the classes of these files, if the task has classes."""
    if context.config.task != "classification":
        return encoding
    totals = dict(sum((record.content for record in records), Content()).labels)
    classes = class_array(totals)
    if len(classes) == 1:
        raise InputError(f"The training rows have only one class, {classes.item()!r}. A classifier needs at least two.")
    if len(classes) > MOST_CLASSES:
        raise InputError(f"The training rows have {len(classes):,} classes, and the limit is {MOST_CLASSES:,}.")
    weights = class_weights(context.config.solver.class_weight, totals, encoding.class_weights)
    return replace(encoding, classes=classes, target_shift=np.zeros(len(classes)), class_weights=weights)


def new_id(context: Context) -> str:
    return context.team.broadcast(secrets.token_hex(8))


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
        choices["quantile"] = fitted_steps(context, run.inputs, run.sample, run.row_shape, scale="quantile")
    if geometry and not data.convolve:
        choices["convolved"] = fitted_steps(context, run.inputs, run.sample, run.row_shape, convolve=True)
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
            steps = _rounded(steps)
            z = _sample_z(context.team, steps, sample)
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
    is_telling = steps.keep_columns and outcome.beats(guessed(problem), _TELLING_MARGIN)
    record = Pilots(
        count=len(search.fitted),
        rows=len(order),
        choice=joined(", ", f"{candidate.design}", f"scale {scale}", steps.geometry and "convolved"),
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
    fraction, exponent = np.frexp(steps.scaling.scale)
    scale = np.ldexp(np.round(fraction * 2**12), exponent - 12)
    return InputSteps((*steps.earlier, Scaling(np.round(steps.scaling.offset / scale * 2**10) / 2**10 * scale, scale)))


@np.errstate(over="ignore")
def _sample_z(team: Team, steps: InputSteps, sample: Sample) -> np.ndarray:
    """The ranks share the rows, in pieces that do not depend on their number."""
    z = np.zeros((len(sample), steps.width), np.float32)
    for start, stop in list(spans.pieces([(0, len(z))], _ROWS_AT_ONCE))[team.rank - team.root :: team.size]:
        z[start:stop] = steps.apply(sample.x[start:stop])
    return team.sum(z)
