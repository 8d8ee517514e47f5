"""Operators that one pass has reduced to a small matrix."""

import numpy as np

from xpca._accuracy import Errors
from xpca._backend import backend_of, to_numpy
from xpca._operators.base import Operator
from xpca._types import EPSILON, Array

# The length of BLAS's inner sums, over which rounding in uncorrelated entries averages out.
_SUM_LENGTH = 256


def rounding_errors(
    rounding: float, values: np.ndarray, reach: np.ndarray, trace: float, terms: int
) -> Errors:
    """Errors of pairs, where entry ij of their matrix is off by about `rounding`·√(CᵢᵢCⱼⱼ) if
    its columns are correlated, and by less if not. `reach` is ΣCᵢᵢvᵢ² for each vector."""
    spread = values[0] + trace / min(terms, _SUM_LENGTH)
    return Errors(rounding * (np.sqrt(spread * reach) + values), rounding * (reach + values))


class Matrix(Operator):
    """A float64 matrix, summed over `terms` rows with the relative error `rounding`."""

    def __init__(self, matrix: Array, rounding: float, terms: int) -> None:
        self.matrix = matrix
        self.backend = backend_of(matrix)
        self.size = matrix.shape[0]
        self.rounding = rounding
        self.terms = terms

    def multiply(self, vectors: Array) -> Array:
        return self.backend.symmetric_times(self.matrix, vectors)

    def seconds(self, width: int) -> float:
        rates = self.backend.rates
        return self.size**2 * (8 / rates.bandwidth + 2 * width / rates.flops["float64"])

    def errors(self, values: np.ndarray, vectors: Array) -> Errors:
        xp = self.backend.xp
        diagonal = xp.abs(xp.linalg.diagonal(self.matrix))
        reach = to_numpy(diagonal @ (vectors * vectors))
        return rounding_errors(self.rounding, values, reach, float(xp.sum(diagonal)), self.terms)


class Factor(Operator):
    """The matrix RᵀR, held as R, which keeps the small values that squaring would lose."""

    def __init__(self, factor: Array) -> None:
        self.factor = factor
        self.backend = backend_of(factor)
        self.size = factor.shape[1]

    def multiply(self, vectors: Array) -> Array:
        return self.factor.mT @ (self.factor @ vectors)

    def seconds(self, width: int) -> float:
        return 4 * self.factor.shape[0] * self.size * width / self.backend.rates.flops["float64"]

    def errors(self, values: np.ndarray, vectors: Array) -> Errors:
        # Householder's QR is backward stable: it factors data within a few ε of the real data.
        moved = 4 * EPSILON["float64"] * np.sqrt(values * values[0])
        return Errors(moved + EPSILON["float64"] * values[0], 2 * moved)
