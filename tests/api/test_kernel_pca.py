"""Kernel PCA against scikit-learn, and against exact arithmetic where that loses its digits."""

import pickle
from decimal import Decimal, localcontext

import numpy as np
import pytest
import scipy.sparse
from reference import to_numpy
from scipy.spatial.distance import cdist
from sklearn.datasets import make_circles
from sklearn.decomposition import KernelPCA as ScikitKernelPCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import KernelCenterer
from sklearn.utils.estimator_checks import parametrize_with_checks

from xpca import KernelPCA
from xpca._operators import kernels

KERNELS = pytest.mark.parametrize("kernel", ["linear", "rbf", "poly", "cosine"])


def rows(n, d=6, seed=0):
    return np.random.default_rng(seed).standard_normal((n, d)) * np.linspace(1.5, 0.5, d) + 0.3


def assert_close(actual, expected, tol):
    """Column by column, relative to the column's largest entry."""
    error = np.abs(to_numpy(actual) - expected).max(axis=0) / np.abs(expected).max(axis=0)
    assert error.max() <= tol


def assert_matches(model, X, new, tol, put=np.asarray):
    names = ("n_components", "kernel", "gamma", "degree", "coef0")
    twin = ScikitKernelPCA(**{name: getattr(model, name) for name in names}, eigen_solver="dense")
    assert_close(model.fit_transform(put(X)), twin.fit_transform(X.astype(float)), tol)
    assert_close(model.transform(put(new)), twin.transform(new.astype(float)), tol)
    assert_close(model.eigenvectors_, twin.eigenvectors_, tol)
    np.testing.assert_allclose(to_numpy(model.eigenvalues_), twin.eigenvalues_, rtol=tol / 10)


@KERNELS
@pytest.mark.parametrize("solver", ["auto", "dense", "arpack", "gradient"])
def test_matches_scikit_learn(kernel, solver):
    model = KernelPCA(4, kernel=kernel, eigen_solver=solver)
    assert_matches(model, rows(700), rows(300, seed=1), 1e-6)


@KERNELS
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_backend(backend, kernel, dtype):
    X = backend.representable(rows(420).astype(dtype))
    model = KernelPCA(3, kernel=kernel)
    assert_matches(model, X, X[:5], 1e-3 if X.dtype == np.float32 else 1e-6, backend.asarray)
    for result in (model.eigenvalues_, model.eigenvectors_, model.transform(backend.asarray(X))):
        assert backend.holds(result)
        assert to_numpy(result).dtype == X.dtype
    loaded = pickle.loads(pickle.dumps(model))
    assert isinstance(loaded.eigenvalues_, np.ndarray)
    assert_close(model.transform(backend.asarray(X)), loaded.transform(X), 1e-5)


@pytest.mark.parametrize(("degree", "coef0"), [(1, 0), (2, 0), (4, 0.5), (5, 1), (3, 1e4)])
def test_polynomial_settings(degree, coef0):
    model = KernelPCA(3, kernel="poly", degree=degree, coef0=coef0, gamma=0.3)
    assert_matches(model, rows(100), rows(9, seed=1), 1e-8)


@pytest.mark.parametrize(("memory", "tiles"), [(None, "kept"), ("5MB", "made again")])
def test_tiles_are_kept_only_within_the_budget(memory, tiles):
    X = rows(1100, 20)
    model = KernelPCA(3, kernel="rbf", memory=memory)
    assert_matches(model, X, X[:40], 1e-6)
    assert tiles in model.report_.reason


def test_refuses_a_matrix_past_the_budget():
    with pytest.raises(ValueError, match=r"needs .* count of components"):
        KernelPCA(kernel="rbf", memory="1GB").fit(rows(100_000, 2))


def test_a_linear_kernel_needs_no_matrix():
    X = rows(100_000, 3)
    expected = np.linalg.svd(X - X.mean(0), compute_uv=False) ** 2
    np.testing.assert_allclose(KernelPCA(memory="100MB").fit(X).eigenvalues_, expected, rtol=1e-10)


def exact_centred_kernel(X, kernel, gamma):
    with localcontext(prec=120):
        X, gamma = np.vectorize(Decimal)(X.astype(float)), Decimal(gamma)
        products = X @ X.T
        squares = products.diagonal()
        if kernel == "rbf":
            matrix = np.exp(-gamma * (squares[:, None] + squares - 2 * products))
        elif kernel == "cosine":
            matrix = products / np.sqrt(squares[:, None] * squares)
        else:
            matrix = products if kernel == "linear" else (gamma * products + 1) ** 3
        for _ in range(2):
            matrix = (matrix - matrix.sum(axis=0) / len(X)).T
        return matrix.astype(float)


def assert_exact(X, kernel, gamma, tol):
    values, vectors = np.linalg.eigh(exact_centred_kernel(X, kernel, gamma))
    scores = np.abs(vectors[:, :-3:-1]) * np.sqrt(values[:-3:-1])
    for solver in ("eigh", "krylov"):
        model = KernelPCA(2, kernel=kernel, gamma=gamma, eigen_solver=solver).fit(X)
        np.testing.assert_allclose(model.eigenvalues_, values[:-3:-1], rtol=tol)
        assert_close(np.abs(model.transform(X)), scores, 10 * tol)


@KERNELS
@pytest.mark.parametrize(
    ("dtype", "offset", "tol"),
    [("float32", 1e4, 1e-4), ("float64", 30, 1e-8), ("float64", 1.7e9, 1e-7)],
)
def test_large_offsets(kernel, dtype, offset, tol):
    assert_exact((rows(50, 4) + offset).astype(dtype), kernel, 0.25, tol)


@pytest.mark.parametrize(("dtype", "tol"), [("float32", 1e-4), ("float64", 1e-8)])
@pytest.mark.parametrize("apart", [30, 1e3, 1e6])
def test_clusters_far_apart_in_kernel_widths(dtype, tol, apart):
    X = rows(50, 3) + apart * (np.arange(50) < 20)[:, None]
    assert_exact(X.astype(dtype), "rbf", 0.3, tol)


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
@pytest.mark.parametrize(("dtype", "tol"), [("float32", 1e-4), ("float64", 1e-8)])
def test_a_kernel_that_is_nearly_constant(kernel, dtype, tol):
    assert_exact(rows(50, 3).astype(dtype), kernel, 1e-14, tol)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("gamma", [1e-3, 0.05, 0.5, 20])
@pytest.mark.parametrize("max_iter", [2, None])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_report_never_flatters(dtype, gamma, max_iter):
    X = rows(1200, 3).astype(dtype)
    model = KernelPCA(10, kernel="rbf", gamma=gamma, max_iter=max_iter).fit(X)
    # Less 1, which centring removes. Otherwise the reference itself rounds more than is reported.
    matrix = KernelCenterer().fit_transform(np.expm1(-gamma * cdist(X, X, "sqeuclidean")))
    values, vectors = model.eigenvalues_.astype(float), model.eigenvectors_.astype(float)
    tol = 1e-4 if dtype == np.float32 else 1e-8
    floor = (10 * np.finfo(dtype).eps + 1e-12) * values[0] / tol
    true = np.linalg.norm(matrix @ vectors - vectors * values, axis=0) / (values + floor)
    assert (true <= model.report_.residuals).all()
    assert model.report_.converged == (model.report_.residuals.max() <= tol)
    assert model.report_.converged or max_iter


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_kernel_that_rounds_too_much_is_refined(dtype, monkeypatch):
    monkeypatch.setattr(kernels, "_FLOAT32_REACH", (np.inf, np.inf))
    monkeypatch.setattr(kernels, "_FLOAT64_REACH", np.inf)
    X = rows(200, 3) + {"float32": 300, "float64": 1e6}[dtype] * (np.arange(200) < 80)[:, None]
    X = X.astype(dtype)
    model = KernelPCA(3, kernel="rbf", gamma=0.3, eigen_solver="krylov").fit(X)
    matrix = KernelCenterer().fit_transform(np.exp(-0.3 * cdist(X, X, "sqeuclidean")))
    assert "refined" in model.report_.reason
    expected, tol = np.linalg.eigvalsh(matrix)[:-4:-1], 1e-6 if dtype == "float32" else 1e-12
    np.testing.assert_allclose(model.eigenvalues_, expected, rtol=tol)
    assert_close(
        model.transform(X),
        model.eigenvectors_ * np.sqrt(expected),
        1e-3 if dtype == "float32" else 1e-7,
    )


@KERNELS
def test_pytorch_keeps_its_gradient(kernel):
    torch = pytest.importorskip("torch")
    model = KernelPCA(2, kernel=kernel).fit(rows(30))
    assert torch.autograd.gradcheck(model.transform, torch.tensor(rows(2), requires_grad=True))


def test_stopping_short_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        KernelPCA(5, kernel="rbf", eigen_solver="krylov", max_iter=2).fit(rows(600))


@pytest.mark.parametrize(("kernel", "rank"), [("linear", 2), ("poly", 9)])
@pytest.mark.parametrize("n", [40, 900])
def test_components_past_the_rank(kernel, rank, n):
    X = rows(n, 2)
    model = KernelPCA(12, kernel=kernel).fit(X)
    assert np.count_nonzero(model.eigenvalues_) == rank
    assert not model.transform(X)[:, rank:].any()
    np.testing.assert_allclose(model.eigenvectors_.T @ model.eigenvectors_, np.eye(12), atol=1e-12)
    for dropping in (KernelPCA(kernel=kernel), KernelPCA(12, kernel=kernel, remove_zero_eig=True)):
        assert dropping.fit_transform(X).shape == dropping.transform(X).shape == (n, rank)


@KERNELS
@pytest.mark.parametrize(("n", "dtype"), [(5, "float32"), (600, "float64")])
def test_equal_rows(kernel, n, dtype):
    X = np.full((n, 3), 0.1, dtype)
    assert KernelPCA(kernel=kernel).fit_transform(X).shape == (n, 0)
    model = KernelPCA(2, kernel=kernel)
    assert not model.fit_transform(X).any()
    assert not model.eigenvalues_.any()
    assert model.transform(X[:3] + 1).tolist() == [[0, 0]] * 3


@KERNELS
@pytest.mark.parametrize(("dtype", "tol"), [(np.float32, 1e-5), (np.float64, 1e-12)])
def test_scores_agree_in_any_batch(kernel, dtype, tol):
    X, model = rows(600).astype(dtype), KernelPCA(4, kernel=kernel)
    scores = model.fit_transform(X)
    assert_close(model.transform(X), scores, tol)
    assert_close(np.vstack([model.transform(X[:1]), model.transform(X[1:])]), scores, tol)


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_two_rows_repeated_equally_often(kernel):
    for seed in range(5):
        X = np.tile(rows(2, seed=seed), (30, 1))
        expected = ScikitKernelPCA(1, kernel=kernel).fit(X).eigenvalues_
        np.testing.assert_allclose(KernelPCA(1, kernel=kernel).fit(X).eigenvalues_, expected)


def test_the_model_outlives_its_input():
    X = rows(50)
    model = KernelPCA(2, kernel="rbf")
    scores = model.fit_transform(X)
    X[:] = 0
    assert_close(model.transform(rows(50)), scores, 1e-12)


def test_integers_and_rows_of_zeros():
    X = np.random.default_rng(0).integers(256, size=(60, 5)).astype(np.uint8)
    X[3] = 0
    for kernel in ("poly", "cosine"):
        assert_matches(KernelPCA(3, kernel=kernel), X, X[:6], 1e-8)


def test_separates_concentric_circles():
    X, inner = make_circles(2000, factor=0.3, noise=0.05, random_state=0)
    first = KernelPCA(1, kernel="rbf", gamma=4).fit_transform(X)[:, 0]
    assert np.mean((first > 0) == inner) in (0, 1)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"kernel": "sigmoid"}, "kernel must be one of"),
        ({"kernel": "rbf", "gamma": -1}, "gamma"),
        ({"kernel": "poly", "degree": 2.5}, "degree must be a whole"),
        ({"kernel": "poly", "coef0": -1}, "coef0"),
        ({"kernel": "poly", "degree": 5000}, "overflow"),
        ({"n_components": 0.9}, "count of at least 1 or None"),
        ({"eigen_solver": "lobpcg"}, "eigen_solver"),
    ],
)
def test_bad_settings(settings, words):
    with pytest.raises(ValueError, match=words):
        KernelPCA(**settings).fit(rows(20))


def test_bad_data():
    X = rows(20)
    model = KernelPCA(2, kernel="poly").fit(X)
    with pytest.raises(TypeError, match="toarray"):
        model.fit(scipy.sparse.csr_array(X))
    with pytest.raises(ValueError, match="overflow"):
        model.transform(X * 1e200)
    X[4, 2] = np.nan
    for method in (model.fit, model.transform):
        with pytest.raises(ValueError, match=r"NaN, first at row 4, column 2\. [^=]*$"):
            method(X)


def test_frames():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(rows(30, 3), columns=["a", "b", "c"])
    model = KernelPCA(2, kernel="rbf").set_output(transform="pandas").fit(frame)
    assert list(model.feature_names_in_) == ["a", "b", "c"]
    assert list(model.transform(frame)) == ["kernelpca0", "kernelpca1"]
    with pytest.raises(ValueError, match="same order"):
        model.transform(frame[["b", "a", "c"]])
    with pytest.warns(UserWarning, match="taken by position"):
        model.transform(frame.to_numpy())


@parametrize_with_checks([KernelPCA(), KernelPCA(2, kernel="rbf")])
def test_estimator_checks(estimator, check):
    check(estimator)
