"""What `init: auto` promises, whichever layer it picks."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import elmmpi
from elmmpi.data import table
from elmmpi.model.neurons.designs import Design, is_taught
from elmmpi.model.neurons.groups import GroupSettings
from elmmpi.parallel import launcher
from elmmpi.training.teaching import groups as teaching
from elmmpi.training.teaching import values
from elmmpi.training.tuning import judging_rows
from tests.support import classes, images, launch, python, targets

AUTO = {"network__init": "auto", "solver": {}}


def needle(rows, inputs=30, seed=0):
    """Only the columns 3 and 7 matter."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, inputs))
    return x, np.sin(1.5 * x[:, 3]) + abs(x[:, 7]) + 0.05 * rng.standard_normal(rows)


def design_of(model, group=0):
    return Design.from_json(model.record["training"]["designs"][group])


def taught_rows(model, x):
    flags = np.ones(len(x), bool)
    for start, stop in model.record["training"]["files"][0]["spared"]:
        flags[start:stop] = False
    return flags


def test_it_finds_the_columns_that_matter_and_beats_the_default(work):
    work.data("a.h5", *needle(401))
    usual = elmmpi.fit(work.config(neurons=150, task="regression", solver={}).path)
    said = work.config(neurons=150, task="regression", **AUTO).train().err
    model, (x, y) = elmmpi.load(work.model), needle(1000, seed=1)
    assert np.std(model.predict(x) - y) < 0.5 * np.std(usual.predict(x) - y)
    assert set(np.argsort(model.record["pilots"]["importance"])[-2:]) == {3, 7}
    assert "column 3" in said and "column 7" in said


def test_what_the_config_gives_is_kept(work):
    work.data("a.h5", *images(120))
    given = {"network__activation": "sigmoid", "network__gain": 0.7, "data__scale": "minmax", "data__convolve": False}
    model = elmmpi.fit(work.config(**AUTO | given).path)
    assert (work.reference().groups[0][0], design_of(model).gain, model.steps.earlier) == ("sigmoid", 0.7, ())
    np.testing.assert_allclose(work.reference().offset, work.rows["a.h5"][0].min(axis=0).ravel())


def test_images_may_be_convolved_without_being_asked_for(work):
    x, y = images(150, (9, 8))
    work.data("a.h5", x.reshape(150, -1), y)
    usual = elmmpi.fit(work.config(neurons=60, solver={}).path)
    model = elmmpi.fit(work.config(neurons=60, **AUTO, network__image_shape=[9, 8]).path)
    assert work.gradient() < 1e-9
    x, y = images(400, (9, 8), seed=1)
    errors = [np.mean(one.predict(x.reshape(400, -1)) != y) for one in (usual, model)]
    assert errors[1] < errors[0] / 2


def awkward_tables():
    rng = np.random.default_rng(0)
    x, y = targets(97, outputs=1)
    return {
        "one row": ("regression", x[:1], y[:1]),
        "ten rows": ("classification", *classes(10)),
        "constant targets": ("regression", x, np.full(97, 0.3)),
        "constant inputs": ("regression", np.full((97, 3), 0.1), y),
        "copies of four rows": ("regression", (x[:, :2] > 0).astype(np.uint8), y),
        "a constant column": ("regression", np.column_stack([x, np.ones(97)]), y),
        "one input": ("regression", x[:, :1], y),
        "a wild cell": ("regression", np.where(x == x.max(), 1e100, x), y),
        "many inputs": ("regression", *targets(83, inputs=2000)),
        "many targets": ("regression", x, rng.standard_normal((97, 41))),
        "many classes": ("classification", x, np.arange(97) % 41),
        "a class of one row": ("classification", x, np.arange(97) == 0),
        "multilabel": ("multilabel", x, np.column_stack([x[:, :2] > 0, np.zeros(97)]).astype(np.int8)),
    }


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", awkward_tables())
def test_an_awkward_table_trains_to_its_optimum(work, name):
    task, x, y = awkward_tables()[name]
    work.data("a.h5", x, y)
    model = elmmpi.fit(work.config(task=task, **AUTO).path)
    assert work.gradient() < 1e-9 and np.isfinite(model.scores(x + 1)).all()


def test_rows_without_weight_teach_nothing(work):
    (x, y), weight = needle(150, inputs=8), np.arange(150) % 3
    keys, scores = {"task": "regression", "network__init": "auto", "data__train__weight": "w"}, []
    for rows in (slice(None), weight > 0):
        work.data("a.h5", np.where(weight[:, None], x, 1e200)[rows], np.where(weight, y, -1e9)[rows], w=weight[rows])
        scores.append(elmmpi.fit(work.config(**keys).path).scores(x))
    np.testing.assert_allclose(*scores, atol=1e-8)


def test_a_resumed_scan_teaches_the_same_layer(work, stop_at, monkeypatch):
    monkeypatch.setattr(table, "_BLOCK_VALUES", 200)
    monkeypatch.setattr("elmmpi.data.summaries._MOST_ROWS", 40)
    x, _ = work.rows["a.h5"]
    calm = elmmpi.fit(work.config(network__init="auto", output__checkpoint_seconds=0).path)
    stop_at(3)
    assert work.run("train", "--set", "output.model=late.h5").status == 75
    launcher._asked.clear()
    assert "in the scan" in work.command("info", "late.state").ok().out
    work.train("--set", "output.model=late.h5")
    assert elmmpi.load(work.folder / "late.h5").record["pilots"]["rows"] == calm.record["pilots"]["rows"] > 40
    np.testing.assert_allclose(work.reference("late.h5").scores(x), calm.scores(x), atol=1e-8)


def test_a_plain_network_can_gain_learnt_groups_which_keep_its_steps(work, monkeypatch):
    work.data("a.h5", *needle(120, inputs=8))
    before, (x, _) = elmmpi.fit(work.config(task="regression").path), work.rows["a.h5"]
    groups = [{"neurons": 23}, {"neurons": 9, "init": "auto"}]
    work.config(task="regression", network=groups).run("grow").ok()
    monkeypatch.setattr(values, "PilotSearch", None)
    work.config(task="regression", network=[*groups, groups[1] | {"seed": 1}]).run("grow").ok()
    np.testing.assert_allclose(work.reference().hidden(x)[:, :23], before.transform(x), atol=1e-12)
    assert work.gradient() < 1e-9 and len(work.reference().weights) == 41


def test_no_row_has_taught_a_layer_that_was_not_learnt():
    hashes = np.array([0, 1, 2, 3, 2**64 - 2, 2**64 - 1], np.uint64)
    assert not is_taught(hashes, 0).any() and is_taught(hashes, 2**64 - 1).tolist() == [0, 1, 1, 0, 1, 0]


@pytest.mark.parametrize("form", ["primal", "dual"])
@pytest.mark.parametrize("source", ["held-out", "cross-validation"])
def test_rows_that_taught_the_layer_do_not_calibrate(work, monkeypatch, source, form):
    if source == "held-out":
        monkeypatch.setattr(judging_rows, "MOST_ROWS_TO_CROSS_VALIDATE", 0)
    x, y = needle(147, inputs=8)
    learn, seen = teaching.learnt_from_values, []
    monkeypatch.setattr(teaching, "learnt_from_values", lambda *given: seen.append(given[3].x) or learn(*given))
    work.data("a.h5", x := x.astype(np.float32), y)
    model = elmmpi.fit(work.config(task="regression", **AUTO | {"solver": {"form": form, "ridge": [0.1, 1]}}).path)
    found, h, taught = model.record["tuning"], work.reference().hidden(x), taught_rows(model, x)
    assert found["source"] == source and 105 < taught.sum() < 140
    assert sorted(seen[0][:, 0]) == sorted(x[taught, 0])
    held = np.concatenate([np.arange(*span) for span in found["held_out"]])
    errors = np.full(147, np.nan)
    for block in [held] if source == "held-out" else np.split(held, range(2, 147, 2)):
        rest = np.setdiff1d(np.arange(147), block)
        errors[block] = abs(Ridge(model.ridge).fit(h[rest], y[rest]).predict(h[block]) - y[block])
    np.testing.assert_allclose(model.calibration.residuals[:, 0], np.sort(errors[held][~taught[held]]), atol=1e-7)


@pytest.mark.parametrize("most_rows", [0, 1000], ids=["held-out", "cross-validation"])
def test_where_every_row_has_taught_only_new_rows_can_judge(work, monkeypatch, most_rows):
    monkeypatch.setattr(judging_rows, "MOST_ROWS_TO_CROSS_VALIDATE", most_rows)
    keys = AUTO | {"task": "regression"}
    work.data("a.h5", *needle(120, inputs=8))
    work.data("b.h5", *needle(50, inputs=8, seed=1))
    work.config(**keys, data__validation="b.h5").train()
    work.config(**keys).run("update", "--retune").refused("No row can judge", "data.validation")
    assert "no intervals" in work.run("grow", "--to", 30).ok().err
    work.config("?.h5", **keys).run("update").ok()
    model = elmmpi.load(work.model)
    assert model.calibration.status == "fresh" and model.record["tuning"]["rows"] == (50 if most_rows else 17)
    assert work.gradient("a.h5", "b.h5") < 1e-9


def test_intervals_hold_when_most_rows_have_the_same_inputs(work):
    def rows(count, seed):
        (x, y), rng = needle(count, 8, seed), np.random.default_rng(seed + 9)
        is_common = rng.random(count) < 0.6
        x[is_common], y[is_common] = seed % 3, rng.standard_normal(is_common.sum())
        return x, y

    covered = []
    for seed in range(4):  # the 150 judging rows of one table give its coverage to within 5 points
        work.data("a.h5", *rows(600, seed))
        model, (x, y) = elmmpi.fit(work.config(neurons=60, task="regression", **AUTO).path), rows(3000, seed + 30)
        lower, upper = model.predict_interval(x, 0.9)
        covered.append((lower <= y) & (y <= upper))
    assert 0.86 < np.mean(covered) < 0.94


def test_no_column_is_said_to_matter_in_pure_noise(work):
    rng = np.random.default_rng(0)
    work.data("a.h5", rng.standard_normal((200, 5)), rng.standard_normal(200))
    assert elmmpi.fit(work.config(neurons=20, task="regression", **AUTO).path).record["pilots"]["importance"] is None


UNLIKE_PROCESSORS = """
import sys
from dataclasses import replace
from elmmpi.parallel.launcher import launched_rank
from elmmpi.model.neurons.pilot import PilotRows
from elmmpi.train import main
usual, rounding = PilotRows.metric, 1 + 1e-6 * launched_rank()
PilotRows.metric = lambda *given: replace(found := usual(*given), columns=found.columns * rounding)
sys.exit(main(["config.yaml"]))"""


@pytest.mark.launches
def test_row_shards_on_unlike_processors_sum_the_same_neurons(work):
    work.data("a.h5", *needle(150, inputs=8))
    work.config(task="regression", network__init="auto", layout__row_shards=2)
    launch(python(2, "-c", UNLIKE_PROCESSORS), work.folder).ok()
    assert design_of(elmmpi.load(work.model)).metric and work.gradient() < 1e-12


def test_a_group_is_auto_unless_it_names_an_init_or_an_activation():
    groups = [{}, {"gain": 2}, {"activation": "relu"}, {"init": "uniform"}, {"activation": "rule"}]
    found = [(one.init, one.activation) for one in (GroupSettings(neurons=1, **keys) for keys in groups)]
    assert found == [("auto", "auto"), ("auto", "auto"), ("normal", "relu"), ("uniform", "tanh"), ("auto", "rule")]


@pytest.mark.parametrize("wild", [9999, -1e30])
def test_one_wild_cell_does_not_blind_its_column(work, wild):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2000, 4))
    y = np.sin(x[:, 0]) + x[:, 1] * x[:, 2]
    x[17, 1] = wild
    work.data("a.h5", x[:400], y[:400])
    model = elmmpi.fit(work.config(neurons=150, task="regression", **AUTO).path)
    assert np.mean((model.predict(x[400:]) - y[400:]) ** 2) < 0.15 * y.var()
