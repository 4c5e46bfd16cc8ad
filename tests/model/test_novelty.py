import csv
import re

import h5py
import numpy as np
import pytest

import elmmpi
from elmmpi.estimators import ELMRegressor
from elmmpi.training.tuning.judges import left_out_scores
from tests.release.stored import Sample
from tests.support import classes, targets


def leverage(h, new, ridge, weight, intercept=True):
    mean = intercept * np.average(h, axis=0, weights=weight)
    matrix = (h - mean).T @ (weight[:, None] * (h - mean)) + ridge * np.eye(h.shape[1])
    return np.einsum("ij,ji->i", new - mean, np.linalg.solve(matrix, (new - mean).T))


@pytest.mark.parametrize("ranks", [1, pytest.param(3, marks=pytest.mark.launches)])
@pytest.mark.parametrize(
    ("rows", "solver"),
    [
        (1700, {}),
        (1700, {"form": "dual"}),
        (1700, {"method": "iterative"}),
        (300, {"intercept": False}),
        (90, {}),
        (90, {"intercept": False}),
    ],
    ids=str,
)
def test_novelty_is_the_leverage_over_that_of_a_usual_row(work, rows, solver, ranks):
    (x, y), weight = targets(rows), np.random.default_rng(0).uniform(1, 9, rows)
    work.data("a.h5", x, y, w=weight)
    work.config(neurons=131, task="regression", solver=solver | {"ridge": 0.01}, data__train__weight="w")
    work.train("--set", "layout.sample_rows=1200", ranks=ranks)
    usual = targets(600, seed=1)[0]
    new = np.vstack([usual, 3 * usual])
    h, new_h = map(work.reference().hidden, (x, new))
    exact, novelty = (
        leverage(h, new_h, 0.01, weight, solver.get("intercept", True)),
        elmmpi.load(work.model).novelty(new),
    )
    assert np.log(novelty / exact).std() < 0.32 < np.log(exact).std() / 3 and 0.7 < np.median(novelty[:600]) < 1.4


@pytest.mark.parametrize("intercept", [True, False])
def test_cross_validation_gives_the_leverages_of_the_rows_that_are_left_out(intercept):
    rng = np.random.default_rng(0)
    h, weight, blocks = rng.standard_normal((23, 9)), rng.uniform(1, 3, 23), np.arange(23) % 5
    centred = np.sqrt(weight)[:, None] * (h - intercept * np.average(h, axis=0, weights=weight))
    found = left_out_scores(centred @ centred.T, h[:, :1], weight, 0.3, intercept, blocks)[1]
    mean = np.average(leverage(h, h, 0.3, weight, intercept), weights=weight)
    for out in (blocks == number for number in range(5)):
        np.testing.assert_allclose(found[out] * mean, leverage(h[~out], h[out], 0.3, weight[~out], intercept))


def test_intervals_keep_their_coverage_in_each_fifth_by_novelty():
    x = np.random.default_rng(0).standard_normal((16_000, 4))
    y = np.sin(x[:, 0]) + x[:, 1] * x[:, 2] + 1e-3 * np.random.default_rng(1).standard_normal(len(x))
    elm = ELMRegressor(300).fit(x[:10_000], y[:10_000])
    (lower, upper), order = elm.predict_interval(x[10_000:]), np.argsort(elm.novelty(x[10_000:]))
    covered = ((lower <= y[10_000:]) & (y[10_000:] <= upper))[order].reshape(5, -1).mean(axis=1)
    assert covered.min() > 0.84 and covered.max() < 0.96, covered


def test_novelty_stays_near_one_as_the_network_grows(work):
    work.data("a.h5", *classes(1700))
    work.config(solver={}).train()
    work.run("grow", "--to", 300).ok()
    assert 0.6 < np.median(elmmpi.load(work.model).novelty(classes(500, seed=1)[0])) < 1.6


@pytest.mark.parametrize("ranks", [1, pytest.param(3, marks=pytest.mark.launches)])
def test_the_commands_write_novelty_and_warn_of_far_rows(work, ranks):
    work.data("a.h5", *targets(1700))
    work.config(neurons=90, task="regression", solver={}, network__activation="relu").train()
    model, (x, y) = elmmpi.load(work.model), targets(900, seed=1)
    work.data("near.h5", x, y)
    x = x * np.where(np.arange(900) < 300, 30, 1)[:, None]
    work.data("far.h5", np.vstack([x, np.full(5, np.nan)]), np.vstack([y, y[:1]]))
    for command in (["evaluate"], ["predict", "--out", "plain.csv"]):
        assert "far beyond" not in work.command(*command, work.model, "near.h5", ranks=ranks).ok().err
        said = work.command(*command, work.model, "far.h5", "--missing=skip", ranks=ranks).ok().err
        assert re.search("About 3[34]% of the rows are far beyond", said), said
    for out in ("p.h5", "p.csv", "p.csv"):
        words = "far.h5", "--missing=skip", "--novelty", "--interval", 0.8, "--out", out
        work.command("predict", work.model, *words, ranks=ranks if out == "p.h5" else 1).ok()
    with h5py.File(work.folder / "p.h5") as file, (work.folder / "p.csv").open() as text:
        np.testing.assert_allclose(file["novelty"], [*model.novelty(x), np.nan], rtol=1e-9)
        np.testing.assert_allclose(file["upper"][:-1], model.predict_interval(x, 0.8)[1], rtol=1e-9)
        widths = (file["upper"][:-1] - file["lower"][:-1])[:, 0]
        np.testing.assert_allclose([float(row["novelty"] or "nan") for row in csv.DictReader(text)], file["novelty"])
    assert np.median(widths[:300]) > 5 * np.median(widths[300:])


def test_a_model_of_the_release_keeps_its_single_width_and_says_how_to_get_the_new_one(tmp_path):
    sample = Sample("dual", tmp_path)
    with h5py.File(sample.folder / "new.h5") as file:
        x = file["X"][...].T if sample.settings["data"]["train"].get("transposed") else file["X"][...]
    x = x[np.isfinite(x).all(axis=1)]
    with pytest.warns(UserWarning, match="one width for all rows. update --retune"):
        lower, upper = elmmpi.load(sample.model).predict_interval(x, 0.8)
    assert np.ptp(upper - lower, axis=0).max() < 1e-9
    sample.command("predict", "model.h5", "new.h5", "--novelty", "--out", "p.h5").refused("update --retune")
    sample.run("update", "--retune").ok()
    lower, upper = elmmpi.load(sample.model).predict_interval(x, 0.8)
    assert np.ptp(upper - lower, axis=0).min() > 1e-6
