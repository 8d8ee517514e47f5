"""Any object with a shape and row slicing, which may read or compute the rows when it is sliced."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from xpca._backend import CPU
from xpca._backend.budget import Budget
from xpca._sources.base import FETCH_BYTES_PER_SECOND, Block, Loader, Reader
from xpca._sources.batches import in_type_of, require_like_first
from xpca._sources.checks import is_a, require_matrix, result_type
from xpca._sources.memory.arrays import ArrayReader
from xpca._sources.memory.opening import memory_reader
from xpca._sources.sliced import SlicedReader

_SHARE_TO_HOLD = 0.5
_LOADING_BYTES = 32 << 20


class LazyReader(Reader):
    """Slices in the calling thread and in order, since the object may not be safe for threads."""

    _holds = False

    def __init__(self, data: Any, sample_axes: int | None = None) -> None:
        n_rows, n_columns = require_matrix(data.shape, sample_axes)
        self.array, self._sample_shape = data, tuple(data.shape[: sample_axes or 1])
        first = _reader_of(*next(self._slices(1))[:2])
        self._first, self.result_home = first.layout, first.result_home
        size = first.layout.row_bytes
        self.layout = first.layout._replace(
            n_rows=n_rows, n_columns=n_columns, read_seconds=size / FETCH_BYTES_PER_SECOND
        )
        self.loaded_row_bytes = first.loaded_row_bytes + size

    def _slices(self, rows: int) -> Iterator[tuple[Any, int, int]]:
        """Slices of at most `rows` samples, each with its count of sample axes and of samples."""
        shape = self._sample_shape
        # The first axis along which one step is at most a block. Those before it go one by one.
        axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= rows)
        inner = math.prod(shape[axis + 1 :])
        for outer in np.ndindex(shape[:axis]):
            for start in range(0, shape[axis], rows // inner):
                span = slice(start, min(start + rows // inner, shape[axis]))
                piece = self.array[(*outer, span) if outer else span]
                piece = piece.data if is_a(piece, "xarray", "Variable") else piece
                yield piece, len(shape) - axis, (span.stop - start) * inner

    def _reads(self, rows: int) -> Iterator[Loader]:
        start = 0
        for piece, axes, count in self._slices(rows):
            yield partial(self._block, piece, axes, start, count)
            start += count

    def _block(self, piece: Any, axes: int, start: int, count: int) -> Block:
        reader, place = _reader_of(piece, axes), f"The slice from row {start}"
        require_like_first(self._first, reader.layout, place)
        if reader.layout.n_rows != count:
            raise ValueError(
                f"{place} has {reader.layout.n_rows} rows, not {count}. Correct the object's shape."
            )
        return Block(in_type_of(self.layout, reader.layout, reader.rows(0, count)), start)

    def adapt(self, budget: Budget) -> None:
        """Wide data takes many passes, or one by columns, so it is held in memory if it fits."""
        n_rows, layout = self.layout.n_rows or 0, self.layout
        size = n_rows * layout.row_bytes
        is_dense = layout.home is CPU and layout.density is None
        is_wide = n_rows < layout.n_columns
        self._holds = is_dense and is_wide and budget.allows(size / _SHARE_TO_HOLD)
        self.buffer_bytes = self._holds * size

    def loaders(self, rows: int) -> Iterator[Loader]:
        # Only a fit asks for the transpose, and a single pass gains nothing from holding.
        return self._held.loaders(rows) if "_held" in vars(self) else self._reads(rows)

    def transposed(self) -> Reader | None:
        if not self._holds:
            return None
        reader = self._held.transposed()
        reader.buffer_bytes = self.buffer_bytes
        return reader

    @cached_property
    def _held(self) -> ArrayReader:
        layout, whole = self.layout, np.empty(0)
        size = min(_LOADING_BYTES, self.buffer_bytes / 4)
        for load in self._reads(max(1, int(size / layout.row_bytes))):
            values, start, *_ = load()
            if not start:
                whole = np.empty((layout.n_rows or 0, layout.n_columns), values.dtype)
            whole[start : start + len(values)] = values
        return ArrayReader(whole)


def _reader_of(piece: Any, sample_axes: int) -> SlicedReader:
    if isinstance(piece, np.ma.MaskedArray):  # Libraries for stored arrays mask the gaps.
        piece = np.ma.filled(piece.astype(result_type(piece.dtype), copy=False), np.nan)
    return memory_reader(piece, sample_axes)
