import csv
from collections import Counter

import h5py
import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import elmmpi
from elmmpi.data.hdf5.stored import Stored
from tests.data.hdf5.writers import NAMES, WORDS, WRITERS, X, Y, frame, plain
from tests.support import launch, python

pytestmark = pytest.mark.filterwarnings("ignore::pandas.errors.PerformanceWarning")


def scores(path):
    with h5py.File(path) as file:
        return file["scores"][...]


@pytest.mark.parametrize("name", WRITERS)
def test_each_layout_gives_the_optimum_of_the_plain_table_and_info_finds_it(work, name):
    keys, labels = WRITERS[name](work.folder / "b.h5")
    work.config(data__train={"file": "b.h5", **keys}, layout__chunk_rows=16).train()
    assert work.reference().distance(X, labels) < 1e-9
    work.command("predict", "model.h5", "b.h5", "--out", "p.h5").ok()
    np.testing.assert_allclose(scores(work.folder / "p.h5"), work.reference().scores(X), atol=1e-12)

    work.path.write_text(work.command("info", "b.h5").ok().out)
    assert yaml.safe_load(work.path.read_text())["task"] == "classification"
    work.train("--set", "solver={ridge: 1, calibrate: false}", "--set", "network.neurons=9")
    order = np.argsort(NAMES) if name == "dataset_per_column" else slice(None)
    assert work.reference("b-model.h5").distance(X[:, order], labels) < 1e-9


def test_named_columns_are_matched_by_name_and_kept_ones_are_passed_on(work):
    frame().to_hdf(work.folder / "b.h5", key="df")
    ids = [f"={row}" for row in range(len(X))]
    shuffled = frame().iloc[:, ::-1].assign(id=ids)
    shuffled.to_hdf(work.folder / "c.h5", key="df", format="table")
    entry = {"table": "df", "y": "label"}
    work.config(data__train={"file": "b.h5", **entry}, data__test={"file": "c.h5", **entry}).train()
    model, expected = elmmpi.load(work.model), work.reference().scores(X)
    assert (model.input_names, model.output_names) == (tuple(NAMES), ("label",))
    assert model.record["metrics"]["test"]["error"] == np.mean(model.classes[expected.argmax(axis=1)] != Y)
    np.testing.assert_allclose(model.scores(shuffled), expected, atol=1e-12)
    with pytest.raises(ValueError, match="no column 'x5'"):
        model.scores(shuffled.drop(columns="x5"))

    work.command("predict", "model.h5", "c.h5", "--keep", "id", "--keep", "x0", "--out", "p.csv").ok()
    rows = list(csv.reader((work.folder / "p.csv").open()))
    assert rows[0][:3] == ["id", "x0", "prediction"] and [row[0] for row in rows[1:]] == [f"'{one}" for one in ids]
    np.testing.assert_allclose(np.array(rows)[1:, 3:].astype(float), expected, atol=1e-12)
    work.command("predict", "model.h5", "c.h5", "--out", "p.csv").ok()

    shuffled.drop(columns="y2").to_hdf(work.folder / "d.h5", key="other")
    work.command("predict", "model.h5", "d.h5", "--table", "other", "--out", "p.h5").refused("no column 'y2'")


def test_a_square_matrix_follows_files_that_are_written_alike(work):
    plain(work.folder / "s1.h5", X=X[:12], y=Y[:12])
    plain(work.folder / "s2.h5", X=X[12:], y=Y[12:])
    work.config("s?.h5").train()
    assert work.reference().distance(X, Y) < 1e-9
    for words, rows in (([], X[:12]), (["--transposed"], X[:12].T)):
        work.command("predict", "model.h5", "s1.h5", *words, "--out", "p.h5").ok()
        np.testing.assert_allclose(scores(work.folder / "p.h5"), work.reference().scores(rows), atol=1e-12)
    WRITERS["matlab"](work.folder / "b.h5")
    work.config("b.h5").train()
    work.command("predict", "model.h5", "s1.h5", "--out", "p.h5").refused("--no-transposed")


def test_a_compressed_frame_is_read_where_no_plugin_is_loaded_yet(work):
    frame(WORDS).to_hdf(work.folder / "b.h5", key="df", complib="blosc", complevel=5)
    work.config(data__train={"file": "b.h5", "table": "df", "y": "label"})
    launch(python(1, "-m", "elmmpi.train", work.path), env={"HDF5_PLUGIN_PATH": str(work.folder)}).ok()
    assert work.reference().distance(X, WORDS) < 1e-9


@pytest.mark.launches
def test_a_frame_trains_grows_and_predicts_on_several_ranks(work):
    for index, rows in enumerate((slice(31), slice(31, None))):
        frame(WORDS)[rows].to_hdf(work.folder / f"f{index}.h5", key="df", format="table")
    work.config(data__train={"file": "f?.h5", "table": "df", "y": "label"}).train(ranks=3)
    work.run("grow", "--to", 30).ok()
    assert work.reference().distance(X, WORDS) < 1e-9
    frame(WORDS).to_csv(work.folder / "new.csv")
    work.command("predict", "model.h5", "new.csv", "--keep", "label", "--out", "p.h5", ranks=2).ok()
    np.testing.assert_allclose(scores(work.folder / "p.h5"), work.reference().scores(X), atol=1e-12)
    with h5py.File(work.folder / "p.h5") as file:
        assert (file["kept/label"].asstr()[...] == WORDS).all()
    assert not list(work.folder.glob(".*"))


@given(st.integers(1, 70), st.integers(1, 12), st.integers(1, 80), st.integers(1, 30), st.booleans())
def test_any_chunks_read_right_and_each_row_once(height, width, most_rows, step, transposed):
    with h5py.File("memory", "w", driver="core", backing_store=False) as file:
        turn = slice(None, None, -1 if transposed else 1)
        dataset = file.create_dataset("X", data=X.T if transposed else X, chunks=(height, width)[turn])
        reads = Counter()

        class Counting(Stored):
            def _rows_of(self, dataset, start, stop):
                reads.update(range(start, stop))
                return super()._rows_of(dataset, start, stop)

        stored = Counting(**vars(Stored.of("memory", "X", dataset)) | {"transposed": transposed})
        read = stored.reader(file, most_rows)
        assert (np.vstack([read(start, min(start + step, 70)) for start in range(0, 70, step)]) == X).all()
        assert set(reads.values()) == {1} and (read(3, 9) == X[3:9]).all()


@pytest.mark.parametrize("options", [{}, {"format": "table"}, {"format": "table", "data_columns": True}], ids=str)
def test_a_frames_booleans_are_read(work, options):
    flags = X[:, :2] > X[:, :2].mean()
    frame().assign(first=flags[:, 0], second=flags[:, 1]).to_hdf(work.folder / "b.h5", key="df", **options)
    work.config(data__train={"file": "b.h5", "table": "df", "y": "label"}).train()
    assert work.reference().distance(np.hstack([X, flags]), Y) < 1e-9
