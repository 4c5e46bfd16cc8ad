import os
import pty

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_squared_error, r2_score

import elmmpi
from elmmpi.base.errors import InputError
from elmmpi.parallel import console
from elmmpi.training import publishing
from tests.support import classes, finish, python, start, targets
from tools.bench.reference import ACTIVATIONS

pytestmark = pytest.mark.usefixtures("all_cores")

EVERY_ACTIVATION = [{"neurons": 7, "activation": name, "init": "uniform"} for name in ACTIVATIONS]


@pytest.mark.launches
@pytest.mark.parametrize("ranks", [2, 3, 5, 8])
def test_every_rank_count_and_split_gives_the_same_model(work, ranks):
    work.config(network=EVERY_ACTIVATION, data__test="a.h5").train()
    alone, (x, y) = elmmpi.load(work.model), work.rows["a.h5"]
    for index, rows in enumerate(np.split(np.arange(211), [1, 100])):
        work.data(f"part{index}.h5", x[rows], y[rows])
    work.config("part*.h5", network=EVERY_ACTIVATION, data__test="a.h5", layout={"chunk_rows": 29, "tile_size": 4})
    assert work.train(ranks=ranks).out.count("Test ") == 1
    work.assert_exact()
    spread = elmmpi.load(work.model)
    np.testing.assert_allclose(spread.scores(x), alone.scores(x), atol=1e-11)
    theirs = alone.record["metrics"]["test"]
    assert spread.record["metrics"]["test"] == theirs | {"log_loss": pytest.approx(theirs["log_loss"], abs=1e-11)}


@pytest.mark.launches
@pytest.mark.parametrize(
    ("rows", "neurons", "form"), [(3, 2, "primal"), (3, 40, "dual"), (3, 40, "primal"), (90, 1, "dual")]
)
def test_more_ranks_than_rows_or_neurons(work, rows, neurons, form):
    work.data("a.h5", *targets(rows))
    work.config(neurons=neurons, task="regression", solver__form=form, data__test="a.h5").train(ranks=5)
    work.assert_exact()


@pytest.mark.parametrize("form", ["primal", "dual"])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("outputs", [1, 3])
def test_regression_and_its_training_fit_match_scikit_learn(work, form, intercept, outputs):
    x, y = targets(150, outputs=outputs)
    work.data("a.h5", x, y := y.squeeze(), w=(weight := np.random.default_rng(0).random(150)))
    work.config(task="regression", solver__intercept=intercept, solver__form=form, data__train__weight="w")
    model = elmmpi.fit(work.path)
    h = work.reference().hidden(x)
    expected = Ridge(0.1, fit_intercept=intercept).fit(h, y, weight).predict(h)
    np.testing.assert_allclose(model.predict(x), expected, atol=1e-8)
    fit = model.record["metrics"]["train"]
    assert fit["rmse"] == pytest.approx(mean_squared_error(y, expected, sample_weight=weight) ** 0.5)
    assert fit["r2"] == pytest.approx(r2_score(y, expected, sample_weight=weight))


@pytest.mark.parametrize(
    "labels", [(-1, 1), (1, 2, 4), ("01", "1", "été"), (2**62 + 1, 2**62 + 2), (1.0, 3.0), (False, True)]
)
def test_labels_come_back_as_written(work, labels):
    x, y = classes(211, labels=labels)
    work.data("a.h5", x, y)
    predicted = elmmpi.fit(work.path).predict(x)
    assert predicted.dtype.kind == y.dtype.kind and set(predicted.tolist()) == set(labels)
    assert (predicted == y).mean() > 0.7


def test_a_class_in_the_last_row_is_learnt_and_an_unseen_test_label_is_an_error(work):
    x, y = classes(211)
    x[-1], y[-1] = 9, 77
    work.data("a.h5", x, y)
    work.data("test.h5", x[[-1, -1]], [77, 78])
    out = work.config(neurons=100, data__test="test.h5").train().out
    assert "error 50.00%" in out and "1 with a label never seen" in out


def test_a_weight_is_a_number_of_copies(work):
    x, y = work.rows["a.h5"]
    copies = np.arange(211) % 3
    work.data("a.h5", np.where(copies[:, None], x, 1e300), np.where(copies, y, 99), w=copies)
    weighted = elmmpi.fit(work.config(data__train__weight="w").path)
    work.data("a.h5", x.repeat(copies, axis=0), y.repeat(copies))
    np.testing.assert_allclose(weighted.scores(x), elmmpi.fit(work.config().path).scores(x), atol=1e-10)


def test_huge_weights_give_a_sound_solve(work):
    work.data("a.h5", *work.rows["a.h5"], w=np.full(211, 1e12))
    work.config(data__train__weight="w").train()
    work.assert_exact(weight=np.full(211, 1e12))


@pytest.mark.parametrize("form", ["primal", "dual"])
def test_rows_with_missing_values_can_be_skipped(work, form):
    x, y = targets(100)
    holed_x, holed_y = x.copy(), y.copy()
    holed_x[0, 1], holed_x[50, 0], holed_y[99, 1] = np.nan, np.inf, np.nan
    work.data("holed.h5", holed_x, holed_y)
    work.rows["a.h5"] = np.delete(x, [0, 50, 99], axis=0), np.delete(y, [0, 50, 99], axis=0)
    assert (
        "Skipped 3 rows"
        in work.config("holed.h5", task="regression", data__missing="skip", solver__form=form).train().err
    )
    work.assert_exact()
    np.testing.assert_allclose(work.reference().offset, work.rows["a.h5"][0].mean(axis=0))


@pytest.mark.parametrize("ranks", [1, pytest.param(3, marks=pytest.mark.launches)])
def test_a_breakdown_raises_the_ridge_and_says_so(work, ranks):
    layer = {"neurons": 40, "activation": "linear"}
    ran = work.config(network=layer, solver__ridge=1e-30, solver__precision="mixed").train(ranks=ranks)
    model, (x, y) = elmmpi.load(work.model), work.rows["a.h5"]
    assert ran.err.count("ridge was raised") == 1 and model.ridge_requested == 1e-30 < model.ridge < 0.1
    expected = Ridge(1e-12).fit(x, work.reference().targets(y)).predict(x)
    work.config(network=layer, solver__ridge=1e-30).train("--restart", ranks=ranks)  # float64 makes a second pass
    model = elmmpi.load(work.model)
    assert model.ridge == 1e-30
    np.testing.assert_allclose(model.scores(x), expected, atol=1e-7)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("case", ["plain", "repeated neurons", "dead neurons", "wide", "wide with repeated rows"])
def test_ridge_zero_is_the_moore_penrose_solution(work, case, intercept):
    x, y = targets(30 if "wide" in case else 211)
    x[15:] = x[:15] if "repeated rows" in case else x[15:]
    work.data("a.h5", x, y)
    group = {
        "neurons": 200 if "wide" in case else 20,
        "activation": {"repeated neurons": "linear", "dead neurons": "relu"}.get(case, "tanh"),
    }
    scale = {"offset": -1.0, "scale": 4.0} if case == "dead neurons" else "standard"
    work.config(
        task="regression", network=group, data__scale=scale, solver={"ridge": 0, "intercept": intercept}
    ).train()
    assert work.reference().ridge == 0
    assert case != "dead neurons" or not work.reference().hidden(x).any(axis=0).all()
    work.assert_exact(intercept=intercept, tolerance=1e-5)


def test_the_dual_form_is_the_papers_equation_20(work):
    work.data("a.h5", *classes(17))
    model = elmmpi.fit(work.config(network=[{"neurons": 30}, {"neurons": 41}], solver__intercept=False).path)
    (x, y), reference, inv = work.rows["a.h5"], work.reference(), np.linalg.inv
    (h1, h2), y = np.hsplit(reference.hidden(x), [30]), reference.targets(y)
    a, c = 0.1 * np.eye(17) + h1 @ h1.T, 0.1 * np.eye(17) + h2 @ h2.T
    m1, m2 = np.eye(41) + h2.T @ inv(a) @ h2, np.eye(30) + h1.T @ inv(c) @ h1
    change = [h1.T @ inv(a) @ h2 @ inv(m1) @ h2.T @ inv(a) @ y, h2.T @ inv(c) @ h1 @ inv(m2) @ h1.T @ inv(c) @ y]
    assert model.record["training"]["form"] == "dual"
    np.testing.assert_allclose(
        model.weights, np.vstack([h1.T @ inv(a) @ y, h2.T @ inv(c) @ y]) - np.vstack(change), atol=1e-10
    )


@pytest.mark.parametrize("failure", [InputError("the disk went away"), MemoryError()])
def test_a_failure_in_scoring_does_not_cost_the_model(work, monkeypatch, failure):
    def fail(*_):
        raise failure

    monkeypatch.setattr(publishing, "score", fail)
    with pytest.raises(type(failure)):
        elmmpi.fit(work.config(data__test="a.h5").path)
    work.assert_exact()


def test_a_job_log_gets_plain_lines_and_results_go_to_standard_output(work, monkeypatch):
    monkeypatch.setattr(console, "_FIRST_LINE_SECONDS", 0.0)
    ran = work.config(data__test="a.h5", layout__chunk_rows=20).train()
    assert all(word in ran.err for word in ("Layout", "rows/s", "GFLOP/s", " left")) and "\r" not in ran.err
    assert [line.split()[0] for line in ran.out.splitlines()] == ["Train", "Test", "Time", "Model"]


@pytest.mark.launches
def test_a_terminal_gets_a_bar_also_through_mpirun(work):
    screen, terminal = pty.openpty()
    finish(start(python(2, "-m", "elmmpi.train", work.path), stderr=terminal)).ok()
    os.close(terminal)
    shown = b""
    with pytest.raises(OSError):  # the end of a terminal's output
        while True:
            shown += os.read(screen, 65536)
    os.close(screen)
    assert "\rStream   100% |█" in shown.decode()


def test_a_solution_that_falls_short_of_exact_gets_a_warning(work):
    work.data("a.h5", *targets(150, inputs=2))
    layer = {"neurons": 400, "activation": "linear"}
    ran = work.config(task="regression", network=layer, solver__ridge=1e-10, solver__form="dual").train()
    assert "too small for the dual form" in ran.err
