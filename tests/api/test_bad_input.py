"""Bad input gets an error that names the cause, and a job that can't fit is refused at once."""

import containers
import numpy as np
import pytest
import reference
from sklearn.exceptions import NotFittedError

import xpca

ROW_METHODS = ["transform", "reconstruct", "reconstruction_error", "hotelling_t2", "score_samples"]


@pytest.fixture
def X():
    return reference.decaying(60, 7)


def spoiled(X, value):
    """`X` with `value` first at row 17, column 4."""
    X = X.copy()
    X[17, 4] = X[17, 6] = X[18, 0] = X[-1, 1] = value
    return X


@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (np.inf, "inf"), (-np.inf, "inf")])
@pytest.mark.parametrize("shape", [(60, 7), (20, 300)], ids=["tall", "wide"])
@pytest.mark.parametrize("scale", [False, True])
def test_the_first_non_finite_value_is_located(solver, shape, scale, value, name):
    with pytest.raises(ValueError, match=r"row 17\b.*column 4\b") as raised:
        xpca.PCA(2, solver=solver, scale=scale).fit(spoiled(reference.decaying(*shape), value))
    assert name in str(raised.value)


def test_a_non_finite_value_is_located_among_many_blocks(solver):
    X = np.random.default_rng(0).standard_normal((100_000, 40), np.float32)
    X[70_001, 33] = X[99_000, 2] = np.nan
    with pytest.raises(ValueError, match=r"row 70,?001\b.*column 33\b"):
        xpca.PCA(2, solver=solver, memory="2MB").fit(X)


@pytest.mark.parametrize(
    "container", ["list", *containers.FRAMES, *containers.SPARSE, "npy", "dask"]
)
def test_a_non_finite_value_is_located_in_every_source(X, container, tmp_path):
    with pytest.raises(ValueError, match=r"row 17\b.*column ('?x)?4\b"):
        xpca.PCA(2).fit(containers.contain(spoiled(X, np.nan), container, tmp_path))


def test_a_non_finite_value_is_located_on_every_backend(backend, X):
    with pytest.raises(ValueError, match=r"row 17\b.*column 4\b"):
        xpca.PCA(2).fit(backend.asarray(spoiled(X, np.nan)))


@pytest.mark.parametrize("method", [*ROW_METHODS, "partial_fit"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_every_method_refuses_non_finite_values(X, method, value):
    with pytest.raises(ValueError, match=r"row 17\b.*column 4\b"):
        getattr(xpca.PCA(2).fit(X), method)(spoiled(X, value))


def test_a_non_finite_value_is_refused_in_a_column_that_the_model_ignores(X):
    X[:, [0, 1, 4, 6]] = 1
    with pytest.raises(ValueError, match=r"row 17\b.*column 4\b"):
        xpca.PCA(2).fit(X).transform(spoiled(X, np.nan))


def test_the_error_for_nan_names_the_option(X):
    with pytest.raises(ValueError, match=r"missing=.impute."):
        xpca.PCA(2).fit(spoiled(X, np.nan))


def test_imputing_does_not_excuse_infinity(X):
    with pytest.raises(ValueError, match=r"row 17\b.*column 4\b"):
        xpca.PCA(2, missing="impute").fit(spoiled(X, np.inf))


def test_variances_beyond_float64_are_refused(solver, X):
    with pytest.raises(ValueError, match="overflow"):
        xpca.PCA(2, solver=solver).fit(X * 1e200)


def test_variances_beyond_float32_are_given_in_float64(solver, backend, X):
    huge = (X * 1e30).astype(np.float32)
    expected = np.linalg.eigvalsh(np.cov(huge.T, dtype=np.float64))[:-3:-1]
    variances = xpca.PCA(2, solver=solver).fit(backend.asarray(huge)).explained_variance_
    np.testing.assert_allclose(reference.to_numpy(variances), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.empty((0, 3)), "no rows"),
        (np.empty((3, 0)), "no columns"),
        (np.ones((1, 3)), r"1 sample|one row"),
        (np.ones(5), "2D"),
        (np.ones((4, 3, 2)), "2D"),
        (3.0, "2D"),
        (None, "2D"),
        ([], "2D|no rows"),
        ([[1.0, 2.0], [3.0]], "inhomogeneous|same length"),
        (np.array([["a", "b"], ["c", "d"]]), "text"),
        ([["1", "2"], ["3", "5"]], "text"),
        (np.array([[1, "b"], [2, 3]], object), "text"),
        (np.array([[1, None], [2, 3]], object), "NaN|None"),
        (np.eye(3) * 1j, "Complex"),
        (np.eye(3).astype("datetime64[s]"), "datetime"),
        (np.ma.masked_equal([[1, 2], [3, 4], [5, 7]], 4), r"masked.*1, 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_data_that_is_no_matrix_of_numbers(data, message):
    with pytest.raises(ValueError, match=message):
        xpca.PCA(1).fit(data)


def test_a_mask_that_hides_nothing_is_accepted(X):
    reference.assert_contract(xpca.PCA(2).fit(np.ma.masked_invalid(X)), X)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_text_column_is_named(library):
    table = pytest.importorskip(library).DataFrame({"x": [1, 2, 4], "city": ["a", "b", "c"]})
    with pytest.raises(ValueError, match="city"):
        xpca.PCA(1).fit(table)


@pytest.mark.parametrize("shape", [(60, 7), (7, 60)])
@pytest.mark.parametrize("container", ["array", "csr", "csv", "dask-frame"])
def test_too_many_components(solver, shape, container, tmp_path):
    data = containers.contain(reference.decaying(*shape), container, tmp_path)
    with pytest.raises(ValueError, match=r"n_components.*\b7\b"):
        xpca.PCA(8, solver=solver).fit(data)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("n_components", value) for value in (0, -1, 1.0, 2.5, np.nan, True, "all", [2])),
        *(("tol", value) for value in (-1, np.nan, np.inf, "small")),
        *(("max_iter", value) for value in (0, -3, 1.5)),
        *(("memory", value) for value in (0, -1, "lots", "2 parsecs")),
        ("solver", "lanczos"),
        ("svd_solver", "lanczos"),
        ("scale", "no"),
        ("whiten", "no"),
        ("device", "tpu"),
        ("precision", "half"),
        ("missing", "drop"),
        ("random_state", "seed"),
        ("random_state", -1),
        ("progress", "loud"),
    ],
    ids=str,
)
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_bad_option_is_named(X, name, value, method):
    with pytest.raises(ValueError, match=name):
        getattr(xpca.PCA(**{name: value}), method)(X)


def test_two_solvers_that_disagree(X):
    with pytest.raises(ValueError, match="svd_solver"):
        xpca.PCA(2, solver="gradient", svd_solver="full").fit(X)


@pytest.mark.parametrize("method", [*ROW_METHODS, "score", "partial_fit"])
def test_the_wrong_width(X, method):
    with pytest.raises(ValueError, match=r"\b6\b.*\b7\b"):
        getattr(xpca.PCA(2).fit(X), method)(X[:, :6])


def test_the_wrong_width_of_scores(X):
    with pytest.raises(ValueError, match=r"\b7\b.*\b2\b"):
        xpca.PCA(2).fit(X).inverse_transform(X)


@pytest.mark.parametrize("method", [*ROW_METHODS, "inverse_transform", "score"])
def test_an_unfitted_model_refuses_data(X, method):
    with pytest.raises(NotFittedError):
        getattr(xpca.PCA(2), method)(X)


@pytest.mark.parametrize("method", ["get_covariance", "get_precision", "control_limits"])
def test_an_unfitted_model_has_no_results(method):
    with pytest.raises(NotFittedError):
        getattr(xpca.PCA(2), method)()
    assert not hasattr(xpca.PCA(2), "components_")


@pytest.mark.parametrize("method", ["fit", "fit_transform", "partial_fit"])
def test_a_failed_fit_leaves_the_earlier_model(X, method):
    pca = xpca.PCA(2).fit(X)
    for bad in (spoiled(X, np.nan), spoiled(np.hstack([X, X]), np.nan), X[:, :0]):
        with pytest.raises(ValueError, match=r"NaN|feature"):
            getattr(pca, method)(bad)
        reference.assert_contract(pca, X)


def vast(n_rows, n_columns):
    """A matrix that takes no memory, and would take hours to read."""
    return np.broadcast_to(np.float32(1), (n_rows, n_columns))


@pytest.mark.parametrize("n_components", [None, 500_000])
def test_a_model_too_large_for_the_machine_is_refused_unread(solver, n_components):
    with pytest.raises(MemoryError, match=r"needs at least [\d.]+TB"):
        xpca.PCA(n_components, solver=solver).fit(vast(10**7, 10**7))


def test_a_job_too_large_for_its_budget_is_refused_unread(solver):
    with pytest.raises(MemoryError, match="Set memory to"):
        xpca.PCA(1000, solver=solver, memory="10MB").fit(vast(10**9, 10**5))


@pytest.mark.parametrize("rule", ["mle", "threshold"])
@pytest.mark.parametrize("name", ["krylov", "gradient"])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_an_iterative_solver_refuses_a_count_rule_unread(rule, name, method):
    with pytest.raises(ValueError, match=r"whole spectrum.*solver='auto'"):
        getattr(xpca.PCA(rule, solver=name), method)(vast(10**12, 10))


def test_a_state_too_large_for_the_machine_is_refused_unread():
    with pytest.raises(MemoryError, match=r"needs at least [\d.]+TB"):
        xpca.PCA(2).partial_fit(vast(10**6, 10**7))


def test_scores_too_large_for_the_machine_are_refused_unread(X):
    with pytest.raises(MemoryError):
        xpca.PCA(2).fit(X).transform(vast(10**15, 7))


def test_a_covariance_too_large_for_the_machine_is_refused():
    pca = xpca.PCA(1).fit(np.random.default_rng(0).standard_normal((3, 2_000_000), np.float32))
    for method in (pca.get_covariance, pca.get_precision):
        with pytest.raises(MemoryError):
            method()


@pytest.mark.parametrize("spoil", [lambda w: np.ma.masked_greater(w, 3), lambda w: w * 1j])
def test_masked_and_complex_weights(X, spoil):
    with pytest.raises(ValueError, match="masked or complex"):
        xpca.PCA(2).fit(X, sample_weight=spoil(np.arange(1.0, len(X) + 1)))


def test_merge_checks_its_options_at_once(X):
    plain, imputed = xpca.PCA(2).fit(X), xpca.PCA(2, missing="impute").fit(X)
    with pytest.raises(ValueError, match="impute"):
        plain.merge(imputed)
    with pytest.raises(ValueError, match="too many"):
        plain.set_params(n_components=999).merge(plain)


def test_an_object_that_is_no_number(X):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(X).astype(object)
    frame.iloc[3, 1] = pd.NA
    with pytest.raises(TypeError, match=r"aren't numbers.*NAType.*convert_dtypes"):
        xpca.PCA(2).fit(frame)
