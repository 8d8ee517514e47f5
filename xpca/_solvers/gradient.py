"""Gradient ascent on the captured variance, with the best step size and momentum (LOBPCG).

The leading axes maximise f(W) = tr(WᵀCW) over the matrices W with orthonormal columns. Along those
matrices, the gradient of f is twice

    G = CW − WΛ,    where Λ = WᵀCW.

Ascent with momentum moves to W + αG + βP, where P is the last move. For any α and β, that point
lies in span{W, G, P}, and the maximum of f within a subspace is a small eigenproblem: the
Rayleigh–Ritz step. So each iteration takes the best step for every component, and needs no
learning rate. It costs one product CG, and a converged component has no gradient to multiply.

Knyazev (2001), Toward the optimal preconditioned eigensolver: locally optimal block preconditioned
conjugate gradient method. Hetmaniuk and Lehoucq (2006), Basis selection in LOBPCG.
"""

import numpy as np

from xpca._accuracy import Goal, Pairs
from xpca._operators.base import Operator
from xpca._solvers.search import Monitor, Search
from xpca._types import Array

GRADIENT_BLOCKS = 3
"""The point W, the gradient G and the momentum P."""


def gradient(
    operator: Operator, goal: Goal, start: Array | None = None, monitor: Monitor | None = None
) -> Pairs:
    search = Search(operator, goal, monitor)
    space = search.space
    space.extend(search.first_directions(start))
    while True:
        best = space.rayleigh_ritz(search.width)  # The new W, within span{W, P, G}.
        ascent = search.unconverged_residuals(best)  # The gradient G there.
        if ascent is None:
            return search.result(best)
        if space.dimension > 2 * search.width:
            space.restrict(_point_and_momentum(best.coefficients, search.width))
        space.extend(ascent)


def _point_and_momentum(coefficients: np.ndarray, width: int) -> np.ndarray:
    """The coordinates of W and P, from those of all Ritz vectors."""
    point, others = coefficients[:, :width], coefficients[:, width:]
    # The basis starts with the previous W, so these rows are its part outside the new W.
    previous = others[:width].T
    return np.hstack([point, others @ np.linalg.qr(previous)[0]])
