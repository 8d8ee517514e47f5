"""Simulated genotypes in PLINK's files, and plink2's PCA of them."""

import subprocess
from pathlib import Path

import numpy as np

_POPULATIONS = 11
_VARIANTS_AT_ONCE = 1000
_MISSING_IN_256 = 3
# A .bed file has two bits for each call, and one row of calls for each variant.
_MAGIC = b"\x6c\x1b\x01"
_CODES = np.array([0b11, 0b10, 0b00, 0b01], np.uint8)  # For 0, 1 and 2 copies, and no call.


def write_bed(path: Path, n_samples: int, n_variants: int) -> None:
    """Populations that have drifted apart by different amounts, with about 1% of calls missing."""
    rng = np.random.default_rng(0)
    drift = np.geomspace(0.05, 0.2, _POPULATIONS)
    population = np.arange(-(-n_samples // 4) * 4) % _POPULATIONS
    with path.open("wb") as file:
        file.write(_MAGIC)
        for start in range(0, n_variants, _VARIANTS_AT_ONCE):
            count = min(_VARIANTS_AT_ONCE, n_variants - start)
            ancestral = rng.uniform(0.2, 0.8, (count, 1))
            frequencies = (ancestral + drift * rng.standard_normal((count, _POPULATIONS))).clip(
                0, 1
            )
            limits = (255 * frequencies).astype(np.uint8).take(population, axis=1)
            draws = rng.bit_generator.random_raw(-(-3 * limits.size // 8)).view(np.uint8)
            first, second, call = draws[: 3 * limits.size].reshape(3, *limits.shape)
            copies = np.add(first < limits, second < limits, dtype=np.uint8)
            codes = _CODES.take(copies | (call < _MISSING_IN_256) * np.uint8(3))
            codes[:, n_samples:] = 0
            packed = codes[:, ::4] | codes[:, 1::4] << 2 | codes[:, 2::4] << 4 | codes[:, 3::4] << 6
            file.write(packed.tobytes())
    samples = (f"family{row} sample{row} 0 0 0 -9\n" for row in range(n_samples))
    variants = (f"1 rs{column} 0 {column + 1} A G\n" for column in range(n_variants))
    path.with_suffix(".fam").write_text("".join(samples))
    path.with_suffix(".bim").write_text("".join(variants))


def plink_pca(path: Path, k: int, how: str = "meanimpute") -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues and eigenvectors of `plink2 --pca`. "approx" also fills gaps with means."""
    stem = path.with_suffix("")
    command = ["plink2", "--bfile", stem, "--pca", str(k), how, "--out", stem]
    subprocess.run(command, check=True, capture_output=True)
    vectors = np.loadtxt(path.with_suffix(".eigenvec"), usecols=range(2, 2 + k))
    return np.loadtxt(path.with_suffix(".eigenval")), vectors
