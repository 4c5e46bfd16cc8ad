"""The iterative method ends at the optimum of a direct solve, or says that it has not."""

import json
import re
from itertools import count

import h5py
import numpy as np
import pytest

import elmmpi
from elmmpi.parallel import pacing
from elmmpi.solvers.iterative import sampling
from elmmpi.training.planning import layout
from tests.support import Workspace, classes, images, launch, python

ROWS = 6007


def heavy(rows=ROWS, seed=0, outputs=1):
    rng = np.random.default_rng(seed)
    x = rng.standard_t(3, (rows, 4))
    return x, np.sin(x @ rng.standard_normal((4, outputs))) * 10.0 ** (np.arange(outputs) % 3) + 7 + rng.random(
        (rows, 1)
    )


def configure(work, files="a.h5", neurons=31, task="regression", sample=700, **keys):
    keys = {"solver__method": "iterative", "layout__sample_rows": sample, "data__scale": "standard"} | keys
    return work.config(files, neurons, task, **keys)


@pytest.fixture
def work(tmp_path):
    workspace = Workspace(tmp_path)
    workspace.data("a.h5", *heavy())
    return configure(workspace)


def convergence(work):
    return elmmpi.load(work.model).record["convergence"]


def true_error(work, *names, model="model.h5", **options):
    """Of the worst target's scores from those of a direct solve, relative to their spread."""
    reference, (x, y) = work.reference(model), work.joined(*names)
    direct, weight = reference.direct(x, y, **options), options.get("weight")
    exact = reference.hidden(x) @ direct[:-1] + direct[-1]
    centred = exact - np.average(exact, axis=0, weights=weight)
    errors, spreads = (np.average(part**2, axis=0, weights=weight) for part in (reference.scores(x) - exact, centred))
    return np.sqrt(errors / spreads).max()


def assert_exact(work, *names, **options):
    assert true_error(work, *names, **options) < 3e-10


@pytest.mark.launches
@pytest.mark.parametrize(("ranks", "key"), [(3, "tile_size=7"), (4, "row_shards=2"), (2, "lean=true")])
def test_the_ranks_change_neither_the_sample_nor_the_optimum(work, ranks, key):
    configure(work, solver__ridge=[0.01, 1]).train()
    alone = convergence(work)
    work.train("--restart", "--set", f"layout.{key}", ranks=ranks)
    assert_exact(work)
    assert work.gradient() < 1e-9
    assert 500 < alone["sample_rows"] < 1000
    assert abs(convergence(work)["sample_rows"] - alone["sample_rows"]) <= 2  # a chance is rounded in float32


@pytest.mark.launches
@pytest.mark.parametrize("shards", [1, 2])
def test_a_layer_too_large_to_copy_stays_spread_over_the_ranks(work, shards):
    configure(work, layout__row_shards=shards, layout__chunk_rows=500)
    program = (
        f"import sys, {layout.__name__} as layout; layout._LAYER_BUDGET = 0; from elmmpi.__main__ import main; "
        "sys.exit(main(['train', 'config.yaml']))"
    )
    launch(python(2 + shards, "-c", program), work.folder).ok()
    assert_exact(work)


@pytest.mark.parametrize("tolerance", [1e-2, 1e-4, 1e-7, 1e-10])
@pytest.mark.parametrize("sample", [300, ROWS])
def test_the_recorded_error_is_the_true_one(work, tolerance, sample):
    configure(work, sample=sample, solver__tolerance=tolerance, solver__ridge=1e-3).train()
    recorded, true = convergence(work)["error"], true_error(work)
    assert recorded <= tolerance
    assert true < 2 * recorded + 1e-12 and recorded < 10 * true + 1e-12


def test_progress_info_and_the_report_show_the_error(work):
    said, reached = work.train().err, convergence(work)
    errors = list(map(float, re.findall(r"^Pass \d+ +error (\S+?),?\s", said, re.M)))
    assert errors[0] > 1e-3 and errors[-1] == pytest.approx(reached["error"], rel=0.06)
    assert re.search(r"about \d+ passes left", said) and "measured in float64" in said
    work.command("report", "model.h5", "--out", "report.html").ok()
    for text in (work.command("info", "model.h5").ok().out, (work.folder / "report.html").read_text()):
        assert f"{reached['error']:.1e}" in text and f"{reached['passes']}, with the sums of" in text


@pytest.mark.parametrize("activation", ["sigmoid", "relu", "radbas", "cos", "linear", "gaussian", "gaussian_l1"])
def test_every_activation(work, activation):
    configure(work, network=[{"neurons": 20, "activation": activation}, {"neurons": 9}]).train()
    assert_exact(work)


@pytest.mark.parametrize(
    "keys", [{"data__convolve": {"filters": 3}, "data__scale": "auto"}, {"data__scale": "quantile"}], ids=str
)
def test_input_steps(work, keys):
    work.data("a.h5", *images(2500))
    configure(work, task="classification", **keys).train()
    assert_exact(work)


def test_a_learnt_layer_with_a_chosen_ridge(all_cores, work):
    work.data("a.h5", *classes(2500))
    configure(work, task="classification", network__init="auto", solver__ridge="auto").train()
    assert_exact(work)


@pytest.mark.parametrize("intercept", [True, False])
def test_row_weights_and_many_targets(work, intercept):
    weight = np.random.default_rng(1).lognormal(0, 2, ROWS) * (np.arange(ROWS) % 5 > 0)
    work.data("a.h5", *heavy(outputs=40), w=weight)
    configure(work, data__train__weight="w", solver__intercept=intercept).train()
    assert_exact(work, weight=weight, intercept=intercept)


def test_a_rare_class_with_balanced_weights_in_a_sorted_file(work):
    x, y = classes(ROWS)
    x[:4], y[:4] = x[:4] + 9, 9
    order = np.argsort(y)
    work.data("a.h5", x[order], y := y[order])
    configure(work, task="classification", solver__class_weight="balanced").train()
    labels, which, counts = np.unique(y, return_inverse=True, return_counts=True)
    assert_exact(work, weight=ROWS / len(labels) / counts[which])
    assert convergence(work)["passes"] <= 35 and convergence(work)["sample_rows"] < 1000


def test_wild_rows_are_drawn_and_cost_few_passes(work):
    x, y = heavy()
    x[::1000] *= 1e4
    work.data("a.h5", x, y)
    configure(work, network__activation="relu", data__scale="none").train()
    assert_exact(work)
    assert convergence(work)["passes"] <= 35 and convergence(work)["sample_rows"] < 1000


def test_skipped_rows_and_a_constant_target(work):
    x, y = heavy(outputs=2)
    y[:, 1], is_kept = 5.0, np.arange(ROWS) % 3 == 0
    work.data("a.h5", np.where(is_kept[:, None], x, np.nan), y)
    configure(work, data__missing="skip").train()
    work.rows["a.h5"] = x[is_kept], y[is_kept]
    work.assert_exact(tolerance=1e-8)


@pytest.mark.parametrize(("offset", "size"), [(1e9, 1.0), (0.0, 1e-60), (0.0, 1e60)])
def test_targets_beyond_the_reach_of_float32(work, offset, size):
    x, y = heavy()
    work.data("a.h5", x, size * y + offset)
    work.train()
    assert true_error(work) < (1e-6 if offset else 3e-10)


@pytest.mark.parametrize("sample", [700, ROWS])
def test_a_tiny_ridge_takes_a_sample_in_float64(work, sample):
    said = configure(work, neurons=150, sample=3 * sample, network__gain=0.1, solver__ridge=1e-7).train().err
    assert "float64" in said or "direct method takes over" in said
    assert convergence(work)["sample_precision"] == "float64"
    assert elmmpi.load(work.model).ridge == 1e-7 and work.gradient() < 1e-9


def test_a_sample_that_stalls_gives_way_to_a_larger_one(work):
    said = configure(work, neurons=120, sample=20, solver__ridge=1e-3).train().err
    assert "The passes have stalled" in said and convergence(work)["sample_rows"] > 60
    assert_exact(work)


def test_the_last_resort_is_the_direct_method(work, monkeypatch):
    monkeypatch.setattr(sampling, "_MOST_ROWS_A_NEURON", 0)
    said = configure(work, neurons=120, sample=20, solver__ridge=1e-3).train().err
    assert "the direct method takes over" in said and convergence(work)["sample_rows"] == ROWS
    assert_exact(work)


def test_a_tolerance_that_float64_cannot_reach_is_a_warning(work):
    keys = {"network__gain": 0.3, "solver__ridge": 1e-7, "solver__tolerance": 1e-14}
    said = configure(work, neurons=150, sample=3000, **keys).train().err
    assert "above the tolerance of 1e-14" in said and convergence(work)["error"] > 1e-14


@pytest.mark.parametrize("judges", ["held-out", "validation", "cross-validation"])
def test_the_search_chooses_the_ridge_of_the_direct_method(work, judges):
    work.data("a.h5", *heavy(1400 if judges == "cross-validation" else ROWS))
    work.data("v.h5", *(part[ROWS:] for part in heavy(ROWS + 900)))
    keys = {"solver__ridge": [1e-3, 0.1, 10, 1000]} | ({"data__validation": "v.h5"} if judges == "validation" else {})
    configure(work, **keys).train()
    searched = elmmpi.load(work.model)
    assert_exact(work)
    work.train("--set", "solver.method=direct", "--set", "output.model=direct.h5")
    direct = elmmpi.load(work.folder / "direct.h5")
    assert searched.record["tuning"]["source"] == judges and searched.ridge == direct.ridge
    losses = ([point["loss"] for point in model.record["tuning"]["ridge_curve"]] for model in (searched, direct))
    np.testing.assert_allclose(*losses, rtol=5e-3)
    work.train("--restart", "--set", f"solver.ridge={direct.ridge}")
    assert searched.record["convergence"]["passes"] < 2 * convergence(work)["passes"]


@pytest.mark.parametrize("ridge", [0.1, [0.01, 1, 100]], ids=str)
def test_a_run_that_stops_again_and_again_ends_exact_with_the_same_passes(work, monkeypatch, ridge):
    configure(work, solver__ridge=ridge, layout__chunk_rows=1500, output__checkpoint_seconds=0).train()
    whole, stops, asked = convergence(work), 0, count()
    monkeypatch.setattr(pacing, "stop_requested", lambda: next(asked) >= 7)
    ran = work.run("train", "--restart")
    while ran.status == 75:
        asked = count()
        ran, stops = work.run("train"), stops + 1
        assert stops < 200
    ran.ok()
    assert stops > 10 and abs(convergence(work)["passes"] - whole["passes"]) <= 3
    assert_exact(work)


@pytest.mark.launches
@pytest.mark.parametrize("checkpoint", [4, 9, 30])
def test_a_stopped_run_goes_on_with_other_ranks(work, stop_at, checkpoint):
    configure(work, layout__chunk_rows=700, output__checkpoint_seconds=0)
    stop_at(checkpoint)
    assert work.run("train").status == 75
    assert "Resuming" in work.train("--set", "output.checkpoint_seconds=600", ranks=3).err
    assert_exact(work)


def test_grow_update_and_forget_keep_the_sample_and_the_weights(work):
    work.data("b.h5", *(part[ROWS:] for part in heavy(ROWS + 1500)))
    work.train()
    first = convergence(work)
    said = work.run("grow", "--to", 40).ok().err
    assert "drawn" not in said and convergence(work)["sample_rows"] == first["sample_rows"]
    assert_exact(work)
    configure(work, ["a.h5", "b.h5"], 40).run("update").ok()
    assert convergence(work)["sample_rows"] > first["sample_rows"]
    assert_exact(work, "a.h5", "b.h5")
    (work.folder / "a.h5").unlink()
    configure(work, "b.h5", 40).run("update", "--forget", "a.h5").ok()
    assert_exact(work, "b.h5")
    work.run("update", "--shrink-to", 12, "--set", "solver.ridge=3").ok()
    assert_exact(work, "b.h5")


def test_an_update_takes_a_finished_run_to_a_smaller_tolerance(work):
    work.train()
    from_nothing = convergence(work)["passes"]
    work.train("--restart", "--set", "solver.tolerance=1e-5")
    assert true_error(work) > 1e-8
    work.run("update").ok()
    assert_exact(work)
    assert convergence(work)["passes"] < 0.7 * from_nothing
    before = work.contents()
    work.run("update", "--set", "solver.tolerance=1e-3").ok()
    assert work.contents() == before


def test_a_file_that_is_gone_is_named_and_nothing_is_lost(work):
    work.data("b.h5", *heavy(900, seed=1))
    work.train()
    (work.folder / "a.h5").unlink()
    configure(work, "b.h5")
    before = work.contents()
    work.run("update").refused("a.h5", "missing", "iterative method")
    assert work.contents() == before


@pytest.mark.parametrize("methods", [("iterative", "iterative"), ("direct", "iterative"), ("iterative", "direct")])
def test_merge(work, methods):
    for seed, method in enumerate(methods):
        work.train(f"--set=network.seed={seed}", f"--set=solver.method={method}", f"--set=output.model={seed}.h5")
    work.run("merge", "0.h5", "1.h5").ok()
    assert len(work.reference().weights) == 62
    assert_exact(work)


@pytest.mark.parametrize(("first", "then"), [("direct", "iterative"), ("iterative", "direct")])
def test_a_network_grows_by_the_other_method(work, first, then):
    work.train("--set", f"solver.method={first}")
    work.run("grow", "--to", 45, "--set", f"solver.method={then}").ok()
    assert_exact(work)
    assert ("convergence" in elmmpi.load(work.model).record) == (then == "iterative")


def test_more_neurons_than_rows_take_the_dual_form(work):
    work.data("a.h5", *heavy(40))
    assert "dual form solves directly" in configure(work, neurons=200).train().err
    work.assert_exact()


@pytest.mark.parametrize(("key", "phrase"), [("ridge=0", "ridge 0 needs method: direct"), ("form=dual", "Remove one")])
def test_what_cannot_combine_is_refused(work, key, phrase):
    work.run("train", "--set", f"solver.{key}").refused(phrase)


@pytest.mark.parametrize(("inputs", "method", "other"), [(4, "direct", "iterative"), (3000, "iterative", "direct")])
def test_plan_times_both_methods_and_names_the_faster(work, inputs, method, other):
    with h5py.File(work.folder / "a.h5", "w") as file:
        file.create_dataset("X", (2_000_000, inputs), float, fillvalue=1)
        file.create_dataset("y", (2_000_000,), float, fillvalue=1)
    work.config(neurons=8000 if inputs == 4 else 1000, task="regression", solver__method=method)
    times = json.loads(work.run("plan", "--json").ok().out)["method_seconds"]
    assert times[other] < times[method]
    assert f"solver.method: {other} would be about" in work.run("plan").ok().out
    assert "would be about" not in work.run("plan", "--set", f"solver.method={other}").ok().out
