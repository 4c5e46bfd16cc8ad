"""Thousands of targets and of ranks, a slow link, a large model, and stops late in a run."""

import json
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import h5py
import numpy as np

from elmmpi.linalg.tiles.schedule import Schedule, build_tree
from elmmpi.solvers.problem import Problem
from elmmpi.training.config.schema import LayoutSettings
from elmmpi.training.planning.counts import count_ranks
from elmmpi.training.planning.layout import choose_layout
from tools.bench.harness import Bench, Figures, Outcome, command_line, compared, environment, run
from tools.bench.problems import Config, synthetic
from tools.bench.reference import Reference
from tools.bench.scaling import across, projected_machine

_WITH_PEAK = """
import sys
from elmmpi.__main__ import main
from elmmpi.parallel.resources import peak_memory
status = main(sys.argv[1:])
print("peak", peak_memory())
sys.exit(status)"""


def _peak(ranks: int, *words: object) -> int:
    """The most memory that a rank of a command takes."""
    out = run([*command_line(ranks, "")[:-2], "-c", _WITH_PEAK, *words])[1].stdout
    return max(map(int, re.findall(r"peak (\d+)", out)))


def _planned(bench: Bench, config: Config, ranks: int) -> float:
    words = command_line(1, "plan", bench.config(config), "--ranks", ranks, "--json")
    return json.loads(run(words)[1].stdout)["memory_per_rank_bytes"]


def _field(path: Path, rows: int, inputs: int, outputs: int, task: str, neurons: int) -> Config:
    """Noisy mixtures of smooth functions, or their signs."""
    random = np.random.default_rng(0)
    x = random.standard_normal((rows, inputs))
    y = np.sin(x[:, :16]).astype("f4") @ random.standard_normal((16, outputs), "f4")
    y += random.standard_normal(y.shape, "f4")
    with h5py.File(path, "w") as file:
        file["X"], file["y"] = x, y > 4 if task == "multilabel" else y
    return {"task": task, "data": {"train": {"file": str(path)}}, "network": {"neurons": neurons, "init": "normal"}}


def many_targets(bench: Bench) -> Figures:
    path = bench.scratch / "field.h5"
    cases = {
        "4000 neurons, 10,000 targets": (6000, 10_000, "regression", 4000, {"ridge": 1}),
        "2000 neurons, 2000 labels, ridge auto": (20_000, 2000, "multilabel", 2000, {}),
    }
    for label, (rows, outputs, task, neurons, solver) in cases.items():
        config, peaks = _field(path, rows, 16, outputs, task, neurons) | {"solver": solver}, {}
        for ranks in (1, 4):
            peak = peaks[ranks] = max((outcome := bench.train(ranks, config)).peaks)
            planned = _planned(bench, config, ranks)
            yield f"{label}: planned / measured peak on {ranks}", f"{planned / peak:.2f} ({peak / 1e6:.0f} MB)"
        with h5py.File(path) as file:
            distance = Reference(outcome.model).distance(file["X"][...], file["y"][...])
        yield f"{label}: the peak on 4 ranks / on 1", f"{peaks[4] / peaks[1]:.0%}; weights exact to {distance:.0e}"
        yield f"{label}: the peak of plan", f"{_peak(1, 'plan', bench.config(config)) / 1e6:.0f} MB"


def slow_link(bench: Bench) -> Figures:
    config = synthetic(bench, 200_000, 16, 2000)
    (chosen, sent), (receiving, all_sent) = (
        across(bench, 2, config | {"layout": {"row_shards": 1, "recompute": recompute}}, "--rate", "1gbit")
        for recompute in ("auto", False)
    )
    label = "200,000 × 16, 2000 neurons, one shard at 1 Gbit/s: the planner's choice / receiving H"
    yield label, f"bytes {sent / all_sent:.1%} ({sent / 1e6:.0f} / {all_sent / 1e6:.0f} MB)"
    yield "The same: time", compared([chosen], [receiving], "%")


def counted(bench: Bench) -> Figures:
    """Counted, not run: 10⁸ rows, 10⁶ neurons, 1000 inputs and 1000 targets on 4096 ranks of the projections' nodes."""
    problem, machine = Problem(10**8, 10**6, 1000, 1000, trials=5), projected_machine(512)
    layout = choose_layout(problem, 4096, LayoutSettings(), machine=machine)
    counts = list(count_ranks(layout))
    yield "Counted for 10⁶ neurons on 4096 ranks: the memory of a rank", f"{layout.memory / 1e9:.1f} GB"
    for phase in ("stream", "solve"):
        each = [count[phase] for count in counts]
        share = max(one.message_seconds(machine, 4096) * machine.flops / one.flops for one in each)
        flops, buffers = [one.flops for one in each], max(one.buffer_bytes for one in each)
        yield (
            f"The same, {phase}: the worst rank's messages / products",
            f"{share:.0%}; most / mean flops {max(flops) / np.mean(flops):.2f}; buffers {buffers / 1e6:.0f} MB",
        )
    with h5py.File(path := bench.scratch / "empty.h5", "w") as file:
        for name in "Xy":
            file.create_dataset(name, (10**8, 1000), "f4", chunks=(100, 1000), fillvalue=1)
    config = {
        "task": "regression",
        "data": {"train": {"file": str(path)}},
        "network": {"neurons": 10**6, "init": "normal"},
    }
    seconds = run(command_line(1, "plan", bench.config(config), "--ranks", 4096, "--hosts", 512, "--link", 100))[0]
    began, (tiling, grid) = time.perf_counter(), layout.tiles([600_000])
    assert Schedule(tiling, grid, 2000, [(0, 600_000)]).sends and build_tree(tiling, 4096, 600_000).levels()
    yield "The same: plan, and one rank's layout of a growth", f"{seconds:.1f} s, {time.perf_counter() - began:.2f} s"


def large_model(bench: Bench) -> Figures:
    config = _field(bench.scratch / "wide.h5", 500, 4000, 10, "regression", 32_000) | {"solver": {"ridge": 1}}
    model = bench.train(2, config | {"output": {"state": False}}).model
    _field(rows := bench.scratch / "rows.h5", 5000, 4000, 10, "regression", 1)
    peak = _peak(4, "predict", model, rows, "--out", bench.scratch / "out.h5")
    yield f"predict on 4 ranks with a model of {model.stat().st_size / 1e9:.1f} GB", f"{peak / 1e6:.0f} MB a rank"


def late_stops(bench: Bench) -> Figures:
    """A rerun that repeated nothing would take 30% of the phase."""
    data = synthetic(bench, 12_000, 16, 8000)
    for phase, ridge in (("tune", [10.0**power for power in range(-3, 4)]), ("solve", 1)):
        config = data | {"solver": {"ridge": ridge}}
        whole = bench.train(2, config)
        seconds, state = whole.phase(phase), whole.model.with_suffix(".state")
        _stop(command_line(2, "train", bench.config(config), "--restart"), state, 0.7 * seconds)
        rest = Outcome.of(run(command_line(2, "train", bench.config(config)))[0], whole.model).phase(phase)
        label = f"8000 neurons, SIGUSR1 at 70% of the {phase}: the rerun's / the whole {phase}"
        yield label, compared([rest], [seconds], "%")


def _stop(words: list[str], state: Path, delay: float) -> None:
    """That long after the stream's checkpoint."""
    shutil.rmtree(state)
    with subprocess.Popen(words, env=environment(), stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not any(state.glob("sums-*/record.npz")):
            time.sleep(0.01)
        time.sleep(delay)
        process.send_signal(signal.SIGUSR1)
        if process.wait(timeout=600) != 75:
            raise RuntimeError(f"The run ended with {process.returncode}, not with 75.")
