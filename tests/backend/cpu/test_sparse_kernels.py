"""The compiled sparse products, against dense arithmetic in float64."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from xpca._backend import sparse

kernels = pytest.importorskip("xpca._backend.cpu.sparse_kernels")
KINDS = [sp.csr_array, sp.csc_array]


def counts():
    # Rows long enough for the count of recent terms to wrap, and empty lines at both ends.
    dense = np.random.default_rng(0).poisson(0.9, (40, 1200))
    dense[[0, -1]], dense[:, [0, -1]] = 0, 0
    return dense


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [1, 3, 17, 60, 97])
def test_any_width(kind, dtype, width):
    dense = counts()
    thin = np.random.default_rng(1).standard_normal((width, 1200)).astype(dtype).T
    found = kernels.product(kind(dense.astype(dtype)), thin)
    assert found.dtype == dtype
    assert_allclose(found, dense @ thin.astype(np.float64), atol=2000 * np.finfo(dtype).eps)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("stored", "extreme"),
    [("?", 1), ("i1", -128), ("u1", 255), ("i4", 1 - 2**31), ("u8", 2**63), ("f4", -0.375)],
)
def test_any_stored_type_and_wide_indices(kind, stored, extreme):
    dense = (counts() > 0) * np.array(extreme, stored)
    matrix = kind(dense)
    matrix.indices, matrix.indptr = matrix.indices.astype("i8"), matrix.indptr.astype("i8")
    thin = np.arange(2400.0).reshape(1200, 2)
    assert_array_equal(kernels.product(matrix, thin), dense.astype(np.float64) @ thin)


@pytest.mark.parametrize("kind", KINDS)
def test_a_matrix_without_entries_gives_zeros(kind):
    assert_array_equal(kernels.product(kind((3, 4)), np.ones((4, 2))), np.zeros((3, 2)))


def test_mismatched_shapes_are_refused():
    with pytest.raises(ValueError, match="shapes"):
        kernels.product(sp.csr_array(counts()), np.ones((1199, 2)))


@pytest.mark.parametrize("compiled", [True, False])
def test_long_float32_sums_of_equal_terms_do_not_drift(compiled, monkeypatch):
    if not compiled:
        monkeypatch.setattr(sparse, "_compiled_product", lambda: None)
    n_rows = 400_000
    parts = np.ones(n_rows, np.float32), np.zeros(n_rows, int), np.arange(n_rows + 1)
    shifted = sparse.Shifted(sp.csr_array(parts, (n_rows, 5)), None, "float32")
    product = shifted.transposed_times(np.full((n_rows, 2), 0.1, np.float32))
    # One running sum is off by 4e-3.
    assert_allclose(product[0], 0.1 * n_rows, rtol=3e-5)
