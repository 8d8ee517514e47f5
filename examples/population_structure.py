"""Population structure from PLINK's .bed file, with missing calls, as `plink2 --pca 10 meanimpute`.

    python population_structure.py genotypes.bed

The .bim and .fam files lie beside it.
"""

import sys

import numpy as np

import xpca

pca = xpca.PCA(10, scale="binomial", missing="mean")
scores = pca.fit_transform(sys.argv[1])

# PLINK decomposes the relationship matrix ZZᵀ/m, for m variants.
eigenvalues = pca.singular_values_**2 / pca.n_features_in_
eigenvectors = scores / pca.singular_values_
print(f"{pca.n_samples_:,} samples, {pca.n_features_in_:,} variants")
print("Eigenvalues:", np.round(eigenvalues, 4))
