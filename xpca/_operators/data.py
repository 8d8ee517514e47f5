"""The two symmetric matrices of preprocessed data A: the covariance AᵀA and the Gram matrix AAᵀ.

They have the same eigenvalues, so a fit takes the smaller. This is what they share.
"""

import math
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from copy import copy
from typing import Self

import numpy as np

from xpca._accuracy import Errors
from xpca._backend import to_numpy
from xpca._operators.base import Operator, padded_width
from xpca._operators.held import Matrix
from xpca._operators.preprocessing import Preprocessing
from xpca._operators.product import BlockProduct, Product, add_products
from xpca._operators.rounding import N_PROBES, Probes, Sketch, draw_probes, norm_bound, value_bound
from xpca._operators.work import product_work
from xpca._sources import Source
from xpca._types import EPSILON, Array, Float

# Up to this many columns, padding a product would cost more than it saves.
_FEWEST_PADDED = 8


class DataOperator(ABC):
    """Either matrix, before it is held or streamed."""

    def __init__(self, source: Source, preprocessing: Preprocessing) -> None:
        self.source = source
        self.preprocessing = preprocessing
        self.backend = source.resources.backend.float64_backend

    @abstractmethod
    def product(self, vectors: Array, dtype: Float, blocks: int, n_probes: int) -> Array:
        """One pass, while the solver holds `blocks` blocks. The last columns may be probes."""

    @property
    def n_terms(self) -> int:
        """The rows that the matrix is summed over."""
        return self.source.layout.n_rows or self.preprocessing.columns.n_rows

    def sampled(self, step: int) -> Self | None:
        """About this matrix over `step`, from that share of its terms."""
        if (source := self.source.sampled(step)) is None:
            return None
        sample = copy(self)
        sample.source = source
        return sample

    def shift(self, dtype: Float, always: bool = False) -> np.ndarray | None:
        """What is subtracted from each tile before a product in `dtype`."""
        layout = self.source.layout
        sparse = layout.density is not None
        # A tile that has to be converted is shifted on the way, at no cost.
        converted = not sparse and (dtype != layout.dtype or layout.integer_bytes > 0)
        return self.preprocessing.shift(max(layout.dtype, dtype), sparse, always or converted)

    def scaling_errors(self, values: np.ndarray, vectors: Array) -> Errors:
        return self.preprocessing.scaling_errors(values)

    def _for_pass(self, array: Array, dtype: Float) -> Array:
        return self.source.resources.backend.for_dtype(dtype).contiguous(array, dtype)

    def _serial_work(self, vectors: Array) -> AbstractContextManager[object]:
        seconds = 16 * math.prod(vectors.shape) / self.backend.rates.bandwidth
        return self.backend.serial_work(seconds)

    def _run(self, f: BlockProduct, blocks: int) -> Product:
        work = product_work(self.source, f.thin.shape[1] - f.n_probes, f.dtype, blocks)
        product, sums = self.source.reduce(f, add_products, work)
        return Product(self.backend.asarray(product), self.backend.asarray(sums))


class Streamed(Operator):
    """An operator whose every product is a pass over the data.

    With a `seed`, the first pass also multiplies random probes Z, more accurately. Then for any
    vector v and its computed image, Zᵀ·image − (CZ)ᵀv is the image's error, as the probes see it.
    """

    def __init__(self, data: DataOperator, dtype: Float, blocks: int, seed: int | None) -> None:
        self.backend, self.size = data.backend, data.source.layout.n_columns
        self._data, self._dtype, self._blocks = data, dtype, blocks
        self._key = Probes.of(data.preprocessing.factors, N_PROBES, seed or 0).key
        self._probes = None if seed is None else draw_probes(self.size, N_PROBES, self._key)
        self._probed: np.ndarray | None = None

    def multiply(self, vectors: Array) -> Array:
        backend, width, columns = self.backend, vectors.shape[1], [vectors]
        if width > _FEWEST_PADDED and (spare := padded_width(width) - width):
            shape = (self.size, spare)
            columns.append(backend.xp.zeros(shape, dtype=vectors.dtype, device=backend.device))
        n_probes = N_PROBES if self._probes is not None and self._probed is None else 0
        if n_probes:
            columns.append(backend.asarray(self._probes, "float64"))
        vectors = vectors if len(columns) == 1 else backend.xp.concat(columns, axis=1)
        images = self._data.product(vectors, self._dtype, self._blocks, n_probes)
        if n_probes:
            self._probed = to_numpy(images[:, -n_probes:]).copy()
        return images[:, :width]

    def sketch_of(self, matrix: Matrix) -> Sketch:
        """The error of `matrix`, which stands for this operator, as the probes see it."""
        assert self._probes is not None
        image = to_numpy(matrix.multiply(self.backend.asarray(self._probes, "float64")))
        return Sketch(image - self._probed, Probes(self._key, np.ones(self.size), N_PROBES))

    def errors(self, values: np.ndarray, vectors: Array, images: Array) -> Errors:
        if self._probes is None or self._probed is None:
            return Errors(np.zeros(len(values)), np.zeros(len(values)))
        with self.backend.serial_work(self.size * len(values) / self.backend.rates.bandwidth):
            axes = to_numpy(vectors)
            seen = self._probes.T @ to_numpy(images) - self._probed.T @ axes
            measured = Errors(norm_bound(seen), value_bound(seen, axes, self._probes))
        # The probes share the shifted values, the rounded weights and the mean with the product.
        moved, roots = EPSILON[self._dtype] / 2, np.sqrt(values)
        preprocessing = self._data.preprocessing
        columns, factors = preprocessing.columns, preprocessing.factors
        moved_mean = float(np.sum(columns.rounding.mean * factors * factors / columns.divisor))
        shared = Errors(
            moved * (roots[0] + roots + 2 * roots[0] * roots) + moved_mean,
            moved * (2 * roots + 2 * values + moved) + moved_mean,
        )
        return measured.plus(shared).plus(self._data.scaling_errors(values, axes))
