"""Checkpoints in the ridge search and in the solve."""

import json
import re

import pytest

import elmmpi
from elmmpi.linalg.backends import blas
from elmmpi.training.tuning.judges import HeldOutJudge
from tests.support import classes, flip_a_bit


@pytest.mark.parametrize("ranks", [1, pytest.param(3, marks=pytest.mark.launches)])
@pytest.mark.parametrize("case", ["primal", "dual", "ridge 0", "grow"])
def test_a_stop_late_in_the_solve_keeps_the_finished_rows(work, stop_after, case, ranks):
    work.data("a.h5", *classes(100 if case == "dual" else 211, inputs=30))
    neurons, ridge = {"dual": 300, "grow": 20}.get(case, 100), 0 if case == "ridge 0" else 0.1
    work.config(neurons=neurons, solver__ridge=ridge, layout__tile_size=5)
    words = ["grow", "--to", 100] if case == "grow" and work.train() else ["train"]
    factored = stop_after(blas, "cholesky", 16 + 8 if case == "grow" else 12, *words)  # the new neurons go alone first
    ran = work.run(*words, "--set", "layout.tile_size=7", ranks=ranks).ok()
    assert int(re.search(r"goes on from row (\d+) of the factor's 100", ran.err)[1]) >= 60
    assert sum(len(tile) for (tile,) in factored) <= 40
    work.assert_exact()
    work.run("grow", "--to", 310 if case == "dual" else 120).ok()  # from the factor that the two jobs made
    work.assert_exact(tolerance=1e-7 if case == "ridge 0" else 1e-9)


@pytest.mark.parametrize("ranks", [1, pytest.param(3, marks=pytest.mark.launches)])
def test_after_a_stop_below_the_root_all_work_is_the_roots(work, stop_after, ranks):
    work.config(neurons=20, layout__tile_size=5).train()
    factored = stop_after(blas, "cholesky", 3, "grow", "--to", 100)
    work.run("grow", "--to", 100, ranks=ranks).ok()
    assert sum(len(tile) for (tile,) in factored) == 80 * (ranks == 1)
    work.assert_exact()


def test_a_damaged_part_of_a_factor_is_computed_again(work, stop_after):
    work.config(neurons=100, layout__tile_size=5)
    stop_after(blas, "cholesky", 12, "train")
    flip_a_bit(next(work.state.glob("factor-*/rank-0.bin")))
    assert "computed again" in work.train().err
    work.assert_exact()


def test_a_part_of_a_factor_is_not_taken_for_another_ridge(work, stop_after):
    work.config(neurons=100, layout__tile_size=5)
    stop_after(blas, "cholesky", 12, "train")
    assert "goes on from row" not in work.train("--set", "solver.ridge=7").err
    work.assert_exact()


@pytest.mark.parametrize("method", ["direct", "iterative"])
def test_a_stop_in_the_search_keeps_the_ridges_that_were_tried(work, stop_after, method):
    work.data("a.h5", *classes(2000))
    ridges = [10.0**power for power in range(-5, 5)]
    work.config(neurons=60, solver__ridge=ridges, solver__method=method)
    work.train("--set", "output.model=whole.h5")
    tried = stop_after(HeldOutJudge, "examine", 8, "train")
    work.train()
    assert len(tried) <= 4  # the last ones, and the best again for its scores
    whole, resumed = (elmmpi.load(work.folder / name) for name in ("whole.h5", "model.h5"))
    assert resumed.ridge == whole.ridge
    for point, expected in zip(*(model.record["tuning"]["ridge_curve"] for model in (resumed, whole)), strict=True):
        assert point == pytest.approx(expected, rel=1e-2 if method == "iterative" else 1e-6)
    work.assert_exact()


def test_a_tuned_run_leaves_one_record_for_each_bundle(work):
    work.config(solver__ridge="auto").train()
    manifest = json.loads((work.state / "manifest.json").read_text())
    named = {work.state / one["folder"] / one["record"] for one in map(manifest["finished"].get, ("sums", "factor"))}
    assert set(work.state.glob("*/record*")) == named
