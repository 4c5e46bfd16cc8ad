"""What the files that a run writes give away."""

import shutil

import h5py
import numpy as np
import pytest

import elmmpi
from elmmpi.model.neurons.designs import DataSummary
from elmmpi.training.state.folder import StateFolder
from tests.support import ROOT, Workspace, targets


def stored(*paths):
    return b"".join(file.read_bytes() for path in paths for file in [path, *path.glob("**/*")] if file.is_file())


def rows_in(content, x):
    """Rows may lie in either order, so it looks for their values, but for each column's least and greatest."""
    is_bound = (x == x.min(axis=0)) | (x == x.max(axis=0))
    return sum(value.tobytes() in content for value in x[~is_bound])


@pytest.mark.parametrize("activation", ["tanh", "relu", "cos"])
def test_the_neurons_of_auto_follow_from_its_design_alone(work, monkeypatch, activation):
    work.data("a.h5", *targets(100, inputs=4))
    network = {"neurons": 300, "init": "auto", "activation": activation}
    work.config(task="regression", network=network, data__scale="standard").train()
    design = elmmpi.load(work.model).record["training"]["designs"][0]
    before = work.reference().groups[0]
    work.run("update", "--shrink-to", 1).ok()
    # The state has no rows, so the neurons that it draws again owe nothing to any.
    assert design["init"] in ("normal", "metric") and not len(sample_in_the_state(work))
    monkeypatch.setattr(DataSummary, "z", None)
    work.run("grow", "--to", 300).ok()
    assert all((old == new).all() for old, new in zip(before[1:], work.reference().groups[0][1:], strict=True))


def sample_in_the_state(work):
    state = StateFolder(work.state)
    return state.snapshot(state.manifest().finished.sums).job.run.sample


@pytest.mark.parametrize(
    "keys", [{}, {"solver": {"precision": "mixed"}}, {"solver": {"method": "iterative"}}, {"network__init": "auto"}]
)
def test_a_state_holds_no_row_that_its_layer_does_not_need(work, keys):
    work.data("a.h5", *targets(211))
    work.config(task="regression", data__scale="standard", **keys).train()
    x, y = work.rows["a.h5"]
    assert rows_in(stored(work.state, work.model), x) == rows_in(stored(work.state, work.model), y) == 0


def test_forgotten_rows_leave_the_state_and_give_no_more_neurons(work):
    (x, y), (leaving, _) = targets(150), targets(150, seed=1)
    work.data("a.h5", x, y)
    work.data("b.h5", leaving, y)
    work.config("?.h5", task="regression", network__activation="gaussian").train()
    assert rows_in(stored(work.state), leaving) > 500
    assert "give them away" in work.run("update", "--forget", "b.h5").ok().err
    assert rows_in(stored(work.state), leaving) == 0
    work.config(task="regression", network__activation="gaussian").run("grow", "--to", 100).ok()
    reference = work.reference()
    centres = reference.groups[0][1][:, 23:].T * reference.scale + reference.offset
    assert abs(centres[:, None] - x).max(axis=2).min(axis=1).max() < 1e-9
    work.assert_exact()


def test_models_and_reports_name_no_folder_and_no_target(tmp_path):
    (folder := tmp_path / "Top Secret").mkdir()
    work, (x, y) = Workspace(folder), targets(150, seed=1)
    work.data("a.h5", *targets(211))
    work.data("b.h5", *targets(50, seed=2))
    work.data("test.h5", x, y)
    work.data("layer.h5", None, weights=np.ones((5, 3)), bias=np.arange(3.0))
    network = [{"neurons": 3, "init": {"file": "layer.h5"}}, {"neurons": 20}]
    work.config("?.h5", task="regression", network=network, data__test="test.h5", output__state="sums").train()
    assert "still lists" in work.run("update", "--forget", "b.h5").ok().err
    work.run("prune", "--to", 9, "--out", "small.h5").ok()
    work.command("report", work.model, "--out", "report.html").ok()
    work.command("export", work.model, "--out", "model.onnx").ok()
    content = stored(*(folder / name for name in ("model.h5", "small.h5", "report.html", "model.onnx")))
    assert b"Secret" not in content and tmp_path.name.encode() not in content and b"still lists b.h5" in content
    assert not any(repr(value).encode() in content for value in y.ravel().tolist())


def test_a_run_of_the_last_release_gives_nothing_more_away(tmp_path):
    work = Workspace(shutil.copytree(ROOT / "tests/samples/release-0.2.0/learnt", tmp_path / "moved"))
    with h5py.File(work.folder / "a.h5") as file, h5py.File(work.folder / "test.h5") as test:
        x, _ = work.rows["a.h5"] = file["X"][...], file["y"][...]
        np.testing.assert_allclose(elmmpi.load(work.model).scores(test["X"]), test["scores"], atol=1e-12)
    work.command("report", "model.h5", "--out", "report.html").ok()
    assert b"/tmp/" not in stored(work.folder / "report.html") and rows_in(stored(work.state), x[:, :3]) > 200
    work.run("grow", "--to", 20).ok()
    work.assert_exact()
    assert rows_in(stored(work.state), x[:, :3]) == 0 and b"/tmp/" not in stored(work.model)
    assert elmmpi.load(work.model).record["training"]["designs"][0]["metric"]["moments"]
