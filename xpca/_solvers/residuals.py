"""How far approximate eigenpairs are from exact ones."""

import numpy as np

from xpca._accuracy import Errors, Pairs
from xpca._backend import to_numpy
from xpca._operators.base import Operator
from xpca._types import Array


def with_errors(
    operator: Operator, values: np.ndarray, vectors: Array, images: Array | None = None
) -> Pairs:
    """`values` and `vectors`, which may have spare columns, with their error bounds.

    `images` are the operator's products with the wanted vectors, if those are known already.
    """
    backend, wanted = operator.backend, vectors[:, : len(values)]
    images = operator.multiply(wanted) if images is None else images
    norms = np.sqrt(to_numpy(backend.column_squares(images - wanted * backend.asarray(values))))
    # A symmetric matrix has an eigenvalue within the residual's norm of each value.
    solver_errors = Errors(norms, norms.copy())
    rounding_errors = operator.errors(values, wanted, images)
    return Pairs(values, vectors, solver_errors, rounding_errors, (float(values.sum()),))
