from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import elmmpi
from elmmpi.data import summaries
from elmmpi.data.entries import DataEntry, open_entry
from elmmpi.data.scan import Scan
from elmmpi.data.summaries import Moments, merged
from elmmpi.data.table import Table
from elmmpi.parallel.team import Team
from tests.support import classes


@given(st.lists(st.integers(1, 99), max_size=6, unique=True), st.sampled_from([0, 1e9, -20200101]))
def test_moments_do_not_depend_on_the_split_or_the_offset(cuts, offset):
    rng = np.random.default_rng(0)
    x, weight = rng.standard_normal((100, 3)) + offset, rng.random(100) + 0.1
    found = reduce(merged, map(Moments.of, np.split(x, sorted(cuts)), np.split(weight, sorted(cuts))))
    mean = np.average(x - offset, axis=0, weights=weight)
    np.testing.assert_allclose(found.mean, mean + offset, rtol=3e-16, atol=1e-14)
    np.testing.assert_allclose(
        found.deviation**2, np.average((x - offset - mean) ** 2, axis=0, weights=weight), rtol=1e-12
    )


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("standard", StandardScaler().fit_transform),
        ("minmax", MinMaxScaler().fit_transform),
        ("shared", lambda x: (x - x.mean(axis=0)) / (x - x.mean(axis=0)).std()),
        ("none", lambda x: x),
        ({"offset": 1, "scale": [1, 2, 3, 4, 5]}, lambda x: (x - 1) / np.arange(1, 6)),
    ],
)
def test_scalings(work, setting, expected):
    x, y = classes(211)
    work.data("a.h5", x := x * [1, 2, 3, 4, 5] + 2, y)
    work.config(data__scale=setting).train()
    reference = work.reference()
    np.testing.assert_allclose((x - reference.offset) / reference.scale, expected(x), atol=1e-12)
    work.assert_exact()


def scores_after_training(work, x, y):
    work.data("a.h5", x, y)
    return elmmpi.fit(work.config(data__scale="standard").path).scores(x)


@pytest.mark.parametrize(
    ("change", "tolerance"),
    [(lambda x: x + 1e9, 1e-6), (lambda x: (x + 20200101).astype("int32"), 1e-8), (lambda x: x * 1e-30, 1e-11)],
)
def test_a_columns_offset_and_unit_do_not_matter(work, change, tolerance):
    x, y = classes(211)
    x = np.round(3 * x)
    np.testing.assert_allclose(
        scores_after_training(work, change(x), y), scores_after_training(work, x, y), atol=tolerance
    )


def test_a_constant_column_has_no_effect(work):
    x, y = classes(211)
    x[:, 3] = 7
    expected = scores_after_training(work, x, y)
    x[:, 3] = np.where(np.arange(211) % 2, 0.1 + 0.2, 0.3)
    np.testing.assert_allclose(scores_after_training(work, x, y), expected, atol=1e-11)
    x[:, 3] = 1000
    np.testing.assert_allclose(elmmpi.load(work.model).scores(x), expected, atol=1e-11)


def scan(path, block_rows=1000):
    table = Table(open_entry(Team(), DataEntry(file=str(path)), "classification"))
    table.block_rows = block_rows
    scanner = Scan(Team(), table)
    list(scanner.steps())
    return scanner.findings()


def test_the_digest_and_the_sample_follow_the_values_alone(work, monkeypatch):
    monkeypatch.setattr(summaries, "_MOST_ROWS", 20)
    x, y = np.round(9 * work.rows["a.h5"][0]) + 0.0, work.rows["a.h5"][1]
    first = scan(work.data("a.h5", x, y))
    retyped = scan(work.data("b.h5", x.astype("int8"), y.astype(float)), block_rows=7)
    reversed_ = scan(work.data("c.h5", x[::-1], y[::-1]))
    assert first.content(0).digest == retyped.content(0).digest != reversed_.content(0).digest
    assert first.content(0).row_sum == reversed_.content(0).row_sum
    for other in (retyped, reversed_):
        assert len(other.samples[0]) == 20 and (other.samples[0].x == first.samples[0].x).all()
    x[100, :2] *= -1  # two sign bits, which would cancel in a plain sum of words
    assert scan(work.data("a.h5", x, y)).content(0).row_sum != first.content(0).row_sum


@pytest.mark.parametrize(
    ("load", "change", "expected"),
    [
        (load_digits, lambda x: x, "shared"),
        (load_digits, lambda x: np.column_stack([x, x[:, 30] * 1e-6]), "standard"),
        (load_digits, lambda x: np.column_stack([x, x[:, 30] * 1e3]), "standard"),
        (load_breast_cancer, lambda x: x, "standard"),
    ],
)
def test_auto_shares_a_scale_only_among_columns_of_one_unit(work, load, change, expected):
    x, y = load(return_X_y=True)
    work.data("a.h5", change(x), y)
    assert f"scale {expected} (chosen by auto)" in work.train().err
    assert (len(set(work.reference().scale)) == 1) == (expected == "shared")
