"""The shards of a job, one after another, as one matrix."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from xpca._backend import CPU
from xpca._backend.budget import Budget
from xpca._sources.base import Block, Loader, Reader
from xpca._sources.files.base import COPY_SECONDS
from xpca._sources.files.shard import Shard
from xpca._sources.memory.arrays import SlicedReader

# Of the budget: for files that are held to save time, and for those that have to be.
_SHARE_TO_HOLD = 0.5
_SHARE_TO_LOAD = 0.9


class FilesReader(Reader):
    """`analysed`, `carried` and `left_out` name the columns, and are empty for plain arrays."""

    def __init__(
        self,
        shards: Sequence[Shard],
        analysed: tuple[str, ...] = (),
        left_out: tuple[str, ...] = (),
        carried_schema: Any = None,
    ) -> None:
        self.analysed, self.left_out, self.carried_schema = analysed, left_out, carried_schema
        self.carried = () if carried_schema is None else tuple(carried_schema.names)
        self._take(shards)

    def _take(self, shards: Sequence[Shard]) -> None:
        self.shards = list(shards)
        self.paths = tuple(shard.path for shard in shards)
        layouts = [shard.layout for shard in shards]
        rows = [shard.estimated_rows or 0 for shard in shards]
        self.estimated_rows = total = sum(rows)

        def mean(values: Iterable[Any]) -> float:
            return float(np.average(list(values), weights=rows if total else None))

        self.layout = layouts[0]._replace(
            n_rows=None if any(layout.n_rows is None for layout in layouts) else total,
            row_bytes=mean(layout.row_bytes for layout in layouts),
            read_seconds=mean(layout.read_seconds for layout in layouts),
            density=None if layouts[0].density is None else mean(one.density for one in layouts),
        )
        self.loaded_row_bytes = max(shard.loaded_row_bytes for shard in shards)
        buffers = [shard.buffer_bytes for shard in shards]
        self.buffer_bytes = sum(buffers) if shards[0].is_held else max(buffers)
        natural = max(shard.natural_rows for shard in shards)
        self.natural_rows = natural if total >= 2 * CPU.threads * natural else 0
        weights: list[Any] = [shard.weights for shard in shards]
        self.weights = None if any(part is None for part in weights) else np.concatenate(weights)

    def select(self, indices: Iterable[int]) -> FilesReader:
        """A reader of just these shards."""
        return self._of([self.shards[index] for index in indices])

    def _of(self, shards: Sequence[Shard]) -> FilesReader:
        reader = copy(self)
        reader._take([copy(shard) for shard in shards])
        return reader

    def adapt(self, budget: Budget) -> None:
        for shard in self.shards:
            shard.adapt(budget)
        if self._should_hold(budget):
            for shard in self.shards:
                shard.hold()
        self._take(self.shards)

    def _should_hold(self, budget: Budget) -> bool:
        """Sparse and wide data take many passes, which should not each decode the files."""
        layout, readers = self.layout, [shard.reader for shard in self.shards]
        if any(shard.is_held for shard in self.shards):
            return False
        peak = sum(reader.whole_bytes for reader in readers)
        peak += max(reader.loading_bytes - reader.whole_bytes for reader in readers)
        if any(reader.whole_only for reader in readers):
            return len(readers) == 1 or budget.allows(peak / _SHARE_TO_LOAD)
        is_wide = (self.estimated_rows or 0) < layout.n_columns
        is_encoded = layout.read_seconds > 5 * COPY_SECONDS * layout.row_bytes
        repeats = layout.density is not None or (is_wide and is_encoded)
        return repeats and budget.allows(peak / _SHARE_TO_HOLD)

    def loaders(self, rows: int) -> Iterator[Loader]:
        return chain.from_iterable(shard.loaders(rows) for shard in self.shards)

    def transposed(self) -> Reader | None:
        filled = [shard for shard in self.shards if shard.layout.n_rows != 0]
        parts: list[Any] = [shard.transposed() for shard in filled]
        if not parts or None in parts:
            return None
        if len(parts) > 1 and not all(_has_dense_slices(part) for part in parts):
            return None
        reader = parts[0] if len(parts) == 1 else _SideBySide(parts)
        reader.buffer_bytes += self.buffer_bytes if self.shards[0].is_held else 0
        return reader

    def sampled(self, step: int) -> Reader | None:
        filled = [shard for shard in self.shards if shard.layout.n_rows != 0]
        parts: list[Any] = [shard.sampled(step) for shard in filled]
        if not parts or None in parts:
            return None
        reader = self._of(parts)
        reader.buffer_bytes = self.buffer_bytes
        return reader


def _has_dense_slices(shard: Shard) -> bool:
    return isinstance(shard.reader, SlicedReader) and shard.layout.density is None


class _SideBySide(Reader):
    """Transposed shards. Each gives some of the columns of every block."""

    def __init__(self, parts: Sequence[Shard]) -> None:
        self.parts = parts
        _, widths, _, sizes, *_, seconds = zip(*(part.layout for part in parts), strict=True)
        self.layout = parts[0].layout._replace(
            n_columns=sum(widths), row_bytes=sum(sizes), read_seconds=sum(seconds)
        )
        self.loaded_row_bytes = sum(sizes) + sum(part.loaded_row_bytes for part in parts)

    def loaders(self, rows: int) -> Iterator[Loader]:
        for loads in zip(*(part.loaders(rows) for part in self.parts), strict=True):
            yield partial(_joined, loads)


def _joined(loads: Sequence[Loader]) -> Block:
    blocks = [load() for load in loads]
    return Block(np.concatenate([block.values.T for block in blocks]).T, blocks[0].start)
