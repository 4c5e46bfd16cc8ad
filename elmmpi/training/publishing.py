"""Writing the model, and committing the state that goes with it. Collective."""

import os
import shutil
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from elmmpi.files.atomic import replacing
from elmmpi.files.hdf5_output import writing_hdf5
from elmmpi.network.checked import columns_at_once
from elmmpi.network.model import ModelOutline
from elmmpi.network.model_file import write_model, write_record
from elmmpi.network.record import Record
from elmmpi.network.uncertainty import Calibration
from elmmpi.parallel import spans
from elmmpi.planning.layout import Layout
from elmmpi.runs.checkpoints import Checkpointer
from elmmpi.runs.context import Context
from elmmpi.settings.errors import ElmError, Stopped, WriteFailure
from elmmpi.solver.equations import Fit, Sketch
from elmmpi.solver.ridge import Solution
from elmmpi.solver.shared_layer import SharedLayer
from elmmpi.state.bundle import BundleName
from elmmpi.state.folder import Factoring, Finished, Manifest
from elmmpi.state.records import Run
from elmmpi.training.recording import new_record, timings
from elmmpi.tuning.scoring import EvaluationRows, score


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
    factor = save_factor(checkpointer, run, solution)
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
                    context, trained.hidden, run.encoding, trained.fit, rows.renewed(context)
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


def save_factor(checkpointer: Checkpointer, run: Run, solution: Solution) -> BundleName | None:
    """So that a stop from here on loses no solve.

    The iterative method saves none: that of a sample is soon made again, and the next command changes it.
    """
    factor = checkpointer.write("factor", {"factor": () if run.target else solution.factor.placed()}, run.tuning)
    if not run.target:
        checkpointer.keep_factor(factor, Factoring(run.ridge, solution.damping, solution.factor.tiling.size, 0))
    return factor


def _outline(task: str, trained: Trained, record: Record) -> ModelOutline:
    run, fit, encoding, sketch = trained.run, trained.fit, trained.run.encoding, trained.novelty
    calibration = run.tuning.calibration if run.tuning else Calibration.guessed(encoding, fit.errors / fit.weight)
    ridges, columns = (trained.solution.ridge, run.ridge), run.signature.column_info
    outline = ModelOutline(
        task, encoding.steps, run.neurons, fit.bias, *ridges, encoding.classes, calibration, record, columns
    )
    moments = np.nan_to_num([run.inputs.mean, run.inputs.deviation])
    return replace(outline, own_ridges=fit.ridges, novelty_bias=sketch.bias if sketch else None, input_moments=moments)


def _write_model(context: Context, checkpointer: Checkpointer, outline: ModelOutline, trained: Trained) -> None:
    """The root takes the output weights and the hidden layer from their owners, a piece at a time."""
    team, run, hidden = context.team, trained.run, trained.hidden
    is_first = hidden.team.root == team.root
    weights = (
        hidden.team.stacked(own[:, start:stop], hidden.span[0], run.neurons)
        for own in (one.weights for one in (trained.fit, trained.novelty) if one and is_first)
        for start, stop in spans.pieces([(0, own.shape[1])], columns_at_once(run.neurons))
    )
    wanted, shape = [(0, run.neurons)] * is_first, [(group.design.activation, group.size) for group in run.groups]
    pieces = (piece for _, piece in hidden.pieces(wanted, columns_at_once(outline.steps.width)))
    try:
        if team.is_root:
            with replacing(context.model_path) as temporary:
                with writing_hdf5(temporary) as (file, _):
                    write_model(file, outline, weights, shape, pieces)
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
