"""Each bound of the error check, against simulated errors of its kind."""

import numpy as np
import pytest
import reference

from xpca._operators.rounding import Probes, Rounding, Sketch, draw_probes, norm_bound

SIZE, COUNT = 60, 12
DATA = reference.decaying(2000, SIZE, offset=0) * np.geomspace(1, 0.05, SIZE)
SCATTER = DATA.T @ DATA
VALUES, VECTORS = (part[..., ::-1][..., :COUNT] for part in np.linalg.eigh(SCATTER))


def bound_over_truth(rounding, error):
    """For the residuals, and for the values."""
    bound = rounding.errors(VALUES, VECTORS, np.ones(SIZE), SCATTER.diagonal())
    moved = error @ VECTORS
    values = np.abs((VECTORS * moved).sum(axis=0))
    return bound.residual / np.linalg.norm(moved, axis=0), bound.value / values


def symmetric_noise(rng):
    noise = np.tril(rng.standard_normal((SIZE, SIZE)))
    return noise + np.tril(noise, -1).T


@pytest.mark.parametrize(("width", "factor"), [(8, 7.5), (32, 2.1)])
def test_probes_overstate_a_length_by_the_documented_factor(width, factor):
    ratios = norm_bound(draw_probes(20_000, width, key=1).T)
    assert ratios.min() > 1
    assert np.sqrt(np.mean(ratios**2)) == pytest.approx(factor, rel=0.03)


@pytest.mark.parametrize("seed", range(20))
def test_dither_is_bounded_within_a_small_factor(seed):
    steps = DATA.std(axis=0) / 2000
    rounded = np.floor(DATA / steps + np.random.default_rng(seed).random(DATA.shape)) * steps
    variance = steps**2 / 4
    rounding = Rounding(dither=variance, bias=2000 * variance, noise=2000**0.5 * variance)
    residuals, values = bound_over_truth(rounding, rounded.T @ rounded - SCATTER)
    assert residuals.min() > 1
    assert np.median(residuals) < 6
    assert values.min() > 1


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("kind", ["noise", "one entry", "stretch"])
def test_a_sketch_sees_any_error(seed, kind):
    rng = np.random.default_rng(seed)
    error = {"noise": symmetric_noise(rng), "one entry": np.diag(np.arange(SIZE) == seed)}
    error = error.get(kind, SCATTER) * 1e-5
    probes = Probes.of(rng.uniform(1, 2, SIZE), 8, seed)
    residuals, values = bound_over_truth(
        Rounding(sketch=Sketch(error @ probes.columns(), probes)), error
    )
    assert min(residuals.min(), values.min()) > 1
    assert np.median(residuals) < 30


def test_sketches_with_other_probes_bound_errors_that_add_up():
    error, total = symmetric_noise(np.random.default_rng(0)), Rounding()
    for seed in range(200):
        probes = Probes.of(np.ones(SIZE), 8, seed)
        total = total.plus(Rounding(sketch=Sketch(error @ probes.columns(), probes)))
    assert bound_over_truth(total, 200 * error)[0].min() > 1


def test_the_worst_case_is_reached():
    worst, signs = 1e-9 * SCATTER.diagonal(), np.sign(VECTORS[:, 3])
    error = np.outer(signs * worst**0.5, signs * worst**0.5)
    residuals, values = bound_over_truth(Rounding(worst=worst), error)
    assert min(residuals.min(), values.min()) > 1 - 1e-12
    assert (residuals[3], values[3]) == pytest.approx((1, 1))


def test_moved_columns_are_bounded_in_their_worst_direction():
    scores = DATA @ VECTORS[:, 0] / VALUES[0] ** 0.5
    moved = 1e-7 * np.outer(scores, np.sign(VECTORS[:, 5]) * SCATTER.diagonal() ** 0.5)
    error = DATA.T @ moved + moved.T @ DATA
    residuals, values = bound_over_truth(Rounding(moved=(moved**2).sum(axis=0)), error)
    assert min(residuals.min(), values.min()) > 1
    assert residuals[5] < 2
