"""The Gram matrix of wide data, from blocks of its columns, and the way back to its axes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xpca._backend import Backend, backend_of, to_numpy
from xpca._operators import cost
from xpca._operators.held import Factor, Matrix
from xpca._operators.orthonormal import completed, orthonormalised
from xpca._operators.preprocessing import Standardising
from xpca._operators.product import BlockProduct, rows_of, shift_for
from xpca._operators.sides import DataOperator, Passes
from xpca._operators.tiles import (
    FACTOR_ROWS_PER_COLUMN,
    SCATTER_ROWS,
    larger,
    operands,
    sum_of_squares,
    triangular_factor,
)
from xpca._sources import Block, Source
from xpca._types import STORED_AS, Array, Precision


class _Reduced(NamedTuple):
    matrix: Array
    rounding: Array | float


def _add(left: _Reduced, right: _Reduced) -> _Reduced:
    return _Reduced(left.matrix + right.matrix, larger(left.rounding, right.rounding))


def _stack(left: _Reduced, right: _Reduced) -> _Reduced:
    backend = backend_of(left.matrix)
    return _Reduced(backend.triangular_factor(backend.stacked([left.matrix, right.matrix])), 0.0)


@dataclass(frozen=True)
class _BlockGram:
    """TᵀT or its triangular factor, where each row of T is a standardised column of the data."""

    precision: Precision
    shift: np.ndarray | None
    factors: np.ndarray | None
    factored: bool

    def __call__(self, block: Block) -> _Reduced:
        backend = backend_of(block.values).for_dtype(self.precision)
        size = block.values.shape[1]
        fewest = FACTOR_ROWS_PER_COLUMN * size if self.factored else SCATTER_ROWS
        rows = backend.tile_rows(block.values, self.precision, fewest)
        with backend.active():
            tiles = self._tiles(backend, block, rows)
            if self.factored:
                return _Reduced(triangular_factor(backend, tiles), 0.0)
            return _Reduced(*sum_of_squares(backend, tiles, rows, self.precision, crossed=True))

    def _tiles(self, backend: Backend, block: Block, rows: int) -> Iterator[Array]:
        dtype = STORED_AS[self.precision]
        factors = None
        if self.factors is not None:
            factors = backend.asarray(rows_of(block, self.factors), dtype)
        shift = shift_for(block, backend, self.shift)
        for span, tile in backend.tiles(block.values, shift, dtype, rows):
            yield tile if factors is None else backend.scale_rows(tile, factors[span])


@dataclass(frozen=True)
class _BlockLift:
    thin: Array
    precision: Precision
    shift: np.ndarray | None
    factors: np.ndarray

    def __call__(self, block: Block) -> Array:
        backend = backend_of(block.values).for_dtype(self.precision)
        with backend.active():
            thin, shift = backend.asarray(self.thin), shift_for(block, backend, self.shift)
            rows = backend.product_rows(
                block.values, self.precision, thin.shape[1], shift is not None
            )
            tiles = operands(backend, block.values, shift, self.precision, rows)
            lifted = backend.stacked([operand.times(thin) for _, operand in tiles])
            factors = backend.asarray(rows_of(block, self.factors), STORED_AS[self.precision])
            return backend.scale_rows(lifted, factors)


class Gram(DataOperator):
    """Runs over the transposed source. Centring and weights act on vectors of length n."""

    def __init__(self, source: Source, standardising: Standardising, weights: Array | None) -> None:
        super().__init__(source, standardising)
        columns = standardising.columns
        weights = np.ones(columns.n_rows) if weights is None else to_numpy(weights)
        self._shares = self.backend.asarray(weights / columns.weight)
        self._roots = self.backend.asarray(np.sqrt(weights / columns.divisor))[:, None]
        self._factors = standardising.factors * (columns.squares > 0)
        # Tiles are scaled only where they must be: by column, or to keep float32 in range.
        self._uniform = standardising.scale is None and 1e-12 < standardising.trace < 1e12

    def held(self, precision: Precision, factored: bool) -> Matrix | Factor:
        shift = self._shift(precision, everywhere=True)
        factors = None if self._uniform else self._factors
        f = _BlockGram(precision, _column(shift), factors, factored)
        work = cost.moments_work(self.source, "factor" if factored else "scatter", precision)
        raw, rounding = self.source.reduce(f, _stack if factored else _add, work)
        unit = self.standardising.trace if self._uniform else 1.0
        if factored:
            return Factor(self._centred(raw.mT).mT / math.sqrt(unit))
        matrix = self._centred(self._centred(self.backend.mirrored(raw)).mT)
        matrix /= unit
        scaling = 0.0 if self.standardising.scale is None else self.standardising.columns.rounding
        return Matrix(matrix, float(rounding) + scaling, len(self._factors))

    def axes(
        self, vectors: Array, values: np.ndarray, count: int, precision: Precision, seed: int
    ) -> Array:
        """`count` orthonormal axes: those of the pairs with variance, then any others."""
        live = int(np.count_nonzero(values))
        lengths = self.backend.asarray(np.sqrt(values[:live]))
        with self._beside_a_pass(vectors):
            thin = self._narrow(self._spread(vectors[:, :live] / lengths), precision)
        # Small pairs are lifted from what is left after the large ones cancel.
        shift = self._shift(precision, everywhere=values[-1] < 1e-3 * values[0])
        f = _BlockLift(thin, precision, _column(shift), self._factors)
        work = cost.mapping_work(self.source, live, precision)
        backend = self.source.resources.backend.for_dtype(precision)
        parts: list[Array] = []
        self.source.map(f, lambda _, rows: parts.append(rows), work)
        lifted = backend.stacked(parts)
        parts.clear()
        return completed(
            backend, orthonormalised(backend, lifted, precision), count, precision, seed
        )

    def _multiply(self, passes: Passes, vectors: Array) -> Array:
        precision, shift, blocks = passes
        # Each product takes one factor of the unit, which keeps both within float32's range.
        unit = math.sqrt(self.standardising.trace) if self.standardising.scale is None else 1.0
        with self._beside_a_pass(vectors):
            thin = self._narrow(self._spread(vectors) / unit, precision)
        f = BlockProduct(thin, precision, _column(shift), row_factors=self._factors * unit)
        product = self._run(f, blocks).product
        with self._beside_a_pass(vectors):
            return self._centred(product) / unit

    def _centred(self, columns: Array) -> Array:
        """Centres and weighs each column over the n rows."""
        centred = columns - self._shares @ columns
        centred *= self._roots
        return centred

    def _spread(self, vectors: Array) -> Array:
        """The transpose of `_centred`."""
        weighted = self._roots * vectors
        return weighted - self._shares[:, None] * self.backend.column_sums(weighted)


def _column(shift: np.ndarray | None) -> np.ndarray | None:
    return None if shift is None else shift[:, None]
