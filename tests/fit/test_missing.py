"""missing="impute" against the textbook loop, which keeps a filled copy and takes its SVD."""

import numpy as np
import pytest
import scipy.sparse
from reference import to_numpy
from sklearn.exceptions import ConvergenceWarning

import xpca


def with_gaps(n=300, d=12, rank=3, noise=0.3, share=0.1, seed=0):
    rng = np.random.default_rng(seed)
    axes = rng.standard_normal((rank, d)) * np.linspace(2, 1, rank)[:, None]
    truth = rng.standard_normal((n, rank)) @ axes + noise * rng.standard_normal((n, d))
    truth += rng.standard_normal(d)
    return np.where(rng.random((n, d)) < share, np.nan, truth), truth


class Textbook:
    def __init__(self, X, k, scale=False, weights=None):
        X = X.astype(float)
        gaps, n = np.isnan(X), len(X)
        shares = np.full(n, 1 / n) if weights is None else weights / weights.sum()
        self.filled = np.where(gaps, np.nanmean(X, axis=0), X)
        for _ in range(5000):
            self.mean = shares @ self.filled
            centred = self.filled - self.mean
            spread = np.sqrt(shares @ centred**2) if scale else 1
            centred /= spread
            _, singular, axes = np.linalg.svd(centred * np.sqrt(shares)[:, None], False)
            variances = singular**2 / (1 - shares @ shares)
            self.variances, self.axes = variances[:k], axes[:k]
            self.scores = centred @ self.axes.T
            shrunken = self.scores * (1 - variances[k:].mean() / self.variances)
            last = self.filled
            self.filled = np.where(gaps, shrunken @ self.axes * spread + self.mean, X)
            if np.abs((self.filled - last) / spread).max() < 1e-12:
                return
        raise AssertionError("The reference didn't converge.")

    def check(self, pca, scores, tol=1e-7):
        np.testing.assert_allclose(to_numpy(pca.explained_variance_), self.variances, rtol=tol)
        signs = np.sign(np.sum(to_numpy(pca.components_) * self.axes, axis=1))
        size = np.abs(self.scores).max()
        np.testing.assert_allclose(to_numpy(pca.components_).T * signs, self.axes.T, atol=10 * tol)
        np.testing.assert_allclose(to_numpy(scores) * signs, self.scores, atol=10 * tol * size)


def impute(k=3, **settings):
    return xpca.PCA(k, missing="impute", **settings)


@pytest.fixture(scope="module")
def X():
    return with_gaps()[0]


@pytest.fixture(scope="module")
def textbook(X):
    return Textbook(X, 3)


def test_every_solver(solver, X, textbook):
    given, pca = X.copy(), impute(solver=solver)
    textbook.check(pca, pca.fit_transform(given))
    np.testing.assert_allclose(pca.mean_, textbook.mean, atol=1e-7)
    np.testing.assert_array_equal(given, X)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_backend(backend, dtype, X, textbook):
    X, pca = backend.representable(X.astype(dtype)), impute()
    scores = pca.fit_transform(backend.asarray(X))
    assert backend.holds(scores)
    assert to_numpy(scores).dtype == X.dtype
    textbook.check(pca, scores, 1e-4 if X.dtype == np.float32 else 1e-7)


def test_files(tmp_path, X, textbook):
    for number, part in enumerate(np.array_split(X, 3)):
        np.save(tmp_path / f"{number}.npy", part)
    lines = (",".join("" if np.isnan(x) else repr(float(x)) for x in row) for row in X)
    (tmp_path / "all.csv").write_text(",".join("abcdefghijkl") + "\n" + "\n".join(lines))
    for path in ("*.npy", "all.csv"):
        pca = impute()
        textbook.check(pca, pca.fit_transform(str(tmp_path / path)))
    pca.save(tmp_path / "model.npz")
    textbook.check(pca, xpca.load(tmp_path / "model.npz").transform(tmp_path / "all.csv"))


def test_dask(X, textbook):
    chunked, pca = pytest.importorskip("dask.array").from_array(X, (70, 5)), impute()
    textbook.check(pca, pca.fit_transform(chunked).compute())


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_scale_and_weights(scale, weighted, X):
    X = X * (np.logspace(-3, 3, 12) if scale else 1)
    weights = np.random.default_rng(1).integers(4, size=len(X)) * 1e6 if weighted else None
    pca = impute(scale=scale)
    Textbook(X, 3, scale, weights).check(pca, pca.fit_transform(X, sample_weight=weights))


@pytest.mark.parametrize(
    ("shape", "k"),
    [
        ({"n": 30, "d": 400}, 3),
        ({"share": 0.4, "noise": 1}, 3),
        ({"n": 150, "d": 20}, 5),
        ({"n": 150, "d": 60, "rank": 26, "noise": 1}, 26),
    ],
    ids=["wide", "many gaps", "noise components", "many components"],
)
def test_harder_shapes(shape, k):
    X, pca = with_gaps(**shape)[0], impute(k)
    Textbook(X, k).check(pca, pca.fit_transform(X), 1e-6)


@pytest.mark.parametrize(
    ("dtype", "offset", "tol"), [("float32", 1e4, 1e-4), ("float64", 1.7e9, 1e-7)]
)
def test_large_offsets(dtype, offset, tol, X):
    far = (X + offset).astype(dtype)
    pca, textbook = impute(), Textbook(far.astype(float) - offset, 3)
    textbook.check(pca, pca.fit_transform(far), tol)


@pytest.mark.parametrize(
    ("dtype", "unit"),
    [("float32", 1e-15), ("float32", 1e15), ("float64", 1e-100), ("float64", 1e100)],
)
def test_any_unit(dtype, unit, X, textbook):
    pca = impute().fit((X * unit).astype(dtype))
    np.testing.assert_allclose(pca.explained_variance_ / unit**2, textbook.variances, rtol=1e-4)


def test_fills_come_near_the_noise():
    X, truth = with_gaps(3000, 60, 5, noise=0.1)
    errors = (impute(5).fit(X).reconstruct(X) - truth)[np.isnan(X)]
    assert np.sqrt(np.mean(errors**2)) < 0.11


def test_data_without_noise_is_recovered():
    X, truth = with_gaps(noise=0, d=20)
    np.testing.assert_allclose(impute().fit(X).reconstruct(X), truth, atol=1e-5)


def test_rows_with_few_values_or_none():
    X = with_gaps(noise=1)[0]
    X[0], X[1, 1:] = np.nan, np.nan
    pca = impute()
    scores = pca.fit_transform(X)
    Textbook(X, 3).check(pca, scores)
    np.testing.assert_allclose(scores[0], 0, atol=1e-14)
    np.testing.assert_allclose(pca.transform(X[1:2]), scores[1:2], atol=1e-13)


@pytest.mark.parametrize("value", [0, 0.1])
def test_a_constant_column_stays_constant(value, X):
    X = X.copy()
    X[:, 4] = X[:, 4] * 0 + value
    pca = impute(scale=True).fit(X)
    assert (pca.scale_[4], pca.mean_[4]) == (1, value)
    constant = impute(2).fit(X * 0 + value)
    assert not constant.explained_variance_.any()
    assert (constant.reconstruct(X * 0 + value) == value).all()


def test_all_components_fill_by_regression():
    X, truth = with_gaps(d=4, rank=1, noise=0.2, share=0.05)
    errors = (impute(4).fit(X).reconstruct(X) - truth)[np.isnan(X)]
    assert np.std(errors) < 0.4


def test_without_gaps_it_is_the_plain_fit(X):
    truth = with_gaps()[1]
    pca = impute().fit(truth)
    np.testing.assert_array_equal(pca.components_, xpca.PCA(3).fit(truth).components_)
    assert np.isfinite(pca.transform(X)).all()


@pytest.mark.parametrize("settings", [{}, {"tol": 1e-3}, {"max_iter": 1}, {"max_iter": 3}])
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_residuals_hold_for_the_data_as_the_model_completes_it(settings, scale):
    X = with_gaps(share=0.25)[0]
    pca = impute(scale=scale, **settings).fit(X)
    axes, variances, spread = pca.components_, pca.explained_variance_, pca.scale_ if scale else 1
    shrunken = pca.transform(X) * (1 - pca.noise_variance_ / variances)
    filled = np.where(np.isnan(X), shrunken @ axes * spread + pca.mean_, X)
    covariance = np.cov((filled / (filled.std(axis=0) if scale else 1)).T)
    true = np.linalg.norm(covariance @ axes.T - axes.T * variances, axis=0) / variances
    report = pca.report_
    assert (true <= report.residuals).all()
    assert report.converged == ("max_iter" not in settings)
    assert report.passes == 1 + len(report.history) == 1 + pca.n_iter_


def test_stopping_short_warns(X):
    with pytest.warns(ConvergenceWarning, match="after 2 rounds"):
        impute(max_iter=2).fit(X)


def test_an_empty_column_is_named(X):
    X = X.copy()
    X[5:, 7] = np.nan
    with pytest.raises(ValueError, match="column 7,"):
        impute().fit(X, sample_weight=np.arange(len(X)) >= 5)
    X[:, 7] = np.nan
    frame = pytest.importorskip("pandas").DataFrame(X, columns=list("abcdefghijkl"))
    with pytest.raises(ValueError, match="'h'"):
        impute().fit(frame)


def test_infinity_stays_an_error(X):
    pca, X = impute().fit(X), X.copy()
    X[9, :2] = np.nan, -np.inf
    for method in (pca.fit, pca.transform):
        with pytest.raises(ValueError, match="infinity, first at row 9, column 1"):
            method(X)


def test_refusals(X):
    with pytest.raises(ValueError, match="dense"):
        impute().fit(scipy.sparse.csr_array(X))
    for count in (None, 0.9, "mle"):
        with pytest.raises(ValueError, match="count of components"):
            impute(count).fit(X)
    with pytest.raises(ValueError, match="too many"):
        impute(10**9).fit(X)
    with pytest.raises(ValueError, match="weights are zero"):
        impute().fit(X, sample_weight=np.zeros(len(X)))
    with pytest.raises(ValueError, match="missing='impute'"):
        xpca.PCA(3).fit(X)
