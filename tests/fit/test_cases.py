"""Inputs that break other PCA libraries, on every solver and one source of each kind."""

import warnings
from itertools import product

import containers
import numpy as np
import pytest
import reference
import scipy.sparse
from allocations import peak_bytes
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning

import xpca


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=containers.ONE_OF_EACH)
def fit(request, solver, tmp_path_factory):
    """Fits values from one kind of source, asserts the contract, and gives estimator and scores."""

    def fit(values, n_components=None, **options):
        data = containers.contain(values, request.param, tmp_path_factory.mktemp("case"))
        pca = xpca.PCA(n_components, solver=solver, **options)
        scores = pca.fit_transform(data)
        expected = reference.assert_contract(pca, values, scores=False)
        reference.assert_scores(pca, scores, expected)
        reference.assert_scores(pca, pca.transform(data), expected)
        return pca, np.asarray(scores)

    return fit


@pytest.mark.parametrize(("dtype", "offset"), [("float32", 1e4), ("float64", 1.7e9)])
def test_a_large_offset_changes_nothing(fit, rng, dtype, offset):
    shifted = (rng.standard_normal((5000, 3)) * [3, 2, 1] + offset).astype(dtype)
    pca, scores = fit(shifted)
    assert_allclose(pca.explained_variance_, [9, 4, 1], rtol=0.06)
    assert_allclose(scores, fit(shifted - offset)[1], atol=1e-2)


def test_scores_are_centred(fit):
    _, scores = fit(np.array([[10.0, 10], [11, 11], [12, 12]]), 1)
    assert_allclose(scores[:, 0], [-np.sqrt(2), 0, np.sqrt(2)], atol=1e-12)


def test_a_flat_spectrum_gives_the_true_axes(fit, rng):
    values = rng.standard_normal((600, 200))
    assert_allclose(
        fit(values, 5)[0].components_, reference.Reference(values).components[:5], atol=1e-5
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_variance_hidden_in_the_last_rows_comes_first(fit, rng, dtype):
    values = np.zeros((4000, 60), dtype)
    values[:-40, :57] = rng.standard_normal((3960, 57)) * np.linspace(3, 1, 57)
    values[-40:, 57:] = 30 * rng.standard_normal((40, 1))
    assert_allclose(fit(values, 1)[0].components_[0, 57:], np.sqrt(1 / 3), rtol=1e-3)


@pytest.mark.parametrize("unit", [1e-15, 1e15])
@pytest.mark.parametrize("shape", [(300, 40), (40, 300)])
def test_the_unit_changes_nothing(fit, unit, shape):
    values = reference.decaying(*shape)
    pca, _ = fit((values * unit).astype(np.float32), 4)
    assert_allclose(pca.components_, reference.Reference(values).components[:4], atol=1e-3)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("container", containers.ONE_OF_EACH)
def test_whitening_past_the_rank_gives_zeros(solver, container, dtype, tmp_path):
    values = reference.with_spectrum(500, 8, [9, 4, 1], dtype=dtype)
    data = containers.contain(values, container, tmp_path)
    with warnings.catch_warnings():
        if solver not in ("auto", "svd"):
            # A covariance can't tell these zeros from small variances, and may say so.
            warnings.simplefilter("ignore", ConvergenceWarning)
        scores = np.asarray(xpca.PCA(solver=solver, whiten=True).fit_transform(data))
    assert_allclose(scores[:, :3].var(axis=0, ddof=1), 1, rtol=1e-4)
    assert_array_equal(scores[:, 3:], 0)


@pytest.mark.parametrize(
    ("solver", "n_components"),
    [
        *product(["auto", "eigh", "svd"], [None, 2, 0.9, "mle", "threshold"]),
        *product(["krylov", "gradient"], [None, 2, 0.9]),
    ],
)
def test_equal_rows_have_no_variance(fit, n_components):
    pca, scores = fit(np.tile([0.1, -7.3, 1e9], (7, 1)), n_components, whiten=True, scale=True)
    for zeros in (pca.explained_variance_, pca.explained_variance_ratio_, scores):
        assert_array_equal(zeros, 0)


def test_a_constant_column_is_left_unscaled(fit, rng):
    values = rng.standard_normal((99, 4)).astype(np.float32)
    values[:, 1] = 0.1
    pca, _ = fit(values, scale=True)
    assert pca.scale_[1] == 1
    assert pca.explained_variance_[3] == 0
    assert pca.explained_variance_ratio_.sum() == pytest.approx(1)


@pytest.mark.parametrize("solver", ["auto", "eigh", "svd"])
def test_a_count_never_splits_tied_variances(fit):
    values = np.tile(np.vstack([np.eye(6), -np.eye(6)]), (20, 1)) * [2, 2, 1, 1, 1, 1]
    assert fit(values, "mle")[0].n_components_ == 2


@pytest.mark.parametrize("container", containers.ONE_OF_EACH)
def test_one_row_is_transformed_but_not_fitted(solver, container, tmp_path_factory):
    values = reference.decaying(30, 5)
    whole, row = (
        containers.contain(rows, container, tmp_path_factory.mktemp("rows"))
        for rows in (values, values[7:8])
    )
    pca = xpca.PCA(2, solver=solver).fit(whole)
    assert_allclose(pca.transform(row), np.asarray(pca.transform(whole))[7:8], atol=1e-13)
    with pytest.raises(ValueError, match=r"two|2"):
        xpca.PCA(1, solver=solver).fit(row)


@pytest.mark.parametrize("rows", [1, 3])
def test_batches_of_fewer_rows_than_components(solver, rows):
    values = reference.decaying(30, 8)
    pca = xpca.PCA(5, solver=solver)
    for start in range(0, 30, rows):
        pca.partial_fit(values[start : start + rows])
    reference.assert_contract(pca, values)


@pytest.mark.parametrize(
    ("dtype", "low", "high"), [("uint8", 0, 256), ("int32", 2**31 - 999, 2**31), ("bool", 0, 2)]
)
def test_integers_do_not_overflow(fit, rng, dtype, low, high):
    pca, scores = fit(rng.integers(low, high, (700, 6)).astype(dtype), 3)
    assert pca.components_.dtype == scores.dtype == np.float64


def test_the_digits_need_29_components_for_95_percent(fit):
    assert fit(load_digits().data, 0.95)[0].n_components_ == 29


def test_two_correlated_columns(fit, rng):
    x = rng.uniform(0, 100, 100)
    values = np.column_stack([x, 0.75 * x + 3 + rng.normal(0, 10, 100)])
    assert_allclose(fit(values, 1)[0].components_[0], [0.78, 0.63], atol=0.03)


@pytest.fixture(scope="module")
def tall():
    rng = np.random.default_rng(0)
    values = rng.standard_normal((200_000, 48), np.float32) / np.arange(1, 49, dtype=np.float32) + 5
    return values, reference.Reference(values)


@pytest.mark.parametrize("layout", containers.ARRAYS)
def test_no_layout_is_copied_whole(solver, layout, tall, tmp_path):
    values, expected = tall
    view = containers.contain(values, layout, tmp_path)
    pca = xpca.PCA(2, solver=solver)
    assert peak_bytes(lambda: pca.fit(view).transform(view)) < values.nbytes / 2
    assert_allclose(pca.explained_variance_, expected.variances[:2], rtol=1e-4)
    assert_allclose(pca.components_, expected.components[:2], atol=2e-4)


@pytest.fixture(scope="module")
def wide():
    values = reference.decaying(103, 207_400, dtype="float32", offset=0.01)
    centred = values - values.mean(axis=0, dtype=np.float64)
    return values, np.linalg.eigvalsh(centred @ centred.T)[::-1] / 102


def test_very_wide_data_needs_memory_near_its_own_size(solver, wide):
    values, variances = wide
    pca = xpca.PCA(3, solver=solver)
    assert peak_bytes(lambda: pca.fit(values)) < 2 * values.nbytes
    assert_allclose(pca.explained_variance_, variances[:3], rtol=1e-4)


def test_sparse_counts_are_centred(fit, rng):
    fit(rng.poisson(rng.uniform(0.01, 0.5, 80), (500, 80)), 6)


def test_sparse_counts_are_not_densified(solver, rng):
    rows, columns = np.repeat(np.arange(100_000), 4), rng.zipf(1.5, 400_000) % 200
    counts = scipy.sparse.csr_array((np.ones(400_000), (rows, columns)))
    pca = xpca.PCA(3, solver=solver)
    assert peak_bytes(lambda: pca.fit(counts).transform(counts)) < np.prod(counts.shape) * 8 / 4
    mean = counts.mean(axis=0)
    covariance = ((counts.T @ counts).toarray() - 100_000 * np.outer(mean, mean)) / 99_999
    assert_allclose(pca.explained_variance_, np.linalg.eigvalsh(covariance)[:-4:-1], rtol=1e-8)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_last_axis_of_wide_data_needs_no_stronger_route(rng, dtype):
    values = (rng.standard_normal((40, 30_000)) + 3).astype(dtype)
    pca = xpca.PCA().fit(values)
    reference.assert_contract(pca, values)
    assert (pca.report_.solver, pca.report_.passes) == ("eigh", 3)


def test_a_long_ascent_keeps_its_basis_orthonormal(rng):
    values = rng.standard_normal((3000, 160), np.float32)
    reference.assert_contract(xpca.PCA(20, solver="gradient").fit(values), values)


@pytest.mark.parametrize("size", [3e3, 3e4])
@pytest.mark.parametrize(("shape", "hit"), [((5003, 130), 130), ((5003, 50), 2), ((100_000, 8), 8)])
def test_an_outlier_does_not_swamp_the_rows_after_it(solver, rng, shape, hit, size):
    values = rng.standard_normal(shape) + 5
    values[:, :2] += np.outer(rng.standard_normal(len(values)), [2, -2])
    values[4502, :hit] += size
    values = values.astype(np.float32)
    reference.assert_contract(xpca.PCA(2, solver=solver).fit(values), values)


def test_a_large_column_of_wide_data_does_not_swamp_the_others(solver, rng):
    values = reference.decaying(300, 1000) * 10
    values[:, 900] += rng.choice([-1e4, 1e4], 300)
    values = values.astype(np.float32)
    reference.assert_contract(xpca.PCA(2, solver=solver).fit(values), values)


@pytest.mark.parametrize("unit", [1e-25, 1e21])
def test_units_whose_squares_leave_float32(solver, backend, unit):
    plain = reference.decaying(20, 300)
    values = (plain * unit).astype(np.float32)
    pca = xpca.PCA(2, solver=solver, scale=True).fit(backend.asarray(values))
    expected = reference.Reference(values, scale=True).variances[:2]
    assert_allclose(reference.to_numpy(pca.explained_variance_), expected, rtol=1e-4)
    likelihood = xpca.PCA(2, solver=solver).fit(values).score(values)
    assert likelihood + 300 * np.log(unit) == pytest.approx(
        decomposition.PCA(2, svd_solver="full").fit(plain).score(plain), abs=0.05
    )


@pytest.mark.parametrize("kind", ["normal", "rare ones", "long tails", "trend"])
def test_everyday_columns_take_one_pass(rng, kind):
    values = rng.standard_normal((100_000, 60)) / np.sqrt(np.arange(1, 61))
    if kind == "rare ones":
        values[:, 30:] = rng.random((len(values), 30)) < np.geomspace(1e-4, 0.1, 30)
    elif kind == "long tails":
        values = np.exp(values)
    elif kind == "trend":
        values[:, 0] = np.linspace(0, 4, len(values))
    assert xpca.PCA(5).fit(values.astype(np.float32)).report_.passes == 1


def test_variance_that_the_warm_start_never_sees_comes_first(solver, rng):
    values = np.zeros((24_000, 700), np.float32)
    values[:, :697] = rng.standard_normal((24_000, 697), np.float32) / np.sqrt(np.arange(1, 698))
    values[[-3, -1], 697:] = [[70], [-70]]
    values[[-3, -1], :697] = 0
    pca = xpca.PCA(1, solver=solver).fit(values)
    assert_allclose(pca.explained_variance_, 6 * 70**2 / 23_999, rtol=1e-4)


@pytest.mark.parametrize("option", ["scale", "whiten"])
def test_a_spread_whose_inverse_overflows_float32(rng, option):
    values = (rng.standard_normal((20, 2)) * 1e-33).astype("float32")
    weights = np.where(np.arange(20) == 6, 1e13, 1)
    pca = xpca.PCA(1, **{option: True}).fit(values, sample_weight=weights)
    assert pca.transform(values).dtype == "float32"
    reference.assert_contract(pca, values, weights=weights, scores=True)


def test_a_miss_from_capping_the_shares_at_one_is_refined(rng):
    values = (rng.standard_normal((35, 1)) + 1e-3 * rng.standard_normal((35, 2))).astype("float32")
    for seed in range(100):
        pca = xpca.PCA(1, precision="mixed", scale=True, random_state=seed).fit(values)
        reference.assert_contract(pca, values)


def test_integers_in_a_library_without_float64(rng):
    jnp = pytest.importorskip("jax.numpy")
    values = rng.integers(0, 256, (20, 2), "uint8")
    reference.assert_contract(xpca.PCA(1).fit(jnp.asarray(values)), values)
