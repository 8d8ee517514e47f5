"""scikit-learn's forms of the estimators' arguments."""

from typing import Any

import numpy as np

from xpca._options import require_choice

_SVD_SOLVERS = {
    "auto": "auto",
    "full": "svd",
    "covariance_eigh": "eigh",
    "arpack": "krylov",
    "randomized": "krylov",
}


def solver_of(solver: str, svd_solver: str) -> str:
    require_choice("svd_solver", svd_solver, tuple(_SVD_SOLVERS))
    alias = _SVD_SOLVERS[svd_solver]
    if "auto" not in (solver, alias) and solver != alias:
        raise ValueError(f"solver={solver!r} and svd_solver={svd_solver!r} disagree. Pass one.")
    return alias if solver == "auto" else solver


def seed_of(random_state: Any) -> Any:
    """A generator gives a seed. None gives a fixed one, since results don't depend on it."""
    if isinstance(random_state, np.random.RandomState):
        return random_state.randint(2**31)
    if isinstance(random_state, np.random.Generator):
        return random_state.integers(2**31)
    return 0 if random_state is None else random_state
