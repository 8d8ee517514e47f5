"""All that a solver knows of its problem."""

from abc import ABC, abstractmethod

import numpy as np

from xpca._accuracy import Errors
from xpca._backend import Backend
from xpca._types import Array


class Operator(ABC):
    """A symmetric matrix with no negative eigenvalue, in a unit that keeps its values near 1."""

    backend: Backend
    """Holds the float64 vectors that it multiplies."""
    size: int

    @abstractmethod
    def multiply(self, vectors: Array) -> Array:
        """The product with `size` × b float64 columns."""

    @abstractmethod
    def errors(self, values: np.ndarray, vectors: Array, images: Array) -> Errors:
        """What rounding adds to the errors of these pairs. `images` are their computed products."""


def padded_width(width: int) -> int:
    """Matrix kernels take columns sixteen at a time, and fewer cost them as much or more."""
    return -(-width // 16) * 16
