"""The immutable result of kernel PCA, and the scores of new rows under it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

import xpca
from xpca._backend import Backend, backend_of
from xpca._model.apply import needs_gradient
from xpca._model.model import Report
from xpca._operators.kernel import cast, prepared_bytes, scratch_bytes, tile_side
from xpca._operators.kernels import Kernel, Linear, Prepared
from xpca._operators.tiles import Sum, require_finite, spans
from xpca._sources import Block, Source, Work
from xpca._types import Array, Float

# A float32 sum over more tiles' widths than this would lose digits.
_WIDEST = 16
_ENTRY_OPERATIONS = 20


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
    grid: str | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        from xpca._model.kernel_file import kernel_entries

        stored = kernel_entries(self)
        return xpca._unpickle, (stored.values, stored.arrays)

    @property
    def dtype(self) -> Float:
        return "float32" if self.rows.itemsize == 4 else "float64"

    @property
    def has_tiles(self) -> bool:
        """Whether new rows are compared with the training rows."""
        return self.kernel is not None and not isinstance(self.kernel, Linear)


def kernel_scores(model: KernelModel, source: Source, data: Array) -> Array:
    """The scores of every row. `data` is what the source was opened from."""
    resources, (n_terms, count), width = source.resources, model.weights.shape, model.rows.shape[1]
    backend = backend_of(data) if needs_gradient(data) else resources.backend
    held = 8 * model.weights.size + prepared_bytes(*model.rows.shape) * model.has_tiles
    side = tile_side(resources, held)
    scores = _BlockScores(model, backend, side)
    if needs_gradient(data):
        return backend.asarray(scores(Block(data)), source.layout.dtype)
    seconds = 2 * n_terms * (count + width + _ENTRY_OPERATIONS) / backend.rates.flops[scores.dtype]
    row_bytes = prepared_bytes(1, width) + 16 * count
    work = Work(seconds, 0, row_bytes, held + scratch_bytes(backend, side), "Transforming")
    return source.collect(scores, count, source.layout.dtype, work)


class _BlockScores:
    def __init__(self, model: KernelModel, backend: Backend, side: int) -> None:
        self.dtype: Float = model.kernel.precision if model.kernel else "float64"
        self._model, self._side, self._device = model, side, backend.for_dtype(self.dtype)
        self._weights = self._device.contiguous(model.weights, self.dtype)
        self._right = self._prepared(model.rows).right if model.has_tiles else None

    def __call__(self, block: Block) -> Array:
        model, wide = self._model, self._device.float64_backend
        require_finite(block, model.names, can_impute=False)
        if model.kernel is None:
            return np.zeros((block.values.shape[0], len(model.values)))
        with wide.active(), np.errstate(all="ignore"):
            left = self._prepared(block.values).left
            runs = [self._product(left[span, :]) for span in spans(left.shape[0], self._side)]
            scores = wide.stacked(runs) - wide.asarray(model.offset)
            if not wide.xp.all(wide.xp.isfinite(scores)):
                raise ValueError(
                    "The kernel overflows for these rows. Pass them in the training data's unit."
                )
        return scores

    def _prepared(self, rows: Array) -> Prepared:
        wide, kernel = self._device.float64_backend, self._model.kernel
        assert kernel is not None
        return cast(kernel.prepared(wide, wide.asarray(rows, "float64")), self._device, self.dtype)

    def _product(self, left: Array) -> Array:
        device, kernel = self._device, self._model.kernel
        if self._right is None or kernel is None:
            return device.matmul(left, self._weights)
        # Fewer rows take wider tiles.
        step = self._side * min(_WIDEST, self._side // left.shape[0])
        total = Sum(device, step)
        for span in spans(self._right.shape[0], step):
            tile = kernel.tile(device, left, self._right[span, :])
            total.add(device.matmul(tile, self._weights[span, :]))
        return total.total()
