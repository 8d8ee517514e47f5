"""Fits of files: under a memory budget, and in each format beside the library that reads it."""

import shutil
from functools import partial

import numpy as np
import pytest
from sklearn.decomposition import IncrementalPCA

from bench.harness import formats
from bench.harness.fits import race_fits
from xpca._bench import workloads
from xpca._bench.fits import xpca_fit
from xpca._bench.race import NEEDS_THOROUGH, baseline, ours, peer
from xpca._bench.workloads import Recipe, Workload, cell_counts

BUDGETED = "Files under a budget"
FORMATS = "File formats"
BUDGET = 256_000_000
_COPIES = 7  # Of the embeddings, for a file of over 20 budgets.


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)  # pytest would keep the gigabytes of its last three runs.


@pytest.fixture(scope="module")
def embeddings(quick):
    return workloads.dense("embeddings", quick)


def incremental_fit(path, k):
    return IncrementalPCA(k).fit(np.load(path, mmap_mode="r"))


def require_within_budget(record):
    assert (record.ours.peak_bytes or 0) <= BUDGET


def test_embeddings_from_a_file(race, embeddings, folder, thorough, quick):
    path, k = folder / "embeddings.npy", embeddings.k
    np.save(path, embeddings.data)
    contenders = [
        ours("xpca", partial(xpca_fit, path, k, memory=BUDGET)),
        baseline("xpca, in memory", partial(xpca_fit, embeddings.data, k), target=1 / 1.2),
        peer(
            "IncrementalPCA",
            partial(incremental_fit, path, k),
            once=True,
            skip="" if thorough or quick else NEEDS_THOROUGH,
        ),
    ]
    require_within_budget(race_fits(race, BUDGETED, embeddings, contenders))


@pytest.mark.parametrize(
    "work", [pytest.param("fit", marks=pytest.mark.thorough), "fit and transform"]
)
def test_a_file_of_twenty_budgets(race, embeddings, folder, work):
    data, k, path = embeddings.data, embeddings.k, folder / "large.npy"
    n, d = data.shape
    with open(path, "wb") as file:
        header = np.lib.format.header_data_from_array_1_0(data) | {"shape": (_COPIES * n, d)}
        np.lib.format.write_array_header_1_0(file, header)
        for _ in range(_COPIES):
            data.tofile(file)

    def run():
        model = xpca_fit(path, k, memory=BUDGET)
        if work != "fit":
            model.transform(path, out=folder / "scores.npy")
        return model

    def error(model):
        # The copies have the same scatter about the same mean, and only the divisor differs.
        variances = model.explained_variance_.astype(float) * (_COPIES * n - 1) / _COPIES / (n - 1)
        return embeddings.reference.variance_error(variances)

    size = path.stat().st_size
    about = f"{_COPIES * n:,} × {d:,}, k = {k}, {size / 1e9:.1f} GB or {size / BUDGET:.0f} budgets"
    facts = {"about": about, "n_rows": _COPIES * n, "nbytes": size}
    record, _ = race(BUDGETED, work, [ours("xpca", run)], error=error, rounds=1, **facts)
    require_within_budget(record)


def test_wide_data_from_a_file(race, quick, folder):
    workload, path = workloads.dense("wide", quick), folder / "wide.npy"
    np.save(path, workload.data)
    in_memory = partial(xpca_fit, workload.data, workload.k)
    in_memory()  # Loading the compiler counts as start-up, not against the budget.
    contenders = [
        ours("xpca", partial(xpca_fit, path, workload.k, memory=BUDGET)),
        baseline("xpca, in memory", in_memory, target=1 / 1.5),
    ]
    require_within_budget(race_fits(race, BUDGETED, workload, contenders, rounds=3))


def race_format(race, name, form, workload, folder):
    """The target is set against the slower of reading the file and fitting it in memory."""
    pytest.importorskip(form.library)
    path, data, k = folder / f"data{form.ending}", workload.data, workload.k
    form.write(path, data)
    if form.ending == ".mtx" or name in formats.TEXT:
        data = data.astype(np.float64)  # As text is read.
    contenders = [
        ours("xpca", partial(xpca_fit, path, k)),
        baseline(f"read with {form.library}", partial(form.read, path)),
        baseline("xpca, in memory", partial(xpca_fit, data, k)),
    ]
    about = Workload(name, data, k).about
    record, _ = race(
        FORMATS, name, contenders, error=workload.reference.fit_error, about=about, rounds=3
    )
    max(record.rows[1:], key=lambda row: row.seconds).target = 1 / 1.25


@pytest.fixture(scope="module")
def half_of_the_embeddings(embeddings):
    return Workload("half", embeddings.data[: len(embeddings.data) // 2], embeddings.k)


@pytest.mark.parametrize("name", formats.BINARY)
def test_binary_format(race, half_of_the_embeddings, folder, name):
    race_format(race, name, formats.BINARY[name], half_of_the_embeddings, folder)


@pytest.mark.parametrize("name", formats.TEXT)
def test_text_format(race, quick, folder, name):
    race_format(race, name, formats.TEXT[name], Recipe(100_000, 128, 16).build(name, quick), folder)


@pytest.fixture(scope="module")
def cells(quick):
    data, k = (cell_counts(3000, 600, 30), 10) if quick else (cell_counts(25_000, 20_000, 177), 50)
    return Workload("cells", data, k)


@pytest.mark.parametrize("name", formats.SPARSE)
def test_sparse_format(race, cells, folder, name):
    race_format(race, name, formats.SPARSE[name], cells, folder)
