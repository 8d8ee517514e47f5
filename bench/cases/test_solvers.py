"""xpca's solvers against each other, by backend, size and workload."""

from functools import partial

import backends
import numpy as np
import pytest

from bench.harness.fits import race_fits, race_solvers
from xpca._bench import gpu, workloads
from xpca._bench.fits import xpca_fit
from xpca._bench.machine import HOST
from xpca._bench.race import ACCURATE_ERROR, baseline, ours, variant
from xpca._bench.records import SIZES
from xpca._bench.workloads import Recipe

BACKENDS = ["numpy", pytest.param("cupy", marks=pytest.mark.gpu)]
ROWS = [1000, 10_000, 100_000, 1_000_000]
TIMED_STEPS = 10


@pytest.mark.parametrize("n", ROWS)
@pytest.mark.parametrize("backend", BACKENDS)
def test_size(race, quick, backend, n):
    if quick and n > ROWS[0]:
        pytest.skip("the quick size takes the first")
    library = backends.load(backend)
    workload = Recipe(n, 128, 8).build("", quick)
    workload.name = f"{backend}: {workload.about}"
    device = gpu.current() if backend == "cupy" else HOST
    keywords = {"about": "", "facts": {"backend": backend}, "device": device, "thorough": True}
    race_solvers(race, SIZES, workload, library.asarray(workload.data), rounds=2, **keywords)


@pytest.mark.thorough
@pytest.mark.parametrize("name", workloads.DENSE)
def test_workload(race, quick, name):
    workload = workloads.dense(name, quick)
    race_solvers(race, "Solvers", workload, thorough=True)


@pytest.mark.parametrize("name", ["square", "large"])
def test_gradient(race, quick, name):
    workload = workloads.dense(name, quick)
    fit = partial(xpca_fit, workload.data, workload.k)
    contenders = [
        ours("gradient", partial(fit, solver="gradient")),
        variant("auto", fit, target=1 / 2),
        baseline("fixed-step loop", partial(climb, workload.data, TIMED_STEPS), target=20),
    ]
    record = race_fits(race, "Gradient solver", workload, contenders, rounds=2)
    steps = steps_needed(workload.reference.spectrum, workload.k)
    loop = record.named("fixed-step loop")
    loop.seconds *= steps / TIMED_STEPS
    loop.note = f"scaled from {TIMED_STEPS} steps to {steps:,}"


def climb(data, steps):
    axis = np.ones(data.shape[1], data.dtype)
    for _ in range(steps):
        axis += data.T @ (data @ axis)
        axis /= np.linalg.norm(axis)


def steps_needed(spectrum, k):
    """The steps of one-at-a-time ascent with deflation, run on the diagonalised covariance.

    It has every advantage: the largest step there is, and a stop as soon as a variance is accurate.
    """
    rng = np.random.default_rng(0)
    found, steps = np.empty((0, len(spectrum))), 0
    for variance in spectrum[:k]:
        axis = rng.standard_normal(len(spectrum))
        while True:
            axis -= (found @ axis) @ found
            axis /= np.linalg.norm(axis)
            if axis @ (spectrum * axis) >= (1 - ACCURATE_ERROR) * variance:
                break
            axis, steps = spectrum * axis, steps + 1
        found = np.vstack([found, axis])
    return steps
