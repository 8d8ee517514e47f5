"""The singular value decomposition of the data's triangular factor."""

import numpy as np

from xpca._accuracy import Goal, Pairs
from xpca._backend import to_numpy
from xpca._operators.held import Factor
from xpca._solvers.eigh import residual_norms
from xpca._types import Array

# Axes with a smaller share of the largest variance add too little to a residual to matter.
_LARGE = 0.05


def svd(operator: Factor, goal: Goal) -> Pairs:
    singular, axes = operator.backend.right_singular_pairs(operator.factor, goal.most)
    spectrum = to_numpy(singular) ** 2
    count = goal.wanted(spectrum)
    values, vectors = spectrum[:count], axes[:count, :].mT
    residuals = residual_norms(operator, values, vectors)
    if (residuals > goal.aim(values, operator.floor(values))).any():
        vectors = _without_larger_axes(operator, values, vectors)
        residuals = residual_norms(operator, values, vectors)
    return Pairs(values, vectors, residuals, np.zeros(count), (float(values.sum()),))


def _without_larger_axes(operator: Factor, values: np.ndarray, vectors: Array) -> Array:
    """LAPACK leaves some tens of ε of a large axis in a small one, whose residual shows that."""
    couplings = to_numpy(vectors.mT @ operator.multiply(vectors))
    gaps = values[:, None] - values
    parts = np.divide(couplings, gaps, out=np.zeros_like(gaps), where=gaps > _LARGE * values[0])
    return vectors - vectors @ operator.backend.asarray(parts)
