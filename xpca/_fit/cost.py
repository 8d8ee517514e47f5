"""The cost model: nominal seconds, from operation counts and a backend's rates.

It reads no clock, so the same call always takes the same route.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from xpca._backend import Backend
from xpca._operators.sums import Arithmetic
from xpca._operators.work import Placed, moments_work, product_work
from xpca._solvers import KRYLOV, SVD, Solver
from xpca._solvers.search import block_width
from xpca._sources import Work
from xpca._types import Float

LIKELY_STEPS = 6
"""Iterations on a spectrum that falls like 1/i, as those of real data roughly do."""

_CALLS_PER_STEP = 100
# Reducing to tridiagonal form is this share of a full decomposition, whatever the count.
_TRIDIAGONAL_SHARE = 0.4
# Under this size, float32 LAPACK saves less than a second try would cost.
_FLOAT32_EIGH_FROM = 256
# On one core, the compiled reduction takes this share of LAPACK's time.
_COMPILED_SHARE = 0.25
_COMPILED_EIGH_FROM = 512
# As the leading pairs come apart, later steps gain about this many times what early ones did.
_SPEEDING_UP = 2


def pass_work(data: Placed, solver: Solver, arithmetic: Arithmetic, count: int) -> Work:
    """Of each pass that `solver` makes to find `count` pairs."""
    if not solver.is_iterative:
        return moments_work(data, solver.form, arithmetic)
    width = block_width(count, data.layout.n_columns)
    return product_work(data, width, arithmetic.dtype, solver.blocks)


def pass_seconds(data: Placed, n_rows: int, work: Work) -> float:
    return n_rows * (work.row_seconds + data.layout.read_seconds)


def step_seconds(data: Placed, n_rows: int, dtype: Float, width: int) -> float:
    """One iteration over the data, with `width` columns."""
    backend, size = data.resources.backend.float64_backend, data.layout.n_columns
    product = pass_seconds(data, n_rows, product_work(data, width, dtype))
    return product + algebra_seconds(backend, size, width)


def solve_seconds(
    data: Placed, n_rows: int, solver: Solver, arithmetic: Arithmetic, count: int
) -> float:
    """To find `count` pairs of the covariance of `data`, once its moments are known."""
    backend, size = data.resources.backend.float64_backend, data.layout.n_columns
    if solver.is_iterative:
        return LIKELY_STEPS * step_seconds(data, n_rows, arithmetic.dtype, block_width(count, size))
    reading = pass_seconds(data, n_rows, pass_work(data, solver, arithmetic, count))
    if solver is SVD:
        # Bidiagonalising and two sets of vectors take about three eigendecompositions.
        return reading + 3 * backend.rates.eigh_seconds * size * min(size, n_rows) ** 2
    dtype = eigh_dtype(size, arithmetic.low or arithmetic.dtype == "float32")
    direct = eigh_seconds(backend, size, count, dtype)
    return reading + min(direct, held_krylov_seconds(backend, size, count, is_warm=False))


def algebra_seconds(backend: Backend, size: int, width: int) -> float:
    """An iterative solver's own work in one step, with a basis of middling size."""
    rates, dimension = backend.rates, min(size, KRYLOV.blocks // 2 * width)
    products = 12 * size * dimension * width / rates.flops["float64"]
    return products + 2 * rates.eigh_seconds * dimension**3 + _CALLS_PER_STEP * rates.call_seconds


def eigh_dtype(size: int, is_low_precision: bool) -> Float:
    """The type in which to decompose a matrix first."""
    return "float32" if is_low_precision and size >= _FLOAT32_EIGH_FROM else "float64"


def repays_compiling(size: int, is_16_bit: bool) -> bool:
    """Whether to decompose with a compiled kernel. A low-precision pass has loaded the compiler."""
    return is_16_bit or size >= _COMPILED_EIGH_FROM


def eigh_seconds(backend: Backend, size: int, count: int, dtype: Float) -> float:
    share = _TRIDIAGONAL_SHARE + (1 - _TRIDIAGONAL_SHARE) * min(1, 3 * count / size)
    if repays_compiling(size, dtype == "float32"):
        share -= _TRIDIAGONAL_SHARE * (1 - _COMPILED_SHARE) / backend.threads**0.5
    share = (share if backend.is_host else 1.0) / (2 if dtype == "float32" else 1)
    # Each column takes a step of its own, whose latency is what counts on a GPU.
    return size * backend.rates.call_seconds / 2 + backend.rates.eigh_seconds * size**3 * share


def held_step_seconds(backend: Backend, size: int, width: int) -> float:
    rates = backend.rates
    product = size**2 * (8 / rates.bandwidth + 2 * width / rates.flops["float64"])
    return product + algebra_seconds(backend, size, width)


def held_krylov_seconds(backend: Backend, size: int, count: int, is_warm: bool) -> float:
    """Krylov on a held matrix. It goes further than on data, so a cold start takes more steps."""
    if count >= size / 4:
        return math.inf
    steps = LIKELY_STEPS * (1 if is_warm else 1.5)
    return steps * held_step_seconds(backend, size, block_width(count, size))


class TooSlow(Exception):
    """An iteration is forecast to pass its time limit."""


class TimeLimit(NamedTuple):
    """A solver's monitor. It forecasts the steps left from the rate at which residuals fall."""

    seconds: float
    step_seconds: Callable[[int], float]
    """For a block's width."""

    def __call__(self, steps: int, width: int, excesses: list[float]) -> None:
        steps_left = 1.0 if excesses else LIKELY_STEPS
        if len(excesses) >= 3:
            rate = max(excesses[-2] / excesses[-1], (excesses[-3] / excesses[-1]) ** 0.5, 1.01)
            steps_left = math.log(max(excesses[-1], 1)) / (_SPEEDING_UP * math.log(rate))
        if max(steps_left, steps / 2) * self.step_seconds(width) > self.seconds:
            raise TooSlow
