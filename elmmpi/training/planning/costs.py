"""The cost model: the bytes that ranks exchange, and the time that each method takes. docs/method.md derives it."""

import math
from dataclasses import replace

from elmmpi.linalg.tiles.grid import grid_shape
from elmmpi.training.config.schema import Config, Output
from elmmpi.training.planning.layout import UNHIDDEN, Layout, choose_layout
from elmmpi.training.planning.machine import Machine
from elmmpi.training.planning.sizing import solved_by, solver_of

_STREAM_EFFICIENCY, _SOLVE_EFFICIENCY = 0.9, 0.75  # the shares of dgemm's rate that their products reach
_FLOPS_FOR_A_RESPONSE = 300
_START_SECONDS = 1.0

_CLEARLY, _WORTH_SECONDS = 1.25, 2.0


def stream_bytes(layout: Layout) -> float:
    """What all ranks together receive while streaming."""
    problem = layout.problem
    columns_of_h = 0.0 if layout.recomputes else problem.product_bytes * layout.foreign_columns * layout.blocks
    return (
        problem.length * (columns_of_h + problem.item_bytes * (layout.group_size - 1))
        + (layout.shards - 1) * layout.matrix_bytes
    )


def pass_bytes(layout: Layout) -> float:
    """Each pass ends with a sum of (m, c) values. Ranks that share the neurons also share each row and its scores."""
    problem, others = layout.problem, 0 if layout.passes_alone else layout.group_size - 1
    rows = problem.rows * (problem.row_bytes + 8 * problem.outputs) * others
    return problem.passes * (rows + 16 * problem.neurons * problem.outputs * (layout.ranks - 1))


def solve_bytes(layout: Layout) -> float:
    """Each tile moves to its place in the factor, and then along one row and one column of the grid of ranks."""
    if layout.ranks == 1:
        return 0.0
    return layout.matrix_bytes * (1 - 1 / layout.ranks + sum(grid_shape(layout.ranks)) - 2)


def tree_flops(layout: Layout) -> float:
    """Each join solves its right side's subnetwork first, and then factors that part again."""

    def flops(blocks: int) -> float:
        if blocks == 1:
            return 1 / 3
        left, right = (blocks + 1) // 2, blocks // 2
        both = 2 * flops(left) if left == right else flops(left) + flops(right)
        return both + (blocks**3 - left**3) / 3

    return flops(layout.blocks) * (layout.problem.size / layout.blocks) ** 3


def checkpoint_cost(layout: Layout, machine: Machine) -> float:
    """The seconds to write the sums, or a factor."""
    return (layout.matrix_bytes + layout.model_bytes if layout.problem.keeps_state else 0) / machine.disk_bytes


def seconds(layout: Layout, machine: Machine, output: Output) -> dict[str, float]:
    """For each phase. The `output` says how often to checkpoint."""
    problem, rate = layout.problem, machine.rate * layout.ranks
    reading = max(
        problem.rows * machine.read_seconds / layout.ranks, problem.rows * problem.row_bytes / machine.storage_bytes
    )
    activations = problem.activation_flops * problem.activations
    remade = (
        problem.length * layout.blocks * layout.foreign_columns * problem.remaking_flops if layout.recomputes else 0.0
    )
    products = (problem.stream_flops + activations + remade) * problem.product_bytes / 8 / (_STREAM_EFFICIENCY * rate)
    scoring_a_row = problem.neurons * (problem.remaking_flops + 2.0 * problem.outputs)
    if geometry := problem.geometry:  # each response of a filter is also activated, squared and pooled
        pooling = _FLOPS_FOR_A_RESPONSE * geometry.flops / (2 * geometry.patch_values)
        products, scoring_a_row = (
            products + problem.stepped_rows * pooling / rate,
            scoring_a_row + geometry.flops + pooling,
        )
    scoring, substitution = min(problem.rows / 10, 20_000) * scoring_a_row, 2.0 * problem.size**2 * problem.outputs
    solving = _solving(layout, machine, tree_flops(layout) + substitution * min(layout.blocks, 2))
    phases = {
        "start": _START_SECONDS + 0.1 * math.log2(layout.ranks),
        "scan": reading,
        "pilots": problem.pilots.seconds(layout.ranks, machine.threads, machine.flops / machine.threads)
        if problem.pilots
        else 0.0,
        "stream": max(_streaming(layout, machine, products + reading / 2), reading),
        "tune": problem.trials * _solving(layout, machine, problem.solve_flops + substitution + scoring),
        "solve": problem.solves * solving,
        "write": problem.solves * (layout.state_bytes / machine.disk_bytes + layout.model_bytes / machine.write_bytes),
    }
    if problem.makes_second_pass and not problem.holds_rows:
        phases["second pass"] = second_pass_seconds(layout, machine)
    if problem.passes:
        passing = problem.pass_work / rate + problem.passes * reading / 2
        phases["passes"] = max(_with_messages(layout, machine, passing, pass_bytes(layout)), problem.passes * reading)
    cost = checkpoint_cost(layout, machine)
    checkpoints = (phases["stream"] + phases["tune"] + phases["solve"]) // max(output.checkpoint_interval(cost), 1)
    return phases | {"checkpoints": cost * checkpoints}


def second_pass_seconds(layout: Layout, machine: Machine) -> float:
    """With its factorisations. The triangular solve sends about as much as the stream."""
    problem = layout.problem
    computing = problem.second_pass_flops / (_SOLVE_EFFICIENCY * machine.rate * layout.ranks)
    sending = 2 * stream_bytes(replace(layout, recomputes=False))
    return _with_messages(layout, machine, computing, sending) + 2 * _solving(layout, machine, problem.solve_flops)


def _streaming(layout: Layout, machine: Machine, computing: float) -> float:
    chunks = layout.problem.length / layout.shards / layout.chunk_rows
    tiles = 0.0 if layout.recomputes else layout.foreign_columns / layout.tile
    messages = chunks * (tiles + 2 * math.log2(layout.group_size))  # the chunk itself, and the vote on a pause
    return _with_messages(layout, machine, computing, stream_bytes(layout), messages)


def _solving(layout: Layout, machine: Machine, flops: float) -> float:
    """Besides its tiles, each row of them waits for a vote and for two steps of the substitution."""
    rows, received = layout.problem.size / layout.tile, solve_bytes(layout)
    messages = received / (8 * layout.tile**2 * layout.ranks) + 3 * rows * math.log2(layout.ranks)
    computing = flops / (_SOLVE_EFFICIENCY * machine.rate * layout.ranks)
    return _with_messages(layout, machine, computing, received, messages)


def _with_messages(layout: Layout, machine: Machine, computing: float, received: float, messages: float = 0) -> float:
    """`received` is the bytes of all ranks, and `messages` are those of one."""
    on_the_link = received / layout.ranks * machine.link_seconds(layout.ranks)
    return max(computing + UNHIDDEN * on_the_link, on_the_link) + messages * machine.latency


def method_seconds(config: Config, layout: Layout, machine: Machine, memory: float) -> dict[str, float]:
    """For each method that suits the problem, and would fit into the `memory` of a rank."""
    times = {}
    for method in ("direct",) if config.data.train.derivatives else config.solver.methods:
        other = config.model_copy(update={"solver": config.solver.model_copy(update={"method": method})})
        problem = solved_by(solver_of(other, layout.problem), other, layout.problem)
        if other.solver.iterates and not problem.passes:  # the same solve under another name
            break
        its_layout = choose_layout(problem, layout.ranks, config.layout, memory, machine)
        if its_layout.memory <= memory and its_layout.gpu_memory <= machine.gpu_memory:
            times[method] = sum(seconds(its_layout, machine, config.output).values())
    return times


def advice(config: Config, layout: Layout, times: dict[str, float]) -> str | None:
    """If the other method would be clearly faster."""
    if config.solver.iterates and not layout.problem.passes:
        return "With more neurons than rows a sample saves nothing, so the dual form solves directly."
    if (own := times.get(config.solver.method)) is None:
        return None
    best = min(times, key=times.__getitem__)
    if own < max(_CLEARLY * times[best], times[best] + _WORTH_SECONDS):
        return None
    return f"solver.method: {best} would be about {own / times[best]:.1f} times as fast."
