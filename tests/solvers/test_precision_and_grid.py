import numpy as np
import pytest

import elmmpi
from elmmpi.linalg.backends import blas
from tests.support import classes, targets


def true_error(work, x):
    """Of the model's scores from those of the direct solve, relative to their spread."""
    reference = work.reference()
    direct = reference.direct(*work.rows["a.h5"])
    expected = reference.hidden(x) @ direct[:-1] + direct[-1]
    return np.sqrt(np.mean(((reference.scores(x) - expected) / expected.std(axis=0)) ** 2))


@pytest.mark.parametrize(
    ("ridge", "warns", "ranks"),
    [(10, False, 1), (1e-4, False, 1), (1e-3, True, 1), pytest.param(0.1, False, 4, marks=pytest.mark.launches)],
)
def test_mixed_precision_knows_its_own_error(work, ridge, warns, ranks):
    x, y = classes(6000, inputs=3 if warns else 5, labels=(1, 2))
    work.data("a.h5", x, y)
    work.config(neurons=300, solver={"ridge": ridge, "precision": "mixed"}, layout__row_shards=min(ranks, 2))
    ran = work.train(ranks=ranks)
    reported, actual = elmmpi.load(work.model).record["metrics"]["train"]["rounding_error"], true_error(work, x)
    assert 1e-9 < actual / 4 < reported < (30 if warns else 4) * actual  # near a breakdown it errs on the high side
    assert "Mixed" in ran.out and ("too small for mixed precision" in ran.err) == warns


def test_the_dual_form_refines_mixed_precision_away(work):
    work.config(neurons=500, solver__precision="mixed").train()
    assert true_error(work, work.rows["a.h5"][0]) < 1e-8


def test_mixed_precision_scales_before_it_rounds_and_can_grow(work):
    x, y = classes(500)
    work.data("a.h5", x + 20200101, y)
    work.config(solver__precision="mixed").train()
    work.run("grow", "--to", 40).ok()
    assert true_error(work, x + 20200101) < 1e-4
    work.config().run("update").refused("solver.precision was mixed")
    work.config(solver={"precision": "mixed", "ridge": 0}).run("train").refused("ridge 0 needs precision: double")


@pytest.mark.launches
def test_a_grid_checkpoints_and_another_grid_grows_its_state(work):
    work.config(layout={"row_shards": 3, "chunk_rows": 8}, output__checkpoint_seconds=0, data__test="a.h5")
    assert "2 blocks of 12 neurons × 3 shards" in work.train(ranks=6).err
    work.assert_exact()
    assert "on 211 rows" in work.run("grow", "--to", 31, ranks=3).ok().out.splitlines()[1]
    work.assert_exact()
    work.run("train").refused("does not divide")


def test_the_stated_rounding_error_holds_where_a_product_keeps_one_running_sum(work, monkeypatch):
    def as_on_a_gpu(a, b, out, scale=1.0, keep=1.0, usual=blas.add_product):
        if out.dtype != np.float32:
            usual(a, b, out, scale, keep)
        else:
            out[:] = scale * np.cumsum(a[:, :, None] * b[:, None], axis=0)[-1] + (keep * out if keep else 0)

    work.data("a.h5", *targets(16_384, outputs=1))
    exact = elmmpi.fit(work.config(neurons=60, task="regression").path).scores(x := work.rows["a.h5"][0])
    monkeypatch.setattr(blas, "add_product", as_on_a_gpu)
    mixed = elmmpi.fit(work.config("a.h5", 60, "regression", solver__precision="mixed", layout__chunk_rows=8192).path)
    assert mixed.record["metrics"]["train"]["rounding_error"] > np.std(mixed.scores(x) - exact) / exact.std() / 4
