"""Fit a drawn problem and judge the result."""

import re
import warnings
from collections.abc import Callable

import numpy as np
import reference
from hypothesis import reject
from numpy.testing import assert_array_equal
from sklearn.exceptions import ConvergenceWarning

import xpca

_BYTES = {"B": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9}
_MOST_REFUSALS = 12


def is_refused(n_components, solver) -> bool:
    """These rules need the whole spectrum. test_bad_input.py checks the refusal."""
    return n_components in ("mle", "threshold") and solver in ("krylov", "gradient")


def run(options: dict, fit: Callable):
    """`fit` of a new estimator with these options, the estimator, and whether it warned.

    `options["memory"]` is a multiple of the least budget, found by following the errors' advice.
    """
    if is_refused(options["n_components"], options.get("solver")):
        reject()
    multiple = options.get("memory")
    memory = multiple and 1
    for _ in range(_MOST_REFUSALS):
        pca = xpca.PCA(**{**options, "memory": memory})
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ConvergenceWarning)
            try:
                result = fit(pca)
            except MemoryError as refusal:
                advice = re.search(r"Set memory to ([\d.]+)(\w+) or more", str(refusal))
                if advice is None:
                    raise
                memory = round(multiple * float(advice[1]) * _BYTES[advice[2]])
                continue
        return result, pca, any(warning.category is ConvergenceWarning for warning in caught)
    raise AssertionError(f"still refused after following the advice {_MOST_REFUSALS} times")


def check_fit(values, data, weights, options: dict, dtype: str):
    """Fit `data`, which holds `values`, and assert the contract. Returns estimator and scores."""

    def fit(pca):
        scores = pca.fit_transform(data, sample_weight=weights)
        return scores.persist() if hasattr(scores, "persist") else scores

    scores, pca, warned = run(options, fit)
    solver = options["solver"]
    assert pca.report_.solver == solver or solver == "auto"
    # Under a tight budget, `auto` may have no room for the SVD.
    squares = solver != "svd" and (solver != "auto" or "memory" in options)
    expected = check_model(pca, values, weights, warned, squares)
    for result in (scores, pca.components_, pca.mean_):
        assert reference.to_numpy(result).dtype == dtype
    if 1e-37 < expected.variances[0] < 1e38 or dtype == "float64":
        assert reference.to_numpy(pca.explained_variance_).dtype == dtype
    reference.assert_scores(pca, scores, expected)
    reference.assert_scores(pca, pca.transform(data), expected)
    if isinstance(data, np.ndarray):
        assert_array_equal(data, values, "the input was changed")
    return pca, scores


def check_model(pca, values, weights, warned: bool, squares: bool) -> reference.Reference:
    """Assert the contract. A route that `squares` the data may warn of what it can't resolve."""
    assert warned != pca.report_.converged, "a fit warns if and only if it has not converged"
    if warned:
        expected = reference.assert_honest(pca, values, weights=weights)
        assert squares, f"stopped short: {pca.report_.shortfall}"
        assert _is_below_resolution(pca, expected), f"a needless warning: {pca.report_.shortfall}"
    else:
        expected = reference.assert_contract(pca, values, weights=weights, scores=False)
        _check_count(pca, expected)
    return expected


def _precision(pca) -> tuple[float, float]:
    dtype = reference.to_numpy(pca.components_).dtype
    return pca.tol or reference.DEFAULT_TOL[dtype.name], float(np.finfo(dtype).eps)


def _is_below_resolution(pca, expected: reference.Reference) -> bool:
    """Whether the smallest wanted variance must be finer than a covariance's own rounding."""
    tol, eps = _precision(pca)
    count = len(expected.variances) if isinstance(pca.n_components, str) else pca.n_components_
    wanted = expected.variances[: min(count, np.count_nonzero(expected.spread))]
    if len(wanted) == 0:
        return False
    smallest = wanted[-1] / wanted[0]
    return tol * smallest + 20 * eps * np.sqrt(smallest) < 100 * eps


def _check_count(pca, expected: reference.Reference) -> None:
    asked, count, most = pca.n_components, pca.n_components_, len(expected.variances)
    assert 1 <= count <= most
    if asked is None or isinstance(asked, int):
        assert count == (asked or min(most, expected.n_rows))
    elif isinstance(asked, float) and expected.total_variance:
        tol, eps = _precision(pca)
        reached = np.cumsum([0, *expected.variances]) / expected.total_variance
        assert reached[count] >= asked - tol - 20 * eps, "too few components for the fraction"
        assert reached[count - 1] <= asked + tol + 20 * eps, "too many components for the fraction"
