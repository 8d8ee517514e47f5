"""Arrays that their library slices: in HDF5, Zarr and .npz. Each chunk is decoded once a pass."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from itertools import pairwise, product
from typing import Any

import numpy as np

from xpca._sources.base import Block
from xpca._sources.files.base import (
    COPY_SECONDS,
    DECODE_SECONDS,
    DEFAULT_SPARE,
    StreamReader,
    dense_layout,
    usable,
)
from xpca._sources.files.pages import empty_block

Opener = Callable[[], AbstractContextManager[Any]]
"""Opens an array or a group for the length of a pass."""

# Zarr keeps this many chunks under way, each both compressed and decoded.
_CHUNKS_AT_ONCE = 10
# The heap of each thread that it uses keeps some freed chunks, unless they are too large for heaps.
_CHUNKS_KEPT = 3
_LARGEST_ON_A_HEAP = 32 << 20
# The last band is still in use, and a library may assemble the next one from a copy.
_BANDS_ALIVE = 2


def byte_seconds(array: Any) -> float:
    compressed = getattr(array, "compression", None) or getattr(array, "filters", None)
    return DECODE_SECONDS if compressed or _is_zarr(array) else COPY_SECONDS


def decoding_bytes(array: Any, at_once: int = 1) -> float:
    """The memory that the library takes for itself to decode that many chunks of `array`."""
    chunk = math.prod(array.chunks or [0]) * np.dtype(array.dtype).itemsize
    if not _is_zarr(array):
        return 3 * chunk
    at_once = min(at_once, array.nchunks)
    kept = min(array.nchunks, _CHUNKS_KEPT * (at_once + 2)) if chunk < _LARGEST_ON_A_HEAP else 0
    return chunk * (2 * at_once + 1 + kept)


def _is_zarr(array: Any) -> bool:
    return hasattr(array, "store")


class ChunkedReader(StreamReader):
    """Reads bands of rows that end where chunks do, and hands them out in blocks."""

    def __init__(self, opener: Opener, array: Any, axis: int = 0) -> None:
        """`array` is what `opener` gives. With `axis` 1, its columns are read as rows."""
        self.opener, self.axis = opener, axis
        shape = array.shape[::-1] if axis else array.shape
        self.layout = dense_layout(shape or (), array.dtype, byte_seconds(array))
        self.loaded_row_bytes = self.layout.row_bytes * (1 if array.dtype.isnative else 2)
        self._chunk_rows = min(array.chunks[axis], shape[0]) or 1 if array.chunks else 1
        self._decoding_bytes = decoding_bytes(array), decoding_bytes(array, _CHUNKS_AT_ONCE)
        self.use_spare(DEFAULT_SPARE)

    def use_spare(self, spare_bytes: float) -> None:
        self._spare_bytes = spare_bytes
        row_bytes = _BANDS_ALIVE * self.loaded_row_bytes
        # A band that doesn't fit is read in equal parts, each of which decodes its chunks again.
        parts = math.ceil(self._chunk_rows * row_bytes / max(spare_bytes, row_bytes))
        self._band_rows = math.ceil(self._chunk_rows / parts)
        singly, together = self._decoding_bytes
        self._singly = together > max(singly, spare_bytes)
        self.buffer_bytes = (singly if self._singly else together) + self._band_rows * row_bytes

    def blocks(self, rows: int) -> Iterator[Block]:
        with self.opener() as array:
            for start, stop in self._bands(rows):
                band = usable(self._band(array, slice(start, stop)))
                size = math.ceil(len(band) / math.ceil(len(band) / rows))
                for first in range(0, len(band), size):
                    yield Block(band[first : first + size], start + first)
                del band

    def _band(self, array: Any, rows: slice) -> np.ndarray:
        if hasattr(array, "read_direct") and not self.axis:  # h5py can fill a block of ours.
            band = empty_block((rows.stop - rows.start, self.layout.n_columns), array.dtype)
            array.read_direct(band, rows)
            return band
        if not self._singly:
            return array[:, rows].T if self.axis else array[rows]
        columns = slice(0, self.layout.n_columns)
        if self.axis:
            return _chunk_by_chunk(array, columns, rows).T
        return _chunk_by_chunk(array, rows, columns)

    def _bands(self, rows: int) -> Iterator[tuple[int, int]]:
        n_rows, chunk = self.layout.n_rows or 0, self._chunk_rows
        stride = max(1, rows // chunk) * chunk
        size = stride if rows >= chunk else max(rows, self._band_rows)
        for first in range(0, n_rows, stride):
            last = min(first + stride, n_rows)
            for start in range(first, last, size):
                yield start, min(start + size, last)

    def flipped(self) -> ChunkedReader | None:
        with self.opener() as array:
            if getattr(array, "forward_only", False):
                return None
            reader = ChunkedReader(self.opener, array, 1 - self.axis)
        reader.use_spare(self._spare_bytes)
        return reader

    def transposed(self) -> ChunkedReader | None:
        reader = self.flipped()
        # Decoding every chunk several times would not be "about as cheap".
        return reader if reader and reader._band_rows == reader._chunk_rows else None


def _chunk_by_chunk(array: Any, rows: slice, columns: slice) -> np.ndarray:
    def cuts(span: slice, size: int) -> Iterator[tuple[int, int]]:
        inner = range((span.start // size + 1) * size, span.stop, size)
        return pairwise([span.start, *inner, span.stop])

    values = np.empty((rows.stop - rows.start, columns.stop - columns.start), array.dtype)
    for (top, bottom), (left, right) in product(*map(cuts, (rows, columns), array.chunks)):
        place = values[top - rows.start :, left - columns.start :]
        place[: bottom - top, : right - left] = array[top:bottom, left:right]
    return values


class Cursor:
    """Takes runs of a vector one after another."""

    def __init__(self, vector: Any) -> None:
        self._vector = vector
        self._chunk = vector.chunks[0] if vector.chunks else 1
        self._ahead = vector[0:0]
        self._read = 0

    def take(self, count: int) -> np.ndarray:
        ahead = self._ahead
        if count > len(ahead):
            chunks = math.ceil((count - len(ahead)) / self._chunk)
            more = self._vector[self._read : self._read + chunks * self._chunk]
            self._read += len(more)
            ahead = np.concatenate([ahead, more]) if len(ahead) else more
        self._ahead = ahead[count:]
        return ahead[:count]
