"""A race of fits on one workload: judged by the reference, held to the contract, given a floor."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from scipy import sparse

import xpca
from bench.harness.tuning import tuned_peers
from xpca._bench.machine import HOST, Host
from xpca._bench.peers import fit_peers
from xpca._bench.race import NEEDS_THOROUGH, Contender, ours, variant
from xpca._bench.records import FIT, Race
from xpca._bench.workloads import Workload, generate

SOLVERS = ("eigh", "svd", "krylov", "gradient")

_SLOW_WORK = 5e8  # n·d·min(n, d)


def xpca_fit(data: Any, k: float | None, **settings: Any) -> Any:
    return xpca.PCA(k, progress=False, **settings).fit(data)


def solver_contenders(data: Any, k: float | None, thorough: bool = True) -> list[Contender]:
    """`auto`, then each solver. One that would take minutes to lose needs `thorough`."""
    n, d = data.shape
    slow = n * d * min(n, d) > _SLOW_WORK and not thorough
    many = k is None or k > min(n, d) / 4
    skips = {"eigh": False, "svd": slow and not many, "krylov": slow and many}
    skips["gradient"] = skips["krylov"]
    fit = partial(xpca_fit, data, k)
    return [ours("auto", fit)] + [
        variant(solver, partial(fit, solver=solver), skip=NEEDS_THOROUGH * skips[solver])
        for solver in SOLVERS
    ]


def race_peers(
    race: Callable[..., Any], workload: Workload, table: str = FIT, thorough: bool = False
) -> Race:
    """xpca with default settings against every peer."""
    contenders = [ours("xpca", partial(xpca_fit, workload.data, workload.k))]
    contenders += fit_peers(workload, thorough) + tuned_peers(workload)
    return race_fits(race, table, workload, contenders, target=workload.target)


def race_fits(
    race: Callable[..., Any],
    table: str,
    workload: Workload,
    contenders: Sequence[Contender],
    device: Host = HOST,
    **fields: Any,
) -> Race:
    """Each contender returns an object with `explained_variance_`."""
    _warm_up()
    reference = workload.reference
    fields = {"about": workload.about, "data": workload.data, **fields}
    # xpca answers to its contract, which lets variances near the rounding error be off by more.
    judging = {"error": reference.fit_error, "must_be_accurate": False}
    record, models = race(table, workload.name, contenders, device=device, **judging, **fields)
    assert models[record.ours.name].report_.converged
    for model in models.values():
        if model.report_.converged:
            reference.check_contract(model)
    _set_floor(record, workload, device)
    return record


@cache
def _warm_up() -> None:
    for solver in SOLVERS:
        xpca_fit(generate(2000, 100), 5, solver=solver)


def _set_floor(record: Race, workload: Workload, device: Host) -> None:
    """The floor of the cheaper route: one symmetric product, or the passes that xpca took."""
    data, k = workload.data, workload.reference.count(workload.k)
    entries = data.nnz if sparse.issparse(data) else data.size
    floor = partial(device.ceilings.floor, nbytes=record.nbytes, dtype=data.dtype)
    record.floor = floor(entries * min(data.shape))
    one_pass, passes = floor(4 * entries * k), record.ours.passes
    # Up to two passes go to forming a covariance or Gram matrix and checking it.
    if passes > 2 and passes * one_pass < record.floor:
        record.floor, record.floor_passes = one_pass, passes
