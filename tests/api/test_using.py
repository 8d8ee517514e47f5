"""Using a fitted model: other counts, exports, loadings, gradients and singular likelihoods."""

import doctest
import inspect

import numpy as np
import pandas as pd
import pytest
import reference
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition

import xpca

X = reference.decaying(200, 8, offset=3.0) * np.arange(1, 9)
SETTINGS = pytest.mark.parametrize(
    "settings", [{}, {"scale": True}, {"whiten": True}, {"scale": True, "whiten": True}], ids=str
)


def assert_same_model(actual, expected):
    assert actual.get_params() == expected.get_params()
    for name in ("components_", "explained_variance_ratio_", "singular_values_", "noise_variance_"):
        assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-7, err_msg=name)
    assert len(actual.report_.residuals) == expected.n_components_
    assert_allclose(actual.score_samples(X), expected.score_samples(X), rtol=1e-6)


@pytest.mark.parametrize("count", [1, 5, 0.5])
def test_truncate_gives_the_model_of_a_fit(solver, count):
    pca = xpca.PCA(5, solver=solver, scale=True, tol=1e-10).fit(X)
    assert_same_model(
        pca.truncate(count), xpca.PCA(count, solver=solver, scale=True, tol=1e-10).fit(X)
    )
    assert pca.n_components_ == 5


@pytest.mark.parametrize("count", [4, 0.99, "mle", None])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_stored_covariance_gives_more_components(count, method):
    grown = getattr(xpca.PCA(2), method)(X).truncate(count)
    assert_same_model(grown, xpca.PCA(count).fit(X))
    reference.assert_contract(grown.partial_fit(2 * X), np.vstack([X, 2 * X]))


@pytest.mark.parametrize(
    ("count", "words"),
    [(3, "no stored covariance"), (0.999, "no stored covariance"), (0, "at least 1")],
)
def test_truncate_refuses_what_it_cannot_give(count, words):
    with pytest.raises(ValueError, match=words):
        xpca.PCA(2, solver="krylov").fit(X).truncate(count)


@pytest.mark.filterwarnings("ignore:.*miss tol")
def test_truncating_to_the_converged_components_clears_the_shortfall():
    steep = reference.with_spectrum(500, 12, np.geomspace(1, 1e-20, 12))
    pca = xpca.PCA(solver="eigh").fit(steep)
    assert not pca.report_.converged
    reference.assert_contract(pca.truncate(2), steep)


@SETTINGS
def test_exports_give_the_scores(settings):
    table = pd.DataFrame(X, columns=list("abcdefgh"))
    pca = xpca.PCA(3, **settings).fit(table)
    scores, (weight, bias), exported = pca.transform(table), pca.to_linear(), pca.to_sklearn()
    assert_allclose(X @ weight.T + bias, scores, atol=1e-12)
    assert_allclose(exported.transform(table), scores, atol=1e-12)
    assert_allclose(exported.inverse_transform(scores), pca.inverse_transform(scores))
    assert_array_equal(exported.get_feature_names_out(), pca.get_feature_names_out())
    with pytest.raises(ValueError, match="feature names"):
        exported.transform(table.iloc[:, ::-1])
    weight[...] = 0
    assert_array_equal(pca.transform(table), scores)


@pytest.mark.parametrize("data", [X[:3], (1e-9 * X).astype(np.float32)], ids=["rank", "tiny"])
def test_exports_whiten_axes_with_little_or_no_variance(data):
    pca = xpca.PCA(3, whiten=True).fit(data)
    assert_allclose(pca.to_sklearn().transform(2 * data), pca.transform(2 * data), atol=1e-4)


@SETTINGS
def test_an_export_runs_in_faiss(settings):
    faiss = pytest.importorskip("faiss")
    data = X.astype(np.float32)
    pca = xpca.PCA(3, **settings).fit(data)
    weight, bias = pca.to_linear()
    transform = faiss.LinearTransform(8, 3, True)
    faiss.copy_array_to_vector(weight.ravel(), transform.A)
    faiss.copy_array_to_vector(bias, transform.b)
    transform.is_trained = True
    assert_allclose(transform.apply(data), pca.transform(data), atol=1e-4)


def in_onnx_runtime(estimator, data):
    skl2onnx, runtime = pytest.importorskip("skl2onnx"), pytest.importorskip("onnxruntime")
    graph = skl2onnx.to_onnx(estimator, data[:1]).SerializeToString()
    session = runtime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    return session.run(None, {"X": data})[0]


@SETTINGS
def test_an_export_runs_in_onnx_runtime(settings):
    data = X.astype(np.float32)
    pca = xpca.PCA(3, **settings).fit(data)
    assert_allclose(in_onnx_runtime(pca.to_sklearn(), data), pca.transform(data), atol=1e-4)


@SETTINGS
def test_loadings_tables(settings):
    pca = xpca.PCA(3, **settings).fit(X)
    assert_allclose(pca.loadings_table("correlation"), np.corrcoef(X.T, pca.transform(X).T)[:8, 8:])
    assert_array_equal(pca.loadings_table(), pca.loadings_)
    assert_array_equal(pca.loadings_table("axis"), pca.components_.T)
    assert_allclose(pca.loadings_table("contribution").sum(), 1)
    with pytest.raises(ValueError, match="kind"):
        pca.loadings_table("weights")


def test_correlations_with_sample_weights_and_a_constant_column():
    weights, data = np.linspace(0.1, 3, len(X)), np.c_[X, np.ones(len(X))]
    pca = xpca.PCA(3, scale=True).fit(data, sample_weight=weights)
    covariance = np.cov(X.T, pca.transform(data).T, aweights=weights)
    expected = covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
    assert_allclose(pca.loadings_table("correlation"), np.r_[expected[:8, 8:], [[0, 0, 0]]])


LOADINGS = np.array(
    [
        [0.7, 0.6, 0.5, 0.4, 0.8, 0.3],
        [0.4, 0.5, -0.3, -0.6, 0.1, -0.2],
        [0.2, -0.1, 0.4, -0.3, -0.4, 0.6],
    ]
).T
# varimax(LOADINGS, normalize)$rotmat in R 4.6.1.
R_ROTATIONS = {
    True: [
        [0.778427480536, -0.461454299816, 0.425570895065],
        [0.609584107637, 0.717531517460, -0.336980321634],
        [-0.149859511752, 0.521735997064, 0.839841458911],
    ],
    False: [
        [0.802802373341, -0.433586808434, 0.409280868000],
        [0.572714752779, 0.751690631459, -0.327045878320],
        [-0.165849815519, 0.496954398440, 0.851780584754],
    ],
}


@pytest.mark.parametrize("normalize", [True, False])
def test_varimax_is_rs(normalize):
    rotated, rotation = xpca.varimax(LOADINGS, normalize=normalize)
    assert_allclose(rotation, R_ROTATIONS[normalize], atol=1e-11)
    assert_allclose(rotated, LOADINGS @ R_ROTATIONS[normalize], atol=1e-11)


def test_varimax_keeps_labels_and_passes_over_features_without_loadings():
    table = pd.DataFrame(np.r_[LOADINGS, [[0, 0, 0]]], list("abcdefg"), ["PC1", "PC2", "PC3"])
    rotated, _ = xpca.varimax(table)
    assert (list(rotated.index), list(rotated)) == (list(table.index), list(table))
    assert_allclose(rotated, table.to_numpy() @ R_ROTATIONS[True], atol=1e-11)


def test_varimax_of_one_component_and_of_bad_input():
    assert_array_equal(xpca.varimax(LOADINGS[:, :1])[0], LOADINGS[:, :1])
    for bad, words in [(LOADINGS[0], "2D"), (LOADINGS * np.nan, "NaN")]:
        with pytest.raises(ValueError, match=words):
            xpca.varimax(bad)


@pytest.mark.parametrize(
    "method",
    [
        *("transform", "inverse_transform", "reconstruct"),
        *("reconstruction_error", "hotelling_t2", "score_samples"),
    ],
)
@pytest.mark.parametrize("missing", ["error", "impute"])
@pytest.mark.filterwarnings("error")
def test_pytorch_keeps_its_gradient(method, missing):
    torch = pytest.importorskip("torch")
    function = getattr(xpca.PCA(3, scale=True, whiten=True, missing=missing).fit(X), method)
    rows = X[:4, :3] if method == "inverse_transform" else X[:4]
    with torch.inference_mode():
        function(torch.tensor(rows))
    tensor = torch.tensor(rows, requires_grad=True)
    assert_allclose(function(tensor).detach(), function(rows))
    assert torch.autograd.gradcheck(function, tensor)


def test_the_gradient_of_what_the_components_leave():
    torch = pytest.importorskip("torch")
    h, pca = torch.tensor(X, dtype=torch.float32, requires_grad=True), xpca.PCA(3)
    assert pca.fit_transform(h).requires_grad
    (h - pca.reconstruct(h)).sum().backward()
    axes = pca.components_.numpy()
    assert_allclose(h.grad, np.ones_like(X) @ (np.eye(8) - axes.T @ axes), atol=1e-5)


@pytest.mark.parametrize("estimator", [xpca.PCA, xpca.KernelPCA])
def test_a_frame_of_scores_needs_no_gradient(estimator):
    tensor = pytest.importorskip("torch").tensor(X, requires_grad=True)
    model = estimator(2).set_output(transform="pandas")
    assert_allclose(model.fit_transform(tensor), model.transform(tensor), atol=1e-9)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("count", [5, 6])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_likelihood_of_data_in_a_subspace(scale, count, dtype):
    rng = np.random.default_rng(0)
    data = (rng.standard_normal((6, 80)) * np.linspace(1, 3, 80) + 5).astype(dtype)
    pca = xpca.PCA(count, scale=scale).fit(data)
    wide, tol = data.astype(np.float64), 1e3 * float(np.finfo(dtype).eps)
    density = scipy.stats.multivariate_normal(wide.mean(0), np.cov(wide.T), allow_singular=True)
    inside = np.r_[wide, 30 * wide[:1] - 29 * wide[1:2]]
    assert_allclose(pca.score_samples(inside.astype(dtype)), density.logpdf(inside), rtol=tol)
    assert pca.score(data) == pytest.approx(density.logpdf(wide).mean(), rel=tol)
    assert pca.score(data + 0.01 * np.eye(6, 80, dtype=dtype)) == -np.inf
    assert_allclose(pca.get_precision(), np.linalg.pinv(np.cov(wide.T), rtol=1e-10), atol=tol / 100)


def test_the_likelihood_of_constant_data_and_of_nan():
    pca = xpca.PCA(1).fit(np.zeros((3, 2)))
    assert pca.score_samples([[0, 0], [0, 1e-9]]).tolist() == [0, -np.inf]
    assert not pca.get_precision().any()
    with pytest.raises(ValueError, match="NaN"):
        pca.score([[0, np.nan]])


def test_an_empty_batch_changes_nothing():
    pca = xpca.PCA(2).partial_fit(X[:0])
    assert not hasattr(pca, "components_")
    pca.partial_fit(X).partial_fit(X[:0], sample_weight=[]).partial_fit(pd.DataFrame(X[:0]))
    reference.assert_contract(pca, X)


def test_all_of_scikit_learns_parameters_are_taken():
    theirs = decomposition.PCA(3, svd_solver="randomized", n_oversamples=2, iterated_power=0)
    reference.assert_contract(xpca.PCA(**theirs.get_params()).fit(X), X)
    theirs = decomposition.KernelPCA(3, kernel="cosine").fit(X)
    assert_allclose(xpca.KernelPCA(**theirs.get_params()).fit(X).eigenvalues_, theirs.eigenvalues_)
    with pytest.raises(ValueError, match="fit_inverse_transform"):
        xpca.KernelPCA(fit_inverse_transform=True).fit(X)


@pytest.mark.parametrize("name", ["PCA", "KernelPCA", "load", "varimax"])
def test_the_docstrings_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(inspect.getmodule(getattr(xpca, name)))
    assert attempted > failed == 0
