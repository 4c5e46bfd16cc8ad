"""One small table, as each real library writes it. A writer returns the data entry's keys and the labels it stored."""

import h5py
import numpy as np
import pandas as pd

from tests.support import classes

X, Y = classes(70, inputs=12)
X = np.round(4 * X)
NAMES = [f"{axis}{index}" for index in range(6) for axis in "yx"]
WORDS = np.array([{1: "uno", 2: "due", 4: "più"}[label] for label in Y])
WRITERS = {}


def writer(function):
    WRITERS[function.__name__] = function
    return function


def frame(labels=Y):
    """Of several types, so that pandas stores the columns out of order."""
    table = pd.DataFrame(X, columns=NAMES).astype({"x0": "int32", "y3": "float32", "x4": "int32"})
    table.insert(3, "label", labels)
    return table.set_index(np.arange(len(X))[::-1] * 10)


def plain(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


@writer
def pandas_fixed(path):
    frame().to_hdf(path, key="df")
    return {"table": "df", "y": "label"}, Y


@writer
def pandas_fixed_with_pickled_text(path):
    frame(WORDS).assign(id="row").to_hdf(path, key="a/df", complevel=3)
    return {"table": "a/df", "x": NAMES, "y": "label"}, WORDS


@writer
def pandas_table(path):
    frame(WORDS).to_hdf(path, key="df", format="table", data_columns=["y1"], complib="blosc", complevel=5)
    return {"table": "df", "y": "label"}, WORDS


@writer
def pandas_table_with_categories_and_index_levels(path):
    table = frame(pd.Categorical(WORDS)).assign(a=1, b=np.arange(len(X))).set_index(["a", "b"])
    table.to_hdf(path, key="df", format="table")
    return {"table": "df", "y": "label"}, WORDS


@writer
def pandas_with_brackets_in_names_and_flags_for_labels(path):
    frame(Y > 1).rename(columns={"y0": "label[t-1]", "x0": "label[t-2] lag"}).to_hdf(path, key="df")
    return {"table": "df", "y": "label"}, Y > 1


@writer
def pandas_frame_and_series(path):
    frame().drop(columns="label").to_hdf(path, key="X", format="table")
    frame(WORDS)["label"].to_hdf(path, key="y")
    return {}, WORDS


@writer
def pytables(path):
    import tables

    with tables.open_file(path, "w", filters=tables.Filters(5, "blosc:lz4")) as file:
        file.create_earray("/", "X", obj=X.astype("f4"))
        file.create_carray("/", "y", obj=np.char.encode(WORDS))
    return {}, WORDS


@writer
def compound(path):
    records = np.zeros(len(X), [("label", ">i2"), ("first", "f4"), ("rest", "f8", (11,))])
    records["label"], records["first"], records["rest"] = Y, X[:, 0], X[:, 1:]
    plain(path, records=records)
    return {"table": "records", "y": "label"}, Y


@writer
def dataset_per_column(path):
    plain(path, y=Y, **{f"columns/{name}/data": column for name, column in zip(NAMES, X.T, strict=True)})
    return {"x": [f"columns/{name}/data" for name in NAMES]}, Y


@writer
def matlab(path):
    import hdf5storage

    hdf5storage.savemat(str(path), {"X": X, "y": Y[:, None] * 1.0}, appendmat=False, store_python_metadata=False)
    return {}, Y


@writer
def matlab_images_with_a_row_of_labels(path):
    import hdf5storage

    arrays = {"X": X.reshape(-1, 3, 4), "y": Y[None, :] * 1.0}
    hdf5storage.savemat(str(path), arrays, appendmat=False, store_python_metadata=False)
    return {}, Y


@writer
def transposed_and_one_hot(path):
    plain(path, X=X.T, y=(np.unique(Y)[:, None] == Y).astype("f4"))
    return {}, np.unique(Y, return_inverse=True)[1]


@writer
def netcdf_packed(path, x=X, **options):
    import netCDF4

    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("sample", None)
        file.createDimension("feature", 12)
        values = file.createVariable("X", "i2", ("sample", "feature"), zlib=True, **options)
        values.scale_factor, values.add_offset = 0.25, 3.0
        values[:], file.createVariable("y", "i4", ("sample",))[:] = x, Y
    return {}, Y


@writer
def netcdf_with_labels_in_letters(path):
    import netCDF4

    with netCDF4.Dataset(path, "w") as file:
        for name, size in (("sample", len(X)), ("feature", 12), ("letter", 16)):
            file.createDimension(name, size)
        file.createVariable("X", "f4", ("sample", "feature"))[:] = X
        file.createVariable("y", "S1", ("sample", "letter"))[:] = (
            np.char.encode(WORDS).astype("S16")[:, None].view("S1")
        )
    return {}, WORDS


@writer
def pandas_fixed_with_numpy_strings(path):
    frame().assign(label=pd.Series(list(WORDS), frame().index, object)).to_hdf(path, key="df")
    return {"table": "df", "y": "label"}, WORDS


@writer
def rows_of_an_array_type(path):
    with h5py.File(path, "w") as file:
        file["y"], file.create_dataset("X", (len(X),), np.dtype(("f4", (3, 4))))[...] = Y, X.reshape(-1, 3, 4)
    return {}, Y


@writer
def links_and_a_raw_file(path):
    with h5py.File(path.with_name("linked"), "w") as file:
        file.create_dataset("X", data=X, external=[(str(path.with_name("raw")), 16, h5py.h5f.UNLIMITED)])
    plain(path, X=h5py.ExternalLink("linked", "X"), y=Y)
    return {}, Y


@writer
def anndata_dense(path, kind=np.asarray, labels=WORDS):
    import anndata

    rows = pd.DataFrame({"label": pd.Categorical(labels)}, index=list(map(str, range(len(X)))))
    anndata.AnnData(kind(X), obs=rows, var=pd.DataFrame(index=NAMES)).write_h5ad(path)
    return {"y": "obs/label/codes"}, labels


@writer
def anndata_sparse(path):
    from scipy.sparse import csr_matrix

    return {"y": "obs/label"}, anndata_dense(path, csr_matrix, Y)[1]


@writer
def anndata_07(path, order=slice(None)):
    """Today's library cannot write the older layouts."""
    words, codes = np.unique(WORDS, return_inverse=True)
    cells = [f"c{row}" for row in range(len(X))]
    with h5py.File(path, "w") as file:
        file["X"] = X[:, order]
        file.update({"obs/cell": cells, "obs/depth": X[:, 0], "obs/kind": codes, "var/gene": NAMES[order]})
        file["obs/__categories/kind"] = words.tolist()
        file["obs/kind"].attrs["categories"] = file["obs/__categories/kind"].ref
        file["obs"].attrs.update({"encoding-type": "dataframe", "_index": "cell", "column-order": ["depth", "kind"]})
        file["var"].attrs.update({"encoding-type": "dataframe", "_index": "gene"})
    return {"y": "obs/kind"}, WORDS


@writer
def anndata_06(path, order=slice(None)):
    words, codes = np.unique(WORDS, return_inverse=True)
    cells = np.char.encode([f"c{row}" for row in range(len(X))])
    obs = np.rec.fromarrays([cells, X[:, 0], codes.astype("i1")], names="cell,depth,kind")
    var = np.rec.fromarrays([np.char.encode(NAMES[order])], names="index")
    plain(path, X=X[:, order], obs=obs, var=var, **{"uns/kind_categories": np.char.encode(words)})
    return {"y": "obs/kind"}, WORDS


@writer
def anndata_06_sparse(path):
    from scipy.sparse import csr_matrix

    found, matrix = anndata_06(path), csr_matrix(X)
    with h5py.File(path, "r+") as file:
        del file["X"]
        file.update({f"X/{part}": getattr(matrix, part) for part in ("data", "indices", "indptr")})
        file["X"].attrs.update(h5sparse_format="csr", h5sparse_shape=X.shape)
    return found


@writer
def column_chunks(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("X", data=X, chunks=(50, 1), compression="gzip")
        file["y"] = Y
    return {}, Y


@writer
def virtual_and_transposed(path):
    layout = h5py.VirtualLayout(X.T.shape, float)
    for start in range(0, len(X), 5):
        plain(path.with_name(f"part{start}"), X=X[start : start + 5].T)
        layout[:, start : start + 5] = h5py.VirtualSource(f"part{start}", "X", (12, 5))
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("X", layout)
        file["y"] = Y
    return {}, Y
