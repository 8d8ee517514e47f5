"""Copies between the host and a device, in the background where the device allows it."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from xpca._backend.base import Backend, to_numpy
from xpca._backend.cpu.shifting import is_column_ordered
from xpca._backend.cpu.threads import ThreadPool
from xpca._types import Array

Arrival = Callable[[], Array]
"""Waits for a copy that is under way, and gives its target."""

LINK_BANDWIDTH = 2.5e10
"""Nominal bytes per second between host and card: sixteen lanes of PCIe 4."""

# One core fills a buffer at a fifth of PCIe 5's rate and then waits for its copy, so a full link
# takes this many threads.
_MOST_THREADS = 12
_LARGEST_BUFFER = 16 << 20
_SMALLEST_BUFFER = 512
# Below this, handing a copy to a thread takes longer than the copy.
_STAGED_FROM = 256 << 10


class PinnedStream(ABC):
    """A pinned buffer with its own stream. A copy starts `after` an event, and ends on return."""

    buffer: np.ndarray

    @abstractmethod
    def send(self, staged: np.ndarray, target: Array, after: object) -> None: ...

    @abstractmethod
    def fetch(self, source: Array, staged: np.ndarray, after: object) -> None: ...


class StagingBackend(Backend, ABC):
    """A backend with NumPy's types and strides, whose copies can overlap its work."""

    @abstractmethod
    def record_event(self) -> object:
        """An event that follows all the work that the calling thread has queued."""

    @abstractmethod
    def pinned_stream(self, size: int) -> PinnedStream:
        """A stream with a buffer of `size` bytes, for the calling thread alone."""


def is_by_columns(matrix: Array) -> bool:
    """As `is_column_ordered`, but a vector or a single row or column never is."""
    return matrix.ndim == 2 and min(matrix.shape) > 1 and is_column_ordered(matrix)


class Link:
    """Plain copies, done at once. Close a link before its arrays are dropped."""

    pinned_bytes = 0

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    def send(self, values: Array) -> Arrival:
        """Start copying a host matrix to the device, in its own type."""
        moved = self.backend.asarray(values)
        return lambda: moved

    def fetch(self, rows: Array, out: Array, start: int) -> Arrival:
        """Start copying a matrix from the device to `out`, from row `start` on."""
        out[start : start + rows.shape[0]] = to_numpy(rows)
        return lambda: out

    def close(self) -> None:
        """Drop the copies that haven't started, and wait for the others."""


class StagedLink(Link):
    """Copies in pieces through pinned buffers: some are being filled while others are sent."""

    backend: StagingBackend

    def __init__(self, backend: StagingBackend, cores: int, host_bytes: float) -> None:
        super().__init__(backend)
        threads = max(2, min(cores, _MOST_THREADS))
        share = max(_SMALLEST_BUFFER, min(_LARGEST_BUFFER, int(host_bytes / threads)))
        self._buffer_bytes = 1 << share.bit_length() - 1  # CuPy pins in powers of two.
        self.pinned_bytes = threads * self._buffer_bytes
        self._pool = ThreadPool(threads)
        self._thread = threading.local()

    def send(self, values: Array) -> Arrival:
        if not isinstance(values, np.ndarray):
            return super().send(values)
        dtype = values.dtype.newbyteorder("=") if values.itemsize <= 8 else np.dtype(np.float64)
        if values.nbytes < min(_STAGED_FROM, self._buffer_bytes):
            return super().send(values.astype(dtype, copy=False))
        # The card keeps the order of the host, which would be slow to transpose.
        transposed = is_by_columns(values)
        values = values.T if transposed else values
        target = self.backend.xp.empty(values.shape, dtype=dtype)
        return self._start(self._send, values, target, target.T if transposed else target)

    def fetch(self, rows: Array, out: Array, start: int) -> Arrival:
        if not isinstance(out, np.ndarray) or rows.nbytes < _STAGED_FROM:
            return super().fetch(rows, out, start)
        source = self.backend.xp.ascontiguousarray(rows)
        return self._start(self._fetch, out[start : start + rows.shape[0]], source, out)

    def close(self) -> None:
        self._pool.close()

    def _start(self, copy: Callable[..., None], host: Array, card: Array, result: Array) -> Arrival:
        # Work already queued may produce `card`, or use the freed memory that it was given.
        copy = partial(copy, after=self.backend.record_event())
        copies = [self._pool.submit(partial(copy, *pair)) for pair in self._pieces(host, card)]

        def arrival() -> Array:
            for piece in copies:
                piece.result()
            return result

        return arrival

    def _pieces(self, host: Array, card: Array) -> Iterator[tuple[Array, Array]]:
        """Matching parts of both that fit a buffer, and are contiguous in `card`."""
        step = self._buffer_bytes // (card.nbytes // len(card))
        for start in range(0, len(card), max(1, step)):
            if step:
                yield host[start : start + step], card[start : start + step]
            else:
                yield from self._pieces(host[start], card[start])

    def _staged(self, card: Array) -> tuple[PinnedStream, np.ndarray]:
        if not hasattr(self._thread, "stream"):
            self._thread.stream = self.backend.pinned_stream(self._buffer_bytes)
        return self._thread.stream, np.ndarray(card.shape, card.dtype, self._thread.stream.buffer)

    def _send(self, host: Array, card: Array, after: object) -> None:
        stream, staged = self._staged(card)
        staged[...] = host
        stream.send(staged, card, after)

    def _fetch(self, host: Array, card: Array, after: object) -> None:
        stream, staged = self._staged(card)
        stream.fetch(card, staged, after)
        host[...] = staged


def link_to(backend: Backend, cores: int, host_bytes: float) -> Link:
    """A link that pins at most about `host_bytes`."""
    if isinstance(backend, StagingBackend):
        return StagedLink(backend, cores, host_bytes)
    return Link(backend)
