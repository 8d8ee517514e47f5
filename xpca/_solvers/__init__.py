"""Each solver finds the leading eigenpairs of an operator. None knows its backend or its source."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from xpca._accuracy import Pairs
from xpca._solvers.eigh import eigh
from xpca._solvers.gradient import GRADIENT_BLOCKS, gradient
from xpca._solvers.krylov import KRYLOV_BLOCKS, krylov
from xpca._solvers.svd import svd


class Solver(NamedTuple):
    """All that a fit needs to know of a solver."""

    name: str
    solve: Callable[..., Pairs]
    """Takes an operator and a goal. An iterative solver also takes a start and a monitor."""
    form: Literal["scatter", "factor", "columns"]
    """What it needs from the first pass: the d × d matrix, its factor, or column moments alone."""
    blocks: int = 0
    """How many blocks of vectors an iterative solver holds."""

    @property
    def is_iterative(self) -> bool:
        return self.blocks > 0


EIGH = Solver("eigh", eigh, "scatter")
SVD = Solver("svd", svd, "factor")
KRYLOV = Solver("krylov", krylov, "columns", KRYLOV_BLOCKS)
GRADIENT = Solver("gradient", gradient, "columns", GRADIENT_BLOCKS)
SOLVERS = {solver.name: solver for solver in (EIGH, SVD, KRYLOV, GRADIENT)}
