"""Writing the sums of a config's rows as one file. It is a run that ends before the solve, and leaves no state."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np

from elmmpi.base import spans
from elmmpi.base.errors import InputError
from elmmpi.base.hdf5_output import writing_hdf5
from elmmpi.base.spans import Spans
from elmmpi.base.wording import listing
from elmmpi.base.writing import replacing, require_apart
from elmmpi.data.copies import Copies
from elmmpi.data.data_file import DataFile
from elmmpi.data.entries import list_files
from elmmpi.data.series.windowed_file import WindowedFile
from elmmpi.data.signature import Signature
from elmmpi.data.summaries import Content
from elmmpi.model.activations import Layer, Neurons
from elmmpi.model.checked import columns_at_once
from elmmpi.model.model_file import LayerOutline, read_outline, verify_arrays, write_layer
from elmmpi.model.neurons.groups import extended, recorded
from elmmpi.model.record import Record
from elmmpi.parallel.team import Team
from elmmpi.solvers.job import Run, Search
from elmmpi.solvers.sums_file import Counts, Part, SumsFile, holds_sums, write_sums
from elmmpi.training.borrowing import lent_layer, run_like, source_at
from elmmpi.training.config.schema import Config
from elmmpi.training.context import Context
from elmmpi.training.defining import first_run
from elmmpi.training.files.job_table import table_at_hand
from elmmpi.training.files.scanning import FoundFiles, Scanned, match_run, open_pairs, scan_files, training_files
from elmmpi.training.flow import Stages
from elmmpi.training.planning.sizing import first_problem
from elmmpi.training.reuse import StoredSums, compare
from elmmpi.training.state.checkpoints import Checkpointer, open_run
from elmmpi.training.state.folder import Manifest, Snapshot
from elmmpi.training.state.history import find_checkpoint
from elmmpi.training.state.sources import Source
from elmmpi.training.tuning.judging_rows import Judging

LEAST_ROWS = 100
"""In each part of the file, since the sums of few rows give them away."""
_ROWS_TO_HOLD_OUT, _LEAST_TO_HOLD_OUT_FROM = 120, 400
_LEAST_OF_A_CLASS, _FAR = 5, 10.0


def sums(team: Team, config: Config, out: Path, like: Path | None = None, restart: bool = False) -> Counts:
    """Collective."""
    with open_run(team, _own_config(config, out, like), {"command": "sums"}, afresh=restart) as (context, checkpointer):
        layer = None
        if like:
            team.on_root(lambda: require_apart(out, [like]))
            layer = lent_layer(context, like)
            checkpointer.request["--like"] = layer.record["training"]["id"]
        if not restart:
            find_checkpoint(context, checkpointer)
        sources: list[Source] = []
        if resumed := checkpointer.resumed:
            job, stored, found = resumed.job, [StoredSums(resumed)], match_run(context, checkpointer, resumed.job.run)
        else:
            run, sources, found = _run(context, checkpointer, like, layer, restart)
            job, stored = compare(run, [], Search("held-out", _held_out(context, run, found), None))
        Stages(context, checkpointer, job.run, sources, found, {}).only_sum(job, stored)
        return _written(context, checkpointer, found)


def _own_config(config: Config, out: Path, like: Path | None) -> Config:
    """A layer of its own fills no gaps, since it would take their values from the data."""
    data, solver = config.data, config.solver
    if found := solver.other_ways:
        raise InputError(f"Sums are those of the direct method in float64, so they cannot go with {listing(found)}.")
    missing = "error" if data.missing == "auto" and not like else data.missing
    changes = {
        "data": data.model_copy(update={"missing": missing, "validation": None, "test": None}),
        "solver": solver.model_copy(
            update={"ridge": 1.0, "ridge_per_target": False, "calibrate": False, "form": "primal"}
        ),
        "output": config.output.model_copy(update={"model": str(out.absolute()), "state": f"{out.absolute()}.state"}),
    }
    return config.model_copy(update=changes)


def _run(
    context: Context, checkpointer: Checkpointer, like: Path | None, layer: LayerOutline | None, restart: bool
) -> tuple[Run, list[Source], FoundFiles]:
    """Without a model to be `like` and its `layer`, sums among the files may lend theirs."""
    team, config = context.team, context.config
    pairs = team.on_root(lambda: list_files(config.data.train))
    like = like or team.on_root(lambda: Path(pairs[0][0]) if holds_sums(pairs[0][0]) else None)
    if like:
        signature = team.on_root(partial(_signature_of, like))
        files = open_pairs(context, pairs, signature)
    else:
        files = _files_for_a_plain_layer(context)
    if restart:
        checkpointer.checkpoint()
    scanned = scan_files(context, files, checkpointer)
    if not like:
        return first_run(context, scanned, extended([], config.network)), [], FoundFiles.of(scanned)
    layer = layer or lent_layer(context, like)
    run = run_like(context, layer, signature, scanned)
    known = {label for label, _ in layer.record["training"]["class_weights"]}
    if config.solver.class_weight == "balanced" and (new := dict(run.encoding.class_weights).keys() - known):
        raise InputError(
            f"solver.class_weight: balanced would weigh the class {min(new)!r} by this site's rows, since {like} has "
            "no weight for it. Give all sites a number for each class."
        )
    _warn_of_unlike_columns(context, run, scanned, like)
    spared = {int(file["digest"], 16): file.get("spared") for file in layer.record["training"].get("files", ())}
    run = replace(run, files=tuple(replace(file, spared=spared.get(file.digest)) for file in run.files))
    return run, [team.on_root(partial(source_at, like))], FoundFiles.of(scanned)


def _signature_of(like: Path) -> Signature:
    verify_arrays(like)
    if holds_sums(like):
        return SumsFile.of(str(like)).signature
    model = read_outline(like)
    return Signature.of(str(like), model.inputs, model.classes, model.outputs, model.column_info, model.window)


def _files_for_a_plain_layer(context: Context) -> list[DataFile]:
    """One that is the same at every site."""
    config, window = context.config, context.config.data.window
    causes = {
        "its neurons (give init: normal)": any(group.learns_from_rows for group in extended([], config.network)),
        "its scaling (give data.scale as numbers, or none)": not config.data.scale_is_given,
        "the values for gaps": config.data.missing == "fill",
        "the weights of classes": config.solver.class_weight == "balanced",
        "the weights of derivatives": config.data.train.derivatives,
        "its window (set centre and shared)": window and window.future and "auto" in (window.centre, window.shared),
    }
    found = [cause for cause, is_there in causes.items() if is_there]
    files = [] if found and config.network else training_files(context)
    if files:
        first_problem(config, files, 1)
    if found := found or (["its categories and dates"] if files[0].x.kinds else []):
        raise InputError(
            f"This layer would take {listing(found)} from the data, and so differ from site to site. Train a model on "
            "some typical rows, and give it to all sites as --like."
        )
    if not (own := files[0].signature.window):
        return files
    own = replace(own, usual=(0.0,) * len(own.usual), origins=(0.0,) * len(own.origins), powers=())
    return [replace(cast(WindowedFile, file), window=own) for file in files]


def _warn_of_unlike_columns(context: Context, run: Run, scanned: Scanned, like: Path) -> None:
    """Only the site can notice them."""
    if not ((own := scanned.findings.inputs) and run.encoding.steps.keep_columns):
        return
    usual = np.maximum(run.inputs.deviation, np.median(run.inputs.deviation) * (run.scale == "shared"))
    is_far = (own.spread_about(run.inputs.mean) > _FAR * usual) & ~run.inputs.constant
    for flags, remark in (
        (run.ignored & ~own.constant, f"Left out, since they were constant in the rows of {like}"),
        (
            is_far & (np.array(run.row_info.kinds or "") != "category"),
            f"Far from the rows of {like}, so check their units",
        ),
    ):
        if flags.any():
            names = (run.row_info.inputs[at] if run.row_info.inputs else f"column {at}" for at in np.flatnonzero(flags))
            context.console.warn(f"{remark}: {listing(names, 5)}.")


def _held_out(context: Context, run: Run, found: FoundFiles) -> Spans:
    """None, unless both parts have enough rows. The lanes of a step count as one."""
    lanes = run.encoding.window.lanes if run.encoding.window else 1
    if run.kept_rows < LEAST_ROWS * lanes:
        raise InputError(
            f"{listing((file.path for file in run.files), 3)}: {run.kept_rows // lanes} rows are too few for sums, "
            f"which would give them away. It takes at least {LEAST_ROWS}."
        )
    held = Judging(context, run, found).held_beside_sums(_ROWS_TO_HOLD_OUT * lanes)
    held = _without_rare_classes(context, run, found, held)
    count, is_large = _count(context, run, found, held), run.kept_rows >= _LEAST_TO_HOLD_OUT_FROM * lanes
    return held if is_large and min(count, run.kept_rows - count) >= LEAST_ROWS * lanes else []


def _without_rare_classes(context: Context, run: Run, found: FoundFiles, held: Spans) -> Spans:
    """The sums of a class are its mean. So it is in one part only, unless both have several of its rows."""
    if run.encoding.classes is None:
        return held
    totals = dict(sum((file.content for file in run.files), Content()).labels)
    least = _LEAST_OF_A_CLASS * sum(totals.values()) / run.kept_rows
    if rare := [label for label, weight in totals.items() if weight < least]:
        context.console.warn(
            f"The sums tell each class's mean, and so nearly give away the few rows of {listing(rare)}."
        )
    table, at_hand = table_at_hand(context, run, found, [])
    own = Copies(context.team, table, at_hand).keyed(spans.shared(held, at_hand))
    labels, which, counts = np.unique(own.labels, return_inverse=True, return_counts=True)
    left = np.array([totals[label] for label in labels.tolist()]) - np.bincount(which, own.weight)
    is_rare = (counts < _LEAST_OF_A_CLASS) | (left < least)
    return spans.without(held, spans.of_members(own.places[is_rare[which]].tolist()))


def _count(context: Context, run: Run, found: FoundFiles, rows: Spans) -> int:
    """Those that have a weight."""
    table, at_hand = table_at_hand(context, run, found, [])
    of_sums = spans.total(spans.without(rows, at_hand))
    return of_sums + len(Copies(context.team, table, at_hand).keyed(spans.shared(rows, at_hand)).places)


def _written(context: Context, checkpointer: Checkpointer, found: FoundFiles) -> Counts:
    team, state, last = context.team, checkpointer.state, checkpointer.unfinished
    assert state and last and last.fitted and last.sums
    fitted, whole = (team.on_root(partial(state.snapshot, name)) for name in (last.fitted, last.sums))
    run, content = whole.job.run, sum((file.content for file in whole.job.run.files), Content())
    held, weights = _count(context, run, found, fitted.job.held_out), run.encoding.class_weights
    large = (file for file in run.files if file.content.kept >= LEAST_ROWS)
    sources = sorted({f"{key:016x}" for file in large for key in (file.content.row_sum, *file.sources)})
    counts = Counts(run.kept_rows, held, f"{content.row_sum:016x}", content.labels, weights, content.totals, sources)

    def write() -> None:
        with replacing(context.model_path) as temporary:
            with writing_hdf5(temporary) as (file, _):
                write_layer(file, _layer(context.config.task, run), run.shape, _neurons(whole))
                write_sums(file, counts, *_parts(_part(fitted), _part(whole)))
            checkpointer.confirm_locks()

    with context.console.phase("write"):
        team.on_root(write)
    checkpointer.commit(Manifest())
    team.on_root(lambda: state.remove_unused(Manifest()))
    return counts


def _parts(fitted: Part, whole: Part) -> tuple[Part, Part]:
    """About the mean of all rows, since the run's own shift is made of single rows' values."""
    weight, ones = whole.totals[0, 0], whole.cross(slice(0, len(whole.shift)), slice(0, 1))[:, 0]
    shifts = whole.shift + (ones / weight if weight > 0 else 0), whole.target_shift
    held_out = replace(
        whole,
        gram=lambda *place: whole.gram(*place) - fitted.gram(*place),
        cross=lambda *place: whole.cross(*place) - fitted.cross(*place),
        totals=whole.totals - fitted.totals,
    )
    return fitted.about(*shifts), held_out.about(*shifts)


def _part(snapshot: Snapshot) -> Part:
    side = snapshot.job.side_sums
    cross = (lambda *place: side.cross[place]) if len(side.cross) else partial(snapshot.bundle.read, "cross")
    return Part(
        side.shift, snapshot.job.run.encoding.target_shift, partial(snapshot.bundle.read, "gram"), cross, side.totals
    )


def _layer(task: str, run: Run) -> LayerOutline:
    encoding = run.encoding
    training = {"id": run.id, "scale": run.scale, "class_weights": encoding.class_weights} | recorded(run.groups)
    training["gradient_weight"] = encoding.balance and encoding.balance.gradient_weight
    record = cast(Record, {"training": training})
    return LayerOutline(task, encoding.steps, run.signature.column_info, encoding.window, run.input_moments, record)


def _neurons(snapshot: Snapshot) -> Iterator[Layer]:
    run, source, first = snapshot.job.run, Source.of(snapshot), 0
    for activation, size in run.shape:
        for span in spans.pieces([(first, first := first + size)], columns_at_once(run.layer_height)):
            yield Layer(
                (Neurons.unpacked(activation, source.hidden(*span, run.layer_height), run.encoding.steps.width),)
            )
