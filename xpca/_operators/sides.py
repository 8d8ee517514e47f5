"""The two symmetric matrices of standardised data A: the covariance AᵀA and the Gram matrix AAᵀ.

They have the same eigenvalues, so a fit takes the smaller.
"""

import math
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from copy import copy
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from xpca._backend import backend_of
from xpca._operators import cost
from xpca._operators.held import Factor, Matrix
from xpca._operators.moments import Moments
from xpca._operators.preprocessing import Standardising
from xpca._operators.product import BlockProduct, Product, Streamed, add_products
from xpca._sources import Source
from xpca._types import STORED_AS, Array, Float, Precision

# Shifting costs a copy of each tile. A mean within this many total spreads is cheaper to
# correct afterwards, and costs a known few digits.
_HARMLESS_OFFSET = 32
_CHEAP_TO_SHIFT = 1 << 20
# Further out than this many spreads, a sparse column is over 90% full, so shifting adds little.
_FULL_COLUMN = 4


def full_columns(mean: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The sparse columns to shift explicitly."""
    return np.abs(mean) > _FULL_COLUMN * np.sqrt(variances)


def _length(vector: np.ndarray) -> float:
    # `norm` would wake BLAS's threads, which then spin through the next pass.
    with np.errstate(over="ignore"):
        return math.sqrt(np.square(vector).sum())


def _shifted_columns(standardising: Standardising, sparse: bool) -> np.ndarray | bool:
    """Which columns to shift before a product."""
    mean = standardising.columns.mean
    if sparse:
        return full_columns(mean, standardising.variances)
    small = standardising.columns.n_rows * len(mean) < _CHEAP_TO_SHIFT
    return small or _length(mean * standardising.factors) > _HARMLESS_OFFSET


class Passes(NamedTuple):
    """What all the passes of one streamed operator share."""

    precision: Precision
    shift: np.ndarray | None
    blocks: int


class DataOperator(ABC):
    def __init__(self, source: Source, standardising: Standardising) -> None:
        self.source = source
        self.standardising = standardising
        self.backend = source.resources.backend.float64_backend

    @abstractmethod
    def _multiply(self, passes: Passes, vectors: Array) -> Array: ...

    def sampled(self, step: int) -> Self | None:
        """About this matrix over `step`, from that share of its terms."""
        if (source := self.source.sampled(step)) is None:
            return None
        sample = copy(self)
        sample.source = source
        return sample

    @property
    def terms(self) -> int:
        """The rows that the matrix is summed over."""
        return self.source.layout.n_rows or self.standardising.columns.n_rows

    def streamed(self, precision: Precision, blocks: int) -> Streamed:
        """The matrix as a product, for a solver that holds a basis of `blocks` blocks."""
        standardising, shift = self.standardising, self._shift(precision)
        offset = _length(standardising.remainder(shift) * standardising.factors)
        scaling = 0.0 if standardising.scale is None else standardising.columns.rounding
        multiply = partial(self._multiply, Passes(precision, shift, blocks))
        return Streamed(self.source, precision, multiply, self.terms, offset, scaling)

    def _shift(self, precision: Precision, everywhere: bool = False) -> np.ndarray | None:
        layout = self.source.layout
        sparse = layout.density is not None
        copied = not sparse and precision != layout.dtype
        chosen = everywhere or copied or _shifted_columns(self.standardising, sparse)
        dtype: Float = max(layout.dtype, STORED_AS[precision])
        shift = (self.standardising.columns.mean * chosen).astype(dtype)
        return shift if np.any(chosen) else None

    def _narrow(self, array: Array, precision: Precision) -> Array:
        backend = self.source.resources.backend.for_dtype(precision)
        return backend.contiguous(array, STORED_AS[precision])

    def _beside_a_pass(self, vectors: Array) -> AbstractContextManager[Any]:
        return self.backend.serial_work(
            16 * math.prod(vectors.shape) / self.backend.rates.bandwidth
        )

    def _run(self, f: BlockProduct, blocks: int) -> Product:
        work = cost.product_work(self.source, f.thin.shape[1], f.precision, blocks)
        product, sums = self.source.reduce(f, add_products, work)
        return Product(self.backend.asarray(product), self.backend.asarray(sums))


class Covariance(DataOperator):
    def _multiply(self, passes: Passes, vectors: Array) -> Array:
        standardising, backend = self.standardising, self.backend
        precision, shift, blocks = passes
        columns = standardising.columns
        # Constant columns are left out, so that no rounding in them can look like variance.
        factors = backend.asarray(standardising.factors * (columns.squares > 0))[:, None]
        remainder = backend.asarray(standardising.remainder(shift))
        thin = self._narrow(vectors * factors, precision)
        with self._beside_a_pass(vectors):
            centre = self._narrow(remainder @ backend.asarray(thin, "float64"), precision)
        unit = columns.weight / columns.n_rows
        f = BlockProduct(thin, precision, shift, centre, weight_unit=unit)
        product, sums = self._run(f, blocks)
        product -= remainder[:, None] * sums
        product *= factors * (unit / columns.divisor)
        return product


def held_covariance(moments: Moments, standardising: Standardising) -> Matrix | Factor:
    """The covariance from `moments` of the form "scatter" or "factor"."""
    backend = backend_of(moments.shift)
    factors = backend.asarray(standardising.factors / math.sqrt(moments.divisor))
    if moments.factor is not None:
        return Factor(moments.factor * factors)
    matrix = moments.scatter * factors
    matrix *= factors[:, None]
    return Matrix(backend.mirrored(matrix), standardising.columns.rounding, moments.counted)
