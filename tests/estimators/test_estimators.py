import json
import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import elmmpi
from elmmpi.estimators import ELMClassifier, ELMRegressor
from elmmpi.solvers.primal import PrimalSolver
from tests.support import classes, targets
from tools.bench.reference import Reference

QUICK = {"neurons": 20, "ridge": 0.5, "calibrate": False}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [ELMClassifier, ELMRegressor])
def test_scikit_learns_own_checks_pass(kind):
    results = check_estimator(kind(neurons=40, ridge=1.0, calibrate=False))
    assert sum(result["status"] == "passed" for result in results) > 50


def test_the_fit_is_scikit_learns_ridge_on_the_hidden_layer():
    (x, y), weight = targets(150), np.arange(150) % 4
    fitted = ELMRegressor(**QUICK).fit(x, y, sample_weight=weight)
    h = fitted.model_.transform(x)
    np.testing.assert_allclose(fitted.predict(x), Ridge(0.5).fit(h, y, weight).predict(h), rtol=1e-10)


def test_the_pilots_choose_what_is_left_at_its_default_and_a_clone_does_the_same(work):
    x, y = targets(120, outputs=1)
    work.data("a.h5", x, y)
    estimator = clone(ELMRegressor(23, ridge=0.1, calibrate=False)).fit(x, y)
    assert estimator.get_params()["activation"] is None and estimator.get_params()["gain"] is None
    trained = elmmpi.fit(work.config(task="regression", network__init="auto").path)
    assert trained.record["config"]["network"] == estimator.model_.record["config"]["network"]
    np.testing.assert_allclose(estimator.predict(x), trained.scores(x), rtol=1e-8)


@pytest.mark.parametrize(("given", "kept"), [({"activation": "sigmoid"}, "activation"), ({"gain": 2.0}, "gain")])
def test_the_pilots_keep_what_is_given(given, kept):
    estimator = ELMClassifier(**QUICK, init="auto", **{"activation": "auto", "gain": "auto"} | given).fit(*classes(90))
    assert estimator.model_.record["training"]["designs"][0][kept] == given[kept]


@pytest.mark.parametrize(
    "options",
    [{"init": "auto"}, {"scale": "quantile"}, {"convolve": {"filters": 3}, "image_shape": (4, 6)}],
    ids=lambda options: next(iter(options)),
)
def test_a_learnt_layer_and_new_steps_stay_exact_through_a_warm_start_and_a_batch(tmp_path, options):
    x, y = classes(150, inputs=24)
    warm = ELMClassifier(**QUICK, **options, warm_start=True).fit(x[:90], y[:90])
    cold = clone(warm.set_params(neurons=31).fit(x[:90], y[:90])).fit(x[:90], y[:90])
    np.testing.assert_allclose(warm.decision_function(x), cold.decision_function(x), atol=1e-9)
    warm.partial_fit(x[90:], y[90:]).save(tmp_path / "model.h5")
    reference = Reference(tmp_path / "model.h5")
    assert reference.distance(x, y) < 1e-9 and (reference.steps or "pilots" in warm.model_.record)


def test_a_convolution_needs_the_shape_of_the_images():
    with pytest.raises(ValueError, match="image_shape"):
        ELMClassifier(**QUICK, convolve=True).fit(*classes(30, inputs=16))


def test_it_saves_the_model_that_train_writes(work):
    x, y = work.rows["a.h5"]
    frame = pd.DataFrame(x, columns=list("abcde"))
    ELMClassifier(23, init="normal", ridge=0.1).fit(frame, pd.Series(y)).save(work.folder / "saved.h5")
    saved, trained = elmmpi.load(work.folder / "saved.h5"), elmmpi.fit(work.path)
    np.testing.assert_allclose(saved.weights, trained.weights, atol=1e-12)
    assert saved.input_names == tuple("abcde") and (saved.predict(frame.iloc[:, ::-1]) == trained.predict(x)).all()


def test_batches_add_up_through_a_lone_class_a_repeat_a_new_class_and_a_pickle(tmp_path):
    x, y = classes(420, labels=("a", "b", "é"))
    order = np.argsort(y, kind="stable")
    batches = [order[:9], order[9:14], order[14:210], order[210:220], order[210:220], order[220:]]
    estimator = ELMClassifier(**QUICK)
    for rows in batches:
        estimator = pickle.loads(pickle.dumps(estimator.partial_fit(x[rows], y[rows], classes=["a", "b", "c", "é"])))
    estimator.save(tmp_path / "model.h5")
    reference, rows = Reference(tmp_path / "model.h5"), np.concatenate(batches)
    assert reference.distance(x[rows], y[rows]) < 1e-9
    assert (estimator.predict(x) == reference.classes[reference.scores(x).argmax(axis=1)]).all()
    with pytest.warns(UserWarning, match="not calibrated"):
        assert not estimator.predict_proba(x)[:, 2].any()
    with pytest.raises(ValueError, match="neurons cannot change"):
        estimator.set_params(neurons=21).partial_fit(x, y)


def test_the_first_rows_may_come_one_by_one():
    (x, y), estimator = targets(12), ELMRegressor(**QUICK)
    for row in range(12):
        estimator.partial_fit(x[[row]], y[[row]])
    np.testing.assert_allclose(estimator.predict(x), ELMRegressor(**QUICK).fit(x, y).predict(x), rtol=1e-10)


@pytest.mark.parametrize(("weights", "declared"), [({1: 1.0, 2: 3.0, 4: 0.5}, None), ({4: 0.5}, [1, 2, 4])])
def test_a_class_that_comes_later_may_have_a_weight(weights, declared):
    x, y = classes(500)
    early = y != 4
    elm = ELMClassifier(20, ridge=1.0, class_weight=weights)
    elm.partial_fit(x[early], y[early], declared).partial_fit(x[~early], y[~early])
    hidden, one_hot = elm.model_.transform(x), y[:, None] == [1, 2, 4]
    expected = Ridge(1.0).fit(hidden, one_hot, [weights.get(label, 1) for label in y]).predict(hidden)
    np.testing.assert_allclose(elm.decision_function(x), expected, atol=1e-9)


def test_targets_must_keep_their_order_between_batches():
    x, y = targets(40)
    named = pd.DataFrame(y).add_prefix("y")
    with pytest.raises(ValueError, match="the first batch had y0, y1"):
        ELMRegressor(5).partial_fit(x, named).partial_fit(x, named.iloc[:, ::-1])
    assert ELMRegressor(5).partial_fit(x, named["y0"]).partial_fit(x, named[["y0"]]).predict(x).shape == (40,)


def test_a_saved_model_finds_its_target_in_a_table_by_name(work):
    x, y = classes(90)
    table = pd.DataFrame(x).add_prefix("x").assign(kind=y)
    table.iloc[:, ::-1].to_csv(work.folder / "t.csv", index=False)
    elm = ELMClassifier(20).fit(table.drop(columns="kind"), table["kind"])
    elm.save(work.model)
    metrics = json.loads(work.command("evaluate", "model.h5", "t.csv", "--json").ok().out)
    assert metrics["error"] == pytest.approx(1 - elm.score(table.drop(columns="kind"), y))


def test_a_refused_call_changes_nothing(work):
    x, y = work.rows["a.h5"]
    estimator = ELMClassifier(**QUICK).fit(x, y)
    before, files = estimator.decision_function(x), work.contents()
    for call in (
        lambda: estimator.fit(x * np.nan, y),
        lambda: estimator.partial_fit(x, np.eye(5)[y]),
        lambda: estimator.set_params(gain=2).partial_fit(x, y + 5),
        lambda: estimator.save(work.folder / "a.h5"),
    ):
        with pytest.raises(ValueError):
            call()
        assert np.array_equal(estimator.decision_function(x), before) and work.contents() == files


def test_a_warm_start_keeps_its_sums_and_ends_where_a_cold_one_does(monkeypatch):
    (x, y), start, known = targets(200), PrimalSolver._steps, []
    monkeypatch.setattr(
        PrimalSolver, "_steps", lambda self, *rest: (known.append(bool(rest[0].known)), start(self, *rest))[1]
    )
    warm = ELMRegressor(20, warm_start=True).fit(x, y)
    steps = [({"neurons": 45}, x, [True]), ({"neurons": 30, "ridge": 2}, x, []), ({}, x + 1, [False])]
    for change, rows, passes in [*steps, ({"activation": "relu"}, x + 1, [False])]:
        known.clear()
        warm.set_params(**change).fit(rows, y)
        assert known == passes
        cold = ELMRegressor(**warm.get_params()).fit(rows, y)
        assert warm.ridge_ == cold.ridge_
        np.testing.assert_allclose(warm.predict_interval(x), cold.predict_interval(x), rtol=1e-8)


def test_a_grid_search_over_a_pipeline_finds_the_larger_network():
    pipeline = make_pipeline(StandardScaler(), ELMClassifier(**QUICK))
    search = GridSearchCV(pipeline, {"elmclassifier__neurons": [1, 30]}, cv=2, error_score="raise").fit(*classes(200))
    assert search.best_params_ == {"elmclassifier__neurons": 30}


def test_one_vs_rest_predicts_before_every_class_has_come():
    x, y = classes(100, labels=(0, 1))
    model = OneVsRestClassifier(ELMClassifier(20)).partial_fit(x, y, classes=[0, 1, 2])
    assert np.mean(model.predict(x) == y) > 0.85 and not model.predict_proba(x)[:, 2].any()


def test_groups_that_are_meant_for_the_splitter_are_not_asked_for():
    x, y = targets(60, outputs=1)
    with sklearn.config_context(enable_metadata_routing=True):
        scores = cross_val_score(
            ELMRegressor(9, init="normal"), x, y, cv=GroupKFold(2), params={"groups": np.arange(60) % 4}
        )
    assert len(scores) == 2 and (scores > 0).all()
