"""The centred kernel matrix, from square tiles of its lower triangle."""

import math
from collections.abc import Iterator
from contextlib import closing
from functools import partial

import numpy as np

from xpca._accuracy import Errors
from xpca._backend import Backend, backend_of
from xpca._backend.cpu.threads import run_in_order
from xpca._operators.base import Operator
from xpca._operators.kernels import Kernel, Prepared
from xpca._operators.tiles import Sum, spans
from xpca._sources import Resources
from xpca._sources.progress import progress_bar
from xpca._types import BYTES, EPSILON, Array

# The rows are held, widened, centred and prepared in two forms.
_DATA_COPIES = 6
# A tile is made with a few temporaries of its size.
_TILE_COPIES = 8
_SMALLEST_SIDE = 32
# Tiles that take fewer operations an entry are made again as fast as they are read from memory.
_WORTH_KEEPING = 16
# The matrix grows as n², so no more than this is kept unless `memory` offers it.
_KEPT_UNASKED = 2e9
# Error of a product in units of ε, calibrated against float64 and exact arithmetic.
_ROUNDING = 2
_SAMPLE_ROWS = 32


def prepared_bytes(n_rows: int, n_columns: int) -> int:
    return _DATA_COPIES * 8 * n_rows * (n_columns + 2)


def scratch_bytes(backend: Backend, side: int = _SMALLEST_SIDE) -> int:
    return backend.threads * _TILE_COPIES * 8 * side**2


def tile_side(resources: Resources, held_bytes: float) -> int:
    """As large as is fastest, and as the budget allows beside `held_bytes`."""
    backend = resources.backend
    # Twice what the cache suits: sums and calls for each tile cost more than the misses.
    side = 2 * math.isqrt(backend.tile_bytes // 8)
    while side > _SMALLEST_SIDE:
        if resources.budget.allows(held_bytes + scratch_bytes(backend, side)):
            break
        side //= 2
    return side


class CentredKernel(Operator):
    """HKH over `unit`, where H centres. Tiles are kept if that pays and they fit the budget."""

    def __init__(
        self, kernel: Kernel, rows: Array, resources: Resources, held_bytes: float, iterated: bool
    ) -> None:
        """`rows` are float64. `held_bytes` is what they and the solver take of the budget."""
        self.backend = resources.backend.float64_backend
        self.size = rows.shape[0]
        self._kernel = kernel
        self._progress = resources.progress
        self._device = device = resources.backend.for_dtype(kernel.precision)
        self._left, self._right = narrowed(kernel, device, rows)
        self._side = tile_side(resources, held_bytes)
        self._operations = self._left.shape[1] + kernel.entry_operations

        strip = BYTES[kernel.precision] * self.size * self._side
        whole = strip * (self.size / self._side + 1) / 2
        scratch = device.threads * _TILE_COPIES * strip
        offered = resources.budget.stated is not None or whole <= _KEPT_UNASKED
        fits = offered and resources.budget.allows(held_bytes + scratch + whole)
        self.keeps = iterated and fits and self._operations >= _WORTH_KEEPING
        self._kept: dict[int, Array] = {}

        step = max(1, self.size // _SAMPLE_ROWS)
        sample = kernel.tile(device, self._left[::step, :], self._right[::step, :])
        self.unit = float(device.xp.max(device.xp.abs(sample))) or 1.0
        # Entries round in proportion to their size before centring, with signs at random.
        self._grain = math.sqrt(self.size * float(device.xp.mean((sample / self.unit) ** 2)))

    def multiply(self, vectors: Array) -> Array:
        return centred(self.backend, self.uncentred(centred(self.backend, vectors))) / self.unit

    def uncentred(self, vectors: Array) -> Array:
        """K·vectors, in the kernel's own unit."""
        xp, device = self.backend.xp, self._device
        thin = device.contiguous(vectors, self._kernel.precision)
        # From the longest strip down, so that the threads finish together.
        strips = list(spans(self.size, self._side))[::-1]
        tasks = (partial(self._strip_product, strip, thin) for strip in strips)
        workers = min(device.threads, len(strips) // 2)
        finished = run_in_order(tasks, workers) if workers > 1 else (task() for task in tasks)
        done, pending = [], xp.zeros_like(vectors)
        with closing(finished), progress_bar(self._progress, "kernel", self.size) as advance:
            for strip, product in zip(strips, finished, strict=True):
                pending += self.backend.asarray(product)
                done.append(xp.asarray(pending[strip, :], copy=True))
                pending = pending[: strip.start, :]
                advance(strip.stop - strip.start)
        return xp.concat(done[::-1])

    def whole(self) -> Array:
        """The matrix itself."""
        backend, kernel = self.backend, self._kernel
        strips = spans(self.size, max(1, self._side**2 // self.size))
        matrix = backend.stacked(
            [kernel.tile(self._device, self._left[s, :], self._right) for s in strips]
        )
        matrix = centred(backend, centred(backend, backend.asarray(matrix, "float64")).mT)
        matrix /= self.unit
        return backend.contiguous(matrix, "float64")

    def seconds(self, width: int) -> float:
        rate = self._device.rates.flops[self._kernel.precision]
        return self.size**2 * (2 * width + self._operations) / rate

    def floor(self, values: np.ndarray) -> np.ndarray:
        shared = _ROUNDING * (values[0] + self._grain)
        return EPSILON[self._kernel.precision] * (shared + self._kernel.amplification * values)

    def errors(self, values: np.ndarray, vectors: Array, images: Array) -> Errors:
        return Errors(self.floor(values), self.floor(values))

    def _strip_product(self, strip: slice, thin: Array) -> Array:
        """The share of K·thin from a strip of columns down to the diagonal, and its mirror."""
        device, own = self._device, thin[strip, :]
        above, mirrored = [], Sum(device, self._side)
        with device.active():
            for rows, tile in self._tiles(strip):
                # In this order, BLAS first reads the tile along its rows.
                mirrored.add(device.matmul(thin[rows, :].mT, tile))
                if rows != strip:
                    above.append(device.matmul(tile, own))
            last = device.asarray(mirrored.total().mT, self._kernel.precision)
            return device.stacked([*above, last])

    def _tiles(self, strip: slice) -> Iterator[tuple[slice, Array]]:
        def tile(rows: slice) -> Array:
            return self._kernel.tile(self._device, self._left[rows, :], self._right[strip, :])

        if self.keeps and strip.start not in self._kept:
            # In one piece, which the system maps far faster than many small ones.
            self._kept[strip.start] = tile(slice(0, strip.stop))
        for rows in spans(strip.stop, self._side):
            yield rows, self._kept[strip.start][rows, :] if self.keeps else tile(rows)


def narrowed(kernel: Kernel, device: Backend, rows: Array) -> Prepared:
    """Float64 `rows`, prepared for the kernel's products on `device`."""
    left, right = kernel.prepared(backend_of(rows), rows)
    return Prepared(
        device.contiguous(left, kernel.precision), device.contiguous(right, kernel.precision)
    )


def centred(backend: Backend, columns: Array) -> Array:
    return columns - backend.column_sums(columns) / columns.shape[0]
