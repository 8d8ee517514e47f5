"""How the data becomes the matrix that is decomposed: centring, scaling and column weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xpca._accuracy import Errors
from xpca._backend import to_numpy
from xpca._errors import InputError, Option
from xpca._operators.moments import Moments, about_zero
from xpca._options import Options
from xpca._types import Array, Float

NO_WEIGHTS = "All sample weights are zero. At least two must be positive."

# Shifting costs a copy of each tile. A mean within this many total spreads is cheaper to take off
# the products instead, and costs a few digits, which the check measures.
_HARMLESS_OFFSET = 32
_CHEAP_TO_SHIFT = 1 << 20
# Further out than this many spreads, a sparse column is over 90% full, so shifting adds little.
_FULL_COLUMN = 4
_TRACES = (1e-290, 1e300)
# Allows for rounding, and for dosages that lie a little outside 0 to 2.
_BINOMIAL_MARGIN = 1.05


class Preprocessing(NamedTuple):
    """Each column, less `mean` and times its factor, gives a covariance of trace 1.

    That unit keeps float32 in range, whatever the data's own unit is.
    """

    centred: Moments
    """Each column's moments about its mean, on the host."""
    columns: Moments
    """The moments that are decomposed: `centred`, or for an uncentred fit, those about zero."""
    scale: np.ndarray | None
    factors: np.ndarray
    """√weight / scale. Zero for constant columns, whose rounding could look like variance."""
    trace: float
    """The total variance after scaling, which is the unit of the operators' values."""
    max_rank: int
    is_uniform: bool
    """Whether all columns are left in their own unit."""
    has_fitted_scale: bool

    @classmethod
    def of(cls, moments: Moments, options: Options) -> Preprocessing:
        """`moments` are those of the kept columns."""
        centred = moments.columns()
        if centred.n_rows > 1 and not centred.weight:
            raise InputError(NO_WEIGHTS)
        if centred.counted < 2:
            raise InputError(too_few_rows(centred.counted))
        columns = centred if options.center else about_zero(centred)
        scale, varying = _scale(centred, options), columns.squares > 0
        factors = varying / (1.0 if scale is None else scale)
        if options.feature_weight is not None:
            factors *= np.sqrt(_of_kept(options.feature_weight, options))
        with np.errstate(over="ignore"):
            trace = float((columns.squares * factors * factors).sum() / columns.divisor)
        if varying.any() and not _TRACES[0] < trace < _TRACES[1]:
            raise InputError(
                "The prepared data's squares overflow or underflow float64. Change its unit, its "
                "scales or its weights, so that its spread lies between 1e-140 and 1e140."
            )
        return cls(
            centred=centred,
            columns=columns,
            scale=scale,
            factors=factors / (trace or 1) ** 0.5,
            trace=trace,
            max_rank=min(columns.counted - options.center, int(np.count_nonzero(varying))),
            is_uniform=scale is None and set(options.feature_weight or ()) <= {0, 1},
            has_fitted_scale=scale is not None and not isinstance(options.scale, tuple),
        )

    @property
    def is_centred(self) -> bool:
        return self.columns is self.centred

    @property
    def variances(self) -> np.ndarray:
        """About `mean`, in the columns' own units."""
        return self.columns.squares / self.columns.divisor

    @property
    def mean(self) -> np.ndarray:
        return self.columns.mean

    @property
    def diagonal(self) -> np.ndarray:
        """Of the covariance that is decomposed."""
        return self.variances * self.factors * self.factors

    def remainder(self, shift: np.ndarray | None) -> np.ndarray:
        """What is left of `mean` once `shift` is subtracted."""
        return self.mean if shift is None else (self.columns.shift - shift) + self.columns.offset

    def shift(self, dtype: Float, sparse: bool, always: bool) -> np.ndarray | None:
        """The row to subtract before a product: the mean, in the columns that need it."""
        chosen: np.ndarray | bool = always
        if self.is_centred and not always:
            is_small = not sparse and self.columns.n_rows * len(self.mean) < _CHEAP_TO_SHIFT
            chosen = is_small or columns_to_shift(self.mean, self.variances, sparse, self.factors)
        return (self.mean * chosen).astype(dtype) if np.any(chosen) else None

    def scaling_errors(self, values: np.ndarray, axes: Array | None = None) -> Errors:
        """What the errors in `scale` add to those of the leading pairs, with these `axes`."""
        relative, lengths = 0.0, 1.0
        if self.has_fitted_scale:
            columns, varying = self.centred, self.centred.squares > 0
            errors = np.broadcast_to(columns.rounding.squares, varying.shape)
            relative = float(np.max(errors[varying] / columns.squares[varying], initial=0))
            if axes is not None and not varying.all():
                # A constant column's scale is exactly 1.
                lengths = np.linalg.norm(to_numpy(axes)[varying], axis=0)
        # A scale is the root of a sum of squares, so it has half of the relative error.
        return Errors(relative / 2 * (values + values[0] * lengths), relative * values)


def _scale(columns: Moments, options: Options) -> np.ndarray | None:
    """What each column is divided by. One that doesn't vary is left as it is."""
    if isinstance(options.scale, tuple):
        return _of_kept(options.scale, options)
    if not options.scale:
        return None
    if options.scale == "binomial":
        variances = _binomial_variances(columns, options)
    else:
        variances = columns.squares / (columns.weight if options.scale is True else columns.divisor)
    return np.sqrt(np.where(variances > 0, variances, 1))


def _binomial_variances(columns: Moments, options: Options) -> np.ndarray:
    # 2 − mean comes from the shift and the offset, so that it keeps its digits.
    mean, rest = columns.mean, (2 - columns.shift) - columns.offset
    variances = columns.squares / columns.weight
    # Values from 0 to 2 have a variance of at most mean × (2 − mean): Bhatia and Davis (2000).
    if len(wrong := np.flatnonzero(variances > _BINOMIAL_MARGIN * mean * rest)):
        first, kept = wrong[0], options.kept_columns()
        raise InputError(
            Option("scale", "binomial"),
            " needs counts from 0 to 2, such as genotypes, but column "
            f"{first if kept is None else kept[first]} has the mean {mean[first]:g} and the "
            f"variance {variances[first]:g}. If missing values have a code, make it NaN.",
        )
    return mean * rest / 2


def _of_kept(per_column: Sequence[float], options: Options) -> np.ndarray:
    kept, vector = options.kept_columns(), np.asarray(per_column, np.float64)
    return vector if kept is None else vector[kept]


def columns_to_shift(
    mean: np.ndarray, variances: np.ndarray, sparse: bool, factors: np.ndarray | None = None
) -> np.ndarray | bool:
    """Where the mean must be subtracted before a product, and not after it.

    With `factors`, dense data is judged by its total spread, which suits a product whose error is
    measured. Otherwise each column is judged by its own.
    """
    if sparse:
        return np.abs(mean) > _FULL_COLUMN * np.sqrt(variances)
    if factors is None:
        return bool((np.abs(mean) > _HARMLESS_OFFSET * np.sqrt(variances)).any())
    with np.errstate(over="ignore"):
        return bool(np.square(mean * factors).sum() > _HARMLESS_OFFSET**2)


def too_few_rows(count: int) -> str:
    return (
        f"PCA needs at least two rows (with a weight above zero) to measure variance, and got "
        f"{count} sample. If the row is one feature, make it a column, as X.reshape(-1, 1) does."
    )
