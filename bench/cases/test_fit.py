"""xpca with default settings against every peer, on generated and real matrices."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import xpca
from bench.harness import real_data
from bench.harness.fits import race_fits, race_peers
from xpca._bench import workloads
from xpca._bench.fits import xpca_fit
from xpca._bench.peers import sklearn_fit
from xpca._bench.race import ours, peer
from xpca._bench.records import ACCURACY, DEFAULT, FIT, REAL, SINGLE_CELL
from xpca._bench.workloads import Recipe, Workload, cell_counts


@pytest.mark.parametrize("name", workloads.DENSE)
def test_generated(race, quick, thorough, name):
    race_peers(race, workloads.dense(name, quick), FIT, thorough, tune=thorough or quick)


def test_sparse(race, quick, thorough):
    data, k = (cell_counts(3000, 600, 30), 10) if quick else (cell_counts(100_000, 20_000, 177), 50)
    race_peers(race, Workload("sparse", data, k), FIT, thorough, tune=thorough or quick)


@pytest.mark.parametrize("name", real_data.MATRICES)
def test_real(race, quick, thorough, name):
    if quick and name != "image patches":
        pytest.skip("the quick size downloads nothing")
    try:
        workload = (
            Workload(name, real_data.image_patches(40), 5) if quick else real_data.workload(name)
        )
    except ModuleNotFoundError as missing:
        pytest.skip(f"{missing.name} is not installed")
    race_peers(race, workload, REAL, thorough, tune=thorough)


def test_single_cell(race, quick):
    """Highly variable genes, about 10% dense. Everybody returns the scores, as scanpy does."""
    data, k = (cell_counts(2000, 200, 25), 10) if quick else (cell_counts(200_000, 2000, 272), 50)
    workload = Workload("single-cell", data, k)

    def fit_transform():
        model = xpca.PCA(k, progress=False)
        model.fit_transform(data)
        return model

    def scanpy_pca(solver, data=data):
        import scanpy

        *_, variances = scanpy.pp.pca(data, k, svd_solver=solver, return_info=True)
        return SimpleNamespace(explained_variance_=variances)

    contenders = [ours("xpca", fit_transform)]
    if not quick:  # Importing scanpy would be a tenth of the quick run.
        pytest.importorskip("scanpy")
        solvers = ("arpack", "covariance_eigh")
        contenders += [peer(f"scanpy {name}", partial(scanpy_pca, name)) for name in solvers]
    race_fits(race, SINGLE_CELL, workload, contenders)


HARD = {
    "means of 1,000": (Recipe(200_000, 100, 10), 1000),
    "variances down to 1e-6": (Recipe(200_000, 40, None, spectrum="steep"), 0),
    "close variances": (Recipe(10_000, 2000, 20, spectrum="flat"), 0),
}


@pytest.mark.parametrize("name", HARD)
def test_accuracy(race, quick, name):
    """Kinds of float32 data on which a fast method can lose its accuracy."""
    recipe, offset = HARD[name]
    workload = recipe.build(name, quick)
    workload.data += np.float32(offset)
    contenders = [
        ours("xpca", partial(xpca_fit, workload.data, workload.k)),
        peer(DEFAULT, partial(sklearn_fit, workload.data, workload.k)),
    ]
    race_fits(race, ACCURACY, workload, contenders, rounds=2)
