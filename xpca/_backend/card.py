"""What holds for an NVIDIA card under any library. All of it runs without one too."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from xpca._backend.base import Backend, Rates, to_numpy
from xpca._backend.cpu import CPU
from xpca._types import EPSILON, Array, Products

MIXED_HAS_PASSED_ON_A_GPU = False
"""Lets precision="auto" use tensor cores. Set it once `pytest -m gpu` has passed on a real card."""

_TENSOR_CORES_FROM = (8, 0)
# From the data sheets of an H100 and an RTX 4090, lowered to what products reach. Not measured.
_DATA_CENTRE = Rates({"bfloat16": 2.5e14, "float32": 5e13, "float64": 5e13}, 2.5e12, 4e-12, 2e-5)
_WORKSTATION = Rates({"bfloat16": 8e13, "float32": 5e13, "float64": 1.2e12}, 9e11, 2e-11, 2e-5)
_FAST_FLOAT64 = {(6, 0), (7, 0), (8, 0), (9, 0), (10, 0)}

# An operation on a tile this large takes several times as long as launching it.
_LARGEST_TILE = 256 << 20
_TILES_IN_MEMORY = 128

# Eight panels do 9/16 of a full product. Narrower ones than these wait for memory.
_MOST_PANELS = 8
_NARROWEST_PANEL: dict[Products, int] = {"bfloat16": 512, "float32": 256, "float64": 256}
_PANEL_STEP = 128

# Below these sizes the host is faster, and is waited for only once. Above, cuSOLVER fails.
_EIGH_ON_CARD = range(256, 23_000)


def nominal_rates(capability: tuple[int, int]) -> Rates:
    rates = _DATA_CENTRE if capability in _FAST_FLOAT64 else _WORKSTATION
    if capability >= _TENSOR_CORES_FROM:
        return rates
    return replace(rates, flops={**rates.flops, "bfloat16": rates.flops["float32"]})


class Card(Backend):
    """One card, in a library whose arrays can be written to."""

    def __init__(self, xp: Any, device: Any, capability: tuple[int, int], total_bytes: int) -> None:
        super().__init__(xp, device)
        self.has_tensor_cores = capability >= _TENSOR_CORES_FROM
        self.rates = nominal_rates(capability)
        self.tile_bytes = min(_LARGEST_TILE, total_bytes // _TILES_IN_MEMORY)

    @property
    def mixed_by_default(self) -> bool:  # type: ignore[override]
        return MIXED_HAS_PASSED_ON_A_GPU and self.has_tensor_cores and self.tensor_cores_agree

    @cached_property
    def tensor_cores_agree(self) -> bool:
        """Whether the rough products match the plain ones, on a matrix of odd shape."""
        sample = np.random.default_rng(0).standard_normal((8300, 523), np.float32)
        try:
            with self.active():
                tile, thin = self.asarray(sample), self.asarray(sample[:523, :9])
                pairs = (
                    (self.times(tile, thin, "bfloat16"), tile @ thin),
                    (self.mirrored(self.add_scatter(None, tile, "bfloat16")), tile.mT @ tile),
                )
                return all(_agree(to_numpy(rough), to_numpy(plain)) for rough, plain in pairs)
        except RuntimeError:  # cuBLAS has no such product for this card.
            return False

    def add_scatter(
        self, total: Array | None, tile: Array, products: Products, sign: float = 1.0
    ) -> Array:
        # By panels of the lower triangle. cuBLAS's symmetric product can't be put on tensor
        # cores for one call, and has no batched form to keep a card busy with a narrow tile.
        size = tile.shape[1]
        steps = math.ceil(size / (_MOST_PANELS * _PANEL_STEP))
        width = max(_NARROWEST_PANEL[products], steps * _PANEL_STEP)
        if size <= width:
            return super().add_scatter(total, tile, products, sign)
        if total is None:
            total = self.xp.zeros((size, size), dtype=tile.dtype, device=self.device)
        for start in range(0, size, width):
            stop = min(start + width, size)
            panel = total[start:stop, :stop]
            product = self.transposed_times(tile[:, start:stop], tile[:, :stop], products)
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


def _agree(rough: np.ndarray, plain: np.ndarray) -> bool:
    return bool(np.linalg.norm(rough - plain) <= EPSILON["bfloat16"] * np.linalg.norm(plain))
