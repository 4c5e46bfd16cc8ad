import gzip
import struct

import h5py
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

from tests.support import classes, code

X, Y = classes(45, inputs=6)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    for module in ("arrays", "libsvm", "parquet"):
        monkeypatch.setattr(f"elmmpi.data.convert.{module}.BATCH_BYTES", 1200)


def test_parquet_has_types_categories_and_an_index(desk):
    kinds = pd.Categorical(np.where(X[:, 0] > 0, "up", "down"))
    table = pd.DataFrame({"a": X[:, 0], "kind": kinds, "flag": X[:, 1] > 0, "y": Y}, index=np.arange(45) ** 2)
    table.to_parquet(desk.folder / "t.parquet", row_group_size=10)
    desk.convert("--y", "y", source="t.parquet").ok()
    assert (desk.read("X") == np.column_stack([X[:, 0], X[:, 0] <= 0, X[:, 0] > 0, X[:, 1] > 0])).all()
    assert repr(desk.read("y").tolist()) == repr(Y.tolist())
    table.assign(a=np.where(np.arange(45) == 44, np.nan, 1)).to_parquet(desk.folder / "t.parquet")
    desk.convert("--y", "y", "--missing", "error", source="t.parquet").refused("row 44", "(a) is empty")


@pytest.mark.parametrize("zero_based", [False, True])
def test_a_second_libsvm_file_gets_the_width_of_the_first(desk, zero_based):
    sparse = X * (X > 0)
    narrow = sparse * [0, 1, 1, 1, 1, 0]
    for name, x in (("first", sparse), ("second", narrow), ("wider", np.tile(sparse, 2))):
        dump_svmlight_file(x, Y, str(desk.folder / name), zero_based=zero_based, comment="made for a test")
    desk.convert(source="first").ok()
    desk.convert("--like", "t.h5", source="second", out="u.h5").ok()
    np.testing.assert_allclose(desk.read("X"), sparse)
    np.testing.assert_allclose(desk.read("X", "u.h5"), narrow)
    assert repr(desk.read("y").tolist()) == repr(Y.tolist())
    desk.convert("--like", "t.h5", source="wider", out="u.h5").refused("index outside")
    desk.command("convert", "second", "first", "--out", "u.h5").ok()
    np.testing.assert_allclose(desk.read("X", "u.h5"), np.vstack([narrow, sparse]))
    desk.write("1 1:2\n2 1:x\n", "bad").convert(source="bad").refused("line 2")


@pytest.mark.parametrize("order", ["C", "F"])
def test_npy_keeps_its_type_and_its_images(desk, order):
    images = np.asarray(X.astype(">f4").reshape(45, 2, 3), order=order)
    np.save(desk.folder / "x.npy", images)
    np.save(desk.folder / "y.npy", Y.astype(str))
    desk.convert("--y-file", "y.npy", source="x.npy").ok()
    assert desk.read("X").dtype == "f4" and np.array_equal(desk.read("X"), images)
    assert desk.read("y").tolist() == Y.astype(str).tolist()
    np.save(desk.folder / "both.npy", np.asarray(np.column_stack([Y, X]), order=order))
    desk.convert("--y", 0, "--drop", -1, source="both.npy").ok()
    assert np.array_equal(desk.read("X"), X[:, :-1]) and np.array_equal(desk.read("y"), Y)


def test_pickled_and_truncated_arrays_are_refused(desk):
    np.save(desk.folder / "objects.npy", X.astype(object))
    desk.convert(source="objects.npy").refused("pickled")
    np.save(desk.folder / "x.npy", X)
    desk.write((desk.folder / "x.npy").read_bytes()[:-8], "x.npy").convert(source="x.npy").refused("truncated")


def test_idx_images_and_labels_pair_up(desk):
    images = (abs(X) * 60).astype("u1").reshape(45, 3, 2)
    desk.write(gzip.compress(struct.pack(">4I", 2051, 45, 3, 2) + images.tobytes()), "images.gz")
    desk.write(struct.pack(">2I", 2049, 45) + Y.astype("u1").tobytes(), "labels")
    desk.command("convert", "labels", "images.gz", "--out", "t.h5").ok()
    assert desk.read("X").dtype == "u1" and np.array_equal(desk.read("X"), images)
    assert np.array_equal(desk.read("y"), Y)


@pytest.mark.parametrize("index", [0, 9, 10**12])
def test_a_libsvm_index_that_training_never_had_is_left_out_on_request(desk, index):
    desk.write("1 1:2 3:4\n0 2:5\n", "first").convert(source="first").ok()
    desk.write(f"1 1:6\n0 2:7 {index}:8\n1 3:9\n", "later")

    def later(*words):
        return desk.convert("--like", "t.h5", *words, source="later", out="u.h5")

    later().refused("line 2", f": {index}.", "--unseen commonest", "--unseen skip")
    later("--unseen", "commonest").ok()
    assert desk.read("X", "u.h5").tolist() == [[6, 0, 0], [0, 7, 0], [0, 0, 9]]
    assert desk.read("y", "u.h5").tolist() == [1, 0, 1]
    later("--unseen", "skip").ok()
    assert desk.read("X", "u.h5").tolist() == [[6, 0, 0], [0, 0, 9]]


@pytest.mark.parametrize("form", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"])
def test_classic_netcdf_is_named_with_its_remedy(desk, form):
    import netCDF4

    with netCDF4.Dataset(desk.folder / "old.nc", "w", format=form) as file:
        file.createDimension("row", 3)
        file.createVariable("y", "f8", ("row",))[:] = 1
    for ran in (desk.convert(source="old.nc"), desk.command("info", "old.nc"), desk.config("old.nc").run("train")):
        ran.refused("NetCDF-3", "nccopy")


def test_a_nul_byte_in_a_name_and_text_among_pixels_crash_nothing(work):
    (work.folder / "t.csv").write_text("a,b\0c,y\n" + "".join(f"{row},{row % 7}.5,{row % 3}\n" for row in range(40)))
    work.command("convert", "t.csv", "--y", "y", "--out", "t.h5").refused("NUL")
    np.save(work.folder / "images.npy", np.arange(40).reshape(10, 2, 2) % 3)
    work.command("convert", "images.npy", "--text", 0, "--out", "t.h5").ok()
    with h5py.File(work.folder / "t.h5") as file:
        assert file["X"][0].tolist() == [code("0"), 1, 2, 0]
