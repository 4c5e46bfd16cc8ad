"""How time and memory follow the ranks, the rows and the network between hosts."""

import json
import re
import statistics
from itertools import product
from pathlib import Path

from elmmpi.solvers.iterative.costs import IterativeProblem
from elmmpi.solvers.problem import Problem
from elmmpi.training.config.schema import LayoutSettings, Output
from elmmpi.training.planning import costs
from elmmpi.training.planning.layout import choose_layout
from elmmpi.training.planning.machine import Machine
from tools.bench import plots
from tools.bench.harness import ROOT, Bench, Figures, Outcome, command_line, compared, run
from tools.bench.problems import Config, paper_mnist, synthetic


def ranks(bench: Bench) -> Figures:
    config = paper_mnist(bench)
    runs = bench.race(
        one=lambda: bench.train(1, config, threads=1),
        two=lambda: bench.train(2, config, threads=1),
        threaded=lambda: bench.train(1, config, threads=2),
        eight=lambda: bench.train(8, config),
    )
    yield "1 rank / 2 ranks, one thread each", compared(runs["one"], runs["two"])
    yield "1 rank × 2 threads / 2 ranks × 1", compared(runs["threaded"], runs["two"])
    yield "8 ranks / 2 ranks", compared(runs["eight"], runs["two"])


def rows(bench: Bench) -> Figures:
    short, long = synthetic(bench, 100_000, 16, 2000), synthetic(bench, 1_000_000, 16, 2000)
    runs = bench.race(short=lambda: bench.train(2, short), long=lambda: bench.train(2, long))
    small, large = (statistics.median(max(outcome.peaks) for outcome in runs[name]) for name in ("short", "long"))
    yield "1,000,000 rows / 100,000 rows at 2000 neurons: time", compared(runs["long"], runs["short"])
    yield "The same: peak memory", f"{large / small:.2f} × ({large / 1e6:.0f} MB / {small / 1e6:.0f} MB)"


def big_file(bench: Bench) -> Figures:
    config = synthetic(bench, 3_750_000, 1000, 1000)
    path = Path(config["data"]["train"]["file"])
    outcome, size = bench.train(2, config), path.stat().st_size
    path.unlink()
    yield (
        f"1000 neurons on a {size / 1e9:.0f} GB file",
        f"{outcome.seconds:.0f} s, {max(outcome.peaks) / 1e6:.0f} MB a rank",
    )


def two_hosts(bench: Bench) -> Figures:
    config = synthetic(bench, 2_000_000, 16, 512)
    runs = bench.race(one=lambda: bench.train(2, config), two=lambda: across(bench, 2, config, "--rate", "1gbit")[0])
    yield "512 neurons, 2,000,000 rows: two hosts at 1 Gbit/s / one host", compared(runs["two"], runs["one"])


def cost_model(bench: Bench) -> Figures:
    for shards in (1, 2):
        config = synthetic(bench, 100_000, 16, 2000) | {
            "layout": {"row_shards": shards},
            "solver": {"ridge": 1, "calibrate": False},
        }
        words = command_line(1, "plan", bench.config(config), "--ranks", 2, "--hosts", 2, "--link", 1, "--json")
        planned = json.loads(run(words)[1].stdout)
        outcome, sent = across(bench, 2, config, "--rate", "1gbit")
        flops = sum(rank["flops"] for rank in outcome.record["timings"]["ranks"])
        yield (
            f"Model / measured on two hosts at 1 Gbit/s, row_shards {shards}",
            f"flops {planned['flops'] / flops:.2f} ({flops / 1e9:.0f} GFLOP), "
            f"bytes {planned['exchanged_bytes'] / sent:.2f} ({sent / 1e6:.0f} MB), "
            f"time {planned['seconds'] / outcome.seconds:.2f} ({outcome.seconds:.1f} s)",
        )


def projected_machine(nodes: int) -> Machine:
    """Nodes of 8 ranks × 8 cores of 50 GFLOP/s and 100 Gbit/s, on a file system of 100 GB/s."""
    return Machine(8 * 50e9, nodes, 100e9 / 8, read_seconds=2e-6, threads=8, storage_bytes=100e9)


def projection(bench: Bench) -> Figures:
    """Not measured: the cost model, for nodes with 256 GB."""
    nodes, hours, shares = (64, 128, 256, 512, 1024), {}, []
    sizes = ("10⁹ rows × 10⁵ neurons", 10**9, 10**5), ("10⁸ rows × 10⁶ neurons", 10**8, 10**6)
    for (size, rows, neurons), method in product(sizes, ("iterative", "direct")):
        problem, label = Problem(rows, neurons, 100, 10), f"{size}, {method}"
        if method == "iterative":
            problem = IterativeProblem.like(problem, 1e-10)
        machines = [projected_machine(count) for count in nodes]
        layouts = [choose_layout(problem, 8 * machine.hosts, LayoutSettings(), 32e9, machine) for machine in machines]
        times = [costs.seconds(*pair, Output(model="model.h5")) for pair in zip(layouts, machines, strict=True)]
        hours[label] = [sum(phases.values()) / 3600 for phases in times]
        shares += [phases["checkpoints"] / sum(phases.values()) for phases in times]
        cells = (
            f"{time:.3g} h ({layout.memory / 1e9:.2g} GB)" for time, layout in zip(hours[label], layouts, strict=True)
        )
        yield f"Projected: {label} on {', '.join(map(str, nodes))} nodes (memory a rank)", ", ".join(cells)
    yield "Projected: the largest share of checkpoints in those times", f"{max(shares):.1%}"
    if bench.plots:
        title = "Projected by the cost model, not measured"
        plots.curves(bench.plots / "projection.png", title, nodes, hours, ("nodes", "hours"))


def across(bench: Bench, ranks: int, config: Config, *options: str) -> tuple[Outcome, int]:
    """A run on two hosts, with the bytes that crossed between them. Both share this machine's cores."""
    words = command_line(ranks, "train", bench.config(config), "--restart")
    timed = ["bash", "-c", 'TIMEFORMAT="seconds %R"; time "$@"', "bash", *words]  # without the rig's own start
    log = run([ROOT / "tools" / "with-two-hosts", *options, *timed], threads=1)[1].stderr
    seconds, sent = re.findall(r"^seconds (\S+)", log, re.M)[0], re.findall(r"[ab]->[ab] (\d+)", log)
    return Outcome.of(float(seconds), bench.scratch / "model.h5"), sum(map(int, sent))
