"""More targets than fit into a record, or into one batch."""

import re
import tracemalloc

import h5py
import numpy as np
import pytest

import elmmpi
from elmmpi.data import summaries
from elmmpi.model import checked
from elmmpi.solvers import sums
from tests.support import classes


def field(rows, outputs, seed=0):
    rng, modes = np.random.default_rng(seed), np.random.default_rng(9).standard_normal((4, outputs))
    x = rng.standard_normal((rows, 4))
    return x, (np.sin(x) @ modes + 5 + 0.1 * rng.standard_normal((rows, outputs))).astype(np.float32)


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(sums, "_MOST_VALUES_IN_A_RECORD", 10)
    monkeypatch.setattr(summaries, "_MOST_TARGETS", 3)
    monkeypatch.setattr(checked, "_PIECE_VALUES", 50)


@pytest.mark.parametrize(
    "keys", [{}, {"solver__method": "iterative"}, {"solver__form": "dual"}, {"network__init": "auto"}]
)
def test_they_are_trained_grown_updated_and_forgotten(work, small_limits, keys):
    for seed, name in enumerate(("a.h5", "b.h5")):
        work.data(name, *field(150, 11, seed))
    work.config("a.h5", task="regression", solver__calibrate=True, **keys).train()
    work.assert_exact()
    work.run("grow", "--to", 31).ok()
    work.config("?.h5", 31, "regression", **keys).run("update").ok()
    work.assert_exact("a.h5", "b.h5")
    work.config("b.h5", 31, "regression", **keys).run("update", "--forget", "a.h5").ok()
    work.assert_exact("b.h5")


def test_a_new_class_finds_its_place_among_sums_that_lie_beside_the_matrix(work, small_limits):
    work.train()
    work.data("b.h5", *classes(90, seed=1, labels=(0, 2, 3)))
    work.config("?.h5").run("update").ok()
    work.assert_exact("a.h5", "b.h5")


@pytest.mark.launches
@pytest.mark.stress
@pytest.mark.parametrize("shards", [1, 2])
def test_ranks_share_thousands_of_them(work, shards):
    work.data("a.h5", *field(1601, 2101))
    work.data("b.h5", *field(50, 2101, seed=1))
    work.config(neurons=1001, task="regression", solver__ridge=[0.1, 10], layout__row_shards=shards).train(ranks=4)
    work.train("--set", "output.model=alone.h5", "--set", "layout.row_shards=1")
    shared, alone = elmmpi.load(work.model), elmmpi.load(work.folder / "alone.h5")
    np.testing.assert_allclose(shared.calibration.residuals, alone.calibration.residuals, atol=1e-8)
    work.config("?.h5", 1001, "regression", solver__ridge=[0.1, 10]).run("update", ranks=3).ok()
    work.assert_exact("a.h5", "b.h5")


def test_the_plan_of_many_labels_stays_small_and_counts_them(work):
    with h5py.File(work.folder / "a.h5", "w") as file:
        file["X"] = np.random.default_rng(0).standard_normal((40_000, 3))
        file.create_dataset("y", (40_000, 2000), np.int8, chunks=(100, 2000))
    work.config(neurons=3000, task="multilabel")
    tracemalloc.start()
    out = work.run("plan").ok().out
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    assert float(re.search(r"Memory +(\d+) MB", out)[1]) * 1e6 > 100e6 + 8 * 3000 * (3000 + 3 * 2000)
