"""A model of the neurons that matter most, from a run that stays untouched."""

import math
from collections.abc import Generator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from elmmpi.base.errors import ElmError, InputError, Stopped
from elmmpi.base.wording import amount, counted
from elmmpi.base.writing import require_output
from elmmpi.linalg.ridge import damping_for, is_too_small
from elmmpi.linalg.selection import Selection
from elmmpi.model.feed import Encoding
from elmmpi.model.model_file import read_outline
from elmmpi.model.record import Pruning
from elmmpi.parallel.pacing import paced
from elmmpi.parallel.team import Team
from elmmpi.solvers.choice import SOLVERS
from elmmpi.solvers.gram import PrimalEquations
from elmmpi.training.config.schema import Config, Output
from elmmpi.training.context import Context
from elmmpi.training.defining import new_id
from elmmpi.training.files.job_table import prober
from elmmpi.training.files.scanning import FoundFiles
from elmmpi.training.flow import Result, carry_out
from elmmpi.training.planning.layout import Layout, choose_layout
from elmmpi.training.planning.sizing import problem_of
from elmmpi.training.reuse import StoredSums, shared_layer, starting_sums
from elmmpi.training.scoring import open_evaluations, validation_table
from elmmpi.training.state.checkpoints import Checkpointer, open_run
from elmmpi.training.state.history import own_state, require_same_settings
from elmmpi.training.state.sources import Source, pruned
from elmmpi.training.tuning.grouping import NoJudges
from elmmpi.training.tuning.judging_rows import Judging

_ROUNDING = 1e-28
"""Of its squares, the most that a constant target can seem to vary."""
_FRACTIONS = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 3 / 8, 1 / 2, 3 / 4, 1)


def prune(team: Team, config: Config, to: int, out: Path) -> Result:
    """It is a run with its own output and no state, whose sums are a part of the stored ones. Collective."""
    if out.suffix.lower() == ".onnx":
        raise InputError(f"--out {out}: prune writes HDF5, so end the name in .h5. Then `export` makes ONNX of it.")
    team.on_root(lambda: require_output(out, "pruned model", [config.output.model], _is_pruned))
    layout, output = config.layout.model_copy(update={"lean": False}), Output(model=str(out.absolute()), state=False)
    own = config.model_copy(update={"layout": layout, "output": output})
    with open_run(team, own, {"command": "prune", "--to": to}) as (context, checkpointer):
        base = _finished_run(given := replace(context, config=config), to)
        evaluations = open_evaluations(context, base.run.signature)
        try:
            pruning = select(given, base, to)
            assert base.snapshot
            kept = Source.of(pruned(base.snapshot, np.sort(pruning["order"])))
            tuning = kept.run.tuning.outdated() if kept.run.tuning else None
            run = replace(kept.run, id=new_id(context), tuning=tuning, pruning=dict(pruning))
            # Every training row has had a say in the choice, so none may judge.
            run = replace(run, files=tuple(replace(file, spared=[]) for file in run.files))
            found, search = FoundFiles(), None
            if validation := validation_table(evaluations):
                with suppress(NoJudges):
                    search = Judging(given, run, found).search(False, False, validation)
            return carry_out(context, checkpointer, run, search, [kept], found, evaluations)
        except Stopped:
            raise ElmError("Stopped on request. prune has no checkpoints, so run it again.") from None


def _finished_run(context: Context, to: int) -> Source:
    """It takes no lock and writes nothing."""
    reader = Checkpointer(context, {})
    if state := reader.state:
        reader.manifest = context.team.on_root(state.manifest)
    base = own_state(context, reader)
    require_same_settings(context, base)
    if remedy := SOLVERS[base.run.form].sums_of_neurons_by:
        raise InputError(
            f"prune needs the neurons' sums over all rows, which a run in the {base.run.form} form does not keep. "
            f"`update --set {remedy}` makes them from the rows; with --from, it leaves this run as it is."
        )
    if to > base.neurons:
        raise InputError(f"--to {to} is above the network's {base.neurons} neurons.")
    return base


def _is_pruned(path: Path) -> bool:
    try:
        return "pruning" in read_outline(path).record
    except InputError:
        return False


def select(context: Context, base: Source, count: int) -> Pruning:
    """Collective."""
    assert base.snapshot and base.finished
    team, console, run, layout = context.team, context.console, base.run, _layout(context, base, count)
    with console.phase("prepare"):
        hidden = shared_layer(context, team, run, [base], layout)
        sums = starting_sums(
            team,
            hidden,
            *layout.tiles(),
            base.snapshot.job,
            [StoredSums(base.snapshot)],
            prober(context, run, FoundFiles(), []),
        )
        equations = PrimalEquations(sums, run.encoding, run.intercept)
    ridge = 0.0 if is_too_small(equations.system, run.ridge) else run.ridge
    damping = max(base.finished.damping, damping_for(ridge, equations.system.mean_diagonal))
    selection = Selection(sums.gram, equations.system, damping, count, _say(run.encoding, equations))

    def steps() -> Generator[None, None, None]:
        for _ in range(count):
            selection.step()
            yield

    with console.phase("select"), console.meter("Select", count, "neurons") as report:
        for _ in paced(team, steps()):
            report(len(selection.chosen))
        sizes = sorted({math.ceil(fraction * count) for fraction in _FRACTIONS})
        errors = np.maximum(equations.squares.sum() - np.array(list(map(selection.gain, sizes))), 0)
    rmse = np.sqrt(errors / (sums.totals[0, 0] * run.encoding.outputs)).tolist()
    curve = [{"neurons": size, "rmse": error} for size, error in zip(sizes, rmse, strict=True)]
    return Pruning(run=run.id, neurons=run.neurons, order=selection.chosen, curve=curve)


def _say(encoding: Encoding, equations: PrimalEquations) -> np.ndarray:
    """Each target counts by its own variance, so that its unit does not matter. Classes and labels count alike."""
    if encoding.classes is not None or encoding.multilabel:
        return np.ones(encoding.outputs)
    size = equations.total_squares + equations.weight * encoding.target_shift**2
    unit = np.where(equations.total_squares > _ROUNDING * size, equations.total_squares, size)
    return 1 / np.where(unit > 0, unit, np.inf)


def _layout(context: Context, base: Source, count: int) -> Layout:
    """A lean solve holds about as much as the sums take. Beside them are the factor's columns, and its root's part."""
    config, resources = context.config, context.resources
    settings = config.layout.model_copy(update={"row_shards": 1, "lean": True})
    layout = choose_layout(problem_of(config, base.run), context.team.size, settings, machine=context.machine)
    need, limit, source = (
        layout.memory + 8 * count * (layout.block_width + count),
        resources.memory,
        resources.memory_source,
    )
    if (gpu := context.machine.gpu) and layout.gpu_memory > gpu.memory:
        need, limit, source = layout.gpu_memory, int(gpu.memory), gpu.memory_source
    if need > limit:
        raise InputError(
            f"Not enough memory: choosing {count:,} of {base.neurons:,} neurons on {counted(layout.ranks, 'rank')} "
            f"needs {amount(need, 'B')} a rank, and {source} allows {amount(limit, 'B')}. Use more ranks with that "
            "much memory each, or keep fewer neurons."
        )
    return layout
