#!/usr/bin/env python
"""Kill train, grow, update and merge with SIGKILL at seeded random moments, and check what the rerun makes.

Each rerun takes a random number of ranks, and its model must be the direct solve's.

Example:
    python tools/kill_runs.py --kills 100
"""

import argparse
import random
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from elmmpi.training.state.folder import StateFolder
from tools.bench.harness import Bench, command_line, environment, run, table
from tools.bench.reference import Reference

_ROWS, _NEURONS = (6000, 5000), 240
COMMANDS = ("train", "grow", "update", "merge", "dual")


class Scene:
    """Data and finished runs to start from. Small chunks and constant checkpoints stretch every phase."""

    def __init__(self, folder: Path, method: str) -> None:
        self.bench, self.model, self.method = Bench(folder, folder), folder / "model.h5", method
        rng = np.random.default_rng(0)
        x = rng.standard_normal((sum(_ROWS), 200))
        y = (x[:, 0] * x[:, 1] > 0) + 2 * (x[:, 2] > 0)
        self.rows = {"a": slice(_ROWS[0]), "b": slice(_ROWS[0], None), "ab": slice(None), "c": slice(210)}
        self.x, self.y = x, y
        for name in "abc":
            with h5py.File(folder / f"{name}.h5", "w") as file:
                file["X"], file["y"] = x[self.rows[name]], y[self.rows[name]]
        for name, seed in (("first", 0), ("second", 1)):
            run(command_line(1, "train", self._config("a", seed, name=name)))

    def prepare(self, command: str) -> tuple[list[object], str]:
        """Clear the output, and return the command's words and the names of the files that it must sum."""
        folder = self.bench.scratch
        self.model.unlink(missing_ok=True)
        shutil.rmtree(folder / "model.state", ignore_errors=True)
        if command in ("grow", "update"):
            shutil.copy(folder / "first.h5", self.model)
            shutil.copytree(folder / "first.state", folder / "model.state")
        files = {"update": "ab", "dual": "c"}.get(command, "a")
        config = self._config(files, 0, 6 * _NEURONS if command == "dual" else _NEURONS)
        more: dict[str, list[object]] = {
            "grow": ["--to", 2 * _NEURONS],
            "merge": [folder / "first.h5", folder / "second.h5"],
        }
        return ["train" if command == "dual" else command, config, *more.get(command, [])], files

    def stage(self) -> str:
        """How far the killed run had come, by what it left."""
        manifest = StateFolder(self.bench.scratch / "model.state").manifest()
        if unfinished := manifest.unfinished:
            if not unfinished.sums:
                return "scan"
            job = StateFolder(self.bench.scratch / "model.state").snapshot(unfinished.sums).job
            if job.iteration and (job.iteration.leverage_pass or (job.iteration.cg and job.iteration.cg.gradient_pass)):
                return "a pass"
            return "stream or tune" if job.passes or job.search else "solve or write"
        return "no checkpoint"

    def _config(self, files: str, seed: int, neurons: int = _NEURONS, name: str = "model") -> Path:
        config = {
            "task": "classification",
            "data": {"train": {"file": [f"{file}.h5" for file in files]}, "scale": "standard"},
            "network": {"neurons": neurons, "init": "normal", "seed": seed},
            "solver": {"ridge": [0.1, 10, 1000], "method": self.method},
            "layout": {"chunk_rows": 400 if neurons == _NEURONS else 100, "tile_size": 12, "sample_rows": 2500},
            "output": {"checkpoint_seconds": 0},
        }
        return self.bench.config(config, name)


def kill_after(words: list[str], lock: Path, seconds: float, rng: random.Random) -> tuple[bool, float]:
    """Kill one rank, or all with the launcher, that long after the run took its lock. Says if it was still running."""
    with psutil.Popen(words, env=environment(), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while not lock.exists() and process.poll() is None:
            time.sleep(0.002)
        began, family = time.monotonic(), [process, *process.children(recursive=True)]
        ranks = [member for member in family if member.cmdline()[:1] == [sys.executable]]
        victims = family if rng.random() < 0.5 else [rng.choice(ranks)]
        while lock.exists() and time.monotonic() - began < seconds and process.poll() is None:
            time.sleep(0.002)
        hit, lived = lock.exists(), time.monotonic() - began
        for victim in victims if hit else ():
            with suppress(psutil.NoSuchProcess):
                victim.kill()
        if (left := psutil.wait_procs(family, timeout=30)[1]) and any(map(_is_alive, left)):
            for member in filter(_is_alive, left):
                member.kill()
            raise RuntimeError("Some ranks were left hanging after another was killed.")
    return hit, lived


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--method", choices=["direct", "iterative"], default="direct")
    parser.add_argument("--check", metavar="COMMAND", help="also run COMMAND MODEL DATA... on each final model")
    arguments = parser.parse_args()
    commands = COMMANDS if arguments.method == "direct" else COMMANDS[:-1]
    rng, stages, worst = random.Random(arguments.seed), Counter[tuple[str, str]](), 0.0
    with tempfile.TemporaryDirectory() as folder:
        scene, lock = Scene(Path(folder), arguments.method), Path(folder, ".model.h5.lock")
        lengths: dict[tuple[str, int], float] = {}
        while stages.total() < arguments.kills:
            command, ranks = commands[stages.total() % len(commands)], rng.randint(1, 4)
            words, files = scene.prepare(command)
            # A run that ends before its moment teaches how long it takes, and is not counted.
            moment = rng.random() * lengths.get((command, ranks), 2.0 if arguments.method == "direct" else 8.0)
            hit, lived = kill_after(command_line(ranks, str(words[0]), *words[1:]), lock, moment, rng)
            if not hit:
                lengths[command, ranks] = lived
                continue
            stages[command, scene.stage()] += 1
            run(command_line(rng.randint(1, 5), str(words[0]), *words[1:]))
            reference, rows = Reference(scene.model), scene.rows[files]
            worst = max(worst, reference.distance(scene.x[rows], scene.y[rows]))
            size = _NEURONS * {"grow": 2, "merge": 2, "dual": 6}.get(command, 1)
            if worst > 1e-9 or len(reference.weights) != size:
                sys.exit(
                    f"Kill {stages.total()}, of {command} on {ranks} ranks after {moment:.3f} s, gave a wrong model."
                )
            if arguments.check:
                run([*shlex.split(arguments.check), scene.model, *(Path(folder, f"{file}.h5") for file in files)])
    names = ("no checkpoint", "scan", "stream or tune", "a pass", "solve or write")
    print(table(["Killed", *names], [[command, *(stages[command, name] for name in names)] for command in commands]))
    print(f"\nAll {stages.total()} reruns gave the optimum. The largest relative error of the weights: {worst:.1e}")


if __name__ == "__main__":
    main()
