import numpy as np
import pytest
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.metrics import r2_score

import elmmpi
from elmmpi.estimators import ELMRegressor
from elmmpi.parallel import launcher
from elmmpi.solvers.solver import Solver

EACH = {"task": "regression", "solver": {"ridge_per_target": True}}


def noisier(rows, outputs=7, seed=0):
    """Targets from no noise to nearly all noise."""
    rng = np.random.default_rng(seed)
    x, share = rng.standard_normal((rows, 4)), np.linspace(0, 0.99, outputs)
    signal = np.sin(x @ np.random.default_rng(9).standard_normal((4, outputs)) / 3)
    return x, signal * np.sqrt(1 - share) + 0.5 * np.sqrt(share) * rng.standard_normal((rows, outputs))


def assert_each_is_optimal(work, *names, tolerance=1e-7):
    model, (x, y) = elmmpi.load(work.model), work.joined(*names)
    h = work.reference().hidden(x)
    np.testing.assert_allclose(model.scores(x), Ridge(model.ridges, solver="svd").fit(h, y).predict(h), atol=tolerance)
    rmse = np.sqrt(np.mean((model.scores(x) - y) ** 2, axis=0))
    np.testing.assert_allclose(model.record["metrics"]["train"]["per_target"]["rmse"], rmse, atol=1e-5)
    assert len(set(model.ridges)) > 2 and model.ridge in model.ridges
    return model


@pytest.mark.parametrize("ranks", [1, pytest.param(3, marks=pytest.mark.launches)])
@pytest.mark.parametrize(
    ("rows", "words"),
    [(1700, "layout.lean=true"), (150, "solver.form=dual"), (300, "data.validation=b.h5")],
    ids=["held out", "cross-validated", "validated"],
)
def test_each_target_is_the_optimum_at_its_ridge_through_growth_and_updates(work, rows, words, ranks):
    work.data("a.h5", *noisier(rows))
    work.data("b.h5", *noisier(200, seed=1))
    work.config(neurons=61, **EACH).train("--set", words, ranks=ranks)
    ridges = assert_each_is_optimal(work).ridges
    assert ridges[0] < ridges[-1] / 100
    work.run("grow", "--to", 77, "--set", words, "--set", "solver.calibrate=true", ranks=ranks).ok()
    assert assert_each_is_optimal(work).calibration.status == "fresh"
    work.run("update", "--set", "data.train.file=?.h5").ok()
    assert (assert_each_is_optimal(work, "a.h5", "b.h5").ridges == ridges).all()


def test_the_choice_follows_the_config_and_shows(work):
    work.data("a.h5", *noisier(300))
    work.config(neurons=61, task="regression", solver={}).train()
    assert (elmmpi.load(work.model).ridges == elmmpi.load(work.model).ridge).all()
    assert "for 1 target" in work.config(neurons=61, **EACH).run("update").ok().out
    ridges = assert_each_is_optimal(work).ridges
    assert "already done" in work.run("update", "--retune").ok().out
    work.command("report", work.model, "--out", "report.html").ok()
    assert all(f">{ridge:g}<" in (work.folder / "report.html").read_text() for ridge in ridges)
    work.config(neurons=61, task="regression").run("update").ok()
    work.assert_exact()


def test_it_predicts_as_well_as_scikit_learns_choice():
    (x, y), (new_x, new_y) = noisier(2000, 30), noisier(2000, 30, seed=1)
    each, shared = (ELMRegressor(300, ridge_per_target=flag).fit(x, y) for flag in (True, False))
    h, new_h = each.model_.transform(x), each.model_.transform(new_x)
    theirs = r2_score(new_y, RidgeCV(np.geomspace(1e-6, 1e6, 37), alpha_per_target=True).fit(h, y).predict(new_h))
    assert each.score(new_x, new_y) > theirs - 0.01 and each.ridges_.shape == (30,)
    own, common = (np.std((one.predict(new_x) - new_y)[:, 0]) for one in (each, shared))
    assert own < common / 3  # the target with no noise
    lower, upper = each.predict_interval(new_x)
    assert 0.87 < np.mean((lower <= new_y) & (new_y <= upper)) < 0.93


def test_a_run_that_is_stopped_again_and_again_repeats_no_solve(work, monkeypatch):
    work.data("a.h5", *noisier(1700))
    work.config(neurons=61, **EACH).train("--set", "output.model=calm.h5")
    solved = []

    def stopping(name):
        method = getattr(Solver, name)

        def counted(solver, ridge, *rest, **keys):
            result = method(solver, ridge, *rest, **keys)
            solved.append((name, ridge))
            launcher._asked.extend([True] * (solved.count((name, ridge)) == 1))
            return result

        monkeypatch.setattr(Solver, name, counted)

    stopping("trial"), stopping("solve")
    statuses = []
    while 0 not in statuses and len(statuses) < 40:
        statuses.append(work.run("train").status)
    assert set(statuses) == {75, 0} and len(statuses) > 6
    final = [ridge for name, ridge in solved if name == "solve"]
    assert len(final) == len(set(final)) > 1
    resumed, calm = assert_each_is_optimal(work), elmmpi.load(work.folder / "calm.h5")
    assert (resumed.ridges == calm.ridges).all()
    np.testing.assert_allclose(resumed.calibration.residuals, calm.calibration.residuals, atol=1e-7)


@pytest.mark.parametrize(
    ("setting", "phrase"),
    [("solver.ridge=1", "auto or a list"), ("solver.method=iterative", "direct"), ("task=classification", "compete")],
)
def test_what_it_cannot_serve_is_refused(work, setting, phrase):
    work.config(**EACH).run("train", "--set", setting).refused("ridge_per_target", phrase)
