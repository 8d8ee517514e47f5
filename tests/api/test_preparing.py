"""Every method of a model that prepares its data, and its results beside other tools'."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import reference
import scipy.sparse
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition
from sklearn.datasets import load_iris
from sklearn.utils import estimator_checks
from test_using import in_onnx_runtime

import xpca

RNG = np.random.default_rng(0)
COUNTS = RNG.poisson(RNG.gamma(1, 1, (150, 3)) @ RNG.gamma(1, 1, (3, 7))).astype(float)
COUNTS[5] = 0
WEIGHTS = np.array([0, 1, 4, 0.25, 0, 2, 1])
SETTINGS = {
    "uncentred": {"center": False},
    "correlation": {"scale": "correlation", "whiten": True},
    "divisors": {"scale": np.arange(1.0, 8)},
    "weights": {"feature_weight": WEIGHTS, "scale": True},
    "mask": {"feature_weight": WEIGHTS > 0},
    "mean": {"missing": "mean"},
    "l2": {"preprocess": "l2", "center": False},
    "counts": {"preprocess": ["total:1e4", "log1p"], "scale": "correlation"},
    "all": {
        "preprocess": "log1p",
        "missing": "mean",
        "center": False,
        "scale": True,
        "feature_weight": WEIGHTS,
        "whiten": True,
    },
}


class ByHand:
    """The data, a model of it, and the same steps in plain NumPy and scikit-learn."""

    def __init__(self, settings, solver="auto"):
        self.settings, self.X = settings, COUNTS.copy()
        weights = np.asarray(settings.get("feature_weight", np.ones(7)), float)
        self.kept = weights > 0
        self.X[::3, ~self.kept] = np.nan
        if settings.get("missing"):
            self.X[::7, 2] = np.nan
        self.pca = xpca.PCA(3, solver=solver, tol=1e-12, **settings).fit(self.X)

        rows, steps = self.X, settings.get("preprocess", "")
        if "l2" in steps:
            rows = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-9)
        if "total:1e4" in steps:
            rows = 1e4 * rows / np.maximum(rows.sum(axis=1, keepdims=True), 1e-9)
        rows = (np.log1p(rows) if "log1p" in steps else rows)[:, self.kept]
        self.rows = rows = np.where(np.isnan(rows), np.nanmean(rows, axis=0), rows)
        scale = settings.get("scale", 1)
        if scale is True or isinstance(scale, str):
            scale = rows.std(axis=0, ddof=scale is not True)
        self.unit = scale / np.sqrt(weights[self.kept])
        self.mean = rows.mean(axis=0) * settings.get("center", True)
        self.prepared = (rows - self.mean) / self.unit

        _, singular, axes = np.linalg.svd(self.prepared, full_matrices=False)
        self.spectrum = singular**2 / (len(rows) - 1)
        self.axes = (
            axes[:3] * np.sign(np.sum(axes[:3] * self.pca.components_[:, self.kept], 1))[:, None]
        )
        self.unwhitened = self.prepared @ self.axes.T
        self.scores = self.unwhitened / np.sqrt(self.spectrum[:3]) ** settings.get("whiten", 0)

    def widened(self, rows):
        whole = np.zeros((len(rows), 7))
        whole[:, self.kept] = rows
        return whole


@pytest.fixture(params=SETTINGS)
def case(request):
    return ByHand(SETTINGS[request.param])


def assert_close(actual, expected, tol=1e-9):
    assert_allclose(reference.to_numpy(actual), expected, rtol=0, atol=tol * np.abs(expected).max())


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_the_maps_of_rows(case, form):
    pca, X, kept = case.pca, form(case.X), case.unwhitened @ case.axes
    rebuilt = case.widened(kept * case.unit + case.mean)
    assert_close(pca.transform(X), case.scores)
    assert_close(pca.inverse_transform(case.scores), rebuilt)
    assert_close(pca.reconstruct(X), rebuilt)
    assert_close(pca.reconstruction_error(X), np.sum((case.prepared - kept) ** 2, axis=1))
    assert_close(pca.hotelling_t2(X), np.sum(case.unwhitened**2 / case.spectrum[:3], axis=1))


@pytest.mark.parametrize("name", ["counts", "all"])
def test_every_backend(backend, name):
    case = ByHand(SETTINGS[name])
    scores = case.pca.transform(backend.asarray(case.X.astype(np.float32)))
    assert backend.holds(scores)
    assert_close(scores, case.scores, 1e-5)


def test_the_gaussian_model(case):
    pca, noise, both = case.pca, case.spectrum[3:].mean(), np.ix_(case.kept, case.kept)
    covariance = (case.axes.T * (case.spectrum[:3] - noise)) @ case.axes
    covariance = (covariance + noise * np.eye(len(covariance))) * np.outer(case.unit, case.unit)
    assert pca.noise_variance_ == pytest.approx(noise)
    assert_close(pca.explained_variance_ratio_, case.spectrum[:3] / case.spectrum.sum())
    for matrix, expected in [
        (pca.get_covariance(), covariance),
        (pca.get_precision(), np.linalg.inv(covariance)),
    ]:
        assert_close(matrix[both], expected)
        assert not matrix[~case.kept].any()
    density = scipy.stats.multivariate_normal(case.mean, covariance)
    assert_close(pca.score_samples(case.X), density.logpdf(case.rows))


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize("solver", ["auto", "svd", "krylov"])
def test_true_correlations(name, solver):
    case = ByHand(SETTINGS[name], solver)
    expected = np.corrcoef(case.rows.T, case.scores.T)[:-3, -3:]
    assert_close(case.pca.loadings_table("correlation").to_numpy(), case.widened(expected.T).T)


def test_uncentred_correlations_with_sample_weights_and_far_from_zero():
    weights = np.geomspace(1e-6, 1, len(COUNTS))
    pca = xpca.PCA(2, center=False, solver="krylov").fit(COUNTS, sample_weight=weights)
    covariance = np.cov(COUNTS.T, pca.transform(COUNTS).T, aweights=weights)
    expected = covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
    assert_close(pca.loadings_table("correlation").to_numpy(), expected[:7, 7:], 1e-7)
    far = (COUNTS + 1e4).astype(np.float32)
    stored, streamed = (xpca.PCA(1, center=False, solver=s).fit(far) for s in ("eigh", "krylov"))
    expected = np.corrcoef(COUNTS.T, COUNTS @ stored.components_[0])[:7, 7:]
    assert_close(stored.loadings_table("correlation").to_numpy(), expected, 1e-5)
    assert streamed.loadings_table("correlation").isna().all(axis=None)


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize("solver", ["auto", "krylov"])
def test_control_limits_are_those_of_the_prepared_data(name, solver):
    case = ByHand(SETTINGS[name], solver)
    if case.settings.get("center") is False:
        with pytest.raises(ValueError, match="center=False"):
            case.pca.control_limits(0.05, case.X)
        return
    # Scales that were fitted widen the error's limit a little.
    tol = 0.01 if "scale" in case.settings and name != "divisors" else 1e-6
    expected = xpca.PCA(3).fit(case.prepared).control_limits()
    assert_allclose(case.pca.control_limits(0.05, case.X), expected, rtol=tol)


@pytest.mark.parametrize("count", [2, 4, None])
def test_truncate(case, count):
    expected = xpca.PCA(count, **case.settings).fit(case.X)
    assert_close(case.pca.truncate(count).transform(case.X), expected.transform(case.X))


def test_exports(case):
    exported = pickle.dumps(case.pca.to_sklearn())
    assert b"xpca" not in exported
    assert_close(pickle.loads(exported).transform(case.X), case.scores)
    if "preprocess" in case.settings:
        with pytest.raises(ValueError, match="not linear"):
            case.pca.to_linear()
    else:
        weight, bias = case.pca.to_linear()
        assert_close(case.widened(case.rows) @ weight.T + bias, case.scores)


@pytest.mark.filterwarnings("error")
def test_exports_check_the_names(case):
    table = pd.DataFrame(case.X, columns=list("abcdefg"))
    exported = case.pca.fit(table).to_sklearn()
    assert_close(exported.transform(table), case.scores)
    with pytest.raises(ValueError, match="feature names"):
        exported.transform(table.iloc[:, ::-1])


@pytest.mark.parametrize("name", ["uncentred", "weights", "mean", "l2"])
def test_an_export_runs_in_onnx_runtime(name):
    case = ByHand(SETTINGS[name])
    assert_close(in_onnx_runtime(case.pca.to_sklearn(), case.X.astype("f4")), case.scores, 1e-5)


@pytest.mark.parametrize(
    "settings", [{"preprocess": "total:1"}, {"preprocess": "l2", "missing": "mean"}], ids=str
)
def test_steps_that_scikit_learn_lacks_are_refused(settings):
    with pytest.raises(ValueError, match="scikit-learn"):
        xpca.PCA(2, **settings).fit(COUNTS).to_sklearn()


def test_a_stored_model_is_whole_and_of_version_2(case, tmp_path):
    case.pca.save(tmp_path / "model")
    with np.load(tmp_path / "model") as file:
        assert json.loads(file["header"].item())["version"] == 2
    for pca in (xpca.load(tmp_path / "model"), pickle.loads(pickle.dumps(case.pca))):
        assert_array_equal(pca.transform(case.X), case.pca.transform(case.X))
        assert_array_equal(
            pca.loadings_table("correlation"), case.pca.loadings_table("correlation")
        )
        if "missing" not in case.settings:
            pca = pickle.loads(pickle.dumps(pca.partial_fit(case.X[:50])))
            both = xpca.PCA(3, **case.settings).fit(np.r_[case.X, case.X[:50]])
            assert_close(pca.transform(case.X), both.transform(case.X))
        assert_close(pca.fit_transform(case.X), case.scores)


def test_a_function_is_pickled_and_exported_but_not_saved(tmp_path):
    pca = xpca.PCA(2, preprocess=np.sqrt).fit(COUNTS)
    expected = decomposition.PCA(2).fit_transform(np.sqrt(COUNTS))
    for model in (pickle.loads(pickle.dumps(pca)), pca.to_sklearn()):
        assert_close(model.transform(COUNTS), expected)
    with pytest.raises(ValueError, match=r"holds no code.*Pickle"):
        pca.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("method", ["transform", "reconstruct", "reconstruction_error", "score"])
def test_bad_values_are_named_by_their_place_in_the_input(method):
    pca, X = xpca.PCA(2, feature_weight=WEIGHTS, preprocess="log1p").fit(COUNTS), COUNTS.copy()
    X[:, 0], X[:, 4] = np.inf, -5
    assert_array_equal(getattr(pca, method)(X), getattr(pca, method)(COUNTS))
    for value, words in [(np.nan, "NaN"), (np.inf, "infinity"), (-1, "negative")]:
        X[9, 5] = value
        with pytest.raises(ValueError, match=rf"(?=.*{words}).*row 9, column 5"):
            getattr(pca, method)(X)


@pytest.mark.parametrize(
    "settings", [*SETTINGS.values(), {"preprocess": lambda rows: rows**2}], ids=[*SETTINGS, "own"]
)
def test_pytorch_keeps_its_gradient(settings):
    torch = pytest.importorskip("torch")
    pca = xpca.PCA(3, **settings).fit(COUNTS)
    assert torch.autograd.gradcheck(pca.reconstruct, torch.tensor(COUNTS[:2] + 1).requires_grad_())


def test_scikit_learns_own_checks():
    reason = "Weights are not repeat counts."
    failing = {f"check_sample_weight_equivalence_on_{x}_data": reason for x in ("dense", "sparse")}
    pca = xpca.PCA(center=False, scale="correlation", preprocess="l2")
    estimator_checks.check_estimator(pca, expected_failed_checks=failing, on_skip=None)


def assert_same_up_to_sign(actual, expected, tol):
    assert_close(actual * np.sign(np.sum(actual * expected, axis=0)), expected, tol)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_uncentred_is_truncated_svd(solver, form):
    ours = xpca.PCA(3, center=False, solver=solver, tol=1e-12).fit(form(COUNTS))
    theirs = decomposition.TruncatedSVD(3, algorithm="arpack").fit(COUNTS)
    assert_close(ours.components_, theirs.components_)
    assert_close(ours.singular_values_, theirs.singular_values_)
    assert_close(ours.transform(form(COUNTS)), theirs.transform(COUNTS))
    assert not ours.mean_.any()


def test_correlation_pca_of_iris_is_rs():
    pca = xpca.PCA(scale="correlation").fit(load_iris().data)
    assert_allclose(pca.explained_variance_, [2.9185, 0.9140, 0.1468, 0.0207], atol=5e-5)
    # prcomp(iris[, 1:4], scale. = TRUE)$rotation[, 1] in R 4.6.1.
    assert_close(
        pca.components_[0], [0.521065914670, -0.269347442506, 0.580413095796, 0.564856535779]
    )


@pytest.mark.filterwarnings("ignore")
def test_raw_counts_give_scanpys_scores():
    scanpy = pytest.importorskip("scanpy")
    rng = np.random.default_rng(1)
    counts = rng.poisson(rng.gamma(0.5, 1, (300, 5)) @ rng.gamma(0.5, 0.5, (5, 60)))
    variable = np.arange(60) % 3 > 0
    cells = scanpy.AnnData(counts.astype(np.float64))
    scanpy.pp.normalize_total(cells, target_sum=1e4)
    scanpy.pp.log1p(cells)
    scanpy.pp.scale(cells)
    scanpy.pp.pca(cells, 4, mask_var=variable, svd_solver="arpack", dtype="float64")

    steps = ["total:1e4", "log1p"]
    pca = xpca.PCA(4, preprocess=steps, scale="correlation", feature_weight=variable)
    scores = pca.fit_transform(scipy.sparse.csr_array(counts))
    assert_same_up_to_sign(scores, cells.obsm["X_pca"], 1e-7)
    assert_same_up_to_sign(pca.components_.T, cells.varm["PCs"], 1e-7)
    assert_close(pca.explained_variance_ratio_, cells.uns["pca"]["variance_ratio"], 1e-7)


def test_a_field_with_land_gives_the_eofs_packages_modes():
    standard = pytest.importorskip("eofs.standard")
    field = reference.decaying(40, 9 * 12, offset=280.0).reshape(40, 9, 12)
    field[:, 2:5, 3:7] = np.nan
    area = np.broadcast_to(np.cos(np.deg2rad(np.linspace(-80, 80, 9)))[:, None], (9, 12))
    theirs = standard.Eof(field, weights=np.sqrt(area))

    X, sea = field.reshape(40, -1), ~np.isnan(field[0]).ravel()
    pca = xpca.PCA(3, feature_weight=area.ravel() * sea).fit(X)
    assert_close(pca.explained_variance_, theirs.eigenvalues(3))
    assert_close(pca.explained_variance_ratio_, theirs.varianceFraction(3))
    assert_same_up_to_sign(pca.transform(X), theirs.pcs(npcs=3), 1e-8)
    maps = np.nan_to_num(theirs.eofs(neofs=3)).reshape(3, -1)
    assert_same_up_to_sign(pca.components_.T, maps.T, 1e-8)
    correlations = np.nan_to_num(theirs.eofsAsCorrelation(3)).reshape(3, -1)
    assert_same_up_to_sign(pca.loadings_table("correlation").to_numpy(), correlations.T, 1e-8)
    anomalies = theirs.reconstructedField(3).reshape(40, -1)
    assert_close((pca.reconstruct(X) - pca.mean_)[:, sea], anomalies[:, sea], 1e-8)
