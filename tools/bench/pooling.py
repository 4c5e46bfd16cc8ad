"""Sums from several sites, against one run on all their rows."""

import random
import shutil
import subprocess
import time
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import elmmpi
from tools.bench.harness import Bench, Figures, command_line, environment, run


def _summed(bench: Bench, config: dict[str, Any], rows: Path, like: Path, ranks: int = 2) -> Path:
    own = bench.config(config | {"data": {"train": str(rows)}}, "site")
    run(command_line(ranks, "sums", own, "--like", like, "--out", out := rows.with_name(f"sums-{rows.name}")))
    return out


def _of(config: dict[str, Any], files: list[Path], **more: Any) -> dict[str, Any]:
    return config | {"data": config["data"] | {"train": list(map(str, files))}} | more


def _written(path: Path, x: np.ndarray, y: np.ndarray) -> Path:
    with h5py.File(path, "w") as file:
        file["X"], file["y"] = x, y
    return path


def _distance(first: Path, second: Path, x: np.ndarray) -> float:
    own, wanted = (elmmpi.load(path).scores(x) for path in (first, second))
    return float(abs(own - wanted).max() / abs(wanted).max())


def sites(bench: Bench) -> Figures:
    with h5py.File(mnist := bench.data / "mnist.h5") as file:
        x, y, test = file["train/X"][...], file["train/y"][...], file["test/X"][:2000]
    rows = [_written(bench.scratch / f"digit-{digit}.h5", x[y == digit], y[y == digit]) for digit in range(10)]
    data = {"test": {"file": str(mnist), "x": "test/X", "y": "test/y"}}
    for name, network in (
        ("the default layer", {"neurons": 2000}),
        ("init: normal", {"neurons": 2000, "init": "normal"}),
    ):
        config = {"task": "classification", "data": data, "network": network}
        whole = bench.train(2, _of(config, rows), "whole")
        sums, ridge = [_summed(bench, config, one, whole.model) for one in rows], elmmpi.load(whole.model).ridge
        orders = (random.Random(seed).sample(sums, 10) for seed in range(bench.repeats))
        fixed = (bench.train(2, _of(config, order, solver={"ridge": ridge})) for order in orders)
        worst, auto = max(_distance(one.model, whole.model, test) for one in fixed), bench.train(2, _of(config, sums))
        yield (
            f"MNIST by class, {name}: the scores' distance; test error with ridge auto, pooled and in one run",
            f"{worst:.0e}; {auto.test['error']:.2%}, {whole.test['error']:.2%}",
        )


def many_sites(bench: Bench) -> Figures:
    def site(seed: int, rows: int = 600, offset: float = 0.0) -> Path:
        x = np.random.default_rng(seed).standard_normal((rows, 8))
        y = np.sin(x[:, 0]) + np.random.default_rng(seed + 1000).normal(offset, 0.1, rows)
        return _written(bench.scratch / f"site-{seed}.h5", x, y)

    neurons, apart = 2000, [site(200 + at, 2000, 1e6 * at) for at in range(3)]
    config = {"task": "regression", "data": {}, "network": {"neurons": neurons, "init": "normal"}}
    like = bench.train(2, _of(config, apart, solver={"ridge": 1.0}), "whole").model
    pooled = bench.train(2, _of(config, [_summed(bench, config, one, like) for one in apart], solver={"ridge": 1.0}))
    yield "Targets 10⁶ apart: the scores' distance", f"{_distance(pooled.model, like, np.eye(8)):.0e}"

    sizes = (_summed(bench, config, site(300, rows), like).stat().st_size / neurons**2 for rows in (200, 200_000))
    yield "The file's bytes over m², for 200 and for 200,000 rows", ", ".join(f"{size:.2f}" for size in sizes)

    sums = [_summed(bench, config, site(seed), like, ranks=1) for seed in range(100)]
    runs = [bench.train(2, _of(config, sums[:count])) for count in (10, 100)]
    yield (
        "Pooling 10 and 100 files with ridge auto: a rank's memory, and the time",
        "; ".join(f"{max(one.peaks) / 1e6:.0f} MB in {one.seconds:.1f} s" for one in runs),
    )


def killed_sums(bench: Bench) -> Figures:
    x = np.random.default_rng(0).standard_normal((100_000, 8))
    rows = _written(bench.scratch / "rows.h5", x, np.sin(x[:, 0]) + x[:, 1] * x[:, 2])
    config = {
        "task": "regression",
        "data": {},
        "network": {"neurons": 1500, "init": "normal"},
        "solver": {"ridge": 1.0},
    }
    like, out = bench.train(2, _of(config, [rows]), "whole").model, bench.scratch / "sums.h5"
    site = bench.config(_of(config, [rows], output={"checkpoint_seconds": 0.2}), "site")
    words, moments, found = command_line(1, "sums", site, "--like", like, "--out", out), random.Random(0), []
    seconds, worst = run(words)[0], 0.0
    for twentieth in range(20):
        out.unlink()
        shutil.rmtree(f"{out}.state", ignore_errors=True)
        with subprocess.Popen(
            words, env=environment(), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as process:
            time.sleep((twentieth + moments.random()) / 20 * seconds)
            process.kill()
        found.append("whole" if out.exists() else "resumed" if "Resuming" in run(words)[1].stderr else "begun again")
        worst = max(worst, _distance(bench.train(1, _of(config, [out])).model, like, x[:500]))
    fates = ", ".join(f"{found.count(fate)} {fate}" for fate in ("resumed", "begun again", "whole"))
    yield "20 kills at random moments; the largest distance of the scores afterwards", f"{fates}; {worst:.0e}"
