"""Training on series that are read in place."""

import contextlib
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial import legendre
from sklearn.linear_model import RidgeCV

from elmmpi import load
from elmmpi.data.data_file import DataFile
from elmmpi.data.series import order
from elmmpi.data.series.window import Window
from elmmpi.estimators import ELMClassifier, ELMRegressor
from elmmpi.solvers.gram import RowAdder
from elmmpi.training.tuning.fitted_windows import FittedWindows
from tests.series import by_hand, engines, waves
from tests.support import held_out

PLAIN = {"centre": False, "shared": False}
DEFAULTS = {"network__init": None, "solver": {}}


def series(work, window, files="a.h5", neurons=23, **keys):
    return work.config(files, neurons, "regression", data__window=window, **keys)


def rows_by_hand(work, window, names, groups=None):
    """As the network is to see them."""
    parts = [by_hand(*work.rows[name], window["past"], window.get("future", 0), groups) for name in names]
    x, y = (np.concatenate([part[at] for part in parts]) for at in (0, 1))
    if window.get("centre"):
        x, y = x - x.mean(axis=1, keepdims=True), y - x.mean(axis=1, keepdims=True)
    if window.get("shared"):
        x, y = (values.swapaxes(1, 2).reshape(-1, values.shape[1]) for values in (x, y))
    return x.reshape(len(x), -1), y.reshape(len(y), -1)


def assert_exact(work, window, *names, groups=None, tolerance=1e-9):
    assert work.reference().distance(*rows_by_hand(work, window, names or ["a.h5"], groups)) < tolerance


@pytest.mark.parametrize("ranks", [1, pytest.param(5, marks=pytest.mark.launches)])
@pytest.mark.parametrize(
    ("window", "interleaved"),
    [
        ({"past": 7}, False),
        ({"past": 7, "future": 3} | PLAIN, True),
        ({"past": 6, "future": 2, "centre": True, "shared": False}, False),
        ({"past": 5, "future": 4, "centre": True, "shared": True}, True),
    ],
)
def test_the_model_is_that_of_windows_cut_by_hand(work, ranks, window, interleaved):
    groups = np.repeat([3, 1, 2, 7], [101, 4, 57, 49])
    groups = np.random.default_rng(0).permutation(groups) if interleaved else groups
    x = waves(211, 3)
    work.data("a.h5", x, x if "future" in window else x[:, :1] ** 2, unit=groups)
    series(work, window, data__train__group="unit", layout__chunk_rows=17).train(ranks=ranks)
    model = load(work.model)
    work.data("cut.h5", *(rows := rows_by_hand(work, window, ["a.h5"], groups)))
    work.config("cut.h5", task="regression", output__model="cut-model.h5").train()
    np.testing.assert_allclose(model.weights, load(work.folder / "cut-model.h5").weights, atol=1e-9)
    assert work.reference().distance(*rows) < 1e-9

    windows, _, ends = by_hand(x, x, window["past"], window.get("future", 0), groups)
    wanted = work.reference().scores(rows[0])
    if window.get("shared"):
        wanted = wanted.reshape(len(ends), 3, -1).swapaxes(1, 2)
    wanted = wanted.reshape(model.predict(x, groups)[ends].shape)
    wanted += windows.mean(axis=1, keepdims=True) if window.get("centre") else 0
    np.testing.assert_allclose(model.predict(x, groups)[ends], wanted, atol=1e-9)


@given(st.integers(1, 9), st.integers(1, 3), st.booleans(), st.booleans(), st.booleans(), st.integers(0, 99))
def test_a_row_depends_on_its_own_window_alone_to_the_last_bit(past, channels, centre, shared, shapes, seed):
    each, rng = tuple(range(channels)), np.random.default_rng(seed)
    ways = {"centre": centre, "shared": shared, "shapes": shapes and past > 2}
    window = Window(past, 2, channels, each, (0.5,) * channels, targets=each, **ways)
    steps, y = rng.normal(1e3, 1, (11, past, channels)), rng.normal(size=(11, 3, channels))
    steps[rng.random(steps.shape) < 0.2] = np.nan
    whole = window.rows(steps, y, np.ones(11), fills=True)
    alone = window.rows(steps[4:5].copy(), y[4:5], np.ones(1), fills=True)
    assert whole.x.shape == (11 * window.lanes, window.width) and np.isfinite(whole.x).all()
    for part in ("x", "y", "context"):
        assert getattr(whole[4 * window.lanes : 5 * window.lanes], part).tobytes() == getattr(alone, part).tobytes()


def test_shapes_are_the_first_legendre_coefficients():
    steps = np.random.default_rng(0).normal(size=(1, 400, 1)).cumsum(axis=1)
    found = Window(400, 0, 1, (0,), (0.0,), shapes=True).rows(steps, None, np.ones(1), False).x[0]
    np.testing.assert_allclose(found, legendre.legfit(np.linspace(-1, 1, 400), steps[0, :, 0], 2), rtol=0.02)


@pytest.mark.parametrize(
    "keys", [{"solver__method": "iterative"}, {"solver__form": "dual"}, {"solver__ridge": "auto"}], ids=str
)
def test_each_way_to_solve_grows_and_takes_and_forgets_files(work, keys):
    window = {"past": 6, "future": 2, "centre": True, "shared": True}
    for seed, name in enumerate(["a.h5", "b.h5"]):
        work.data(name, x := waves(150 + seed, seed=seed), x)
    keys = keys | {"solver__calibrate": True, "data__train__y": "X"}
    series(work, window, **keys).train()
    assert_exact(work, window, tolerance=1e-7)
    work.run("grow", "--to", 31).ok()
    series(work, window, ["a.h5", "b.h5"], **keys).run("update").ok()
    assert_exact(work, window, "a.h5", "b.h5", tolerance=1e-7)
    lower, upper = load(work.model).predict_interval(x)
    assert lower.shape == (151, 2, 2) and (lower < upper).all()
    series(work, window, "b.h5", **keys).run("update", "--forget", "a.h5").ok()
    assert_exact(work, window, "b.h5", tolerance=1e-7)
    series(work, window | {"past": 7}, "b.h5", **keys).run("update").refused("data.window was")


@pytest.mark.launches
def test_a_stopped_run_resumes_on_other_ranks_and_a_moved_file_is_known_again(work, stop_after):
    window = {"past": 9, "future": 2}
    work.data("a.h5", x := waves(700, 3), x)
    series(work, window, layout__chunk_rows=50, output__checkpoint_seconds=0, network__init=None).train()
    whole = load(work.model)
    stop_after(RowAdder, "add", 3, "train", "--restart")
    (work.folder / "a.h5").touch()
    assert "Resuming" in work.train(ranks=3).err
    np.testing.assert_allclose(load(work.model).predict(x), whole.predict(x), atol=1e-8)
    work.train("--restart", ranks=3)
    assert load(work.model).window == whole.window
    np.testing.assert_allclose(load(work.model).predict(x), whole.predict(x), atol=1e-8)


def test_a_pass_reads_each_step_about_once(work, monkeypatch):
    work.data("a.h5", x := waves(30_000, 4), x)
    series(work, {"past": 100, "future": 20, "centre": True, "shared": True}, data__train__y="X").train()
    read, real = [], DataFile.open
    monkeypatch.setattr(DataFile, "open", counting(real, read))
    work.run("grow", "--to", 30).ok()
    assert 30_000 <= sum(read) < 1.3 * 30_000


def counting(real, counts):
    @contextlib.contextmanager
    def opened(file, *more):
        with real(file, *more) as read:
            yield lambda start, stop: counts.append(stop - start) or read(start, stop)

    return opened


def test_the_last_steps_judge_behind_a_gap(work):
    work.data("a.h5", x := waves(600, 1), x, unit=np.repeat([0, 1], [400, 200]))
    series(work, {"past": 12, "future": 8}, data__train__group="unit", **DEFAULTS).train()
    tuning = load(work.model).record["tuning"]
    assert tuning["kept_apart"] == "the last steps" and [stop for _, stop in tuning["held_out"]] == [392, 592]
    assert tuning["rows"] == sum(stop - start - 8 for start, stop in tuning["held_out"]) > 100


@pytest.mark.parametrize("in_files", [False, True])
def test_enough_series_are_held_out_whole(work, in_files):
    table = engines(12)
    units = table.unit.factorize()[0]
    for unit in range(12) if in_files else ():
        work.data(f"e{unit}.h5", table[["hot", "loud"]][units == unit], table.left[units == unit])
    work.data("a.h5", table[["hot", "loud"]], table.left, unit=units)
    keys = {} if in_files else {"data__train__group": "unit"}
    series(work, {"past": 10}, "e*.h5" if in_files else "a.h5", **keys, **DEFAULTS).train()
    held = held_out(load(work.model), len(table))
    assert sorted({held[units == unit].mean() for unit in range(12)}) == [0, 1]


def made_up(kind, steps=6000):
    rng = np.random.default_rng(1)
    noise = rng.normal(size=(steps, 3))
    if kind == "walks":
        return noise.cumsum(axis=0)
    if kind == "unlike":
        return np.column_stack(
            [20 * np.sin(np.arange(steps) * 0.9) + noise[:, 0], np.sin(np.arange(steps) / 800) + 0.02 * noise[:, 1]]
        )
    if kind == "coupled":
        return np.column_stack([noise[:, 0], np.roll(noise[:, 0], 3) + 0.3 * noise[:, 1]])
    if kind == "units":
        return waves(steps, 3) * [1e-3, 1, 1e4] + [0, 1e3, 1e6]
    x = np.full(steps, 0.3)
    for at in range(1, steps):
        x[at] = 3.9 * x[at - 1] * (1 - x[at - 1])
    return x[:, None] + 0.002 * noise[:, :1]


@pytest.mark.parametrize(
    ("kind", "chosen", "most"),
    [
        ("walks", {"centre": True}, 1.03),
        ("coupled", {"shared": False, "centre": False}, 1.03),
        ("units", {}, 1.03),
        ("unlike", {}, 1.03),
        ("chaos", {"centre": False}, 0.2),
    ],
)
def test_the_defaults_forecast_as_well_as_a_linear_map_or_better(work, kind, chosen, most):
    x = made_up(kind)
    work.data("a.h5", x[:4000], x[:4000])
    series(work, {"past": 12, "future": 2}, neurons=200, **DEFAULTS).train()
    model, (windows, y, ends) = load(work.model), by_hand(x / x.std(axis=0), x / x.std(axis=0), 12, 2)
    assert {key: getattr(model.window, key) for key in chosen} == chosen
    windows, is_new = windows.reshape(len(y), -1), ends >= 4000
    linear = RidgeCV(np.logspace(-4, 4, 9)).fit(windows[ends < 3998], y[ends < 3998].reshape(-1, y[0].size))
    theirs = np.mean((linear.predict(windows[is_new]).reshape(y[is_new].shape) - y[is_new]) ** 2, axis=(0, 1))
    own, lower, upper = (
        values.reshape(len(x), 2, -1)[ends[is_new]] / x.std(axis=0)
        for values in (model.predict(x), *model.predict_interval(x))
    )
    assert (np.mean((own - y[is_new]) ** 2, axis=(0, 1)) < most * theirs).all()
    covered = ((lower <= y[is_new]) & (y[is_new] <= upper)).mean(axis=0)
    assert 0.83 < covered.min() <= covered.max() < 0.96


@pytest.mark.parametrize(("past", "future", "steps", "season"), [(24, 6, 300, 0), (48, 24, 300, 20), (24, 12, 120, 20)])
def test_short_drifting_series_are_forecast_as_well_as_by_a_centred_linear_map(past, future, steps, season):
    found = []
    for seed in range(8):
        noise = np.random.default_rng(seed).normal(size=(2, steps + 1000, 1))
        x = noise[0].cumsum(axis=0) + season * (np.sin(np.arange(steps + 1000) * np.pi / 6)[:, None] + noise[1] / 5)
        windows, y, ends = (part.squeeze() for part in by_hand(x, x, past, future))
        level, is_old, is_new = windows.mean(axis=1, keepdims=True), ends < steps - future, ends >= steps
        linear = RidgeCV(np.logspace(-2, 6, 17)).fit((windows - level)[is_old], (y - level)[is_old])
        model = ELMRegressor(200, window={"past": past, "future": future}).fit(x[:steps], x[:steps])
        own, lower, upper = (one[ends[is_new]].squeeze() for one in (model.predict(x), *model.predict_interval(x)))
        theirs = np.mean((linear.predict(windows - level) + level - y)[is_new] ** 2)
        found.append([np.mean((own - y[is_new]) ** 2) / theirs, np.mean((lower <= y[is_new]) & (y[is_new] <= upper))])
    ratios, coverages = np.transpose(found)
    assert ratios.mean() < 1.08 and ratios.max() < 1.3
    judges = np.ceil((steps - past - future + 1) / 5)
    assert abs(coverages.mean() - np.ceil(0.9 * (judges + 1)) / (judges + 1)) < 0.04  # that of split conformal


@pytest.mark.parametrize("form", ["primal", "dual"])
def test_a_forecast_is_judged_by_its_fit_too_with_the_true_degrees_of_freedom(work, monkeypatch, form):
    seen, real = [], FittedWindows.of
    monkeypatch.setattr(FittedWindows, "of", lambda *given: seen.append(real(*given)) or seen[-1])
    work.data("a.h5", x := waves(150, 1), x)
    work.data("b.h5", later := waves(40, 1, seed=1), later)
    keys = {"solver__form": form, "solver__ridge": 0.5, "solver__calibrate": True, "data__validation": "b.h5"}
    series(work, window := {"past": 12, "future": 3} | PLAIN, neurons=60, **keys).train()
    windows, y = rows_by_hand(work, window, ["a.h5"])
    h = work.reference().hidden(windows)
    h, y = h - h.mean(axis=0), y - y.mean(axis=0)
    hat = h @ np.linalg.solve(h.T @ h + 0.5 * np.eye(60), h.T)
    np.testing.assert_allclose(seen[-1].errors, np.mean((hat @ y - y) ** 2, axis=0), rtol=1e-6)
    np.testing.assert_allclose(seen[-1].used, (1 + hat.trace()) / len(y), rtol=0.1)


def test_a_short_series_that_grows_by_a_percentage_keeps_its_level():
    months = np.arange(168)[:, None]
    for seed in range(4):
        x = 1.02**months * (1 + np.sin(months * np.pi / 6) / 5) * np.random.default_rng(seed).normal(1, 0.03, (168, 1))
        model = ELMRegressor(200, window={"past": 12, "future": 6}).fit(x[:120], x[:120])
        assert not model.model_.window.centre
        assert np.sqrt(np.mean((model.predict(x)[119:-6, 5].ravel() / x[125:, 0] - 1) ** 2)) < 0.06


def test_the_intervals_forget_a_noisy_start():
    steps, widths = np.arange(300)[:, None], []
    for seed in range(6):
        x = np.sin(steps / 2) + np.random.default_rng(seed).normal(0, np.where(steps < 80, 1, 0.2))
        lower, upper = ELMRegressor(50, window={"past": 12, "future": 4}).fit(x, x).predict_interval(x)
        error = np.sqrt(np.mean(((lower + upper)[240:-4, 3].ravel() / 2 - x[244:, 0]) ** 2))
        widths.append(np.median(upper - lower) / (2 * 1.645 * error))
    assert 0.9 < np.mean(widths) < 1.25


def test_the_intervals_do_not_grow_with_a_season_where_the_noise_stays():
    steps, coverages = np.arange(3000)[:, None], []
    for seed in range(5):
        x = (100 + steps / 2) * (1 + np.sin(steps * np.pi / 6) / 5) + np.random.default_rng(seed).normal(
            0, 5, (3000, 1)
        )
        model = ELMRegressor(50, window={"past": 24, "future": 2}).fit(x[:1000], x[:1000])
        lower, upper = (bound[1000:-1, 0].ravel() for bound in model.predict_interval(x))
        coverages.append(np.mean((lower <= x[1001:, 0]) & (x[1001:, 0] <= upper)))
    assert 0.85 < np.mean(coverages) < 0.95


def test_each_horizon_and_each_shared_channel_has_its_own_width(work):
    noise = np.random.default_rng(0).normal(size=(3000, 2))
    x = np.column_stack([noise[:, 0].cumsum(), 2 * noise[:, 1].cumsum()])
    work.data("a.h5", x, x)
    series(work, {"past": 8, "future": 9, "shared": True}, neurons=30, **DEFAULTS).train()
    lower, upper = load(work.model).predict_interval(x)
    wanted = 2 * 1.645 * np.sqrt(np.arange(1, 10))[:, None] * [1, 2]
    np.testing.assert_allclose(np.median(upper - lower, axis=0), wanted, rtol=0.2)


def test_a_remaining_life_is_surest_near_its_end(work):
    table, new = engines(40), engines(30, seed=1)
    work.data("a.h5", table[["hot", "loud"]], table.left, unit=table.unit.to_numpy(str))
    series(work, {"past": 30}, neurons=150, data__train__group="unit", **DEFAULTS).train()
    model = load(work.model)
    lower, upper = model.predict_interval(new[["hot", "loud"]].to_numpy(), groups=new.unit)
    is_near, covered = new.left < 10, (lower <= new.left) & (new.left <= upper)
    assert (upper - lower)[is_near].mean() < 0.4 * (upper - lower)[new.left > 60].mean()
    assert 0.84 < covered.mean() < 0.96 and covered[is_near].mean() > 0.8


@pytest.mark.parametrize("is_of_trends", [False, True])
def test_the_pilots_choose_between_steps_and_shapes(work, is_of_trends):
    x = np.random.default_rng(0).normal(size=(2000, 6))
    windows = by_hand(x, x, 40, 0)[0]
    y = abs(np.linspace(-1, 1, 40) @ windows)[:, :2].sum(axis=1) if is_of_trends else windows[:, -3, 1]
    work.data("a.h5", x, y)
    series(work, {"past": 40}, **DEFAULTS).train()
    assert load(work.model).window.shapes == is_of_trends


def test_the_intervals_of_a_growing_series_grow_beyond_the_levels_that_judged(work):
    steps = np.arange(4000)
    x = (np.exp(steps / 1000) * (3 + np.sin(steps / 2) + np.random.default_rng(0).normal(0, 0.15, 4000)))[:, None]
    work.data("a.h5", x[:3000], x[:3000])
    series(work, {"past": 25, "future": 1}, neurons=50, **DEFAULTS).train()
    lower, upper = (bound[3000:-1] for bound in load(work.model).predict_interval(x))
    assert 0.82 < ((lower <= x[3001:]) & (x[3001:] <= upper)).mean() < 0.96


@pytest.mark.parametrize("missing", ["error", "skip", "fill"])
def test_a_window_with_a_gap_follows_the_setting(work, missing):
    window, x = {"past": 4, "future": 2} | PLAIN, waves(120)
    x[50, 1] = x[51, 1] = x[90, 0] = np.nan
    work.data("a.h5", x, x)
    ran = series(work, window, data__missing=missing).run("train")
    if missing == "error":
        ran.refused("X[50, 1] is NaN")
        return
    windows, y, _ = by_hand(x, x, 4, 2)
    for way in (range(1, 4), range(2, -1, -1)) if missing == "fill" else ():
        for at in way:
            windows[:, at] = np.where(np.isnan(windows[:, at]), windows[:, at - way.step], windows[:, at])
    kept = np.isfinite(windows).all(axis=(1, 2)) & np.isfinite(y).all(axis=(1, 2))
    assert work.reference().distance(windows[kept], y[kept]) < 1e-9
    assert f"Skipped {np.sum(~kept)} rows" in ran.err


@pytest.mark.parametrize(
    ("window", "keys", "phrase"),
    [
        ({"past": 300, "future": 2}, {}, "the longest series has 211 steps"),
        ({"past": 3, "shared": True}, {}, "y must be x"),
        ({"past": 3}, {"data__train__y": "X"}, "would be given its answer"),
        ({"past": 3, "future": 1}, {"task": "classification"}, "needs task: regression"),
        ({"past": 3}, {"data__convolve": True}, "cannot go with convolve"),
        ({"past": 10**6}, {}, "too long"),
        ({"past": 2, "view": "shapes"}, {}, "at least 3 steps"),
        ({"past": 3, "time": "clock"}, {}, "no column 'clock'"),
        ({"past": 100, "future": 100}, {"solver__ridge": "auto"}, "too few to hold out"),
    ],
)
def test_what_cannot_work_is_refused(work, window, keys, phrase):
    work.config(**{"task": "regression", "data__window": window} | keys).run("train").refused(phrase)
    assert not work.model.exists()


@pytest.mark.parametrize("interleaved", [False, True])
def test_the_order_of_times_is_checked_across_the_pieces_that_are_read(work, monkeypatch, interleaved):
    monkeypatch.setattr(order, "_STEPS_AT_ONCE", 20)
    rows = np.arange(120)
    unit, time = (rows % 2, rows // 2) if interleaved else (rows // 60, rows % 60)
    time = 1.0 * time + 5 * (time >= 30)
    keys = {"data__train__x": ["time", "X"], "data__train__group": "unit"}
    work.data("a.h5", waves(120, 1)[:, 0], waves(120, 1, 1), time=time, unit=unit)
    ran = series(work, {"past": 3, "time": "time"}, **keys).train()
    assert f"2 uneven steps: most are 1 apart, but row {60 if interleaved else 30} comes after 6" in ran.err
    time[80] = 0
    work.data("a.h5", *work.rows["a.h5"], time=time, unit=unit)
    work.run("train").refused("time[80]", f"before the step in row {78 if interleaved else 79}")
    monkeypatch.setattr(order, "_MOST_INTERLEAVED_VALUES", 100)
    if interleaved:
        work.run("train", "--set", "data.window.time=").refused("are interleaved", "Sort its rows")


def test_test_data_takes_the_group_of_training_and_plan_knows_the_window(work):
    groups = np.repeat([0, 1, 2], 50)
    work.data("a.h5", x := waves(150), x, unit=groups)
    work.data("b.h5", x[:70], x[:70])
    keys = {"data__train__group": "unit", "data__test": "a.h5", "data__validation": "b.h5"}
    series(work, {"past": 10, "future": 5} | PLAIN, **keys).train()
    metrics = load(work.model).record["metrics"]
    assert (metrics["test"]["rows"], metrics["validation"]["rows"]) == (3 * 36, 56)
    figures = json.loads(work.run("plan", "--ranks", 2, "--json").ok().out)
    assert (figures["width"], figures["outputs"]) == (20, 10)


def test_networks_of_one_window_merge(work):
    window = {"past": 5, "future": 2, "centre": True, "shared": True}
    work.data("a.h5", x := waves(150), x)
    for seed in (0, 1):
        series(work, window, network__seed=seed, output__model=f"part{seed}.h5").train()
    series(work, window).run("merge", "part0.h5", "part1.h5").ok()
    assert_exact(work, window)
    series(work, window | {"past": 6}).run("merge", "part0.h5", "part1.h5").refused("data.window was")


def test_the_estimators_take_a_window():
    table = engines(8)
    x, is_worn = table[["hot", "loud"]], table.left < 20
    classifier = ELMClassifier(40, activation="tanh", window={"past": 5}).fit(x, is_worn, groups=table.unit)
    assert (classifier.predict(x, table.unit) == is_worn).mean() > 0.95
    regressor = ELMRegressor(40, window={"past": 12, "future": 3}).fit(x := waves(400), x)
    assert np.mean((regressor.predict(x)[11:-3, 2] - x[14:]) ** 2) < 0.1
    with pytest.raises(ValueError, match="partial_fit cannot"):
        regressor.partial_fit(x, x)


@pytest.mark.parametrize("as_a_frame", [False, True])
def test_an_estimator_forecasts_a_series_with_gaps(work, as_a_frame):
    window, x = {"past": 12, "future": 3} | PLAIN, waves(300)
    x[[40, 41, 200], [0, 0, 1]] = np.nan
    work.data("a.h5", x, x)
    series(work, window, data__missing="fill", solver__ridge=0.1).train()
    regressor = ELMRegressor(23, init="normal", ridge=0.1, random_state=0, window=window)
    given = pd.DataFrame(x, columns=["a", "b"]) if as_a_frame else x
    if not as_a_frame:
        with pytest.raises(ValueError, match="NaN"):
            regressor.fit(np.nan_to_num(x), x)
        regressor.set_params(missing="fill")
    np.testing.assert_allclose(regressor.fit(given, given).predict(given), load(work.model).predict(x), atol=1e-8)
