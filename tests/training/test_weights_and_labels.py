import json

import numpy as np
import pytest
from sklearn import metrics
from sklearn.utils.class_weight import compute_sample_weight

import elmmpi
from tests.support import classes


@pytest.mark.parametrize("neurons", [23, 400])
@pytest.mark.parametrize("setting", ["balanced", {1: 5, 4: 0}])
def test_class_weights_match_scikit_learns(work, setting, neurons):
    y = work.rows["a.h5"][1]
    work.config(neurons=neurons, solver__class_weight=setting, data__test="a.h5").train()
    work.assert_exact(weight=compute_sample_weight(setting, y))
    model = elmmpi.load(work.model)
    assert model.record["metrics"]["test"]["error"] == pytest.approx(np.mean(model.predict(work.rows["a.h5"][0]) != y))


def test_class_weights_stay_fixed_when_rows_come_and_go(work):
    work.config("?.h5", solver__class_weight="balanced").train()
    first = compute_sample_weight("balanced", work.rows["a.h5"][1])
    work.data("b.h5", *classes(100, seed=1, labels=(1, 9)))
    work.run("update").ok()
    y = work.joined("a.h5", "b.h5")[1]
    factors = dict(zip(y, compute_sample_weight("balanced", y), strict=True)) | dict(zip(y, first, strict=False))
    work.assert_exact("a.h5", "b.h5", weight=np.array([factors[label] for label in y]))
    work.run("update", "--forget", "b.h5").ok()
    work.assert_exact(weight=first)
    work.config().run("grow", "--to", 30).refused("solver.class_weight was balanced")


def test_multilabel(work):
    x = np.random.default_rng(0).standard_normal((400, 5))
    work.data("a.h5", x, y := x[:, :3] + x[:, 1:4] ** 2 > [0, 1, 2])
    model = elmmpi.fit(work.config(task="multilabel", solver={}).path)
    work.assert_exact()
    guess = model.predict(x)
    assert (guess == (work.reference().scores(x) > 0.5)).all() and (guess == (model.predict_proba(x) > 0.5)).all()
    found = json.loads(work.command("evaluate", "model.h5", "a.h5", "--json").ok().out)
    assert (found["error"], found["exact_match"]) == pytest.approx(
        (metrics.hamming_loss(y, guess), metrics.accuracy_score(y, guess))
    )
    assert found["recall"] == pytest.approx(metrics.recall_score(y, guess, average=None))
    work.command("predict", "model.h5", "a.h5", "--out", "p.csv").ok()
    assert (np.loadtxt(work.folder / "p.csv", delimiter=",", skiprows=1)[:, :3] == guess).all()
