"""What reading takes must follow the size of the job, and not a file's layout or what it declares."""

import gzip
import tracemalloc

import h5py
import numpy as np
import psutil
import pytest
from scipy.sparse import csr_array

import elmmpi
from elmmpi.data.entries import DataEntry, open_entry
from elmmpi.data.table import Table
from elmmpi.parallel.team import Team
from tests.data.hdf5.writers import X, Y, plain
from tests.support import classes


def one_pass(path, task=None, **keys):
    """The blocks' rows, and the bytes that were read for them over those of the file."""
    table = Table(open_entry(Team(), DataEntry(file=str(path), **keys), task))
    before = psutil.Process().io_counters().read_chars
    blocks = [block.rows for block in table.blocks([(0, table.rows)])]
    return blocks, (psutil.Process().io_counters().read_chars - before) / path.stat().st_size


def peak_of(action):
    tracemalloc.start()
    try:
        return action(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("rows", "width", "dtype"), [(600, 2000, "f8"), (40_000, 30, "u1")])
@pytest.mark.parametrize("band_bytes", [2**20, 2**28])
def test_a_transposed_file_is_read_once(tmp_path, monkeypatch, rows, width, dtype, band_bytes):
    monkeypatch.setattr("elmmpi.data.data_file._MOST_BAND_BYTES", band_bytes)
    x = np.random.default_rng(0).integers(200, size=(rows, width)).astype(dtype)
    plain(tmp_path / "b.h5", X=np.ascontiguousarray(x.T))
    blocks, reads = one_pass(tmp_path / "b.h5", transposed=True)
    assert np.array_equal(np.vstack([block.x for block in blocks]), x) and reads < 1.1


def test_a_compressed_sparse_matrix_is_read_once(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.random((300, 9000)) * (rng.random((300, 9000)) < 0.01)
    x[100:200] = 0
    with h5py.File(tmp_path / "b.h5", "w") as file:
        for part in ("data", "indices", "indptr"):
            values = getattr(csr_array(x), part)
            file.create_dataset(f"X/{part}", data=values, chunks=values.shape, compression="gzip")
        file["X"].attrs.update({"encoding-type": "csr_matrix", "shape": x.shape})
    blocks, reads = one_pass(tmp_path / "b.h5")
    assert np.array_equal(np.vstack([block.x for block in blocks]), x) and reads < 1.5


def test_a_sparse_matrix_that_points_past_its_data_is_refused(work):
    plain(work.folder / "b.h5", y=[0, 1], **{"X/data": [1.0, 2], "X/indices": [0, 1], "X/indptr": [0, 1, 9]})
    with h5py.File(work.folder / "b.h5", "r+") as file:
        file["X"].attrs.update({"encoding-type": "csr_matrix", "shape": (2, 3)})
    work.config("b.h5").run("train").refused("is damaged")


def test_a_compressed_array_in_fortran_order_is_unpacked_once(work, monkeypatch):
    monkeypatch.setattr("elmmpi.data.convert.arrays.BATCH_BYTES", 2**14)
    x = np.random.default_rng(0).random((2000, 40))
    with gzip.open(work.folder / "x.npy.gz", "wb") as file:
        np.save(file, np.asfortranarray(x))
    work.command("convert", "x.npy.gz", "--out", "b.h5").ok()  # so that no import is counted
    before = psutil.Process().io_counters().read_chars
    work.command("convert", "x.npy.gz", "--out", "b.h5").ok()
    assert psutil.Process().io_counters().read_chars - before < 4 * x.nbytes
    with h5py.File(work.folder / "b.h5") as file:
        assert np.array_equal(file["X"], x)


def test_a_tables_unused_columns_are_not_held_for_a_whole_block(tmp_path, monkeypatch):
    monkeypatch.setattr("elmmpi.data.data_file._MOST_BAND_BYTES", 2**20)
    records = np.zeros(1000, [("a", float), ("note", "S20000"), ("y", "S3")])
    records["a"], records["y"] = np.arange(1000), ["no", "yes"] * 500
    plain(tmp_path / "b.h5", t=records)
    (blocks, _), peak = peak_of(lambda: one_pass(tmp_path / "b.h5", "classification", table="t", x="a", y="y"))
    assert blocks[0].x[:, 0].tolist() == list(range(1000)) and blocks[0].y.tolist() == ["no", "yes"] * 500
    assert peak < records.nbytes / 4


@pytest.mark.parametrize("are_categories", [False, True])
def test_a_label_past_the_limit_is_refused_before_others_take_its_room(work, are_categories):
    x, codes = classes(4000, labels=(0, 1))
    codes[777] = 2
    for length in (1000, 20_000):
        words = np.array(["no", "yes", "é" * length], h5py.string_dtype())
        plain(work.folder / "a.h5", X=x, y=codes if are_categories else words[codes], words=words)
        with h5py.File(work.folder / "a.h5", "r+") as file:
            file["y"].attrs.update({"categories": file["words"].ref} if are_categories else {})
        ran, peak = peak_of(lambda: work.run("train", "--restart"))
    ran.refused("y[777]", "20,000 characters", "1,000")
    assert peak < 2**24 and "é" * 1000 in elmmpi.load(work.model).classes


def test_long_names_and_kept_texts_take_only_their_own_room(work):
    x, y = classes(2000)
    work.data("a.h5", x, y)
    work.train()
    notes = np.array(["n" * 50_000] + ["short"] * 1999, h5py.string_dtype())
    plain(work.folder / "b.h5", X=x, note=notes)
    ran, peak = peak_of(lambda: work.command("predict", "model.h5", "b.h5", "--keep", "note", "--out", "p.h5"))
    with h5py.File(work.folder / "p.h5") as file:
        assert ran.ok() and peak < 2**24 and (file["kept/note"].asstr()[...] == notes).all()
    plain(work.folder / "c.h5", X=x.T, X_names=notes)
    (shard,), peak = peak_of(
        lambda: open_entry(Team(), DataEntry(file=str(work.folder / "c.h5"), transposed=False), None)
    )
    assert shard.x.names == tuple(notes) and peak < 2**24


@pytest.mark.parametrize(
    ("declared", "words"),
    [
        ({"X": ((70, 10**10), (1, 1000))}, "10,000,000,000 columns"),
        ({"X": ((70, 10**10), (1, 1000)), "X_names": ((10**10,), (1000,))}, "10,000,000,000 columns"),
        ({"y": ((70, 10**10), (1, 1000))}, "10,000,000,000 columns"),
        ({"X": ((10**15, 12), (10, 12)), "y": ((10**15,), (10,))}, "1,000,000,000,000,000 rows"),
        ({"X": ((70, 10**7), (1, 1))}, "10,000,000 chunks in a row"),
    ],
)
def test_an_absurd_shape_is_refused_by_each_command(work, declared, words):
    work.data("a.h5", X, Y)
    work.train()
    plain(work.folder / "b.h5", **{name: values for name, values in (("X", X), ("y", Y)) if name not in declared})
    with h5py.File(work.folder / "b.h5", "r+") as file:
        for name, (shape, chunks) in declared.items():
            file.create_dataset(name, shape, float, chunks=chunks)
    work.command("evaluate", "model.h5", "b.h5").refused(words, "the limit is")
    if "X" in declared:
        work.command("predict", "model.h5", "b.h5", "--out", "p.h5").refused(words)
    work.config("b.h5").run("train", "--restart").refused(words)
    work.run("plan", "--ranks", 2).refused(words)
    work.command("info", "b.h5").ok()


def test_an_absurd_field_or_list_of_categories_is_refused(work):
    with h5py.File(work.folder / "b.h5", "w") as file:
        file.create_dataset("t", (70,), [("x", "u1", (10**9,)), ("y", "u1")])
        file.update(X=X, y=Y)
        file["y"].attrs["categories"] = file.create_dataset("words", (10**10,), "S8", chunks=(1000,)).ref
    work.config("b.h5").run("train").refused("10,000,000,000 names or categories")
    work.config(data__train={"file": "b.h5", "table": "t", "y": "y"}).run("train").refused("1,000,000,001 columns")


def test_a_million_columns_are_within_the_limits(tmp_path):
    x = np.random.default_rng(0).integers(9, size=(2, 10**6), dtype="u1")
    plain(tmp_path / "b.h5", X=x)
    blocks, _ = one_pass(tmp_path / "b.h5", transposed=False)
    assert np.array_equal(np.vstack([block.x for block in blocks]), x)
