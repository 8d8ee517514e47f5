"""Control limits, by the share of new Gaussian rows that they flag."""

import numpy as np
import pytest
import scipy.sparse
from scipy import stats

import xpca
from xpca._fit import limits as _limits
from xpca._fit import quantiles


@pytest.fixture(autouse=True)
def _fewer_refits(monkeypatch):
    """The tests of few scaled rows average over training sets, or compare equal simulations."""
    monkeypatch.setattr(quantiles, "_REFITS", 250)


class Population:
    def __init__(self, variances, seed=0):
        self.rng, d = np.random.default_rng(seed), len(variances)
        rotation = np.linalg.qr(self.rng.standard_normal((d, d)))[0]
        self.mixing = np.sqrt(variances)[:, None] * rotation

    def draw(self, n):
        return self.rng.standard_normal((n, len(self.mixing))) @ self.mixing + 5


def spiked(d, rank=3):
    return np.r_[np.linspace(3, 1, rank) * d, np.ones(d - rank)]


def flagged(pca, limits, rows):
    measures = pca.hotelling_t2(rows), pca.reconstruction_error(rows)
    return np.mean(np.transpose(measures) > limits, axis=0)


@pytest.mark.parametrize("alpha", [0.5, 0.05, 0.002])
@pytest.mark.parametrize(
    "variances",
    [spiked(15), 0.01 ** np.arange(7), np.r_[40, 30, 20, 10, np.full(40, 0.2)]],
    ids=["even", "steep", "one large among small"],
)
def test_many_rows(variances, alpha):
    population = Population(variances)
    pca = xpca.PCA(3).fit(population.draw(50_000))
    shares = flagged(pca, pca.control_limits(alpha), population.draw(150_000))
    np.testing.assert_allclose(shares, alpha, rtol=0.2 if alpha < 0.01 else 0.08)


def test_many_rows_give_the_textbook_limits():
    n, k = 20_000, 3
    pca = xpca.PCA(k).fit(Population(spiked(15)).draw(n))
    t2, error = pca.control_limits(0.01)
    assert t2 == pytest.approx(k * (n**2 - 1) / (n * (n - k)) * stats.f.isf(0.01, k, n - k), 2e-3)
    assert error == pytest.approx(pca.noise_variance_ * stats.chi2.isf(0.01, 12), 3e-3)


@pytest.mark.parametrize(
    ("n", "variances", "k", "scale"),
    [
        (20, spiked(10), 3, False),
        (20, spiked(10), 3, True),
        (25, 0.3 ** np.arange(12), 3, False),
        (50, 1 / np.arange(1, 101), 10, False),
        (30, spiked(300), 3, False),
        (30, spiked(300), 3, True),
        (20, 1 / np.arange(1, 131), 5, True),
    ],
)
def test_few_rows_on_average_over_training_sets(n, variances, k, scale):
    population, shares = Population(variances), []
    for _ in range(50):
        X = population.draw(n)
        pca = xpca.PCA(k, scale=scale).fit(X)
        shares.append(flagged(pca, pca.control_limits(0.1, X), population.draw(400)))
    np.testing.assert_allclose(np.mean(shares, axis=0), 0.1, atol=0.03)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", [12, 30_000])
def test_all_components(dtype, n):
    population, k = Population(spiked(6)), 6
    pca = xpca.PCA().fit(population.draw(n).astype(dtype))
    limits = pca.control_limits(0.05)
    exact = k * (n**2 - 1) / (n * (n - k)) * stats.f.isf(0.05, k, n - k)
    assert limits[0] == pytest.approx(exact, 1e-9)
    assert flagged(pca, limits, population.draw(20_000).astype(dtype))[1] == 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("k", [3, 5])
def test_data_of_exact_rank_flags_only_what_leaves_its_span(dtype, k):
    population = Population([9, 4, 1, 0, 0, 0, 0, 0])
    pca = xpca.PCA(k).fit(population.draw(5000).astype(dtype))
    limits, new = pca.control_limits(), population.draw(20_000).astype(dtype)
    t2, error = flagged(pca, limits, new)
    assert t2 == pytest.approx(0.05, abs=0.01)
    assert error <= 0.06
    assert flagged(pca, limits, new + dtype(0.05) * np.arange(8, dtype=dtype))[1] == 1


def test_columns_of_very_different_spread():
    rng, spreads = np.random.default_rng(0), np.array([1e9, 1e8, 2, 1, 1])
    pca = xpca.PCA(2).fit(rng.standard_normal((20_000, 5)) * spreads)
    shares = flagged(pca, pca.control_limits(), rng.standard_normal((50_000, 5)) * spreads)
    np.testing.assert_allclose(shares, 0.05, atol=0.007)


@pytest.mark.parametrize("shape", [(400, 20), (40, 300)])
@pytest.mark.parametrize("scale", [False, True])
def test_rows_give_what_the_state_gives(backend, shape, scale):
    X = backend.representable(Population(spiked(shape[1])).draw(shape[0]))
    expected = xpca.PCA(3, scale=scale).partial_fit(X).control_limits()
    pca = xpca.PCA(3, scale=scale, solver="krylov").fit(backend.asarray(X))
    assert pca.control_limits(X=backend.asarray(X)) == pytest.approx(expected, 1e-4)


@pytest.mark.parametrize("shape", [(400, 20), (40, 300)])
def test_other_sources(tmp_path, shape):
    X = Population(spiked(shape[1])).draw(shape[0])
    pca = xpca.PCA(3, solver="krylov").fit(X)
    np.save(tmp_path / "X.npy", X)
    chunked = pytest.importorskip("dask.array").from_array(X, 30)
    for given in (tmp_path / "X.npy", scipy.sparse.csr_array(X), chunked):
        assert pca.control_limits(X=given) == pytest.approx(pca.control_limits(X=X), 1e-6)


def test_weights_and_units():
    population = Population(spiked(10))
    X, wild = population.draw(60), 100 * population.draw(500)
    t2, error = xpca.PCA(3).fit(X).control_limits()
    both, weights = np.vstack([X, wild]) * 1e-50, np.repeat([7, 0], [60, 500])
    for solver in ("auto", "krylov"):
        pca = xpca.PCA(3, solver=solver, whiten=True).fit(both, sample_weight=weights)
        limits = pca.control_limits(0.05, both, sample_weight=weights)
        np.testing.assert_allclose(limits, (t2, error * 1e-100), rtol=1e-6)


@pytest.mark.parametrize("solver", ["auto", "krylov"])
def test_rows_with_gaps(solver):
    population = Population(spiked(30))
    X, new = population.draw(4000), population.draw(20_000)
    for rows in (X, new):
        rows[population.rng.random(rows.shape) < 0.1] = np.nan
    pca = xpca.PCA(3, missing="impute", solver=solver).fit(X)
    np.testing.assert_allclose(flagged(pca, pca.control_limits(0.05, X), new), 0.05, atol=0.015)


def test_held_out_rows_stand_in_for_a_spectrum_too_large(monkeypatch):
    monkeypatch.setattr(_limits, "_LARGEST_SPECTRUM", 100)
    population = Population(spiked(300))
    X = population.draw(6000)
    pca = xpca.PCA(8, solver="krylov", tol=1e-3).fit(X)
    shares = flagged(pca, pca.control_limits(0.05, X), population.draw(10_000))
    np.testing.assert_allclose(shares, 0.05, atol=0.02)


def test_limits_grow_as_alpha_falls():
    pca = xpca.PCA(2).fit(Population(spiked(8)).draw(30))
    limits = [pca.control_limits(alpha) for alpha in (0.999, 0.9, 0.5, 0.05, 1e-3, 1e-6, 1e-12)]
    assert (np.diff(limits, axis=0, prepend=0) > 0).all()


def test_equal_rows():
    assert xpca.PCA(1).fit(np.zeros((5, 3))).control_limits() == (0, 0)


def test_refusals():
    population = Population(spiked(20))
    X = population.draw(100)
    pca = xpca.PCA(3, solver="krylov").fit(X)
    with pytest.raises(ValueError, match="training data"):
        pca.control_limits()
    for other in (X[:50], population.draw(100)):
        with pytest.raises(ValueError, match="isn't the data"):
            pca.control_limits(X=other)
    for alpha in (0, 1, -0.1, np.nan, "5%"):
        with pytest.raises(ValueError, match="alpha"):
            pca.control_limits(alpha, X)
    with pytest.raises(ValueError, match="fewer components"):
        xpca.PCA().fit(X[:10]).control_limits(X=X[:10])
