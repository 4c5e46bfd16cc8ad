"""A damaged model gives what the whole one gives, or an error."""

import re
import shutil
import sys

import h5py
import numpy as np
import pytest

import elmmpi
from tests.support import ROOT, classes, launch


def test_a_flipped_bit_changes_nothing_or_is_refused():
    out = launch([sys.executable, ROOT / "tools" / "flip_bits.py", "--flips", 300]).ok().out
    assert int(re.search(r"(\d+) refused", out)[1]) > 150


def test_a_flipped_byte_order_is_noticed_in_a_file_without_checksums_on_its_metadata(tmp_path):
    path = shutil.copy(ROOT / "tests" / "samples" / "format-1" / "model.h5", tmp_path)
    with h5py.File(path, "r+") as file:
        values, digest = file["output/bias"][...], file["output/bias"].attrs["xxh3"]
        del file["output/bias"]
        file.create_dataset("output/bias", data=values.view(">f8")).attrs["xxh3"] = digest
    with pytest.raises(elmmpi.InputError, match="checksum"):
        elmmpi.load(path)


def test_a_model_has_no_text_of_variable_length_and_the_format_of_hdf5_1_8(work):
    work.data("a.h5", *classes(211, labels=("é", "", "long " * 9)), X_names=np.array([*"abcdß"]))
    model = elmmpi.fit(work.config(data__test="a.h5").path)
    assert model.classes.tolist() == ["", "long " * 9, "é"] and model.input_names == tuple("abcdß")
    raw = work.model.read_bytes()
    assert raw[8] == 2 and b"GCOL" not in raw and b"TREE" not in raw  # the superblock, a heap, an unchecked index


def test_one_huge_name_does_not_pad_all_the_others(work):
    names = ["n" * 100_000, *map(str, range(1999))]
    work.data("a.h5", *classes(30, inputs=2000))
    with h5py.File(work.folder / "a.h5", "a") as file:
        file["X_names"] = np.array(names, h5py.string_dtype())
    assert elmmpi.fit(work.path).input_names == tuple(names) and work.model.stat().st_size < 2e6
