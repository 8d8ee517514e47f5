"""What device="auto" means: a GPU, if the cost model says that the fit would end sooner there."""

import sys
from functools import partial
from typing import NamedTuple

import numpy as np

from xpca._backend import CPU, Backend, backend_named
from xpca._backend.budget import Budget
from xpca._backend.cuda.discovery import NoGpuError
from xpca._backend.gpu import nominal_rates
from xpca._backend.link import LINK_BANDWIDTH
from xpca._fit import cost
from xpca._fit.planner import likely_count
from xpca._operators.sums import Arithmetic
from xpca._solvers import EIGH, KRYLOV
from xpca._sources import Layout, Resources
from xpca._sources.device.placement import Device

# Importing CuPy, making a context and loading CUDA's libraries, or only the calls of a fit.
_COLD_START_SECONDS = 2.0
_WARM_START_SECONDS = 0.05
_BEST_CAPABILITY = (9, 0)


class _Placed(NamedTuple):
    layout: Layout
    resources: Resources


def resolved_device(device: str | None, n_components: int | float | str | None) -> Device:
    """`device` as a source takes it."""
    return partial(_fastest_backend, n_components) if device == "auto" else device


def _fastest_backend(n_components: int | float | str | None, layout: Layout) -> Backend:
    """Data on a GPU stays there. Text of unknown length waits on its parser anywhere."""
    if layout.home.name.startswith("cuda") or layout.n_rows is None:
        return layout.home
    start = _WARM_START_SECONDS if "cupy" in sys.modules else _COLD_START_SECONDS
    copying = layout.n_rows * layout.row_bytes / LINK_BANDWIDTH
    time_limit = _fit_seconds(layout, n_components, CPU) - start - copying

    # A small job shouldn't pay for looking, so the best card is tried on paper first.
    best = Backend(np, "cuda")
    best.rates = nominal_rates(_BEST_CAPABILITY)
    if _fit_seconds(layout, n_components, best) > time_limit:
        return layout.home
    try:
        gpu = backend_named("cuda")
    except NoGpuError:
        return layout.home
    return gpu if _fit_seconds(layout, n_components, gpu) < time_limit else layout.home


def _fit_seconds(layout: Layout, n_components: int | float | str | None, backend: Backend) -> float:
    size, n_terms = sorted((layout.n_rows or 1, layout.n_columns))
    # Reading the data takes as long for any device.
    row_bytes = layout.row_bytes * size / layout.n_columns
    tall = layout._replace(n_columns=size, row_bytes=row_bytes, read_seconds=0.0)
    data, count = (
        _Placed(tall, Resources(backend, Budget(backend))),
        likely_count(n_components, size),
    )
    return min(
        cost.solve_seconds(data, n_terms, solver, Arithmetic(layout.dtype), count)
        for solver in (EIGH, KRYLOV)
    )
