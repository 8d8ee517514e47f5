"""What holds for a GPU under any library. All of it runs without one too."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from types import ModuleType

import numpy as np

from xpca._backend.base import SLAB_ROWS, Backend, Rates, to_numpy
from xpca._backend.budget import BudgetError
from xpca._backend.cpu.backend import CPU
from xpca._backend.float16 import Float16Product
from xpca._backend.low_precision import LowPrecision
from xpca._errors import Message, Option
from xpca._types import Array

_TENSOR_CORES_FROM = (7, 0)
# From the data sheets of an H100 and an RTX 4090, lowered to what products reach. Not measured.
_DATA_CENTRE = Rates({"float32": 5e13, "float64": 5e13}, 2.5e12, 4e-12, 2e-5)
_WORKSTATION = Rates({"float32": 5e13, "float64": 1.2e12}, 9e11, 2e-11, 2e-5)
_DATA_CENTRE_FLOAT16, _WORKSTATION_FLOAT16 = 6e14, 1.5e14
_FAST_FLOAT64 = {(6, 0), (7, 0), (8, 0), (9, 0), (10, 0)}

# An operation on a tile this large takes several times as long as launching it.
_LARGEST_TILE = 256 << 20
_TILES_IN_MEMORY = 128

_SHORTEST_SLAB = 512
_SLAB_ROWS_PER_COLUMN = 4

# Eight panels do 9/16 of a full product's work. Narrower panels are limited by memory.
_MOST_PANELS = 8
_NARROWEST_PANEL = 256
_PANEL_STEP = 128

# Smaller eigenproblems are faster on the host, and cuSOLVER fails on larger ones.
_EIGH_ON_CARD = range(256, 23_000)


def nominal_rates(capability: tuple[int, int]) -> Rates:
    return _DATA_CENTRE if capability in _FAST_FLOAT64 else _WORKSTATION


def panels(size: int, narrowest: int) -> Iterator[tuple[int, int]]:
    """Runs of rows, whose parts left of and on the diagonal cover a lower triangle."""
    width = max(narrowest, math.ceil(size / (_MOST_PANELS * _PANEL_STEP)) * _PANEL_STEP)
    return ((start, min(start + width, size)) for start in range(0, size, width))


class GpuBackend(Backend):
    """One card."""

    float16_product = Float16Product
    out_of_memory: tuple[type[Exception], ...] = ()
    """What the library raises when the card is full."""

    def __init__(
        self,
        xp: ModuleType,
        device: object,
        capability: tuple[int, int],
        total_bytes: int,
        float64_backend: Backend | None = None,
    ) -> None:
        super().__init__(xp, device, float64_backend)
        self.has_tensor_cores = capability >= _TENSOR_CORES_FROM
        self.rates = nominal_rates(capability)
        fast = capability in _FAST_FLOAT64
        self.tensor_flops = _DATA_CENTRE_FLOAT16 if fast else _WORKSTATION_FLOAT16
        self.tile_bytes = min(_LARGEST_TILE, total_bytes // _TILES_IN_MEMORY)
        self._thread = threading.local()

    @contextmanager
    def finishing(self) -> Iterator[None]:
        """Waits for the queued work on leaving the thread's outermost such context.

        A model keeps arrays on the card from one call to the next, which may use another stream.
        """
        nested, self._thread.is_inside = getattr(self._thread, "is_inside", False), True
        try:
            yield
        except self.out_of_memory as error:
            raise BudgetError(
                Message(
                    f"{self.name} ran out of memory: {error} Free some, set ",
                    Option("memory"),
                    " to less than is free, or use ",
                    Option("device", "cpu"),
                    ".",
                )
            ) from error
        finally:
            self._thread.is_inside = nested
        if not nested:
            self.wait()

    def wait(self) -> None:
        """Return once the calling thread's current stream has finished its work."""

    @cached_property
    def low_precision(self) -> LowPrecision | None:
        if not self.has_tensor_cores:
            return None
        product = self.float16_product(self)
        try:
            return product if product.agrees_with_float64() else None
        except RuntimeError:  # The library has no such product for this card.
            return None

    def float16_matmul(self, left: Array, right: Array) -> Array:
        """The float32 product of two stacks of float16 matrices."""
        raise NotImplementedError

    def transposed_times(self, tile: Array, other: Array) -> Array:
        # A card may add a product's terms one by one, so float32 takes the shortest slabs whose
        # results are still small beside the operands.
        rows = max(_SHORTEST_SLAB, _SLAB_ROWS_PER_COLUMN * min(tile.shape[1], other.shape[1]))
        if tile.dtype != self.xp.float32 or rows >= min(SLAB_ROWS, tile.shape[0] / 2):
            return super().transposed_times(tile, other)
        return self._sum_of_slabs(tile, other, rows)

    def add_scatter(self, total: Array | None, tile: Array, sign: float = 1.0) -> Array:
        # By panels, since cuBLAS's symmetric product has no batched form to keep sums short.
        size = tile.shape[1]
        if size <= _NARROWEST_PANEL:
            return super().add_scatter(total, tile, sign)
        if total is None:
            total = self.xp.zeros((size, size), dtype=tile.dtype, device=self.device)
        for start, stop in panels(size, _NARROWEST_PANEL):
            panel = total[start:stop, :stop]
            product = self.transposed_times(tile[:, start:stop], tile[:, :stop])
            if sign > 0:
                panel += product
            else:
                panel -= product
        return total

    def leading_eigh(
        self, matrix: Array, count: int | Callable[[np.ndarray], int]
    ) -> tuple[np.ndarray, Array]:
        if matrix.shape[0] in _EIGH_ON_CARD:
            return super().leading_eigh(matrix, count)
        spectrum, vectors = CPU.leading_eigh(to_numpy(matrix), count)
        return spectrum, self.asarray(vectors)
