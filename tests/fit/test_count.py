"""The rules that choose a count, against scikit-learn and the published constants."""

import numpy as np
import pytest
from scipy.integrate import quad
from sklearn.decomposition import PCA as ScikitPCA

from xpca._fit.count import _marchenko_pastur_median, gavish_donoho, minka

RULES = pytest.mark.parametrize("rule", [minka, gavish_donoho])


def spectrum_of(X):
    return np.linalg.svd(X - X.mean(0), compute_uv=False) ** 2 / (len(X) - 1)


def noisy_low_rank(n, d, rank, seed=0, strength=1.0):
    rng = np.random.default_rng(seed)
    signal = rng.standard_normal((n, rank)) @ rng.standard_normal((rank, d))
    return strength * signal + rng.standard_normal((n, d))


@pytest.mark.parametrize("seed", range(20))
def test_minka_matches_scikit_learn_where_the_choice_is_close(seed):
    rng = np.random.default_rng(seed)
    n, d = rng.integers(40, 300), rng.integers(3, 25)
    X = rng.standard_normal((n, d)) * np.sqrt(1 + 6 * 0.7 ** np.arange(d))
    assert minka(spectrum_of(X), n, d) == ScikitPCA("mle").fit(X).n_components_


@RULES
@pytest.mark.parametrize("shape", [(500, 40), (60, 60), (61, 60), (40, 2000)])
@pytest.mark.parametrize("unit", [1e-100, 1, 1e100])
def test_finds_the_rank_in_any_shape_and_unit(rule, shape, unit):
    assert rule(spectrum_of(noisy_low_rank(*shape, rank=5) * unit), *shape) == 5


@RULES
@pytest.mark.parametrize(
    ("spectrum", "count"),
    [
        ([1] * 30, 1),
        (1 - 1e-9 * np.arange(30), 1),
        ([9, 9, 9] + [1] * 20, 3),
        ([9, 4, 1, 0, 0, 0, 0, 0], 3),
        ([0, 0, 0], 1),
        ([2], 1),
    ],
)
def test_ties_and_zeros(rule, spectrum, count):
    assert rule(np.array(spectrum, float), 500, len(spectrum)) == count


@RULES
def test_two_rows(rule):
    assert rule(np.array([3.0, 0.0]), 2, 10) == 1


@pytest.mark.parametrize("aspect", [1e-6, 0.01, 0.3, 0.9, 1])
def test_median_halves_the_marchenko_pastur_law(aspect):
    low, high = (1 - aspect**0.5) ** 2, (1 + aspect**0.5) ** 2

    def density(x):
        return np.sqrt((high - x) * (x - low)) / (2 * np.pi * aspect * x)

    assert quad(density, low, _marchenko_pastur_median(aspect))[0] == pytest.approx(0.5, abs=1e-6)


def test_threshold_of_a_square_matrix_is_the_published_multiple_of_the_median():
    singular = np.array([10, 2.859, 2.857] + [1.0] * 97)
    assert gavish_donoho(singular**2, 101, 100) == 2
