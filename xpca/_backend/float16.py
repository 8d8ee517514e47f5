"""The low-precision product of a GPU: float16 operands and float32 sums, on tensor cores.

Each column is scaled by a power of two that puts its largest value just inside float16's range,
and rounded with dither. Tensor cores truncate their sums, so the rows are multiplied in short
slabs, whose results are added outside. The error that is left is measured with probes.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from operator import add
from typing import TYPE_CHECKING

import numpy as np

from xpca._backend.base import to_numpy
from xpca._backend.low_precision import BlockSums, LowPrecision
from xpca._types import Array, Float

if TYPE_CHECKING:
    from xpca._backend.gpu import GpuBackend

# Truncation biases a slab's sums by about 3e-9 for each row. But each slab also writes a
# size × size result, so wide data takes longer slabs.
_SLAB_ROWS_PER_COLUMN = 4
_SHORTEST_SLAB, _LONGEST_SLAB = 1024, 4096
_SLAB_STEP = 256
RUNS_PER_SLAB = 8
"""The sketch adds this many times fewer rows in float32 than a slab does."""

_TOP_EXPONENT = 14
_DROPPED_BITS = 13
_CHECKED_SHAPE = (1300, 136)
# Dither and truncation leave about 3e-5 on that matrix. Sums in float16 would leave 4e-4.
_AGREEMENT = 2e-4


class Float16Product(LowPrecision):
    """The portable form, for a library whose arrays have `view`."""

    name = "float16"
    n_probes = 32
    bytes_moved_per_entry = 160
    """Each of about 20 array operations reads and writes a tile."""
    scratch_tiles = 5

    def __init__(self, backend: GpuBackend) -> None:
        self.backend = backend
        self.flops = backend.tensor_flops
        probing = 4 * self.n_probes / backend.rates.flops["float32"]
        self.entry_seconds = probing + self.bytes_moved_per_entry / backend.rates.bandwidth

    def scratch_bytes(self, size: int) -> float:
        return self.scratch_tiles * self.backend.tile_bytes + 12 * size**2

    def block_sums(
        self, values: Array, shift: Array, roots: Array | None, probes: Array | None, seed: int
    ) -> BlockSums:
        rng, total = np.random.default_rng(seed), None
        for span in self._spans(values):
            total = self._add_tile(
                total,
                values[span, :],
                shift if shift.ndim == 1 else shift[span, :],
                None if roots is None else roots[span],
                probes,
                rng,
            )
        assert total is not None
        return total._replace(scatter=self._unbiased(total.scatter, total.squares))

    def agrees_with_float64(self) -> bool:
        """Whether the product, with its padding and scaling, is right on a small matrix."""
        rng, (n_rows, size) = np.random.default_rng(0), _CHECKED_SHAPE
        units = np.logspace(-6, 6, size)
        values = ((rng.standard_normal((n_rows, size)) + 3) * units).astype(np.float32)
        shift = (2 * units).astype(np.float32)
        probes = (rng.standard_normal((size, self.n_probes)) / units[:, None]).astype(np.float32)
        with self.backend.active():
            send = self.backend.asarray
            found = self.block_sums(send(values), send(shift), None, send(probes), 0)
            sums, squares, scatter, sketch = map(to_numpy, found[:4])
        # By einsum, which wakes no BLAS threads.
        tile = (values.astype(np.float64) - shift) / units
        exact = np.einsum("ri,rj->ij", tile, tile)
        pairs = [
            (sums / units, tile.sum(axis=0)),
            (squares / units**2, exact.diagonal()),
            (np.tril(scatter) / np.outer(units, units), np.tril(exact)),
            (sketch / units[:, None], np.einsum("ij,jp->ip", exact, probes * units[:, None])),
        ]
        return all(np.abs(a - b).max() <= _AGREEMENT * np.abs(b).max() for a, b in pairs)

    def _unbiased(self, scatter: Array, squares: Array) -> Array:
        """Truncation shrinks all entries about alike, and the diagonal shows by how much."""
        xp = self.backend.float64_backend.xp
        ratios = squares / (xp.linalg.diagonal(scatter) + 1e-300)
        # Any larger difference comes from squares that are out of range.
        factors = xp.where(xp.abs(ratios - 1) < 2.0**-9, xp.sqrt(ratios), 1.0)
        scatter *= factors
        scatter *= factors[:, None]
        return scatter

    def _spans(self, values: Array) -> Iterator[slice]:
        n_rows, size = values.shape
        rows = max(1, self.backend.tile_bytes // (4 * size))
        rows -= rows % _SLAB_STEP if rows > _SLAB_STEP else 0
        return (slice(start, min(start + rows, n_rows)) for start in range(0, n_rows, rows))

    def _add_tile(
        self,
        total: BlockSums | None,
        values: Array,
        shift: Array,
        roots: Array | None,
        probes: Array,
        rng: np.random.Generator,
    ) -> BlockSums:
        backend, wide, (n_rows, size) = self.backend, self.backend.float64_backend, values.shape
        dtype: Float = "float32" if shift.dtype == backend.xp.float32 else "float64"
        if roots is not None:
            roots = backend.asarray(roots, dtype)
        weights = None if roots is None else roots * roots
        sums, squares = backend.short_sums(values, shift, weights, dtype)
        ((_, tile),) = backend.tiles(values, shift, dtype, n_rows)
        tile = backend.asarray(tile if roots is None else tile * roots[:, None], "float32")
        slabs, slab_rows = slab_shape(n_rows, size)
        tile = _padded(backend, tile, slabs * slab_rows)
        runs = backend.xp.reshape(tile, (slabs * RUNS_PER_SLAB, -1, size))
        scores = backend.xp.reshape(backend.matmul(tile, probes), (*runs.shape[:2], -1))
        sketch = _stack_sum(backend, backend.matmul(runs.mT, scores))
        # An overflow in the float32 products has to show in the squares.
        squares = squares + 0 * wide.xp.sum(sketch, axis=1)
        rounded, units = self._rounded(tile, rng)
        stack = backend.xp.reshape(rounded, (slabs, slab_rows, size))
        scatter = _stack_sum(backend, backend.float16_matmul(stack.mT, stack))
        found = BlockSums(sums, squares, scatter * units * units[:, None], sketch)
        return found if total is None else BlockSums(*map(add, total[:4], found[:4]))

    def _rounded(self, tile: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """`tile` scaled and dithered to float16, and the factors that undo the scaling."""
        backend, xp = self.backend, self.backend.xp
        # A float's biased exponent is in bits 23 to 30. The floor keeps each scale finite.
        exponents = xp.clip(xp.max(xp.abs(tile), axis=0).view(xp.int32) >> 23, 27, 254)
        scales = ((2 * 127 + _TOP_EXPONENT - 1 - exponents) << 23).view(xp.float32)
        # The high bits of a product of random numbers, one for each row and each column.
        by_row, by_column = (
            backend.asarray(rng.integers(-(2**31), 2**31, count, np.int32) | 1)
            for count in tile.shape
        )
        dropped = 2**_DROPPED_BITS - 1
        dither = (by_row[:, None] * by_column >> 32 - _DROPPED_BITS) & dropped
        bits = ((tile * scales).view(xp.int32) + dither) & ~dropped
        units = 1 / backend.float64_backend.asarray(scales, "float64")
        return xp.astype(bits.view(xp.float32), xp.float16), units


def slab_shape(n_rows: int, size: int) -> tuple[int, int]:
    """How many slabs hold `n_rows` rows of `size` columns, and their common padded length."""
    longest = min(_LONGEST_SLAB, max(_SHORTEST_SLAB, _SLAB_ROWS_PER_COLUMN * size))
    slabs = math.ceil(n_rows / longest)
    rows = math.ceil(n_rows / (slabs * _SLAB_STEP)) * _SLAB_STEP
    return math.ceil(n_rows / rows), rows


def _padded(backend: GpuBackend, tile: Array, n_rows: int) -> Array:
    shape = n_rows - tile.shape[0], tile.shape[1]
    if not shape[0]:
        return tile
    return backend.stacked([tile, backend.xp.zeros(shape, dtype=tile.dtype, device=backend.device)])


def _stack_sum(backend: GpuBackend, stack: Array) -> Array:
    flat = backend.tree_sums(backend.xp.reshape(stack, (stack.shape[0], -1)))
    return backend.float64_backend.xp.reshape(flat, stack.shape[1:])
