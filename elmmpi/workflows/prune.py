"""A model of the neurons that matter most, from a run that stays untouched."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from elmmpi.files.outputs import require_output
from elmmpi.network.model_file import read_outline
from elmmpi.parallel.team import Team
from elmmpi.runs.checkpoints import Checkpointer, open_run
from elmmpi.runs.context import Context
from elmmpi.runs.first_run import new_id
from elmmpi.runs.found_files import FoundFiles
from elmmpi.runs.grouping import NoJudges
from elmmpi.runs.sources import Source
from elmmpi.runs.starting_point import own_state, require_same_settings
from elmmpi.settings.errors import ElmError, InputError, Stopped
from elmmpi.settings.schema import Config, Output
from elmmpi.state.pruned import pruned
from elmmpi.training.flow import Result, carry_out
from elmmpi.training.pruning import select
from elmmpi.tuning.scoring import open_evaluations, validation_table
from elmmpi.tuning.search_plan import Judging

_REMEDIES = {"dual": "solver.form=primal", "iterative": "solver.method=direct"}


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
    if remedy := _REMEDIES.get(base.run.form):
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
