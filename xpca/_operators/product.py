"""Xᵀ(XV) for one block, with both products done while a tile is in cache."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xpca._backend import Backend, backend_of, is_sparse, to_numpy
from xpca._operators.tiles import Sum, operands
from xpca._sources import Block
from xpca._types import Array, Float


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
    dtype: Float
    shift: np.ndarray | None
    centre: Array | None = None
    row_factors: np.ndarray | None = None
    """√w, for a transposed source. Otherwise w is the block's own weights over `weight_unit`."""
    weight_unit: float = 1.0
    n_probes: int = 0
    """The last columns of `thin` that are probes, which are multiplied more accurately."""

    def __call__(self, block: Block) -> Product:
        backend = backend_of(block.values).for_dtype(self.dtype)
        width, xp = self.thin.shape[1] - self.n_probes, backend.float64_backend.xp
        with backend.active():
            own = self._product(backend, block, slice(0, width), self.dtype)
            if not self.n_probes:
                return own
            # A GPU may be slow in float64, so there the probes take short sums instead.
            short = not (backend.is_host or is_sparse(block.values))
            columns, dtype = slice(width, None), self.dtype if short else "float64"
            probed = self._product(backend, block, columns, dtype, short)
            return Product(*(xp.concat(pair, axis=-1) for pair in zip(own, probed, strict=True)))

    def _product(
        self, backend: Backend, block: Block, columns: slice, dtype: Float, short: bool = False
    ) -> Product:
        values, shift = block.values, shift_for(block, backend, self.shift)
        if shift is not None and dtype != self.dtype:
            shift = backend.asarray(shift, dtype)
        thin, weights = backend.asarray(self.thin[:, columns], dtype), self._weights(block)
        centre = None if self.centre is None else backend.asarray(self.centre[columns], dtype)
        squared = weights if weights is None or self.row_factors is None else weights**2
        if fused := backend.fused_product(values, shift, thin, centre, squared):
            return Product(*fused)

        weights = None if weights is None else backend.asarray(weights, dtype)
        rows = backend.product_rows(values, dtype, thin.shape[1], shift is not None)
        product, sums = Sum(backend, 4 * rows), Sum(backend, 4 * rows)
        for span, operand in operands(backend, values, shift, dtype, rows):
            scores = operand.times(thin)
            if centre is not None:
                scores -= centre
            if weights is not None:
                scores = backend.scale_rows(scores, weights[span])
                if self.row_factors is not None:
                    # One at a time, since a factor's square may be beyond float32.
                    scores = backend.scale_rows(scores, weights[span])
            multiply = operand.short_transposed_times if short else operand.transposed_times
            product.add(multiply(scores))
            sums.add(backend.column_sums(scores))
        return Product(product.total(), sums.total())

    def _weights(self, block: Block) -> Array | None:
        if self.row_factors is not None:
            return rows_of(block, self.row_factors)
        return None if block.weights is None else to_numpy(block.weights) / self.weight_unit
