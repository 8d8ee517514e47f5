"""A race of fits on one workload: judged by the reference, held to the contract, given a floor."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from scipy import sparse

from bench import targets
from bench.harness.tuning import tuned_peers
from xpca._bench.fits import solver_contenders, warm_up_solvers, xpca_fit
from xpca._bench.machine import HOST, Host
from xpca._bench.peers import fit_peers
from xpca._bench.race import Contender, ours
from xpca._bench.records import Race
from xpca._bench.workloads import Workload

_MOST_WORK = 5e8  # n·d·min(n, d), past which a solver that is sure to lose needs --thorough.


def race_peers(
    race: Callable[..., Any],
    workload: Workload,
    table: str,
    thorough: bool = False,
    tune: bool = False,
    **fields: Any,
) -> Race:
    """xpca with default settings against every peer, and with `tune` against tuned ones too."""
    contenders = [ours("xpca", partial(xpca_fit, workload.data, workload.k))]
    contenders += fit_peers(workload, thorough) + (tuned_peers(workload) if tune else [])
    fields = {"target": targets.FITS.get(workload.name), "watches_load": True, **fields}
    return race_fits(race, table, workload, contenders, **fields)


def race_solvers(
    race: Callable[..., Any],
    table: str,
    workload: Workload,
    data: Any = None,
    others: Sequence[Contender] = (),
    thorough: bool = False,
    **fields: Any,
) -> Race:
    """`auto` against the named solvers, on `data` if the matrix is held in another form."""
    data = workload.data if data is None else data
    contenders = solver_contenders(data, workload.k, math.inf if thorough else _MOST_WORK)
    record = race_fits(race, table, workload, [*contenders, *others], **fields)
    if best := record.fastest("variant"):
        best.target = 1 / 1.25
    return record


def race_fits(
    race: Callable[..., Any],
    table: str,
    workload: Workload,
    contenders: Sequence[Contender],
    device: Host = HOST,
    **fields: Any,
) -> Race:
    """Each contender returns an object with `explained_variance_`."""
    warm_up_solvers()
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
