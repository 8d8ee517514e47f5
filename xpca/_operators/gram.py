"""The n × n Gram matrix of wide data, from blocks of its columns, and the way back to its axes."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xpca._accuracy import Errors
from xpca._backend import CPU, backend_of, is_sparse, to_numpy
from xpca._operators.data import DataOperator
from xpca._operators.held import Factor, Matrix, factor_drift
from xpca._operators.moments import Form
from xpca._operators.orthonormal import completed, orthonormalised
from xpca._operators.preprocessing import Preprocessing
from xpca._operators.product import BlockProduct, rows_of, shift_for
from xpca._operators.rounding import DEVIATIONS, N_PROBES, Rounding, draw_probes, norm_bound
from xpca._operators.sums import (
    Arithmetic,
    ShiftedBlock,
    factor_sums,
    is_low_precision,
    scatter_sums,
)
from xpca._operators.tiles import operands
from xpca._operators.work import mapping_work, moments_work
from xpca._sources import Block, Source
from xpca._types import EPSILON, Array, Float

# Outside this range of total variance, tiles are scaled to keep float32 in range.
_SAFE_TRACES = (1e-12, 1e12)
# Pairs under this share of the largest are lifted from what is left after the large ones cancel.
_SMALL_PAIR = 1e-3


class _Sums(NamedTuple):
    matrix: Array
    """The scatter or its factor."""
    squares: Array
    rounding: Rounding


def _add(left: _Sums, right: _Sums) -> _Sums:
    squares = left.squares + right.squares
    rounding = left.rounding.plus(right.rounding).plus(_float64_noise(squares))
    return _Sums(left.matrix + right.matrix, squares, rounding)


def _float64_noise(squares: Array) -> Rounding:
    return Rounding(noise=EPSILON["float64"] / 2 * squares)


def _stack(left: _Sums, right: _Sums) -> _Sums:
    backend = backend_of(left.matrix)
    factor = backend.triangular_factor(backend.stacked([left.matrix, right.matrix]))
    return _Sums(factor, left.squares + right.squares, Rounding())


@dataclass(frozen=True)
class _BlockGram:
    """TᵀT or its factor, where each row of T is a shifted and scaled column of the data."""

    form: Form
    arithmetic: Arithmetic
    shift: np.ndarray
    factors: np.ndarray | None
    units: np.ndarray

    def __call__(self, block: Block) -> _Sums:
        dtype = self.arithmetic.dtype
        backend = backend_of(block.values).for_dtype(dtype)
        with backend.active():
            factors = None if self.factors is None else rows_of(block, self.factors)
            shift = shift_for(block, backend, self.shift)
            shifted = ShiftedBlock(backend, block, shift, factors, dtype)
            if self.form == "factor":
                sums, factor = factor_sums(shifted, centred=False)
                return _Sums(factor, sums.squares, Rounding())
            sums, rounding = scatter_sums(shifted, self.arithmetic, self.units)
            # The matrix is centred afterwards, so no mean is needed.
            return _Sums(sums.scatter, sums.squares, rounding._replace(mean=0.0))


class _Lifted(NamedTuple):
    rows: Array
    error: Array
    """Of those rows, as random probes see it."""


@dataclass(frozen=True)
class _BlockLift:
    """The rows of AᵀU that belong to a block of the data's columns."""

    thin: Array
    dtype: Float
    shift: np.ndarray | None
    factors: np.ndarray
    seed: int

    def __call__(self, block: Block) -> _Lifted:
        backend, values = backend_of(block.values).for_dtype(self.dtype), block.values
        wide, factors = backend.float64_backend, rows_of(block, self.factors)
        probes = draw_probes(len(factors), N_PROBES, self.seed + block.start + 1)
        with backend.active():
            thin, shift = backend.asarray(self.thin), shift_for(block, backend, self.shift)
            rows = backend.product_rows(values, self.dtype, thin.shape[1], shift is not None)
            scaled_probes = backend.asarray(probes * factors[:, None], self.dtype)
            parts, probed = [], 0.0
            has_short_sums = backend.is_host and not is_sparse(values)
            for span, operand in operands(backend, values, shift, self.dtype, rows):
                parts.append(operand.times(thin))
                # This sums down the tile, and the product along it, so their errors are unrelated.
                multiply = (
                    operand.transposed_times if has_short_sums else operand.short_transposed_times
                )
                probed = probed + wide.asarray(multiply(scaled_probes[span, :]), "float64")
            lifted = backend.scale_rows(
                backend.stacked(parts), backend.asarray(factors, self.dtype)
            )
            seen = backend.short_transposed_times(backend.asarray(probes, self.dtype), lifted)
            return _Lifted(lifted, seen - wide.asarray(probed).mT @ wide.asarray(thin, "float64"))


class Gram(DataOperator):
    """Runs over the transposed source. Centring and weights act on vectors of length n."""

    def __init__(self, source: Source, preprocessing: Preprocessing, weights: Array | None) -> None:
        super().__init__(source, preprocessing)
        columns = preprocessing.columns
        weights = np.ones(columns.n_rows) if weights is None else to_numpy(weights)
        self._shares = self.backend.asarray(weights / columns.weight * preprocessing.is_centred)
        self._roots = self.backend.asarray(np.sqrt(weights / columns.divisor))[:, None]

    def held(self, form: Form, arithmetic: Arithmetic) -> Matrix | Factor:
        """One pass."""
        preprocessing, shift = self.preprocessing, self.shift(arithmetic.dtype, always=True)
        assert shift is not None
        if arithmetic.low and self.source.layout.integer_bytes:
            shift = np.round(shift)
        # Tiles are scaled only where they must be.
        plain = preprocessing.is_uniform and _SAFE_TRACES[0] < preprocessing.trace < _SAFE_TRACES[1]
        factors, unit = (None, preprocessing.trace) if plain else (preprocessing.factors, 1.0)
        roots = to_numpy(self._roots)[:, 0]
        units = np.divide(roots.max(), roots, out=np.zeros(len(roots)), where=roots > 0)
        f = _BlockGram(form, arithmetic, shift[:, None], factors, units)
        work = moments_work(self.source, form, arithmetic)
        raw, squares, rounding = self.source.reduce(f, _stack if form == "factor" else _add, work)
        if form == "factor":
            return Factor(self._centred(raw.mT).mT / math.sqrt(unit), factor_drift(raw, squares))
        matrix = self._centred(self._centred(self.backend.mirrored(raw)).mT)
        matrix /= unit
        rounding = rounding.plus(_float64_noise(2 * squares)).on(CPU)
        diagonal = to_numpy(squares) * roots**2 / unit

        def bound(values: np.ndarray, vectors: Array, images: Array) -> Errors:
            errors = rounding.errors(values, vectors, roots / math.sqrt(unit), diagonal)
            return errors.plus(preprocessing.scaling_errors(values))

        return Matrix(matrix, bound, is_low_precision(arithmetic, rounding))

    def product(self, vectors: Array, dtype: Float, blocks: int, n_probes: int) -> Array:
        preprocessing = self.preprocessing
        # Each product takes one factor of the unit, which keeps both within float32's range.
        unit = math.sqrt(preprocessing.trace) if preprocessing.is_uniform else 1.0
        with self._serial_work(vectors):
            thin = self._for_pass(self._centred_transpose(vectors) / unit, dtype)
        shift, factors = _as_column(self.shift(dtype)), preprocessing.factors * unit
        f = BlockProduct(thin, dtype, shift, row_factors=factors, n_probes=n_probes)
        product = self._run(f, blocks).product
        with self._serial_work(vectors):
            return self._centred(product) / unit

    def axes(
        self, vectors: Array, values: np.ndarray, dtype: Float, seed: int
    ) -> tuple[Array, np.ndarray]:
        """The orthonormal axes Aᵀu/√λ, and what rounding in them adds to their residuals.

        Pairs without variance get random axes that are orthogonal to the others.
        """
        n_varying, size = int(np.count_nonzero(values)), self.n_terms
        lengths = self.backend.asarray(np.sqrt(values[:n_varying]))
        with self._serial_work(vectors):
            thin = self._for_pass(self._centred_transpose(vectors[:, :n_varying] / lengths), dtype)
        shift = _as_column(self.shift(dtype, always=values[-1] < _SMALL_PAIR * values[0]))
        f = _BlockLift(thin, dtype, shift, self.preprocessing.factors, seed)
        parts: list[_Lifted] = []
        work = mapping_work(self.source, n_varying + N_PROBES, dtype)
        self.source.map(f, lambda _, part: parts.append(part), work)
        backend = self.source.resources.backend.for_dtype(dtype)
        moved = norm_bound(to_numpy(sum(part.error for part in parts)))
        lifted = backend.stacked([part.rows for part in parts])
        parts.clear()
        axes = completed(backend, orthonormalised(backend, lifted, dtype), len(values), dtype, seed)

        # An axis is made orthogonal to the larger ones, and so takes on a part of their errors.
        errors = moved * values[:n_varying] + moved[0] * np.sqrt(values[:n_varying] * values[0])
        # A random axis meets only this share of those errors.
        share = min(1, DEVIATIONS / math.sqrt(max(1, size - n_varying)))
        null = share * math.sqrt(np.square(moved * values[:n_varying]).sum())
        return axes, np.pad(errors, (0, len(values) - n_varying), constant_values=null)

    def _centred(self, columns: Array) -> Array:
        """Centres and weighs each column over the n rows."""
        centred = columns - self._shares @ columns
        centred *= self._roots
        return centred

    def _centred_transpose(self, vectors: Array) -> Array:
        weighted = self._roots * vectors
        return weighted - self._shares[:, None] * self.backend.column_sums(weighted)


def _as_column(shift: np.ndarray | None) -> np.ndarray | None:
    return None if shift is None else shift[:, None]
