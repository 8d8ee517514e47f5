"""The matrices: a matrix and the components wanted of it, and generated ones."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import fft, sparse

from xpca._bench.reference import LeadingReference, Reference

# The variance along the i-th axis, for i from 1.
SPECTRA: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "harmonic": lambda i: 1 / i,
    "steep": lambda i: 0.7 ** np.minimum(i - 1, 39),  # Down to a noise floor of 1e-6.
    "flat": np.ones_like,
    "clustered": lambda i: 1 / np.ceil(i / 8) ** 2,  # Ties in eights.
}


_CELLS_AT_ONCE = 10_000
_MOST_FOR_SPECTRUM = 6000  # The whole spectrum of a larger matrix takes minutes.


@dataclass
class Workload:
    """A matrix in memory, dense or sparse, and the components wanted of it."""

    name: str
    data: Any
    k: float | None

    @cached_property
    def reference(self) -> Reference:
        if isinstance(self.k, int) and min(self.data.shape) > max(10 * self.k, _MOST_FOR_SPECTRUM):
            return LeadingReference(self.data, self.k)
        return Reference(self.data)

    @property
    def about(self) -> str:
        n, d = self.data.shape
        stored = f" CSR, {self.data.nnz:,} entries" if sparse.issparse(self.data) else ""
        return f"{n:,} × {d:,}{stored}, {self.data.dtype}, k = {self.k or 'all'}"


@dataclass(frozen=True)
class Recipe:
    n: int
    d: int
    k: float | None
    dtype: str = "float32"
    spectrum: str = "harmonic"

    def shrunk(self) -> "Recipe":
        """The same kind of problem, small enough for CI."""
        n, d = (min(self.n, 3000), min(self.d, 160))
        if self.d > self.n:
            n, d = (min(self.n, 100), min(self.d, 600))
        return replace(self, n=n, d=d, k=self.k and min(self.k, 20))

    def scaled(self, factor: float) -> "Recipe":
        """With the longer side times `factor`, but long enough for k."""
        side = max(round(max(self.n, self.d) * factor), 2 * int(self.k or 1))
        return replace(self, n=side) if self.n >= self.d else replace(self, d=side)

    def build(self, name: str, quick: bool = False) -> Workload:
        recipe = self.shrunk() if quick else self
        data = generate(recipe.n, recipe.d, recipe.dtype, recipe.spectrum)
        return Workload(name, data, recipe.k)


DENSE = {
    "narrow": Recipe(2_000_000, 64, 10),
    "tall": Recipe(500_000, 256, 32),
    "images": Recipe(70_000, 784, 50, "float64"),
    "embeddings": Recipe(200_000, 1024, 64),
    "fraction": Recipe(20_000, 2048, 0.9),
    "square": Recipe(20_000, 5000, 50),
    "wide": Recipe(2000, 100_000, 20),
    "large": Recipe(100_000, 4096, 16),
}


def dense(name: str, quick: bool = False) -> Workload:
    return DENSE[name].build(name, quick)


def generate(n: int, d: int, dtype: str = "float32", spectrum: str = "harmonic") -> np.ndarray:
    """Normal rows with the spectrum's variances along rotated axes, and means from N(0, 0.3²).

    The rotation is a cosine transform between a shuffle and random signs: a d × d matrix
    would not fit in memory for the wide shapes.
    """
    working: Any = np.float64 if dtype == "float64" else np.float32
    rng = np.random.default_rng(0)
    variances = SPECTRA[spectrum](np.arange(1.0, d + 1))
    spreads = rng.permutation(np.sqrt(variances)).astype(working)
    signs = rng.choice([-1, 1], d).astype(working)
    means = rng.normal(0, 0.3, d).astype(working)
    data = np.empty((n, d), dtype)
    step = max(1, (1 << 18) // d)

    def fill(start: int) -> None:
        rows = data[start : start + step]
        values = np.random.default_rng([1, start]).standard_normal(rows.shape, working)
        values *= spreads
        values = fft.idct(values, norm="ortho", overwrite_x=True)
        values *= signs
        if dtype == "uint8":  # As pixels: a spread of 40 around mid-grey.
            rows[:] = np.clip(128.5 + values * (40 / np.sqrt(variances.mean())), 0, 255)
        else:
            np.add(values, means, out=rows)

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, range(0, n, step)))
    return data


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
