"""Writing the model with the record of its run, and committing the state that goes with it. Collective."""

import os
import platform
import shutil
import sys
from copy import deepcopy
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar, cast

from elmmpi import __version__
from elmmpi.base import spans
from elmmpi.base.errors import ElmError, Stopped, WriteFailure
from elmmpi.base.hdf5_output import writing_hdf5
from elmmpi.base.writing import replacing
from elmmpi.linalg.ridge import Solution
from elmmpi.linalg.tiles.bundle import BundleName
from elmmpi.model.calibration import Calibration
from elmmpi.model.checked import columns_at_once
from elmmpi.model.layer import SharedLayer
from elmmpi.model.metrics import squared_error_metrics
from elmmpi.model.model import ModelOutline
from elmmpi.model.model_file import write_model, write_record
from elmmpi.model.neurons.groups import recorded
from elmmpi.model.record import Pilots, Pruning, RankTimings, Record, Timings, Training, TrainingFile, TuningRecord
from elmmpi.parallel.resources import blas_kernel, peak_memory
from elmmpi.solvers.job import Factoring, Run
from elmmpi.solvers.problem import Problem
from elmmpi.solvers.sums import Fit, Sketch
from elmmpi.training.context import Context
from elmmpi.training.planning.layout import Layout
from elmmpi.training.scoring import EvaluationRows, score
from elmmpi.training.state.checkpoints import Checkpointer
from elmmpi.training.state.folder import Finished, Manifest

T = TypeVar("T")


@dataclass(frozen=True)
class Trained:
    run: Run
    layout: Layout
    hidden: SharedLayer
    solution: Solution
    fit: Fit

    @property
    def novelty(self) -> Sketch | None:
        """Scaled so that the judging rows have a median of 1."""
        leverage = self.run.tuning.calibration.leverage if self.run.tuning else None
        return self.fit.sketch.over(leverage[0]) if self.fit.sketch and leverage is not None else None


def publish(
    context: Context,
    checkpointer: Checkpointer,
    trained: Trained,
    evaluations: dict[str, EvaluationRows],
    base: Finished | None,
) -> ModelOutline:
    """`base` is the output's own finished run, if this one continues it.

    The model is in place before the test data is touched, and the old state stays until the very end.
    """
    team, console, run, solution = context.team, context.console, trained.run, trained.solution
    factor = save_factor(checkpointer, trained.layout.problem, run, solution)
    solution.factor.tiles.clear()
    record = new_record(context, checkpointer, trained.layout, run, trained.fit, base)
    outline = _outline(context.config.task, trained, record)
    with console.phase("write"):
        _write_model(context, checkpointer, outline, trained)

    failure, written = None, f"The new model {context.model_path} is written and whole"
    try:
        for name, rows in evaluations.items():
            with console.phase("score"):
                record["metrics"][name], sample = score(
                    context, trained.hidden, run.encoding, trained.fit, outline.calibration, rows.renewed(context)
                )
            if sample:
                record.setdefault("residuals", {})[name] = sample
        record["timings"] = timings(context)
        if evaluations:
            team.on_root(lambda: _amend_model(context.model_path, checkpointer, record))
    except Stopped:
        raise
    except ElmError as error:
        failure = type(error)(f"{written}, but scoring it failed: {error}")
    state, sums = checkpointer.state, checkpointer.unfinished.sums if checkpointer.unfinished else None
    if state and factor and sums:
        model = os.path.relpath(context.model_path.resolve(), state.path.resolve())
        made = record["training"]
        try:
            finished = Finished(run.id, tuple(made["requests"]), made["seconds"], sums, factor, solution.damping, model)
            checkpointer.commit(Manifest(finished))
        except WriteFailure as error:
            raise WriteFailure(f"{written}, but its state is not. {error} The same command completes it.") from None
    if failure:
        raise failure
    return replace(outline, record=team.broadcast(record))


def save_factor(checkpointer: Checkpointer, problem: Problem, run: Run, solution: Solution) -> BundleName | None:
    """So that a stop from here on loses no solve. The calibration goes with it."""
    is_kept = problem.stores_factor and solution.damping
    factor = checkpointer.write("factor", {"factor": solution.factor.placed() if is_kept else ()}, run.tuning)
    if is_kept:
        checkpointer.keep_factor(factor, Factoring(run.ridge, solution.damping, solution.factor.tiling.size, 0))
    return factor


def _outline(task: str, trained: Trained, record: Record) -> ModelOutline:
    run, fit, encoding, sketch = trained.run, trained.fit, trained.run.encoding, trained.novelty
    calibration = run.tuning.calibration if run.tuning else Calibration.guessed(encoding, fit.errors / fit.weight)
    ridges, columns = (trained.solution.ridge, run.ridge), run.signature.column_info
    outline = ModelOutline(
        task,
        encoding.steps.for_prediction(),
        run.neurons,
        fit.bias,
        *ridges,
        encoding.classes,
        calibration,
        record,
        columns,
    )
    outline = replace(outline, own_ridges=fit.ridges, input_moments=run.input_moments, window=encoding.window)
    return replace(outline, novelty_bias=sketch.bias if sketch else None)


def _write_model(context: Context, checkpointer: Checkpointer, outline: ModelOutline, trained: Trained) -> None:
    """The root takes the output weights and the hidden layer from their owners, a piece at a time."""
    team, run, hidden = context.team, trained.run, trained.hidden
    is_first = hidden.team.root == team.root
    weights = (
        hidden.team.stacked(own[:, start:stop], hidden.span[0], run.neurons)
        for own in (one.weights for one in (trained.fit, trained.novelty) if one and is_first)
        for start, stop in spans.pieces([(0, own.shape[1])], columns_at_once(run.neurons))
    )
    wanted = [(0, run.neurons)] if is_first else []
    pieces = (piece for _, piece in hidden.pieces(wanted, columns_at_once(outline.steps.width)))
    try:
        if team.is_root:
            with replacing(context.model_path) as temporary:
                with writing_hdf5(temporary) as (file, _):
                    write_model(file, replace(outline, steps=run.encoding.steps), weights, run.shape, pieces)
                checkpointer.confirm_locks()
    except ElmError as error:
        team.defer_error(error)
    for _ in chain(weights, pieces):  # all that the other ranks do, and what the root has left if it failed
        pass
    team.raise_if_any_failed()


def _amend_model(path: Path, checkpointer: Checkpointer, record: Record) -> None:
    with replacing(path) as temporary:
        shutil.copyfile(path, temporary)
        with writing_hdf5(temporary, "r+") as (file, _):
            write_record(file, record)
        checkpointer.confirm_locks()


def new_record(
    context: Context, checkpointer: Checkpointer, layout: Layout, run: Run, fit: Fit, base: Finished | None
) -> Record:
    metrics = {"rows": run.kept_rows} | squared_error_metrics(fit.errors, fit.total_squares, fit.weight)
    if run.encoding.balance:  # the sums do not tell the values' errors from those of the derivatives
        metrics = {"rows": run.kept_rows, "residual": fit.relative_error}
    libraries = {name: sys.modules[name].__version__ for name in ("numpy", "scipy", "h5py")}
    libraries |= {} if layout.device == "cpu" else {"torch": str(sys.modules["torch"].__version__)}
    record = Record(
        config=context.config.model_dump(mode="json"),
        versions={"elmmpi": __version__, "python": platform.python_version(), **libraries, "blas": blas_kernel()},
        training=_training(context, checkpointer, layout, run, base),
        metrics={"train": metrics | ({} if fit.rounding_error is None else {"rounding_error": fit.rounding_error})},
        timings=timings(context),
    )
    if tuning := run.tuning:
        record["tuning"] = _filled(TuningRecord, tuning, {})
    if run.pilots:
        record["pilots"] = cast(Pilots, run.pilots)
    if run.pruning:
        record["pruning"] = cast(Pruning, run.pruning)
    if fit.convergence:
        record["convergence"] = fit.convergence
    return record


def timings(context: Context) -> Timings:
    own = RankTimings(
        phases=dict(context.console.timings),
        flops=context.backend.flops,
        peak_memory_bytes=peak_memory(),
        received=deepcopy(context.team.received),
    )
    ranks = context.team.collect([own])
    return Timings(total=context.console.elapsed, phases=ranks[0]["phases"], ranks=ranks)


def _training(
    context: Context, checkpointer: Checkpointer, layout: Layout, run: Run, base: Finished | None
) -> Training:
    finished, folder = checkpointer.manifest.finished, os.path.dirname(os.path.realpath(context.model_path))
    earlier = [request for request in base.requests if request != checkpointer.request] if base else []
    own: dict[str, Any] = {
        "id": run.id,
        "replaces": finished.run_id if finished else None,
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "seconds": context.team.broadcast(checkpointer.seconds + (base.seconds if base else 0)),
        "requests": [*earlier, checkpointer.request],
        "class_weights": run.encoding.class_weights,
        "gradient_weight": run.encoding.balance and run.encoding.balance.gradient_weight,
        "rows": run.kept_rows,
        "skipped_rows": sum(file.content.skipped for file in run.files),
        "row_sum": f"{run.row_sum:016x}",
        "files": [_filled(TrainingFile, file, {"digest": f"{file.digest:016x}"}) for file in run.files],
        "state": os.path.relpath(os.path.realpath(checkpointer.state.path), folder) if checkpointer.state else None,
        "layout": {
            "ranks": layout.ranks,
            "device": context.backend.name,
            "threads": context.resources.threads,
            "row_shards": layout.shards,
            "tile_size": layout.tile,
            "chunk_rows": layout.chunk_rows,
            "lean": layout.lean,
            "recompute": layout.recomputes,
        },
        "warnings": context.console.warnings,
    }
    return _filled(Training, run, own | recorded(run.groups))


def _filled(kind: type[T], source: object, given: dict[str, Any]) -> T:
    """A part of a record. What is not `given` is the source's attribute of that name."""
    return cast(T, {key: given[key] if key in given else getattr(source, key) for key in kind.__annotations__})
