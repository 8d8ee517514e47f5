"""The textbook steps, against formulas in NumPy and the reference SVD."""

import subprocess
import sys

import numpy as np
import pytest
import reference
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from reference import to_float64
from sklearn.exceptions import ConvergenceWarning

from xpca import ascent

CROSS = np.array([[3.0, 0], [-3, 0], [0, 1], [0, -1]])


def steep(dtype="float64", offset=0.0):
    return reference.with_spectrum(60, 5, [16, 4, 1, 0.25, 0.01], dtype=dtype, offset=offset)


def residual(w, X):
    """‖Cw − λw‖ / λ."""
    w, X = to_float64(w), to_float64(X)
    product = X.T @ (X @ w)
    return np.linalg.norm(product - (w @ product) * w) / (w @ product)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_steps_follow_their_formulas(backend, dtype):
    host = backend.representable(steep(dtype, offset=3))
    X, w = backend.asarray(host), np.array([1.0, -2, 0, 0.5, 3])
    rows, unit = to_float64(host), w / np.linalg.norm(w)
    slope = 2 * rows.T @ (rows @ w) / len(rows)
    own_w = backend.asarray(w.astype(host.dtype))
    tolerance = 20 * float(np.finfo(host.dtype).eps)
    for result, expected in [
        (ascent.demean(X), rows - rows.mean(axis=0)),
        (ascent.direction(own_w), unit),
        (ascent.gradient(own_w, X), slope),
        (ascent.numerical_gradient(own_w, X), slope),
        (ascent.deflate(X, w), rows - np.outer(rows @ unit, unit)),
    ]:
        assert backend.holds(result)
        assert result.dtype == X.dtype
        assert_allclose(to_float64(result), expected, atol=tolerance * abs(expected).max(), rtol=0)
    assert ascent.variance(w, X) == pytest.approx(np.mean((rows @ w) ** 2), rel=tolerance)
    assert_array_equal(reference.to_numpy(X), host)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_components_match_the_reference(backend, dtype):
    host = backend.representable(steep(dtype, offset=100))
    axes = ascent.first_n_components(backend.asarray(host), 5)
    assert backend.holds(axes)
    axes, expected = to_float64(axes), reference.Reference(host)
    tol = reference.DEFAULT_TOL[host.dtype.name]
    assert_allclose(axes, expected.components, atol=2 * tol)
    assert_allclose(axes @ axes.T, np.eye(5), atol=10 * np.finfo(host.dtype).eps)
    assert residual(axes[0], expected.standardized) <= tol


def test_each_axis_meets_tol_on_the_deflated_data():
    X = reference.with_spectrum(80, 12, 30.0 ** -np.arange(12))
    X -= X.mean(axis=0)
    for axis in ascent.first_n_components(X, 3):
        assert residual(axis, X) <= 1e-8
        X = X - np.outer(X @ axis, axis)


@pytest.mark.parametrize("gradient", [ascent.gradient, ascent.numerical_gradient])
@pytest.mark.parametrize("eta", [None, 0.001])
def test_textbook_line(gradient, eta):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 100, 100)
    X = ascent.demean(np.column_stack([x, 0.75 * x + 3 + rng.normal(0, 10, 100)]))
    w = ascent.first_component(X, [0.1, 0.9], eta=eta, gradient=gradient)
    assert_allclose(w, [0.78, 0.63], atol=0.02)
    assert residual(w, X) <= 1.001e-8


@pytest.mark.parametrize(
    ("dtype", "unit"),
    [("float32", u) for u in (1e-30, 1e-15, 1e-8, 1e8, 1e15, 1e30)]
    + [("float64", u) for u in (1e-200, 1e200)],
)
def test_the_unit_does_not_matter(dtype, unit):
    axes = ascent.first_n_components((steep() * unit).astype(dtype), 5, max_iter=60)
    expected = reference.Reference(steep()).components
    assert_allclose(axes, expected, atol=2 * reference.DEFAULT_TOL[dtype])


@pytest.mark.parametrize("unit", [1, 1e-12])
def test_a_given_step_is_the_textbook_step(unit):
    X, start = steep(), np.full(5, 5**-0.5)
    with pytest.warns(ConvergenceWarning, match="did not converge in 1 steps") as caught:
        w = ascent.first_component(X * unit, start, eta=0.01 / unit**2, max_iter=1)
    assert caught[0].filename == __file__
    stepped = start + 0.01 * 2 * X.T @ (X @ start) / len(X)
    assert_allclose(w, stepped / np.linalg.norm(stepped))


def test_small_whole_numbers_give_exact_results():
    assert ascent.variance([1, 0], [[1, 2], [3, 4]]) == 5
    assert ascent.direction([3, 4]).tolist() == [0.6, 0.8]


def test_tol_sets_the_residual():
    assert 1e-4 < residual(ascent.first_component(steep(), tol=1e-3), steep()) <= 1e-3


def test_a_faulty_gradient_cannot_claim_success():
    with pytest.warns(ConvergenceWarning):
        ascent.first_component(steep(), gradient=lambda w, X: 0 * w, max_iter=5)


@pytest.mark.parametrize("eta", [None, 0.01])
def test_a_gradient_of_the_wrong_sign_gives_its_own_climb_and_a_warning(eta):
    X, w = steep(), np.full(5, 5**-0.5)
    with pytest.warns(ConvergenceWarning, match="variance fell"):
        found = ascent.first_component(
            X, w, eta=eta, max_iter=3, gradient=lambda w, X: -ascent.gradient(w, X)
        )
    covariance = X.T @ X / len(X)
    for _ in range(3):
        w = w - 2 * (eta or 1 / (w @ covariance @ w)) * covariance @ w
        w /= np.linalg.norm(w)
    assert abs(found @ w) == pytest.approx(1, abs=1e-12)


def test_a_descent_that_ends_on_the_last_axis_warns():
    with pytest.warns(ConvergenceWarning, match="variance fell"):
        w = ascent.first_component(CROSS, eta=0.05, gradient=lambda w, X: -ascent.gradient(w, X))
    assert_allclose(w, [0, 1], atol=1e-8)


def test_a_gradient_along_the_sphere_is_not_taken_for_a_descent():
    def tangent(w, X):
        return ascent.gradient(w, X) - 2 * ascent.variance(w, X) * w

    assert residual(ascent.first_component(steep(), eta=0.02, gradient=tangent), steep()) < 1.001e-8


@pytest.mark.parametrize("X", [CROSS, CROSS * [1, 0]])
def test_a_start_on_a_lesser_axis_stays_there_and_warns(X):
    with pytest.warns(ConvergenceWarning, match="lesser axis"):
        assert ascent.first_component(X, [0, 1]).tolist() == [0, 1]


def test_a_start_on_the_first_axis_does_not_hold_back_the_second():
    assert_allclose(ascent.first_n_components(CROSS, 2, initial_w=[1, 0]), np.eye(2), atol=2e-8)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("start", [None, np.ones(6)])
@pytest.mark.parametrize("variances", [[4, 4, 4, 1], [9, 1], [1, 1e-4, 1e-8], [0]])
def test_ties_small_variances_and_low_rank(variances, start, dtype):
    X = reference.with_spectrum(40, 6, variances, dtype=dtype)
    axes = to_float64(ascent.first_n_components(X, 6, initial_w=start, max_iter=200))
    eps = np.finfo(dtype).eps
    assert_allclose(axes @ axes.T, np.eye(6), atol=10 * eps)
    found = np.var(to_float64(X) @ axes.T, axis=0, ddof=1)[: len(variances)]
    # Deflating by an axis that is off by an angle of tol leaves tol² of its variance behind.
    left_behind = reference.DEFAULT_TOL[dtype] ** 2 * variances[0]
    assert_allclose(found, variances, rtol=1e-3, atol=left_behind)


def test_demean_is_exact_at_a_large_offset():
    X = (np.random.default_rng(0).normal(size=(200_000, 2)) * [1, 0] + 10_000.1).astype("float32")
    centred = ascent.demean(X)
    assert abs(to_float64(centred)[:, 0].mean()) < 1e-6
    assert not centred[:, 1].any()


def test_integers_and_lists_become_floats():
    pixels = np.array([[0, 255], [255, 0], [200, 55]], np.uint8)
    for X in (pixels, pixels.tolist()):
        assert_allclose(ascent.first_n_components(X, 1), [[0.5**0.5, -(0.5**0.5)]], atol=2e-8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ascent.direction([0, 0]), "no direction"),
        (lambda: ascent.first_component(CROSS, [0, 0]), "no direction"),
        (lambda: ascent.first_component(CROSS, [np.nan, 1]), "no direction"),
        (lambda: ascent.first_component(CROSS, [1, 2, 3]), "3 entries"),
        (lambda: ascent.first_component(CROSS[:1]), "two"),
        (lambda: ascent.first_component(CROSS, eta=-1), "eta must be"),
        (lambda: ascent.first_component(CROSS, tol=-1), "tol must be"),
        (lambda: ascent.first_component(CROSS, max_iter=0), "max_iter must be"),
        (lambda: ascent.first_component([[1, 2], [3, np.nan]]), "row 1, column 1"),
        (lambda: ascent.first_n_components(CROSS, 3), "from 1 to 2"),
        (lambda: ascent.variance(np.eye(2), CROSS), "vector"),
        (lambda: ascent.demean([1, 2]), "2D"),
        (lambda: ascent.demean(CROSS * 1j), "Complex"),
        (lambda: ascent.demean(np.ma.masked_less(CROSS, 0)), "masked"),
        (lambda: ascent.demean(scipy.sparse.csr_array(CROSS)), "dense"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_scikit_learn_is_not_imported():
    code = (
        "import sys, xpca.ascent; xpca.ascent.first_n_components([[1, 2], [3, 5]], 1);"
        "print('sklearn' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
