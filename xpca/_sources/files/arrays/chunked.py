"""Arrays that their library slices, in HDF5, Zarr, netCDF and .npz."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager
from itertools import pairwise, product
from typing import Any, Protocol

import numpy as np

from xpca._sources.base import Block, Loader
from xpca._sources.checks import is_a
from xpca._sources.files.arrays.decoding import decoding_of
from xpca._sources.files.base import (
    COPY_SECONDS,
    DECODE_SECONDS,
    DEFAULT_SPARE,
    FormatReader,
    block_type,
    checked_shape,
    dense_layout,
    loaded,
)

Box = tuple[slice, ...]
Opener = Callable[[], AbstractContextManager[Any]]
"""Opens an array or a group for the length of a pass."""

# Zarr decodes this many chunks at once, and holds each both compressed and decoded.
_CHUNKS_AT_ONCE = 10
# Each of its threads keeps some freed chunks on its heap, unless they are too large for that.
_CHUNKS_KEPT = 3
_LARGEST_ON_A_HEAP = 32 << 20
# The last band is still in use, and a library may assemble the next one from a copy.
_BANDS_ALIVE = 2


class StoredArray(Protocol):
    shape: tuple[int, ...]
    dtype: np.dtype
    chunks: tuple[int, ...] | None

    def __getitem__(self, box: Box, /) -> np.ndarray: ...


def byte_seconds(array: StoredArray) -> float:
    compressed = getattr(array, "compression", None) or getattr(array, "filters", None)
    return DECODE_SECONDS if compressed or _is_zarr(array) else COPY_SECONDS


def chunk_bytes(array: StoredArray) -> int:
    return math.prod(array.chunks or [0]) * np.dtype(array.dtype).itemsize


def library_bytes(array: Any, at_once: int = 1) -> float:
    """The memory that the library itself takes to decode that many chunks of `array`."""
    chunk = chunk_bytes(array)
    if not _is_zarr(array):
        return 4 * chunk
    at_once = min(at_once, array.nchunks)
    kept = min(array.nchunks, _CHUNKS_KEPT * (at_once + 2)) if chunk < _LARGEST_ON_A_HEAP else 0
    return chunk * (2 * at_once + 1 + kept)


def _is_zarr(array: StoredArray) -> bool:
    return hasattr(array, "store")


class ChunkedReader(FormatReader):
    """Reads bands of rows that end where chunks do, so that each chunk is decoded once a pass.

    `array` is what `opener` gives. `order` lists its axes, those that count samples first.
    """

    def __init__(
        self,
        opener: Opener,
        array: StoredArray,
        sample_axes: int | None = None,
        order: Sequence[int] | None = None,
    ) -> None:
        self._opener, self._order = opener, tuple(order or range(len(array.shape or ())))
        shape = [array.shape[axis] for axis in self._order]
        matrix, count = checked_shape(shape, sample_axes), sample_axes or 1
        self._row_shape, self._column_shape = shape[:count], shape[count:]
        self._decoding = decoding_of(array)
        self._dtype = self._decoding.dtype if self._decoding else block_type(array.dtype)
        self.layout = dense_layout(matrix, self._dtype, byte_seconds(array))
        copies = 2 if self._dtype != array.dtype or len(shape) > 2 else 1
        self.loaded_row_bytes = copies * self.layout.row_bytes
        chunks = [array.chunks[axis] if array.chunks else 1 for axis in self._order]
        self._chunk_rows = _rows_in_a_chunk(self._row_shape, chunks)
        self._library_bytes = library_bytes(array), library_bytes(array, _CHUNKS_AT_ONCE)
        if self._decoding and self._decoding.attributes:
            self.notes = (f"decoded by its {', '.join(self._decoding.attributes)}",)
        self.use_spare(DEFAULT_SPARE)

    def use_spare(self, spare_bytes: float) -> None:
        self._spare_bytes = spare_bytes
        row_bytes = _BANDS_ALIVE * self.loaded_row_bytes
        # A band that doesn't fit is read in equal parts, each of which decodes its chunks again.
        parts = math.ceil(self._chunk_rows * row_bytes / max(spare_bytes, row_bytes))
        self._band_rows = math.ceil(self._chunk_rows / parts)
        singly, together = self._library_bytes
        self._singly = together > max(singly, spare_bytes)
        self.buffer_bytes = (singly if self._singly else together) + self._band_rows * row_bytes

    def loaders(self, rows: int) -> Iterator[Loader]:
        with self._opener() as array:
            for start, stop in self._bands(rows):
                band = self._band(array, start, stop)
                size = math.ceil(len(band) / math.ceil(len(band) / rows))
                for first in range(0, len(band), size):
                    yield loaded(Block(band[first : first + size], start + first))
                del band

    def _bands(self, rows: int) -> Iterator[tuple[int, int]]:
        n_rows, chunk = self.layout.n_rows or 0, self._chunk_rows
        stride = max(1, rows // chunk) * chunk
        size = stride if rows >= chunk else max(rows, self._band_rows)
        for first in range(0, n_rows, stride):
            last = min(first + stride, n_rows)
            for start in range(first, last, size):
                yield start, min(start + size, last)

    def _band(self, array: StoredArray, start: int, stop: int) -> np.ndarray:
        columns = tuple(slice(0, length) for length in self._column_shape)
        parts = []
        for rows in _boxes(self._row_shape, start, stop):
            box = tuple((*rows, *columns)[place] for place in np.argsort(self._order))
            values = _chunk_by_chunk(array, box) if self._singly else array[box]
            values = self._decoding(values) if self._decoding else values
            parts.append(values.transpose(self._order).reshape(-1, self.layout.n_columns))
        band = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return band.astype(self._dtype, copy=False)

    def flipped(self) -> ChunkedReader | None:
        count = len(self._row_shape)
        order = self._order[count:] + self._order[:count]
        with self._opener() as array:
            if getattr(array, "forward_only", False):
                return None
            reader = ChunkedReader(self._opener, array, len(self._column_shape), order)
        reader.use_spare(self._spare_bytes)
        return reader

    def transposed(self) -> ChunkedReader | None:
        reader = self.flipped()
        # Decoding every chunk several times would cost too much more than reading by rows.
        return reader if reader and reader._band_rows == reader._chunk_rows else None


def _rows_in_a_chunk(shape: Sequence[int], chunks: Sequence[int]) -> int:
    """How many rows in a run hold whole chunks, once the axes of `shape` are flattened."""
    for axis, length in enumerate(shape):
        if min(chunks[axis], length) > 1:
            return max(1, min(chunks[axis], length) * math.prod(shape[axis + 1 :]))
    return 1


def _boxes(shape: Sequence[int], start: int, stop: int) -> Iterator[Box]:
    """The few boxes that hold the entries from `start` to `stop` of a flattened array."""
    inner = math.prod(shape[1:])
    while start < stop:
        index, offset = divmod(start, inner)
        if not offset and (count := (stop - start) // inner):
            yield slice(index, index + count), *(slice(0, length) for length in shape[1:])
            start += count * inner
        else:
            end = min(inner, offset + stop - start)
            yield from ((slice(index, index + 1), *box) for box in _boxes(shape[1:], offset, end))
            start += end - offset


def _chunk_by_chunk(array: StoredArray, box: Box) -> np.ndarray:
    def cuts(span: slice, size: int) -> list[tuple[slice, slice]]:
        """The parts of `span` within one chunk: where they are in the array, and in the box."""
        edges = [span.start, *range((span.start // size + 1) * size, span.stop, size), span.stop]
        return [(slice(a, b), slice(a - span.start, b - span.start)) for a, b in pairwise(edges)]

    values = np.empty([span.stop - span.start for span in box], array.dtype)
    with _slicer(array) as read:
        for piece in product(*map(cuts, box, array.chunks or ())):
            source, target = zip(*piece, strict=True)
            values[target] = read(source)
    return values


@contextmanager
def _slicer(array: Any) -> Iterator[Callable[[Box], np.ndarray]]:
    """Decodes a Zarr array on a disk in one thread. Zarr's own would each keep freed chunks."""
    if not is_a(array.store, "zarr.storage", "LocalStore") or not hasattr(array, "async_array"):
        yield array.__getitem__
        return
    # The loop runs in a thread of its own, because the caller's may have one, as in a notebook.
    with closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as thread:
        loop.set_default_executor(ThreadPoolExecutor(1))
        decode = array.async_array.getitem
        yield lambda box: thread.submit(loop.run_until_complete, decode(box)).result()
