"""What each kind of pass takes in time and memory, from operation counts and nominal rates."""

from typing import Protocol

from xpca._backend.cpu import sparse_scatter
from xpca._operators.rounding import N_PROBES
from xpca._operators.sums import Arithmetic
from xpca._sources import Layout, Resources, Work
from xpca._types import BYTES, Float

# Householder's QR is partly matrix-vector work, and reaches this share of the product rate.
_QR_EFFICIENCY = 0.15
# A sparse product gathers its operands, so it reaches this share of the dense rate...
_SPARSE_EFFICIENCY = 1 / 3
# ...and finding an entry's operand takes as long as this many more columns.
_SPARSE_OVERHEAD = 20
# So few columns as the probes leave a matrix kernel waiting for its operands.
_PROBE_EFFICIENCY = 0.5
_GPU_SWEEPS = 5
# Besides basis and images: the residuals, the new directions, and a restarted basis in the making.
_TEMPORARY_BLOCKS = 8


class Placed(Protocol):
    """Data on a backend. A source is one."""

    @property
    def layout(self) -> Layout: ...
    @property
    def resources(self) -> Resources: ...


def moments_work(data: Placed, form: str, arithmetic: Arithmetic) -> Work:
    layout, backend = data.layout, data.resources.backend
    size, rates, dtype = layout.n_columns, backend.rates, arithmetic.dtype
    if form == "columns":
        dense = layout.density is None
        return Work(2 * _read_seconds(data), 32 * size, label="Measuring", dense_tiles=dense)
    shifting = 2 * size * BYTES[dtype] / rates.bandwidth
    if form == "factor":
        height = min(size, layout.n_rows or size)
        seconds = shifting + 2 * height * size / (_QR_EFFICIENCY * rates.flops["float64"])
        return Work(seconds, 8 * height * size, row_bytes=16 * size, label="Factoring")
    if arithmetic.low and (low := backend.low_precision):
        seconds = size * low.entry_seconds + size**2 / low.flops
        seconds += 4 * size * low.n_probes / rates.flops["float32"]
        scratch = backend.threads * low.scratch_bytes(size)
        return Work(seconds, 8 * size**2, held_bytes=scratch, label="Fitting")
    probing = 4 * N_PROBES / _PROBE_EFFICIENCY * (arithmetic.measured or dtype == "float32")
    # A CPU's tile stays in cache. A GPU reads it again for the sums, the product and the probes.
    sweeping = 0 if backend.is_host else _GPU_SWEEPS * size * BYTES[dtype] / rates.bandwidth
    seconds = shifting + sweeping + size * (size + probing) / rates.flops[dtype]
    if layout.density is not None and backend.is_host and arithmetic.allows_worst_case:
        operations = sparse_scatter.row_operations(layout.density * size, size)
        seconds = min(seconds, operations / rates.flops["float32"])
    return Work(seconds, 8 * size**2, label="Fitting")


def product_work(data: Placed, width: int, dtype: Float, blocks: int = 0) -> Work:
    """A pass of an iterative solver, which meanwhile holds a basis of `blocks` blocks."""
    size, dense = data.layout.n_columns, data.layout.density is None
    seconds = _read_seconds(data) + 2 * _thin_seconds(data, width, dtype)
    held = 8 * size * (2 * min(size, blocks * width) + _TEMPORARY_BLOCKS * width)
    scores = 0 if dense else (width + 2 * N_PROBES) * BYTES[dtype]
    return Work(seconds, 8 * size * (width + N_PROBES), scores, held, "Iterating", dense)


def mapping_work(data: Placed, width: int, dtype: Float) -> Work:
    seconds = _read_seconds(data) + _thin_seconds(data, width, dtype)
    return Work(seconds, row_bytes=width * BYTES[dtype], label="Projecting")


def _read_seconds(data: Placed) -> float:
    """To stream one row through the cache."""
    return data.layout.row_bytes / data.resources.backend.rates.bandwidth


def _thin_seconds(data: Placed, width: int, dtype: Float) -> float:
    """To multiply one row by `width` columns."""
    layout = data.layout
    columns: float = width
    if layout.density is not None:
        columns = (width + _SPARSE_OVERHEAD) * layout.density / _SPARSE_EFFICIENCY
    return 2 * layout.n_columns * columns / data.resources.backend.rates.flops[dtype]
