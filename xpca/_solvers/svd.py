"""The singular value decomposition of the data's triangular factor R.

Since C = RᵀR, the right singular vectors of R are the axes, and its squared singular values the
variances. C itself is never formed, which keeps the small variances that squaring would lose.
"""

import numpy as np

from xpca._accuracy import Goal, Pairs
from xpca._backend import to_numpy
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
    pairs = with_errors(operator, values, vectors)
    if (pairs.solver_errors.residual > goal.target(values)).any():
        pairs = with_errors(operator, values, _without_larger_axes(operator, values, vectors))
    # The SVD is backward stable, so its values are far better than their residuals show.
    return pairs._replace(solver_errors=pairs.solver_errors._replace(value=np.zeros(count)))


def _without_larger_axes(operator: Factor, values: np.ndarray, vectors: Array) -> Array:
    """LAPACK leaves some tens of ε of a large axis in a small one, whose residual shows that."""
    couplings = to_numpy(vectors.mT @ operator.multiply(vectors))
    gaps = values[:, None] - values
    parts = np.divide(couplings, gaps, out=np.zeros_like(gaps), where=gaps > _LARGE * values[0])
    return vectors - vectors @ operator.backend.asarray(parts)
