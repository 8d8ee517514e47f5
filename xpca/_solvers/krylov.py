"""Block Krylov iteration with thick restarts.

From a block of vectors V, the subspace grows to span{V, CV, C²V, ...}. That holds p(C)V for every
polynomial p of its degree, so the Rayleigh–Ritz step does at least as well as the best of them, a
Chebyshev polynomial: the steps needed grow as 1/√gap, where the power method's grow as 1/gap.

The residuals CV − VΛ span the same space as the next power, and vanish for the pairs that have
converged, so they are what is multiplied.

Musco and Musco (2015), Randomized block Krylov methods for stronger and faster approximate singular
value decomposition. Wu and Simon (2000), Thick-restart Lanczos method for large symmetric
eigenvalue problems.
"""

from xpca._accuracy import Goal, Pairs
from xpca._operators.base import Operator
from xpca._solvers.search import Monitor, Search
from xpca._types import Array

KRYLOV_BLOCKS = 6
"""Blocks in the basis before a restart. Most fits end before they need one."""


def krylov(
    operator: Operator, goal: Goal, start: Array | None = None, monitor: Monitor | None = None
) -> Pairs:
    search = Search(operator, goal, monitor)
    space = search.space
    space.extend(search.first_directions(start))
    while True:
        ritz = space.rayleigh_ritz(search.width)
        residuals = search.unconverged_residuals(ritz)
        if residuals is None:
            return search.result(ritz)
        if space.dimension + search.width > KRYLOV_BLOCKS * search.width:
            # Restart from the leading Ritz vectors, which keep most of what the basis has found.
            space.restrict(ritz.coefficients[:, : KRYLOV_BLOCKS // 2 * search.width])
        space.extend(residuals)
