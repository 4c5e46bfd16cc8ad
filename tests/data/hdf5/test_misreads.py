"""What HDF5 would hand over as plausible numbers, and must be refused."""

import os
import pickle

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csc_matrix

from tests.data.hdf5.writers import (
    NAMES,
    WORDS,
    X,
    Y,
    anndata_dense,
    frame,
    links_and_a_raw_file,
    netcdf_packed,
    netcdf_with_labels_in_letters,
    plain,
)

pytestmark = pytest.mark.filterwarnings("ignore::pandas.errors.PerformanceWarning")
FRAME = {"table": "df", "y": "label"}
HOLE = np.arange(len(X)) == 41


def run(work, **keys):
    return work.config(data__train={"file": "b.h5", **keys}).run("train")


@pytest.mark.parametrize(("chunks", "words"), [((10, 12), "2 of its 7 chunks were never written"), (None, "never")])
def test_what_was_never_written_is_refused(work, chunks, words):
    work.data("a.h5", X, Y)
    work.train()
    with h5py.File(work.folder / "b.h5", "w") as file:
        file["y"], x = Y, file.create_dataset("X", X.shape, float, chunks=chunks)
        if chunks:
            x[:50] = X[:50]
    work.command("predict", "model.h5", "b.h5", "--out", "p.h5").refused(words)
    run(work).refused(words)
    assert words in work.run("plan", "--ranks", 2).ok().err


def test_a_raw_file_that_is_cut_short_is_refused(work):
    links_and_a_raw_file(work.folder / "b.h5")
    os.truncate(work.folder / "raw", X.nbytes)
    run(work).refused("16 bytes of its raw files")


def test_a_raw_file_is_not_mistaken_for_another_of_its_name(work, monkeypatch):
    monkeypatch.chdir(work.folder)
    (work.folder / "old").mkdir()
    for folder in (work.folder, work.folder / "old"):
        X.tofile(folder / "raw")
        with h5py.File(folder / "b.h5", "w") as file:
            file["y"] = Y
            file.create_dataset("X", X.shape, X.dtype, external="raw")
    run(work).ok()
    run(work, file="old/b.h5").refused("HDF5_EXTFILE_PREFIX")


@pytest.mark.parametrize("form", ["fixed", "table"])
def test_a_link_leads_to_its_own_frame_and_names(work, form):
    frame(WORDS).to_hdf(work.folder / "old.h5", key="df", format=form)
    frame()[::-1].to_hdf(work.folder / "b.h5", key="df", format=form)
    plain(work.folder / "turned.h5", inputs=X[:, ::-1], inputs_names=np.char.encode(NAMES[::-1]))
    with h5py.File(work.folder / "b.h5", "r+") as file:
        file.update(old=h5py.ExternalLink("old.h5", "df"), X=h5py.ExternalLink("turned.h5", "inputs"))
        file["lost"] = h5py.ExternalLink("none.h5", "X")
    run(work, table="old", y="label").ok()
    assert work.reference().distance(X, WORDS) < 1e-9
    assert "none.h5, which is missing" in work.command("info", "b.h5").ok().out
    work.data("c.h5", X, Y, X_names=np.char.encode(NAMES))
    work.config("c.h5").train()
    work.command("predict", "model.h5", "b.h5", "--out", "p.h5").ok()
    with h5py.File(work.folder / "p.h5") as file:
        np.testing.assert_allclose(file["scores"], work.reference().scores(X), atol=1e-12)


def test_categories_that_are_dates_are_not_taken_for_numbers(work):
    frame(pd.Categorical(pd.to_datetime(Y, unit="D"))).to_hdf(work.folder / "b.h5", key="df", format="table")
    run(work, **FRAME).refused("holds times")


@pytest.mark.parametrize(
    ("second", "start", "words"),
    [
        (X[35:], 30, "fill only 780 of its 840"),
        (X[40:], 35, "does not fit"),
        (np.tile(X[35:], 2), 35, "does not fit"),
        (X[35:].T, 35, "does not fit"),
    ],
)
def test_a_virtual_dataset_with_a_gap_or_a_misfit_is_refused(work, second, start, words):
    layout = h5py.VirtualLayout(X.shape, float)
    for name, values, first in (("p1.h5", X[:35], 0), ("p2.h5", second, start)):
        plain(work.folder / name, X=values)
        layout[first : first + 35] = h5py.VirtualSource(name, "X", (35, 12))
    with h5py.File(work.folder / "b.h5", "w") as file:
        file["y"] = Y
        file.create_virtual_dataset("X", layout)
    run(work).refused(words)


@pytest.mark.parametrize("part", ["X", "y"])
def test_named_shards_are_held_against_each_other_behind_one_without_names(work, part):
    for index, names in enumerate([None, NAMES, NAMES[::-1]]):
        more = {f"{part}_names": np.char.encode(names)} if names else {}
        plain(work.folder / f"b{index}.h5", X=X[index::3], y=X[index::3], **more)
    work.config("b?.h5", task="regression").run("train").refused("b2.h5", "another order")


@pytest.mark.parametrize(
    ("stored", "attributes", "factor"),
    [
        ((X + 40_000).astype("u2").view("i2"), {"_Unsigned": "true", "valid_range": np.array([0, -6], "i2")}, 1),
        ((X * 100).astype("i2"), {"scale_factor": 0.01, "valid_range": [-50.0, 50.0]}, 0),
    ],
)
def test_a_valid_range_is_read_as_netcdf4_reads_it(work, stored, attributes, factor):
    plain(work.folder / "b.h5", X=stored, y=Y)
    with h5py.File(work.folder / "b.h5", "r+") as file:
        file["X"].attrs.update(attributes)
    run(work).ok()
    assert work.reference().distance(X + 40_000 * factor, Y) < 1e-9


def with_an_unnamed_fill_value(path):
    masked = np.ma.masked_array(X, HOLE[:, None] & (np.arange(12) == 7))
    return netcdf_packed(path, masked, fill_value=False)[0], Y, "X[41, 7]"


def with_hdf5s_fill_value(path):
    with h5py.File(path, "w") as file:
        file["y"] = Y
        file.create_dataset("X", X.shape, float, fillvalue=-999)[np.flatnonzero(~HOLE)] = X[~HOLE]
    return {}, Y, "X[41, 0]"


def with_a_fill_value_in_an_array_type(path):
    with h5py.File(path, "w") as file:
        file["y"], x = Y, file.create_dataset("X", (len(X),), np.dtype(("f4", (12,))))
        x[...], x.attrs["_FillValue"] = np.where(HOLE[:, None], -9999, X), -9999
    return {}, Y, "X[41]"


def with_a_fill_letter(path):
    netcdf_with_labels_in_letters(path)
    with h5py.File(path, "r+") as file:
        file["y"][41] = file["y"].attrs["_FillValue"] = np.bytes_("-")
    return {}, WORDS, "y[41]"


def with_fill_value(path):
    return netcdf_packed(path, np.ma.masked_array(X, HOLE[:, None] & (np.arange(12) == 7)))[0], Y, "X[41, 7]"


def without_a_category(path):
    return anndata_dense(path, labels=np.where(HOLE, None, WORDS))[0], WORDS, "obs/label/codes[41]"


def without_a_word(path, form="table"):
    frame(np.where(HOLE, None, WORDS)).to_hdf(path, key="df", format=form)
    return FRAME, WORDS, "df[41, 'label']"


def without_a_pickled_word(path):
    return without_a_word(path, "fixed")


@pytest.mark.parametrize(
    "write",
    [
        with_fill_value,
        with_a_fill_value_in_an_array_type,
        with_a_fill_letter,
        with_an_unnamed_fill_value,
        with_hdf5s_fill_value,
        without_a_category,
        without_a_word,
        without_a_pickled_word,
    ],
)
def test_a_mark_for_no_value_is_refused_or_skipped(work, write):
    keys, labels, place = write(work.folder / "b.h5")
    run(work, **keys).refused(f"{place} is missing", "fill value")
    work.train("--set", "data.missing=skip")
    assert work.reference().distance(X[~HOLE], labels[~HOLE]) < 1e-9


@pytest.mark.parametrize("transposed", [False, True])
def test_a_square_matrix_needs_its_orientation(work, transposed):
    plain(work.folder / "b.h5", X=X[:12], y=Y[:12])
    run(work).refused("(12, 12)", "transposed")
    run(work, transposed=transposed).ok()
    assert work.reference().distance(X[:12].T if transposed else X[:12], Y[:12]) < 1e-9


def test_shards_in_another_column_order_are_refused_unless_the_columns_are_listed(work):
    frame()[:30].to_hdf(work.folder / "b1.h5", key="df")
    frame()[30:].iloc[:, ::-1].to_hdf(work.folder / "b2.h5", key="df")
    run(work, file="b?.h5", **FRAME).refused("b2.h5", "another order", "'x5', and not 'y0'")
    run(work, file="b1.h5", **FRAME).ok()
    work.run("update", "--set", f"data.train.file={work.folder}/b?.h5").refused("another order")
    work.config(data__train={"file": "b?.h5", "x": NAMES, **FRAME}).run("update").ok()
    assert work.reference().distance(X, Y) < 1e-9


@pytest.mark.parametrize(
    ("more", "keys", "words"),
    [
        ({"when": pd.Timestamp("2020-01-01")}, FRAME, "df['when'] holds times"),
        ({"id": "a"}, FRAME, "df['id'] holds text"),
        ({}, FRAME | {"y": "lable"}, "Did you mean 'label'?"),
        ({}, {"table": "frame"}, "has no table 'frame'"),
        ({}, {"x": "df", "y": "df"}, "`table: df`"),
    ],
)
@pytest.mark.parametrize("form", ["fixed", "table"])
def test_a_column_that_is_no_number_or_is_not_there_is_named(work, form, more, keys, words):
    frame().assign(**more).to_hdf(work.folder / "b.h5", key="df", format=form)
    run(work, **keys).refused(words)


def test_matlab_text_and_sparse_columns_are_refused(work):
    plain(work.folder / "b.h5", X=X.T, y=(Y[None] + 96).astype("u2"))
    with h5py.File(work.folder / "b.h5", "r+") as file:
        file["y"].attrs["MATLAB_class"] = np.bytes_("char")
    run(work).refused("MATLAB char")
    run(work, **anndata_dense(work.folder / "b.h5", csc_matrix)[0]).refused("sparse by columns")


@pytest.mark.parametrize("attribute", ["values_cols", "non_index_axes"])
def test_no_code_in_a_pickled_attribute_runs(work, attribute):
    class Folder:
        def __reduce__(self):
            return os.mkdir, (str(work.folder / "ran"),)

    frame().to_hdf(work.folder / "b.h5", key="df", format="table")
    with h5py.File(work.folder / "b.h5", "r+") as file:
        file["df"].attrs[attribute] = np.bytes_(pickle.dumps(Folder(), 0))
    run(work, **FRAME).refused("damaged")
    work.command("info", "b.h5").ok()
    assert not (work.folder / "ran").exists()
