"""Virtual datasets, which pass on their sources' stored values and nothing else, and locks."""

import subprocess
import sys
from contextlib import contextmanager, suppress

import h5py
import numpy as np
import pytest

import elmmpi
from elmmpi.data.entries import DataEntry, open_entry
from elmmpi.parallel.team import Team
from tests.data.hdf5.writers import X, Y, anndata_dense, plain
from tests.support import finish, start

PACKED = {"scale_factor": 0.5, "add_offset": 3.0}
HALVES = slice(35), slice(35, None)


def join(folder, first=(), second=(), own=()):
    """b.h5 has X as a virtual dataset over two files. Each of the three gets these attributes."""
    layout = h5py.VirtualLayout(X.shape, "i2")
    for index, (rows, attributes) in enumerate(zip(HALVES, (first, second), strict=True)):
        with h5py.File(folder / f"p{index}.h5", "w") as file:
            file.create_dataset("X", data=X[rows], dtype="i2").attrs.update(attributes)
            layout[rows] = h5py.VirtualSource(file["X"])
    with h5py.File(folder / "b.h5", "w") as file:
        file["y"] = Y
        file.create_virtual_dataset("X", layout).attrs.update(own)


@pytest.mark.parametrize(
    ("first", "second", "own", "words"),
    [
        (PACKED, PACKED | {"add_offset": 4.0}, PACKED, "differ in the packing"),
        (PACKED, {}, PACKED, "differ in the packing"),
        (PACKED, PACKED, {"scale_factor": 0.5}, "hides the packing"),
        ({"_FillValue": -99}, {"_FillValue": 99}, {"_FillValue": -99}, "differ in the fill values"),
        (PACKED | {"_FillValue": -99}, PACKED | {"_FillValue": -99}, PACKED, "hides the fill values"),
        ({"valid_max": 50}, {"valid_max": 60}, {"valid_max": 50}, "differ in the valid range"),
        ({"_Unsigned": "true"}, {"_Unsigned": "true"}, {}, "hides the attribute _Unsigned"),
    ],
)
def test_sources_whose_values_mean_something_else_are_refused(work, first, second, own, words):
    join(work.folder, first, second, own)
    work.config("b.h5").run("train").refused(words, "List the sources")


@pytest.mark.parametrize("sources", [PACKED, {}])
def test_a_packing_that_no_source_contradicts_is_applied(work, sources):
    join(work.folder, sources, sources, PACKED)
    work.config("b.h5", data__scale="none").train()
    assert work.reference().distance(0.5 * X + 3, Y) < 1e-9


@pytest.mark.parametrize(("second", "own", "words"), [("bac", "abc", "differ in"), ("abc", "bac", "hides")])
def test_sources_whose_enums_are_numbered_otherwise_are_refused(work, second, own, words):
    def enum(letters):
        return h5py.enum_dtype(dict(zip(letters, (1, 2, 4), strict=True)), "i1")

    layout = h5py.VirtualLayout(Y.shape, enum(own))
    for index, (rows, letters) in enumerate(zip(HALVES, ("abc", second), strict=True)):
        plain(work.folder / f"p{index}.h5", y=Y[rows].astype(enum(letters)))
        layout[rows] = h5py.VirtualSource(f"p{index}.h5", "y", (35,))
    with h5py.File(work.folder / "b.h5", "w") as file:
        file["X"] = X
        file.create_virtual_dataset("y", layout)
    work.config("b.h5").run("train").refused(f"{words} the numbering")


def test_the_codes_of_sources_with_other_categories_are_refused(work):
    layout = h5py.VirtualLayout((140,), "i1")
    for index in (0, 1):
        anndata_dense(work.folder / f"p{index}.h5", labels=Y + index)
        layout[70 * index : 70 * index + 70] = h5py.VirtualSource(f"p{index}.h5", "obs/label/codes", (70,))
    with h5py.File(work.folder / "b.h5", "w") as file:
        file["X"] = np.vstack([X, -X])
        file.create_virtual_dataset("y", layout)
    work.config("b.h5").run("train").refused("differ in the numbering")


@contextmanager
def locked_by_another_process(path):
    code = "import h5py, sys; file = h5py.File(sys.argv[1], 'r+', locking=True); print(flush=True); sys.stdin.read()"
    process = start([sys.executable, "-c", code, path], stdin=subprocess.PIPE)
    try:
        process.stdout.readline()
        with pytest.raises(OSError, match="lock"):
            h5py.File(path, locking=True)
        yield
    finally:
        finish(process).ok()


def test_a_source_that_another_process_has_locked_never_reads_as_zeros(work):
    join(work.folder)
    (shard,) = open_entry(Team(), DataEntry(file=str(work.folder / "b.h5")), "classification")
    passes_on_no_locking = h5py.version.hdf5_version_tuple >= (1, 14, 4)
    with locked_by_another_process(work.folder / "p1.h5"):
        ran = work.config("b.h5").run("train")
        # The lock may also come after the files were inspected, and a caller may have opened the parent with locks.
        with suppress(*[] if passes_on_no_locking else [elmmpi.InputError]), shard.open() as read:
            assert np.array_equal(read(0, 70).x, X)
        with h5py.File(work.folder / "b.h5", locking=True), shard.open() as read:
            assert np.array_equal(read(0, 35).x, X[:35])
            with pytest.raises(elmmpi.InputError, match=r"cannot open its source .*p1\.h5"):
                read(0, 70)
    if passes_on_no_locking:
        assert ran.ok() and work.reference().distance(X, Y) < 1e-9
    else:
        ran.refused("p1.h5", "HDF5_USE_FILE_LOCKING=FALSE")


@pytest.mark.parametrize("locking", [True, False, "best-effort", None])
def test_a_file_that_the_caller_holds_open_is_read(work, locking):
    with h5py.File(work.folder / "a.h5", locking=locking):
        work.train()
    work.assert_exact()
