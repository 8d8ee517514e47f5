"""Inputs whose rounding errors add up or look worse than they are, on every backend."""

import numpy as np
import pytest
import reference
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.datasets import load_sample_image
from sklearn.exceptions import ConvergenceWarning

import xpca
from xpca._backend import CPU, backend_of


@pytest.fixture(params=["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def put(request):
    return np.asarray if request.param == "numpy" else request.getfixturevalue("cupy").asarray


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def needs_low_precision(array):
    if backend_of(array).low_precision is None:
        pytest.skip("This CPU has no 16-bit product")


@pytest.mark.parametrize("precision", ["auto", "full"])
def test_a_dark_photograph(put, precision):
    image = np.tile(load_sample_image("flower.jpg"), (2, 2, 1))
    image[len(image) * 15 // 100 :] = 0
    pixels = image.reshape(-1, 3).astype(np.float32) / 255
    reference.assert_contract(xpca.PCA(precision=precision).fit(put(pixels)), pixels, scores=False)


@pytest.mark.parametrize(("n_rows", "width"), [(1_500_000, 4), (120_000, 40)])
@pytest.mark.parametrize("options", [{}, {"precision": "full"}, {"solver": "krylov"}])
def test_a_long_run_of_zeros(put, rng, n_rows, width, options):
    values = (rng.normal(np.linspace(2, 6, width), 0.6, (n_rows, width))).astype(np.float32)
    values[n_rows // 2 : n_rows // 2 + n_rows // 6] = 0
    reference.assert_contract(xpca.PCA(2, **options).fit(put(values)), values, scores=False)


def test_one_row_that_outweighs_all_others(put, rng):
    values, weights = reference.decaying(2000, 600, dtype="float32"), np.ones(2000)
    values += rng.standard_normal(600).astype(np.float32)
    weights[700] = 1e13
    pca = xpca.PCA(5).fit(put(values), sample_weight=weights)
    reference.assert_contract(pca, values, weights=weights, scores=False)


@pytest.mark.parametrize("shape", [(8000, 50), (20, 8000)])
def test_an_outlying_first_row(put, rng, solver, shape):
    values = rng.standard_normal(shape, np.float32)
    values[0] *= 3e4
    reference.assert_contract(xpca.PCA(1, solver=solver).fit(put(values)), values, scores=False)


def test_an_outlying_first_row_of_sparse_data(rng):
    values = rng.normal(5, 1, (3000, 6))
    values[0] *= 30
    pca = xpca.PCA(2, solver="krylov").fit(scipy.sparse.csr_array(values))
    reference.assert_contract(pca, values)


@pytest.mark.parametrize("precision", ["full", "mixed"])
@pytest.mark.parametrize("kind", ["dead column", "massive activations", "zeros and ones"])
def test_model_outputs_take_one_pass(put, rng, precision, kind):
    values = reference.decaying(30_000, 96, dtype="float32")
    if kind == "dead column":
        values[:, 5] *= 1e-33
    elif kind == "massive activations":
        values[::128, 7] += 300
    else:
        values = (values > 0.6).astype(np.float32)
    pca = xpca.PCA(8, precision=precision).fit(put(values))
    reference.assert_contract(pca, values, scores=False)
    assert pca.report_.passes == 1
    assert pca.report_.precision != "float64"


def test_a_miss_is_refined_and_more_rows_can_follow(put):
    values = reference.decaying(700, 400, dtype="float32")
    needs_low_precision(put(values))
    pca = xpca.PCA(40, solver="eigh", precision="mixed").fit(put(values[:695]))
    assert pca.report_.reason.endswith("then refined in float32")
    assert (pca.report_.passes, pca.report_.precision[-2:]) == (2, "16")
    reference.assert_contract(pca, values[:695], scores=False)
    reference.assert_contract(pca.partial_fit(put(values[695:])), values, scores=False)


@pytest.mark.parametrize("shape", [(9000, 500), (500, 9000)])
def test_float64_data_is_refined_from_a_low_precision_pass(shape):
    values = reference.decaying(*shape)
    needs_low_precision(values)
    pca = xpca.PCA(0.35, precision="mixed").fit(values)
    assert pca.report_.precision == "int16"
    assert pca.report_.reason.endswith("then refined in float64")
    reference.assert_contract(pca, values)


@pytest.mark.parametrize("shape", [(3000, 300), (300, 3000)])
def test_bytes_are_multiplied_exactly(rng, shape):
    pixels = rng.integers(0, 256, shape, np.uint8)
    needs_low_precision(pixels)
    pca = xpca.PCA(5, solver="eigh", precision="mixed").fit(pixels)
    assert (pca.report_.precision, pca.report_.reason) == ("int16", "solver='eigh' was asked for")
    reference.assert_contract(pca, pixels)


def test_equal_batches_do_not_hide_their_equal_errors():
    batch = reference.decaying(40_000, 24, dtype="float32")
    needs_low_precision(batch)
    pca = xpca.PCA(4, precision="mixed")
    for _ in range(60):
        pca.partial_fit(batch)
    assert pca.report_.precision == "int16"
    expected = reference.Reference(batch)
    variances = pca.explained_variance_ * (60 * 40_000 - 1) / 60 / 39_999
    residuals = expected.residual_norms(pca.components_, variances) / variances
    assert np.all(residuals <= pca.report_.residuals * (1 + 0.012 / variances))
    assert pca.report_.converged


@pytest.mark.parametrize(("solver", "method"), [("eigh", "add_scatter"), ("krylov", "times")])
def test_a_product_that_is_wrong_is_caught(monkeypatch, solver, method):
    right = getattr(type(CPU), method)

    def wrong(self, *operands):
        result = right(self, *operands)
        # The probes have 8 columns, and stay right.
        is_large = result.dtype == np.float32 and result.shape[1] > 8
        return result * np.float32(1.001) if is_large else result

    monkeypatch.setattr(type(CPU), method, wrong)
    values = reference.decaying(4000, 128, dtype="float32")
    pca = xpca.PCA(4, solver=solver, precision="full").fit(values)
    monkeypatch.undo()
    assert "float64" in pca.report_.reason
    reference.assert_contract(pca, values)


def test_a_mask_as_weights_gives_the_fit_of_its_rows(rng):
    values, mask = reference.decaying(1000, 300), rng.permutation(1000) < 250
    masked, chosen = xpca.PCA().fit(values, sample_weight=mask), xpca.PCA().fit(values[mask])
    assert masked.n_samples_ == masked.n_components_ == 250
    assert_allclose(masked.singular_values_, chosen.singular_values_, rtol=1e-8)


@pytest.mark.parametrize("solver", ["auto", "eigh", "krylov"])
@pytest.mark.filterwarnings("error")
def test_the_axis_past_the_rank_of_wide_data_is_no_miss(rng, solver):
    values = rng.standard_normal((50, 1000))
    pca = xpca.PCA(solver=solver).fit(values)
    reference.assert_contract(pca, values)
    assert pca.report_.solver != "svd"


def test_a_scaled_constant_column_is_no_miss(rng):
    values = rng.standard_normal((400, 30))
    values[:, 7] = 3
    pca = xpca.PCA(scale=True).fit(values)
    reference.assert_contract(pca, values)
    assert (pca.report_.solver, pca.report_.passes) == ("eigh", 1)
    values = reference.with_spectrum(200, 100, [100, 50, *[1] * 98])
    values[:, 7] = 3
    reference.assert_contract(xpca.PCA(scale=True, solver="krylov").fit(values), values)


@pytest.mark.parametrize("precision", ["full", "mixed"])
def test_a_stored_covariance_remembers_its_products(put, precision, tmp_path):
    values = reference.with_spectrum(30_000, 64, [3, 2, 1], dtype="float32")
    pca = xpca.PCA(2, precision=precision).fit(put(values))
    products = pca.report_.precision
    assert products != "float64"
    pca.save(tmp_path / "model.npz")
    assert xpca.load(tmp_path / "model.npz").partial_fit(values[:9]).report_.precision == products
    with pytest.warns(ConvergenceWarning, match=f"covariance is from {products} products. Fit"):
        assert pca.truncate(None).report_.precision == products


def test_a_large_batch_may_have_no_weight(put):
    values = reference.decaying(30_000, 64, dtype="float32")
    pca = xpca.PCA(2, precision="mixed").partial_fit(put(values))
    pca.partial_fit(put(values + 1), sample_weight=np.zeros(len(values)))
    reference.assert_contract(pca, values, scores=False)


def test_an_iteration_on_massive_activations_stays_in_float32():
    values = reference.decaying(6000, 300, dtype="float32")
    values[::128, 7] += 600
    pca = xpca.PCA(20, solver="krylov").fit(values)
    reference.assert_contract(pca, values, scores=False)
    assert pca.report_.precision == "float32"
