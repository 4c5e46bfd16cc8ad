"""What the first release left on disk still opens, finishes, grows and updates."""

import json
import shutil

import h5py
import numpy as np
import pytest

import elmmpi
from tests.release.stored import SAMPLES, STATES, STOPPED, Sample, read_state, write_state
from tests.support import Workspace


def put_back(sample):
    """Make the state say that it was stopped in this folder, on these very files."""
    parts = json.loads(json.dumps(read_state(sample.state)).replace(sample.origin, str(sample.folder)))
    if scan := parts.get("unfinished.scan"):
        sample.train("--set", "output.model=fresh.h5", "--set", "network.init=normal")
        files = elmmpi.load(sample.folder / "fresh.h5").record["training"]["files"]
        scan["record"]["stamps"] = {str(sample.folder / file["path"]): file["stamp"] for file in files}
    write_state(sample.state, parts)


@pytest.mark.parametrize("name", STATES)
def test_a_moved_state_finishes_grows_and_updates_to_the_direct_solve(tmp_path, name):
    sample = Sample(name, tmp_path)
    if name in STOPPED:
        sample.finish()
    sample.assert_optimum()
    before = sample.reference()

    sample.run("grow", "--to", len(before.weights) + 7).ok()
    sample.assert_optimum()
    sample.run("update", "--set", f"data.train.file={[*sample.files, 'new.h5']}").ok()
    sample.assert_optimum("new.h5")

    x = sample.rows["new.h5"][0]
    assert np.allclose(sample.reference().hidden(x)[:, :-7], before.hidden(x), rtol=0, atol=1e-12)


@pytest.mark.parametrize("name", STOPPED)
def test_a_stopped_state_goes_on_from_its_checkpoint(tmp_path, name):
    sample = Sample(name, tmp_path)
    put_back(sample)
    said = sample.finish().err
    assert "Resuming" in said and "starts again" not in said and "streamed again" not in said
    sample.assert_optimum()


def test_a_resumed_scan_finds_what_a_whole_one_does(tmp_path):
    sample = Sample("scan", tmp_path)
    put_back(sample)
    sample.finish()
    resumed, fresh = (elmmpi.load(sample.folder / name) for name in ("model.h5", "fresh.h5"))
    assert resumed.record["training"]["files"] == fresh.record["training"]["files"]
    np.testing.assert_allclose(resumed.weights, fresh.weights, rtol=0, atol=1e-9)


def test_a_resumed_search_judges_by_the_rows_that_were_held_out(tmp_path):
    sample = Sample("search", tmp_path)
    search = read_state(sample.state)["unfinished.sums"]["record"]["search"]
    sample.finish()
    tuning = elmmpi.load(sample.model).record["tuning"]
    assert (tuning["source"], tuning["held_out"]) == ("held-out", search["rows"])
    assert [point["ridge"] for point in tuning["ridge_curve"]] == [0.01, 0.1, 1, 10]


@pytest.mark.parametrize(
    ("name", "words"), [("dual", "new.h5 --interval 0.8"), ("growth", "new.csv --probabilities --keep id")]
)
def test_a_model_predicts_what_it_did(tmp_path, name, words):
    sample = Sample(name, tmp_path)
    sample.command("predict", "model.h5", *words.split(), "--out", "again.h5").ok()
    with h5py.File(SAMPLES / name / "predictions.h5") as then, h5py.File(sample.folder / "again.h5") as now:
        paths = []
        then.visit(paths.append)
        for path in (path for path in paths if isinstance(then[path], h5py.Dataset)):
            if then[path].dtype.kind == "f":
                np.testing.assert_allclose(now[path], then[path], rtol=1e-9, atol=1e-12)
            else:
                assert now[path][...].tolist() == then[path][...].tolist()


def test_a_run_whose_config_names_no_layer_goes_on_with_the_earlier_default(tmp_path):
    work = Workspace(shutil.copytree(SAMPLES.with_name("release-0.2.0") / "iterative", tmp_path / "moved"))
    assert "Resuming" in work.run("grow", "--to", 30).ok().err
    work.path.write_text(work.path.read_text().replace("neurons: 12", "neurons: 35"))
    work.run("grow").ok()
    assert [(name, len(bias)) for name, _, bias in work.reference().groups] == [("tanh", 35)]
    assert "Pilots" in work.train().err


@pytest.mark.parametrize("name", ["table", "forecast", "recordings", "gradients", "sums"])
def test_the_files_of_format_3_give_what_they_did(tmp_path, name):
    work = Workspace(shutil.copytree(SAMPLES.with_name("release-0.3.0") / name, tmp_path / "moved"))
    with h5py.File(work.folder / "a.h5") as rows, h5py.File(work.folder / "results.h5") as results:
        x, then = rows["X"][...], {key: values[...] for key, values in results.items()}
    model = elmmpi.load(work.model)
    np.testing.assert_allclose(model.scores(x)[-20:], then["scores"], rtol=1e-9, atol=1e-12)
    if "bounds" in then:
        np.testing.assert_allclose(np.array(model.predict_interval(x))[:, -20:], then["bounds"], rtol=1e-9)

    ridge = f"solver.ridge={model.ridge}"
    if name == "sums":
        work.train("--set", ridge, "--set", "output.model=again.h5")
        np.testing.assert_allclose(elmmpi.load(work.folder / "again.h5").weights, model.weights, atol=1e-9)
        work.run("update", "--set", ridge, "--set", "data.train=sums-a.h5", "--forget", "sums-b.h5").ok()
        work.run("update", "--set", ridge).ok()
    else:
        work.run("grow", "--set", ridge, "--to", model.neurons + 5).ok()
        work.run("update", "--set", ridge, "--shrink-to", model.neurons).ok()
    np.testing.assert_allclose(elmmpi.load(work.model).scores(x)[-20:], then["scores"], rtol=1e-7, atol=1e-8)
