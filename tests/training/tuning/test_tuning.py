import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.linear_model import Ridge

import elmmpi
from elmmpi.base import spans
from elmmpi.data.holdout import spread_blocks
from elmmpi.parallel import launcher
from elmmpi.solvers.gram import RowAdder
from elmmpi.training.tuning import judging_rows
from elmmpi.training.tuning.choosing import search_ridge
from tests.support import classes, held_out, targets

AUTO = {"solver": {}}


@pytest.fixture
def always_hold_out(monkeypatch):
    monkeypatch.setattr(judging_rows, "MOST_ROWS_TO_CROSS_VALIDATE", 0)


def record(work):
    return elmmpi.load(work.model).record["tuning"]


def held_mask(work, rows):
    mask = np.zeros(rows, bool)
    for start, stop in record(work)["held_out"]:
        mask[start:stop] = True
    return mask


def brier(scores, one_hot, weight):
    """At the sharpness with the least log loss, against labels that are softened by one row's worth."""
    soft = one_hot + (1 / one_hot.shape[1] - one_hot) / (len(scores) + 2)

    def log_loss(power):
        return -weight @ (soft * log_softmax(10**power * scores, axis=1)).sum(axis=1)

    sharpness = 10 ** minimize_scalar(log_loss, bounds=(-3, 3), options={"xatol": 1e-8}).x
    return np.average((softmax(sharpness * scores, axis=1) - one_hot) ** 2, axis=0, weights=weight).mean()


@given(st.integers(20, 10**8))
def test_held_out_rows_are_a_tenth_in_short_blocks_from_all_over(rows):
    count = min(rows // 10, 20_000)
    held = spread_blocks([(0, rows)], count)
    assert 0.9 * count - 1 <= spans.total(held) <= count and max(b - a for a, b in held) <= 200
    assert rows < 1000 or all(spans.within(held, rows * fifth // 5, rows * (fifth + 1) // 5) for fifth in range(5))


@given(st.floats(-9, 2), st.floats(0.2, 3), st.sampled_from([1e-6, 1, 1e12]))
def test_the_search_finds_a_minimum_anywhere_with_few_trials(where, skew, spread):
    tried = {}

    def loss(ridge):
        gap = np.log10(ridge / spread) - where
        return tried.setdefault(abs(gap), 1 + gap**2 * (skew if gap > 0 else 1))

    search_ridge(loss, spread)
    assert min(tried) < 0.6 and len(tried) <= 10


@pytest.mark.parametrize(
    ("ranks", "keys"),
    [
        (1, {}),
        (1, {"solver": {"form": "dual"}}),
        (1, {"solver": {"intercept": False}}),
        pytest.param(4, {"layout": {"row_shards": 2, "lean": True, "tile_size": 9}}, marks=pytest.mark.launches),
        pytest.param(3, {"solver": {"form": "dual"}}, marks=pytest.mark.launches),
    ],
)
def test_curves_come_from_held_out_rows_and_the_model_from_all(work, ranks, keys):
    x, y = targets(1600)
    work.data("a.h5", x, y)
    work.config(neurons=64, task="regression", **AUTO | keys).train(ranks=ranks)
    intercept = keys.get("solver", {}).get("intercept", True)
    work.assert_exact(intercept=intercept, tolerance=1e-7)
    found, held, h = record(work), held_mask(work, 1600), work.reference().hidden(x)

    def errors(ridge, size=64):
        return Ridge(ridge, fit_intercept=intercept).fit(h[~held, :size], y[~held]).predict(h[held, :size]) - y[held]

    assert (
        held == np.isin(np.arange(1600), [r for span in spread_blocks([(0, 1600)], 160) for r in range(*span)])
    ).all()
    for point in found["ridge_curve"]:  # each target counts by its own variance
        assert point["loss"] == pytest.approx(np.mean(errors(point["ridge"]) ** 2 / y[held].var(axis=0)), rel=1e-6)
    ridge = work.reference().ridge
    assert ridge == min(found["ridge_curve"], key=lambda point: point["loss"])["ridge"]
    assert len(found["size_curve"]) == (1 if "form" in keys.get("solver", {}) else 6)
    for point in found["size_curve"]:
        assert point["rmse"] == pytest.approx(np.sqrt(np.mean(errors(ridge, point["neurons"]) ** 2)), rel=1e-6)
    residuals = elmmpi.load(work.model).calibration.residuals
    np.testing.assert_allclose(residuals, np.sort(abs(errors(ridge)), axis=0), atol=1e-6)


@pytest.mark.parametrize(
    ("ranks", "intercept"), [(1, True), (1, False), pytest.param(3, True, marks=pytest.mark.launches)]
)
def test_a_short_table_is_cross_validated_exactly(work, ranks, intercept):
    x, y = targets(150, outputs=1)
    work.data("a.h5", x, y, w=(weight := 1 + np.arange(150) % 3))
    solver = {"ridge": [1e-6, 0.3, 1e6], "intercept": intercept}
    work.config(neurons=200, task="regression", solver=solver, data__train__weight="w").train(ranks=ranks)
    h, errors = work.reference().hidden(x), []
    for block in np.arange(150).reshape(50, 3):
        rest = np.setdiff1d(np.arange(150), block)
        errors += list(
            Ridge(0.3, fit_intercept=intercept).fit(h[rest], y[rest, 0], weight[rest]).predict(h[block]) - y[block, 0]
        )
    assert record(work)["ridge_curve"][1]["rmse"] == pytest.approx(np.average(np.square(errors), weights=weight) ** 0.5)


def test_each_row_is_streamed_once_and_test_rows_change_nothing(work, always_hold_out, monkeypatch):
    add, streamed = RowAdder.add, []
    monkeypatch.setattr(RowAdder, "add", lambda adder, chunk: (streamed.append(len(chunk)), add(adder, chunk)))
    work.config(**AUTO).train()
    assert sum(streamed) == 211
    first = record(work)
    work.data("test.h5", *classes(50, seed=3))
    work.config(**AUTO, data__test="test.h5").train()
    assert record(work) == first


@pytest.mark.parametrize("ridge", [[0.01, 3, 1000], 3])
def test_validation_rows_judge_in_place_of_held_out_ones_also_after_growth(work, ridge):
    x, y = classes(90, seed=1)
    work.data("v.h5", x, y)
    work.config(data__validation="v.h5", solver={"ridge": ridge}).train()
    for words in ([], ["--to", 40]):
        work.run("grow", *words).ok()
        reference, found = work.reference(), record(work)
        assert (found["source"], found["rows"], reference.ridge) == ("validation", 90, 3)
        expected = brier(reference.scores(x), reference.targets(y), np.ones(90))
        assert found["size_curve"][-1]["loss"] == pytest.approx(expected, rel=1e-4)
        assert "nothing to do" in work.run("grow", *words).ok().out
    assert elmmpi.load(work.model).calibration.status == "fresh"
    assert found["stale"] == ([] if ridge == 3 else ["ridge_curve"])


def test_the_ridge_for_classes_has_the_least_brier_score_and_not_the_least_squared_error(work):
    (x, y), (seen, labels), weight = work.rows["a.h5"], classes(503, seed=1), 1 + np.arange(503) % 3
    work.data("v.h5", seen, labels, w=weight)
    ridges = (10.0 ** np.arange(-2, 3.5, 0.5)).tolist()
    work.config(neurons=150, data__validation={"file": "v.h5", "weight": "w"}, solver={"ridge": ridges}).train()
    model = work.reference()
    scores = [Ridge(ridge).fit(model.hidden(x), model.targets(y)).predict(model.hidden(seen)) for ridge in ridges]
    expected = [brier(one, model.targets(labels), weight) for one in scores]
    squares = [weight @ ((one - model.targets(labels)) ** 2).sum(axis=1) for one in scores]
    assert [point["loss"] for point in record(work)["ridge_curve"]] == pytest.approx(expected, rel=1e-4)
    assert model.ridge == ridges[np.argmin(expected)] != ridges[np.argmin(squares)]


def test_a_best_ridge_at_the_edge_of_the_list_gets_a_warning(work):
    assert "at the edge" in work.config(solver={"ridge": [1e3, 1e4]}).train().err
    assert "at the edge" not in work.config(**AUTO).train().err


@pytest.mark.parametrize(("neurons", "hold_out"), [(23, False), (23, True), (400, False), (400, True)])
def test_the_ridge_stays_and_the_calibration_is_renewed_until_a_retune(work, request, neurons, hold_out):
    if hold_out:
        request.getfixturevalue("always_hold_out")
    work.config("?.h5", neurons, **AUTO).train()
    chosen = work.reference().ridge
    work.data("b.h5", *classes(300, seed=1))
    work.run("update").ok()
    work.run("grow", "--to", neurons + 20).ok()
    assert work.reference().ridge == chosen and "stale" in work.command("info", "model.h5").ok().out
    assert record(work)["stale"] == ["ridge_curve"] and record(work)["size_curve"][-1]["neurons"] == neurons + 20
    work.assert_exact("a.h5", "b.h5")
    work.run("update", "--retune").ok()
    assert work.reference().ridge != chosen and not record(work)["stale"]
    work.assert_exact("a.h5", "b.h5")
    before = work.contents()
    work.run("update", "--retune").ok()
    assert work.contents() == before


def test_a_retune_holds_out_only_rows_that_are_at_hand(work):
    work.config(**AUTO).train()
    (work.folder / "a.h5").unlink()
    work.data("b.h5", *classes(100, seed=1))
    work.config("b.h5", **AUTO).run("update", "--retune").ok()
    assert record(work)["held_out"][0][0] >= 211
    work.assert_exact("a.h5", "b.h5")


def test_a_merge_chooses_its_own_ridge(work, always_hold_out):
    for seed in (1, 2):
        work.train("--set", f"network.seed={seed}", "--set", f"output.model={seed}.h5")
    work.config(**AUTO).run("merge", "1.h5", "2.h5").ok()
    work.assert_exact()
    merged = record(work)
    work.config(**AUTO, network=[{"neurons": 23, "seed": seed} for seed in (1, 2)]).train()
    assert [point["loss"] for point in merged["ridge_curve"]] == pytest.approx(
        [point["loss"] for point in record(work)["ridge_curve"]]
    )


@pytest.mark.parametrize("checkpoints", [1, 2, 3])
def test_a_stop_around_the_search_changes_nothing(work, always_hold_out, stop_at, checkpoints):
    work.config(
        **AUTO, layout={"chunk_rows": 64 if checkpoints > 1 else 7, "tile_size": 3}, output__checkpoint_seconds=0
    )
    work.train()
    calm = work.reference()
    stop_at(checkpoints)
    assert work.run("train").status == 75
    launcher._asked.clear()
    assert "Resuming" in work.train().err and work.reference().ridge == calm.ridge
    work.assert_exact()


@pytest.mark.parametrize("rows", [1, 2, 3])
def test_even_a_few_rows_train(work, rows):
    work.data("a.h5", *targets(rows))
    assert np.isfinite(elmmpi.fit(work.config(task="regression", **AUTO).path).predict(np.zeros((1, 5)))).all()


def test_probabilities_are_calibrated_and_agree_with_the_prediction(work):
    work.data("a.h5", *classes(8000))
    model, (x, y) = elmmpi.fit(work.config(neurons=100, **AUTO).path), classes(20_000, seed=1)
    probabilities = model.predict_proba(x)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert (model.classes[probabilities.argmax(axis=1)] == model.predict(x)).all()
    assert probabilities.max(axis=1).mean() == pytest.approx((model.predict(x) == y).mean(), abs=0.025)
    work.command("predict", "model.h5", "a.h5", "--out", "p.csv", "--probabilities").ok()
    table = np.genfromtxt(work.folder / "p.csv", delimiter=",", names=True)
    np.testing.assert_allclose(table["probability_4"], model.predict_proba(work.rows["a.h5"][0])[:, 2])
    work.command("predict", "model.h5", "a.h5", "--out", "p.csv", "--interval", 0.9).refused("no prediction intervals")


def test_intervals_cover_what_they_promise_for_each_target(work):
    work.data("a.h5", *targets(9000))
    model, (x, y) = elmmpi.fit(work.config(neurons=60, task="regression", **AUTO).path), targets(20_000, seed=1)
    for coverage in (0.5, 0.9):
        lower, upper = model.predict_interval(x, coverage=coverage)
        np.testing.assert_allclose(((lower <= y) & (y <= upper)).mean(axis=0), coverage, atol=0.04)
    work.command("predict", "model.h5", "a.h5", "--out", "p.h5", "--interval", 0.9).ok()
    with h5py.File(work.folder / "p.h5") as file:
        np.testing.assert_allclose(file["upper"], model.predict_interval(work.rows["a.h5"][0])[1])
    for words, message in (
        (["--interval", 90], "between 0 and 1"),
        (["--interval", 0.9999], "at most"),
        (["--probabilities"], "no probabilities"),
    ):
        work.command("predict", "model.h5", "a.h5", "--out", "p.h5", *words).refused(message)


def test_a_model_without_calibration_says_so(work):
    with pytest.warns(UserWarning, match="not calibrated"):
        np.testing.assert_allclose(elmmpi.fit(work.path).predict_proba(np.zeros((2, 5))).sum(axis=1), 1)
    with pytest.raises(elmmpi.InputError, match="--retune"):
        elmmpi.fit(work.config(task="regression").path).predict_interval(np.zeros((2, 5)))
    work.run("update", "--retune").ok()
    assert work.reference().ridge == 0.1 and elmmpi.load(work.model).calibration.status == "fresh"


def test_copies_of_rows_do_not_mislead_the_search(work, request):
    x, y = targets(100)
    work.data("a.h5", x, y, w=np.full(100, 2))
    expected = elmmpi.fit(work.config(neurons=150, task="regression", data__train__weight="w", **AUTO).path).ridge
    work.data("a.h5", np.tile(x, (2, 1)), np.tile(y, (2, 1)))
    assert elmmpi.fit(work.config(neurons=150, task="regression", **AUTO).path).ridge == expected
    request.getfixturevalue("always_hold_out")
    held = held_out(elmmpi.fit(work.path), 200)
    assert 6 < held.sum() < 40 and (held[:100] == held[100:]).all()


@pytest.mark.parametrize("count", [60, 400])
def test_a_file_sorted_into_small_classes_is_judged_fairly(work, count):
    rng, y = np.random.default_rng(0), np.repeat(np.arange(count), 5)
    work.data("a.h5", rng.standard_normal((count, 30))[y] + 0.3 * rng.standard_normal((len(y), 30)), y)
    work.config(neurons=200, **AUTO).train()
    assert record(work)["size_curve"][-1]["error"] < 0.1


def test_other_validation_rows_or_a_wish_to_calibrate_are_work_for_update(work):
    work.train()
    work.run("update", "--set", "solver.calibrate=true").ok()
    assert record(work)["source"] == "cross-validation"
    work.config(**AUTO, data__validation="v.h5")
    for rows in (40, 50):
        work.data("v.h5", *classes(rows, seed=1))
        work.run("update", "--retune").ok()
        assert record(work)["rows"] == rows and "nothing to do" in work.run("update", "--retune").ok().out


def test_a_refused_file_is_left_closed(work):
    work.data("a.h5", *targets(50, outputs=1))
    with pytest.raises(elmmpi.InputError, match="regression") as refusal:
        elmmpi.fit(work.path)
    work.data("a.h5", *classes(50))
    assert refusal.traceback and elmmpi.fit(work.path).outputs == 3


def test_a_constant_target_keeps_the_first_ridge_that_was_tried(work):
    work.data("a.h5", work.rows["a.h5"][0], np.ones(211))
    said = work.config(task="regression", solver={}).train().err
    tried = [float(line.split()[2]) for line in said.splitlines() if line.startswith("Tune     ridge")]
    assert elmmpi.load(work.model).ridge == pytest.approx(tried[0], rel=0.01) and tried[0] < max(tried)
