"""The compiled sparse kernels, against dense arithmetic in float64, inside guard pages."""

import numpy as np
import pytest
import scipy.sparse as sp
from kernel_tools import guard
from numpy.testing import assert_allclose, assert_array_equal

from xpca._backend import CPU, sparse
from xpca._backend.cpu import jit, sparse_kernels


@pytest.fixture(autouse=True)
def _guarded(monkeypatch):
    if jit.cpu_features() is None:
        pytest.skip("generated code can't run here")
    for name in ("multiply", "add_sums", "copy_entries", "add_scatter"):
        guard(monkeypatch, sparse_kernels, name, at_end=True)


def counts():
    # Over one tile of rows, enough for a count of terms to wrap, and empty lines at both ends.
    dense = np.random.default_rng(0).poisson(0.9, (2300, 40))
    dense[[0, -1]], dense[:, [0, -1]] = 0, 0
    return dense


def unsorted(dense):
    matrix = sp.csr_array(dense[:, ::-1])
    matrix.indices = dense.shape[1] - 1 - matrix.indices
    return matrix


@pytest.mark.parametrize(
    ("dtype", "width"), [("f4", 1), ("f4", 17), ("f4", 60), ("f4", 97), ("f8", 3), ("f8", 56)]
)
def test_products_of_any_width(dtype, width):
    rng, dense = np.random.default_rng(1), counts()
    matrix, thin = unsorted(dense.astype(dtype)), rng.integers(-3, 4, (width, 40)).astype(dtype).T
    scores = sparse_kernels.times(matrix, thin)
    assert scores.dtype == dtype
    assert_array_equal(scores, dense @ thin)
    assert_array_equal(sparse_kernels.transposed_times(matrix, scores), dense.T @ scores)
    weights = rng.integers(0, 3, len(dense))
    weighted = (scores - thin[1]) * weights[:, None]
    product, sums = CPU.fused_product(matrix, None, thin, thin[1], weights)
    assert_array_equal(product, dense.T @ weighted)
    assert_array_equal(sums, weighted.sum(axis=0))


@pytest.mark.parametrize(
    ("stored", "extreme"),
    [("?", 1), ("i1", -128), ("u1", 255), ("i4", 1 - 2**31), ("u8", 2**63), ("f4", -0.375)],
)
def test_any_stored_type_and_wide_indices(stored, extreme):
    dense = (counts() > 0) * np.array(extreme, stored)
    matrix = sp.csr_array(dense)
    matrix.indices, matrix.indptr = matrix.indices.astype("i8"), matrix.indptr.astype("i8")
    thin = np.arange(80.0).reshape(40, 2)
    assert_array_equal(sparse_kernels.times(matrix, thin), dense.astype(np.float64) @ thin)


def test_sums_columns_and_scatter():
    dense = counts()
    matrix, weights = unsorted(dense), np.arange(len(dense)) % 4
    sums = sparse_kernels.column_sums(matrix, weights)
    assert_array_equal(sums, [weights @ dense, weights @ dense**2])
    assert_array_equal(sparse_kernels.dense_columns(matrix, np.r_[39, 2]), dense[:, [39, 2]])
    assert_array_equal(sparse_kernels.scatter(matrix, weights), np.tril(dense.T * weights @ dense))


def test_a_matrix_without_entries_gives_zeros():
    product, _ = sparse_kernels.normal_product(sp.csr_array((3, 4)), np.ones((4, 2)), None, None)
    assert_array_equal(product, np.zeros((4, 2)))


def test_mismatched_shapes_are_refused():
    with pytest.raises(ValueError, match="shapes"):
        sparse_kernels.times(sp.csr_array(counts()), np.ones((39, 2)))


@pytest.mark.parametrize("compiled", [True, False])
def test_long_sums_of_equal_terms_do_not_drift(compiled, monkeypatch):
    if not compiled:
        monkeypatch.setattr(jit, "cpu_features", lambda: None)
    n_rows = 400_000
    matrix = sp.csr_array((np.full(n_rows, 0.1), np.arange(n_rows) % 4, np.arange(n_rows + 1)))
    product = sparse.Shifted(matrix, None, "float32").transposed_times(np.ones((n_rows, 2), "f4"))
    # One running sum is off by 1e-4 in float32, and by 2e-12 in float64.
    assert_allclose(product, 0.1 * n_rows / 4, rtol=3e-5)
    assert_allclose(sparse.column_moments(matrix, None)[1], 0.025, rtol=2e-14)
