"""What each step costs in time and memory, from operation counts and a backend's nominal rates."""

from xpca._backend import Backend
from xpca._sources import Source, Work
from xpca._types import BYTES, EPSILON, Float, Precision

BASIS_BLOCKS = 6
"""Blocks in a Krylov basis before a restart. Most fits end before they need one."""
LIKELY_STEPS = 6
"""Iterations on a spectrum that falls like 1/i, as those of real data roughly do."""

# Spare columns widen the gap that sets the rate of convergence.
_SPARE_SHARE = 0.2
_FEWEST_SPARE = 8
# Householder's QR is partly matrix-vector work, and reaches this share of the product rate.
_QR_EFFICIENCY = 0.15
# A sparse product gathers its operands, so it reaches this share of the dense rate.
_SPARSE_EFFICIENCY = 0.25
# Reducing to tridiagonal form is this share of a full decomposition, whatever the count.
_TRIDIAGONAL_SHARE = 0.4
# Under this size, float32 LAPACK saves less than checking its result costs.
_NARROW_FROM = 256
_CALLS_PER_STEP = 150
# Besides basis and images: the residuals, the new directions, and a restarted basis in the making.
_TEMPORARY_BLOCKS = 8


def _touch_seconds(source: Source) -> float:
    """To stream one row through the cache."""
    return source.layout.row_bytes / source.resources.backend.rates.bandwidth


def _thin_seconds(source: Source, width: int, precision: Precision) -> float:
    """To multiply one row by `width` columns."""
    layout, rates = source.layout, source.resources.backend.rates
    entries: float = layout.n_columns
    if layout.density is not None:
        entries *= layout.density / _SPARSE_EFFICIENCY
    return 2 * entries * width / rates.flops[precision]


def moments_work(source: Source, form: str, precision: Precision) -> Work:
    layout, rates = source.layout, source.resources.backend.rates
    size, dense = layout.n_columns, layout.density is None
    if form == "columns":
        return Work(3 * _touch_seconds(source), 32 * size, label="Measuring", dense_tiles=dense)
    shift = 2 * size * BYTES[precision] / rates.bandwidth
    if form == "scatter":
        return Work(shift + size**2 / rates.flops[precision], 8 * size**2, label="Fitting")
    height = min(size, layout.n_rows or size)
    seconds = shift + 2 * height * size / (_QR_EFFICIENCY * rates.flops["float64"])
    return Work(seconds, 8 * height * size, row_bytes=16 * size, label="Factoring")


def product_work(source: Source, width: int, precision: Precision, blocks: int = 0) -> Work:
    """A pass of an iterative solver, which meanwhile holds a basis of `blocks` blocks."""
    size = source.layout.n_columns
    seconds = _touch_seconds(source) + 2 * _thin_seconds(source, width, precision)
    held = 8 * size * (2 * min(size, blocks * width) + _TEMPORARY_BLOCKS * width)
    dense = source.layout.density is None
    scores = 0 if dense else width * BYTES[precision]
    return Work(seconds, 8 * size * width, scores, held, "Iterating", dense)


def mapping_work(source: Source, width: int, precision: Precision) -> Work:
    seconds = _touch_seconds(source) + _thin_seconds(source, width, precision)
    return Work(seconds, row_bytes=width * BYTES[precision], label="Projecting")


def pass_seconds(source: Source, n_rows: int, work: Work) -> float:
    return n_rows * (work.row_seconds + source.layout.read_seconds)


def padded_width(width: int) -> int:
    """Kernels take columns sixteen at a time, and fewer cost them as much or more."""
    return -(-width // 16) * 16


def block_width(count: int, size: int) -> int:
    wanted = count + max(_FEWEST_SPARE, int(_SPARE_SHARE * count))
    return min(size, padded_width(wanted))


def step_seconds(backend: Backend, size: int, width: int) -> float:
    """A solver's own algebra in one iteration, with a basis of middling size."""
    rates, dimension = backend.rates, min(size, BASIS_BLOCKS // 2 * width)
    precision = 12 * size * dimension * width / rates.flops["float64"]
    return precision + 2 * rates.eigh_seconds * dimension**3 + _CALLS_PER_STEP * rates.call_seconds


def solves_narrow(size: int, dtype: Float, rounding: float) -> bool:
    """Whether a matrix with this relative error is worth trying in float32 LAPACK."""
    return dtype == "float32" and size >= _NARROW_FROM and rounding >= EPSILON["float32"]


def eigh_seconds(backend: Backend, size: int, count: int, narrow: bool) -> float:
    share = _TRIDIAGONAL_SHARE + (1 - _TRIDIAGONAL_SHARE) * min(1, 3 * count / size)
    share = share if backend.is_host else 1.0
    # Each column takes a step of its own, whose latency is what counts on a GPU.
    latency = size * backend.rates.call_seconds / 2
    return latency + backend.rates.eigh_seconds * size**3 * share / (2 if narrow else 1)


def matrix_iteration_seconds(backend: Backend, size: int, count: int) -> float:
    """Krylov on a held matrix. It starts cold and goes further, so it takes more steps."""
    rates, width = backend.rates, block_width(count, size)
    product = size**2 * (8 / rates.bandwidth + 2 * width / rates.flops["float64"])
    return 1.5 * LIKELY_STEPS * (product + step_seconds(backend, size, width))
