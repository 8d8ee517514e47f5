"""The singular value decomposition of the data's triangular factor."""

import numpy as np

from xpca._accuracy import Goal, Pairs
from xpca._backend import to_numpy
from xpca._operators.held import Factor
from xpca._solvers.eigh import residual_norms


def svd(operator: Factor, goal: Goal) -> Pairs:
    singular, axes = operator.backend.right_singular_pairs(operator.factor, goal.most)
    spectrum = to_numpy(singular) ** 2
    count = goal.wanted(spectrum)
    values, vectors = spectrum[:count], axes[:count, :].mT
    residuals = residual_norms(operator, values, vectors)
    return Pairs(values, vectors, residuals, np.zeros(count), (float(values.sum()),))
