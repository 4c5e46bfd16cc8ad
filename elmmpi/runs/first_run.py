"""What a first run fixes for good, from the findings of its scan. All of it is collective."""

import secrets
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from elmmpi.data.content import Content
from elmmpi.data.data_file import signature_of
from elmmpi.data.encoding import Encoding
from elmmpi.data.fitting import fit_steps
from elmmpi.data.labels import MOST_CLASSES, class_array, class_weights
from elmmpi.network.drawing import Group, kind_of
from elmmpi.parallel.resources import blas_threads
from elmmpi.planning.images import asked_geometry
from elmmpi.planning.sizing import with_form
from elmmpi.runs.context import Context
from elmmpi.runs.found_files import FoundFiles
from elmmpi.runs.grouping import Grouping
from elmmpi.runs.scanning import Scanned, require_distinct, require_rows
from elmmpi.settings.errors import InputError
from elmmpi.state.records import FileRecord, Run, target_means
from elmmpi.steps.input_steps import InputSteps
from elmmpi.steps.scaling import ignored_columns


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
    with blas_threads(1):  # so that they are the same to the last bit, however many threads a rank has
        geometry = asked_geometry(config, row_shape) if given is None else None
        steps, scale = given or context.team.on_root(lambda: fit_steps(config.data.scale, geometry, inputs, sample))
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
