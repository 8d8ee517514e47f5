"""Block Krylov with thick restarts."""

from xpca._operators.cost import BASIS_BLOCKS
from xpca._solvers.subspace import Ritz, Subspace


def krylov(space: Subspace, ritz: Ritz, width: int) -> None:
    """Keep every direction searched so far. When there are too many, keep the best."""
    if space.dimension + width > BASIS_BLOCKS * width and space.dimension < space.operator.size:
        space.restrict(ritz.coefficients[:, : BASIS_BLOCKS // 2 * width])
