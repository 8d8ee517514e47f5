"""What holds for an NVIDIA card under any library. All of it runs without one too."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from xpca._backend.base import Backend, Rates, to_numpy
from xpca._backend.cpu.backend import CPU
from xpca._types import Array

_TENSOR_CORES_FROM = (8, 0)
# From the data sheets of an H100 and an RTX 4090, lowered to what products reach. Not measured.
_DATA_CENTRE = Rates({"float32": 5e13, "float64": 5e13}, 2.5e12, 4e-12, 2e-5)
_WORKSTATION = Rates({"float32": 5e13, "float64": 1.2e12}, 9e11, 2e-11, 2e-5)
_FAST_FLOAT64 = {(6, 0), (7, 0), (8, 0), (9, 0), (10, 0)}

# An operation on a tile this large takes several times as long as launching it.
_LARGEST_TILE = 256 << 20
_TILES_IN_MEMORY = 128

# Eight panels do 9/16 of a full product. Narrower ones than these wait for memory.
_MOST_PANELS = 8
_NARROWEST_PANEL = 256
_PANEL_STEP = 128

# Below these sizes the host is faster, and is waited for only once. Above, cuSOLVER fails.
_EIGH_ON_CARD = range(256, 23_000)


def nominal_rates(capability: tuple[int, int]) -> Rates:
    return _DATA_CENTRE if capability in _FAST_FLOAT64 else _WORKSTATION


class GpuBackend(Backend):
    """One card, in a library whose arrays can be written to."""

    def __init__(self, xp: Any, device: Any, capability: tuple[int, int], total_bytes: int) -> None:
        super().__init__(xp, device)
        self.has_tensor_cores = capability >= _TENSOR_CORES_FROM
        self.rates = nominal_rates(capability)
        self.tile_bytes = min(_LARGEST_TILE, total_bytes // _TILES_IN_MEMORY)

    def add_scatter(self, total: Array | None, tile: Array, sign: float = 1.0) -> Array:
        # By panels of the lower triangle. cuBLAS's symmetric product can't be put on tensor
        # cores for one call, and has no batched form to keep a card busy with a narrow tile.
        size = tile.shape[1]
        steps = math.ceil(size / (_MOST_PANELS * _PANEL_STEP))
        width = max(_NARROWEST_PANEL, steps * _PANEL_STEP)
        if size <= width:
            return super().add_scatter(total, tile, sign)
        if total is None:
            total = self.xp.zeros((size, size), dtype=tile.dtype, device=self.device)
        for start in range(0, size, width):
            stop = min(start + width, size)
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
