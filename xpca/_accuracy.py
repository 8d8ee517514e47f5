"""The accuracy contract of docs/accuracy.md: what a fit aims for, and the verdict on its result."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xpca._types import EPSILON, Array, Float

MAX_ITER = 1000
# Storing an axis in the result type alone costs up to ελ₁ of residual, and LAPACK a few more.
_RESIDUAL_FLOOR = 10
# A backward-stable SVD moves each singular value by a few εσ₁, so a variance by twice that.
_VARIANCE_FLOOR = 20
# An iteration aims under what is allowed, which leaves room for rounding.
_TARGET_SHARE = 0.85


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
    """For each eigenpair, bounds on its residual ‖Cv − λv‖ and on the error of its value."""

    residual: np.ndarray
    value: np.ndarray

    def plus(self, other: "Errors") -> "Errors":
        return Errors(self.residual + other.residual, self.value + other.value)


class Pairs(NamedTuple):
    """Leading eigenpairs of an operator, as a solver found them."""

    values: np.ndarray
    """Falling and not negative, on the host."""
    vectors: Array
    """Orthonormal columns on the operator's backend. Spare ones may follow the wanted."""
    solver_errors: Errors
    """Against the operator as it was computed."""
    rounding_errors: Errors
    """What rounding in the operator adds to those."""
    history: tuple[float, ...]
    """The sum of the wanted values after each iteration."""


class Goal(NamedTuple):
    """Which pairs are wanted, and how exactly."""

    n_wanted: int | float | Callable[[np.ndarray], int]
    """A count, a sum that the values must pass, or a rule over the whole spectrum."""
    max_count: int
    tol: float
    dtype: Float
    max_iter: int = MAX_ITER
    seed: int = 0
    resolution: float = 0.0
    """For a kernel matrix: values under this share of the largest count as zero."""

    def allowed(self, values: np.ndarray, largest: float) -> Errors:
        residual = allowed_residual(values, largest, self.tol, self.dtype)
        if self.resolution:
            # A kernel matrix has no factor, so its values are only as exact as its residuals.
            return Errors(*[residual + self.resolution * largest] * 2)
        return Errors(residual, allowed_variance_error(values, largest, self.tol, self.dtype))

    def count(self, values: np.ndarray) -> int:
        """How many pairs are wanted, given the leading `values`: one more, if these are too few."""
        if isinstance(self.n_wanted, int):
            return self.n_wanted
        if callable(self.n_wanted):
            return self.n_wanted(values[: self.max_count])
        passed = int(np.searchsorted(np.cumsum(values), self.n_wanted, "right")) + 1
        return min(self.max_count, passed)

    def room(self, values: np.ndarray, rounding: Errors | None = None) -> np.ndarray:
        """The residuals that a solver may leave. Negative where rounding alone is too much."""
        largest, (residual, value) = values[0], rounding or (0.0, 0.0)
        residual = residual + EPSILON[self.dtype] * largest
        allowed = self.allowed(values, largest)
        return np.minimum(allowed.residual - residual, allowed.value - value)

    def target(self, values: np.ndarray, rounding: Errors | None = None) -> np.ndarray:
        """The residuals at which an iteration stops."""
        return _TARGET_SHARE * self.room(values, rounding)


class Verdict(NamedTuple):
    values: np.ndarray
    """With those that are only rounding set to zero."""
    residuals: np.ndarray
    """As reported: at most `tol` where the pair meets the contract."""
    converged: bool


def judge(pairs: Pairs, goal: Goal, max_rank: int) -> Verdict:
    """Hold `pairs` against the contract. Values past `max_rank` are known to be zero."""
    values, largest = pairs.values.copy(), pairs.values[0]
    errors = pairs.solver_errors.plus(pairs.rounding_errors)

    # An unfinished iteration's error doesn't make a value zero. Only rounding does.
    solver_rounding = np.minimum(pairs.solver_errors.value, 10 * EPSILON["float64"] * largest)
    noise = pairs.rounding_errors.value + solver_rounding
    negligible = goal.resolution * largest or negligible_variance(largest, goal.dtype)
    is_zero = values <= np.maximum(noise, negligible)
    is_zero[0], is_zero[max_rank:] = False, True
    values[np.logical_or.accumulate(is_zero)] = 0.0
    dropped = pairs.values - values

    residual = errors.residual + dropped + EPSILON[goal.dtype] * largest
    excess = residual / goal.allowed(values, largest).residual
    allowed = goal.allowed(pairs.values, largest).value
    value_excess = (np.maximum(errors.value, dropped) / allowed)[:max_rank]
    # A variance that isn't resolved shows as a residual over tol, even where its axis is fine.
    excess[:max_rank] = np.maximum(excess[:max_rank], np.where(value_excess > 1, value_excess, 0))
    return Verdict(values, goal.tol * excess, bool(excess.max() <= 1))
