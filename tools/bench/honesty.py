"""Grouped, drifting and unfamiliar rows, and a ridge for each target."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
from scipy.signal import lfilter

import elmmpi
from tools.bench.harness import Bench, Figures, compared
from tools.bench.problems import Config, public
from tools.bench.reference import Reference

_SEEDS = range(20)
_SERIES, _PAST = 12_000, 10_000


def _written(bench: Bench, neurons: int, **datasets: np.ndarray) -> Config:
    with h5py.File(path := Path(tempfile.mkdtemp(dir=bench.scratch), "rows.h5"), "w") as file:
        file.update(datasets)
    return {
        "task": "regression",
        "data": {"train": {"file": str(path)}},
        "network": {"neurons": neurons, "init": "normal"},
    }


def _fitted(bench: Bench, config: Config) -> elmmpi.Model:
    return elmmpi.fit(bench.config(config), restart=True)


def _covered(model: elmmpi.Model, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    lower, upper = model.predict_interval(x, 0.9)
    return (lower <= y) & (y <= upper)


def _shares(values: list[float] | np.ndarray) -> str:
    return ", ".join(f"{value:.1%}" for value in values)


def new_subjects(bench: Bench) -> Figures:
    """Each has its own offset in x, of five times the spread of its rows, and its own in y."""

    def rows(random: np.random.Generator, count: int, each: int) -> Iterator[np.ndarray]:
        who = random.permutation(np.repeat(np.arange(count), each))
        x = random.standard_normal((count, 8))[who] + 0.2 * random.standard_normal((len(who), 8))
        yield from (x, np.sin(x[:, 0]) + random.normal(0, 0.5, count)[who] + random.normal(0, 0.3, len(who)), who)

    found: dict[str | None, list[float]] = {"who": [], None: []}
    for random in map(np.random.default_rng, _SEEDS):
        (x, y, who), (new_x, new_y, _) = rows(random, 200, 60), rows(random, 5000, 1)
        config = _written(bench, 1000, X=x, y=y, who=who)
        for group, shares in found.items():
            config["data"]["train"]["group"] = group
            shares.append(float(_covered(_fitted(bench, config), new_x, new_y).mean()))
    for group, shares in found.items():
        label = f"200 subjects of 60 rows, {'with' if group else 'without'} `group`: 90% intervals on new ones"
        yield label, f"{np.mean(shares):.1%} (from {min(shares):.1%} to {max(shares):.1%})"


def _slow_inputs(random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Eight inputs change over 200 rows, and an unseen term of the target over 1000."""

    def slow(columns: int, rows: int) -> np.ndarray:
        kept, shocks = 1 - 1 / rows, random.standard_normal((_SERIES + 5 * rows, columns))
        return lfilter([np.sqrt(1 - kept**2)], [1, -kept], shocks, axis=0)[-_SERIES:]

    x = slow(8, 200)
    return x, np.sin(x[:, 0]) + x[:, 1] + 0.5 * slow(1, 1000)[:, 0] + random.normal(0, 0.2, _SERIES)


def _random_walks(random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Four of seven inputs, and an unseen term of the target, walk off without bound."""
    walks = np.cumsum(random.standard_normal((_SERIES, 5)), axis=0) / 60
    x = np.hstack([random.standard_normal((_SERIES, 3)), walks[:, :4]])
    return x, np.sin(x[:, 0]) + x[:, 1] + 0.3 * walks[:, 4] + random.normal(0, 0.2, _SERIES)


def drift(bench: Bench) -> Figures:
    for label, series in (("Slow inputs and a drifting target", _slow_inputs), ("Random walks", _random_walks)):
        found: dict[str, list[tuple[float, float]]] = {"last": [], "spread": []}
        for x, y in map(series, map(np.random.default_rng, _SEEDS)):
            config, later = _written(bench, 1000, X=x[:_PAST], y=y[:_PAST]), (x[_PAST:], y[_PAST:])
            for way, results in found.items():
                config["data"]["hold_out"] = way
                errors = (model := _fitted(bench, config)).predict(later[0]) - later[1]
                results.append((np.sqrt(np.mean(errors**2)), _covered(model, *later).mean()))
        (last, covered), (spread, also_covered) = (np.transpose(results) for results in found.values())
        yield (
            f"{label}, later rows: `last`, and `spread`",
            f"RMSE {last.mean():.3f}, {spread.mean():.3f}; `last` is better on {np.sum(last < spread)} seeds; "
            f"90% intervals cover {_shares([covered.mean(), also_covered.mean()])}",
        )


def target_ridges(bench: Bench) -> Figures:
    from sklearn.linear_model import Ridge, RidgeCV
    from sklearn.metrics import r2_score

    random, share = np.random.default_rng(0), np.linspace(0, 0.99, 200)
    x = random.standard_normal((25_000, 16))
    signal = np.sin(x @ random.standard_normal((16, 200)) / 4)
    y = signal / signal.std(axis=0) * np.sqrt(1 - share) + np.sqrt(share) * random.standard_normal(signal.shape)
    train, test = slice(20_000), slice(20_000, None)
    config = _written(bench, 2000, X=x[train], y=y[train])
    runs = bench.race(
        each=lambda: bench.train(2, config | {"solver": {"ridge_per_target": True}}, "each"),
        shared=lambda: bench.train(2, config, "shared"),
        given=lambda: bench.train(2, config | {"solver": {"ridge": 1}}, "given"),
    )
    each, shared = (elmmpi.load(runs[name][0].model) for name in ("each", "shared"))
    h = Reference(runs["each"][0].model).hidden(x)
    theirs = RidgeCV(np.geomspace(1e-6, 1e6, 25), alpha_per_target=True).fit(h[train], y[train]).predict(h[test])
    scores = (r2_score(y[test], found) for found in (each.predict(x[test]), theirs, shared.predict(x[test])))
    direct = Ridge(each.ridges, solver="svd").fit(h[train], y[train]).predict(h[test])
    label = "200 targets, 2000 neurons, 20,000 rows"
    yield f"{label}: R² of a ridge each, of `RidgeCV`, and of one ridge", ", ".join(f"{one:.4f}" for one in scores)
    yield "The same: the scores' distance from a direct solve", f"{abs(each.predict(x[test]) - direct).max():.0e}"
    yield "The same: a ridge each / `ridge: auto`", compared(runs["each"], runs["shared"])
    yield "The same: a ridge each / a given ridge", compared(runs["each"], runs["given"])


def novelty(bench: Bench) -> Figures:
    for random in map(np.random.default_rng, _SEEDS[:3]):
        x = random.standard_normal((40_000, 6))
        y = np.sin(x[:, 0]) + x[:, 1] * x[:, 2] + random.normal(0, 1e-3, len(x))
        model, x, y = _fitted(bench, _written(bench, 1000, X=x[:20_000], y=y[:20_000])), x[20_000:], y[20_000:]
        fifths = _covered(model, x, y)[np.argsort(model.novelty(x))].reshape(5, -1).mean(axis=1)
        yield "A smooth function: the coverage in each fifth by novelty", _shares(fifths)
    if not (bench.data / "california_housing.h5").exists():
        return
    data = {"train": public(bench, "california_housing", "train")}
    model = _fitted(bench, {"task": "regression", "data": data, "network": {"neurons": 2000, "init": "normal"}})
    with h5py.File(data["train"]["file"]) as file:
        x, largest = file["test/X"][...], file["train/X"][...].max(axis=0)
    usual, (lower, upper) = model.novelty(x), model.predict_interval(x)
    bound, wild = np.quantile(usual, 0.99), (np.where(column, 10 * largest, x) for column in np.eye(len(largest)))
    above = [float(np.mean(model.novelty(rows) > bound)) for rows in wild]
    yield "california_housing, each input in turn at ten times its largest: rows above 99% of test rows", _shares(above)
    widths = (upper - lower) / 2 / model.calibration.half_widths(0.9)
    yield (
        "The same: mean width / the single width, for those 99% and for all",
        f"{widths[usual <= bound].mean():.3f}, {widths.mean():.3f}",
    )
