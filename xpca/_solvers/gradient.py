"""Gradient ascent on the captured variance tr(WᵀCW), with exact step and momentum (LOBPCG).

The gradient at W, along the orthonormal matrices, is the residual CW − WΛ. The Rayleigh–Ritz step
over the point, the gradient and the last move finds the best step and momentum for all
components at once. Finished components add no gradient, so they cost no more products.
"""

from xpca._solvers.subspace import Ritz, Subspace


def gradient(space: Subspace, ritz: Ritz, width: int) -> None:
    """Keep only the point and the move that led to it."""
    if space.dimension <= 2 * width:
        return
    xp = space.backend.xp
    point, others = ritz.coefficients[:, :width], ritz.coefficients[:, width:]
    # The basis starts with the last point, so these rows hold what it has outside the new one.
    move = others @ xp.linalg.qr(others[:width, :].mT)[0]
    space.restrict(xp.concat([point, move], axis=1))
