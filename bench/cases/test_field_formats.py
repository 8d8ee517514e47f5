"""Fits of each field's own formats, beside the library that reads them."""

import numpy as np
import pytest

from bench.cases.test_files import folder, race_format  # noqa: F401
from bench.harness import field_formats
from xpca._bench.workloads import Recipe, Workload, cell_counts

# ruff: noqa: F811


@pytest.fixture(scope="module")
def vectors(quick):
    return Recipe(150_000, 384, 32).build("vectors", quick)


@pytest.mark.parametrize("name", field_formats.DENSE)
def test_dense_format(race, vectors, folder, name):
    race_format(race, name, field_formats.DENSE[name], vectors, folder)


def test_plink(race, quick, folder):
    n, d = (200, 1000) if quick else (2000, 30_000)
    random = np.random.default_rng(0)
    frequencies = random.uniform(0.1, 0.9, (6, d))[np.arange(n) % 6]  # Six populations.
    calls = sum(random.random((n, d), np.float32) < frequencies for _ in range(2))
    workload = Workload("genotypes", calls.astype(np.float32), 5)
    race_format(race, "PLINK", field_formats.PLINK, workload, folder)


def test_10x_folder(race, quick, folder):
    data = cell_counts(3000, 600, 30) if quick else cell_counts(10_000, 20_000, 177)
    workload = Workload("cells", data.astype(np.float64), 10)
    race_format(race, "10x folder", field_formats.TENX, workload, folder)
