"""Arrays that their library slices: in HDF5, Zarr and .npz. Each chunk is decoded once a pass."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from xpca._backend import CPU
from xpca._sources.base import Block
from xpca._sources.files.base import (
    COPY_SECONDS,
    DECODE_SECONDS,
    DEFAULT_SPARE,
    StreamReader,
    dense_layout,
    usable,
)

Opener = Callable[[], AbstractContextManager[Any]]
"""Opens an array or a group for the length of a pass."""

# Zarr keeps this many chunks under way, each both compressed and decoded.
_CHUNKS_AT_ONCE = 10
# The last band is still in use, and a library may assemble the next one from a copy.
_BANDS_ALIVE = 2


def byte_seconds(array: Any) -> float:
    compressed = getattr(array, "compression", None) or getattr(array, "filters", None)
    is_zarr = hasattr(array, "store")
    return DECODE_SECONDS if compressed or is_zarr else COPY_SECONDS


def decoding_bytes(array: Any) -> float:
    """The memory that the library takes for itself while it decodes chunks of `array`."""
    if not array.chunks:
        return 0
    chunk = math.prod(array.chunks) * np.dtype(array.dtype).itemsize
    at_once = min(_CHUNKS_AT_ONCE, array.nchunks) if hasattr(array, "nchunks") else 1
    return chunk * (at_once + min(at_once, CPU.threads) + 1)


class ChunkedReader(StreamReader):
    """Reads bands of rows that end where chunks do, and hands them out in blocks."""

    def __init__(self, opener: Opener, array: Any, axis: int = 0) -> None:
        """`array` is what `opener` gives. With `axis` 1, its columns are read as rows."""
        self.opener, self.axis = opener, axis
        shape = array.shape[::-1] if axis else array.shape
        self.layout = dense_layout(shape or (), array.dtype, byte_seconds(array))
        self.loaded_row_bytes = self.layout.row_bytes * (1 if array.dtype.isnative else 2)
        self._chunk_rows = min(array.chunks[axis], shape[0]) or 1 if array.chunks else 1
        self._decoding_bytes = decoding_bytes(array)
        self.use_spare(DEFAULT_SPARE)

    def use_spare(self, spare_bytes: float) -> None:
        self._spare_bytes = spare_bytes
        row_bytes = _BANDS_ALIVE * self.loaded_row_bytes
        # A band that doesn't fit is read in equal parts, each of which decodes its chunks again.
        parts = math.ceil(self._chunk_rows * row_bytes / max(spare_bytes, row_bytes))
        self._band_rows = math.ceil(self._chunk_rows / parts)
        self.buffer_bytes = self._decoding_bytes + self._band_rows * row_bytes

    def blocks(self, rows: int) -> Iterator[Block]:
        with self.opener() as array:
            for start, stop in self._bands(rows):
                band = usable(array[:, start:stop].T if self.axis else array[start:stop])
                size = math.ceil(len(band) / math.ceil(len(band) / rows))
                for first in range(0, len(band), size):
                    yield Block(band[first : first + size], start + first)
                del band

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
