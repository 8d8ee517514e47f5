"""How the data becomes the matrix that is decomposed: centring, scaling and column weights."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from xpca._accuracy import Errors
from xpca._errors import InputError
from xpca._operators.moments import Moments
from xpca._options import Options
from xpca._types import Float

# Shifting costs a copy of each tile. A mean within this many total spreads is cheaper to take off
# the products instead, and costs a few digits, which the check measures.
_HARMLESS_OFFSET = 32
_CHEAP_TO_SHIFT = 1 << 20
# Further out than this many spreads, a sparse column is over 90% full, so shifting adds little.
_FULL_COLUMN = 4


class Preprocessing(NamedTuple):
    """Each column, less `mean` and times its factor, gives a covariance of trace 1.

    That unit keeps float32 in range, whatever the data's own unit is.
    """

    columns: Moments
    """On the host."""
    scale: np.ndarray | None
    variances: np.ndarray
    """Of the columns, in their own units."""
    factors: np.ndarray
    """Zero for constant columns, so that no rounding in them can look like variance."""
    trace: float
    """The total variance after scaling, which is the unit of the operators' values."""
    max_rank: int

    @classmethod
    def of(cls, moments: Moments, options: Options) -> Preprocessing:
        columns = moments.columns()
        if columns.n_rows > 1 and not columns.weight:
            raise InputError("All sample weights are zero. At least two must be positive.")
        if columns.counted < 2:
            raise InputError(too_few_rows(columns.counted))
        variances = columns.squares / columns.divisor
        varying = columns.squares > 0
        scale = None
        if options.scale:
            scale = np.sqrt(np.where(varying, columns.squares / columns.weight, 1))
        factors = varying / (1.0 if scale is None else scale)
        trace = float((variances * factors * factors).sum())
        max_rank = min(columns.counted - 1, int(np.count_nonzero(varying)))
        return cls(columns, scale, variances, factors / (trace or 1) ** 0.5, trace, max_rank)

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
        if always:
            chosen: np.ndarray | bool = True
        elif sparse:
            chosen = full_columns(self.mean, self.variances)
        else:
            with np.errstate(over="ignore"):
                is_far = np.square(self.mean * self.factors).sum() > _HARMLESS_OFFSET**2
            chosen = is_far or self.columns.n_rows * len(self.mean) < _CHEAP_TO_SHIFT
        return (self.mean * chosen).astype(dtype) if np.any(chosen) else None

    def scaling_errors(self, values: np.ndarray) -> Errors:
        """What the errors in `scale` add to those of the leading pairs."""
        relative = 0.0
        if self.scale is not None:
            columns, varying = self.columns, self.factors > 0
            errors = np.broadcast_to(columns.rounding.squares, varying.shape)
            relative = float(np.max(errors[varying] / columns.squares[varying]))
        # A scale is the root of a sum of squares, so it has half of the relative error.
        return Errors(relative / 2 * (values + values[0]), relative * values)


def full_columns(mean: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The columns of a sparse matrix to shift explicitly."""
    return np.abs(mean) > _FULL_COLUMN * np.sqrt(variances)


def too_few_rows(count: int) -> str:
    return (
        f"PCA needs at least two rows (with a weight above zero) to measure variance, and got "
        f"{count} sample. If the row is one feature, make it a column, as X.reshape(-1, 1) does."
    )
