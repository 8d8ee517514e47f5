"""Inputs and calls that are easy to make slow, each beside the time that it could take."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_digits

import xpca
from bench.harness.fits import race_fits, race_solvers
from xpca._bench import workloads
from xpca._bench.fits import xpca_fit
from xpca._bench.peers import sklearn_fit
from xpca._bench.race import baseline, ours, peer
from xpca._bench.records import DEFAULT
from xpca._bench.workloads import Recipe, Workload


@pytest.mark.parametrize("rows", [32, 128])
def test_small_batches(race, quick, rows):
    """xpca's time includes the solve, so that no batch is left waiting untimed."""
    torch = pytest.importorskip("torch")
    n, d, k = (512, 64, 4) if quick else (8192, 4096, 16)
    workload = Workload(f"batches of {rows} rows", workloads.generate(n, d), k)
    batches = np.split(workload.data, n // rows)

    def accumulate():
        model = xpca.PCA(k, progress=False)
        for batch in batches:
            model.partial_fit(batch)
        return model.explained_variance_

    def bare_products():
        scatter = torch.zeros((d, d), dtype=torch.float64)
        for batch in batches:
            values = torch.from_numpy(batch).double()
            scatter.addmm_(values.T, values)

    contenders = [ours("xpca", accumulate), baseline("addmm_", bare_products, target=1 / 1.2)]
    race(
        "partial_fit of small batches",
        workload.name,
        contenders,
        error=workload.reference.variance_error,
        about=workload.about,
        rounds=2,
    )


def test_sparse_with_a_flat_spectrum(race, quick):
    n, d, entries = (3000, 100, 5) if quick else (500_000, 1000, 20)
    rng = np.random.default_rng(0)
    data = sparse.random_array((n, d), density=entries / d, format="csr", dtype="float32", rng=rng)
    workload = Workload("flat spectrum", data, 2)
    race_solvers(race, "Choice of solver, sparse", workload, rounds=2)


SMALL = {
    "digits": lambda: (load_digits().data, 10),
    "plane": lambda: (workloads.generate(100, 2, "float64"), 2),
    "table": lambda: (workloads.generate(1000, 16, "float64"), 3),
    "all of a square matrix": lambda: (workloads.generate(1000, 1000, "float64"), None),
}


@pytest.mark.parametrize("name", SMALL)
def test_small_fit(race, quick, name):
    data, k = SMALL[name]()
    data = data[:100, :100] if quick else data
    contenders = [
        ours("xpca", partial(xpca_fit, data, k)),
        peer(DEFAULT, partial(sklearn_fit, data, k)),
    ]
    race_fits(race, "Small fits", Workload(name, data, k), contenders, target=1, rounds=8)


def test_first_fit_in_a_new_process(race, quick, tmp_path, pytestconfig):
    """Start-up, imports and compiling are all timed."""
    workload = Recipe(400_000, 256, 32).build("import and first fit", quick)
    np.save(path := tmp_path / "data.npy", workload.data)

    def fit_in_new_process(module):
        code = (
            f"import sys, numpy; from {module} import PCA; "
            f"print(*PCA({workload.k}).fit(numpy.load(sys.argv[1])).explained_variance_)"
        )
        command = [sys.executable, "-c", code, path]
        return np.array(subprocess.check_output(command, cwd=pytestconfig.rootpath).split(), float)

    contenders = [
        ours("xpca", partial(fit_in_new_process, "xpca")),
        peer(DEFAULT, partial(fit_in_new_process, "sklearn.decomposition"), skip="quick" * quick),
    ]
    error = workload.reference.variance_error
    race(
        "A new process",
        workload.name,
        contenders,
        error=error,
        about=workload.about,
        target=1,
        rounds=3,
        in_child=True,
    )
    path.unlink()
