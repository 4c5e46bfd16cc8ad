"""Targets without noise, differential equations, and surrogates from gradients."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import h5py
import numpy as np
from numpy import cos, exp, pi, sin

import elmmpi
from tools.bench.harness import Bench, Figures, compared
from tools.bench.problems import Config

Datasets = dict[str, np.ndarray]
Solution = Callable[[np.ndarray, np.ndarray], np.ndarray]
_NEW = np.random.default_rng(1).uniform(-1, 1, (5000, 2))


def _written(bench: Bench, files: list[Datasets], neurons: int = 800, **entry: object) -> Config:
    folder = Path(tempfile.mkdtemp(dir=bench.scratch))
    for at, datasets in enumerate(files):
        with h5py.File(folder / f"{at}.h5", "w") as file:
            file.update(datasets)
    return {
        "task": "regression",
        "data": {"train": {"file": f"{folder}/*.h5", **entry}},
        "network": {"neurons": neurons},
    }


def _error(found: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(found - truth).mean(axis=0)) / truth.std(axis=0)


def precision(bench: Bench) -> Figures:
    def rows(count: int) -> Config:
        x = np.random.default_rng(0).uniform(-1, 1, (count, 2))
        return _written(bench, [{"X": x, "y": target(x)}])

    def target(x: np.ndarray) -> np.ndarray:
        return sin(2 * x[:, 0]) * cos(3 * x[:, 1]) + exp(x[:, 0] * x[:, 1])

    x, plain = np.random.default_rng(0).uniform(-1, 1, (6000, 2)), {"network": {"neurons": 800, "init": "normal"}}
    for name, layer in (("the default layer", {}), ("init: normal", plain)):
        for ridge, ranks in ((0, 1), (0, 5), ("auto", 1), ("auto", 5)):
            bench.train(ranks, rows(6000) | layer | {"solver": {"ridge": ridge}})
            model = elmmpi.load(bench.scratch / "model.h5")
            h, new = (np.column_stack([model.transform(one), np.ones(len(one))]) for one in (x, _NEW))
            own, best = (
                _error(one, target(_NEW)) for one in (model.predict(_NEW), new @ np.linalg.lstsq(h, target(x))[0])
            )
            yield f"{name}, ridge {ridge}, {ranks} ranks: the error, and that of lstsq", f"{own:.1e}, {best:.1e}"
    for count in (6000, 300_000):
        config = rows(count) | plain
        times = bench.race(
            **{
                str(ridge): partial(bench.train, 2, config | {"solver": {"ridge": ridge, "calibrate": False}})
                for ridge in (1e-3, 0, "auto")
            }
        )
        for ridge in ("0", "auto"):
            yield f"{count:,} rows: ridge {ridge} / one pass", compared(times[ridge], times["0.001"])


def _equations() -> Iterator[tuple[str, Solution, list[Datasets]]]:
    """On the square from −1 to 1. For the heat equation, the second input is the time."""
    random = np.random.default_rng(0)
    inside, edge = random.uniform(-1, 1, (6000, 2)), random.uniform(-1, 1, (1200, 2))
    edge /= abs(edge).max(axis=1, keepdims=True)
    (x, y), ones = inside.T, np.ones((len(inside), 1))

    def poisson(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return sin(pi * x) * sin(2 * pi * y) + x * y

    def heat(x: np.ndarray, t: np.ndarray) -> np.ndarray:
        return np.sum([exp(-0.1 * (k * pi) ** 2 * (t + 1)) * sin(k * pi * x) / k for k in (1, 3)], axis=0)

    def varying(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return exp(x) * sin(3 * y)

    source = {"X": inside, "y": -5 * pi**2 * (poisson(x, y) - x * y), "C": ones * [1, 1]}
    yield "Poisson's equation", poisson, [source, {"X": edge, "y": poisson(*edge.T)}]
    source, known = {"X": inside, "y": 0 * x, "B": ones * [0, 1], "C": ones * [-0.1, 0]}, edge[edge[:, 1] < 1]
    yield "The heat equation", heat, [source, {"X": known, "y": heat(*known.T)}]
    k, wall, rest = 2 + sin(2 * x), edge[abs(edge[:, 0]) == 1], edge[abs(edge[:, 0]) < 1]
    source = {"X": inside, "y": (2 * cos(2 * x) - 8 * k) * varying(x, y), "C": k[:, None] * [1, 1]}
    source["B"] = 2 * cos(2 * x)[:, None] * [1, 0]
    neumann = {"X": wall, "y": wall[:, 0] * varying(*wall.T), "B": wall * [1, 0]}
    yield (
        "∇·(k∇u) = f with a varying k and two Neumann sides",
        varying,
        [source, neumann, {"X": rest, "y": varying(*rest.T)}],
    )


def equations(bench: Bench) -> Figures:
    for name, solution, files in _equations():
        operator = {"second": "C"} | ({"first": "B"} if "B" in files[0] else {})
        seconds = bench.train(2, _written(bench, files, operator=operator)).seconds
        error = _error(elmmpi.load(bench.scratch / "model.h5").predict(_NEW), solution(*_NEW.T))
        yield name, f"{error:.1e} in {seconds:.1f} s"


def gradients(bench: Bench) -> Figures:
    random = np.random.default_rng(0)
    x, mixture = random.standard_normal((100_000, 100)), random.standard_normal((100, 4)) / 10
    files = [
        {"X": x, "y": sin(x @ mixture).sum(axis=1) + random.normal(0, 0.1, len(x)), "dy": cos(x @ mixture) @ mixture.T}
    ]
    both = _written(bench, files, 2000, gradient="dy"), _written(bench, files, 2000)
    for name, layer in (("the default layer", {}), ("init: normal", {"network": {"neurons": 2000, "init": "normal"}})):
        times = bench.race(**{str(at): partial(bench.train, 2, config | layer) for at, config in enumerate(both)})
        yield f"100,000 rows of 100 inputs, {name}: with gradients / without", compared(times["0"], times["1"])
    if not (path := bench.data / "gradients" / "naca0012.h5").is_file():
        return
    with h5py.File(path) as file:
        x, y, slopes = (file[name][...] for name in ("X", "Y", "dY"))
    for name, entry in (("with", {"gradient": "dy"}), ("without", {})):
        config, errors = _written(bench, [{"X": x[:200], "y": y[:200], "dy": slopes[:200]}], 2000, **entry), []
        for seed in range(5):
            model = elmmpi.fit(bench.config(config | {"network": config["network"] | {"seed": seed}}), restart=True)
            errors.append(_error(model.predict(x[200:]), y[200:]))
        shown = "; ".join(f"{one.mean():.3f} ({one.min():.3f} to {one.max():.3f})" for one in np.transpose(errors))
        yield f"NACA0012 from 200 rows {name} gradients, 5 seeds: lift; drag", shown
