"""Single-cell counts, against scikit-learn's ARPACK."""

from bench.harness.fits import race_peers
from xpca._bench.workloads import Workload, cell_counts


def test_sparse(race, quick):
    data, k = (cell_counts(3000, 600, 30), 10) if quick else (cell_counts(100_000, 20_000, 177), 50)
    race_peers(race, Workload("sparse", data, k, target=4))
