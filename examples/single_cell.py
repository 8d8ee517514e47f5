"""From raw counts in an .h5ad file to scanpy's X_pca, with the counts left on disk.

    python single_cell.py counts.h5ad

This does the work of scanpy's normalize_total, log1p, scale and pca, on the genes marked
`highly_variable` if there are any. `scanpy.pp.neighbors` can follow. Needs anndata.
"""

import sys

import anndata

import xpca

cells = anndata.read_h5ad(sys.argv[1], backed="r")
pca = xpca.PCA(
    min(50, min(cells.shape) - 1),
    preprocess=["total:1e4", "log1p"],
    scale="correlation",
    feature_weight=cells.var.get("highly_variable"),
)
cells.obsm["X_pca"] = pca.fit_transform(cells)
cells.varm["PCs"] = pca.components_.T
cells.uns["pca"] = {
    "variance": pca.explained_variance_,
    "variance_ratio": pca.explained_variance_ratio_,
}
print(cells)
