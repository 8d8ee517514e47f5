"""NumPy on the host: cache-sized tiles, half-cost symmetric products, partial eigensolvers."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import numpy as np

from xpca._backend import lapack
from xpca._backend.base import Backend, Rates, to_numpy
from xpca._backend.threads import BLAS_THREADS
from xpca._types import Array, Float, Products

CACHE_LINE = 64
_MIRROR_PANEL = 96
_FEWEST_FOLDED = 16
# Waking BLAS's threads leaves them spinning for about this long, on the cores a pass needs.
_SPIN_SECONDS = 0.05


@cache
def _rates(cores: int) -> Rates:
    # One AVX-512 core, measured. Memory feeds about eight such cores at full speed, and the
    # eigensolver, half of which is matrix-vector work, gains about the root of their number.
    flops = 2e11 * cores
    return Rates(
        flops={"bfloat16": flops / 2, "float32": flops, "float64": flops / 2},
        bandwidth=1.6e10 * min(cores, 8),
        eigh_seconds=1.1e-10 / cores**0.5,
        call_seconds=2e-6,
    )


class Cpu(Backend):
    is_host = True
    tile_bytes = 512 << 10  # Half of a core's L2 cache.

    def __reduce__(self) -> str:
        return "CPU"

    @property
    def threads(self) -> int:  # type: ignore[override]
        return BLAS_THREADS.allowed()

    @property
    def rates(self) -> Rates:  # type: ignore[override]
        return _rates(self.threads)

    def between_passes(self, seconds: float) -> AbstractContextManager[Any]:
        return BLAS_THREADS.limited(1) if seconds < _SPIN_SECONDS else nullcontext()

    def owns(self, array: Array) -> bool:
        return isinstance(array, np.ndarray)

    def asarray(self, array: Array, dtype: Float | None = None) -> Array:
        return np.asarray(array if isinstance(array, np.ndarray) else to_numpy(array), dtype)

    def contiguous(self, array: Array, dtype: Float) -> Array:
        return np.ascontiguousarray(to_numpy(array), dtype)

    def product_rows(self, values: Array, products: Products, width: int) -> int:
        return self.tile_rows(values, products, max(256, 2 * width))

    def tiles(
        self, values: Array, shift: Array | None, dtype: Float, rows: int
    ) -> Iterator[tuple[slice, Array]]:
        if shift is None or not isinstance(values, np.ndarray) or len(values) <= rows:
            yield from super().tiles(values, shift, dtype, rows)
            return
        count, width = values.shape
        order = "F" if abs(values.strides[0]) < abs(values.strides[1]) else "C"
        buffer = aligned(rows * width, dtype)
        # NumPy's loops are slow over short rows, so the shift is repeated to a tile's size.
        repeated = np.tile(shift, (rows, 1)) if shift.ndim == 1 and width < 32 else None
        for start in range(0, count, rows):
            span = slice(start, min(start + rows, count))
            size = span.stop - start
            tile = buffer[: size * width].reshape((size, width), order=order)  # type: ignore[call-overload]
            if repeated is not None and order == "C":
                np.subtract(values[span], repeated[:size], out=tile)
            else:
                np.subtract(values[span], shift if shift.ndim == 1 else shift[span], out=tile)
            yield span, tile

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

    def transposed_times(self, tile: Array, other: Array, products: Products) -> Array:
        return self.matmul(tile.T, other, products)

    def add_scatter(
        self, total: Array | None, tile: Array, products: Products, sign: float = 1.0
    ) -> Array:
        if products == "bfloat16":
            return super().add_scatter(total, tile, products, sign)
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
        return lapack.triangular_factor(matrix)

    def leading_eigh(
        self, matrix: Array, count: int | Callable[[np.ndarray], int]
    ) -> tuple[np.ndarray, Array]:
        return lapack.leading_eigh(matrix, count) or super().leading_eigh(matrix, count)


@cache
def _above_diagonal(size: int) -> np.ndarray:
    return ~np.tri(size, dtype=bool)


def aligned(size: int, dtype: Float) -> np.ndarray:
    raw = np.empty(size * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    return raw[-raw.ctypes.data % CACHE_LINE :][: len(raw) - CACHE_LINE].view(dtype)


CPU = Cpu(np, "cpu")
