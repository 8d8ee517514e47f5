"""All that an iterative solver knows of its problem."""

from abc import ABC, abstractmethod

import numpy as np

from xpca._accuracy import Errors
from xpca._backend import Backend
from xpca._types import EPSILON, Array


class Operator(ABC):
    """A symmetric matrix with no negative eigenvalue, in a unit that keeps its values near 1."""

    backend: Backend
    """Holds the float64 vectors that it multiplies."""
    size: int

    @abstractmethod
    def multiply(self, vectors: Array) -> Array:
        """The product with `size` × b float64 columns."""

    @abstractmethod
    def seconds(self, width: int) -> float:
        """Nominal time to multiply `width` columns."""

    @abstractmethod
    def errors(self, values: np.ndarray, vectors: Array) -> Errors:
        """How far these pairs of the computed matrix may lie from those of the exact one."""

    def floor(self, values: np.ndarray) -> np.ndarray:
        """For each of the leading `values`, the residual that rounding in `multiply` hides."""
        return np.full(len(values), 2 * EPSILON["float64"] * values[0])
