import numpy as np
import pytest
from sklearn.linear_model import Ridge

import elmmpi
from elmmpi.solvers import sums
from elmmpi.training.state import sources
from tests.support import classes, targets


def greedy(h, y, ridge, count, weight=None, intercept=True):
    """By refitting every candidate."""

    def objective(columns):
        fit = Ridge(ridge, fit_intercept=intercept).fit(h[:, columns], y, weight)
        squares = (fit.predict(h[:, columns]) - y) ** 2
        return np.sum(squares.T * (1 if weight is None else weight)) + ridge * np.sum(fit.coef_**2)

    chosen = []
    for _ in range(count):
        chosen.append(min(set(range(h.shape[1])) - {*chosen}, key=lambda neuron: objective([*chosen, neuron])))
    return chosen


@pytest.mark.parametrize("ranks", [1, pytest.param(3, marks=pytest.mark.launches)])
@pytest.mark.parametrize("intercept", [True, False])
def test_it_keeps_the_greedy_choice_at_its_optimum_and_touches_nothing(work, ranks, intercept):
    (x, y), weight = work.rows["a.h5"], np.random.default_rng(0).uniform(0, 3, 211)
    work.data("a.h5", x, y, w=weight)
    network = [{"neurons": 13}, {"neurons": 1, "gain": 1e-3}, {"neurons": 15, "activation": "relu"}]
    work.config(network=network, data__train__weight="w", solver__intercept=intercept, layout__tile_size=4).train()
    (work.folder / "a.h5").unlink()
    before = work.contents()
    out = work.run("prune", "--to", 7, "--out", "small.h5", ranks=ranks).ok().out
    after, whole = work.contents(), work.reference()
    assert after.pop(work.folder / "small.h5") and after == before

    h, wanted, record = whole.hidden(x), whole.targets(y), elmmpi.load(work.folder / "small.h5").record["pruning"]
    assert record["order"] == greedy(h, wanted, 0.1, 7, weight, intercept)
    np.testing.assert_allclose(work.reference("small.h5").hidden(x), h[:, sorted(record["order"])], atol=1e-14)
    work.assert_exact(model="small.h5", weight=weight, intercept=intercept)
    for point in record["curve"]:
        some = h[:, record["order"][: point["neurons"]]]
        errors = Ridge(0.1, fit_intercept=intercept).fit(some, wanted, weight).predict(some) - wanted
        assert point["rmse"] == pytest.approx(np.sqrt(np.average(errors**2, 0, weight).mean()))
        assert f"{point['neurons']} → {point['rmse']:.5g}" in out


@pytest.mark.parametrize("count", [1, 23])
def test_large_sums_of_targets_are_pruned_too(work, monkeypatch, count):
    monkeypatch.setattr(sums, "_MOST_VALUES_IN_A_RECORD", 5)
    monkeypatch.setattr(sources, "_LONGEST_READ", 5)
    work.data("a.h5", *targets(211))
    work.config(task="regression", layout__lean=True).train()
    work.run("prune", "--to", count, "--out", "small.h5").ok()
    work.assert_exact(model="small.h5")


@pytest.mark.launches
def test_twin_and_useless_neurons_are_chosen_alike_on_any_ranks(work):
    work.config(network=[{"neurons": 17, "activation": "linear"}, {"neurons": 6}], solver__ridge=0).train()
    work.run("prune", "--to", 23, "--out", "all.h5", ranks=2).ok()
    x = work.rows["a.h5"][0]
    np.testing.assert_allclose(work.reference("all.h5").scores(x), work.reference().scores(x), atol=1e-6)

    twins = work.data("twins.h5", None, weights=np.tile(np.eye(5), 3), bias=np.zeros(15))
    work.config(network={"neurons": 15, "init": {"file": twins.name}}).train()
    for ranks in (1, 4):
        work.run("prune", "--to", 5, "--out", "small.h5", ranks=ranks).ok()
        order = elmmpi.load(work.folder / "small.h5").record["pruning"]["order"]
        assert all(neuron - 5 in order for neuron in order if neuron >= 5) and set(order[:3]) == {0, 1, 2}


def test_it_is_calibrated_on_validation_rows_or_has_no_intervals(work):
    work.data("a.h5", *targets(211))
    work.data("b.h5", *targets(90, seed=1))
    work.config(task="regression", neurons=60, solver={"ridge_per_target": True}).train()
    work.run("prune", "--to", 15, "--out", "small.h5").ok()
    x, y = work.rows["b.h5"]
    with pytest.raises(elmmpi.InputError, match=r"no intervals.*data\.validation"):
        elmmpi.load(work.folder / "small.h5").predict_interval(x)
    work.run("prune", "--to", 15, "--out", "small.h5", "--set", "data.validation=b.h5").ok()
    small = elmmpi.load(work.folder / "small.h5")
    np.testing.assert_allclose(small.calibration.residuals, np.sort(abs(small.predict(x) - y), axis=0))
    assert small.calibration.status == "fresh" and np.median(small.novelty(x)) == pytest.approx(1)
    direct = Ridge(elmmpi.load(work.model).ridges).fit(small.transform(work.rows["a.h5"][0]), work.rows["a.h5"][1])
    np.testing.assert_allclose(small.weights, direct.coef_.T, atol=1e-8)
    work.run("merge", "small.h5", "model.h5", "--set", "output.model=m.h5").refused("pruned")
    work.run("grow", "--to", 30, "--from", "small.h5", "--set", "output.model=m.h5").refused("pruned")
    work.run("prune", "--to", 5, "--out", "small.onnx").refused("export")


@pytest.mark.parametrize(
    ("form", "remedy"),
    [("solver.form=dual", "solver.form=primal"), ("solver.method=iterative", "solver.method=direct")],
)
def test_a_run_without_the_sums_is_told_how_to_get_them(work, form, remedy):
    work.train("--set", form)
    work.run("prune", "--to", 5, "--out", "small.h5", "--set", form).refused(f"update --set {remedy}")
    work.run("update", "--set", remedy).ok()
    work.run("prune", "--to", 5, "--out", "small.h5").ok()
    work.assert_exact(model="small.h5")


def test_bad_requests_are_refused_and_nothing_is_lost(work):
    work.run("prune", "--to", 5, "--out", "small.h5").refused("no state", "train first")
    work.train()
    work.train("--set", "output.model=other.h5")
    work.data("b.h5", *classes(9))
    before = work.contents()
    work.run("prune", "--to", 24, "--out", "small.h5").refused("above the network's 23")
    for out, phrase in (("model.h5", "also an input"), ("other.h5", "something else"), ("b.h5", "something else")):
        work.run("prune", "--to", 5, "--out", out).refused(phrase)
    assert work.contents() == before


def test_the_unit_of_a_target_has_no_say(work):
    (x, y), orders = targets(211), []
    for units in ([1, 1], [1e6, 1e-3]):
        work.data("a.h5", x, np.column_stack([y * units, np.full(211, 7.0)]))
        work.config(task="regression", neurons=60).train()
        work.run("prune", "--to", 15, "--out", "small.h5").ok()
        orders.append(elmmpi.load(work.folder / "small.h5").record["pruning"]["order"])
    assert orders[0] == orders[1]
