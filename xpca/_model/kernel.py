"""The immutable result of kernel PCA, and the scores of new rows under it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

import xpca
from xpca._backend import Backend
from xpca._model.model import Report
from xpca._operators.kernel import narrowed, prepared_bytes, scratch_bytes, tile_side
from xpca._operators.kernels import Kernel, Linear
from xpca._operators.tiles import Sum, require_finite, spans
from xpca._sources import Block, Source, Work
from xpca._types import Array, Float

# A float32 sum over more tiles' widths than this would lose digits.
_WIDEST = 16


@dataclass(frozen=True, eq=False)
class KernelModel:
    """In NumPy arrays. A row's scores are its kernel values times `weights`, less `offset`."""

    rows: np.ndarray
    kernel: Kernel | None
    """None where the kernel can't tell the training rows apart."""
    values: np.ndarray
    vectors: np.ndarray
    weights: np.ndarray
    """One row for each training row, or for each column if the kernel is `Linear`."""
    offset: np.ndarray
    names: tuple[object, ...] | None
    report: Report

    def __reduce__(self) -> tuple[Any, ...]:
        from xpca._model.kernel_file import kernel_entries

        stored = kernel_entries(self)
        return xpca._unpickle, (stored.values, stored.arrays)

    @property
    def dtype(self) -> Float:
        return "float32" if self.rows.itemsize == 4 else "float64"


def kernel_scores(model: KernelModel, source: Source) -> Array:
    resources, count = source.resources, len(model.values)
    kernel, backend = model.kernel, resources.backend
    precision = kernel.precision if kernel else "float64"
    device, width = backend.for_dtype(precision), model.rows.shape[1]
    held, right = 8 * model.weights.size, None
    if kernel is not None and not isinstance(kernel, Linear):
        held += prepared_bytes(*model.rows.shape)
        right = narrowed(
            kernel, device, backend.float64_backend.asarray(model.rows, "float64")
        ).right
    weights = device.contiguous(model.weights, precision)
    side = tile_side(resources, held)
    seconds = 2 * len(model.weights) * (count + width + 20) / device.rates.flops[precision]
    row_bytes = prepared_bytes(1, width) + 16 * count
    work = Work(seconds, 0, row_bytes, held + scratch_bytes(backend, side), "Transforming")
    f = _BlockScores(model, device, right, weights, side)
    return source.collect(f, count, source.layout.dtype, work)


@dataclass(frozen=True)
class _BlockScores:
    model: KernelModel
    device: Backend
    right: Array | None
    weights: Array
    side: int

    def __call__(self, block: Block) -> Array:
        exact, kernel = self.device.float64_backend, self.model.kernel
        require_finite(block, self.model.names, can_impute=False)
        if kernel is None:
            return np.zeros((block.values.shape[0], len(self.model.values)))
        with exact.active(), np.errstate(all="ignore"):
            left = narrowed(kernel, self.device, exact.asarray(block.values, "float64")).left
            runs = [self._scores(kernel, left[span, :]) for span in spans(left.shape[0], self.side)]
            scores = exact.stacked(runs) - exact.asarray(self.model.offset)
            if not exact.xp.all(exact.xp.isfinite(scores)):
                raise ValueError(
                    "The kernel overflows for these rows. Pass them in the training data's unit."
                )
        return scores

    def _scores(self, kernel: Kernel, left: Array) -> Array:
        if self.right is None:
            return self.device.matmul(left, self.weights)
        # Fewer rows take wider tiles.
        step = self.side * min(_WIDEST, self.side // left.shape[0])
        total = Sum(self.device, step)
        for span in spans(self.right.shape[0], step):
            tile = kernel.tile(self.device, left, self.right[span, :])
            total.add(self.device.matmul(tile, self.weights[span, :]))
        return total.total()
