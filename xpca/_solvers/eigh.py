"""The leading eigenpairs of a matrix that is held whole, by LAPACK or its like."""

import numpy as np

from xpca._accuracy import Goal, Pairs
from xpca._operators.held import Matrix
from xpca._solvers.residuals import with_errors
from xpca._types import Float

N_SPARE = 8
"""Vectors beyond the wanted ones. They show the gap below those, if they have to be refined."""


def eigh(operator: Matrix, goal: Goal, dtype: Float = "float64", compiled: bool = False) -> Pairs:
    """Decomposes in `dtype`. The residuals are those of the float64 matrix."""
    backend, n_spare = operator.backend, N_SPARE if operator.is_low_precision else 0

    def with_spares(spectrum: np.ndarray) -> int:
        return min(operator.size, goal.count(np.maximum(spectrum, 0)) + n_spare)

    count = with_spares(np.zeros(0)) if isinstance(goal.n_wanted, int) else with_spares
    decompose = backend.compiled_leading_eigh if compiled else backend.leading_eigh
    spectrum, vectors = decompose(backend.asarray(operator.matrix, dtype), count)
    spectrum = np.maximum(spectrum, 0)
    values = spectrum[: goal.count(spectrum)]
    return with_errors(operator, values, backend.asarray(vectors, "float64"))
