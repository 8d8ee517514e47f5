"""Xᵀ(XV) in one pass over the data, both products while a tile is in cache."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xpca._accuracy import Errors
from xpca._backend import Backend, backend_of, to_numpy
from xpca._operators import cost
from xpca._operators.base import Operator
from xpca._operators.held import rounding_errors
from xpca._operators.tiles import Sum, operands
from xpca._sources import Block, Source
from xpca._types import EPSILON, STORED_AS, Array, Precision

# Relative errors of a product in units of ε, calibrated against float64. Sparse sums run
# through a whole block in order, where BLAS adds short runs.
_DENSE_ROUNDING = 4
_SPARSE_ROUNDING: dict[Precision, int] = {"float32": 48, "float64": 8}
_FEWEST_PADDED = 8


class Product(NamedTuple):
    product: Array
    sums: Array
    """Of the weighted XV, by column."""


def add_products(left: Product, right: Product) -> Product:
    return Product(left.product + right.product, left.sums + right.sums)


def rows_of(block: Block, per_row: Array) -> Array:
    """The entries of `per_row` that belong to the block of a transposed source."""
    return per_row[block.start : block.start + block.values.shape[0], ...]


def shift_for(block: Block, backend: Backend, shift: np.ndarray | None) -> Array | None:
    """`shift`, which is a row or a column, as the block's tiles take it."""
    if shift is None:
        return None
    return backend.asarray(shift if shift.ndim == 1 else rows_of(block, shift))


@dataclass(frozen=True)
class BlockProduct:
    """Tᵀ·diag(w)·(T·thin − centre) for a block, where T is its values less `shift`."""

    thin: Array
    precision: Precision
    shift: np.ndarray | None
    centre: Array | None = None
    row_factors: np.ndarray | None = None
    """√w, for a transposed source. Otherwise w is the block's own weights over `weight_unit`."""
    weight_unit: float = 1.0

    def __call__(self, block: Block) -> Product:
        backend = backend_of(block.values).for_dtype(self.precision)
        dtype = STORED_AS[self.precision]
        with backend.active():
            thin, weights = backend.asarray(self.thin), self._weights(block)
            centre = None if self.centre is None else backend.asarray(self.centre)
            weights = None if weights is None else backend.asarray(weights, dtype)
            shift = shift_for(block, backend, self.shift)
            rows = backend.product_rows(
                block.values, self.precision, thin.shape[1], shift is not None
            )
            product, sums = Sum(backend, 4 * rows), Sum(backend, 4 * rows)
            for span, operand in operands(backend, block.values, shift, self.precision, rows):
                scores = operand.times(thin)
                if centre is not None:
                    scores -= centre
                if weights is not None:
                    scores = backend.scale_rows(scores, weights[span])
                    if self.row_factors is not None:
                        # One at a time, since a factor's square may be beyond float32.
                        scores = backend.scale_rows(scores, weights[span])
                product.add(operand.transposed_times(scores))
                sums.add(backend.column_sums(scores))
            return Product(product.total(), sums.total())

    def _weights(self, block: Block) -> Array | None:
        if self.row_factors is not None:
            return rows_of(block, self.row_factors)
        return None if block.weights is None else to_numpy(block.weights) / self.weight_unit


class Streamed(Operator):
    """An operator of trace 1 whose every product is a pass over `source`."""

    def __init__(
        self,
        source: Source,
        precision: Precision,
        multiply: Callable[[Array], Array],
        terms: int,
        offset: float,
        rounding: float,
    ) -> None:
        """`offset` is the length of the mean that is left in the tiles, and `rounding` the
        relative error that the columns' scales bring."""
        self.source = source
        self.precision = precision
        self.backend = source.resources.backend.float64_backend
        self.size = source.layout.n_columns
        self._multiply = multiply
        self._terms = terms
        self._offset = offset
        own = _DENSE_ROUNDING if source.layout.density is None else _SPARSE_ROUNDING[precision]
        self._rounding = own * EPSILON[precision]
        self._scale_rounding = rounding

    def multiply(self, vectors: Array) -> Array:
        xp, (size, width) = self.backend.xp, vectors.shape
        spare = cost.padded_width(width) - width
        if spare and width > _FEWEST_PADDED:
            zeros = xp.zeros((size, spare), dtype=vectors.dtype, device=self.backend.device)
            vectors = xp.concat([vectors, zeros], axis=1)
        return self._multiply(vectors)[:, :width]

    def seconds(self, width: int) -> float:
        return self._terms * cost.product_work(self.source, width, self.precision).row_seconds

    def floor(self, values: np.ndarray) -> np.ndarray:
        return np.maximum(self._own_errors(values).residual, super().floor(values))

    def errors(self, values: np.ndarray, vectors: Array) -> Errors:
        residual, value = self._own_errors(values)
        scaling = self._scale_rounding * np.sqrt(values * values[0])
        return Errors(residual + scaling, value + self._scale_rounding * values)

    def _own_errors(self, values: np.ndarray) -> Errors:
        # A pair is a mix of products with random vectors, which reach the mean variance.
        reach = values + 1 / self.size
        residual, value = rounding_errors(self._rounding, values, reach, 1.0, self._terms)
        uncentred = self._rounding / 8 * self._offset * np.sqrt(values)
        mixed = 4 * EPSILON[self.precision] * np.sqrt(values * values[0])
        return Errors(residual + uncentred, value + mixed)
