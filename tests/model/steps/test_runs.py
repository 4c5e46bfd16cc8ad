"""All that holds for a plain network holds with each input step, and with a learnt layer."""

import shutil

import h5py
import numpy as np
import pytest

import elmmpi
from elmmpi.parallel import launcher
from elmmpi.training.teaching import values as teaching
from tests.support import Workspace, images, targets

ROWS = 157
KINDS = {
    "quantile": {"task": "regression", "data__scale": "quantile", "network__init": "pairs"},
    "convolve": {"data__convolve": {"filters": 3}, "network__activation": "relu"},
    "auto": {"task": "regression", "network__init": "auto"},
    "all": {"data__convolve": {"filters": 3}, "data__scale": "quantile", "network__init": "auto"},
}


def rows_of(kind, count, seed=0):
    if "data__convolve" in KINDS[kind]:
        return images(count, seed=seed)
    x, y = targets(count, inputs=7, seed=seed)
    return np.exp(x), y


class Case(Workspace):
    def __init__(self, folder, kind):
        super().__init__(folder)
        self.kind, self.new = kind, rows_of(kind, 31, seed=9)[0]
        self.rows["a.h5"] = rows_of(kind, ROWS)

    def config(self, *given, **keys):
        return super().config(*given, **KINDS[self.kind] | keys)

    def scores(self, model="model.h5"):
        return self.reference(model).scores(self.new)

    def assert_same(self, expected, model="model.h5"):
        np.testing.assert_allclose(self.scores(model), expected, rtol=0, atol=1e-8 * expected.std(axis=0).max())

    def assert_optimum(self, *names):
        assert self.gradient(*names) < 1e-9


@pytest.fixture(scope="module", params=KINDS)
def first(request, tmp_path_factory):
    """A run of 23 neurons on one rank."""
    case = Case(tmp_path_factory.mktemp(request.param), request.param)
    case.data("a.h5", *case.rows["a.h5"])
    case.config().train()
    return case


@pytest.fixture
def trained(first, tmp_path):
    return Case(shutil.copytree(first.folder, tmp_path / "copy"), first.kind)


def test_the_model_is_the_optimum_and_numpy_predicts_the_same_from_its_file(trained):
    trained.assert_optimum()
    trained.assert_same(elmmpi.load(trained.model).scores(trained.new))
    trained.data("new.h5", trained.new)
    trained.command("predict", "model.h5", "new.h5", "--out", "p.h5").ok()
    with h5py.File(trained.folder / "p.h5") as file:
        trained.assert_same(file["scores"][...])


@pytest.mark.parametrize("ranks", [1, pytest.param(3, marks=pytest.mark.launches)])
def test_ranks_and_the_split_and_order_of_files_change_nothing(first, trained, ranks):
    x, y = trained.rows["a.h5"]
    for name, rows in zip("bcd", np.split(np.random.default_rng(0).permutation(ROWS), [1, 100]), strict=True):
        trained.data(f"{name}.h5", x[rows], y[rows])
    trained.config(["d.h5", "b.h5", "c.h5"], layout__chunk_rows=17).train("--restart", ranks=ranks)
    trained.assert_same(first.scores())


def test_growing_equals_training_the_larger_network_also_in_the_dual_form(trained):
    trained.run("grow", "--to", 146).ok()
    trained.assert_optimum()
    grown = trained.scores()
    trained.config(neurons=146, solver__form="dual").train("--restart")
    trained.assert_same(grown)
    (trained.folder / "a.h5").unlink()
    trained.run("grow", "--to", 201).ok()
    trained.assert_optimum()


def test_an_update_keeps_the_layer_and_can_be_undone(first, trained):
    trained.data("b.h5", *rows_of(trained.kind, 43, seed=1))
    trained.config("?.h5").run("update").ok()
    trained.assert_optimum("a.h5", "b.h5")
    trained.config().run("update", "--forget", "b.h5", "--retune").ok()
    trained.assert_same(first.scores())


def test_networks_of_two_seeds_merge_and_grow_on(trained):
    trained.config(neurons=11, network__seed=1, output__model="other.h5").train()
    shutil.rmtree(trained.folder / "other.state")
    parts = [trained.reference(name).hidden(trained.new) for name in ("model.h5", "other.h5")]
    trained.config(output__model="both.h5").run("merge", "model.h5", "other.h5").ok()
    np.testing.assert_allclose(trained.reference("both.h5").hidden(trained.new), np.hstack(parts), atol=1e-12)
    trained.run("grow", "--to", 39).ok()
    assert trained.gradient(model="both.h5") < 1e-9


def test_a_stopped_run_goes_on_without_learning_again(first, trained, stop_at, monkeypatch):
    trained.config(output={"model": "late.h5", "checkpoint_seconds": 0}, layout__chunk_rows=16)
    stop_at(3)
    assert trained.run("train").status == 75
    launcher._asked.clear()
    monkeypatch.setattr(teaching, "PilotSearch", None)
    assert "Resuming" in trained.train().err
    trained.assert_same(first.scores(), "late.h5")


def test_mixed_precision_is_close_to_double(first, trained):
    trained.config(solver__precision="mixed").train("--restart")
    np.testing.assert_allclose(trained.scores(), first.scores(), atol=1e-3 * first.scores().std(axis=0).max())
