"""Runs whose layer is that of a model or of sums, and the check that all sums in a run have one layer. Collective."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from elmmpi.base import spans
from elmmpi.base.errors import InputError
from elmmpi.data.data_file import DataFile, signature_of
from elmmpi.data.labels import named_weight
from elmmpi.data.signature import Signature
from elmmpi.data.summaries import Moments, Sample
from elmmpi.model.checked import columns_at_once
from elmmpi.model.feed import Encoding
from elmmpi.model.model_file import LayerOutline, read_shape
from elmmpi.model.neurons.groups import groups_in, kind_of
from elmmpi.model.slopes import Balance
from elmmpi.model.steps.scaling import ignored_columns
from elmmpi.solvers.job import Run, target_means
from elmmpi.solvers.sums_file import SumsFile, read_layer
from elmmpi.training.context import Context
from elmmpi.training.defining import new_id, with_classes
from elmmpi.training.files.scanning import Scanned, require_distinct, require_rows
from elmmpi.training.state.sources import Source

_SAME = 1e-12
_REACH = 3.0
"""The deviations that stand in for the range of a column, which a layer does not tell."""


def lent_layer(context: Context, path: Path) -> LayerOutline:
    """It must suit the config."""
    config, layer = context.config, context.team.on_root(lambda: read_layer(path))
    if "pruning" in layer.record or "training" not in layer.record or layer.input_moments is None:
        raise InputError(f"{path} is pruned or from release 0.1.0, and lends no layer. Take a whole, newer model.")
    if layer.task != config.task:
        raise InputError(f"{path} has the task {layer.task}, but the config has {config.task}.")
    asked, own = (one and (one.past, one.future) for one in (config.data.window, layer.window))
    if asked and asked != own:
        found = f"a window of {own[0]} and {own[1]} steps" if own else "no window"
        raise InputError(f"{path} has {found}, but data.window has {asked[0]} and {asked[1]}.")
    return layer


def source_at(path: Path) -> Source:
    return Source(sum(size for _, size in read_shape(path)), path)


def run_like(context: Context, layer: LayerOutline, like: Signature, scanned: Scanned) -> Run:
    """The config's ridge and the scanned files, with that layer. The config's network and steps are not used."""
    config, training, records = context.config, layer.record["training"], scanned.records
    require_distinct(records)
    require_rows(context, records)
    assert layer.input_moments is not None
    (mean, deviation), width = layer.input_moments, layer.steps.inputs
    inputs = Moments(1.0, mean, np.zeros(width), deviation**2, mean - _REACH * deviation, mean + _REACH * deviation)
    weight = training.get("gradient_weight")
    balance = None if weight is None else Balance(np.where(inputs.constant, 0, deviation), weight)
    if bool(balance) != bool(config.data.train.derivatives) and any(one.held_out is None for one in records):
        raise InputError(f"{like.owner} takes {'' if balance else 'no '}derivatives, so data.train must do likewise.")
    weights = tuple((label, factor) for label, factor in training["class_weights"])
    asked = config.solver.class_weight
    if isinstance(asked, dict) and any(named_weight(asked, label) not in (None, factor) for label, factor in weights):
        raise InputError(f"solver.class_weight differs from that of {like.owner}, which holds for all. Remove it.")
    if config.network and sum(group.neurons for group in config.network) != sum(
        one["neurons"] for one in training["groups"]
    ):
        context.console.note(f"The layer is that of {like.owner}, so the config's network is not used.")
    encoding = Encoding(
        layer.steps, None, target_means(records), config.task == "multilabel", weights, balance, layer.window
    )
    column_info, ridge = signature_of(scanned.files, like).column_info, config.solver.ridge
    return Run(
        id=new_id(context),
        settings=config.frozen(),
        home=str(context.model_path.parent),
        files=tuple(records),
        forgotten=(),
        encoding=with_classes(context, encoding, records),
        inputs=inputs,
        ignored=ignored_columns("none" if training["scale"] in ("none", "as given") else "auto", inputs),
        sample=Sample(np.zeros((0, 3), np.uint64), np.zeros((0, width)), np.zeros(0)),
        row_shape=(width,) if layer.window else column_info.row_shape or (width,),
        scale=training["scale"],
        groups=tuple(groups_in(training)),
        declared=tuple(map(kind_of, config.network)),
        form="primal",
        intercept=config.solver.intercept,
        ridge=ridge if isinstance(ridge, float) else 1.0,
        ridge_setting=config.solver.ridge_setting,
        column_info=column_info,
        dormant=np.zeros(width, bool),
    )


def require_one_layer(context: Context, run: Run, source: Source, files: Sequence[DataFile]) -> None:
    """That of the run, whose first neurons the source has."""
    owner = source.model or "the trained network"
    context.team.shared(
        partial(_require_layer, run, source, owner), [one for one in files if isinstance(one, SumsFile)]
    )


def _may_be_larger(source: Source, file: SumsFile) -> bool:
    """Its first neurons serve a run that has been shrunk."""
    was_shrunk = source.finished and any(request.get("--shrink-to") for request in source.finished.requests)
    return bool(was_shrunk or (source.snapshot and file.record.digest in source.run.digests))


def _require_layer(run: Run, source: Source, owner: object, file: SumsFile) -> None:
    layer, own, encoding = read_layer(file.path), source_at(Path(file.path)), run.encoding
    weight = encoding.balance and encoding.balance.gradient_weight
    activations = [[name for name, size in shape for _ in range(size)] for shape in (run.shape, read_shape(file.path))]
    is_same = (
        (own.neurons == source.neurons or _may_be_larger(source, file))
        and layer.window == encoding.window
        and layer.steps.distance(encoding.steps) <= _SAME
        and layer.record["training"].get("gradient_weight") == weight
        and activations[0] == activations[1][: run.neurons]
        and all(
            np.allclose(source.hidden(*span, run.layer_height), own.hidden(*span, run.layer_height), _SAME, 0)
            for span in spans.pieces([(0, run.neurons)], columns_at_once(run.layer_height))
        )
    )
    if not is_same:
        raise InputError(f"{file.path} has another layer than {owner}. Make all sums with --like and the same model.")
    factors = dict(file.counts.class_weights), dict(encoding.class_weights)
    for label, _ in file.counts.labels:
        if (found := factors[0].get(label, 1.0)) != (wanted := factors[1].get(label, 1.0)):
            raise InputError(
                f"{file.path} gives the class {label!r} the weight {found:g}, but this run gives it {wanted:g}. Give "
                "all the same solver.class_weight, with a number for each class."
            )
