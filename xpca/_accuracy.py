"""The accuracy contract: what a fit aims for, and the verdict on what it found."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xpca._types import EPSILON, Array, Float

# Storing an axis in the result type alone costs up to ελ₁ of residual, and LAPACK a few more.
_RESIDUAL_FLOOR = 10
# A backward-stable SVD moves each singular value by a few εσ₁, so a variance by twice that.
_VARIANCE_FLOOR = 20
# An iteration aims a little under what is allowed, leaving room for rounding.
_AIM = 0.85
# Long float64 sums of like values drift, which stretches a variance by up to this many ε.
_STRETCH = 64


def default_tol(dtype: Float) -> float:
    return 1e-4 if dtype == "float32" else 1e-8


def allowed_residual(values: Array, largest: float, tol: float, dtype: Float) -> Array:
    return tol * values + _RESIDUAL_FLOOR * EPSILON[dtype] * largest


def negligible_variance(largest: float, dtype: Float) -> float:
    return (_RESIDUAL_FLOOR * EPSILON[dtype]) ** 2 * largest


def allowed_variance_error(values: Array, largest: float, tol: float, dtype: Float) -> Array:
    rounding = _VARIANCE_FLOOR * EPSILON[dtype] * np.sqrt(values * largest)
    return tol * values + rounding + negligible_variance(largest, dtype)


class Errors(NamedTuple):
    """For each pair, how far rounding in an operator may have moved its residual and its value."""

    residual: np.ndarray
    value: np.ndarray


class Pairs(NamedTuple):
    """Leading eigenpairs of an operator, as a solver found them."""

    values: np.ndarray
    """Falling and not negative, on the host."""
    vectors: Array
    """Orthonormal columns on the operator's backend. Spare ones may follow the wanted."""
    residuals: np.ndarray
    """‖Cv − λv‖ for the operator as computed."""
    value_errors: np.ndarray
    history: tuple[float, ...]
    """The sum of the wanted values after each iteration."""


class Goal(NamedTuple):
    """Which pairs are wanted, and how exactly."""

    n_wanted: int | float | Callable[[np.ndarray], int]
    """A count, a sum of values to pass, or a rule over the whole spectrum."""
    most: int
    """The largest count that a sum may come to."""
    tol: float
    dtype: Float
    max_iter: int = 1000
    seed: int = 0

    def wanted(self, values: np.ndarray) -> int:
        """The count, given the leading `values`. One more than these if they fall short."""
        if isinstance(self.n_wanted, int):
            return self.n_wanted
        if callable(self.n_wanted):
            return self.n_wanted(values[: self.most])
        return min(self.most, int(np.searchsorted(np.cumsum(values), self.n_wanted, "right")) + 1)

    def aim(self, values: np.ndarray, floor: np.ndarray) -> np.ndarray:
        """The stopping rule: residuals under these meet the contract, if the `floor` lets them."""
        largest = values[0]
        residual = allowed_residual(values, largest, self.tol, self.dtype)
        value = allowed_variance_error(values, largest, self.tol, self.dtype)
        return np.maximum(_AIM * np.minimum(residual, value) - floor, floor)


class Verdict(NamedTuple):
    values: np.ndarray
    """With those that are only rounding set to zero."""
    residuals: np.ndarray
    """As reported: at most `tol` where the pair meets the contract."""
    converged: bool


def judge(pairs: Pairs, errors: Errors, goal: Goal, max_rank: int) -> Verdict:
    """Hold `pairs` against the contract. Values past `max_rank` are known to be zero."""
    values, largest = pairs.values.copy(), pairs.values[0]
    stored = EPSILON[goal.dtype] * largest + _STRETCH * EPSILON["float64"] * values
    lost = errors.value + np.minimum(pairs.value_errors, 10 * EPSILON["float64"] * largest)
    noise = values <= np.maximum(lost, negligible_variance(largest, goal.dtype))
    noise[0] = False
    noise[max_rank:] = True
    values[np.logical_or.accumulate(noise)] = 0.0
    dropped = pairs.values - values
    residual = pairs.residuals + errors.residual + dropped + stored
    excess = residual / allowed_residual(values, largest, goal.tol, goal.dtype)
    allowed = allowed_variance_error(pairs.values, largest, goal.tol, goal.dtype)
    doubt = (np.maximum(pairs.value_errors + errors.value, dropped) / allowed)[:max_rank]
    # A variance that isn't resolved shows as a residual over tol, even where its axis is fine.
    excess[:max_rank] = np.maximum(excess[:max_rank], np.where(doubt > 1, doubt, 0))
    return Verdict(values, goal.tol * excess, bool(excess.max() <= 1))
