"""NumPy on the host: cache-sized tiles, compiled kernels for large blocks, and LAPACK."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache

import numpy as np
import scipy.linalg

from xpca._backend import sparse
from xpca._backend.base import Backend, Operand, Rates, to_numpy
from xpca._backend.cpu import block_products, jit, lapack, shifting, sparse_kernels, thin_products
from xpca._backend.cpu.column_sums import column_sums
from xpca._backend.cpu.int16 import int16_product
from xpca._backend.cpu.memory import aligned
from xpca._backend.cpu.threads import BLAS_THREADS
from xpca._backend.low_precision import LowPrecision
from xpca._types import Array, Float

# A panel of this many rows and its transpose stay in cache.
_MIRROR_PANEL = 96
# With fewer rows than the square of this, sums are short enough as they are.
_FEWEST_FOLDED = 16
# Below this size, three calls of LAPACK cost more than finding the unwanted vectors too.
_STAGED_FROM = 32
# Up to this many vectors are a solver's own block, and not the result of LAPACK.
_WIDEST_THIN = 96
# Aligning a smaller array costs more than it saves.
_ALIGNED_FROM = 2048
# Rows in a tile of a column-ordered array, so that each column is read in long runs.
_COLUMN_RUN = 8192
# Waking BLAS's threads leaves them spinning for about this long, on the cores a pass needs.
_SPIN_SECONDS = 0.05
# BLAS itself keeps work this small on one thread.
_UNTHREADED_SECONDS = 4e-6
# A pass over fewer values would not repay loading LLVM and compiling a kernel.
_COMPILED_FROM_VALUES = 1 << 22
# An iteration calls its kernel many times, which repays it sooner.
_ITERATED_FROM_VALUES = 1 << 20
# A smaller block of a solver's basis stays in cache, where BLAS is as fast.
_COMPILED_FROM_BLOCK = 1 << 19
# The sizes of matrix at which our eigensolver gains, against LAPACK on one core.
_EIGH_SIZES = 256, 3000
# Up to this many values, NumPy's calls cost more than their work.
_FEW_VALUES = 1 << 14

_JOB_VALUES = ContextVar("values in the pass that a block belongs to", default=0.0)


@cache
def _rates(cores: int) -> Rates:
    # One AVX-512 core, measured. Memory feeds about eight such cores at full speed, and the
    # eigensolver, half of which is matrix-vector work, gains about the root of their number.
    flops = 2e11 * cores
    return Rates(
        flops={"float32": flops, "float64": flops / 2},
        bandwidth=1.6e10 * min(cores, 8),
        eigh_seconds=1.1e-10 / cores**0.5,
        call_seconds=2e-6,
    )


class CpuBackend(Backend):
    is_host = True
    # A core's share of the last-level cache. On smaller tiles, threads queue for the GIL.
    tile_bytes = 2 << 20

    def __reduce__(self) -> str:
        return "CPU"

    @property
    def threads(self) -> int:  # type: ignore[override]
        return BLAS_THREADS.allowed()

    @property
    def rates(self) -> Rates:  # type: ignore[override]
        return _rates(self.threads)

    @property
    def low_precision(self) -> LowPrecision | None:
        """The first look loads LLVM, which a small job should not wait for."""
        return int16_product(self.rates.flops["float32"], self.threads)

    def serial_work(self, seconds: float) -> AbstractContextManager[None]:
        if _UNTHREADED_SECONDS < seconds < _SPIN_SECONDS:
            return BLAS_THREADS.limited(1)
        # Work of unknown length may be waiting for the user's own code.
        return BLAS_THREADS.spreading() if seconds < math.inf else nullcontext()

    @contextmanager
    def part_of_job(self, n_values: float) -> Iterator[None]:
        token = _JOB_VALUES.set(n_values)
        try:
            yield
        finally:
            _JOB_VALUES.reset(token)

    def owns(self, array: Array) -> bool:
        return isinstance(array, np.ndarray)

    def asarray(self, array: Array, dtype: Float | None = None) -> Array:
        return np.asarray(array if isinstance(array, np.ndarray) else to_numpy(array), dtype)

    def contiguous(self, array: Array, dtype: Float) -> Array:
        array = to_numpy(array)
        if array.size < _ALIGNED_FROM:
            return np.ascontiguousarray(array, dtype)
        copy = aligned(array.shape, dtype)
        copy[...] = array
        return copy

    def stacked_less(
        self, parts: Iterable[tuple[slice, Array]], row: Array, n_rows: int, out: Array | None
    ) -> Array:
        if out is None or out.dtype != row.dtype:
            out = np.empty((n_rows, len(row)), row.dtype)
        for span, part in parts:
            shifting.subtract(part, row, out[span])
        return out

    def affine(self, rows: Array, matrix: Array, dtype: Float, out: Array | None) -> Array:
        out = out if out is not None and out.dtype == dtype else None
        if 2 * len(matrix) < matrix.shape[1]:
            return np.matmul(self._with_ones(rows, dtype), matrix, out=out)
        # Adding a column to these rows would cost more than a second sweep.
        out = np.matmul(rows, matrix[:-1], out=out)
        shifting.subtract(out, -matrix[-1], out)
        return out

    def combine(self, blocks: list[Array], coefficients: Array) -> Array:
        if _suits_block_kernel(len(blocks[0]), coefficients):
            return block_products.combine(blocks, coefficients, self.threads)
        return super().combine(blocks, coefficients)

    def inner_products(self, blocks: list[Array], vectors: Array) -> Array:
        if _suits_block_kernel(len(vectors), vectors):
            return block_products.inner_products(blocks, vectors, self.threads)
        return super().inner_products(blocks, vectors)

    def product_rows(self, values: Array, dtype: Float, width: int, shifted: bool) -> int:
        if shifting.is_column_ordered(values):
            copied = shifted or not shifting.suits_blas(values, dtype)
            return self.tile_rows(values, dtype, _COLUMN_RUN // 16 if copied else _COLUMN_RUN)
        return max(256, 2 * width, self.tile_rows(values, dtype) // 2)

    def tiles(
        self, values: Array, shift: Array | None, dtype: Float, rows: int
    ) -> Iterator[tuple[slice, Array]]:
        cut = shifting.tiles if isinstance(values, np.ndarray) else super().tiles
        return cut(values, shift, dtype, rows)

    def shifted(self, values: Array, shift: Array | None, dtype: Float) -> Operand | None:
        if _suits_thin_kernel(values, _COMPILED_FROM_VALUES):
            return thin_products.ShiftedOperand(values, shift, dtype)
        return None

    def fused_product(
        self,
        values: Array,
        shift: Array | None,
        thin: Array,
        centre: Array | None,
        weights: Array | None,
    ) -> tuple[Array, Array] | None:
        if sparse.suits_kernels(values) and (shift is None or not shift.any()):
            return sparse_kernels.normal_product(values, thin, centre, weights)
        if _suits_thin_kernel(values, _ITERATED_FROM_VALUES):
            return thin_products.normal_product(values, shift, thin, centre, weights)
        return None

    def short_sums(
        self, values: Array, shift: Array | None, weights: Array | None, dtype: Float
    ) -> tuple[Array, Array]:
        if _suits_kernels(values, _COMPILED_FROM_VALUES):
            if weights is not None:
                return column_sums(values, shift, np.sqrt(weights, dtype=np.float64), np.float64)
            real = np.result_type(dtype, dtype if shift is None else shift).type
            return column_sums(values, shift, None, real)
        if not isinstance(values, np.ndarray) or values.size > _FEW_VALUES:
            return super().short_sums(values, shift, weights, dtype)
        # NumPy adds pairwise along the contiguous axis.
        columns = np.array((values if shift is None else values - shift).T, np.float64, order="C")
        weighted = columns if weights is None else columns * weights
        return np.add.reduce(weighted, axis=1), np.add.reduce(weighted * columns, axis=1)

    def scale_rows(self, tile: Array, factors: Array) -> Array:
        return np.multiply(tile, factors[:, None], out=tile)

    def column_squares(self, matrix: Array) -> Array:
        # Folding rows side by side shortens each sum, and lengthens NumPy's inner loop.
        rows, width = matrix.shape
        fold = math.isqrt(rows)
        if fold < _FEWEST_FOLDED or not matrix.flags.c_contiguous:
            return np.einsum("ij,ij->j", matrix, matrix)
        folded, rest = matrix[: fold * fold].reshape(fold, -1), matrix[fold * fold :]
        squares = np.einsum("ij,ij->j", folded, folded).reshape(fold, width).sum(axis=0)
        return squares + np.einsum("ij,ij->j", rest, rest)

    def symmetric_times(self, matrix: Array, vectors: Array) -> Array:
        if vectors.shape[1] <= _WIDEST_THIN:
            return super().symmetric_times(matrix, vectors)
        # These are LAPACK's vectors. Its threads still spin, and would hold up those of NumPy.
        return scipy.linalg.blas.dgemm(1.0, matrix.T, vectors)

    def add_scatter(self, total: Array | None, tile: Array, sign: float = 1.0) -> Array:
        if total is None:
            total = np.zeros((tile.shape[1], tile.shape[1]), tile.dtype)
        lapack.add_scatter(total, tile, sign)
        return total

    def mirrored(self, lower: Array) -> Array:
        # By panels: transposing a large matrix at once misses the cache on every entry.
        for start in range(0, len(lower), _MIRROR_PANEL):
            stop = start + _MIRROR_PANEL
            corner = lower[start:stop, start:stop]
            np.copyto(corner, corner.T, where=_above_diagonal(len(corner)))
            lower[:start, start:stop] = lower[start:stop, :start].T
        return lower

    def triangular_factor(self, matrix: Array) -> Array:
        # NumPy's QR releases the GIL, so blocks factor side by side.
        return np.linalg.qr(matrix, mode="r")

    def leading_eigh(
        self, matrix: Array, count: int | Callable[[np.ndarray], int]
    ) -> tuple[np.ndarray, Array]:
        solve = lapack.leading_eigh if len(matrix) >= _STAGED_FROM else super().leading_eigh
        return solve(matrix, count)

    def compiled_leading_eigh(
        self, matrix: Array, count: int | Callable[[np.ndarray], int]
    ) -> tuple[np.ndarray, Array]:
        # The kernels run on one core, where LAPACK spreads a large matrix over all.
        smallest, largest = _EIGH_SIZES
        if smallest <= len(matrix) <= largest / self.threads**0.5 and jit.has(jit.AVX2):
            return lapack.leading_eigh(matrix, count, compiled=True)
        return self.leading_eigh(matrix, count)


def _suits_kernels(values: Array, fewest: int) -> bool:
    if not isinstance(values, np.ndarray):
        return False
    n_values = max(values.size, _JOB_VALUES.get() if values.size > _FEW_VALUES else 0)
    return n_values >= fewest and jit.has(jit.AVX2)


def _suits_thin_kernel(values: Array, fewest: int) -> bool:
    return min(values.shape) >= thin_products.SIDE // 2 and _suits_kernels(values, fewest)


def _suits_block_kernel(size: int, columns: np.ndarray) -> bool:
    is_tall = size >= 16 * columns.shape[1]
    return is_tall and size * columns.shape[1] >= _COMPILED_FROM_BLOCK and jit.has(jit.AVX2)


@cache
def _above_diagonal(size: int) -> np.ndarray:
    return ~np.tri(size, dtype=bool)


CPU = CpuBackend(np, "cpu")
