import bz2

import h5py
import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file

from elmmpi.training.config.loading import load_config
from tests.support import ROOT, classes, launch, python


@pytest.mark.parametrize("path", sorted((ROOT / "configs").rglob("*.yaml")), ids=lambda path: path.name)
def test_the_shipped_configs_load(path):
    assert load_config(path).network[0].neurons >= 1000


@pytest.mark.launches
@pytest.mark.stress
def test_fetched_data_feeds_the_papers_tables(tmp_path):
    x, y = classes(300, inputs=256)
    for name in ("usps.bz2", "usps.t.bz2"):
        with bz2.open(tmp_path / name, "wb") as file:
            dump_svmlight_file(x, y, file, zero_based=False)
    launch(python(1, ROOT / "tools/fetch_data.py", tmp_path, "--only", "usps", "--source", tmp_path.as_uri())).ok()
    with h5py.File(tmp_path / "usps.h5") as file:
        np.testing.assert_allclose(file["train/X"], x)
        assert (file["test/y"] == y - 1).all()
    words = [ROOT / "tools/reproduce_paper.py", tmp_path, "--only", "usps-radbas", "--seeds", 1, "--neurons", 40]
    rows = [line.split("|") for line in launch(python(1, *words)).ok().out.splitlines() if line.startswith("| usps")]
    assert len(rows) == 2 and all(float(row[2].split()[0]) < 1e-10 and row[5] == row[6] for row in rows)
