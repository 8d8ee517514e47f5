"""Files that are loaded whole: because the format demands it, or to spare later passes."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from functools import partial

import numpy as np

from xpca._sources.base import Block, Loader, Reader
from xpca._sources.files.base import FormatReader
from xpca._sources.memory.arrays import ArrayReader
from xpca._types import Array


class HeldReader(FormatReader):
    """The rows of another reader, in memory."""

    def __init__(self, source: FormatReader) -> None:
        self.whole = source.load()
        self.rows = _in_memory(self.whole.values)
        n_rows = self.whole.values.shape[0]
        self.layout = source.layout._replace(n_rows=n_rows, read_seconds=0.0)
        self.weights = self.whole.weights
        self.loaded_row_bytes = self.rows.loaded_row_bytes if self.rows else 0
        self.buffer_bytes = self.whole_bytes
        if self.whole.carried is not None:
            self.buffer_bytes += self.whole.carried.nbytes

    def loaders(self, rows: int) -> Iterator[Loader]:
        for load in self.rows.loaders(rows) if self.rows else ():
            yield partial(self._completed, load)

    def _completed(self, load: Loader) -> Block:
        block, weights, carried = load(), self.whole.weights, self.whole.carried
        span = slice(block.start, block.start + block.values.shape[0])
        return block._replace(
            weights=None if weights is None else weights[span],
            carried=None if carried is None else carried[span],
        )

    def transposed(self) -> Reader | None:
        return self.rows and self.rows.transposed()

    def sampled(self, step: int) -> Reader | None:
        return self.rows.sampled(step) if self.rows and self.weights is None else None


def _in_memory(values: Array) -> Reader | None:
    if not values.shape[0]:
        return None
    if isinstance(values, np.ndarray):
        return ArrayReader(values)
    from xpca._sources.memory.sparse import SparseReader

    return SparseReader(values)


class WholeReader(FormatReader):
    """A file that is loaded anew for each pass, unless the budget lets it be held."""

    @abstractmethod
    def load(self) -> Block: ...

    def use_spare(self, spare_bytes: float) -> None:
        # Blocks of the previous shard keep it alive while this one is loaded.
        self.buffer_bytes = self.loading_bytes + self.whole_bytes

    def loaders(self, rows: int) -> Iterator[Loader]:
        yield from HeldReader(self).loaders(rows)


class FlippedReader(WholeReader):
    """The transpose of a file that can only be read by rows."""

    whole_only = "save it with one row for each sample"

    def __init__(self, source: FormatReader, source_rows: int | None = None) -> None:
        self.source, layout = source, source.layout
        n_columns = source_rows or layout.n_rows or 0
        ratio = n_columns / layout.n_columns
        self.layout = layout._replace(
            n_rows=layout.n_columns,
            n_columns=n_columns,
            row_bytes=layout.row_bytes * ratio + (4 if layout.density is not None else 0),
            read_seconds=layout.read_seconds * ratio,
            names=None,
        )

    @property
    def loading_bytes(self) -> float:
        return max(self.source.loading_bytes, 2 * self.whole_bytes)

    def use_spare(self, spare_bytes: float) -> None:
        self.source.use_spare(0)
        super().use_spare(spare_bytes)

    def load(self) -> Block:
        values = self.source.load().values.T
        return Block(values if isinstance(values, np.ndarray) else values.tocsr())

    def flipped(self) -> FormatReader:
        return self.source


def flip(reader: FormatReader) -> FormatReader:
    return reader.flipped() or FlippedReader(reader)
