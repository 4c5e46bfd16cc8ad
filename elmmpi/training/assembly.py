"""Setting up each rank's part of a job: its neurons and its tiles. All of it is collective."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from elmmpi.backend.activations import Neurons
from elmmpi.backend.cpu import Array
from elmmpi.forms.comparison import FORMS, StoredSums, placed
from elmmpi.forms.form import side_for_outputs
from elmmpi.network.drawing import draw, wake
from elmmpi.network.given import require_same_neurons
from elmmpi.network.layer import Layer
from elmmpi.parallel import spans
from elmmpi.parallel.grid import Grid
from elmmpi.parallel.spans import Span
from elmmpi.parallel.team import Team
from elmmpi.parallel.tiling import Tiling, Upper
from elmmpi.planning.layout import Layout
from elmmpi.runs.context import Context
from elmmpi.runs.job_table import Probe
from elmmpi.runs.sources import Source
from elmmpi.settings.schema import GivenNeurons
from elmmpi.solver.shared_layer import SharedLayer
from elmmpi.solver.sums import Sums
from elmmpi.state.records import Job, Run
from elmmpi.tiles.tiled import TiledMatrix

_SHIFT_ROWS = 256
_NEURONS_AT_ONCE = 2048


def shared_layer(context: Context, group: Team, run: Run, sources: Sequence[Source], layout: Layout) -> SharedLayer:
    """`group` is the ranks that stream the same rows."""
    blocks = Tiling.cut(run.neurons, min(group.size, run.neurons), run.neurons)
    span = blocks.block(group.rank - group.root)
    with context.team.together():
        own = _own_neurons(run, sources, span)
    return SharedLayer(group, blocks.block_edges, span, own, context.backend, layout.chunk_rows, layout.recomputes)


def starting_sums(
    team: Team, hidden: SharedLayer, tiling: Tiling, grid: Grid, job: Job, stored: Sequence[StoredSums], probe: Probe
) -> Sums:
    """Only the first shard starts from the stored sums."""
    group, backend, is_first = hidden.team, hidden.backend, hidden.team.root == team.root
    gram = TiledMatrix(group, backend, tiling, replace(grid, first_rank=group.root))
    rows = slice(0, 0) if FORMS[job.run.form].keeps_rows else hidden.columns
    cross = np.zeros((rows.stop - rows.start, 1 + job.run.encoding.outputs), order="F")
    with team.together():
        for i, j in gram.mine(Upper(range(tiling.count))):
            gram.tiles[i, j] = _stored_tile(gram, i, j, stored) if stored and is_first else gram.blank((i, j))
        if is_first and len(cross):
            cross[:] = _stored_cross(job, stored, rows)
    return Sums(team, gram, _completed_shift(team, job, hidden, probe), backend.put(cross), job.side_sums.totals)


def _stored_tile(gram: TiledMatrix, i: int, j: int, stored: Sequence[StoredSums]) -> Array:
    values, edges = np.zeros(gram.shape((i, j)), order="F"), gram.tiling.edges
    for part in stored:
        part.snapshot.bundle.add_to(values, "gram", edges[i] - part.corner, edges[j] - part.corner)
    values *= stored[0].fade  # only a single source can have faded
    return gram.backend.put(values)


def _stored_cross(job: Job, stored: Sequence[StoredSums], rows: slice) -> np.ndarray:
    if len(job.side_sums.cross):
        return job.side_sums.cross[rows]
    bundle, old = stored[0].snapshot.bundle, stored[0].snapshot.job.run
    return stored[0].fade * side_for_outputs(
        job.run, old, bundle.read("cross", rows, slice(0, 1 + old.encoding.outputs))
    )


def _own_neurons(run: Run, sources: Sequence[Source], span: Span) -> Layer:
    """Neurons that exist are read, so they stay the same bit for bit. The others are drawn."""
    values = np.empty((run.encoding.steps.width + 1, span[1] - span[0]), order="F")
    kept = 0
    for (first, kept), source in placed(run, sources):
        for start, stop in spans.within([span], first, kept):
            values[:, start - span[0] : stop - span[0]] = source.hidden(start - first, stop - first)
    summary = run.summary
    groups, first = [], 0
    for group in run.groups:
        for start, stop in spans.pieces(spans.within([span], max(first, kept), first + group.size), _NEURONS_AT_ONCE):
            drawn = draw(group, start - first, stop - first, summary)
            values[:-1, start - span[0] : stop - span[0]] = drawn.weights
            values[-1, start - span[0] : stop - span[0]] = drawn.bias
        for start, stop in spans.within([span], first, first + group.size):
            part = values[:, start - span[0] : stop - span[0]]
            wake(group, start - first, part[:-1], summary)
            if isinstance(group.settings.init, GivenNeurons) and start < kept < first + group.size:
                count = min(stop, kept) - start
                require_same_neurons(group.settings, slice(start - first, start - first + count), part[:, :count])
            groups.append(Neurons(group.design.activation, part[:-1], part[-1].copy()))
        first += group.size
    return Layer(tuple(groups))


def _completed_shift(team: Team, job: Job, hidden: SharedLayer, probe: Probe) -> np.ndarray:
    """Give each neuron whose shift is still NaN its median over some rows, which no wild row can move."""
    run, shift, origin, backend = job.run, job.side_sums.shift, hidden.span[0], hidden.backend
    if not np.isnan(shift).any():
        return shift
    medians, z = np.zeros(run.neurons), backend.put(run.encoding.steps.apply(probe().x[:_SHIFT_ROWS], backend=backend))
    for start, stop in spans.pieces([hidden.span], _NEURONS_AT_ONCE):
        if np.isnan(shift[start:stop]).any() and FORMS[run.form].may_shift(run):
            h = hidden.exact.part(start - origin, stop - origin).new_outputs(z, backend)
            with np.errstate(over="ignore", invalid="ignore"):  # the sums are checked for overflow
                medians[start:stop] = backend.get(backend.medians(h)).astype(backend.dtype)
    return np.where(np.isnan(shift), team.broadcast_array(hidden.team.sum(medians), team.root), shift)
