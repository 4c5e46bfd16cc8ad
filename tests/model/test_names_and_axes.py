"""The commands, a model and the estimators match columns in one way."""

import anndata
import h5py
import netCDF4
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from scipy.sparse import csr_matrix

import elmmpi
from elmmpi.estimators import ELMClassifier, ELMRegressor
from tests.data.hdf5 import writers
from tests.support import targets

X, Y = targets(60, inputs=4, outputs=1)
NAMES = ["400.0", "410.0", "420.0", "430.0"]
TURNED = pd.DataFrame(X[:, ::-1], columns=NAMES[::-1])


def in_hdf5(path, name, **datasets):
    file = h5py.File(path / "given.h5", "w", driver="core", backing_store=False)
    file.update(datasets)
    return file[name]


def raw_counts(path):
    cells = anndata.AnnData(csr_matrix(TURNED.to_numpy()), var=pd.DataFrame(index=TURNED.columns))
    cells.raw = cells
    cells[:, :2].copy().write_h5ad(path / "cells.h5ad")
    return h5py.File(path / "cells.h5ad")["raw/X"]


def backed(path):
    anndata.AnnData(X[:, ::-1].copy(), var=pd.DataFrame(index=TURNED.columns)).write_h5ad(path / "cells.h5ad")
    return anndata.read_h5ad(path / "cells.h5ad", backed="r")


def along_a_coordinate(path, values, dtype, opener=netCDF4.Dataset):
    with netCDF4.Dataset(path / "bands.nc", "w") as file:
        file.createDimension("row", len(X))
        file.createDimension("band", 4)
        file.createVariable("band", dtype, ("band",))[:] = np.array(values, object if dtype is str else dtype)
        file.createVariable("X", "f8", ("row", "band"))[:] = X[:, ::-1]
    return opener(path / "bands.nc")["X"]


GIVEN = {
    "backed AnnData": backed,
    "a coordinate of text": lambda path: along_a_coordinate(path, NAMES[::-1], str),
    "a coordinate of whole numbers": lambda path: along_a_coordinate(path, [430, 420, 410, 400], "i4"),
    "a coordinate in h5py": lambda path: along_a_coordinate(path, NAMES[::-1], str, h5py.File),
    "Arrow": lambda _: pa.table(TURNED.assign(spare=1)),
    "whole numbers as labels": lambda _: pd.DataFrame(X[:, ::-1], columns=[430, 420, 410, 400]),
    "records": lambda _: TURNED.to_records(),
    "h5py": lambda path: in_hdf5(path, "X", X=X[:, ::-1], X_names=NAMES[::-1]),
    "a compound dataset": lambda path: in_hdf5(path, "table", table=TURNED.to_records()),
    "AnnData": lambda _: anndata.AnnData(X[:, ::-1].copy(), var=pd.DataFrame(index=TURNED.columns)),
    "AnnData's raw/X": raw_counts,
}


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("kind", GIVEN)
def test_named_columns_in_another_order_are_matched(tmp_path, kind):
    given = GIVEN[kind](tmp_path)
    for labels in (NAMES, [400, 410, 420, 430]):
        elm = ELMRegressor(9, ridge=1.0).fit(pd.DataFrame(X, columns=labels), Y)
        wanted = elm.model_.scores(X)
        np.testing.assert_allclose(elm.model_.scores(given), wanted, atol=1e-12)
        np.testing.assert_allclose(elm.predict(given), wanted, atol=1e-12)


@pytest.mark.parametrize(("values", "dtype"), [(NAMES[::-1], str), ([430, 420, 410, 400], "i4")])
def test_a_coordinate_of_the_training_rows_names_their_columns(tmp_path, values, dtype):
    model = ELMRegressor(9, ridge=1.0).fit(along_a_coordinate(tmp_path, values, dtype), Y).model_
    found = model.scores(pd.DataFrame(X, columns=values[::-1]))
    np.testing.assert_allclose(found, model.scores(X[:, ::-1]), atol=1e-12)


def test_other_labels_are_refused_unless_they_only_count():
    model = ELMRegressor(9, ridge=1.0).fit(pd.DataFrame(X, columns=NAMES), Y).model_
    assert (model.scores(pd.DataFrame(X)) == model.scores(X)).all()
    with pytest.raises(elmmpi.InputError, match=r"no column '400\.0'"):
        model.scores(pd.DataFrame(X, columns=[1, 2, 3, 4]))


def test_an_estimator_reads_enums_by_their_words_and_saves_them(tmp_path):
    high = np.random.default_rng(0).integers(2, size=(300, 3))
    with h5py.File(tmp_path / "flags.h5", "w") as file:
        first = file.create_dataset("a", data=high, dtype=h5py.enum_dtype({"low": 0, "high": 1}))
        second = file.create_dataset("b", data=1 - high, dtype=h5py.enum_dtype({"high": 0, "low": 1}))
        elm = ELMRegressor(20, ridge=1e-6).fit(first, y := high @ [1.0, 2, 4]).partial_fit(second, y)
        for predictor in (elm, elm.model_):
            np.testing.assert_allclose(predictor.predict(second), y, atol=1e-3)


@pytest.mark.parametrize(("write", "labels"), [(writers.anndata_07, "obs/kind"), (writers.anndata_06, None)])
def test_an_estimator_reads_older_anndata(tmp_path, write, labels):
    write(tmp_path / "a.h5ad")
    write(tmp_path / "b.h5ad", order=slice(None, None, -1))
    with h5py.File(tmp_path / "a.h5ad") as first, h5py.File(tmp_path / "b.h5ad") as second:
        elm = ELMClassifier(9, ridge=1.0).fit(first["X"], first[labels] if labels else writers.WORDS)
        assert set(elm.classes_) == set(writers.WORDS) and (elm.predict(second["X"]) == elm.predict(writers.X)).all()


def test_a_category_may_be_spelt_nan(work):
    frame = pd.DataFrame({"size": X[:, 0], "language": ["eng", "fra", "nan"] * 20, "y": Y[:, 0]})
    frame.to_parquet(work.folder / "a.parquet")
    work.command("convert", "a.parquet", "--y", "y", "--out", "b.h5").ok()
    model = elmmpi.fit(work.config("b.h5", task="regression").path)
    with h5py.File(work.folder / "b.h5") as file:
        np.testing.assert_allclose(model.scores(frame), model.scores(file["X"][...]), atol=1e-12)


def test_groups_may_be_pairs_but_not_gaps():
    pairs = pd.DataFrame({"site": np.arange(60) % 2, "subject": np.arange(60) // 10})
    given = pairs, pd.Series(list(pairs.itertuples(index=False, name=None)))
    assert len({ELMRegressor(9).fit(X, Y, groups=groups).ridge_ for groups in given}) == 1
    with pytest.raises(ValueError, match=r"groups\[3\] is missing"):
        ELMRegressor(9).fit(X, Y, groups=pairs["subject"].astype("string").mask(pairs.index == 3))


GRID = np.random.default_rng(0).standard_normal((60, 3, 3))
LAT, LON = [50.1, 50.2, 50.3], [0.0, 1.0, 2.0]


def netcdf(path, x, dtype="f8", **axes):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("time", len(x))
        for name, values in axes.items():
            file.createDimension(name, len(values))
            file.createVariable(name, dtype, (name,))[:] = values
        file.createVariable("X", "f8", ("time", *axes))[:] = x
        file.createVariable("y", "f8", ("time",))[:] = x[:, 0, 0]


@pytest.fixture
def on_a_grid(work):
    netcdf(work.folder / "a.nc", GRID, lat=LAT, lon=LON)
    return elmmpi.fit(work.config("?.nc", task="regression").path)


@pytest.mark.parametrize(
    ("x", "axes"),
    [
        (GRID.swapaxes(1, 2), {"lon": LON, "lat": LAT}),
        (GRID[:, ::-1], {"lat": LAT[::-1], "lon": LON, "dtype": "f4"}),
        (GRID[:, ::-1].swapaxes(1, 2), {"lon": LON, "latitude": LAT[::-1]}),
        (GRID[:, :, [0, 0, 1, 2]], {"lat": LAT, "lon": [-1, *LON]}),
    ],
    ids=["swapped", "reversed", "both, and renamed", "wider"],
)
def test_netcdfs_dimensions_and_coordinates_are_matched(work, on_a_grid, x, axes):
    netcdf(path := work.folder / "later.nc", x, **axes)
    work.command("predict", "model.h5", path, "--out", "p.h5").ok()
    with h5py.File(work.folder / "p.h5") as found, h5py.File(path) as file:
        results = [found["scores"][...], on_a_grid.scores(file["X"])]
    with netCDF4.Dataset(path) as file:
        results.append(on_a_grid.scores(file["X"]))
    np.testing.assert_allclose(results, [work.reference().scores(GRID)] * 3, atol=1e-12)


def test_other_coordinates_are_refused_unless_the_training_files_were_tiles(work, on_a_grid):
    netcdf(work.folder / "b.nc", GRID + 1, lat=LAT[::-1], lon=LON)
    work.run("update").refused("b.nc", "another order")
    netcdf(work.folder / "b.nc", GRID + 1, lat=LAT, lon=[3, 4, 5])
    work.command("predict", "model.h5", "b.nc", "--out", "p.h5").refused("no lon 0.0")
    work.run("update").ok()
    netcdf(work.folder / "later.nc", GRID, lat=LAT, lon=[7, 8, 9])
    work.command("predict", "model.h5", "later.nc", "--out", "p.h5").ok()


def test_default_labels_in_another_order_are_matched_and_other_labels_go_by_position():
    elm, frame = ELMRegressor(9, ridge=1.0).fit(pd.DataFrame(X), Y), pd.DataFrame(X)
    for given in (frame[[2, 0, 3, 1]], frame.set_axis([7, 5, 9, 8], axis=1)):
        np.testing.assert_allclose(elm.predict(given), elm.predict(X), atol=1e-12)
        np.testing.assert_allclose(elm.model_.scores(given), elm.model_.scores(X), atol=1e-12)


def test_stacked_axes_are_matched_by_their_levels():
    grid = xr.DataArray(X.reshape(-1, 2, 2), {"lat": [0.1234565, 60.2], "lon": [1, 2]}, ("row", "lat", "lon"))
    elm = ELMRegressor(9, ridge=1.0).fit(grid.stack(cell=("lat", "lon")), Y)
    rounded = grid.assign_coords(lat=grid.lat.astype(np.float32)).stack(cell=("lon", "lat"))
    bare = grid.stack(cell=("lat", "lon")).drop_indexes(["cell", "lat", "lon"])
    for given in (rounded, bare, grid[:, ::-1].stack(cell=("lat", "lon"))):
        np.testing.assert_allclose(elm.predict(given), elm.predict(X), atol=1e-12)
    with pytest.raises(elmmpi.InputError, match=r"no cell lat=60\.2 lon=1"):
        elm.predict(grid.assign_coords(lat=[0.1234565, 70]).stack(cell=("lat", "lon")))
