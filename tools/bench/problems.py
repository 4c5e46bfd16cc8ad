"""The problems that the benchmarks run, as configs."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tools.bench.harness import Bench, script

Config = dict[str, Any]
_BATCHES = (1000, 2500, 5000, 10_000, 20_000)


def public(bench: Bench, name: str, part: str) -> dict[str, str]:
    return {"file": str(bench.data / f"{name}.h5"), "x": f"{part}/X", "y": f"{part}/y"}


def paper_mnist(bench: Bench, neurons: int = 4000, test: bool = False, seed: int = 0, **solver: object) -> Config:
    data = {"train": public(bench, "mnist", "train"), "scale": {"offset": 0, "scale": 255}}
    return {
        "task": "classification",
        "data": data | ({"test": public(bench, "mnist", "test")} if test else {}),
        "network": {"neurons": neurons, "activation": "sigmoid", "init": "uniform", "seed": seed},
        "solver": {"ridge": 1, "intercept": False, **solver},
    }


def synthetic(bench: Bench, rows: int, inputs: int, neurons: int, heavy_tails: bool = False) -> Config:
    """A smooth function of Gaussian inputs, or a noisy one of Student's t, in an uncompressed float64 file."""
    path = bench.scratch / f"synthetic-{rows}-{inputs}-{heavy_tails}.h5"
    if not path.exists():
        random, step = np.random.default_rng(0), 2**22 // inputs
        with h5py.File(path, "w") as file:
            x, y = file.create_dataset("X", (rows, inputs), float), file.create_dataset("y", (rows,), float)
            for start in range(0, rows, step):
                part, shape = slice(start, start + step), (min(step, rows - start), inputs)
                x[part] = values = random.standard_t(3, shape) if heavy_tails else random.standard_normal(shape)
                product = values[:, 1] * values[:, 2]
                rest = np.tanh(product) + 0.1 * random.standard_normal(shape[0]) if heavy_tails else product
                y[part] = np.sin(values[:, 0]) + rest
    return {
        "task": "regression",
        "data": {"train": {"file": str(path)}, "scale": "standard"},
        "network": {"neurons": neurons, "init": "normal"},
        "solver": {"ridge": 1},
    }


def tall(bench: Bench, rows: int, neurons: int, **solver: object) -> Config:
    """16 inputs with heavy tails, for the iterative method."""
    solver = {"ridge": 1, "calibrate": False, "method": "iterative"} | solver
    return synthetic(bench, rows, 16, neurons, heavy_tails=True) | {"solver": solver}


@cache
def peer_files(bench: Bench, dtype: str) -> tuple[Path, Path]:
    """MNIST as hpelm wants it: uncompressed, scaled and one-hot, with one array in each file."""
    paths = bench.scratch / f"peer-x-{dtype}.h5", bench.scratch / f"peer-t-{dtype}.h5"
    with h5py.File(bench.data / "mnist.h5") as file:
        arrays = file["train/X"][...] / 255, np.eye(10)[file["train/y"][...]]
    for path, values in zip(paths, arrays, strict=True):
        with h5py.File(path, "w") as file:
            file["data"] = values.astype(dtype)
    return paths


@cache
def peer_trainer(bench: Bench, precision: str) -> tuple[Callable[[], float], int]:
    """A function that times hpelm on MNIST with 4000 neurons, and the batch size that it found fastest."""
    files, model = peer_files(bench, precision), bench.scratch / f"peer-{precision}.pickle"

    def train(batch: int) -> float:
        return script("peer", "train", *files, model, 784, 10, 4000, batch, precision)[0]

    best = min(_BATCHES, key=train)
    return lambda: train(best), best
