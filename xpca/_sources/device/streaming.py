"""Stream host blocks to a device, and cache them there between passes if they fit."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

from xpca._backend import CPU, is_sparse
from xpca._backend.budget import Budget
from xpca._backend.cpu.threads import run_in_order
from xpca._backend.link import LINK_BANDWIDTH, Arrival, Link, link_to
from xpca._sources.base import Block, Loader, Reader, ReaderWrapper, Resources, Work
from xpca._sources.device.cache import DeviceCache
from xpca._sources.schedule import Schedule, least_bytes, schedule

# Copying overlaps all work but the last block's, so a pass has several blocks. Each must still be
# large enough to keep the device busy.
_BLOCKS_PER_PASS = 8
_SMALLEST_BLOCK_TILES = 1 / 4
_LARGEST_BLOCK_TILES = 4
# The cache leaves this much of the device's budget for a pass to work in.
_SPARE_SHARE = 1 / 8
_SPARE_TILES = 8
_SPARE_ROWS = 32
# Pinned buffers take this share of the host's budget, in each direction.
_PINNED_SHARE = 1 / 8
_MOST_LOADERS = 8
# Besides each loader's block, the host holds one queued, one being copied and one just copied.
_BLOCKS_IN_FLIGHT = 3
# On the device, a stored entry is at most a float64 and its index.
_SPARSE_ENTRY_BYTES = 12


def open_link(resources: Resources) -> Link:
    host = Budget(CPU, resources.budget.stated)
    return link_to(resources.backend, _cores(resources), _PINNED_SHARE * host.limit)


def _cores(resources: Resources) -> int:
    return CPU.threads if resources.threaded else 1


class OnHost(ReaderWrapper):
    """Another library's blocks, copied to NumPy or SciPy."""

    def __init__(self, reader: Reader) -> None:
        super().__init__(reader)
        self.layout = reader.layout._replace(home=CPU)
        self.loaded_row_bytes += reader.layout.row_bytes

    def loaders(self, rows: int) -> Iterator[Loader]:
        # Copied in the calling thread, since a worker isn't on the stream that made the data.
        for load in self.reader.loaders(rows):
            with self.reader.layout.home.active():
                block = load()
                values = (
                    block.values.get() if is_sparse(block.values) else CPU.asarray(block.values)
                )
            yield partial(block._replace, values=values)


class Origin(NamedTuple):
    """Where a sample or a transpose comes from, and how to take it from that feed's cache."""

    feed: Feed
    view: Callable[[Reader], Reader | None]


class Feed:
    """The blocks of a host reader, on the device. Both sides stay within their budgets."""

    def __init__(self, reader: Reader, resources: Resources, origin: Origin | None) -> None:
        self.reader = reader
        self.resources = resources
        self._origin = origin
        # A source, its transpose and its samples share the device's budget for their caches.
        self._caches: WeakKeyDictionary[Feed, DeviceCache]
        self._caches = WeakKeyDictionary() if origin is None else origin.feed._caches
        layout, limit = reader.layout, resources.budget.limit
        stored = _SPARSE_ENTRY_BYTES * (layout.density or 0) * layout.n_columns
        row_bytes = max(layout.row_bytes, stored)
        self._device_layout = layout._replace(row_bytes=row_bytes)
        self._total_bytes = None if layout.n_rows is None else layout.n_rows * row_bytes
        self.buffer_bytes = _SPARE_ROWS * row_bytes
        """What the smallest blocks in flight take of the device's budget."""
        spare = min(_SPARE_SHARE * limit, _SPARE_TILES * resources.backend.tile_bytes)
        self._spare_bytes = max(spare, self.buffer_bytes)
        fits = self._total_bytes is not None and self._total_bytes + 2 * self._spare_bytes <= limit
        # Every route pays for the first pass alike, so cached data counts as free to read.
        self.read_seconds = 0.0 if fits else layout.read_seconds + layout.row_bytes / LINK_BANDWIDTH

    def blocks(self, work: Work, fitting: bool) -> Generator[Block, None, None]:
        """One pass. Blocks are cached only when `fitting`, as only a fit reads them again."""
        needed = least_bytes(work, self._device_layout.n_columns) + self._spare_bytes
        available = self.resources.budget.limit - needed
        if self._cached_bytes() > available:
            self._caches.clear()
        cached = self._cached_reader(fitting)
        reserved = self._reserve(available) if fitting and cached is None else 0
        work = work._replace(held_bytes=work.held_bytes + self._cached_bytes() + reserved)
        if cached is not None:
            rows = schedule(cached, self.resources, work, copied=False).rows
            yield from (load() for load in cached.loaders(rows))
            return
        cache = DeviceCache(self._device_layout) if reserved else None
        with closing(self._stream(work)) as blocks:
            for block in blocks:
                if cache is not None:
                    cache.add(block)
                    if self._total_bytes is None and cache.size > reserved:
                        cache, self._total_bytes = None, math.inf
                yield block
        if cache is not None:
            self._caches[self] = cache

    def _cached_reader(self, fitting: bool) -> Reader | None:
        if self in self._caches:
            return self._caches[self] if fitting or not self._caches[self].dropped_carried else None
        if self._origin is None:
            return None
        whole = self._origin.feed._cached_reader(fitting=True)
        return None if whole is None else self._origin.view(whole)

    def _cached_bytes(self) -> float:
        return sum(cache.size for cache in self._caches.values())

    def _reserve(self, available: float) -> float:
        """The bytes that this pass may cache. Evicts a smaller matrix if both don't fit."""
        cached, own = self._cached_bytes(), self._total_bytes
        if own is None:
            return max(0, available - cached)
        if cached <= own <= available < cached + own:
            self._caches.clear()
            return own
        return own if cached + own <= available else 0

    def _stream(self, work: Work) -> Generator[Block, None, None]:
        """Yields each block after starting the copy of the next."""
        with closing(open_link(self.resources)) as link:
            rows, workers = self._within_host_budget(self._rows(work), link)
            loaders = self.reader.loaders(rows)
            reads = self.reader.loaded_row_bytes or self.reader.layout.read_seconds
            loaded = run_in_order(loaders, workers) if reads else (load() for load in loaders)
            ahead: list[tuple[Block, Arrival]] = []
            with closing(loaded):
                for block in loaded:
                    ahead.append((block, link.send(block.values)))
                    if len(ahead) > 1:
                        yield _arrived(*ahead.pop(0))
            if ahead:
                yield _arrived(*ahead.pop())

    def _rows(self, work: Work) -> int:
        tile = self.resources.backend.tile_bytes
        share = 0 if self._total_bytes is None else self._total_bytes / _BLOCKS_PER_PASS
        size = max(_SMALLEST_BLOCK_TILES * tile, 8 * work.result_bytes)
        if not self.reader.loaded_row_bytes:  # Views take no host memory at any size.
            size = max(size, min(share, _LARGEST_BLOCK_TILES * tile))
        most = schedule(DeviceCache(self._device_layout), self.resources, work, copied=True).rows
        rows = max(math.ceil(size / self._device_layout.row_bytes), self.reader.natural_rows)
        return min(rows, most)

    def _within_host_budget(self, rows: int, link: Link) -> Schedule:
        reader, host = self.reader, Budget(CPU, self.resources.budget.stated)
        fixed = reader.buffer_bytes + 2 * link.pinned_bytes
        # Sparse blocks don't use our pinned buffers: CuPy pins a copy of each.
        pinned = 0 if reader.layout.density is None else reader.layout.row_bytes
        row_bytes = reader.loaded_row_bytes + pinned
        host.require(fixed + (1 + _BLOCKS_IN_FLIGHT) * row_bytes, "Reading the data")
        if not row_bytes:
            return Schedule(rows, 1)
        rows_held = int((host.limit - fixed) / row_bytes)
        workers = max(
            1, min(_cores(self.resources), _MOST_LOADERS, rows_held // rows - _BLOCKS_IN_FLIGHT)
        )
        return Schedule(max(1, min(rows, rows_held // (workers + _BLOCKS_IN_FLIGHT))), workers)


def _arrived(block: Block, arrival: Arrival) -> Block:
    return block._replace(values=arrival())
