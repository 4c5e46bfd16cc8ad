import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st

from elmmpi.linalg.backends import blas

pytestmark = pytest.mark.usefixtures("all_cores")

orders = st.sampled_from("CF")
sizes = st.integers(0, 6)


def view(rng, rows, columns, order, dtype=float):
    return np.array(rng.standard_normal((rows + 3, columns + 2)), dtype, order=order)[2 : 2 + rows, 1 : 1 + columns]


@given(sizes, sizes, sizes, orders, orders, orders, st.sampled_from([np.float32, np.float64]))
def test_a_product_updates_a_view_in_place(rows, inner, columns, first, second, third, dtype):
    rng = np.random.default_rng(0)
    a, b = view(rng, rows, inner, first, dtype), view(rng, inner, columns, second, dtype)
    out = view(rng, rows, columns, third, dtype)
    expected = out.base.copy()
    expected[2 : 2 + rows, 1 : 1 + columns] = 3 * out - 2 * a @ b
    blas.multiply(a, b, out, -2, 3)
    np.testing.assert_allclose(out.base, expected, atol=100 * np.finfo(dtype).eps)


@given(sizes, st.integers(1, 6), orders)
def test_a_square_fills_only_the_upper_triangle(rows, columns, order):
    a, out = view(np.random.default_rng(0), rows, columns, order), np.ones((columns, columns), order="F")
    blas.add_product(a, a, out)
    np.testing.assert_allclose(out, 1 + np.triu(a.T @ a), atol=1e-13)


def test_factoring_and_solving_match_scipy():
    rng = np.random.default_rng(0)
    h, b = rng.standard_normal((700, 301)), rng.standard_normal((301, 140))
    factor, expected = np.asfortranarray(h.T @ h), scipy.linalg.cholesky(h.T @ h)
    assert blas.cholesky(factor)
    for transposed in (True, False):
        blas.solve_triangle(factor, solved := np.asfortranarray(b), transposed)
        np.testing.assert_allclose(solved, scipy.linalg.solve_triangular(expected, b, int(transposed)), atol=1e-12)
    assert not blas.cholesky(np.asfortranarray(-h.T @ h))


@pytest.mark.parametrize("shift", [1.0, -1.0], ids=["definite", "indefinite"])
def test_the_inverse_of_a_symmetric_matrix(shift):
    half = np.random.default_rng(0).standard_normal((5, 9))
    matrix = half.T @ half + shift * np.eye(9)
    np.testing.assert_allclose(blas.inverse(matrix) @ matrix, np.eye(9), atol=1e-12)
