"""What a run fixes for good, from its scan: the input steps, the classes, and what may teach its layer. Collective."""

import secrets
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from elmmpi.base.errors import InputError
from elmmpi.base.wording import listing
from elmmpi.data.categories import Categories, count_categories
from elmmpi.data.data_file import DataFile, signature_of
from elmmpi.data.derivatives import PARTS
from elmmpi.data.labels import MOST_CLASSES, class_array, class_weights
from elmmpi.data.recipe import Recipe
from elmmpi.data.signature import ColumnInfo
from elmmpi.data.summaries import Content
from elmmpi.model.feed import Encoding, TargetView
from elmmpi.model.neurons.groups import GivenNeurons, Group, extended, kind_of
from elmmpi.model.slopes import Balance
from elmmpi.model.steps.dilated import looks_like_signals
from elmmpi.model.steps.input_steps import InputSteps, fit_steps
from elmmpi.model.steps.scaling import ExplicitScale, ignored_columns
from elmmpi.model.steps.step import StepRows, TableFacts
from elmmpi.parallel.resources import blas_threads
from elmmpi.solvers.job import FileRecord, Run, target_means
from elmmpi.training.context import Context
from elmmpi.training.files.scanning import (
    FoundFiles,
    Scanned,
    require_distinct,
    require_rows,
    require_untouched,
    table_of,
)
from elmmpi.training.planning.sizing import possible_geometry, with_form
from elmmpi.training.teaching.derivatives import check_gradients, with_gradient_weight
from elmmpi.training.teaching.groups import taught
from elmmpi.training.teaching.values import Choices
from elmmpi.training.tuning.grouping import NoJudges, grouping_of
from elmmpi.training.tuning.judging_rows import Judging

_MOST_TARGETS_OF_A_CATEGORY = 8
_LEAST_STEPS_OF_A_RECORDING, _MOST_VALUES_TO_TRY_AS_RECORDINGS = 32, 2**23


def defined(context: Context, scanned: Scanned) -> tuple[Run, FoundFiles]:
    """The run that the config asks for, and its files. It uses up the scan's sample."""
    run, found = first_run(context, scanned, extended([], context.config.network)), FoundFiles.of(scanned)
    if window := run.encoding.window:
        context.console.note(f"Window   {window}")
        if window.future and max(window.targets) < 0:
            context.console.warn("The forecast does not see the past of y. For that, list y under x too: x: [X, y].")
    if run.encoding.balance:
        context.console.note(f"Rows     {_kinds_of_rows(scanned)}")
    learns = any(group.learns_from_rows for group in run.groups)
    spared = run
    if learns or "category" in run.row_info.kinds:
        with nullcontext() if learns else suppress(NoJudges):
            spared = Judging(context, run, found).with_spared_rows()
    spared, facts = with_categories(context, spared, scanned)
    check_gradients(context, spared, sample := scanned.findings.samples[0])
    spared = with_gradient_weight(context, spared, sample)
    if learns:
        spared = taught(context, spared, sample, _choices(context, spared, scanned, facts))
        spared = with_gradient_weight(context, spared, sample)
    scanned.findings.samples.clear()
    if not spared.has_learnt:  # so all rows may judge after all
        spared = replace(spared, files=run.files, spared_sum=None)
    return with_form(context.config, spared), found


def _kinds_of_rows(scanned: Scanned) -> str:
    """So that a file whose dataset has another name does not pass for one of values in silence."""
    kinds: dict[str, list[DataFile]] = {}
    for file in scanned.files:
        parts = [part for part in PARTS if getattr(file.derivatives, part).parts]
        kinds.setdefault(f"with {' and '.join(parts)}" if parts else "of plain values", []).append(file)
    return "; ".join(
        f"{sum(file.rows for file in files):,} {kind} in {listing((Path(file.path).name for file in files), 3)}"
        for kind, files in kinds.items()
    )


def first_run(
    context: Context, scanned: Scanned, groups: tuple[Group, ...], given: tuple[InputSteps, str] | None = None
) -> Run:
    """Fix the input steps unless they are `given`, the classes and the sample, from all the training rows.

    Steps that it fits know no categories yet.
    """
    config, found = context.config, scanned.findings
    require_distinct(scanned.records)
    require_rows(context, scanned.records)
    if config.data.is_grouped:
        grouping = grouping_of(context, tuple(scanned.records), FoundFiles.of(scanned).by_digest)
        found.samples[0] = grouping.of_sample(found.samples[0])
    sample, inputs, row_shape = found.samples[0].start, scanned.moments, scanned.files[0].row_shape
    signature, ridge = signature_of(scanned.files), config.solver.ridge
    column_info, window = signature.column_info, signature.window
    steps, scale = given or fitted_steps(context, scanned, _facts(context, column_info.of_rows(window), {}))
    encoding = Encoding(steps, None, target_means(scanned.records), config.task == "multilabel", window=window)
    if config.data.train.derivatives:
        weight = 1.0 if config.solver.gradient_weight == "auto" else config.solver.gradient_weight
        encoding = replace(encoding, balance=Balance(np.where(inputs.constant, 0, inputs.deviation), weight))
    is_category = np.array(column_info.of_rows(window).kinds or ["number"]) == "category"
    ignored = ignored_columns(config.data.scale, inputs) & ~is_category
    run = Run(
        id=new_id(context),
        settings=config.frozen(),
        home=str(context.model_path.parent),
        files=tuple(scanned.records),
        forgotten=(),
        encoding=with_classes(context, encoding, scanned.records),
        inputs=inputs.without_gaps(),
        ignored=ignored,
        sample=sample,
        row_shape=row_shape,
        scale=scale,
        groups=groups,
        declared=tuple(map(kind_of, config.network)),
        form="primal",
        intercept=config.solver.intercept,
        ridge=ridge if isinstance(ridge, float) else 1.0,
        ridge_setting=config.solver.ridge_setting,
        column_info=replace(column_info, takes_gaps=column_info.takes_gaps and bool(steps.columns or window)),
        dormant=ignored,
    )
    return with_form(config, run)


def with_categories(context: Context, run: Run, scanned: Scanned) -> tuple[Run, TableFacts | None]:
    """With steps that know them. Only the root's facts have them."""
    if not (columns := [at for at, kind in enumerate(run.row_info.kinds) if kind == "category"]):
        return run, _facts(context, run.row_info, {})
    spared = [] if run.untaught == [(0, run.rows)] else run.untaught
    sample = scanned.findings.samples[0].start.without(spared)
    view = TargetView.of(run.encoding, sample, sample.total_weights, _MOST_TARGETS_OF_A_CATEGORY)
    with context.console.phase("scan"):
        categories = count_categories(context.team, table_of(context, scanned.files), spared, columns, view.few)
    require_untouched(context, scanned.files)
    facts = _facts(context, run.column_info, categories)
    steps, scale = fitted_steps(context, scanned, facts)
    return replace(run, encoding=replace(run.encoding, steps=steps), scale=scale), facts


def _facts(context: Context, info: ColumnInfo, categories: dict[int, Categories]) -> TableFacts | None:
    if not (info.takes_gaps or info.kinds):
        return None
    config, fill = context.config, Recipe.from_json(info.recipe, "the data").fill if info.recipe else None
    has_images = len(info.row_shape or ()) > 1 or any(group.image_shape for group in config.network)
    scale = config.data.scale
    is_listed = isinstance(scale, ExplicitScale) and max(len(scale.offset), len(scale.scale)) > 1
    is_fixed = has_images or is_listed or any(isinstance(group.init, GivenNeurons) for group in config.network)
    if is_fixed and set(info.kinds) & {"category", "date"}:
        raise InputError(
            "Categories and dates become several values each, so their rows cannot be images, or have a list of "
            "scales or neurons from a file."
        )
    return TableFacts(info.kinds, categories, fill, may_widen=not is_fixed)


def fitted_steps(
    context: Context,
    scanned: Scanned,
    facts: TableFacts | None,
    shape: tuple[int, ...] | None = None,
    **changes: object,
) -> tuple[InputSteps, str]:
    """Those that the config asks for, with some `changes` to its keys under `data`, and perhaps a rows' `shape`."""
    settings = context.config.data.model_copy(update=changes)
    given_shape = (shape or context.config.image_shape) if settings.convolve else None
    sample = scanned.findings.samples[0]
    sample = sample if settings.scale == "quantile" else sample.start  # the tails of a column need many rows
    rows = StepRows(
        sample.x, sample.total_weights, scanned.files[0].row_shape, given_shape, scanned.moments, table=facts
    )
    with blas_threads(1):  # so that they are the same to the last bit, however many threads a rank has
        return context.team.on_root(lambda: fit_steps(settings, rows))


def with_classes(context: Context, encoding: Encoding, records: Sequence[FileRecord]) -> Encoding:
    """The encoding for the classes of these files, if the task has classes."""
    if context.config.task != "classification":
        return encoding
    totals = dict(sum((record.content for record in records), Content()).labels)
    classes = class_array(totals)
    if len(classes) > MOST_CLASSES:
        raise InputError(f"The training rows have {len(classes):,} classes, and the limit is {MOST_CLASSES:,}.")
    weights = class_weights(context.config.solver.class_weight, totals, encoding.class_weights)
    return replace(encoding, classes=classes, target_shift=np.zeros(len(classes)), class_weights=weights)


def new_id(context: Context) -> str:
    return context.team.broadcast(secrets.token_hex(8))


def _choices(context: Context, run: Run, scanned: Scanned, facts: TableFacts | None) -> Choices:
    """For the pilots."""
    data, choices = context.config.data, {"usual": (run.encoding.steps, run.scale)}
    fitted = partial(fitted_steps, context, scanned, facts)
    if (
        data.convolve
        or run.encoding.balance
        or run.encoding.context_width
        or not any(group.settings.init == "auto" for group in run.groups)
    ):
        return choices
    if data.scale == "auto":
        choices |= {"robust": fitted(scale="robust"), "quantile": fitted(scale="quantile")}
    if possible_geometry(context.config, run.row_shape) and not run.column_info.kinds:
        choices["convolved"] = fitted(convolve=True)
    elif _may_be_recordings(context, run):
        choices["convolved"] = fitted(run.row_shape, convolve=True)
    return choices


def _may_be_recordings(context: Context, run: Run) -> bool:
    """For flat rows of which the config says nothing. It is worth trying only where that costs little."""
    config, width = context.config, run.encoding.steps.inputs
    is_open = config.data.convolve is None and not (config.data.scale_is_given or config.data.window)
    is_open &= not any(group.image_shape or group.init == "patches" for group in config.network)
    is_flat = len(run.row_shape) == 1 and not run.column_info.kinds and width >= _LEAST_STEPS_OF_A_RECORDING
    if not (is_open and is_flat and run.rows * width <= _MOST_VALUES_TO_TRY_AS_RECORDINGS):
        return False
    return context.team.on_root(lambda: looks_like_signals(np.nan_to_num(run.sample.x.astype(float))))
