"""The wanted eigenpairs of a matrix that is held whole."""

import numpy as np

from xpca._accuracy import Goal, Pairs
from xpca._backend import to_numpy
from xpca._operators import cost
from xpca._operators.base import Operator
from xpca._operators.held import Matrix
from xpca._solvers.iteration import Abandoned, iterate
from xpca._solvers.krylov import krylov
from xpca._types import Array, Float

# Iterating on a held matrix is cheap, so it goes well past what is asked.
_TIGHTER = 0.1


def eigh(operator: Matrix, goal: Goal) -> Pairs:
    """Tries the cheaper ways first. Each is checked against the float64 matrix."""
    backend, size = operator.backend, operator.size
    narrow = cost.solves_narrow(size, goal.dtype, operator.rounding)
    count = goal.n_wanted if isinstance(goal.n_wanted, int) else size
    direct = cost.eigh_seconds(backend, size, count, narrow)
    pairs = None
    if count < size / 4 and cost.matrix_iteration_seconds(backend, size, count) < direct:
        tighter = goal._replace(tol=_TIGHTER * goal.tol, max_iter=Goal._field_defaults["max_iter"])
        try:
            pairs = iterate(krylov, operator, tighter, time_limit=direct)
        except Abandoned:
            pairs = None
    with backend.serial_work(direct):
        if pairs is None and narrow:
            pairs = _direct(operator, goal, "float32")
        if pairs is None or not _suffices(pairs, operator, goal):
            pairs = _direct(operator, goal, "float64")
    return pairs._replace(history=(float(pairs.values.sum()),))


def residual_norms(operator: Operator, values: np.ndarray, vectors: Array) -> np.ndarray:
    backend = operator.backend
    residuals = operator.multiply(vectors) - vectors * backend.asarray(values)
    return np.sqrt(to_numpy(backend.column_squares(residuals)))


def _suffices(pairs: Pairs, operator: Matrix, goal: Goal) -> bool:
    return bool((pairs.residuals <= goal.aim(pairs.values, operator.floor(pairs.values))).all())


def _direct(operator: Matrix, goal: Goal, dtype: Float) -> Pairs:
    def choose(spectrum: np.ndarray) -> int:
        return goal.wanted(np.maximum(spectrum, 0))

    backend, count = operator.backend, goal.n_wanted if isinstance(goal.n_wanted, int) else choose
    spectrum, vectors = backend.leading_eigh(backend.asarray(operator.matrix, dtype), count)
    values = np.maximum(spectrum[: vectors.shape[1]], 0)
    vectors = backend.asarray(vectors, "float64")
    residuals = residual_norms(operator, values, vectors)
    return Pairs(values, vectors, residuals, residuals, ())
