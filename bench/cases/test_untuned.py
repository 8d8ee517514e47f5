"""Shapes that nothing was tuned to, through each way in which users reach a fit."""

import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.decomposition import PCA, IncrementalPCA

import xpca
from bench.harness.fits import race_peers
from xpca._bench.race import baseline, ours, peer
from xpca._bench.records import DEFAULT
from xpca._bench.workloads import Recipe

RECIPES = [
    Recipe(731_000, 37, 5),
    Recipe(123_457, 300, 24, "uint8"),
    Recipe(41_000, 513, 100, "float64"),
    Recipe(17_003, 1536, 128),
    Recipe(1201, 21_000, 12),
]
BATCH_ROWS = 4000
SCRIPT = """
import sys, numpy
from sklearn.decomposition import PCA
model = PCA(int(sys.argv[3]), random_state=0)
numpy.save(sys.argv[2], model.fit_transform(numpy.load(sys.argv[1])))
"""


@pytest.fixture(scope="module", params=RECIPES, ids=lambda recipe: f"{recipe.n}x{recipe.d}")
def workload(request, quick):
    if quick and request.param is not RECIPES[0]:
        pytest.skip("the quick size takes the first")
    workload = request.param.build("", quick)
    workload.name = workload.about
    return workload


def test_fit(race, workload, thorough):
    race_peers(race, workload, "Untuned shapes: fit", thorough, about="", target=1, rounds=3)


def test_fit_transform(race, workload):
    data, k = workload.data, workload.k
    exact = "covariance_eigh" if data.shape[0] > data.shape[1] else "arpack"
    contenders = [
        ours("xpca", lambda: xpca.PCA(k, progress=False).fit_transform(data)),
        peer(f"scikit-learn {exact}", lambda: PCA(k, svd_solver=exact).fit_transform(data)),
    ]
    error, table = workload.reference.scores_error, "Untuned shapes: fit_transform"
    race(table, workload.name, contenders, error=error, target=1, rounds=3)


def test_partial_fit(race, workload, thorough):
    data, k = workload.data, workload.k
    if data.shape[1] > len(data):
        pytest.skip("partial_fit keeps a d × d matrix")
    batches = np.array_split(data, max(2, len(data) // BATCH_ROWS))

    def by_batches(estimator):
        model = estimator(k)
        for batch in batches:
            model.partial_fit(batch)
        return SimpleNamespace(explained_variance_=model.explained_variance_)

    def by_hand():
        """The least that an exact result takes in NumPy, with no check and no shift."""
        scatter, sums = 0, 0
        for batch in batches:
            values = batch.astype(np.float64)
            scatter, sums = scatter + values.T @ values, sums + values.sum(axis=0)
        return np.linalg.eigh(scatter - np.outer(sums, sums) / len(data))

    contenders = [
        ours("xpca", partial(by_batches, xpca.PCA)),
        baseline("float64 sums in NumPy", by_hand, target=1 / 1.2),
    ]
    if thorough:
        contenders.append(peer("IncrementalPCA", partial(by_batches, IncrementalPCA), once=True))
    error, table = workload.reference.fit_error, "Untuned shapes: partial_fit"
    race(table, workload.name, contenders, error=error, rounds=3)


def test_command(race, workload, tmp_path, pytestconfig, quick):
    """`xpca reduce` from .npy to .npy, beside a script that does the same with scikit-learn."""
    source, scores, k = tmp_path / "data.npy", tmp_path / "scores.npy", str(workload.k)
    np.save(source, workload.data)

    def python(*arguments):
        subprocess.run([sys.executable, *arguments], cwd=pytestconfig.rootpath, check=True)

    contenders = [
        ours("xpca", partial(python, "-m", "xpca", "reduce", source, "-k", k, "-o", scores, "-fq")),
        peer(DEFAULT, partial(python, "-c", SCRIPT, source, scores, k), skip="quick" * quick),
    ]
    race(
        "Untuned shapes: the command",
        workload.name,
        contenders,
        error=lambda _: workload.reference.scores_error(np.load(scores)),
        target=1,
        rounds=2,
        in_child=True,
    )
    source.unlink()
