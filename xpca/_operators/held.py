"""Operators that one pass has reduced to a small matrix."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from xpca._accuracy import Errors
from xpca._backend import backend_of, to_numpy
from xpca._operators.base import Operator
from xpca._types import EPSILON, Array

ErrorBound = Callable[[np.ndarray, Array, Array], Errors]
"""As `Operator.errors`."""

# Householder's QR and the SVD are backward stable: they are exact for data within a few ε.
BACKWARD_ERROR = 4 * EPSILON["float64"]


class Matrix(Operator):
    """A float64 matrix, and what bounds its rounding errors."""

    def __init__(self, matrix: Array, bound: ErrorBound, is_low_precision: bool = False) -> None:
        self.matrix = matrix
        self.backend = backend_of(matrix)
        self.size = matrix.shape[0]
        self.is_low_precision = is_low_precision
        """Whether its products were less precise than float64, so that it may be refined."""
        self._bound = bound

    def multiply(self, vectors: Array) -> Array:
        return self.backend.symmetric_times(self.matrix, vectors)

    def errors(self, values: np.ndarray, vectors: Array, images: Array) -> Errors:
        return self._bound(values, vectors, images)

    def refined(self, precise: Operator, vectors: Array) -> Matrix:
        """This matrix, corrected to agree with `precise` on the orthonormal `vectors`.

        That takes one product. An error E shrinks to (I − VVᵀ)E(I − VVᵀ), which an axis near the
        span of V hardly meets, so the new pairs' errors are of second order.
        """
        xp, missing = self.backend.xp, precise.multiply(vectors) - self.multiply(vectors)
        missing = missing - vectors @ (vectors.mT @ missing) / 2
        left, right = xp.concat([missing, vectors], axis=1), xp.concat([vectors, missing], axis=1)
        matrix = left @ right.mT
        matrix += self.matrix
        return Matrix(matrix, precise.errors, is_low_precision=True)


class Factor(Operator):
    """The matrix RᵀR, held as R, which keeps the small values that squaring would lose."""

    def __init__(self, factor: Array, drift: float = 0.0) -> None:
        """`drift` is the relative error that was measured in the squared lengths of R's columns."""
        self.factor = factor
        self.backend = backend_of(factor)
        self.size = factor.shape[1]
        self._drift = drift

    def multiply(self, vectors: Array) -> Array:
        return self.factor.mT @ (self.factor @ vectors)

    def errors(self, values: np.ndarray, vectors: Array, images: Array) -> Errors:
        moved = BACKWARD_ERROR * np.sqrt(values * values[0]) + self._drift * values
        return Errors(moved + BACKWARD_ERROR * values[0], 2 * moved)


def factor_drift(factor: Array, squares: Array) -> float:
    """How far long sums of like values have moved the columns of R, given their true `squares`."""
    backend = backend_of(factor)
    found, squares = to_numpy(backend.tree_sums(factor * factor)), to_numpy(squares)
    return 2 * float(np.max(np.abs(found - squares)[squares > 0] / squares[squares > 0], initial=0))
