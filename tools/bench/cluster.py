"""What matters in a queue: how soon a run stops, and how well the plan foretells it."""

import json
import signal
import subprocess
import time

from tools.bench.harness import Bench, Figures, command_line, environment, run
from tools.bench.problems import paper_mnist, public, synthetic


def stopping(bench: Bench) -> Figures:
    def stop(ranks: int) -> float:
        words = command_line(ranks, "train", bench.config(paper_mnist(bench)), "--restart")
        with subprocess.Popen(words, env=environment(), stderr=subprocess.PIPE, text=True) as process:
            next(line for line in process.stderr or () if line.startswith("Stream"))
            began = time.perf_counter()
            process.send_signal(signal.SIGUSR1)
            process.communicate(timeout=600)
        if process.returncode != 75:
            raise RuntimeError(f"The run ended with {process.returncode}, not with 75.")
        return time.perf_counter() - began

    runs = bench.race(two=lambda: stop(2), eight=lambda: stop(8))
    yield (
        "From SIGUSR1 to exit on MNIST: the longest on 2 ranks, and on 8",
        f"{max(runs['two']):.1f} s, {max(runs['eight']):.1f} s",
    )


def plan(bench: Bench) -> Figures:
    usps = {"task": "classification", "data": {"train": public(bench, "usps", "train")}, "solver": {"ridge": 1}}
    cases = {
        "MNIST, 1000 neurons, 1 rank": (1, paper_mnist(bench, 1000)),
        "MNIST, 4000 neurons, 2 ranks": (2, paper_mnist(bench)),
        "20,000 × 16, 12,000 neurons, 2 ranks": (2, synthetic(bench, 20_000, 16, 12_000)),
        "usps, 20,000 neurons (dual), 2 ranks": (2, usps | {"network": {"neurons": 20_000, "init": "normal"}}),
    }
    for label, (ranks, config) in cases.items():
        planned = json.loads(run(command_line(1, "plan", bench.config(config), "--ranks", ranks, "--json"))[1].stdout)
        outcome = bench.train(ranks, config)
        memory, seconds = planned["memory_per_rank_bytes"], planned["seconds"]
        yield (
            f"Planned / measured: {label}",
            f"memory {memory / max(outcome.peaks):.2f} ({memory / 1e6:.0f} / {max(outcome.peaks) / 1e6:.0f} MB), "
            f"time {seconds / outcome.seconds:.2f} ({seconds:.1f} / {outcome.seconds:.1f} s)",
        )
