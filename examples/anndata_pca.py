"""The PCA step of a single-cell analysis, on the sparse matrix of an AnnData object.

The results go where `scanpy.pp.pca` puts them, so `scanpy.pp.neighbors` can follow.
Pass a .h5ad file of raw counts, or nothing for simulated ones. Needs anndata.
"""

import sys

import anndata
import numpy as np
from scipy import sparse

import xpca


def simulated_cells(n_cells: int = 3000, n_genes: int = 2000, n_types: int = 6) -> anndata.AnnData:
    rng = np.random.default_rng(0)
    rates = rng.lognormal(-3.5, 1.5, n_genes) * rng.lognormal(0, 0.8, (n_types, n_genes))
    counts = rng.poisson(rates[rng.integers(n_types, size=n_cells)])
    return anndata.AnnData(sparse.csr_matrix(counts, dtype=np.float32))


def log_normalised(counts: sparse.csr_matrix) -> sparse.csr_matrix:
    """Scale each cell to the median depth and take log(1 + x). Zeros stay zeros."""
    counts = sparse.csr_matrix(counts, dtype=np.float32)
    depths = np.maximum(np.ravel(counts.sum(axis=1)), 1)
    return (sparse.diags(np.median(depths) / depths) @ counts).log1p()


def add_pca(adata: anndata.AnnData, n_components: int = 50) -> xpca.PCA:
    # scale=True stands in for scanpy.pp.scale, which would make the matrix dense.
    pca = xpca.PCA(n_components, scale=True)
    adata.obsm["X_pca"] = pca.fit_transform(adata.X)
    adata.varm["PCs"] = pca.components_.T
    adata.uns["pca"] = {
        "variance": pca.explained_variance_,
        "variance_ratio": pca.explained_variance_ratio_,
    }
    return pca


def main() -> None:
    adata = anndata.read_h5ad(sys.argv[1]) if sys.argv[1:] else simulated_cells()
    adata.X = log_normalised(adata.X)
    pca = add_pca(adata)
    print(adata)
    print("Leading variances:", np.round(pca.explained_variance_[:8], 1))
    print(f"Largest residual {max(pca.report_.residuals):.1e}, {pca.report_.passes} passes")


if __name__ == "__main__":
    main()
