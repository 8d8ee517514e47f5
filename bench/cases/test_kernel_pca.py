"""Kernel PCA beside scikit-learn's, and at a size whose kernel matrix doesn't fit in memory."""

from functools import cache, partial

import numpy as np
import pytest
from sklearn.decomposition import KernelPCA
from sklearn.metrics.pairwise import rbf_kernel

import xpca
from xpca._bench import workloads
from xpca._bench.race import NEEDS_THOROUGH, ours, peer
from xpca._bench.workloads import Workload

TABLE = "Kernel PCA"
COLUMNS, COMPONENTS, GAMMA = 32, 10, 0.1
JUDGED_ROWS = 500


def xpca_fit(data):
    return xpca.KernelPCA(COMPONENTS, kernel="rbf", gamma=GAMMA, progress=False).fit(data)


def sklearn_fit(data, solver):
    model = KernelPCA(COMPONENTS, kernel="rbf", gamma=GAMMA, eigen_solver=solver, random_state=0)
    return model.fit(data)


def rows(count, dtype):
    """The same values in either type, so that one reference serves both."""
    return workloads.generate(count, COLUMNS).astype(dtype)


@cache
def true_eigenvalues(count):
    return sklearn_fit(rows(count, "float64"), "arpack").eigenvalues_


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_beside_scikit_learn(race, quick, thorough, dtype):
    data = rows(600 if quick else 10_000, dtype)
    true = true_eigenvalues(len(data))
    slow = "" if quick or thorough else NEEDS_THOROUGH
    contenders = [
        ours("xpca", partial(xpca_fit, data)),
        peer("scikit-learn arpack", partial(sklearn_fit, data, "arpack")),
        peer("scikit-learn randomized", partial(sklearn_fit, data, "randomized")),
        peer("scikit-learn dense", partial(sklearn_fit, data, "dense"), skip=slow),
    ]
    race(
        TABLE,
        dtype,
        contenders,
        error=lambda model: np.abs(model.eigenvalues_ / true - 1).max(),
        data=data,
        about=Workload(dtype, data, COMPONENTS).about,
        target=2,
        rounds=2,
    )


@pytest.mark.thorough
def test_rows_past_the_matrix(race, quick):
    data = rows(2000 if quick else 100_000, "float32")
    judged = slice(None, None, len(data) // JUDGED_ROWS)
    kernel = rbf_kernel(data[judged].astype(float), data.astype(float), gamma=GAMMA)

    def residual(model):
        vectors = model.eigenvectors_.astype(float)
        expected = vectors[judged] * model.eigenvalues_
        # Centring the kernel on the left shifts each column by a constant.
        misses = kernel @ (vectors - vectors.mean(axis=0)) - expected
        return (misses.std(axis=0) / expected.std(axis=0)).max()

    record, _ = race(
        TABLE,
        "many rows",
        [ours("xpca", partial(xpca_fit, data), once=True)],
        error=residual,
        data=data,
        about=Workload("many rows", data, COMPONENTS).about,
    )
    assert (record.ours.peak_bytes or 0) < 2e9
