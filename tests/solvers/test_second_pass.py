"""The precision of a QR solve, against `lstsq` on the same hidden layer."""

import numpy as np
import pytest

import elmmpi
from elmmpi.solvers import second_pass
from tests.support import Workspace

LAUNCHES = pytest.mark.launches
NEW = np.random.default_rng(1).uniform(-0.9, 0.9, (300, 2))


def smooth(x):
    return np.sin(2 * x[:, 0]) * np.cos(3 * x[:, 1]) + np.exp(x[:, 0] * x[:, 1])


def rows(count, seed=0):
    return (x := np.random.default_rng(seed).uniform(-1, 1, (count, 2))), smooth(x)


@pytest.fixture
def work(tmp_path):
    (work := Workspace(tmp_path)).data("a.h5", *rows(2003))
    return work


def config(work, ridge=0, neurons=301, **keys):
    return work.config("?.h5", neurons, "regression", solver__ridge=ridge, layout__tile_size=70, **keys)


def lines(work, x):
    return np.column_stack([work.reference().hidden(x), np.ones(len(x))])


def assert_like_lstsq(work, *names):
    x, y = work.joined(*names)
    best = np.std(lines(work, NEW) @ np.linalg.lstsq(lines(work, x), y)[0] - smooth(NEW))
    error = np.sqrt(np.mean((elmmpi.load(work.model).predict(NEW) - smooth(NEW)) ** 2))
    assert error < min(10 * best, 1e-6)


@pytest.mark.parametrize(
    "ranks, keys",
    [
        (1, {}),
        (1, {"ridge": "auto"}),
        (1, {"layout__lean": True, "solver__intercept": False}),
        pytest.param(5, {"ridge": "auto"}, marks=LAUNCHES),
        pytest.param(4, {"layout__row_shards": 2, "layout__recompute": True}, marks=LAUNCHES),
    ],
    ids=str,
)
def test_a_target_without_noise_is_fitted_as_by_lstsq(work, ranks, keys):
    assert "Second" in config(work, **keys).train(ranks=ranks).err
    assert_like_lstsq(work)


@pytest.mark.parametrize("count, neurons", [(900, 301), (330, 500)], ids=["short", "wide"])
def test_few_rows_reach_it_too_and_their_intervals_hold(work, count, neurons):
    work.data("a.h5", *rows(count))
    config(work, "auto", neurons, solver__calibrate=True).train()
    model, (x, y) = elmmpi.load(work.model), rows(2000, seed=2)
    lower, upper = model.predict_interval(x, 0.9)
    assert np.median(abs(model.predict(x) - y)) < 3e-8 and np.mean((lower <= y) & (y <= upper)) > 0.85
    assert np.median(upper - lower) < 1e-5


@pytest.mark.parametrize("ridge", [1e-9, 1e-13, 1e-17])
def test_a_tiny_ridge_is_the_one_that_was_asked_for(work, ridge):
    x, y = rows(701)
    work.data("a.h5", x, y := y + 1e-3 * np.random.default_rng(3).normal(size=701))
    config(work, ridge).train()
    h, model = lines(work, x), elmmpi.load(work.model)
    weights = np.linalg.lstsq(np.vstack([h, np.sqrt(ridge) * np.eye(301, 302)]), np.pad(y, (0, 301)), rcond=0)[0]
    np.testing.assert_allclose(model.predict(x), h @ weights, atol=1e-8)
    assert model.ridge == ridge


def test_noisy_targets_and_a_well_conditioned_layer_take_one_pass(work):
    assert "Second" not in config(work, 0, neurons=9).train().err
    x, y = rows(2003)
    work.data("a.h5", x, y + 0.01 * np.random.default_rng(3).normal(size=2003))
    assert "Second" not in config(work, "auto").train("--restart").err


@pytest.mark.parametrize("ranks", [1, pytest.param(3, marks=LAUNCHES)])
def test_a_stop_in_the_second_pass_keeps_its_rows(work, stop_after, ranks):
    config(work, layout__chunk_rows=100)
    later = stop_after(second_pass._Adder, "add", 12, "train")
    work.train(ranks=ranks)
    assert sum(len(chunk) for _, chunk in later) <= 803
    assert_like_lstsq(work)


def test_grow_and_update_keep_it_while_the_rows_are_there(work):
    config(work, neurons=200).train()
    work.run("grow", "--to", 301).ok()
    assert_like_lstsq(work)
    work.data("b.h5", *rows(500, seed=4))
    config(work).run("update").ok()
    assert_like_lstsq(work, "a.h5", "b.h5")
    (work.folder / "a.h5").unlink()
    work.data("c.h5", *rows(100, seed=5))
    assert "needs the rows of" in work.run("update").ok().err
    assert np.std(elmmpi.load(work.model).predict(NEW) - smooth(NEW)) < 1e-3


def test_the_plan_tells_of_it(work):
    assert "Second" in config(work).run("plan").ok().out and "Second" not in config(work, 1).run("plan").ok().out


def test_a_ridge_for_exact_rows_is_not_kept_for_noisy_ones(work):
    work.data("a.h5", *rows(250))
    assert "Second" in config(work, "auto").train().err
    x, y = rows(60, seed=4)
    work.data("b.h5", x, y + 1e-3 * np.random.default_rng(0).normal(size=60))
    work.run("update").ok()
    assert elmmpi.load(work.model).ridge > 0 and abs(elmmpi.load(work.model).predict(NEW) - smooth(NEW)).max() < 0.01
