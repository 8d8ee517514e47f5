"""`sample_weight` decomposes `numpy.cov(X.T, aweights=w)`."""

import containers
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import xpca


@pytest.fixture(params=[(200, 12), (25, 150)], ids=["tall", "wide"])
def X(request):
    return reference.decaying(*request.param, offset=50)


@pytest.fixture
def weights(X):
    return np.random.default_rng(0).lognormal(size=len(X))


@pytest.mark.parametrize("container", containers.ONE_OF_EACH)
def test_it_is_numpys_weighted_covariance(solver, X, weights, container, tmp_path):
    data = containers.contain(X, container, tmp_path)
    pca = xpca.PCA(4, solver=solver).fit(data, sample_weight=weights)
    variances = np.linalg.eigvalsh(np.cov(X.T, aweights=weights))[::-1]
    assert_allclose(pca.explained_variance_, variances[:4], rtol=1e-8)
    assert_allclose(pca.mean_, np.average(X, axis=0, weights=weights))
    reference.assert_contract(pca, X, weights=weights, scores=False)


@pytest.mark.parametrize("unit", [1e-200, 1e-9, 1e9, 1e200])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_only_the_ratios_matter(X, weights, unit, dtype, method):
    X = X.astype(dtype)
    pca = getattr(xpca.PCA(4), method)(X, sample_weight=weights * unit)
    reference.assert_contract(pca, X, weights=weights)


def test_equal_weights_change_nothing(solver, X):
    pca = xpca.PCA(4, solver=solver).fit(X, sample_weight=np.full(len(X), 7))
    reference.assert_contract(pca, X)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_row_of_zero_weight_has_no_effect(solver, X, weights, dtype):
    X = X.astype(dtype)
    X[:5], weights[:5] = 1e12, 0
    pca = xpca.PCA(4, solver=solver).fit(X, sample_weight=weights)
    reference.assert_contract(pca, X, weights=weights)


def test_one_row_may_outweigh_all_others(solver, X, weights):
    weights[3] = 1e9
    pca = xpca.PCA(4, solver=solver).fit(X, sample_weight=weights)
    reference.assert_contract(pca, X, weights=weights)


def test_scale_is_the_weighted_spread(solver, X, weights):
    pca = xpca.PCA(4, solver=solver, scale=True).fit(X, sample_weight=weights)
    assert_allclose(pca.scale_, StandardScaler().fit(X, sample_weight=weights).scale_)
    reference.assert_contract(pca, X, weights=weights)


def test_a_column_that_varies_only_without_weight_is_left_unscaled(solver, X, weights):
    X[1:, 2], weights[0] = 0.1, 0
    pca = xpca.PCA(4, solver=solver, scale=True).fit(X, sample_weight=weights)
    assert pca.scale_[2] == 1
    reference.assert_contract(pca, X, weights=weights)


@pytest.mark.parametrize("kind", ["list", "integers", "booleans", "series", "column"])
def test_weights_in_any_form(X, weights, kind):
    counts = np.ceil(weights) > 1 if kind == "booleans" else np.ceil(weights)
    given = {
        "list": counts.tolist,
        "integers": lambda: counts.astype(np.uint8),
        "booleans": counts.copy,
        "series": lambda: pytest.importorskip("pandas").Series(counts, np.arange(len(X))[::-1]),
        "column": lambda: np.column_stack([counts, counts])[:, 1],
    }[kind]()
    reference.assert_contract(xpca.PCA(4).fit(X, sample_weight=given), X, weights=counts)
    assert_array_equal(given, counts)


def test_a_pipeline_passes_weights_on(X, weights):
    pipeline = make_pipeline(xpca.PCA(4), Ridge()).fit(X, X[:, 0], pca__sample_weight=weights)
    reference.assert_contract(pipeline[0], X, weights=weights)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda w: np.where(np.arange(len(w)) == 9, -1, w), r"negative.*row 9\b"),
        (lambda w: np.where(np.arange(len(w)) == 9, np.nan, w), r"finite.*row 9\b"),
        (lambda w: np.where(np.arange(len(w)) == 9, np.inf, w), r"finite.*row 9\b"),
        (np.zeros_like, r"(?i)weight.*zero|zero.*weight"),
        (lambda w: w * (np.arange(len(w)) == 9), r"(?i)weight"),
        (lambda w: w[:-1], "one weight for each row"),
        (lambda w: np.append(w, 1), "one weight for each row"),
        (lambda w: np.column_stack([w, w]), "one-dimensional"),
    ],
    ids=["negative", "nan", "infinite", "all zero", "one row", "too few", "too many", "matrix"],
)
@pytest.mark.parametrize("container", ["array", "csv", "dask"])
def test_bad_weights(X, weights, spoil, message, container, tmp_path):
    with pytest.raises(ValueError, match=message):
        xpca.PCA(1).fit(containers.contain(X, container, tmp_path), sample_weight=spoil(weights))
