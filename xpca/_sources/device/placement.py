"""Where the work is done."""

import sys

from xpca._backend import CPU, Backend, Rates, backend_named
from xpca._backend.cuda.discovery import NoGpuError
from xpca._backend.gpu import nominal_rates
from xpca._backend.link import LINK_BANDWIDTH
from xpca._sources.base import Layout

# Importing CuPy, making a context and loading CUDA's libraries, or only the calls of a fit.
_COLD_START_SECONDS = 2.0
_WARM_START_SECONDS = 0.05
# An iterative solver's usual passes, and the columns that it carries beyond those wanted.
_PASSES = 7
_EXTRA_COLUMNS = 10
# A sparse product runs at about this share of the dense rate.
_SPARSE_EFFICIENCY = 0.1
_BEST_CARD = (9, 0)


def backend_for(layout: Layout, device: str | None, width: int | None) -> Backend:
    """The backend that `device` means for this data. `width` is the likely count of components."""
    home = layout.home
    if device is None:
        return home
    device = str(device)
    # Data on a GPU is worked on there, by its own library.
    if home.name.startswith("cuda") and device in ("auto", "cuda", home.name):
        return home
    if device != "auto":
        return backend_named(device)
    if not _gains(layout, width, nominal_rates(_BEST_CARD)):
        return home
    try:
        card = backend_named("cuda")
    except NoGpuError:
        return home
    return card if _gains(layout, width, card.rates) else home


def _gains(layout: Layout, width: int | None, card: Rates) -> bool:
    """Whether a card would finish first. Text of unknown length waits on its parser anywhere."""
    if layout.n_rows is None:
        return False
    start = _WARM_START_SECONDS if "cupy" in sys.modules else _COLD_START_SECONDS
    copy = layout.n_rows * layout.row_bytes / LINK_BANDWIDTH
    return start + copy + _fit_seconds(layout, width, card) < _fit_seconds(layout, width, CPU.rates)


def _fit_seconds(layout: Layout, width: int | None, rates: Rates) -> float:
    """The cheaper of one pass for the scatter and several for products with a thin block."""
    n_rows = layout.n_rows or 0
    entries, side = n_rows * layout.n_columns, min(n_rows, layout.n_columns)
    flops, reading = rates.flops[layout.dtype], n_rows * layout.row_bytes / rates.bandwidth
    direct = reading + entries * side / flops + rates.eigh_seconds * side**3
    if width is None:
        return direct
    multiplied = entries * (1 if layout.density is None else layout.density / _SPARSE_EFFICIENCY)
    return min(direct, _PASSES * (reading + 4 * multiplied * (width + _EXTRA_COLUMNS) / flops))
