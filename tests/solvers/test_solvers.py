"""The solvers on matrices with a prescribed spectrum, away from any data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from xpca._accuracy import Errors, Goal
from xpca._operators.held import Factor, Matrix
from xpca._solvers import SOLVERS

SIZE = 300
AXES = np.linalg.qr(np.random.default_rng(0).standard_normal((SIZE, SIZE)))[0]
SPECTRA = {
    "harmonic": 1 / np.arange(1, SIZE + 1),
    "tied": 0.8 ** (np.arange(SIZE) // 3) + 1e-3,
    "nearly flat": np.linspace(1, 0.5, SIZE),
}


class Counted(Matrix):
    def __init__(self, spectrum):
        super().__init__(
            AXES * spectrum @ AXES.T, lambda values, *_: Errors(0 * values, 0 * values)
        )
        self.widths = []

    def multiply(self, vectors):
        self.widths.append(vectors.shape[1])
        return super().multiply(vectors)


def goal(n_wanted):
    return Goal(n_wanted, SIZE, 1e-8, "float64")


@pytest.mark.parametrize("name", SOLVERS)
@pytest.mark.parametrize("spectrum", SPECTRA.values(), ids=SPECTRA)
def test_the_leading_pairs_are_found(name, spectrum):
    matrix = Counted(spectrum)
    operator = Factor(np.sqrt(spectrum)[:, None] * AXES.T) if name == "svd" else matrix
    pairs = SOLVERS[name].solve(operator, goal(6))
    vectors = pairs.vectors[:, :6]
    assert_allclose(pairs.values, spectrum[:6], rtol=1e-10)
    residuals = np.linalg.norm(matrix.matrix @ vectors - vectors * pairs.values, axis=0)
    assert_allclose(pairs.solver_errors.residual, residuals, atol=1e-13)
    assert np.all(residuals < 1e-8 * pairs.values)


@pytest.mark.parametrize("name", ["krylov", "gradient"])
def test_a_search_grows_until_it_reaches_a_sum(name):
    spectrum = SPECTRA["harmonic"]
    pairs = SOLVERS[name].solve(Counted(spectrum), goal(float(spectrum[:40].sum()) - 1e-3))
    assert_allclose(pairs.values, spectrum[:40], rtol=1e-10)


@pytest.mark.parametrize("name", ["krylov", "gradient"])
def test_the_steps_grow_as_the_root_of_the_gap(name):
    # With 16 columns the gap is 1.8%. The power method would take ln(1e8) / 0.018 = 1,000 steps.
    operator = Counted(SPECTRA["nearly flat"])
    pairs = SOLVERS[name].solve(operator, goal(6))
    assert len(operator.widths) == len(pairs.history) < 100
    assert np.all(np.diff(pairs.history) > -1e-12)


@pytest.mark.parametrize("name", ["krylov", "gradient"])
def test_a_start_at_the_answer_takes_one_product(name):
    operator = Counted(SPECTRA["harmonic"])
    SOLVERS[name].solve(operator, goal(6), AXES[:, :6])
    assert operator.widths == [16]
