"""Count, mean and scatter: taken from each block about its own shift, and merged exactly."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from xpca._backend import CPU, Backend, backend_of, is_sparse, to_numpy
from xpca._backend.base import leading_bits
from xpca._backend.sparse import column_moments
from xpca._errors import InputError
from xpca._operators.rounding import Rounding
from xpca._operators.sums import Arithmetic, ShiftedBlock, factor_sums, scatter_sums
from xpca._operators.tiles import require_finite
from xpca._operators.work import moments_work
from xpca._sources import Block, Source
from xpca._types import EPSILON, Array, Float

Form = Literal["columns", "scatter", "factor"]
"""What a pass takes besides each column's mean and variance: nothing, the scatter or its factor."""

_SHIFT_BITS = 12
# Mean squares under these have lost digits to underflow.
_SMALLEST: dict[Float, float] = {"float32": 1e-31, "float64": 1e-290}
_UNIT_ROUNDOFF = EPSILON["float64"] / 2


class RangeError(InputError):
    """The data's squares overflow or underflow the type that they were taken in."""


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
    rounding: Rounding
    precision: str = "float64"
    """The narrowest type of the products that went into it. Empty if it wasn't recorded."""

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
        if backend.owns(self.shift):
            return self
        arrays = ("shift", "offset", "squares", "scatter", "factor")
        moved = {
            name: backend.asarray(getattr(self, name))
            for name in arrays
            if getattr(self, name) is not None
        }
        return self._replace(**moved, rounding=self.rounding.on(backend))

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
        between_squares = between[0, :] ** 2
        squares = left.squares + right.squares + between_squares
        rounding = left.rounding.plus(right.rounding).plus(_sum_rounding(squares, between_squares))
        freedom = a * a * left.freedom + b * b * right.freedom + 2 * a * b
        head = (count, left.counted + right.counted, weight, freedom)
        precision = min(left.precision, right.precision, key=_bits)
        return Moments(*head, shift, offset, squares, scatter, factor, rounding, precision)


def _bits(precision: str) -> int:
    """Of a type such as "int16", or 0 if it is unknown."""
    return int(precision[-2:] or 0)


def about_zero(moments: Moments) -> Moments:
    """The moments that take the origin for the mean, as an uncentred fit does."""
    backend, scatter, factor = backend_of(moments.shift), moments.scatter, moments.factor
    with np.errstate(all="ignore"):
        mean = moments.mean * math.sqrt(moments.weight)
        squares = moments.squares + mean * mean
        if factor is not None:
            factor = backend.triangular_factor(backend.xp.concat([factor, mean[None, :]]))
        if scatter is not None:
            scatter = backend.add_scatter(backend.xp.asarray(scatter, copy=True), mean[None, :])
        rounding = moments.rounding.plus(_sum_rounding(4 * squares, mean * mean))
    zeros = backend.xp.zeros_like(mean)
    return Moments(
        *moments[:4], zeros, zeros, squares, scatter, factor, rounding, moments.precision
    )


def _sum_rounding(squares: Array, between: Array) -> Rounding:
    """Of adding the part `between` means to a float64 scatter, whose diagonal becomes `squares`."""
    error = _UNIT_ROUNDOFF * squares
    return Rounding(noise=error, between=between, squares=error)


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


def take_moments(source: Source, form: Form, arithmetic: Arithmetic, scaled: bool) -> Moments:
    """One pass. `scaled` says that the columns will be divided by their spreads, so that the
    smallest matter as much as the largest."""
    layout, work = source.layout, moments_work(source, form, arithmetic)
    moments = source.reduce(
        BlockMoments(form, arithmetic, layout.dtype, scaled, layout.names), merge, work
    )
    columns = moments.columns()
    if not np.isfinite(columns.offset).all() and not layout.single_pass:
        # This pass only looks for the value to name, and raises when it finds it.
        source.reduce(partial(require_finite, names=layout.names), max, work)
    if not _is_in_range(columns, arithmetic.dtype, scaled):
        raise RangeError(
            f"The data's squares (times their weights) overflow or underflow {arithmetic.dtype}. "
            "Change its unit so that its spread lies between 1e-140 and 1e140."
        )
    return moments._replace(precision=precision_of(arithmetic, source))


def precision_of(arithmetic: Arithmetic, source: Source) -> str:
    """The name of the type that a pass over `source` multiplies in."""
    low = source.resources.backend.low_precision if arithmetic.low else None
    return low.name if low else arithmetic.dtype


def _is_in_range(columns: Moments, dtype: Float, scaled: bool) -> bool:
    if not np.isfinite(columns.squares.sum() + columns.offset.sum()):
        return False
    small = columns.squares <= _SMALLEST[dtype] * columns.weight
    if columns.counted < 2 or not (small.any() if scaled else small.all()):
        return True
    # Zero is right for a constant column, which a tiny shift or any offset rules out.
    tiny_shift = (columns.shift != 0) & (np.abs(columns.shift) < 1e8 * _SMALLEST[dtype] ** 0.5)
    varies = (columns.squares != 0) | (columns.offset != 0)
    if dtype == "float32":
        varies |= tiny_shift | small.all()
    return not (small & varies).any()


@dataclass(frozen=True)
class BlockMoments:
    """The function from a block to its `Moments`."""

    form: Form
    arithmetic: Arithmetic
    dtype: Float
    """The data's result type. The shift is subtracted in this type or a wider one."""
    scaled: bool = False
    names: tuple[object, ...] | None = None

    def __call__(self, block: Block) -> Moments:
        backend = backend_of(block.values).for_dtype(self.arithmetic.dtype)
        weights = _Weights.of(block)
        with np.errstate(all="ignore"), backend.active():
            if self.form == "columns" and is_sparse(block.values):
                moments = _sparse_columns(backend, block.values, weights)
            else:
                moments = self._dense(backend, block, weights)
            if backend.is_host and not math.isfinite(moments.offset.sum()):
                require_finite(block, self.names)
            return _in_units(moments, weights.unit, self.scaled)

    def _dense(self, backend: Backend, block: Block, weights: _Weights) -> Moments:
        wide, values, dtype = backend.float64_backend, block.values, self.arithmetic.dtype
        shift = _shift(backend, values, weights, max(self.dtype, dtype))
        if self.arithmetic.low and holds_integers(backend, values):
            shift = backend.xp.round(shift)
        roots = None if weights.relative is None else np.sqrt(weights.relative)
        shifted = ShiftedBlock(backend, block, shift, roots, dtype)
        factor = None
        if self.form == "scatter":
            units = None if self.scaled else np.ones(values.shape[1])
            sums, rounding = scatter_sums(shifted, self.arithmetic, units)
        else:
            if self.form == "factor":
                sums, factor = factor_sums(shifted, centred=True)
            else:
                sums = shifted.column_sums()
            rounding = shifted.value_rounding(sums.squares)

        # The sums are about the shift, which is near the mean but not on it.
        drift = sums.sums / math.sqrt(weights.total)
        drift_squares = drift * drift
        squares = wide.xp.abs(sums.squares - drift_squares)
        scatter = sums.scatter
        if scatter is not None:
            scatter = wide.add_scatter(scatter, drift[None, :], -1.0)
        rounding = rounding.plus(_sum_rounding(sums.squares, drift_squares))
        head = (values.shape[0], weights.counted, weights.total, weights.freedom)
        shift, offset = wide.asarray(shift, "float64"), sums.sums / weights.total
        return Moments(*head, shift, offset, squares, scatter, factor, rounding)


def holds_integers(backend: Backend, values: Array) -> bool:
    kind = getattr(values.dtype, "kind", None)
    return kind in "biu" if kind else backend.xp.isdtype(values.dtype, ("bool", "integral"))


def _shift(backend: Backend, values: Array, weights: _Weights, dtype: Float) -> Array:
    """A row near the block's mean, and equal to it in constant columns."""
    count, heaviest = values.shape[0], weights.heaviest
    _, anchor = next(backend.tiles(values[heaviest : heaviest + 1, :], None, dtype, 1))
    anchor = anchor[0, :]
    # With 2√n rows, an outlier among them moves the shift by less than the spread it causes.
    step = max(1, math.isqrt(count) // 2)
    # A step with a small factor could pick the same phase of periodic rows every time.
    while math.gcd(step, 2 * 3 * 5 * 7) > 1:
        step -= 1
    sample = values[heaviest % step :: step, :]
    if weights.relative is None:
        shares = backend.ones(sample.shape[0], dtype) / sample.shape[0]
    else:
        chosen = weights.relative[heaviest % step :: step]
        shares = backend.asarray(chosen / chosen.sum(), dtype)
    tiles = backend.tiles(sample, anchor, dtype, backend.tile_rows(sample, dtype))
    offset = sum(backend.matmul(shares[span][None, :], tile)[0, :] for span, tile in tiles)
    # Every shifted integer would end in the offset's last bits, and round the same way in a sum.
    return anchor + leading_bits(offset, _SHIFT_BITS, dtype)


def _sparse_columns(backend: Backend, values: Array, weights: _Weights) -> Moments:
    relative = None if weights.relative is None else backend.asarray(weights.relative)
    shift, offset, squares = column_moments(values, relative)
    head = (values.shape[0], weights.counted, weights.total, weights.freedom)
    rounding = Rounding(squares=backend.sum_error("float64") * squares)
    return Moments(*head, shift, offset, squares, None, None, rounding)


def _in_units(moments: Moments, unit: float, scaled: bool) -> Moments:
    if unit == 1:
        return moments
    return moments._replace(
        weight=unit * moments.weight,
        squares=unit * moments.squares,
        scatter=None if moments.scatter is None else unit * moments.scatter,
        factor=None if moments.factor is None else math.sqrt(unit) * moments.factor,
        rounding=moments.rounding.times(unit, scale_units=scaled),
    )
