"""Population structure from a .bed file, beside `plink2 --pca`.

Debian's plink2 uses the system's BLAS. Install libopenblas0 first, or it is unfairly slow.
"""

import shutil

import numpy as np
import pytest

import xpca
from bench.harness import genotypes
from xpca._bench.race import ours, peer

K = 10


@pytest.mark.skipif(not shutil.which("plink2"), reason="plink2 is not installed")
def test_population_structure(race, quick, thorough, tmp_path):
    """The full size takes minutes, and needs --thorough. PLINK advises `approx` at these sizes."""
    n, d = (300, 2000) if quick else (20_000, 100_000) if thorough else (5000, 20_000)
    genotypes.write_bed(path := tmp_path / "genotypes.bed", n, d)
    found = {}

    def with_xpca():
        pca = xpca.PCA(K, scale="binomial", missing="mean")
        scores, lengths = pca.fit_transform(path), pca.singular_values_
        found["xpca"] = lengths**2 / d, scores / lengths
        return pca

    def with_plink():
        found["plink2"] = genotypes.plink_pca(path, K, "approx")

    contenders = [ours("xpca", with_xpca), peer("plink2 --pca approx", with_plink, target=2)]
    about = f"{n:,} × {d:,}, 1% missing, k = {K}, with scores"
    race("Genotypes", ".bed", contenders, about=about, rounds=1 if thorough else 2)
    path.unlink()
    (values, vectors), (expected_values, expected_vectors) = found["xpca"], found["plink2"]
    np.testing.assert_allclose(values, expected_values, rtol=1e-4)
    np.testing.assert_allclose(abs(vectors), abs(expected_vectors), atol=1e-4, rtol=0)
