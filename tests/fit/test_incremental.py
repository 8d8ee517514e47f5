"""`partial_fit` and `merge` give the model of one `fit`."""

import pickle
from itertools import product

import numpy as np
import pytest
import reference
from numpy.testing import assert_array_equal
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import xpca


@pytest.fixture
def X():
    """Sorted groups on a large offset, so that no batch is like the whole."""
    return reference.decaying(300, 10, offset=1e6) + np.repeat([0, 4, -3], 100)[:, None]


def streamed(pca, batches):
    for batch in batches:
        assert pca.partial_fit(batch) is pca
    return pca


@pytest.mark.parametrize(
    ("solver", "n_components"),
    [
        *product(["auto", "eigh", "svd"], [None, 3, 0.97, "mle", "threshold"]),
        *product(["krylov", "gradient"], [None, 3, 0.97]),
    ],
)
@pytest.mark.parametrize("scale", [False, True])
def test_batches_give_the_model_of_one_fit(solver, X, n_components, scale):
    options = {"solver": solver, "scale": scale}
    pca = streamed(xpca.PCA(n_components, **options), np.split(X, [1, 2, 100, 299]))
    reference.assert_contract(pca, X)
    assert pca.n_components_ == xpca.PCA(n_components, **options).fit(X).n_components_


def test_batches_on_every_backend(backend):
    X = reference.decaying(90, 6, dtype="float32", offset=100)
    pca = streamed(xpca.PCA(3), map(backend.asarray, np.split(X, 3)))
    assert backend.holds(pca.components_)
    reference.assert_contract(pca, X)
    merged = xpca.PCA(3).fit(backend.asarray(X[:30])).merge(xpca.PCA(3).fit(X[30:]))
    reference.assert_contract(merged, X)


def test_results_are_current_after_every_batch(X):
    pca = xpca.PCA(3, whiten=True)
    for stop in range(50, 301, 50):
        reference.assert_contract(pca.partial_fit(X[stop - 50 : stop]), X[:stop])


def test_many_small_batches_do_not_drift():
    X = reference.decaying(4000, 5, dtype="float32", offset=1e4)
    reference.assert_contract(streamed(xpca.PCA(), np.split(X, 2000)), X)


def test_a_reused_buffer_is_read_at_once(X):
    pca, buffer = xpca.PCA(3), np.empty((2, 10))
    for batch in np.split(X, 150):
        buffer[...] = batch
        pca.partial_fit(buffer)
    reference.assert_contract(pca, X)


def test_a_float64_batch_keeps_its_precision_after_a_float32_one():
    X = reference.decaying(100, 5)
    X[:50] = X[:50].astype(np.float32)
    pca = streamed(xpca.PCA(3), [X[:50].astype(np.float32), X[50:]])
    reference.assert_contract(pca, X)


@pytest.mark.parametrize("rows", [1, 3])
def test_too_few_rows_so_far_are_an_error_only_on_use(X, rows):
    pca = xpca.PCA(5).partial_fit(X[:rows])
    with pytest.raises(ValueError, match=r"rows|samples?"):
        pca.transform(X)
    reference.assert_contract(pca.partial_fit(X[rows:]), X)


def test_unresolved_variances_warn_when_they_are_read():
    X = reference.with_spectrum(400, 8, np.geomspace(1, 1e-20, 8))
    # Warnings are errors here, so this also shows that no batch starts a solve.
    pca = streamed(xpca.PCA(), np.split(X, 4))
    with pytest.warns(ConvergenceWarning):
        assert not pca.report_.converged
    reference.assert_honest(pca, X)


def test_the_svd_solver_resolves_them():
    X = reference.with_spectrum(400, 8, np.geomspace(1, 1e-20, 8))
    reference.assert_contract(streamed(xpca.PCA(solver="svd"), np.split(X, 4)), X)


@pytest.mark.parametrize(
    ("solver_name", "shape"),
    [("auto", (40, 256)), ("auto", (3000, 256)), ("eigh", (700, 300)), ("svd", (700, 300))],
)
@pytest.mark.parametrize("saved", [False, True])
def test_a_fit_can_be_continued(solver_name, shape, saved, tmp_path):
    X = reference.decaying(*shape)
    pca = xpca.PCA(2, solver=solver_name, scale=True).fit(X[:-20])
    if saved:
        pca.save(tmp_path / "model")
        pca = xpca.load(tmp_path / "model")
    reference.assert_contract(pca.partial_fit(X[-20:]), X)


def test_a_stream_survives_saving_and_pickling(tmp_path):
    X = reference.decaying(90, 300)
    xpca.PCA(4).partial_fit(X[:30]).save(tmp_path / "model")
    pca = xpca.load(tmp_path / "model").partial_fit(X[30:60])
    reference.assert_contract(pickle.loads(pickle.dumps(pca)).partial_fit(X[60:]), X)


def test_a_model_without_the_state_names_the_remedy():
    X = reference.decaying(30, 2000)
    pca = xpca.PCA(2).fit(X)
    for extend in (lambda: pca.partial_fit(X), lambda: pca.merge(pca)):
        with pytest.raises(ValueError, match=r"solver=.eigh."):
            extend()
    reference.assert_contract(pca, X)


def test_fit_starts_afresh(X):
    reference.assert_contract(xpca.PCA(3).partial_fit(X[:100]).fit(X[100:]), X[100:])


def test_a_bad_batch_is_left_out(X):
    pca = xpca.PCA(3).partial_fit(X[:100])
    with pytest.raises(ValueError, match="NaN"):
        pca.partial_fit(np.vstack([X, np.full(10, np.nan)]))
    reference.assert_contract(pca.partial_fit(X[100:]), X)


def test_the_count_can_change_between_batches(X):
    pca = xpca.PCA(2).partial_fit(X[:100]).set_params(n_components=6).partial_fit(X[100:])
    assert pca.n_components_ == 6
    reference.assert_contract(pca, X)


def test_a_batch_without_weights_has_weight_one(X):
    weights = np.r_[np.full(100, 5.0), np.ones(200)]
    pca = xpca.PCA(3).partial_fit(X[:100], sample_weight=weights[:100]).partial_fit(X[100:])
    reference.assert_contract(pca, X, weights=weights)


def test_merge_returns_a_new_model_and_changes_neither(X):
    left, right = xpca.PCA(3, whiten=True).fit(X[:100]), xpca.PCA(3, whiten=True).fit(X[100:])
    merged = left.merge(right)
    assert merged.get_params() == left.get_params()
    reference.assert_contract(merged, X)
    merged.partial_fit(X)
    reference.assert_contract(left.partial_fit(X[:1]), np.vstack([X[:100], X[:1]]))
    reference.assert_contract(right.partial_fit(X[:1]), np.vstack([X[100:], X[:1]]))


@pytest.mark.parametrize("names", [("eigh", "svd"), ("svd", "eigh"), ("svd", "svd")], ids=str)
def test_models_of_different_solvers_merge(X, names):
    left, right = (xpca.PCA(3, solver=name) for name in names)
    reference.assert_contract(left.fit(X[:100]).merge(right.fit(X[100:])), X)


def test_merge_keeps_and_checks_the_columns(X):
    table = pytest.importorskip("pandas").DataFrame(X, columns=list("abcdefghij"))
    pca = xpca.PCA(3).fit(table)
    assert_array_equal(pca.merge(pca).feature_names_in_, table.columns)
    with pytest.raises(ValueError, match="names"):
        pca.merge(xpca.PCA(3).fit(table.iloc[:, ::-1]))
    with pytest.raises(ValueError, match=r"\b9\b"):
        xpca.PCA(3).fit(X).merge(xpca.PCA(3).fit(X[:, :9]))


def test_merge_needs_two_fitted_models(X):
    pca = xpca.PCA(3).fit(X)
    with pytest.raises(NotFittedError):
        pca.merge(xpca.PCA(3))
    with pytest.raises(NotFittedError):
        xpca.PCA(3).merge(pca)
    with pytest.raises(TypeError, match="PCA"):
        pca.merge(X)


def test_gaps_cannot_be_imputed_in_one_reading(X):
    with pytest.raises(ValueError, match="partial_fit"):
        xpca.PCA(3, missing="impute").partial_fit(X)
