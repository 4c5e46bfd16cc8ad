"""The one operation behind train, grow, merge and update: keep what earlier runs have summed, and find what is missing.

The neurons of the sources stand side by side at the start of the wanted network.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from elmmpi.base import spans
from elmmpi.base.spans import Span
from elmmpi.linalg.backends.cpu import Array
from elmmpi.linalg.tiles.grid import Grid, Tiling, Upper
from elmmpi.linalg.tiles.tiled import TiledMatrix
from elmmpi.model.activations import Layer, Neurons
from elmmpi.model.layer import SharedLayer
from elmmpi.model.neurons.groups import GivenNeurons, draw, require_same_neurons, wake
from elmmpi.parallel.team import Team
from elmmpi.solvers.choice import SOLVERS
from elmmpi.solvers.job import Job, Run, Search
from elmmpi.solvers.solver import Probe, side_for_outputs
from elmmpi.solvers.sums import Sums
from elmmpi.training.context import Context
from elmmpi.training.planning.layout import Layout
from elmmpi.training.state.folder import Snapshot
from elmmpi.training.state.sources import Source

# Sums made under a scaling this close are as good as any; further off, they are made again.
_SAME_SCALING = 1e-12

_SHIFT_ROWS = 256
_NEURONS_AT_ONCE = 2048


@dataclass(frozen=True)
class StoredSums:
    """Sums to start from, and where they go on the matrix's diagonal."""

    snapshot: Snapshot
    corner: int = 0
    fade: float = 1.0
    """The factor on them."""


def placed(run: Run, sources: Sequence[Source]) -> Iterator[tuple[Span, Source]]:
    """Each source with its neurons in the wanted network."""
    start = 0
    for source in sources:
        yield (start, min(start + source.neurons, run.neurons)), source
        start += source.neurons


def compare(run: Run, sources: Sequence[Source], search: Search | None) -> tuple[Job, list[StoredSums]]:
    """The passes that are left to make, and the sums that they add to."""
    solver, reused, others, stored = SOLVERS[run.form], [], [], []
    for span, source in placed(run, sources):
        if source.snapshot and _sums_fit(run, span, source):
            reused.append((span, source.snapshot.job))
            stored.append(StoredSums(source.snapshot, *solver.placement(run, span, source.run)))
        elif source.snapshot:
            others.append((span, source.snapshot.job))
    return solver.plan(run, search, reused, others), stored


def factored_size(run: Run, sources: Sequence[Source]) -> int:
    """How much of the matrix the first source's factor covers, if the ridge is the same."""
    span, source = next(placed(run, sources), ((0, 0), None))
    if not (source and source.finished and _sums_fit(run, span, source) and source.run.intercept == run.intercept):
        return 0
    return SOLVERS[run.form].factored_size(run, span, source.run)


def _sums_fit(run: Run, span: Span, source: Source) -> bool:
    if source.snapshot is None:
        return False
    old = source.run
    balance, earlier = run.encoding.balance, old.encoding.balance
    return (
        old.form == run.form
        and old.encoding.steps.distance(run.encoding.steps) <= _SAME_SCALING
        and (balance is None or earlier is None or balance.is_like(earlier))
        and set(old.encoding.class_weights) <= set(run.encoding.class_weights)
        and old.settings["solver.precision"] in ("double", run.settings["solver.precision"])
        and SOLVERS[run.form].can_reuse(run, span, source.snapshot.job)
    )


def shared_layer(context: Context, group: Team, run: Run, sources: Sequence[Source], layout: Layout) -> SharedLayer:
    """`group` is the ranks that stream the same rows."""
    blocks = Tiling.cut(run.neurons, min(group.size, run.neurons), run.neurons)
    span = blocks.block(group.rank - group.root)
    with context.team.together():
        own = _own_neurons(run, sources, span)
    sizes = layout.chunk_rows, layout.h_values, run.encoding.steps.width, run.layer_height
    return SharedLayer(group, blocks.block_edges, span, own, context.backend, *sizes, layout.recomputes)


def starting_sums(
    team: Team, hidden: SharedLayer, tiling: Tiling, grid: Grid, job: Job, stored: Sequence[StoredSums], probe: Probe
) -> Sums:
    """Only the first shard starts from the stored sums."""
    group, backend, is_first = hidden.team, hidden.backend, hidden.team.root == team.root
    gram = TiledMatrix(group, backend, tiling, replace(grid, first_rank=group.root))
    rows = slice(0, 0) if SOLVERS[job.run.form].problem_kind.holds_rows else hidden.columns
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
    values, kept = np.empty((run.layer_height, span[1] - span[0]), order="F"), 0
    for (first, kept), source in placed(run, sources):
        for start, stop in spans.within([span], first, kept):
            values[:, start - span[0] : stop - span[0]] = source.hidden(start - first, stop - first, len(values))
    summary, groups, first = run.summary, [], 0
    for group in run.groups:
        for start, stop in spans.pieces(spans.within([span], max(first, kept), first + group.size), _NEURONS_AT_ONCE):
            draw(group, start - first, stop - first, summary).packed(values[:, start - span[0] : stop - span[0]])
        for activation, (low, high) in group.stretches():
            for start, stop in spans.within([span], first + low, first + high):
                part = values[:, start - span[0] : stop - span[0]]
                neurons = Neurons.unpacked(activation, part, len(summary.ignored))
                wake(group, start - first, neurons, summary)
                if isinstance(group.settings.init, GivenNeurons) and start < kept < first + group.size:
                    require_same_neurons(group.settings, start - first, neurons[: min(stop, kept) - start])
                groups.append(replace(neurons, bias=neurons.bias.copy()))
        first += group.size
    return Layer(tuple(groups))


def _completed_shift(team: Team, job: Job, hidden: SharedLayer, probe: Probe) -> np.ndarray:
    """Give each neuron whose shift is still NaN its median over some rows, which no wild row can move."""
    run, shift, origin, backend = job.run, job.side_sums.shift, hidden.span[0], hidden.backend
    if not np.isnan(shift).any():
        return shift
    medians, z = np.zeros(run.neurons), backend.put(run.encoding.steps.apply(probe().x[:_SHIFT_ROWS], backend=backend))
    for start, stop in spans.pieces([hidden.span], _NEURONS_AT_ONCE):
        if np.isnan(shift[start:stop]).any() and SOLVERS[run.form].may_shift(run):
            h = hidden.kernel(hidden.own.part(start - origin, stop - origin)).outputs(z)
            with np.errstate(over="ignore", invalid="ignore"):  # the sums are checked for overflow
                medians[start:stop] = backend.get(backend.medians(h)).astype(backend.dtype)
    return np.where(np.isnan(shift), team.broadcast_array(hidden.team.sum(medians), team.root), shift)
