"""xpca's own contenders in a race of fits."""

from functools import cache, partial
from typing import Any

from xpca._api.pca import PCA
from xpca._bench.race import NEEDS_THOROUGH, Contender, ours, variant
from xpca._bench.workloads import generate

SOLVERS = ("eigh", "svd", "krylov", "gradient")


def xpca_fit(data: Any, k: float | None, **settings: Any) -> PCA:
    return PCA(k, progress=False, **settings).fit(data)


def solver_contenders(
    data: Any, k: float | None, most_work: float, **settings: Any
) -> list[Contender]:
    """xpca's default, then each solver.

    Where n·d·min(n, d) is over `most_work`, those that would take long to lose are not run.
    """
    n, d = data.shape
    slow: tuple[str, ...] = ()
    if n * d * min(n, d) > most_work:
        slow = ("krylov", "gradient") if k is None or k > min(n, d) / 4 else ("svd",)
    fit = partial(xpca_fit, data, k, **settings)
    return [ours("xpca", fit)] + [
        variant(f"xpca {name}", partial(fit, solver=name), skip=NEEDS_THOROUGH * (name in slow))
        for name in SOLVERS
    ]


@cache
def warm_up_solvers() -> None:
    """Load each solver, the threads and the compiler, which a first turn must not pay for."""
    xpca_fit(generate(60_000, 256), 5)
    for solver in SOLVERS:
        xpca_fit(generate(2000, 100), 5, solver=solver)
