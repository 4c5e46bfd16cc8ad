"""Choosing the neurons to keep, from a finished run's stored sums. The mathematics is in solver/selection.py."""

import math
from collections.abc import Generator

import numpy as np

from elmmpi.data.encoding import Encoding
from elmmpi.forms.comparison import StoredSums
from elmmpi.network.record import Pruning
from elmmpi.parallel.pacing import paced
from elmmpi.planning.layout import Layout, choose_layout
from elmmpi.planning.sizing import problem_of
from elmmpi.runs.context import Context
from elmmpi.runs.found_files import FoundFiles
from elmmpi.runs.job_table import prober
from elmmpi.runs.sources import Source
from elmmpi.settings.errors import InputError
from elmmpi.settings.wording import amount, counted
from elmmpi.solver.primal import PrimalEquations
from elmmpi.solver.ridge import damping_for
from elmmpi.solver.selection import Selection
from elmmpi.training.assembly import shared_layer, starting_sums

_ROUNDING = 1e-28
"""Of its squares, the most that a constant target can seem to vary."""
_FRACTIONS = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 3 / 8, 1 / 2, 3 / 4, 1)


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
    damping = max(base.finished.damping, damping_for(run.ridge, equations.system.mean_diagonal))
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
