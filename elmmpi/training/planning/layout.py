"""How a problem is spread over ranks, and what that costs. Pure arithmetic, for any number of ranks."""

import math
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

from elmmpi.base.errors import InputError
from elmmpi.data.holdout import most_scored_rows
from elmmpi.data.summaries import most_sampled_values
from elmmpi.linalg.backends.cpu import DEVICE_PIECE_VALUES
from elmmpi.linalg.tiles.grid import Grid, Tiling, grid_shape, sums_grid
from elmmpi.linalg.tiles.schedule import panel_slots
from elmmpi.linalg.tiles.substitution import BATCH_VALUES
from elmmpi.model.calibration import NOVELTY_PROBES
from elmmpi.model.kernels.choice import compiler_bytes
from elmmpi.model.kernels.plain import DEVICE_H_VALUES
from elmmpi.solvers.problem import Problem
from elmmpi.training.config.schema import LayoutSettings
from elmmpi.training.planning.machine import MIB, Machine, Sizes, sizes_for

MOST_ROWS_TO_CROSS_VALIDATE = 1500
UNHIDDEN = 0.5
"""The share of their time on the link by which messages delay the products that they overlap."""
_SHALLOWEST_CHUNK = 128
_FLOPS_FOR_A_VALUE_FROM_AFAR = 2048
_ROWS_FOR_A_SHARD = 50_000
_LAYER_BUDGET, _ROW_BUDGET = 256 * MIB, 64 * MIB
_TARGET_BUDGET, _FEWEST_ROWS_OF_TARGETS = 16 * MIB, 256
_PASS_BUDGET, _PASS_VALUES = 2 * MIB, 2**27
_GPU_LIBRARY_BYTES = 512 * MIB
_SMALL_FILES_BYTES = 2**16
_BYTES_FOR_A_TILE = 120  # every rank knows each tile's place in the state


@dataclass(frozen=True)
class Layout:
    problem: Problem
    ranks: int
    shards: int
    """Groups of ranks that each stream their own rows into a copy of the tiles."""
    tile: int
    chunk_rows: int
    """Rows in a chunk, or neurons in the dual form."""
    lean: bool
    """The solve reads the sums back from the state, and keeps no copy of them in memory."""
    recomputes: bool = False
    """A rank makes the columns of H that it needs from other blocks, and does not receive them."""
    device: str = "cpu"
    pass_rows: int = 0
    """That a chunk may have in a pass, where a row is far less work than in the stream."""

    @property
    def sizes(self) -> Sizes:
        return sizes_for(self.device)

    @property
    def group_size(self) -> int:
        return self.ranks // self.shards

    @property
    def blocks(self) -> int:
        return min(self.group_size, self.problem.size)

    @property
    def block_width(self) -> int:
        return math.ceil(self.problem.size / self.blocks)

    def tiles(self, breaks: Iterable[int] = ()) -> tuple[Tiling, Grid]:
        """Of the sums, with their owners in the first shard."""
        return sums_grid(self.problem.size, self.blocks, self.tile, breaks)

    @property
    def foreign_columns(self) -> float:
        """About how many columns of H a rank needs from other blocks."""
        rows, columns = grid_shape(self.blocks)
        return self.problem.size * (1 - (1 - 1 / rows) * (1 - 1 / columns)) * (1 - 1 / self.blocks)

    @property
    def h_values(self) -> float:
        """That a rank makes."""
        problem = self.problem
        return problem.rows * problem.streamed_share * problem.neurons * (1 + problem.passes) / self.ranks

    @property
    def matrix_bytes(self) -> int:
        """Of all upper tiles."""
        return 4 * self.problem.size * (self.problem.size + self.tile)

    @property
    def solve_buffer_bytes(self) -> int:
        """Two rows of tiles, of which a rank needs those in its row and its column of the grid."""
        rows, columns = grid_shape(self.ranks)
        fraction = min(1 / rows + 1 / columns, 1) * (1 - 1 / self.ranks)
        return int(2 * 8 * self.tile * self.problem.size * fraction)

    @property
    def passes_alone(self) -> bool:
        """Whether each rank has a copy of all neurons for the iterative method's passes."""
        return self._layer_bytes <= _LAYER_BUDGET

    @property
    def rows_alone(self) -> int:
        """In a chunk of such a pass, or 0."""
        return max(self.chunk_rows, self.pass_rows) if self.passes_alone else 0

    @property
    def _layer_bytes(self) -> int:
        """As it is, and as a pass wants it."""
        return 16 * self.problem.neurons * (self.problem.inputs + 1)

    @property
    def _pass_bytes(self) -> float:
        problem = self.problem
        if not self.passes_alone:
            return problem.pass_memory(
                self._layer_bytes / (2 * self.blocks), self.chunk_rows * self.block_width, self.chunk_rows
            )
        tall = min(problem.inputs + problem.outputs + 64, self.chunk_rows)
        return problem.pass_memory(self._layer_bytes, tall * problem.neurons, self.rows_alone)

    @property
    def _stream_bytes(self) -> float:
        """The columns of H, the layer that makes them, and the chunks."""
        problem, foreign = self.problem, self.foreign_columns
        value_bytes = problem.widest_product_bytes
        held = min(foreign, problem.size / grid_shape(self.blocks)[1] * (1 - 1 / self.blocks))
        slots = 1 if self.recomputes else panel_slots(value_bytes * self.chunk_rows * self.tile)
        panels = self.block_width * (1 if self.recomputes else min(self.blocks, 2))
        columns = panels + held + min(foreign - held, slots * self.tile)
        layer = 8 * (problem.inputs + 1) * foreign if self.recomputes else 0.0
        row = 3 * (value_bytes * problem.inputs + 8 * problem.y_width) + (8 + value_bytes % 8) * problem.outputs
        if problem.derivative_width:  # with the terms of their lines, and the weights of other blocks
            row += 40 * (problem.derivative_width + min(self.block_width, 1024))
            layer = 16 * (problem.inputs + 1) * (foreign + self.block_width) + 16 * self.tile**2
        return self.chunk_rows * (value_bytes * columns + row) + layer + problem.band_bytes

    @property
    def _target_bytes(self) -> float:
        """For the solve: the right-hand sides and the weights of a block, sums under way, and the judging rows."""
        problem, outputs = self.problem, self.problem.outputs
        blocks = problem.solved_values(self.block_width, self.blocks, math.ceil(problem.neurons / self.group_size))
        under_way = 2 * min(BATCH_VALUES, problem.size * outputs)
        judging = min(most_scored_rows(outputs), problem.rows // 10) if problem.trials else 0
        judged = outputs if problem.has_classes else 1.5 * outputs + 6 * outputs / self.ranks
        scored = min(self.chunk_rows, judging) * (2 * outputs + 3 * problem.y_width)
        return 8 * (blocks * outputs + max(under_way, scored) + judging * judged)

    @property
    def memory(self) -> int:
        """The peak, in bytes of the host's memory, of the rank that needs most."""
        problem = self.problem
        reading = min(16 * MIB, 24 * problem.rows * (problem.inputs + problem.y_width))
        bookkeeping = _BYTES_FOR_A_TILE * (problem.size / self.tile) ** 2 / 2
        arrays = self._array_bytes(self._gram_bytes, self._factor_bytes)
        if self.device != "cpu":  # tiles pass through the host, for a checkpoint or on their way to other ranks
            moving = 16 * self.tile**2 + (self._gram_bytes + self._factor_bytes if self.ranks > 1 else 0.0)
            if self.device == "gpu":  # PyTorch rounds each pinned block up to a power of two, and keeps it
                moving *= 2 ** math.ceil(math.log2(self.tile**2)) / self.tile**2
            arrays = self._array_bytes(0, moving) + (self._device_bytes if self.device != "gpu" else 0.0)
        training = max(bookkeeping + arrays, problem.pilots.memory if problem.pilots else 0)
        values = max(self.h_values if self.device == "cpu" else 0, problem.pilots.h_values if problem.pilots else 0)
        libraries = compiler_bytes(values) + (problem.pilots.library_bytes if problem.pilots else 0)
        return int(self.sizes.program_bytes + libraries + reading + training + 3 * problem.step_bytes)

    @property
    def gpu_memory(self) -> int:
        """Likewise, of its GPU."""
        return int(self._device_bytes + _GPU_LIBRARY_BYTES) if self.device == "gpu" else 0

    @property
    def second_pass_memory(self) -> int:
        return self.memory + int(self._second_pass_bytes if self.device != "gpu" else 0)

    @property
    def second_pass_gpu_memory(self) -> int:
        return self.gpu_memory + int(self._second_pass_bytes if self.device == "gpu" else 0)

    @property
    def _second_pass_bytes(self) -> float:
        """Other sums, the first factor and each shard's copy of it, and the lines on their way through that."""
        factors = self._factor_bytes + (self._gram_bytes if self.shards > 1 else 0)
        return self._gram_bytes + factors + 16 * (self.chunk_rows * self.block_width + BATCH_VALUES)

    @property
    def _device_bytes(self) -> float:
        """PyTorch's triangular routines make copies of a tile, and a convolution holds patches and responses."""
        piece = 8 * min(DEVICE_H_VALUES, self.chunk_rows * self.problem.neurons) if self.problem.passes else 0
        piece += 24 * DEVICE_PIECE_VALUES if self.problem.geometry else 0
        return self._array_bytes(self._gram_bytes, self._factor_bytes) + 32 * self.tile**2 + piece

    @property
    def _gram_bytes(self) -> float:
        return self.matrix_bytes / math.prod(grid_shape(self.blocks))

    @property
    def _factor_bytes(self) -> float:
        return self.matrix_bytes / math.prod(grid_shape(self.ranks)) + self.solve_buffer_bytes

    def _array_bytes(self, gram: float, factor: float) -> float:
        """With so many bytes for the tiles."""
        problem = self.problem
        hidden = 8 * problem.inputs * math.ceil(problem.neurons / self.group_size)
        beside = self.block_width * problem.side_bytes
        vectors = 8 * (12 * problem.size + 4 * problem.neurons)
        solve = factor + (0 if self.lean else gram) + self._pass_bytes + self._target_bytes
        if problem.trials and problem.rows <= MOST_ROWS_TO_CROSS_VALIDATE:
            solve = max(solve, gram + 32 * problem.rows * (problem.rows + 2 * problem.outputs))
        return hidden + beside + vectors + max(gram + self._stream_bytes, solve)

    @property
    def model_bytes(self) -> int:
        novelty = NOVELTY_PROBES if self.problem.trials else 0
        return 8 * self.problem.neurons * (self.problem.inputs + 1 + self.problem.outputs + novelty)

    @property
    def state_bytes(self) -> int:
        """The sums, the factor, the hidden layer and, in the dual form, the rows."""
        problem = self.problem
        return problem.keeps_state * (self._sums_bytes + (self.matrix_bytes if problem.stores_factor else 0))

    @property
    def peak_state_bytes(self) -> int:
        """Each checkpoint is written beside the last: sums beside sums and a factor, or a factor beside those two."""
        matrices = 4 if self.problem.makes_second_pass else 1
        return (
            2 * (self._sums_bytes + self._record_bytes) + matrices * self.matrix_bytes
            if self.problem.keeps_state
            else 0
        )

    @property
    def _sums_bytes(self) -> int:
        problem = self.problem
        rows = 8 * problem.rows * (problem.raw_inputs + problem.y_width + 1) if problem.holds_rows else 0
        return self.matrix_bytes + self.model_bytes + rows

    @property
    def _record_bytes(self) -> int:
        """At most: the scan's sample, the input steps, the judging rows' errors, and the iterative method's vectors."""
        problem, width = self.problem, self.problem.raw_inputs + self.problem.y_width + 8
        values = min(problem.rows * width, most_sampled_values(width, bool(problem.pilots))) + 128 * problem.inputs
        values += 4 * min(problem.rows, most_scored_rows(problem.outputs)) * problem.outputs if problem.trials else 0
        values += problem.progress_values
        return _SMALL_FILES_BYTES + problem.step_bytes + 8 * (values + problem.neurons * (2 * problem.outputs + 2))


def choose_layout(
    problem: Problem, ranks: int, settings: LayoutSettings, memory: float = math.inf, machine: Machine | None = None
) -> Layout:
    """`memory` is the bytes that one rank may use."""
    if settings.lean is True and not problem.keeps_state:
        raise InputError("layout.lean reads the sums back from the state, so output.state cannot be false.")
    machine = machine or Machine()
    with_shards = partial(_with_shards, problem, ranks, settings, memory, machine)
    if problem.holds_rows:
        return with_shards(1)
    if settings.row_shards != "auto":
        if ranks % settings.row_shards:
            raise InputError(
                f"layout.row_shards is {settings.row_shards}, which does not divide the {ranks} ranks. "
                "Add --set layout.row_shards=auto; a checkpoint fits any layout."
            )
        return with_shards(settings.row_shards)
    # The fewest shards that make the blocks wide enough, while G is small and each has rows enough to repay its copy.
    layout = with_shards(1)
    for shards in (count for count in range(2, ranks + 1) if ranks % count == 0):
        if _is_wide_enough(layout, machine) or problem.length < shards * max(_ROWS_FOR_A_SHARD, 8 * problem.neurons):
            break
        if _is_tight(wider := with_shards(shards), memory, machine.gpu_memory):
            break
        layout = wider
    return layout


def _is_tight(layout: Layout, memory: float, gpu_memory: float) -> bool:
    is_large = layout.matrix_bytes / layout.blocks > layout.sizes.copy_bytes
    return is_large or layout.memory > memory or layout.gpu_memory > gpu_memory


def _is_wide_enough(layout: Layout, machine: Machine) -> bool:
    """For BLAS and, across hosts, to keep a rank busy with each value of H that it needs from another."""
    flops = layout.problem.size**2 / layout.blocks
    is_busy = machine.hosts == 1 or flops >= _FLOPS_FOR_A_VALUE_FROM_AFAR * layout.foreign_columns
    return layout.block_width >= layout.sizes.narrowest_block and is_busy


def _with_shards(
    problem: Problem, ranks: int, settings: LayoutSettings, memory: float, machine: Machine, shards: int
) -> Layout:
    layout = Layout(problem, ranks, shards, tile=1, chunk_rows=1, lean=False, device=settings.device)
    layout = replace(layout, tile=_tile(layout, settings))
    layout = replace(layout, chunk_rows=min(_chunk_rows(layout, settings), problem.length))
    if settings.chunk_rows == "auto":
        by_memory = _PASS_BUDGET // (8 * (problem.inputs + problem.outputs))
        layout = replace(layout, pass_rows=min(by_memory, _PASS_VALUES // problem.neurons, problem.rows))
    layout = replace(layout, recomputes=_recomputes(layout, settings, machine))
    tight = _is_tight(layout, 0.9 * memory, 0.9 * machine.gpu_memory)
    return replace(layout, lean=problem.keeps_state and tight if settings.lean == "auto" else settings.lean)


def _recomputes(layout: Layout, settings: LayoutSettings, machine: Machine) -> bool:
    """The dual form cannot: its columns are rows, which only their own rank has."""
    problem = layout.problem
    if problem.holds_rows or layout.blocks == 1:
        return False
    if settings.recompute != "auto":
        return settings.recompute
    # Float32 halves both sides.
    return problem.remaking_flops / machine.rate < UNHIDDEN * 8 * machine.link_seconds(layout.ranks)


def _tile(layout: Layout, settings: LayoutSettings) -> int:
    width, sizes = layout.block_width, layout.sizes
    if settings.tile_size != "auto":
        return min(settings.tile_size, width)
    # Two ranks cannot share three tiles evenly, so a block that is wide enough gets at least two.
    count = max(math.ceil(width / sizes.widest_tile), 2 if layout.blocks > 1 and width >= 512 else 1)
    counts = range(count, max(count, width // sizes.narrowest_tile))
    count += bisect_left(
        counts, True, key=lambda n: replace(layout, tile=width // n).solve_buffer_bytes <= sizes.solve_bytes
    )
    return math.ceil(width / count)


def _chunk_rows(layout: Layout, settings: LayoutSettings) -> int:
    problem, sizes = layout.problem, layout.sizes
    chunk_rows = settings.chunk_rows
    if chunk_rows == "auto":
        by_memory = min(
            sizes.panel_bytes // (problem.product_bytes * layout.block_width),
            _ROW_BUDGET // (8 * (problem.inputs + problem.derivative_width)),
        )
        by_memory = min(by_memory, max(_TARGET_BUDGET // (8 * problem.outputs), _FEWEST_ROWS_OF_TARGETS))
        by_time = int(sizes.chunk_flops * layout.blocks / problem.flops_per_item())
        chunk_rows = max(_SHALLOWEST_CHUNK, min(sizes.deepest_chunk, by_memory, by_time))
    return max(chunk_rows, layout.group_size)  # every rank adds a row to each chunk
