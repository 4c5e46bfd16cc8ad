import os
import resource
import weakref
from collections import Counter

import h5py
import hdf5plugin
import numpy as np
import pytest

import elmmpi
from elmmpi.data.hdf5.stored import Stored
from tests.support import classes, finish, python, start


@pytest.mark.parametrize("dtype", ["uint8", "int64", ">i2", "float16", ">f4", "bool"])
def test_any_numeric_type_trains_and_images_are_flattened(work, dtype):
    x, y = classes(90, inputs=12)
    work.data("a.h5", (abs(x) * 2).astype(int).astype(dtype).reshape(90, 2, 3, 2), y[:, None])
    work.train()
    work.assert_exact()


def test_x_may_be_several_datasets_and_y_may_be_in_other_files(work):
    x, y = work.rows["a.h5"]
    for index, rows in ((1, slice(50)), (2, slice(50, 50)), (3, slice(50, None))):
        work.data(f"x{index}.h5", None, left=x[rows, :4], right=x[rows, 4])
        work.data(f"y{index}.h5", None, y[rows])
    work.config("x*.h5", data__train__x=["left", "right"], data__train__y_file="y*.h5").train()
    work.assert_exact()


def test_plugin_compression_is_read(work):
    with h5py.File(work.folder / "a.h5", "w") as file:
        file.create_dataset("X", data=work.rows["a.h5"][0], **hdf5plugin.Blosc())
        file["y"] = work.rows["a.h5"][1]
    finish(start(python(1, "-m", "elmmpi.train", work.path))).ok()
    work.assert_exact()


def test_each_row_is_read_once_in_the_scan_and_once_in_the_stream(work, monkeypatch):
    reader, reads = Stored._source, Counter()

    def counting(columns, file):
        read = reader(columns, file)
        return lambda a, b: (reads.update((columns.name, row) for row in range(a, b)), read(a, b))[1]

    monkeypatch.setattr(Stored, "_source", counting)
    work.config(layout__chunk_rows=16).train()
    assert len(reads) == 2 * 211 and set(reads.values()) == {2}


def test_a_tall_band_is_gone_before_the_next_is_read(work, monkeypatch):
    with h5py.File(work.folder / "a.h5", "w") as file:
        file["y"] = work.rows["a.h5"][1]
        file.create_dataset("X", data=work.rows["a.h5"][0], chunks=(53, 1))
    reader, bands = Stored._source, []

    def watching(stored, file):
        def read(start, stop):
            assert not any(band() is not None for band in bands)
            bands.append(weakref.ref(values := reader(stored, file)(start, stop).copy()))
            return values

        return read if stored.name == "X" else reader(stored, file)

    monkeypatch.setattr(Stored, "_source", watching)
    monkeypatch.setattr("elmmpi.data.table._BLOCK_VALUES", 50)
    work.train()
    assert len(bands) == 8


def write_virtual(work, count):
    x, y = work.rows["a.h5"]
    with h5py.File(work.folder / "virtual.h5", "w") as file:
        for name, values in (("X", x), ("y", y)):
            layout = h5py.VirtualLayout(values.shape, values.dtype)
            for index, rows in enumerate(np.array_split(np.arange(len(x)), count)):
                work.data(f"s{index}.h5", x[rows], y[rows])
                layout[rows[0] : rows[-1] + 1] = h5py.VirtualSource(f"s{index}.h5", name, values[rows].shape)
            file.create_virtual_dataset(name, layout)


@pytest.mark.parametrize("files", ["s*.h5", "virtual.h5"])
def test_more_files_than_can_be_open_are_read_in_natural_order(work, files):
    write_virtual(work, 100)
    work.config(files)
    for words in (
        ["elmmpi.train", work.path],
        ["elmmpi.predict", work.model, work.folder / files, "--out", work.folder / "p.h5"],
    ):
        finish(
            start(python(1, "-m", *words), preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48)))
        ).ok()
    work.assert_exact()
    with h5py.File(work.folder / "p.h5") as file:
        np.testing.assert_allclose(file["scores"], work.reference().scores(work.rows["a.h5"][0]), atol=1e-12)


def test_a_missing_virtual_source_is_refused(work):
    write_virtual(work, 3)
    os.remove(work.folder / "s1.h5")
    work.config("virtual.h5").run("train").refused("s1.h5 is missing")


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_a_file_that_the_caller_has_open_trains(work, mode):
    with h5py.File(work.folder / "a.h5", mode) as file:
        elmmpi.fit(work.path)
        assert file["X"].shape == (211, 5)
    work.assert_exact()


def test_a_folder_named_like_a_glob_is_taken_literally(work):
    (work.folder / "run[1]").mkdir()
    work.data("run[1]/part1.h5", *work.rows["a.h5"])
    work.config("run[1]/part*.h5").train()
    work.assert_exact()
