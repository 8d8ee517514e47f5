"""The scatter from pairs of entries, against extended precision and through whole fits."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import xpca
from xpca._backend.cpu import jit, sparse_kernels, sparse_scatter


@pytest.fixture(autouse=True)
def _compiled():
    if jit.cpu_features() is None:
        pytest.skip("generated code can't run here")


def counts(n_rows, n_columns, rate):
    """With a time stamp, a constant, an empty and a nearly full column."""
    rng = np.random.default_rng(0)
    dense = rng.poisson(rate, (n_rows, n_columns)) * 0.1
    dense[:, 1], dense[:, 2], dense[:, 3] = 1.7e9 + rng.standard_normal(n_rows), 0.3, 0
    dense[1:, 4] = 5
    return dense


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("transposed", [False, True])
def test_the_bound_holds_and_ignores_offsets(transposed, weighted):
    dense = counts(300, 40, 0.1)
    shift = dense[5] + (dense - dense[5]).mean(axis=0)
    dense, shift = (dense.T, shift[:, None]) if transposed else (dense, shift)
    weights = np.random.default_rng(1).random(len(dense)) if weighted else np.ones(len(dense))
    found, worst = sparse_scatter.shifted_sums(sp.csr_array(dense), shift, weights)
    T = dense.astype(np.longdouble) - shift
    scatter = T.T * weights @ T
    assert not np.tril(np.abs(found.scatter - scatter) > np.sqrt(np.outer(worst, worst))).any()
    assert (worst <= 1e-12 * scatter.diagonal()).all()
    assert_allclose(found.squares, scatter.diagonal(), rtol=1e-13)
    assert_allclose(found.sums, weights @ T, atol=1e-12)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("shape", [(3000, 300), (300, 3000)])
def test_fits_with_short_rows_take_it(shape, scale, monkeypatch):
    calls, scatter = [], sparse_kernels.scatter
    monkeypatch.setattr(sparse_scatter, "_COMPILED_FROM_OPERATIONS", 0)
    monkeypatch.setattr(sparse_kernels, "scatter", lambda *a: calls.append(a) or scatter(*a))
    dense = counts(*shape, 0.02)
    pca = xpca.PCA(3, solver="eigh", scale=scale).fit(sp.csr_array(dense))
    centred = dense - dense[1] - (dense - dense[1]).mean(axis=0)
    spreads = centred.std(axis=0) if scale else np.ones(shape[1])
    values = np.linalg.svd(centred / np.where(spreads, spreads, 1), compute_uv=False)[:3]
    assert calls
    assert pca.report_.converged
    assert_allclose(pca.singular_values_, values, rtol=1e-9)
