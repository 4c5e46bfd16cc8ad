import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import elmmpi
from elmmpi.data import summaries
from elmmpi.linalg.backends.cpu import PLAIN
from elmmpi.model.steps.quantiles import Quantiles
from tests.support import targets

LARGEST = np.finfo(float).max


def fitted(x, weight=None):
    low, high = x.min(axis=0).astype(float), x.max(axis=0).astype(float)
    return Quantiles.fitted(x, np.ones(len(x)) if weight is None else weight, low, high)


def normal_scores(x):
    return stats.norm.ppf((stats.rankdata(x, axis=0) - 0.5) / len(x))


def test_columns_of_any_shape_become_the_normal_scores_of_their_ranks():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.lognormal(0, 3, 3001), rng.standard_cauchy(3001), 1e9 + rng.random(3001)])
    z, expected = fitted(x).apply(x, PLAIN), normal_scores(x)
    assert abs(z - expected)[abs(expected) < 3].max() < 0.2 and np.sqrt(np.mean((z - expected) ** 2)) < 0.03


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float32, float])
def test_ties_share_the_middle_of_their_ranks(dtype):
    rng = np.random.default_rng(0)
    columns = [rng.random(997) < 0.3, np.arange(997) == 5, np.full(997, 7), rng.choice([0, 1, 9, 255], 997)]
    x = np.column_stack(columns).astype(dtype)
    np.testing.assert_allclose(fitted(x).apply(x, PLAIN), normal_scores(x), atol=1e-12)


def test_a_constant_column_is_zero_whatever_comes_later():
    assert not fitted(np.full((9, 1), 0.3)).apply(np.array([[-LARGEST], [0], [0.3], [LARGEST]]), PLAIN).any()


def test_a_weight_counts_as_copies_of_its_row():
    x, weight = np.random.default_rng(0).lognormal(size=(301, 2)), 1 + np.arange(301) % 4
    np.testing.assert_allclose(fitted(x, weight / 7).apply(x, PLAIN), fitted(x.repeat(weight, 0)).apply(x, PLAIN))


def test_values_beyond_the_training_range_stay_in_order_and_bounded():
    later = np.array([-LARGEST, -1e30, -3, -0.5, 0, 10, 10.5, 13, 1e30, LARGEST])[:, None]
    z = fitted(np.linspace(0, 10, 101)[:, None]).apply(later, PLAIN)[:, 0]
    assert (np.diff(z[1:-1]) > 0).all() and (np.diff(z) >= 0).all() and abs(z).max() < 4


@pytest.mark.filterwarnings("error")
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False) | st.sampled_from([0.0, 1.0]), min_size=2), st.data())
def test_any_numbers_keep_their_order_and_stay_bounded(numbers, data):
    x = np.array(numbers)[:, None]
    z = fitted(x[: data.draw(st.integers(1, len(x)))]).apply(np.sort(x, axis=0), PLAIN)[:, 0]
    assert (np.diff(z) >= -1e-12).all() and abs(z).max() < 6


@given(st.integers(0, 1000), st.integers(1, 200), st.integers(1, 9))
def test_the_search_in_all_columns_at_once_is_numpys_interpolation(seed, rows, columns):
    rng = np.random.default_rng(seed)
    x = rng.standard_t(2, (rows + 50, columns)).round(seed % 3)
    step = fitted(x[:rows], rng.lognormal(size=rows))
    expected = np.column_stack(list(map(np.interp, x.T, step.knots, step.values)))
    np.testing.assert_allclose(step.apply(x, PLAIN), expected, atol=1e-12)


def test_a_run_fits_a_sample_with_its_weights_and_the_bounds_of_all_rows(work, monkeypatch):
    monkeypatch.setattr(summaries, "_MOST_ROWS", 1000)
    x, y = targets(3001, inputs=2)
    weight = np.where(x[:, 0] > 0, 3, 1) * (np.arange(3001) > 0)
    x[0], x[1:] = 1e300, np.exp(x[1:])
    work.data("a.h5", x, y, w=weight)
    work.config(task="regression", data__scale="quantile", data__train__weight="w").train()
    steps, copies = elmmpi.load(work.model).steps, x.repeat(weight, 0)
    z = steps.apply(copies)
    assert np.sqrt(np.mean((z - normal_scores(copies)) ** 2)) < 0.1 and steps.earlier[0].knots.max() < 1e3
    assert (stats.rankdata(z, axis=0) == stats.rankdata(copies, axis=0)).all()
    work.assert_exact(weight=weight)
