"""Forecasts, remaining life and recordings on the defaults, and short and long series."""

import json
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np

import elmmpi
from tools.bench.harness import Bench, Figures, command_line, median_seconds, run

_PAST, _TRAINING_END, _TEST_START, _TEST_END = 336, 8640, 11_520, 14_400
_LONGEST_LIFE = 125
_SHORT, _LATER, _SHORT_SERIES = 300, 2000, 50


def forecasts(bench: Bench) -> Figures:
    import pandas as pd

    steps = pd.read_csv(bench.data / "series" / "ETTh1.csv.gz").iloc[:, 1:].to_numpy()
    steps = (steps - steps[:_TRAINING_END].mean(axis=0)) / steps[:_TRAINING_END].std(axis=0)
    test = steps[_TEST_START - _PAST : _TEST_END]
    with h5py.File(path := bench.scratch / "steps.h5", "w") as file:
        file["X"], file["later"] = steps[:_TRAINING_END], steps[_TRAINING_END - _PAST : _TEST_START]
    for future in (96, 336):
        y = np.lib.stride_tricks.sliding_window_view(test[_PAST:], future, axis=0).swapaxes(1, 2)
        for more in ({}, {"validation": {"file": str(path), "x": "later", "y": "later"}}):
            data = {"train": {"file": str(path), "y": "X"}, "window": {"past": _PAST, "future": future}} | more
            done = bench.train(2, {"task": "regression", "data": data, "network": {"neurons": 1000}})
            model = elmmpi.load(done.model)
            own, lower, upper = (
                one[_PAST - 1 : -future] for one in (model.predict(test), *model.predict_interval(test))
            )
            covered = (lower <= y) & (y <= upper)
            by_channel = covered.mean(axis=(0, 1))
            yield (
                f"ETTh1 → {future}{', with the validation steps' if more else ''}: MSE; coverage, by channel; seconds",
                f"{np.mean((own - y) ** 2):.4f}; {covered.mean():.1%}, {by_channel.min():.0%} to "
                f"{by_channel.max():.0%}; {done.seconds:.0f}",
            )


def short_series(bench: Bench) -> Figures:
    from scipy.signal import lfilter

    hours = np.arange(_SHORT + _LATER)
    kinds: dict[str, tuple[int, int, Callable[..., np.ndarray]]] = {
        "random walk": (24, 6, lambda a, _: a.cumsum()),
        "season on a walk": (48, 24, lambda a, b: np.sin(hours * np.pi / 12) + 0.05 * a.cumsum() + 0.2 * b),
        "growing season": (24, 12, lambda a, _: (100 + hours / 2) * (1 + 0.2 * np.sin(hours * np.pi / 6)) + 5 * a),
        "autoregression of 0.7": (12, 4, lambda a, _: lfilter([1], [1, -0.7], a)),
        "autoregression of 0.95": (24, 12, lambda a, _: lfilter([1], [1, -0.95], a)),
    }
    for name, (past, future, made_of) in kinds.items():
        noises = np.random.default_rng(0).normal(size=(_SHORT_SERIES, 2, len(hours)))
        found = np.array([_beside_linear_maps(made_of(*noise), past, future) for noise in noises])
        (_, ratio, poor), (low, usual, high) = np.quantile(found, [0.1, 0.5, 0.9], axis=0).T
        yield (
            f"{name}, {past} → {future}: MSE / the better linear map's, median, 90% and most; coverage, 10% to 90%",
            f"{ratio:.2f}, {poor:.2f}, {found[:, 0].max():.2f}; {usual:.0%}, {low:.0%} to {high:.0%}",
        )


def _beside_linear_maps(steps: np.ndarray, past: int, future: int) -> tuple[float, float]:
    """The ratio of the errors on the later steps, and their coverage. One map is plain, and the other centred."""
    from sklearn.linear_model import RidgeCV

    from elmmpi.estimators import ELMRegressor

    x, y = np.split(np.lib.stride_tricks.sliding_window_view(steps, past + future), [past], axis=1)
    fitted, later, errors = slice(_SHORT - past - future + 1), slice(_SHORT - past, None), []
    for level in (0 * x[:, :1], x.mean(axis=1, keepdims=True)):
        linear = RidgeCV(np.logspace(-6, 5, 23) * x[fitted].var()).fit((x - level)[fitted], (y - level)[fitted])
        errors.append(np.mean((linear.predict(x - level) + level - y)[later] ** 2))
    model = ELMRegressor(200, window={"past": past, "future": future}).fit(steps[:_SHORT, None], steps[:_SHORT])
    own, lower, upper = (
        one[_SHORT - 1 : -future] for one in (model.predict(steps[:, None]), *model.predict_interval(steps[:, None]))
    )
    covered = (lower <= y[later]) & (y[later] <= upper)
    return np.mean((own - y[later]) ** 2) / min(errors), covered.mean()


def remaining_life(bench: Bench) -> Figures:
    import pandas as pd

    train, test, left = (
        pd.read_csv(bench.data / f"series/cmapss_FD001_{part}.csv.gz") for part in ("train", "test", "RUL")
    )
    for name, table, beyond in (("train", train, 0), ("test", test, test.unit.map(left.set_index("unit").RUL))):
        table["left"] = (table.groupby("unit").cycle.transform("max") - table.cycle + beyond).clip(upper=_LONGEST_LIFE)
        table.to_csv(bench.scratch / f"{name}.csv", index=False)
    engines = bench.scratch / "engines.h5"
    run(command_line(1, "convert", bench.scratch / "train.csv", "--y", "left", "--group", "unit", "--out", engines))
    data, is_last = {"train": {"file": str(engines), "group": "unit"}, "window": {"past": 60}}, test.unit.diff(-1) != 0
    for seed in range(bench.repeats):
        done = bench.train(2, {"task": "regression", "data": data, "network": {"neurons": 1000, "seed": seed}})
        words = command_line(1, "evaluate", done.model, bench.scratch / "test.csv", "--last", "--json")
        lower, upper = elmmpi.load(done.model).predict_interval(test)
        covered, widths = (lower <= test.left) & (test.left <= upper), upper - lower
        yield (
            f"FD001, seed {seed}: RMSE; coverage, of the last steps; width below 20 cycles, at 50 to 110; seconds",
            f"{json.loads(run(words)[1].stdout)['rmse']:.2f}; {covered.mean():.1%}, {covered[is_last].mean():.0%}; "
            f"{widths[test.left < 20].mean():.0f}, {widths[test.left.between(50, 110)].mean():.0f}; {done.seconds:.0f}",
        )


def recordings(bench: Bench) -> Figures:
    for path in sorted(bench.data.glob("series/ucr_*.h5")):
        data = {part: {"file": str(path), "x": f"{part}/X", "y": f"{part}/y"} for part in ("train", "test")}
        networks = ({"neurons": 2000, "seed": seed} for seed in range(bench.repeats))
        runs = [bench.train(2, {"task": "classification", "data": data, "network": one}) for one in networks]
        yield f"{path.stem[4:]}: accuracy by seed", ", ".join(f"{done.test['accuracy']:.3f}" for done in runs)


def _write_waves(path: Path, steps: int) -> None:
    random = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        x = file.create_dataset("X", (steps, 3), "f4")
        for start in range(0, steps, 10**5):
            times = np.arange(start, start + 10**5)[:, None]
            x[start : start + 10**5] = np.sin(times / [4, 7, 11]) + random.normal(0, 0.3, (10**5, 3))


def long_series(bench: Bench) -> Figures:
    def training(steps: int) -> dict[str, object]:
        _write_waves(path := bench.scratch / f"waves-{steps}.h5", steps)
        data = {"train": {"file": str(path), "y": "X"}, "window": {"past": 48, "future": 8}}
        return {"task": "regression", "data": data, "network": {"neurons": 300}}

    short, long = training(10**6), training(10**7)
    runs = bench.race(short=lambda: bench.train(2, short), long=lambda: bench.train(2, long))
    seconds = [median_seconds(runs[name]) for name in ("long", "short")]
    peaks = [max(max(done.peaks) for done in runs[name]) / 1e6 for name in ("long", "short")]
    yield (
        "10⁷ steps against 10⁶: time; peak memory of a rank",
        f"{seconds[0] / seconds[1]:.2f} × ({seconds[0]:.0f} s / {seconds[1]:.0f} s); "
        f"{peaks[0]:.0f} and {peaks[1]:.0f} MB",
    )
