"""Single-cell counts, against scikit-learn's ARPACK."""

import numpy as np
from scipy import sparse

from bench.fits import race_peers
from bench.workloads import Workload

_CELLS_AT_ONCE = 10_000


def cell_counts(n_cells: int, n_genes: int, molecules: int, n_types: int = 60) -> sparse.csr_array:
    """log(1 + count) of molecules drawn from the gene profile of each cell's type.

    As in droplet sequencing, a few genes are in most cells and most genes in very few, and
    both the cells' depths and the types' sizes are uneven.
    """
    rng = np.random.default_rng(0)
    profiles = rng.lognormal(0, 1.5, n_genes) * rng.lognormal(0, 0.7, (n_types, n_genes))
    profiles /= profiles.sum(axis=1, keepdims=True)
    shares = rng.dirichlet(np.full(n_types, 4))
    parts = []
    for start in range(0, n_cells, _CELLS_AT_ONCE):
        size = min(_CELLS_AT_ONCE, n_cells - start)
        depths = np.ceil(molecules * rng.lognormal(0, 0.4, size)).astype(int)
        types = np.repeat(rng.choice(n_types, size, p=shares), depths)
        genes = np.empty(len(types), np.int32)
        for kind, profile in enumerate(profiles):
            genes[types == kind] = rng.choice(n_genes, np.count_nonzero(types == kind), p=profile)
        cells = np.repeat(np.arange(size, dtype=np.int32), depths)
        ones = np.ones(len(genes), np.float32)
        parts.append(sparse.csr_array((ones, (cells, genes)), shape=(size, n_genes)).log1p())
    return sparse.vstack(parts, format="csr")


def test_sparse(race, quick):
    data, k = (cell_counts(3000, 600, 30), 10) if quick else (cell_counts(100_000, 20_000, 177), 50)
    race_peers(race, Workload("sparse", data, k, target=4))
