"""Rule neurons, alone and beside others."""

import h5py
import numpy as np
import onnxruntime
import pytest

import elmmpi
from elmmpi.model.model_file import read_shape

RANKS = [1, pytest.param(3, marks=pytest.mark.launches)]
LAYERS = {"alone": {"network__activation": "rule"}, "mixed": {"network__init": None}}


def steps(rows, seed=0):
    """Targets that jump, on columns of whole numbers that leave some out."""
    rng = np.random.default_rng(seed)
    x = np.column_stack([rng.standard_normal((rows, 2)), 2 * rng.integers(9, size=rows) + (seed > 0)]).astype("f4")
    return x, 3.0 * ((x[:, 0] > 0.3) & (x[:, 1] < 0.5)) + (x[:, 2] % 6 < 2) + 0.05 * rng.standard_normal(rows)


@pytest.fixture(params=LAYERS)
def ruled(work, request):
    work.data("a.h5", *steps(601))
    return work.config(task="regression", neurons=71, **LAYERS[request.param])


def test_the_pilots_take_rules_for_jumps_unless_an_activation_is_named(work):
    work.data("a.h5", *steps(900))
    errors, (x, y) = [], steps(2000, seed=0)
    for keys in ({"network__init": None}, {"network__init": "auto", "network__activation": "relu"}):
        errors.append(
            np.std(elmmpi.fit(work.config(task="regression", neurons=200, solver={}, **keys).path).predict(x) - y)
        )
        assert ("rule" in dict(read_shape(work.model))) == (len(errors) == 1)
    assert errors[0] < 0.7 * errors[1]


def test_rules_are_boxes_of_many_rows_and_never_run_out(work):
    work.data("a.h5", *steps(601))
    h = elmmpi.fit(work.config(task="regression", neurons=2100, **LAYERS["alone"]).path).transform(steps(601)[0])
    assert set(np.unique(h)) == {0, 1} and h[:, :1000].sum(axis=0).min() >= 4
    np.testing.assert_array_equal(h, work.reference().hidden(steps(601)[0]))
    assert np.unique(h[:, -100:], axis=1).shape[1] > 50


@pytest.mark.parametrize("ranks", RANKS)
@pytest.mark.parametrize(
    "setting", ["solver.form=primal", "solver.form=dual", "solver.method=iterative", "layout.recompute=true"]
)
def test_a_grown_network_is_the_optimum_of_the_one_that_is_trained_at_once(ruled, ranks, setting):
    whole = elmmpi.fit(ruled.path)
    ruled.train("--set", "network.neurons=19", "--set", setting, ranks=ranks)
    ruled.run("grow", "--set", setting, ranks=ranks).ok()
    ruled.assert_exact(tolerance=1e-8)
    np.testing.assert_allclose(ruled.reference().scores(steps(50, 1)[0]), whole.scores(steps(50, 1)[0]), atol=1e-7)


def test_seeds_give_other_rules_that_merge_and_grow_without_their_states(ruled):
    for seed in (1, 2):
        ruled.train("--set", f"network.seed={seed}", "--set", f"output={{model: m{seed}.h5, state: false}}")
    ruled.run("merge", "m1.h5", "m2.h5").ok()
    ruled.run("grow", "--to", 200).ok()
    ruled.assert_exact()
    assert np.unique(ruled.reference().hidden(steps(601)[0])[:, :142], axis=1).shape[1] > 110


def test_a_pruned_network_is_exact_and_exports_with_its_bounds_intact(ruled):
    ruled.train()
    ruled.run("prune", "--to", 30, "--out", "small.h5").ok()
    ruled.assert_exact(model="small.h5")
    kept = np.sort(elmmpi.load(ruled.folder / "small.h5").record["pruning"]["order"])
    ruled.command("export", "small.h5", "--out", "small.onnx").ok()
    x, small = steps(3000, 1)[0], ruled.reference("small.h5")
    np.testing.assert_allclose(small.hidden(x), ruled.reference().hidden(x)[:, kept], atol=1e-12)
    found = onnxruntime.InferenceSession(ruled.folder / "small.onnx").run(["scores"], {"X": x})[0]
    np.testing.assert_allclose(found, small.scores(x), atol=1e-4)


def test_rules_need_something_to_learn_and_take_no_init(work):
    work.config(network__activation="rule", network__init="normal").run("train").refused("leave init out")
    work.data("a.h5", *steps(6))
    work.config(task="regression", network__activation="rule").run("train").refused("No rules were found")


def test_a_rule_in_a_model_must_test_one_of_its_columns(ruled):
    ruled.train()
    with h5py.File(ruled.model, "r+") as file:
        weights = next(one["weights"] for one in file["hidden"].values() if one.attrs["activation"] == b"rule")
        weights[0, 0] = 4
        del weights.attrs["xxh3"]
    ruled.command("predict", "model.h5", "a.h5", "--out", "p.h5").refused("damaged")
