"""Count, mean and scatter: taken from each block about its own shift, and merged exactly."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from xpca._backend import CPU, Backend, backend_of, is_sparse, to_numpy
from xpca._backend.base import leading_bits
from xpca._backend.sparse import column_moments
from xpca._operators.tiles import (
    FACTOR_ROWS_PER_COLUMN,
    SCATTER_ROWS,
    Sum,
    larger,
    require_finite,
    sum_of_squares,
    triangular_factor,
)
from xpca._sources import Block
from xpca._types import EPSILON, STORED_AS, Array, Float, Precision

Form = Literal["columns", "scatter", "factor"]
_COLUMN_ROWS = 8
_SHIFT_BITS = 12
# Rounding in a reflection grows with its length.
_TALLEST_FACTOR = 4096


class Moments(NamedTuple):
    """Arrays are float64. Sums are weighted, and taken about the mean."""

    n_rows: int
    counted: int
    """Rows whose weight isn't zero."""
    weight: float
    """Σw."""
    freedom: float
    """1 − Σw²/(Σw)², which is (n − 1)/n without weights."""
    shift: Array
    offset: Array
    """The mean is `shift + offset`. Apart, they lose nothing however far out the data lies."""
    squares: Array
    """Σw(x − mean)² for each column."""
    scatter: Array | None
    """Σw(x − mean)(x − mean)ᵀ, in the lower triangle."""
    factor: Array | None
    """In place of `scatter`: a matrix R with RᵀR equal to it."""
    rounding: Array | float
    """Relative error of `squares` and `scatter`."""

    @property
    def mean(self) -> Array:
        return self.shift + self.offset

    @property
    def divisor(self) -> float:
        return self.weight * self.freedom

    @property
    def form(self) -> Form:
        if self.factor is not None:
            return "factor"
        return "columns" if self.scatter is None else "scatter"

    def on(self, backend: Backend) -> Moments:
        arrays = ("shift", "offset", "squares", "scatter", "factor")
        moved = {
            name: backend.asarray(getattr(self, name))
            for name in arrays
            if getattr(self, name) is not None
        }
        return self._replace(**moved, rounding=float(self.rounding))

    def columns(self) -> Moments:
        """Without the d × d part, on the host."""
        return self._replace(scatter=None, factor=None).on(CPU)

    def lower_scatter(self) -> Array:
        return self.scatter if self.factor is None else self.factor.mT @ self.factor


def merge(left: Moments, right: Moments) -> Moments:
    """Chan's formula. Neither argument is changed."""
    count = left.n_rows + right.n_rows
    if not (left.weight and right.weight):
        kept, ignored = (left, right) if left.weight else (right, left)
        # Rows without weight still show their NaN.
        return kept._replace(n_rows=count, offset=kept.offset + 0 * ignored.offset)
    backend = backend_of(left.shift)
    xp, weight = backend.xp, left.weight + right.weight
    a, b = left.weight / weight, right.weight / weight
    scatter = factor = None
    with np.errstate(all="ignore"):
        gap = (right.shift - left.shift) + (right.offset - left.offset)
        between = (gap * math.sqrt(a * right.weight))[None, :]
        if left.form == right.form == "factor":
            factor = backend.triangular_factor(xp.concat([left.factor, right.factor, between]))
        elif left.form != "columns":
            both = left.lower_scatter() + right.lower_scatter()
            scatter = backend.add_scatter(both, between)
        # The heavier side's shift is nearer to the joint mean.
        shift, offset = (
            (left.shift, left.offset + b * gap) if a >= b else (right.shift, right.offset - a * gap)
        )
        return Moments(
            count,
            left.counted + right.counted,
            weight,
            a * a * left.freedom + b * b * right.freedom + 2 * a * b,
            shift,
            offset,
            left.squares + right.squares + between[0, :] ** 2,
            scatter,
            factor,
            # Each merge rounds once more.
            (larger(left.rounding, right.rounding) ** 2 + EPSILON["float64"] ** 2 / 4) ** 0.5,
        )


class _Weights(NamedTuple):
    """A block's weights, over the largest of them."""

    relative: np.ndarray | None
    unit: float
    total: float
    counted: int
    freedom: float
    heaviest: int

    @classmethod
    def of(cls, block: Block) -> _Weights:
        count = block.values.shape[0]
        weights = None if block.weights is None else to_numpy(block.weights)
        heaviest = 0 if weights is None else int(np.argmax(weights))
        unit = 1.0 if weights is None else float(weights[heaviest])
        if weights is None or unit == 0:
            return cls(None, unit, count, count if unit else 0, (count - 1) / count, 0)
        relative = weights / unit
        # Without the heaviest row, so that nothing cancels where it outweighs all others.
        relative[heaviest] = 0
        rest, rest_squares = float(relative.sum()), float(relative @ relative)
        relative[heaviest] = 1
        freedom = (2 * rest + rest * rest - rest_squares) / (1 + rest) ** 2
        return cls(relative, unit, 1 + rest, int(np.count_nonzero(weights)), freedom, heaviest)


@dataclass(frozen=True)
class BlockMoments:
    """The function from a block to its `Moments`."""

    form: Form
    precision: Precision
    dtype: Float
    """The data's result type. The shift is subtracted in this type or a wider one."""
    names: tuple[object, ...] | None = None

    def __call__(self, block: Block) -> Moments:
        backend = backend_of(block.values).for_dtype(self.precision)
        weights = _Weights.of(block)
        with np.errstate(all="ignore"), backend.active():
            if self.form == "columns" and is_sparse(block.values):
                moments = _sparse_columns(backend, block.values, weights)
            else:
                moments = self._dense(backend, block.values, weights)
            if backend.is_host and not math.isfinite(moments.offset.sum()):
                require_finite(block, self.names)
            return _in_units(moments, weights.unit)

    def _dense(self, backend: Backend, values: Array, weights: _Weights) -> Moments:
        exact, dtype = backend.float64_backend, STORED_AS[self.precision]
        fewest = {
            "columns": _COLUMN_ROWS,
            "scatter": SCATTER_ROWS,
            "factor": FACTOR_ROWS_PER_COLUMN * values.shape[1],
        }
        rows = backend.tile_rows(values, self.precision, fewest[self.form])
        if self.form == "factor" and backend.is_host:
            rows = min(rows, max(_TALLEST_FACTOR, fewest["factor"]))
        shift = _shift(backend, values, weights, max(self.dtype, dtype))
        roots = None
        if weights.relative is not None:
            roots = backend.asarray(np.sqrt(weights.relative), dtype)
        ones = backend.ones(min(rows, values.shape[0]), dtype)
        sums = Sum(backend, rows)

        def tiles() -> Iterator[Array]:
            for span, tile in backend.tiles(values, shift, dtype, rows):
                column = ones[: tile.shape[0]] if roots is None else roots[span]
                tile = tile if roots is None else backend.scale_rows(tile, column)
                sums.add(backend.weighted_sums(tile, column))
                # Factoring a leading column of ones out centres the others.
                centred = self.form == "factor"
                yield backend.xp.concat([column[:, None], tile], axis=1) if centred else tile

        scatter = factor = None
        if self.form == "factor":
            whole = triangular_factor(backend, tiles())
            factor = whole[1:, 1:] if whole.shape[0] > 1 else 0 * whole[:, 1:]
            squares, rounding = exact.column_squares(factor), 4 * EPSILON["float64"]
        else:
            crossed = self.form == "scatter"
            raw, rounding = sum_of_squares(backend, tiles(), rows, self.precision, crossed)
            drift = sums.total() / math.sqrt(weights.total)
            about_shift = exact.xp.linalg.diagonal(raw) if crossed else raw
            squares = about_shift - drift * drift
            squares = squares * exact.asarray(squares > 0, "float64")
            rounding = rounding * exact.xp.max((about_shift + 1e-300) / (squares + 1e-300))
            if crossed:
                scatter = exact.add_scatter(raw, drift[None, :], -1.0)
        offset = sums.total() / weights.total
        head = (values.shape[0], weights.counted, weights.total, weights.freedom)
        shift = exact.asarray(shift, "float64")
        return Moments(*head, shift, offset, squares, scatter, factor, rounding)


def _shift(backend: Backend, values: Array, weights: _Weights, dtype: Float) -> Array:
    """A row near the block's mean, and equal to it in constant columns."""
    count, heaviest = values.shape[0], weights.heaviest
    _, anchor = next(backend.tiles(values[heaviest : heaviest + 1, :], None, dtype, 1))
    anchor = anchor[0, :]
    # With 2√n rows, an outlier among them moves the shift by less than the spread it causes.
    step = max(1, math.isqrt(count) // 2)
    sample = values[heaviest % step :: step, :]
    if weights.relative is None:
        shares = backend.ones(sample.shape[0], dtype) / sample.shape[0]
    else:
        chosen = weights.relative[heaviest % step :: step]
        shares = backend.asarray(chosen / chosen.sum(), dtype)
    tiles = backend.tiles(sample, anchor, dtype, backend.tile_rows(sample, dtype, _COLUMN_ROWS))
    offset = sum(shares[span] @ tile for span, tile in tiles)
    # Every shifted integer would end in the offset's last bits, and round the same way in a sum.
    return anchor + leading_bits(offset, _SHIFT_BITS, dtype)


def _sparse_columns(backend: Backend, values: Array, weights: _Weights) -> Moments:
    relative = None if weights.relative is None else backend.asarray(weights.relative)
    shift, offset, squares = column_moments(values, relative)
    head = (values.shape[0], weights.counted, weights.total, weights.freedom)
    return Moments(*head, shift, offset, squares, None, None, 4 * EPSILON["float64"])


def _in_units(moments: Moments, unit: float) -> Moments:
    if unit == 1:
        return moments
    return moments._replace(
        weight=unit * moments.weight,
        squares=unit * moments.squares,
        scatter=None if moments.scatter is None else unit * moments.scatter,
        factor=None if moments.factor is None else math.sqrt(unit) * moments.factor,
    )
