"""Enums and AnnData's older layouts, in which numbers stand for words."""

import json

import h5py
import numpy as np
import pytest
import yaml

import elmmpi
from tests.data.hdf5.writers import NAMES, WORDS, X, Y, anndata_06, anndata_07, plain

OURS, THEIRS = {"uno": 1, "due": 2, "più": 4}, {"più": -3, "uno": 2, "due": 1}


def coded(numbers, rows=slice(None)):
    return np.array([numbers[word] for word in WORDS[rows]], h5py.enum_dtype(numbers, "i2"))


def as_datasets(path, numbers, rows=slice(None)):
    plain(path, X=X[rows], y=coded(numbers, rows))
    return {}


def as_table(path, numbers, rows=slice(None)):
    labels = coded(numbers, rows)
    records = np.zeros(len(labels), [("x", float, (12,)), ("label", labels.dtype)])
    records["x"], records["label"] = X[rows], labels
    plain(path, records=records)
    return {"table": "records", "y": "label"}


@pytest.mark.parametrize("write", [as_datasets, as_table])
def test_an_enum_is_read_by_its_words_in_all_files_and_test_data(work, write):
    keys = write(work.folder / "b1.h5", OURS, slice(30))
    write(work.folder / "b2.h5", THEIRS, slice(30, None))
    work.config(data__train={"file": "b?.h5", **keys}, data__test={"file": "b2.h5", **keys}).train()
    model = elmmpi.load(work.model)
    assert work.reference().distance(X, Y) < 1e-9 and model.classes.tolist() == [1, 2, 4]
    assert model.record["metrics"]["test"]["error"] == pytest.approx(np.mean(model.predict(X[30:]) != Y[30:]))


def test_flags_stay_flags_though_h5py_stores_them_as_an_enum(work):
    work.data("a.h5", X, Y > 1)
    work.train()
    assert elmmpi.load(work.model).classes.tolist() == [False, True]


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_network_whose_classes_are_numbers_reads_an_enums_numbers(work):
    """As 0.1 trained on an enum."""
    work.data("b1.h5", X[:30], Y[:30])
    work.config("b?.h5").train()
    as_datasets(work.folder / "b1.h5", OURS, slice(30))
    as_datasets(work.folder / "b2.h5", OURS, slice(30, None))
    work.run("update").ok()
    work.run("grow", "--to", 30).ok()
    assert work.reference().distance(X, Y) < 1e-9
    metrics = json.loads(work.command("evaluate", "model.h5", "b2.h5", "--json").ok().out)
    error = np.mean(elmmpi.load(work.model).predict(X[30:]) != Y[30:])
    assert metrics["error"] == pytest.approx(error)


@pytest.mark.parametrize("write", [anndata_06, anndata_07])
def test_the_genes_of_older_anndata_are_matched_by_name(work, write):
    keys, _ = write(work.folder / "b1.h5")
    write(work.folder / "b2.h5", order=slice(None, None, -1))
    work.config(data__train={"file": "b?.h5", **keys}).run("train").refused("another order")
    work.config(data__train={"file": "b1.h5", **keys}).train()
    assert elmmpi.load(work.model).input_names == tuple(NAMES)
    work.command("predict", "model.h5", "b2.h5", "--keep", "obs/cell", "--out", "p.h5").ok()
    with h5py.File(work.folder / "p.h5") as file:
        np.testing.assert_allclose(file["scores"], work.reference().scores(X), atol=1e-12)
        assert file["kept/obs∕cell"].asstr()[69] == "c69"
    assert yaml.safe_load(work.command("info", "b1.h5").ok().out)["data"]["train"]["y"] == "obs/kind"


def test_the_oldest_anndatas_obs_keeps_its_numbers_as_a_table(work):
    anndata_06(work.folder / "b.h5")
    work.config(data__train={"file": "b.h5", "table": "obs", "x": "depth", "y": "kind"}).train()
    with h5py.File(work.folder / "b.h5") as file:
        assert work.reference().distance(X[:, :1], file["obs"]["kind"]) < 1e-9


def test_an_enum_input_is_numbered_as_in_training(work):
    for name, numbers, rows in (("b1.h5", OURS, slice(30)), ("b2.h5", THEIRS, slice(30, None))):
        plain(work.folder / name, X=X[rows], kind=coded(numbers, rows), y=Y[rows])
    work.config(data__train={"file": "b?.h5", "x": ["kind", "X"]}).train()
    assert work.reference().distance(np.column_stack([Y, X]), Y) < 1e-9
    work.command("predict", "model.h5", "b2.h5", "--out", "p.h5").ok()
    with h5py.File(work.folder / "p.h5") as file:
        np.testing.assert_allclose(file["scores"], work.reference().scores(np.column_stack([Y, X])[30:]), atol=1e-12)
    model = elmmpi.fit(work.config(data__train={"file": "b1.h5", "x": "kind"}).path)
    with h5py.File(work.folder / "b2.h5") as file:
        np.testing.assert_allclose(model.scores(file["kind"]), work.reference().scores(Y[30:]), atol=1e-12)


def test_a_new_word_whose_number_is_taken_gets_a_free_one_for_good(work):
    as_datasets(work.folder / "b1.h5", OURS, slice(30))
    work.config("b?.h5").train()
    for name, number, rows in (("b2.h5", 1, slice(30, 50)), ("b3.h5", 2, slice(50, None))):
        plain(work.folder / name, X=X[rows], y=np.full(len(X[rows]), number, h5py.enum_dtype({"tre": number}, "i1")))
        work.run("update").ok()
    work.run("grow", "--to", 30).ok()
    assert work.reference().distance(X, np.where(np.arange(len(X)) < 30, Y, 5)) < 1e-9


def test_enums_and_plain_numbers_go_together(work):
    as_datasets(work.folder / "b1.h5", OURS, slice(30))
    work.data("b2.h5", X[30:], Y[30:])
    work.config("b?.h5", data__test="b2.h5").train()
    assert work.reference().distance(X, Y) < 1e-9
