"""From a CSV of series to forecasts, metrics, a report and ONNX."""

import json

import h5py
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import yaml

from elmmpi import InputError, load
from tests.series import by_hand, engines, shops, waves


def from_a_csv(work, table, *options, **window):
    table.to_csv(work.folder / "a.csv", index=False)
    (work.folder / "a.h5").unlink()
    work.command("convert", "a.csv", *options, "--out", "a.h5").ok()
    config = yaml.safe_load(work.command("info", "a.h5").ok().out)
    config["data"]["window"] |= window
    work.path.write_text(yaml.safe_dump(config | {"network": {"neurons": 80}, "output": {"model": "model.h5"}}))
    return config["data"]


@pytest.mark.parametrize("target", [[], ["--y", "sales"]])
@pytest.mark.parametrize("ranks", [1, pytest.param(3, marks=pytest.mark.launches)])
def test_interleaved_shops_are_forecast_from_their_csv(work, target, ranks):
    table = shops(4, 150)
    data = from_a_csv(work, table, *target, "--group", "shop")
    assert data["window"] == {"past": 14, "future": 7, "time": "day"}
    work.train(ranks=ranks)
    model = load(work.model)
    forecast = model.predict(table)
    assert forecast.shape == (600, 7) and model.output_names == ("sales",)
    np.testing.assert_allclose(forecast[table.shop == "s2"], model.predict(table[table.shop == "s2"].iloc[:, ::-1]))

    work.command(
        "predict", "model.h5", "a.csv", "--last", "--keep", "shop", "--interval", 0.9, "--out", "p.csv", ranks=ranks
    ).ok()
    last = pd.read_csv(work.folder / "p.csv")
    assert last.shop.tolist() == ["s0", "s1", "s2", "s3"]
    np.testing.assert_allclose(last.filter(like="prediction_"), forecast[-4:])
    np.testing.assert_allclose(last.filter(like="upper_"), model.predict_interval(table)[1][-4:])

    sales = table[["sales"]].to_numpy()
    windows, y, ends = by_hand(sales, sales, 14, 7, table.shop.to_numpy())
    for data in ("a.csv", "a.h5"):
        metrics = json.loads(work.command("evaluate", "model.h5", data, "--json", ranks=ranks).ok().out)
        for key, guess in (("rmse", forecast[ends]), ("last_value_rmse", windows[:, -1])):
            np.testing.assert_allclose(metrics["by_horizon"][key], np.sqrt(((guess - y[..., 0]) ** 2).mean(axis=0)))
        assert metrics["rows"] == len(ends) and metrics["rmse"] < 0.5 * metrics["last_value_rmse"]


@pytest.mark.parametrize("options", [["--y", "sales"], ["--test-fraction", 0.2, "--test-last"]])
def test_a_date_and_one_column_are_enough(work, options):
    table = shops(1, 200)[["day", "sales"]]
    assert from_a_csv(work, table, *options)["window"]["future"] == 7
    work.train()
    table[:120].to_csv(work.folder / "early.csv", index=False)
    table[120:].to_csv(work.folder / "late.csv", index=False)
    work.command("predict", "model.h5", "early.csv", "late.csv", "--last", "--out", "p.csv").ok()
    wanted = [load(work.model).predict(part)[-1] for part in (table[:120], table[120:])]
    np.testing.assert_allclose(pd.read_csv(work.folder / "p.csv"), wanted)
    table[::-1].to_csv(work.folder / "back.csv", index=False)
    work.command("predict", "model.h5", "back.csv", "--out", "p.csv").refused("back.csv", "is before the step")


@pytest.mark.parametrize("kind", ["numbers", "whole labels", "words"])
def test_steps_without_a_target_stay_in_the_windows_of_others(work, kind):
    x = np.random.default_rng(0).normal(size=900)
    whole = pd.Series(np.roll(x, 2))
    whole = {"numbers": whole, "whole labels": (whole > 0).astype("Int64")}.get(
        kind, whole.gt(0).map(["no", "yes"].__getitem__)
    )
    table = pd.DataFrame({"x": x, "y": whole.where(np.arange(900) % 3 == 2)})
    table.to_csv(work.folder / "b.csv", index=False)
    task = "regression" if kind == "numbers" else "classification"
    work.config("b.h5", 20, task, data__window={"past": 4})
    work.command("convert", "b.csv", "--y", "y", "--out", "b.h5").ok()
    work.run("train").refused("66% of the rows", "--series")

    work.command("convert", "b.csv", "--y", "y", "--series", "--out", "b.h5").ok()
    proposed = yaml.safe_load(work.command("info", "b.h5").ok().out)
    assert proposed["task"] == task and "window" in proposed["data"]
    assert "Skipped 600 rows" in work.train().err
    found = load(work.model).predict(table)
    assert np.mean(abs(found - whole) < 0.3 if kind == "numbers" else found == whole) > 0.9
    for like in ("model.h5", "b.h5"):
        work.command("convert", "b.csv", "--like", like, "--out", f"like-{like}").ok()
    for data in ("b.csv", "like-model.h5", "like-b.h5"):
        metrics = json.loads(work.command("evaluate", "model.h5", data, "--json").ok().out)
        assert metrics["rows"] == 300 and metrics.get("accuracy", metrics.get("r2")) > 0.9


def test_a_few_steps_that_convert_has_skipped_are_reported(work):
    table = shops(1, 200)[["day", "sales"]]
    table.loc[[0, 198, 199], "sales"] = np.nan
    from_a_csv(work, table, "--y", "sales")
    assert "Warning" not in work.train().err
    table.loc[50:57, "sales"] = np.nan
    from_a_csv(work, table, "--y", "sales", "--test-fraction", 0.2, "--test-last")
    assert "4% of the rows" in work.train("--restart").err
    from_a_csv(work, table, "--y", "sales", "--series")
    assert "Warning" not in work.train("--restart").err


def test_the_proposed_window_fits_a_short_test(work):
    table = pd.DataFrame({"month": pd.date_range("2010-01", periods=120, freq="MS"), "sales": waves(120, 1)[:, 0]})
    from_a_csv(work, table, "--test-fraction", 0.2, "--test-last")
    work.train()
    assert load(work.model).record["metrics"]["test"]["r2"] > 0.5


def test_the_last_steps_of_each_series_can_be_the_test(work):
    table = shops(3, 100).iloc[:-30].query("shop != 's1' or index > 120")
    data = from_a_csv(work, table, "--group", "shop", "--test-fraction", 0.2, "--test-last", past=5, future=2)
    with h5py.File(work.folder / "a.h5") as file:
        found = file["test/X"][:, -1]
    is_late = table.groupby("shop").cumcount(ascending=False) < 0.2 * table.groupby("shop").day.transform("size")
    np.testing.assert_array_equal(found, table.sales[is_late])
    work.train()
    assert "test" in data and load(work.model).record["metrics"]["test"]["rows"] == is_late.sum() - 3 * 6


def test_rows_that_were_split_at_random_are_not_offered_as_a_series(work):
    shops(1, 200)[["day", "sales"]].to_csv(work.folder / "b.csv", index=False)
    work.command("convert", "b.csv", "--y", "sales", "--test-fraction", 0.2, "--out", "b.h5").ok()
    assert "window" not in work.command("info", "b.h5").ok().out
    work.config("b.h5", task="regression", data__train__x=["X", "y"], data__window={"past": 5, "future": 1})
    work.run("train").refused("20% of the rows", "--test-last")


def test_steps_out_of_order_are_refused_and_uneven_ones_reported(work):
    table = shops(2, 60).drop(index=[41, 43])
    from_a_csv(work, table, "--group", "shop")
    assert "1 uneven step: most are 1 day, 0:00:00 apart, but row 43 comes after 3 days" in work.train().err
    swapped = table.iloc[[*range(10), 12, 11, 10, *range(13, len(table))]]
    with pytest.raises(InputError, match=r"before the step in row 10 \(row 12,"):
        load(work.model).predict(swapped)
    from_a_csv(work, swapped, "--group", "shop")
    work.run("train").refused("the time 'day', is before the step in row 10 (row 12,")
    from_a_csv(work, table, "--y", "sales", "--group", "shop")
    work.run("train", "--set", "data.train.group=").refused("the same time as", "as the group")


def test_a_remaining_life_needs_only_the_printed_config(work):
    data, new = from_a_csv(work, engines(20), "--y", "left", "--group", "unit"), engines(5, seed=1)
    assert "future" not in data["window"] and data["window"]["time"] == "cycle"
    work.train()
    new.drop(columns="left").to_csv(work.folder / "new.csv", index=False)
    work.command("predict", "model.h5", "new.csv", "--out", "p.h5").ok()
    with h5py.File(work.folder / "p.h5") as file:
        np.testing.assert_allclose(file["prediction"], load(work.model).predict(new))
        assert np.abs(file["prediction"] - new.left)[new.left < 30].mean() < 5


def test_one_column_of_a_table_with_gaps_is_forecast_by_its_name(work):
    table = pd.DataFrame(waves(400), columns=["a", "b"]).assign(time=pd.date_range("2025", periods=400, freq="h"))
    table.loc[[0, 77, 200], "b"] = np.nan
    from_a_csv(work, table, past=12, future=3)
    work.train("--set", "data.train.y=b")
    forecast = load(work.model).predict(table)
    assert forecast.shape == (400, 3) and np.isfinite(forecast).all()
    assert np.nanmean((forecast[11:-1, 0] - table.b[12:]) ** 2) < 0.1
    work.run("train", "--set", "data.train.y=b", "--set", "data.window=").refused("both an input and a target")


@pytest.fixture
def forecasts(work):
    def trained(x, **window):
        work.data("a.h5", x, x)
        keys = {"network__init": None, "solver": {}, "data__missing": "fill", "data__test": "a.h5"}
        work.config(neurons=40, task="regression", data__window={"past": 9, "future": 4} | window, **keys).train()
        return load(work.model)

    return trained


WAYS = [
    {"centre": True, "shared": True},
    {"centre": True, "shared": False, "view": "shapes"},
    {"centre": False, "shared": True, "view": "shapes"},
    {"centre": False, "shared": False, "view": "steps"},
]


@pytest.mark.parametrize("way", WAYS, ids=str)
def test_no_prediction_sees_a_later_step_and_all_ways_to_predict_agree(work, forecasts, way):
    x = waves(300, 3) * [1, 100, 0.1] + [0, 500, 0]
    x[[0, 40, 41, 199], [0, 1, 1, 2]] = np.nan
    model, changed = forecasts(x, **way), x.copy()
    changed[200:] = 7
    forecast = model.predict(x)
    assert forecast.shape == (300, 4, 3) and model.novelty(x).shape == (300,)
    for own, other in zip(
        (forecast, *model.predict_interval(x)), (model.predict(changed), *model.predict_interval(changed)), strict=True
    ):
        assert np.array_equal(own[:200], other[:200]) and not np.allclose(own[200], other[200])
    np.testing.assert_allclose(forecast[3], model.predict(x[[0] * 6 + [1, 2, 3]])[-1])

    work.command("predict", "model.h5", "a.h5", "--novelty", "--out", "p.h5").ok()
    with h5py.File(work.folder / "p.h5") as file:
        np.testing.assert_allclose(file["prediction"], forecast)
        np.testing.assert_allclose(file["scores"], model.scores(x))
        np.testing.assert_allclose(file["novelty"], model.novelty(x))

    work.command("export", "model.h5", "--out", "model.onnx", "--precision", "double").ok()
    windows, _, ends = by_hand(x, x, 9, 4)
    found = onnxruntime.InferenceSession(work.folder / "model.onnx").run(["prediction"], {"X": windows})[0]
    np.testing.assert_allclose(found, forecast[ends], atol=1e-7)


def test_the_metrics_of_shared_channels_are_in_their_own_units(work, forecasts):
    x = waves(300, 2) * [1, 100] + [0, 1e9]
    model, (_, y, ends) = forecasts(x, shared=True), by_hand(x, x, 9, 4)
    squares = (model.predict(x)[ends] - y) ** 2
    printed = work.command("evaluate", "model.h5", "a.h5").ok().out
    assert model.window.units and "horizon" in printed and "last value" in printed
    for metrics in (
        model.record["metrics"]["test"],
        json.loads(work.command("evaluate", "model.h5", "a.h5", "--json").out),
    ):
        np.testing.assert_allclose(metrics["per_target"]["rmse"], np.sqrt(squares.mean(axis=(0, 1))), rtol=1e-6)
        np.testing.assert_allclose(
            metrics["per_target"]["r2"], 1 - squares.mean(axis=(0, 1)) / y.var(axis=(0, 1)), rtol=1e-6
        )


def test_a_forecast_is_reported_and_pruned(work, forecasts):
    model = forecasts(x := waves(300))
    work.command("report", "model.h5", "--out", "report.html").ok()
    page = (work.folder / "report.html").read_text()
    assert all(text in page for text in ("The error by horizon", "A forecast with its interval", "repeating the last"))
    work.run("prune", "--to", 12, "--out", "small.h5").ok()
    small, y = load(work.folder / "small.h5"), x[9:]
    errors = [np.mean((one.predict(x)[8:-1, 0] - y) ** 2) for one in (small, model)]
    assert small.neurons == 12 and errors[0] < 1.3 * errors[1]


def test_the_graph_of_a_table_takes_a_window_of_each_column(work):
    table = shops(1, 200).drop(columns="shop")
    from_a_csv(work, table, past=5, future=2)
    work.train()
    work.command("export", "model.h5", "--out", "model.onnx", "--precision", "double").ok()
    seconds = (table.day - pd.Timestamp(0)).dt.total_seconds()
    columns = {"day": seconds.to_numpy(), "weather": table.weather.to_numpy(object), "sales": table.sales.to_numpy()}
    inputs = {name: by_hand(values, values, 5, 0)[0] for name, values in columns.items()}
    found = onnxruntime.InferenceSession(work.folder / "model.onnx").run(["prediction"], inputs)[0]
    np.testing.assert_allclose(found, load(work.model).predict(table), atol=1e-8)


def test_a_model_without_a_window_has_no_series(work):
    work.train()
    work.command("predict", "model.h5", "a.h5", "--last", "--out", "p.csv").refused("--last is for series")
    with pytest.raises(InputError, match=r"without data\.window"):
        load(work.model).predict(work.rows["a.h5"][0], groups=np.zeros(211))
