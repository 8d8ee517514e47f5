"""`PCA` as a scikit-learn estimator, and as a drop-in for scikit-learn's own."""

import copy
import io
import pickle

import backends
import numpy as np
import pytest
import reference
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition
from sklearn.base import clone
from sklearn.datasets import load_digits, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import xpca

ATTRIBUTES = [
    "components_",
    "explained_variance_",
    "explained_variance_ratio_",
    "singular_values_",
    "mean_",
    "noise_variance_",
    "n_components_",
    "n_samples_",
    "n_features_in_",
]
ROW_METHODS = ["transform", "reconstruct", "reconstruction_error", "hotelling_t2", "score_samples"]
_REPEATS = "Weights are reliabilities, as in numpy.cov(aweights=), and not repeat counts."
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": _REPEATS,
    "check_sample_weight_equivalence_on_sparse_data": _REPEATS,
}


@pytest.fixture
def X():
    return reference.decaying(120, 8) * np.arange(1, 9)


@pytest.fixture(params=["pandas", "polars"])
def library(request):
    return pytest.importorskip(request.param)


def frame(library, X, names="abcdefgh"):
    return library.DataFrame(dict(zip(names, X.T, strict=True)))


@pytest.mark.parametrize(
    "pca",
    [
        xpca.PCA(),
        xpca.PCA(scale=True, whiten=True),
        *(xpca.PCA(1, solver=name) for name in ("eigh", "svd", "krylov", "gradient")),
    ],
    ids=repr,
)
def test_scikit_learns_own_checks(pca):
    expected = dict(EXPECTED_FAILURES)
    if pca.solver in ("krylov", "gradient"):
        reason = "calls partial_fit after a fit that keeps no stored covariance"
        expected |= {"check_fit_score_takes_y": reason}
    estimator_checks.check_estimator(pca, expected_failed_checks=expected, on_skip=None)


@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_global_output_transform_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
    ],
)
@pytest.mark.filterwarnings("ignore:X (does not have valid|has) feature names")
def test_scikit_learns_checks_of_frames(check):
    getattr(estimator_checks, check)("PCA", xpca.PCA())


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("n_components", [None, 3, 0.8])
def test_results_are_scikit_learns(solver, X, n_components, whiten):
    ours = xpca.PCA(n_components, solver=solver, whiten=whiten, tol=1e-12).fit(X)
    theirs = decomposition.PCA(n_components, whiten=whiten, svd_solver="full").fit(X)
    for name in ATTRIBUTES:
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9, err_msg=name)
    scores = theirs.transform(X)
    assert_allclose(ours.transform(X), scores, atol=1e-9)
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=1e-9)
    assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())


@pytest.mark.parametrize("shape", [(120, 8), (60, 30), (400, 50)])
def test_mle_gives_scikit_learns_count(shape):
    X = reference.decaying(*shape)
    assert xpca.PCA("mle").fit(X).n_components_ == decomposition.PCA("mle").fit(X).n_components_


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("n_components", [3, 8])
def test_the_likelihood_is_scikit_learns_without_whitening(X, n_components, whiten):
    ours = xpca.PCA(n_components, whiten=whiten).fit(X)
    theirs = decomposition.PCA(n_components, svd_solver="full").fit(X)
    assert_allclose(ours.get_covariance(), theirs.get_covariance(), atol=1e-10)
    assert_allclose(ours.get_precision(), theirs.get_precision(), atol=1e-10)
    assert_allclose(ours.score_samples(X), theirs.score_samples(X))
    assert ours.score(X) == pytest.approx(theirs.score(X))


def test_a_scaled_model_gives_its_likelihood_in_the_original_units(X):
    pca = xpca.PCA(3, scale=True).fit(X)
    spread = X.std(axis=0)
    covariance = decomposition.PCA(3).fit(X / spread).get_covariance() * np.outer(spread, spread)
    assert_allclose(pca.get_covariance(), covariance, atol=1e-10)
    assert_allclose(pca.get_precision(), np.linalg.inv(covariance), atol=1e-10)
    density = scipy.stats.multivariate_normal(X.mean(axis=0), covariance)
    assert_allclose(pca.score_samples(X), density.logpdf(X))


def test_scale_is_a_standard_scaler_in_front(solver):
    X = load_wine().data
    ours = xpca.PCA(4, solver=solver, scale=True, tol=1e-12).fit(X)
    theirs = make_pipeline(StandardScaler(), decomposition.PCA(4)).fit(X)
    scores = theirs.transform(X)
    assert_allclose(ours.transform(X), scores, atol=1e-9)
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores))
    assert_allclose(ours.scale_, theirs[0].scale_)


def test_the_noise_variance_of_wide_data_is_scikit_learns():
    X = reference.decaying(10, 50)
    expected = decomposition.PCA(3, svd_solver="full").fit(X).noise_variance_
    assert xpca.PCA(3).fit(X).noise_variance_ == pytest.approx(expected)


@pytest.mark.parametrize("whiten", [False, True])
def test_every_method_on_every_backend(backend, X, whiten):
    X = backend.representable(X)
    expected = reference.Reference(X)
    axes, variances = expected.components[:3], expected.variances[:3]
    scores = expected.standardized @ axes.T
    rebuilt = scores @ axes + expected.mean
    likelihood = decomposition.PCA(3).fit(X.astype(np.float64))
    array = backend.asarray(X)
    pca = xpca.PCA(3, whiten=whiten).fit(array)
    for actual, wanted in [
        (pca.transform(array), scores / np.sqrt(variances) ** whiten),
        (pca.inverse_transform(pca.transform(array)), rebuilt),
        (pca.reconstruct(array), rebuilt),
        (pca.reconstruction_error(array), np.sum((X - rebuilt) ** 2, axis=1)),
        (pca.hotelling_t2(array), np.sum(scores**2 / variances, axis=1)),
        (pca.score_samples(array), likelihood.score_samples(X)),
        (pca.get_covariance(), likelihood.get_covariance()),
        (pca.get_precision(), likelihood.get_precision()),
    ]:
        assert backend.holds(actual)
        assert reference.to_numpy(actual).dtype == X.dtype
        bound = 1000 * np.finfo(X.dtype).eps * np.abs(wanted).max()
        reference.assert_within(actual, wanted, bound)
    assert pca.score(array) == pytest.approx(likelihood.score(X), rel=1e-5)


def test_any_model_transforms_any_backends_input(backend, X):
    X = X.astype(np.float32)
    array, expected = backend.asarray(X), reference.Reference(X)
    from_numpy, from_backend = xpca.PCA(3).fit(X), xpca.PCA(3).fit(array)
    other = backends.load("strict-device1")
    for pca, target in [(from_numpy, backend), (from_backend, other)]:
        scores = pca.transform(target.asarray(X))
        assert target.holds(scores)
        reference.assert_scores(pca, scores, expected)
    assert isinstance(from_backend.transform(X), np.ndarray)


def test_device_says_only_where_the_work_is_done(backend, X):
    array = backend.asarray(X)
    pca = xpca.PCA(3, device="cpu").fit(array)
    assert pca.report_.device == "cpu"
    assert backend.holds(pca.components_)
    assert backend.holds(pca.transform(array))
    reference.assert_contract(pca, array)


def test_a_pickle_holds_numpy_arrays(backend, X):
    array = backend.asarray(X)
    pca = xpca.PCA(3, scale=True, whiten=True).fit(array)
    scores = reference.to_numpy(pca.transform(array))

    class HostOnly(pickle.Unpickler):
        def find_class(self, module, name):
            assert module.partition(".")[0] in ("xpca", "numpy")
            return super().find_class(module, name)

    restored = HostOnly(io.BytesIO(pickle.dumps(pca))).load()
    assert isinstance(restored.components_, np.ndarray)
    assert_array_equal(reference.to_numpy(restored.transform(array)), scores)


def test_a_tensor_that_needs_gradients_is_fitted(X):
    tensor = pytest.importorskip("torch").tensor(X, requires_grad=True)
    reference.assert_contract(xpca.PCA(3).fit(tensor), X)


def test_bfloat16_gives_float32(X):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(X).bfloat16()
    pca = xpca.PCA(3).fit(tensor)
    assert pca.transform(tensor).dtype == torch.float32
    reference.assert_contract(pca, tensor.float())


def test_a_rows_scores_do_not_depend_on_its_batch(X):
    X = (X + 1e4).astype(np.float32)
    pca = xpca.PCA(3).fit(X)
    scores = np.vstack([pca.transform(batch) for batch in np.split(X, [1, 2, 50])])
    reference.assert_scores(pca, scores, reference.Reference(X))


def test_using_a_model_never_changes_it(X):
    pca = xpca.PCA(3, scale=True, whiten=True).fit(X)
    before = {name: copy.deepcopy(getattr(pca, name)) for name in ATTRIBUTES}
    first = {name: getattr(pca, name)(X).copy() for name in ROW_METHODS}
    for result in (pca.get_covariance(), pca.get_precision(), pca.inverse_transform(X[:, :3])):
        result[...] = 0
    for name in ROW_METHODS:
        getattr(pca, name)(X.astype(np.float32) + 1)[...] = 0
        assert_array_equal(getattr(pca, name)(X), first[name])
    for name in ATTRIBUTES:
        assert_array_equal(getattr(pca, name), before[name])


def test_a_model_does_not_depend_on_its_input_afterwards(X):
    kept = X.copy()
    pca = xpca.PCA(3).fit(X)
    X[...] = 0
    reference.assert_contract(pca, kept)


def test_a_second_fit_forgets_the_first(library, X):
    pca = xpca.PCA(2).fit(frame(library, X)).fit(X[:50, :4])
    assert not hasattr(pca, "feature_names_in_")
    reference.assert_contract(pca, X[:50, :4])


def test_grid_search_in_a_pipeline():
    X, y = load_digits(return_X_y=True)
    searches = [
        GridSearchCV(make_pipeline(pca, RidgeClassifier()), {"pca__n_components": [5, 0.9]}, cv=3)
        for pca in (xpca.PCA(whiten=True), decomposition.PCA(whiten=True))
    ]
    ours, theirs = (search.fit(X, y).cv_results_["mean_test_score"] for search in searches)
    assert_allclose(ours, theirs)


def test_grid_search_by_likelihood_finds_the_rank():
    rng = np.random.default_rng(0)
    X = reference.with_spectrum(600, 20, [50, 30, 20]) + rng.standard_normal((600, 20))
    search = GridSearchCV(xpca.PCA(), {"n_components": [1, 3, 10]}).fit(X)
    assert search.best_params_ == {"n_components": 3}


def test_set_output_gives_named_columns(library, X):
    pca = xpca.PCA(2).set_output(transform=library.__name__)
    for scores in (clone(pca).fit_transform(frame(library, X)), pca.fit(X).transform(X)):
        assert isinstance(scores, library.DataFrame)
        assert list(scores.columns) == ["pca0", "pca1"]
        reference.assert_scores(pca, scores, reference.Reference(X))
    assert isinstance(pca.reconstruct(X), np.ndarray)


def test_set_output_keeps_the_index(X):
    table = frame(pytest.importorskip("pandas"), X).rename(index="row {}".format)
    scores = xpca.PCA(2).set_output(transform="pandas").fit_transform(table)
    assert scores.index.equals(table.index)


@pytest.mark.parametrize("method", [*ROW_METHODS, "score", "partial_fit"])
@pytest.mark.parametrize("names", ["bacdefgh", "abcdefgz"], ids=["reordered", "renamed"])
def test_changed_columns_are_refused(library, X, names, method):
    pca = xpca.PCA(2).fit(frame(library, X))
    assert list(pca.feature_names_in_) == list("abcdefgh")
    with pytest.raises(ValueError, match="feature names"):
        getattr(pca, method)(frame(library, X, names))


@pytest.mark.parametrize("names", [[10, 20, 30], ["a", 1, 2.5], [("a", 1), ("a", 2), ("b", 1)]])
def test_reordered_columns_are_refused_whatever_their_names(X, names):
    table = frame(pytest.importorskip("pandas"), X[:, :3], names)
    pca = xpca.PCA(2).fit(table)
    reference.assert_contract(pca, table)
    with pytest.raises(ValueError, match="feature names"):
        pca.transform(table.iloc[:, ::-1])


def test_nullable_and_mixed_columns(X):
    table = frame(pytest.importorskip("pandas"), np.round(X * 9))
    table = table.astype({"a": "Int64", "b": "Float32", "c": "int16", "d": "double[pyarrow]"})
    table["e"] = table["e"] > 0
    reference.assert_contract(xpca.PCA(3).fit(table), table.astype(float))


@pytest.mark.parametrize(
    ("alias", "name"),
    [("full", "svd"), ("covariance_eigh", "eigh"), ("arpack", "krylov"), ("randomized", "krylov")],
)
def test_scikit_learns_solver_names(X, alias, name):
    pca = clone(xpca.PCA(2, svd_solver=alias)).fit(X)
    assert pca.report_.solver == name
    reference.assert_contract(pca, X)


@pytest.mark.parametrize(
    "options",
    [
        {"svd_solver": "auto"},
        {"copy": False},
        {"tol": 0},
        {"tol": 0.0, "svd_solver": "arpack"},
        {"random_state": None, "svd_solver": "randomized"},
        {"random_state": np.random.RandomState(1), "svd_solver": "randomized"},
        {"random_state": np.random.default_rng(1), "svd_solver": "randomized"},
        {"random_state": np.int64(2**32 - 1), "svd_solver": "randomized"},
        {"n_components": np.int32(3), "whiten": np.True_},
        {"n_components": np.float32(0.5)},
    ],
    ids=lambda value: str(value).partition(" at 0x")[0],
)
def test_scikit_learns_other_arguments(X, options):
    kept = X.copy()
    reference.assert_contract(xpca.PCA(**{"n_components": 2, **options}).fit(X), kept)
    assert_array_equal(X, kept)


def test_a_seeded_fit_leaves_the_global_generator_alone(solver, X):
    before = pickle.dumps(np.random.get_state())  # noqa: NPY002
    xpca.PCA(2, solver=solver).fit(X)
    assert pickle.dumps(np.random.get_state()) == before  # noqa: NPY002


def test_the_report_describes_the_fit(solver):
    pca = xpca.PCA(3, solver=solver).fit(reference.decaying(500, 150))
    report = pca.report_
    assert report.solver in (
        {solver} if solver != "auto" else {"eigh", "svd", "krylov", "gradient"}
    )
    assert report.reason
    assert report.device == "cpu"
    assert report.passes >= 1
    assert report.seconds > 0
    assert pca.n_iter_ >= 1
    assert report.history[-1] == pytest.approx(pca.explained_variance_.sum())


def test_a_tall_fit_takes_one_pass():
    assert xpca.PCA(5).fit(reference.decaying(20_000, 30, dtype="float32")).report_.passes == 1


def test_auto_reads_again_for_variances_that_a_covariance_cannot_resolve():
    X = reference.with_spectrum(5000, 12, np.geomspace(1, 1e-20, 12))
    reference.assert_contract(xpca.PCA().fit(X), X)
    with pytest.warns(ConvergenceWarning, match="svd"):
        reference.assert_honest(xpca.PCA(solver="eigh").fit(X), X)


@pytest.mark.parametrize("name", ["krylov", "gradient"])
def test_too_few_iterations_warn_and_keep_the_solver(name):
    X = np.random.default_rng(0).standard_normal((600, 200))
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        pca = xpca.PCA(5, solver=name, max_iter=2).fit(X)
    assert (pca.report_.solver, pca.report_.converged) == (name, False)
    reference.assert_honest(pca, X)


def test_fits_are_silent_away_from_a_terminal(X, capfd):
    xpca.PCA(2).fit_transform(X)
    assert capfd.readouterr() == ("", "")


def test_out_is_not_made_a_frame(X, tmp_path):
    pca = xpca.PCA(2).set_output(transform="pandas").fit(X)
    out = np.empty((len(X), 2), X.dtype)
    assert pca.transform(X, out=out) is out
    pca.transform(X, out=tmp_path / "scores.npy")
    assert_array_equal(np.load(tmp_path / "scores.npy"), pca.transform(X).to_numpy())


def test_reordered_scores_are_refused(X):
    pca = xpca.PCA(3).set_output(transform="pandas")
    with pytest.raises(ValueError, match="out of order"):
        pca.inverse_transform(pca.fit_transform(X).iloc[:, ::-1])


@pytest.mark.parametrize("rows", [1, 2])
def test_a_model_with_too_few_rows_so_far_can_be_shown(X, rows):
    pca = xpca.PCA(3).partial_fit(X[:rows])
    assert not hasattr(pca, "components_")
    assert "PCA" in pca._repr_html_()
