"""Checking and sizing a run on a login node: no MPI, no training, and only a sample of the rows."""

import glob
import math
import time
import timeit
from dataclasses import asdict, dataclass, replace
from itertools import filterfalse
from pathlib import Path
from typing import Any

import numpy as np

from elmmpi.base import spans
from elmmpi.base.errors import InputError
from elmmpi.base.wording import Lines, amount, counted, duration, joined
from elmmpi.base.writing import require_apart
from elmmpi.data.data_file import DataFile, first_hole
from elmmpi.data.entries import DataEntry, list_files, open_entry
from elmmpi.data.scan import Findings, Scan
from elmmpi.data.signature import Signature
from elmmpi.data.table import Table
from elmmpi.model.model_file import read_shape
from elmmpi.model.neurons.groups import GroupSettings, extended
from elmmpi.model.steps.scaling import resolve_scale, scale_name
from elmmpi.parallel.console import Console
from elmmpi.parallel.resources import blas_threads
from elmmpi.parallel.team import Team
from elmmpi.solvers.sums_file import SumsFile, holds_sums, read_layer
from elmmpi.training.config.schema import Config
from elmmpi.training.files.windows import as_the_config_asks
from elmmpi.training.planning import costs
from elmmpi.training.planning.costs import advice, method_seconds
from elmmpi.training.planning.counts import count_ranks
from elmmpi.training.planning.layout import Layout, choose_layout
from elmmpi.training.planning.limits import require_disk, require_memory, require_writable_outputs
from elmmpi.training.planning.machine import Gpu, Machine
from elmmpi.training.planning.sizing import (
    describe_data,
    describe_layout,
    describe_network,
    first_problem,
    on_the_gpu,
    reading,
    require_settings_for_sums,
)
from elmmpi.training.state.history import outlook

_SAMPLED_BLOCKS, _SAMPLED_VALUES = 16, 2**22


@dataclass(frozen=True)
class Cluster:
    ranks: int
    threads: int
    hosts: int
    link_bits: float
    memory: int | None
    """For one rank."""
    storage_bytes: float = Machine.storage_bytes
    gpu: Gpu | None = None


@dataclass(frozen=True)
class Plan:
    config: Config
    cluster: Cluster
    layout: Layout
    files: list[DataFile]
    scale: str
    sampled_rows: int
    machine: Machine
    seconds: dict[str, float]
    """For each phase."""
    methods: dict[str, float]
    """The seconds of each method that suits the problem."""

    @property
    def total_seconds(self) -> float:
        return sum(self.seconds.values())

    @property
    def core_flops(self) -> float:
        return self.machine.flops / self.machine.threads

    def counts(self) -> list[dict[str, Any]]:
        """For each rank and phase, what it receives, computes and holds, and the seconds of the first two."""
        return [
            {"rank": rank, "phase": phase, **asdict(count)}
            | {"message_seconds": count.message_seconds(self.machine, self.layout.ranks)}
            | {"product_seconds": count.flops / self.machine.rate}
            for rank, phases in enumerate(count_ranks(self.layout))
            for phase, count in phases.items()
        ]

    def lines(self) -> Lines:
        config, layout, problem = self.config, self.layout, self.layout.problem
        phases = ", ".join(f"{name} {duration(seconds)}" for name, seconds in self.seconds.items() if seconds)
        is_whole = self.sampled_rows == problem.rows
        sampled = "all rows" if is_whole else f"a sample of {counted(self.sampled_rows, 'row')}"
        state = f"state {amount(layout.state_bytes, 'B')}, and up to {amount(layout.peak_state_bytes, 'B')} on the way"
        state = state if problem.keeps_state else "no state"
        solve = amount(costs.tree_flops(layout), "FLOP")
        work = f"{amount(problem.stream_flops, 'FLOP')} to stream, {solve} to solve"
        times = ", ".join(f"{method} {duration(seconds)}" for method, seconds in self.methods.items())
        hint = advice(config, layout, self.methods)
        first, pilots, gpu = self.files[0], problem.pilots, self.machine.gpu
        cores = f"if each thread has a core like this host's, at {self.core_flops / 1e9:.0f} GFLOP/s"
        return [
            (
                "Data",
                describe_data(config, problem, first.width, len(self.files), self.scale, first.signature.column_info),
            ),
            *([("Window", str(first.signature.window))] if config.data.window else []),
            ("Checked", f"the config, the shapes of all files, and {sampled}"),
            ("Network", describe_network(config, extended([], config.network), config.solver.ridge)),
            *([("Pilots", f"{pilots}; {amount(pilots.memory, 'B')} a rank for their arrays")] if pilots else []),
            ("Layout", describe_layout(layout, self.cluster.threads)),
            (
                "Memory",
                f"{amount(layout.memory, 'B')} a rank at the peak, {amount(layout.memory * layout.ranks, 'B')} in all"
                + on_the_gpu(layout),
            ),
            ("Disk", f"model {amount(layout.model_bytes, 'B')}, {state}"),
            ("Work", problem.describe_work(work)),
            ("Time", f"about {duration(self.total_seconds)}: {phases}"),
            ("", f"if each rank has a GPU of {gpu.flops / 1e12:g} TFLOP/s in float64" if gpu else cores),
            *self._second_pass(),
            ("Methods", joined(". ", times, hint)),
        ]

    def _second_pass(self) -> Lines:
        layout, solver = self.layout, self.config.solver
        is_possible = self.config.task == "regression" and solver.ridge == "auto" and not solver.is_mixed
        if (
            layout.problem.form == "iterative"
            or layout.problem.streamed_share < 1
            or not (layout.problem.makes_second_pass or is_possible)
        ):
            return []
        when = (
            "unless G is well conditioned" if layout.problem.makes_second_pass else "only if the targets have no noise"
        )
        if layout.problem.holds_rows:
            return [("Second", f"pass, in the primal form, {when}")]
        more = duration(costs.second_pass_seconds(layout, self.machine))
        return [("Second", f"pass {when}: about {more}, with {amount(layout.second_pass_memory, 'B')} a rank")]

    def figures(self) -> dict[str, Any]:
        layout, problem = self.layout, self.layout.problem
        return {
            **{key: getattr(problem, key) for key in ("rows", "outputs", "neurons", "form")},
            "inputs": self.files[0].width,
            "width": problem.inputs,
            "files": len(self.files),
            "ranks": layout.ranks,
            "threads": self.cluster.threads,
            "blocks": layout.blocks,
            "row_shards": layout.shards,
            "tile_size": layout.tile,
            "chunk_rows": layout.chunk_rows,
            "lean": layout.lean,
            "recompute": layout.recomputes,
            "memory_per_rank_bytes": layout.memory,
            "device": layout.device,
            "gpu_memory_per_rank_bytes": layout.gpu_memory,
            "state_bytes": layout.state_bytes,
            "peak_state_bytes": layout.peak_state_bytes,
            "model_bytes": layout.model_bytes,
            "flops": problem.stream_flops + problem.pass_flops + costs.tree_flops(layout),
            "exchanged_bytes": costs.stream_bytes(layout) + costs.pass_bytes(layout) + costs.solve_bytes(layout),
            "core_flops_per_second": self.core_flops,
            "seconds": self.total_seconds,
            "phase_seconds": self.seconds,
            "method_seconds": self.methods,
            "sample_rows": problem.target.sample_rows if problem.target else None,
            "passes": problem.passes,
            "second_pass": problem.makes_second_pass,
        }


def plan(config: Config, cluster: Cluster) -> Plan:
    require_writable_outputs(config)
    paths = [path for path, _ in list_files(config.data.train)]
    sums = [SumsFile.of(path) for path in paths if holds_sums(path)]
    files, found, read_seconds = list[DataFile](sums), Findings(), 0.0
    if len(sums) < len(paths):
        others = {"file": tuple(map(glob.escape, filterfalse(holds_sums, paths)))} if sums else {}
        of_rows, found, table = _sample(
            config, config.data.train.model_copy(update=others), sums[0].signature if sums else None
        )
        files, read_seconds = files + of_rows, _read_seconds(table)
    for entry in filter(None, (config.data.validation, config.data.test)):
        _sample(config, entry, replace(files[0].signature, owner="the training data"))

    contents = [*found.contents.values(), *(file.record.content for file in sums)]
    outputs = len({label for content in contents for label, _ in content.labels}) or files[0].y_width
    if sums:
        config = _with_the_layer_of(sums[0], config)
    problem = reading(first_problem(config, files, outputs), files)
    machine = Machine(hosts=cluster.hosts, link_bytes=cluster.link_bits / 8, read_seconds=read_seconds)
    machine = replace(machine, storage_bytes=cluster.storage_bytes, threads=cluster.threads, gpu=cluster.gpu)
    memory = cluster.memory or math.inf
    # As a run does, it chooses for a usual core. The times are for one like this host's.
    usual = replace(machine, flops=machine.flops * cluster.threads)
    layout = choose_layout(problem, cluster.ranks, config.layout, memory, usual)
    require_memory(layout, config, memory, "--memory", machine)
    try:
        require_disk(layout, config)
    except InputError as error:  # the job may see another disk, or run after room has been made
        Console(speaks=True).warn(str(error))

    if prospect := outlook(config):
        Console(speaks=True).warn(prospect)
    scale = scale_name(resolve_scale(config.data.scale, found.inputs) if found.inputs else config.data.scale)
    scale = "shared" if config.data.convolve and config.data.scale == "auto" else scale
    scale = read_layer(sums[0].path).record["training"]["scale"] if sums else scale
    machine = replace(machine, flops=_probe(layout.tile) * cluster.threads)
    times = costs.seconds(layout, machine, config.output), method_seconds(config, layout, machine, memory)
    times = times[0], {method: seconds for method, seconds in times[1].items() if method == "direct" or not sums}
    return Plan(config, cluster, layout, files, scale, spans.total(found.rows), machine, *times)


def _with_the_layer_of(sums: SumsFile, config: Config) -> Config:
    """As far as its cost goes."""
    require_settings_for_sums(config, [sums.path])
    network = tuple(
        GroupSettings.model_construct(neurons=size, activation=name) for name, size in read_shape(sums.path)
    )
    data, solver = (
        config.data.model_copy(update={"convolve": False}),
        config.solver.model_copy(update={"form": "primal"}),
    )
    return config.model_copy(update={"network": network, "data": data, "solver": solver})


def _sample(config: Config, entry: DataEntry, like: Signature | None = None) -> tuple[list[DataFile], Findings, Table]:
    """Scan a few blocks from all over the table."""
    alone = Team()
    files = open_entry(alone, entry, config.task, like, config.data.missing)
    files = files if like else as_the_config_asks(alone, config, files)
    require_apart(Path(config.output.model), (path for file in files for path in file.paths))
    if hole := first_hole(files):
        Console(speaks=True).warn(f"train will refuse the data as it is now. {hole}")
    table = Table(files, config.data.missing == "skip")
    blocks = min(_SAMPLED_BLOCKS, max(_SAMPLED_VALUES // table.row_values, 1))
    starts = np.linspace(0, max(table.rows - table.block_rows, 0), blocks).astype(int).tolist()
    sampled = spans.union((start, min(start + table.block_rows, table.rows)) for start in starts)
    scan = Scan(alone, table, Findings(spans.without([(0, table.rows)], sampled)))
    with blas_threads(1):
        for _ in scan.steps():
            alone.raise_if_any_failed()
    return files, replace(scan.findings(), rows=sampled), table


def _read_seconds(table: Table) -> float:
    """For a row of the scan once it is under way. Scattered blocks cost more, and so do those that fill its sample."""
    rows = min(table.rows, max(_SAMPLED_VALUES // table.row_values, 2), _SAMPLED_BLOCKS * table.block_rows)
    scan = Scan(alone := Team(), table, Findings(spans.without([(0, table.rows)], [(0, rows)])))
    with blas_threads(1):
        ends = [time.perf_counter(), *(time.perf_counter() for _ in scan.steps())]
    alone.raise_if_any_failed()
    later = np.diff(ends)[(len(ends) - 1) // 2 :]
    return float(later.mean()) * (len(ends) - 1) / rows


def _probe(tile: int) -> float:
    """The flops a second of one core, on a product like those of the run."""
    panel = np.ones((2, 512, size := min(max(tile, 256), 1024)))
    out = np.empty((size, size))
    with blas_threads(1):
        seconds = min(timeit.repeat(lambda: np.matmul(panel[0].T, panel[1], out=out), number=1, repeat=8))
    return 2 * 512 * size**2 / seconds
