"""The centred kernel matrix, from square tiles of its lower triangle."""

import math
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from xpca._accuracy import Errors, Goal, default_tol
from xpca._backend import Backend, backend_of, to_numpy
from xpca._backend.cpu.threads import run_in_order
from xpca._operators.base import Operator
from xpca._operators.held import Matrix
from xpca._operators.kernels import Kernel, Prepared
from xpca._operators.tiles import Sum, spans
from xpca._sources import Resources
from xpca._sources.progress import progress_bar
from xpca._types import BYTES, EPSILON, Array, Float

# The rows are held, centred, and prepared in two forms, for the products and for their check.
_DATA_COPIES = 8
# A tile is made with a few temporaries of its size.
_TILE_COPIES = 8
_SMALLEST_SIDE = 32
# With fewer operations for each entry, making a tile again is as fast as reading it from memory.
_WORTH_KEEPING = 16
# The matrix grows as n², so no more than this is kept unless `memory` offers it.
_MOST_KEPT_BYTES = 2e9
_SAMPLE_ROWS = 32
# This share of the error that the contract allows in float64 is always counted as rounding.
_MARGIN = 0.1


def prepared_bytes(n_rows: int, n_columns: int) -> int:
    return _DATA_COPIES * 8 * n_rows * (n_columns + 2)


def scratch_bytes(backend: Backend, side: int = _SMALLEST_SIDE) -> int:
    return backend.threads * _TILE_COPIES * 8 * side**2


def tile_side(resources: Resources, held_bytes: float) -> int:
    """The fastest side that the budget allows beside `held_bytes`."""
    backend = resources.backend
    # Twice what fits the cache, since the calls for each tile cost more than cache misses do.
    side = 2 * math.isqrt(backend.tile_bytes // 8)
    while side > _SMALLEST_SIDE:
        if resources.budget.allows(held_bytes + scratch_bytes(backend, side)):
            break
        side //= 2
    return side


class CentredKernel(Operator):
    """HKH over `unit`, where H centres. Tiles are kept if that pays and they fit the budget.

    Its rounding is measured: the wanted vectors are multiplied once more, in float64. So that this
    product rounds independently of a float64 one, each prepared value is first moved by one ε.
    """

    checked_product: Array
    """KH times the vectors whose errors were last measured, in the kernel's own unit."""

    def __init__(
        self,
        kernel: Kernel,
        rows: Array,
        goal: Goal,
        resources: Resources,
        held_bytes: float,
        iterated: bool,
    ) -> None:
        """`rows` are float64. `held_bytes` is what they and the solver take of the budget."""
        self.backend, self.size = resources.backend.float64_backend, rows.shape[0]
        device = resources.backend.for_dtype(kernel.precision)
        side = tile_side(resources, held_bytes)
        self._goal, prepared = goal, kernel.prepared(self.backend, rows)
        tiles = partial(_Tiles, kernel, side, resources.progress)
        self._tiles = tiles(cast(prepared, device, kernel.precision), kernel.precision)
        # Rows that the kernel takes as they are have no rounding to imitate.
        self._check = tiles(prepared if prepared.left is rows else _perturbed(prepared), "float64")

        strip = BYTES[kernel.precision] * self.size * side
        whole, scratch = strip * (self.size / side + 1) / 2, device.threads * _TILE_COPIES * strip
        offered = resources.budget.stated is not None or whole <= _MOST_KEPT_BYTES
        fits = offered and resources.budget.allows(held_bytes + scratch + whole)
        is_dear = prepared.left.shape[1] + kernel.entry_operations >= _WORTH_KEEPING
        self.keeps_tiles = self._tiles.keeps = iterated and fits and is_dear

        sampled = slice(None, None, max(1, self.size // _SAMPLE_ROWS))
        self.unit = float(device.xp.max(device.xp.abs(self._tiles.tile(sampled, sampled)))) or 1.0

    def multiply(self, vectors: Array) -> Array:
        return centred(self.backend, self._tiles.times(centred(self.backend, vectors))) / self.unit

    def errors(self, values: np.ndarray, vectors: Array, images: Array) -> Errors:
        self.checked_product = self._check.times(centred(self.backend, vectors))
        difference = images - centred(self.backend, self.checked_product) / self.unit
        norms = np.sqrt(to_numpy(self.backend.column_squares(difference)))
        if self._tiles.dtype == "float64":
            # Two errors of one size may partly cancel, most of all where a few entries cause them.
            norms = 2 * norms + self._margin(values)
        return Errors(norms, norms)

    def held(self) -> Matrix:
        """The whole matrix."""
        backend, strips = self.backend, spans(self.size, max(1, self._tiles.side**2 // self.size))
        matrix = backend.stacked([self._tiles.tile(rows, slice(None)) for rows in strips])
        matrix = centred(backend, centred(backend, backend.asarray(matrix, "float64")).mT)
        matrix /= self.unit
        return Matrix(backend.contiguous(matrix, "float64"), self.errors)

    def release(self) -> None:
        """Free the kept tiles."""
        self._tiles.kept.clear()

    def _margin(self, values: np.ndarray) -> np.ndarray:
        tol = min(self._goal.tol, default_tol("float64"))
        allowed = self._goal._replace(tol=tol, dtype="float64").allowed(values, values[0]).residual
        # A value that counts as zero is added to the residual whole, which is margin enough.
        dropped = values * (values <= self._goal.resolution * values[0])
        return np.maximum(_MARGIN * allowed - dropped, 0)


@dataclass
class _Tiles:
    """The kernel matrix K, which is only ever made a tile at a time."""

    kernel: Kernel
    side: int
    progress: bool | str
    prepared: Prepared
    dtype: Float
    keeps: bool = False
    kept: dict[int, Array] = field(default_factory=dict)

    @property
    def device(self) -> Backend:
        return backend_of(self.prepared.left)

    def tile(self, rows: slice, columns: slice) -> Array:
        left, right = self.prepared
        return self.kernel.tile(self.device, left[rows, :], right[columns, :])

    def times(self, vectors: Array) -> Array:
        """K times the float64 `vectors`."""
        backend, device, size = backend_of(vectors), self.device, vectors.shape[0]
        thin = device.contiguous(vectors, self.dtype)
        # From the longest strip down, so that the threads finish together.
        strips = list(spans(size, self.side))[::-1]
        tasks = (partial(self._strip_product, strip, thin) for strip in strips)
        workers = min(device.threads, len(strips) // 2)
        finished = run_in_order(tasks, workers) if workers > 1 else (task() for task in tasks)
        done, pending = [], backend.xp.zeros_like(vectors)
        with closing(finished), progress_bar(self.progress, "kernel", size) as advance:
            for strip, product in zip(strips, finished, strict=True):
                pending += backend.asarray(product)
                done.append(backend.xp.asarray(pending[strip, :], copy=True))
                pending = pending[: strip.start, :]
                advance(strip.stop - strip.start)
        return backend.xp.concat(done[::-1])

    def _strip_product(self, strip: slice, thin: Array) -> Array:
        """The share of K·thin from a strip of columns down to the diagonal, and from its mirror."""
        device, own = self.device, thin[strip, :]
        above, mirrored = [], Sum(device, self.side)
        with device.active():
            for rows, tile in self._strip_tiles(strip):
                # In this order, BLAS first reads the tile along its rows.
                mirrored.add(device.matmul(thin[rows, :].mT, tile))
                if rows != strip:
                    above.append(device.matmul(tile, own))
            return device.stacked([*above, device.asarray(mirrored.total().mT, self.dtype)])

    def _strip_tiles(self, strip: slice) -> Iterator[tuple[slice, Array]]:
        if self.keeps and strip.start not in self.kept:
            # One large allocation is far faster than many small ones.
            self.kept[strip.start] = self.tile(slice(0, strip.stop), strip)
        for rows in spans(strip.stop, self.side):
            yield rows, self.kept[strip.start][rows, :] if self.keeps else self.tile(rows, strip)


def cast(prepared: Prepared, device: Backend, dtype: Float) -> Prepared:
    return Prepared(*(device.contiguous(part, dtype) for part in prepared))


def _perturbed(prepared: Prepared) -> Prepared:
    backend, rng = backend_of(prepared.left), np.random.default_rng(0)
    steps = 1 + EPSILON["float64"] * np.array([-1.0, 1.0])
    return Prepared(*(part * backend.asarray(rng.choice(steps, part.shape)) for part in prepared))


def centred(backend: Backend, columns: Array) -> Array:
    return columns - backend.column_sums(columns) / columns.shape[0]
