"""Launching and timing whole processes."""

import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import yaml

ROOT = Path(__file__).resolve().parents[2]
_TIMEOUT_SECONDS = 3 * 3600
# The first two pin an older, slower kernel on some machines. Both sides run without any of them.
_UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS")


def environment(threads: int | None = None, package: Path = ROOT) -> dict[str, str]:
    variables = {name: value for name, value in os.environ.items() if name not in _UNSET}
    variables["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables["PYTHONPATH"] = str(package)
    return variables | ({"OMP_NUM_THREADS": str(threads)} if threads else {})


def command_line(ranks: int, command: str, *arguments: object) -> list[str]:
    launcher = ["mpirun", "-n", str(ranks)] if ranks > 1 else []
    return [*launcher, sys.executable, "-m", f"elmmpi.{command}", *map(str, arguments)]


def run(
    words: Sequence[object], threads: int | None = None, package: Path = ROOT
) -> tuple[float, subprocess.CompletedProcess[str]]:
    """The seconds that a process takes from start to exit, and its output. It must succeed.

    It runs in the folder of the `package`.
    """
    began = time.perf_counter()
    done = subprocess.run(
        list(map(str, words)),
        cwd=package,
        env=environment(threads, package),
        capture_output=True,
        text=True,
        timeout=_TIMEOUT_SECONDS,
    )
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, words))} ended with {done.returncode}:\n{done.stderr}")
    return time.perf_counter() - began, done


def script(name: str, *arguments: object) -> tuple[float, Any]:
    """Run one of this package's modules, and read the JSON on its last line."""
    seconds, done = run([sys.executable, "-m", f"tools.bench.{name}", *arguments])
    return seconds, json.loads(done.stdout.splitlines()[-1])


@dataclass(frozen=True)
class Outcome:
    """A finished run, with what its model records."""

    seconds: float
    model: Path
    record: dict[str, Any]

    def phase(self, name: str) -> float:
        return self.record["timings"]["phases"][name]

    @property
    def peaks(self) -> list[int]:
        return [rank["peak_memory_bytes"] for rank in self.record["timings"]["ranks"]]

    @property
    def test(self) -> dict[str, Any]:
        return self.record["metrics"]["test"]

    @classmethod
    def of(cls, seconds: float, model: Path) -> "Outcome":
        with h5py.File(model) as file:
            return cls(seconds, model, {name: json.loads(text[()]) for name, text in file["run"].items()})


@dataclass(frozen=True)
class Bench:
    data: Path
    """The folder of the public data sets."""
    scratch: Path
    repeats: int = 3
    plots: Path | None = None
    package: Path = ROOT

    def config(self, config: Mapping[str, Any], name: str = "model") -> Path:
        path = self.scratch / f"{name}.yaml"
        path.write_text(yaml.safe_dump({**config, "output": {"model": f"{name}.h5", **config.get("output", {})}}))
        return path

    def elmmpi(
        self, ranks: int, command: str, config: Mapping[str, Any], *more: object, name: str = "model", threads: int = 0
    ) -> Outcome:
        seconds, _ = run(command_line(ranks, command, self.config(config, name), *more), threads, self.package)
        return Outcome.of(seconds, self.scratch / f"{name}.h5")

    def train(self, ranks: int, config: Mapping[str, Any], name: str = "model", threads: int = 0) -> Outcome:
        # Deleting the last repeat's files can take a second, and is no part of training.
        shutil.rmtree(self.scratch / f"{name}.state", ignore_errors=True)
        (self.scratch / f"{name}.h5").unlink(missing_ok=True)
        os.sync()
        return self.elmmpi(ranks, "train", config, "--restart", name=name, threads=threads)

    def race(self, **runners: Callable[[], Any]) -> dict[str, list[Any]]:
        """Repeat the runners in shuffled turns, so that a slow spell, or the wake of another, hits them all."""
        results: dict[str, list[Any]] = {name: [] for name in runners}
        for repeat in range(self.repeats):
            for name in random.Random(repeat).sample(list(runners), len(runners)) if repeat else runners:
                results[name].append(runners[name]())
        return results


Figures = Iterator[tuple[str, str]]
"""What a benchmark yields: what was measured, and the result."""


def median_seconds(results: Sequence[Outcome | float]) -> float:
    return statistics.median(result.seconds if isinstance(result, Outcome) else result for result in results)


def compared(first: Sequence[Outcome | float], second: Sequence[Outcome | float], unit: str = "×") -> str:
    a, b = median_seconds(first), median_seconds(second)
    return f"{f'{a / b:.0%}' if unit == '%' else f'{a / b:.2f} ×'} ({a:.2f} s / {b:.2f} s)"


def gemm_rate() -> float:
    """Flops a second of dgemm on all cores, now."""
    return script("gemm")[1]["rate"]


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
