"""The curve for two classes, and the measures of probabilities."""

import json

import numpy as np
import onnxruntime
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import elmmpi
from elmmpi.model import metrics
from elmmpi.model.calibration import _fitted_curve
from tests.support import classes


@pytest.mark.parametrize("labels", [(1, 2), (1, 2, 4)])
@pytest.mark.parametrize("ranks", [1, pytest.param(3, marks=pytest.mark.launches)])
def test_the_auc_and_the_log_loss_are_scikit_learns(work, labels, ranks):
    work.data("a.h5", *classes(211, labels=labels))
    x, y = classes(150, seed=1, labels=labels)
    work.data("b.h5", x := x.round(), y, w=(weight := 1 + np.arange(150) % 3))
    model = elmmpi.fit(work.config(solver={}, data__test={"file": "b.h5", "weight": "w"}).path)
    said = work.command("evaluate", "model.h5", "b.h5", "--weight", "w", "--json", ranks=ranks).ok().out
    chances = model.predict_proba(x)
    auc = roc_auc_score(y, chances if len(labels) > 2 else chances[:, 1], sample_weight=weight, multi_class="ovr")
    for found in (json.loads(said), model.record["metrics"]["test"]):
        assert (found["auc"], found["log_loss"]) == pytest.approx((auc, log_loss(y, chances, sample_weight=weight)))
    work.command("report", "model.h5", "--out", "report.html").ok()
    assert f"{auc:.4f}" in (work.folder / "report.html").read_text()


def test_a_ranking_of_many_rows_stays_small_and_close(monkeypatch):
    monkeypatch.setattr(metrics, "_MOST_RANKED", 2000)
    rng = np.random.default_rng(0)
    chance = rng.random(50_000)
    chances, truth = np.column_stack([1 - chance, chance]), (rng.random(50_000) < chance).astype(int)
    first, *parts = (metrics.Ranking.of(chances[at::50], truth[at::50], np.ones(1000)) for at in range(50))
    whole = sum(parts, first)
    assert len(whole.sums) <= 5000 and whole.auc() == pytest.approx(roc_auc_score(truth, chance), abs=1e-5)


def test_the_curve_follows_odds_that_bend():
    rng = np.random.default_rng(0)
    leads = rng.uniform(-1, 1, 50_000)
    codes = rng.random(50_000) < 1 / (1 + np.exp(-np.where(leads < 0, 6, 1.5) * leads))
    knots, odds = _fitted_curve(leads, codes, np.ones(50_000), 3.0)
    np.testing.assert_allclose(np.interp([-0.5, 0, 0.5], knots, odds), [-3, 0, 0.75], atol=0.1)


def test_curved_probabilities_rise_agree_with_the_prediction_and_are_exported(work):
    work.data("a.h5", *classes(400, labels=(1, 2)))
    model, x = elmmpi.fit(work.config(solver={}).path), 3 * classes(300, seed=1)[0].astype("f4")
    chances, scores = model.predict_proba(x), model.scores(x)
    assert (np.diff(chances[np.argsort(scores[:, 1]), 1]) >= 0).all() and np.ptp(model.calibration.slopes) > 0.1
    assert (model.classes[chances.argmax(axis=1)] == model.predict(x)).all()
    work.command("export", "model.h5", "--out", "model.onnx").ok()
    found = onnxruntime.InferenceSession(work.folder / "model.onnx").run(["probabilities"], {"X": x})[0]
    np.testing.assert_allclose(found, chances, atol=1e-4)
