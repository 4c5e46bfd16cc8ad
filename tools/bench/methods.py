"""The iterative method, beside the direct one, hpelm and the rate of dgemm."""

import json
import os
import statistics
from dataclasses import replace
from typing import Any

import h5py
import numpy as np

from tools.bench.harness import Bench, Figures, Outcome, command_line, compared, gemm_rate, median_seconds, run, script
from tools.bench.problems import Config, paper_mnist, public, tall
from tools.bench.reference import Reference

_ROWS, _INPUTS, _NEURONS = 1_000_000, 16, 8000
_ROWS_AT_ONCE = 2000


def _describe(outcome: Outcome) -> str:
    found = outcome.record["convergence"]
    return f"{found['passes']} passes, a sample of {found['sample_rows']:,} rows, recorded error {found['error']:.0e}"


def _against_the_rows(exact: Outcome, rough: Outcome, path: str) -> tuple[float, float]:
    """The first model's gradient relative to that at zero, and the RMS of the second's scores' errors to their spread.

    Both come from the rows, with NumPy alone.
    """
    first, second = Reference(exact.model), Reference(rough.model)
    gradient, at_zero, scores = np.zeros((_NEURONS + 1, 1)), np.zeros((_NEURONS + 1, 1)), []
    with h5py.File(path) as file:
        for rows in (slice(start, start + _ROWS_AT_ONCE) for start in range(0, _ROWS, _ROWS_AT_ONCE)):
            h, y = first.hidden(file["X"][rows]), file["y"][rows][:, None]
            scores.append([h @ model.weights + model.bias for model in (first, second)])
            for total, values in ((gradient, scores[-1][0] - y), (at_zero, y)):
                total += np.vstack([h.T @ values, values.sum()])
    gradient[:-1] += first.ridge * first.weights
    right, near = np.concatenate(scores, axis=1)
    return float(np.linalg.norm(gradient) / np.linalg.norm(at_zero)), np.sqrt(
        np.mean((near - right) ** 2)
    ) / right.std()


def iterative(bench: Bench) -> Figures:
    config, rates = tall(bench, _ROWS, _NEURONS), [gemm_rate()]
    exact = bench.train(2, config, "exact")
    rates.append(gemm_rate())
    rough = bench.train(2, tall(bench, _ROWS, _NEURONS, tolerance=1e-3), "rough")
    rate = statistics.median([*rates, gemm_rate()])
    limit = (_ROWS * _NEURONS * (_NEURONS + 2 * _INPUTS) + _NEURONS**3 / 3) / rate
    yield "The whole process / the limit", f"{compared([exact], [limit], '%')} at {rate / 1e9:.0f} GFLOP/s"
    yield "The same with tolerance 1e-3", compared([rough], [limit], "%")
    gradient, error = _against_the_rows(exact, rough, config["data"]["train"]["file"])
    yield "At the default tolerance", f"{_describe(exact)}; gradient {gradient:.0e}"
    yield "With tolerance 1e-3", f"{_describe(rough)}; true error {error:.0e}"


def iterative_hpelm(bench: Bench) -> Figures:
    """hpelm runs once, at the batch size that was fastest on a fiftieth of the rows."""
    config = tall(bench, _ROWS, _NEURONS)

    def peer(rows: int, batch: int) -> float:
        paths = [bench.scratch / f"peer-{name}.h5" for name in "Xy"]
        with h5py.File(config["data"]["train"]["file"]) as given:
            x, y = given["X"][:rows], given["y"][:rows][:, None]
        for path, values in zip(paths, ((x - x.mean(axis=0)) / x.std(axis=0), y), strict=True):
            with h5py.File(path, "w") as file:
                file["data"] = values
        model = bench.scratch / "peer.pickle"
        return script("peer", "train", *paths, model, _INPUTS, 1, _NEURONS, batch, "double", "tanh")[0]

    batch = min((1000, 2500, 10_000), key=lambda batch: peer(_ROWS // 50, batch))
    ours = bench.train(2, config)
    yield f"hpelm in double (batch {batch}) / elmmpi, exact", compared([peer(_ROWS, batch)], [ours])


def long_table(bench: Bench) -> Figures:
    """The longer file takes 14 GB. Each run starts with none of its file in memory."""
    runs = []
    for rows in (10**8, 10**7):
        config = tall(bench, rows, 1000)
        os.sync()
        with open(path := config["data"]["train"]["file"]) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        runs.append(bench.train(2, config))
        os.unlink(path)
    peaks = " / ".join(f"{max(outcome.peaks) / 1e6:.0f}" for outcome in runs)
    yield "10⁸ rows / 10⁷ rows, 1000 neurons, iterative", f"{compared(runs[:1], runs[1:])}; {peaks} MB a rank"


def iterative_tables(bench: Bench) -> Figures:
    for name in (name for name in ("protein", "california_housing") if (bench.data / f"{name}.h5").exists()):
        data = {"train": public(bench, name, "train")}
        config: Config = {
            "task": "regression",
            "data": data,
            "network": {"neurons": 300, "init": "normal"},
            "solver": {"ridge": 1},
        }
        with h5py.File(bench.data / f"{name}.h5") as file:
            x, y = file["train/X"][...], file["train/y"][...]
        h = Reference(bench.train(2, config).model).hidden(x)
        config["solver"] = {"ridge": 1e-6 * len(h) * float(h.var(axis=0).mean()), "method": "iterative"}
        config["solver"]["calibrate"] = False
        for sample in ("auto", 3000):
            outcome = bench.train(2, config | {"layout": {"sample_rows": sample}})
            model = Reference(outcome.model)
            direct = model.direct(x, y)
            right = h @ direct[:-1] + direct[-1]
            error = np.sqrt(np.mean((model.scores(x) - right) ** 2)) / right.std()
            yield f"{name}, 300 neurons, sample_rows {sample}", f"{_describe(outcome)}; true error {error:.0e}"


def method_advice(bench: Bench) -> Figures:
    for label, config in (("250,000 × 16", tall(bench, _ROWS // 4, 4000)), ("MNIST", paper_mnist(bench))):
        planned = json.loads(run(command_line(1, "plan", bench.config(config), "--ranks", 2, "--json"))[1].stdout)
        cells = (
            f"{method} {planned['method_seconds'][method]:.0f} s, {median_seconds(outcomes):.0f} s"
            for method, outcomes in _both_methods(bench, config).items()
        )
        yield f"{label}, 4000 neurons: planned, and measured", "; ".join(cells)


def method_scaling(bench: Bench) -> Figures:
    """One run of each, to show the trend."""
    sweeps = {
        "rows": {rows: tall(bench, rows, 2000) for rows in (30_000, 100_000, 300_000, 1_000_000)},
        "neurons": {neurons: tall(bench, 300_000, neurons) for neurons in (500, 1000, 2000, 4000)},
    }
    for axis, configs in sweeps.items():
        runs = {size: _both_methods(bench, config, 1) for size, config in configs.items()}
        seconds = {method: [runs[size][method][0].seconds for size in runs] for method in ("iterative", "direct")}
        label = f"{'; '.join(f'{size:,}' for size in runs)} {axis}"
        for method, times in seconds.items():
            yield f"{method}: {label}", ", ".join(f"{time:.1f} s" for time in times)
        if axis == "rows":
            short, long = (runs[size]["iterative"] for size in (100_000, 1_000_000))
            small, large = max(short[0].peaks) / 1e6, max(long[0].peaks) / 1e6
            yield "iterative: 1,000,000 rows / 100,000 rows", f"{compared(long, short)}; {large:.0f} / {small:.0f} MB"


def _both_methods(bench: Bench, config: Config, repeats: int | None = None) -> dict[str, list[Outcome]]:
    def by(method: str) -> Any:
        return lambda: bench.train(2, config | {"solver": config["solver"] | {"method": method}})

    return replace(bench, repeats=repeats or bench.repeats).race(direct=by("direct"), iterative=by("iterative"))
