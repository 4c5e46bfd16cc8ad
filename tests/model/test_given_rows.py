"""What a program hands to a model or an estimator keeps its meaning."""

import h5py
import numpy as np
import pandas
import pytest

import elmmpi
from elmmpi.estimators import ELMRegressor
from tests.support import targets

X, Y = targets(60, inputs=24, outputs=1)
GAP = np.arange(X.size).reshape(X.shape) == 5 * 24 + 3


@pytest.fixture
def model(work):
    work.data("a.h5", X.reshape(60, 2, 3, 4), Y)
    return elmmpi.fit(work.config(task="regression").path)


@pytest.fixture
def packed(tmp_path):
    with h5py.File(tmp_path / "packed.h5", "w") as file:
        dataset = file.create_dataset("X", data=(100 * X).astype("i2"))
        dataset.attrs.update(scale_factor=0.01, add_offset=2.0, _FillValue=np.int16(-9999))
        yield dataset


@pytest.mark.parametrize("shape", [(24,), (2, 3, 4), (6, 4), (2, 12), (1, 2, 3, 4, 1)])
def test_axes_may_be_joined(work, model, shape):
    np.testing.assert_allclose(model.scores(X.reshape(60, *shape)), work.reference().scores(X), atol=1e-12)


@pytest.mark.parametrize("shape", [(4, 3, 2), (3, 2, 4), (4, 6)])
def test_other_axes_are_refused(model, shape):
    with pytest.raises(elmmpi.InputError, match=r"\(2, 3, 4\)"):
        model.predict(X.reshape(60, *shape))


@pytest.mark.parametrize("form", [lambda x: x, list, lambda x: x.astype(int), lambda x: x.astype(object)])
def test_a_masked_cell_is_refused(model, form):
    assert (model.scores(form(np.ma.masked_array(X, False))) == model.scores(np.array(form(X)))).all()
    with pytest.raises(elmmpi.InputError, match=r"X\[5, 3\] is missing"):
        model.scores(form(np.ma.masked_array(X, GAP)))


def test_a_dataset_is_unpacked_and_its_gaps_are_refused(work, model, packed):
    np.testing.assert_allclose(model.scores(packed), work.reference().scores(packed[...] / 100 + 2), atol=1e-12)
    packed[5, 3] = -9999
    with pytest.raises(elmmpi.InputError, match=r"X\[5, 3\] is missing"):
        model.scores(packed)
    with pytest.raises(elmmpi.InputError, match="never written"):
        model.scores(packed.file.create_dataset("empty", (9, 24), float))


def test_the_estimators_unpack_too_and_refuse_masked_cells(packed):
    values, y = packed[...] / 100 + 2, Y[:, 0]
    fitted, twin = (ELMRegressor(9, init="normal", ridge=1.0, scale="none").fit(x, y) for x in (packed, values))
    np.testing.assert_allclose(fitted.predict(values), twin.predict(packed), rtol=1e-10)
    masked, in_row = np.ma.masked_array(X, GAP), np.ma.masked_array(y, GAP.any(axis=1))
    for call in (
        lambda: twin.predict(masked),
        lambda: twin.fit(masked, y),
        lambda: twin.partial_fit(X, in_row),
        lambda: twin.fit(X, y, sample_weight=in_row),
    ):
        with pytest.raises(elmmpi.InputError, match=r"\[5(, 3)?\] is missing"):
            call()


def test_axes_count_also_if_the_first_file_is_flat_or_they_come_with_an_update(work):
    work.data("a.h5", X[:30], Y[:30])
    work.config("?.h5", task="regression").train()
    work.data("b.h5", X[30:].reshape(30, 6, 4), Y[30:])
    for command in ("update", "train"):
        work.run(command).ok()
        with pytest.raises(elmmpi.InputError, match=r"\(6, 4\)"):
            elmmpi.load(work.model).predict(X.reshape(60, 4, 6))


def test_a_column_may_be_called_mask(model):
    assert (model.scores(pandas.DataFrame(X, columns=["_mask", *range(23)])) == model.scores(X)).all()
