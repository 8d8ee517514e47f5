"""The singular value decomposition of the data's triangular factor R.

Since C = RᵀR, the right singular vectors of R are the axes, and its squared singular values the
variances. C itself is never formed, which keeps the small variances that squaring would lose.
"""

import numpy as np

from xpca._accuracy import Goal, Pairs
from xpca._backend import backend_of, to_numpy
from xpca._operators.held import Factor
from xpca._solvers.residuals import with_errors
from xpca._types import Array

# Axes with a smaller share of the largest variance add too little to a residual to matter.
_LARGE = 0.05


def svd(operator: Factor, goal: Goal) -> Pairs:
    singular, axes = operator.backend.right_singular_pairs(operator.factor, goal.max_count)
    spectrum = to_numpy(singular) ** 2
    count = goal.count(spectrum)
    values, vectors = spectrum[:count], axes[:count, :].mT
    images = operator.multiply(vectors)
    pairs = with_errors(operator, values, vectors, images)
    room = goal.allowed(values, values[0]).residual - pairs.rounding_errors.residual
    if (pairs.solver_errors.residual > room / 2).any():
        pairs = with_errors(operator, values, *_without_larger_axes(values, vectors, images))
    # The SVD is backward stable, so its values are far better than their residuals show.
    return pairs._replace(solver_errors=pairs.solver_errors._replace(value=np.zeros(count)))


def _without_larger_axes(values: np.ndarray, vectors: Array, images: Array) -> tuple[Array, Array]:
    """LAPACK leaves some tens of ε of a large axis in a small one, whose residual shows that."""
    large = slice(0, int(np.count_nonzero(values > _LARGE * values[0])))
    couplings, gaps = to_numpy(vectors[:, large].mT @ images), values[large, None] - values
    parts = np.divide(couplings, gaps, out=np.zeros_like(gaps), where=gaps > _LARGE * values[0])
    parts = backend_of(vectors).asarray(parts)
    return vectors - vectors[:, large] @ parts, images - images[:, large] @ parts
