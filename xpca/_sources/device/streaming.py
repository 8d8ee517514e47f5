"""Feed a device with blocks from the host, and keep them there between passes if they fit."""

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
from xpca._sources.base import Block, Loader, Reader, Resources, Work
from xpca._sources.device.cache import DeviceCache
from xpca._sources.schedule import Schedule, least_bytes, schedule

# Copying overlaps all work but the last block's, so blocks are many, yet each fills the device.
_BLOCKS_PER_PASS = 8
_SMALLEST_BLOCK_TILES = 1 / 4
_LARGEST_BLOCK_TILES = 4
# Kept blocks leave this much of the device's budget for a pass to work in.
_SPARE_SHARE = 1 / 8
_SPARE_TILES = 8
_SPARE_ROWS = 32
# Of the host's budget, for each direction.
_PINNED_SHARE = 1 / 8
_MOST_LOADERS = 8
# Beside one for each loader: one queued, one being copied and one just copied.
_HOST_BLOCKS_UNDER_WAY = 3
# On the device, a stored entry is at most a float64 and its index.
_SPARSE_ENTRY_BYTES = 12


def open_link(resources: Resources) -> Link:
    host = Budget(CPU, resources.budget.stated)
    return link_to(resources.backend, _cores(resources), _PINNED_SHARE * host.limit)


def _cores(resources: Resources) -> int:
    return CPU.threads if resources.threaded else 1


class OnHost(Reader):
    """Another library's blocks as NumPy's or SciPy's."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.layout = reader.layout._replace(home=CPU)
        self.loaded_row_bytes = reader.loaded_row_bytes + reader.layout.row_bytes
        self.buffer_bytes = reader.buffer_bytes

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
    """The feed that another is a sample or the transpose of, and the same view of its blocks."""

    feed: Feed
    view: Callable[[Reader], Reader | None]


class Feed:
    """The blocks of a host reader, on the device. The host's budget and the device's both hold."""

    def __init__(self, reader: Reader, resources: Resources, origin: Origin | None) -> None:
        self.reader = reader
        self.resources = resources
        self._origin = origin
        # A source shares the device with its transpose and its samples, while they live.
        self._shelf: WeakKeyDictionary[Feed, DeviceCache]
        self._shelf = WeakKeyDictionary() if origin is None else origin.feed._shelf
        layout, limit = reader.layout, resources.budget.limit
        stored = _SPARSE_ENTRY_BYTES * (layout.density or 0) * layout.n_columns
        row_bytes = max(layout.row_bytes, stored)
        self._on_device = layout._replace(row_bytes=row_bytes)
        self._size = None if layout.n_rows is None else layout.n_rows * row_bytes
        self.buffer_bytes = _SPARE_ROWS * row_bytes
        """What the smallest blocks under way take of the device's budget."""
        spare = min(_SPARE_SHARE * limit, _SPARE_TILES * resources.backend.tile_bytes)
        self._spare = max(spare, self.buffer_bytes)
        fits = self._size is not None and self._size + 2 * self._spare <= limit
        # Every route pays for the first pass alike, so data that is kept costs nothing to read.
        self.read_seconds = 0.0 if fits else layout.read_seconds + layout.row_bytes / LINK_BANDWIDTH

    def blocks(self, work: Work, fitting: bool) -> Generator[Block, None, None]:
        """One pass. Only a fit may come back for another, and only a fit can do without labels."""
        needed = least_bytes(work, self._on_device.n_columns) + self._spare
        room = self.resources.budget.limit - needed
        if self._shelved() > room:
            self._shelf.clear()
        resident = self._resident(fitting)
        claimed = self._claim(room) if fitting and resident is None else 0
        work = work._replace(held_bytes=work.held_bytes + self._shelved() + claimed)
        if resident is not None:
            rows = schedule(resident, self.resources, work, copied=False).rows
            yield from (load() for load in resident.loaders(rows))
            return
        kept = DeviceCache(self._on_device) if claimed else None
        with closing(self._stream(work)) as blocks:
            for block in blocks:
                if kept is not None:
                    kept.add(block)
                    if self._size is None and kept.size > claimed:
                        kept, self._size = None, math.inf
                yield block
        if kept is not None:
            self._shelf[self] = kept

    def _resident(self, fitting: bool) -> Reader | None:
        if self in self._shelf:
            return self._shelf[self] if fitting or not self._shelf[self].lost_carried else None
        if self._origin is None:
            return None
        whole = self._origin.feed._resident(fitting=True)
        return None if whole is None else self._origin.view(whole)

    def _shelved(self) -> float:
        return sum(kept.size for kept in self._shelf.values())

    def _claim(self, room: float) -> float:
        """The bytes that this pass may keep. Less data that is in the way is dropped."""
        if self._size is None:
            return max(0, room - self._shelved())
        if self._shelved() <= self._size <= room < self._shelved() + self._size:
            self._shelf.clear()
        return self._size if self._shelved() + self._size <= room else 0

    def _stream(self, work: Work) -> Generator[Block, None, None]:
        """Each block is given out once the copy of the next has been started."""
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
        share = 0 if self._size is None else self._size / _BLOCKS_PER_PASS
        size = max(_SMALLEST_BLOCK_TILES * tile, 8 * work.result_bytes)
        if not self.reader.loaded_row_bytes:  # Views take no host memory at any size.
            size = max(size, min(share, _LARGEST_BLOCK_TILES * tile))
        most = schedule(DeviceCache(self._on_device), self.resources, work, copied=True).rows
        rows = max(math.ceil(size / self._on_device.row_bytes), self.reader.natural_rows)
        return min(rows, most)

    def _within_host_budget(self, rows: int, link: Link) -> Schedule:
        reader, host = self.reader, Budget(CPU, self.resources.budget.stated)
        fixed = reader.buffer_bytes + 2 * link.pinned_bytes
        # Sparse blocks bypass the lanes, and CuPy pins a copy of each.
        pinned = 0 if reader.layout.density is None else reader.layout.row_bytes
        row_bytes = reader.loaded_row_bytes + pinned
        host.require(fixed + (1 + _HOST_BLOCKS_UNDER_WAY) * row_bytes, "Reading the data")
        if not row_bytes:
            return Schedule(rows, 1)
        room = int((host.limit - fixed) / row_bytes)
        workers = max(
            1, min(_cores(self.resources), _MOST_LOADERS, room // rows - _HOST_BLOCKS_UNDER_WAY)
        )
        return Schedule(max(1, min(rows, room // (workers + _HOST_BLOCKS_UNDER_WAY))), workers)


def _arrived(block: Block, arrival: Arrival) -> Block:
    return block._replace(values=arrival())
