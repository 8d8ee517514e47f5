"""Files that are loaded whole: because the format demands it, or to spare later passes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from xpca._sources.base import Block, Layout, Loader, Reader
from xpca._sources.files.base import FormatReader
from xpca._sources.memory.arrays import ArrayReader


class HeldReader(FormatReader):
    """A file's rows in memory."""

    def __init__(self, whole: Block, layout: Layout) -> None:
        self._whole, self.weights = whole, whole.weights
        n_rows = whole.values.shape[0]
        self.layout = layout._replace(n_rows=n_rows, read_seconds=0.0)
        self._rows: Reader | None = None
        if n_rows:
            from xpca._sources.memory.sparse import SparseReader

            self._rows = (ArrayReader if layout.density is None else SparseReader)(whole.values)
            self.loaded_row_bytes = self._rows.loaded_row_bytes
        self.buffer_bytes = self.whole_bytes

    @property
    def carried_row_bytes(self) -> float:
        carried = self._whole.carried
        return carried.nbytes / len(carried) if carried else 0

    def loaders(self, rows: int) -> Iterator[Loader]:
        for load in self._rows.loaders(rows) if self._rows else ():
            yield partial(self._completed, load)

    def _completed(self, load: Loader) -> Block:
        block, weights, carried = load(), self._whole.weights, self._whole.carried
        span = slice(block.start, block.start + block.values.shape[0])
        return block._replace(
            weights=None if weights is None else weights[span],
            carried=None if carried is None else carried[span],
        )

    def transposed(self) -> Reader | None:
        return self._rows and self._rows.transposed()

    def sampled(self, step: int) -> Reader | None:
        return self._rows.sampled(step) if self._rows and self.weights is None else None


class WholeReader(FormatReader):
    """A file that can't be read in parts. It is loaded for each pass, unless it is held."""

    def __init__(
        self,
        layout: Layout,
        load: Callable[[], Block],
        peak_bytes: float,
        remedy: str,
        transpose: FormatReader | None = None,
    ) -> None:
        self.layout, self.whole_only = layout, remedy
        self._load, self._peak_bytes, self._transpose = load, peak_bytes, transpose
        # Blocks of the previous shard keep it alive while this one is loaded.
        self.buffer_bytes = peak_bytes + self.whole_bytes

    @property
    def loading_bytes(self) -> float:
        return self._peak_bytes

    def load(self) -> Block:
        return self._load()

    def loaders(self, rows: int) -> Iterator[Loader]:
        yield from HeldReader(self.load(), self.layout).loaders(rows)

    def flipped(self) -> FormatReader | None:
        return self._transpose


def flip(
    reader: FormatReader, remedy: str = "save it with one row for each sample"
) -> FormatReader:
    """The transpose of `reader`, which is loaded whole if the format has no other way."""
    if flipped := reader.flipped():
        return flipped
    layout = reader.layout
    n_columns = layout.n_rows or reader.estimated_rows or 0
    ratio = n_columns / layout.n_columns
    layout = layout._replace(
        n_rows=layout.n_columns,
        n_columns=n_columns,
        row_bytes=layout.row_bytes * ratio + (0 if layout.density is None else 4),
        read_seconds=layout.read_seconds * ratio,
        names=None,
        grid=None,
    )
    reader.use_spare(0)
    peak_bytes = max(reader.loading_bytes, 2 * reader.whole_bytes)
    return WholeReader(layout, partial(_load_transposed, reader), peak_bytes, remedy, reader)


def _load_transposed(reader: FormatReader) -> Block:
    values = reader.values_only().load().values.T
    return Block(values if isinstance(values, np.ndarray) else values.tocsr())
