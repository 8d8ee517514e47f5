"""The pass that takes the data's moments, and what they say about centring and scaling it."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from xpca._operators import cost
from xpca._operators.moments import BlockMoments, Form, Moments, merge
from xpca._operators.tiles import require_finite
from xpca._sources import Source
from xpca._types import STORED_AS, Float, Precision

# Mean squares under these have lost digits to underflow.
_SMALLEST: dict[Float, float] = {"float32": 1e-31, "float64": 1e-290}


def take_moments(source: Source, form: Form, precision: Precision, scale: bool) -> Moments:
    """One pass, or two if the data's unit is too extreme for float32 squares."""
    layout = source.layout
    work = cost.moments_work(source, form, precision)
    moments = source.reduce(BlockMoments(form, precision, layout.dtype, layout.names), merge, work)
    columns = moments.columns()
    if not np.isfinite(columns.offset).all():
        source.reduce(partial(require_finite, names=layout.names), max, work)
    if _in_range(columns, STORED_AS[precision], scale):
        return moments
    if precision != "float64":
        return take_moments(source, form, "float64", scale)
    raise ValueError(
        "The data's squares (times their weights) overflow or underflow float64. Change its unit "
        "so that its spread lies between 1e-140 and 1e140."
    )


def _in_range(columns: Moments, dtype: Float, scale: bool) -> bool:
    if not np.isfinite(columns.squares.sum() + columns.offset.sum()):
        return False
    small = columns.squares <= _SMALLEST[dtype] * columns.weight
    if columns.counted < 2 or not (small.any() if scale else small.all()):
        return True
    # Zero is right for a constant column, which a tiny shift or any offset rules out.
    tiny_shift = (columns.shift != 0) & (np.abs(columns.shift) < 1e8 * _SMALLEST[dtype] ** 0.5)
    varies = (columns.squares != 0) | (columns.offset != 0)
    if dtype == "float32":
        varies |= tiny_shift | small.all()
    return not (small & varies).any()


class Standardising(NamedTuple):
    """How the data becomes the matrix that is decomposed, whose covariance has trace 1."""

    columns: Moments
    """On the host."""
    scale: np.ndarray | None
    variances: np.ndarray
    """Of the columns, in their own units."""
    trace: float
    """Total variance after scaling."""
    max_rank: int

    @classmethod
    def of(cls, moments: Moments, scale: bool) -> Standardising:
        columns = moments.columns()
        if columns.n_rows > 1 and not columns.weight:
            raise ValueError("All sample weights are zero. At least two must be positive.")
        if columns.counted < 2:
            raise ValueError(too_few_rows(columns.counted))
        variances = columns.squares / columns.divisor
        varying = columns.squares > 0
        spread = np.sqrt(np.where(varying, columns.squares / columns.weight, 1)) if scale else None
        trace = float((variances if spread is None else variances / spread**2).sum())
        max_rank = min(columns.counted - 1, int(np.count_nonzero(varying)))
        return cls(columns, spread, variances, trace, max_rank)

    @property
    def factors(self) -> np.ndarray:
        """Multiplies each centred column, so that the variances add up to 1."""
        factor = self.trace**-0.5
        return np.full(len(self.variances), factor) if self.scale is None else factor / self.scale

    def remainder(self, shift: np.ndarray | None) -> np.ndarray:
        """The mean of the data once `shift` is subtracted."""
        columns = self.columns
        return columns.mean if shift is None else (columns.shift - shift) + columns.offset


def too_few_rows(count: int) -> str:
    return (
        f"PCA needs at least two rows (with a weight above zero) to measure variance, and got "
        f"{count} sample. If the row is one feature, make it a column, as X.reshape(-1, 1) does."
    )
