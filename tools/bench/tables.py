"""Tables as they come: the defaults beside LightGBM, and what many categories cost."""

import json
import os
import statistics
import subprocess
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tools.bench.harness import Bench, Figures, command_line, environment, median_seconds, run

_MOST_TRAINED, _MOST_TESTED = 16_000, 8000


def split(path: Path) -> tuple[Any, Any]:
    """Two DataFrames, with the target in the column of that name."""
    import pandas as pd

    frame = pd.read_parquet(path).sample(frac=1, random_state=0)
    count = min(int(0.75 * len(frame)), _MOST_TRAINED)
    return frame[:count], frame[count : count + _MOST_TESTED]


def lightgbm_loss(train: Any, test: Any) -> float:
    """With native categories, stopped early on 15% of the training rows, and fitted again on all."""
    import lightgbm
    import pandas as pd
    from sklearn.metrics import log_loss

    both, count = pd.concat([train, test]), len(train)
    x, y, edge = both.drop(columns="target"), both["target"], int(0.85 * count)
    for name in (name for name in x if x[name].dtype.kind not in "biuf"):
        x[name] = x[name].astype("int64") if x[name].dtype.kind == "M" else x[name].astype("category")
    x.columns = list(map(str, range(x.shape[1])))
    is_regression = y.dtype.kind == "f"
    y = y.to_numpy() if is_regression else np.unique(y, return_inverse=True)[1]
    settings: dict[str, Any] = {
        "learning_rate": 0.05,
        "feature_fraction": 0.7,
        "bagging_fraction": 0.8,
        "bagging_freq": 1,
        "verbose": -1,
    }
    if not is_regression:
        settings |= {"objective": "binary"} if y.max() == 1 else {"objective": "multiclass", "num_class": y.max() + 1}
    first, rest = lightgbm.Dataset(x[:edge], y[:edge]), lightgbm.Dataset(x[edge:count], y[edge:count])
    stopping = lightgbm.early_stopping(100, verbose=False)
    rounds = lightgbm.train(settings, first, 5000, [rest], callbacks=[stopping]).best_iteration
    guess = lightgbm.train(settings, lightgbm.Dataset(x[:count], y[:count]), rounds).predict(x[count:])
    if is_regression:
        return float(np.sqrt(np.mean((guess - y[count:]) ** 2)))
    return log_loss(y[count:], guess, labels=range(y.max() + 1))


def _through_the_commands(bench: Bench, train: Any, test: Any, suffix: str) -> tuple[dict[str, Any], float]:
    """The config, and the test loss."""
    paths = [bench.scratch / f"{name}.{suffix}" for name in ("train", "test")]
    for frame, path in zip((train, test), paths, strict=True):
        getattr(frame, f"to_{suffix}")(path, index=False)
    run(command_line(1, "convert", paths[0], "--y", "target", "--out", converted := bench.scratch / "table.h5"))
    task = "regression" if train["target"].dtype.kind == "f" else "classification"
    config = {"task": task, "data": {"train": str(converted)}, "network": {"neurons": 2000}}
    model = bench.train(2, config).model
    run(command_line(1, "predict", model, paths[1], "--out", bench.scratch / "predictions.h5"))
    metrics = json.loads(run(command_line(1, "evaluate", model, paths[1], "--json"))[1].stdout)
    return config, metrics["rmse" if task == "regression" else "log_loss"]


def tables(bench: Bench) -> Figures:
    ratios, times = [], []
    for path in sorted(bench.data.glob("tables/*.parquet")):
        train, test = split(path)
        theirs, of_csv = lightgbm_loss(train, test), _through_the_commands(bench, train, test, "csv")[1]
        config, loss = _through_the_commands(bench, train, test, "parquet")
        plain = config | {"network": {"neurons": 2000, "init": "normal"}}
        runs = bench.race(auto=partial(bench.train, 2, config), plain=partial(bench.train, 2, plain))
        ratios.append(loss / theirs)
        times.append([median_seconds(runs[name]) for name in ("auto", "plain")])
        yield (
            f"{path.stem}: LightGBM's loss; ours over it from Parquet and from CSV; train, and with init: normal",
            f"{theirs:.5g}; {loss / theirs:.3f}, {of_csv / theirs:.3f}; {times[-1][0]:.1f} s, {times[-1][1]:.1f} s",
        )
    if ratios:
        auto, plain_seconds = np.sum(times, axis=0)
        yield (
            "all: the losses' geometric mean; the times",
            f"{statistics.geometric_mean(ratios):.3f}; {auto / plain_seconds:.2f} ×",
        )


def _measured(*words: object) -> tuple[float, float]:
    """The seconds and the peak megabytes of a command on one rank."""
    began = time.perf_counter()
    with subprocess.Popen(command_line(1, *words), env=environment(), stdout=subprocess.DEVNULL) as process:  # type: ignore[arg-type]
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{words[0]} failed")
    return time.perf_counter() - began, usage.ru_maxrss / 1e3


def _write_shops(path: Path, rows: int, categories: int) -> None:
    """A piece at a time, since a child's peak memory starts at that of this process."""
    random = np.random.default_rng(0)
    effects = random.standard_normal(categories)
    with path.open("w") as file:
        file.write("shop,a,b,y\n")
        for _ in range(rows // 10_000):
            shops, (a, b) = random.integers(categories, size=10_000), random.standard_normal((2, 10_000))
            cells = zip(shops.tolist(), a.tolist(), b.tolist(), (effects[shops] + a * b).tolist(), strict=True)
            file.writelines(f"shop{shop},{first:.3f},{second:.3f},{y:.3f}\n" for shop, first, second, y in cells)


def many_categories(bench: Bench) -> Figures:
    table, converted = bench.scratch / "shops.csv", bench.scratch / "shops.h5"
    config = bench.config({"task": "regression", "data": {"train": str(converted)}, "network": {"neurons": 500}})
    commands = (
        ("convert", table, "--y", "y", "--out", converted),
        ("train", config, "--restart"),
        ("predict", bench.scratch / "model.h5", table, "--out", bench.scratch / "predictions.h5"),
    )
    for rows, categories in ((10**6, 10**5), (10**7, 10**5), (10**7, 10**6)):
        _write_shops(table, rows, categories)
        shown = ("{} {:.1f} s, {:.0f} MB".format(words[0], *_measured(*words)) for words in commands)
        yield f"{rows:,} rows with {categories:,} categories, 500 neurons, 1 rank", "; ".join(shown)
