"""Blocks that stay on a device between passes."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from xpca._backend import backend_of
from xpca._sources.base import Block, Layout, Loader, Reader
from xpca._sources.sliced import run_starts


class DeviceCache(Reader):
    def __init__(self, layout: Layout) -> None:
        self.layout = layout._replace(read_seconds=0.0)
        self.blocks: list[Block] = []
        self.n_rows = 0
        self.dropped_carried = False
        """Whether the blocks had carried columns, which aren't cached: they would fill the host."""

    @property
    def size(self) -> float:
        return self.n_rows * self.layout.row_bytes

    def add(self, block: Block) -> None:
        self.blocks.append(block._replace(carried=None))
        self.n_rows += block.values.shape[0]
        self.dropped_carried |= block.carried is not None

    def loaders(self, rows: int) -> Iterator[Loader]:
        for block in self.blocks:
            count = block.values.shape[0]
            for start in range(0, count, rows):
                yield partial(_part, block, slice(start, min(start + rows, count)))

    def sampled(self, step: int) -> Reader | None:
        if self.layout.density is not None:
            return None  # Sampling sparse rows makes a copy, which the budget has to know of.
        chosen = run_starts(self.n_rows, step)
        sample, passed = DeviceCache(self.layout._replace(n_rows=len(chosen))), 0
        for block in self.blocks:
            count = block.values.shape[0]
            rows = chosen[(passed <= chosen) & (chosen < passed + count)] - passed
            if len(rows):
                sample.add(_taken(block, rows, sample.n_rows))
            passed += count
        return sample

    def transposed(self) -> Reader | None:
        return _Columns(self) if self.layout.density is None else None


class _Columns(Reader):
    """The transpose of a cache. A block joins one run of columns from all cached blocks."""

    def __init__(self, cache: DeviceCache) -> None:
        self._blocks, self._width = cache.blocks, cache.layout.n_columns
        self.loaded_row_bytes = size = cache.size / self._width
        self.layout = Layout(self._width, cache.n_rows, cache.layout.dtype, size)

    def loaders(self, rows: int) -> Iterator[Loader]:
        for start in range(0, self._width, rows):
            yield partial(self._load, start, min(start + rows, self._width))

    def _load(self, start: int, stop: int) -> Block:
        parts = [block.values[:, start:stop] for block in self._blocks]
        return Block(backend_of(parts[0]).stacked(parts).mT, start)


def _taken(block: Block, rows: np.ndarray, start: int) -> Block:
    backend = backend_of(block.values)
    with backend.active():
        values = backend.xp.take(block.values, backend.asarray(rows), axis=0)
    return Block(values, start, None if block.weights is None else block.weights[rows], block.place)


def _part(block: Block, rows: slice) -> Block:
    if rows == slice(0, block.values.shape[0]):
        return block
    weights = None if block.weights is None else block.weights[rows]
    return Block(block.values[rows, :], block.start + rows.start, weights, block.place)
