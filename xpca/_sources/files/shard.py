"""One file of a job: blocks that know their file, and errors that name it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from xpca._backend.budget import Budget
from xpca._sources.base import Block, Layout, Loader, Reader
from xpca._sources.files.base import FormatReader
from xpca._sources.files.watch import Watch
from xpca._sources.files.whole import HeldReader
from xpca._types import BYTES, Float

# The rest of the budget is for blocks and the solver.
_SHARE_FOR_BUFFERS = 1 / 3
_MOST_SPARE = 4 << 30


class Shard(Reader):
    def __init__(
        self, reader: Reader, watch: Watch, dtype: Float | None = None, schema: Any = None
    ) -> None:
        """`dtype` and the carried columns' `schema` are those that all shards of the job share."""
        self.watch, self.path, self._place = watch, watch.path, watch.path
        self._dtype, self._schema = dtype or reader.layout.dtype, schema
        self._take(reader)

    def _take(self, reader: Reader) -> None:
        self.reader: Any = reader
        self.layout: Layout = reader.layout._replace(dtype=self._dtype)
        self.loaded_row_bytes = reader.loaded_row_bytes
        if self._dtype != reader.layout.dtype:
            wider = reader.layout.row_bytes * BYTES[self._dtype] / 2
            self.layout = self.layout._replace(row_bytes=wider)
            self.loaded_row_bytes += wider
        self.buffer_bytes = reader.buffer_bytes
        self.weights = reader.weights
        self.natural_rows = reader.natural_rows
        self.estimated_rows = reader.layout.n_rows or reader.estimated_rows

    @property
    def is_held(self) -> bool:
        return isinstance(self.reader, HeldReader)

    def adapt(self, budget: Budget) -> None:
        reader: FormatReader = self.reader
        reader.use_spare(min(_MOST_SPARE, _SHARE_FOR_BUFFERS * budget.limit))
        if reader.whole_only:
            job = f"{self.path} can only be loaded whole, which"
            budget.require(reader.loading_bytes, job, reader.whole_only)
        self._take(reader)

    def hold(self) -> None:
        """Read the file now, and serve every pass from memory."""
        with self.watch.naming_errors():
            held = HeldReader(self.reader)
        self.watch.require_unchanged()
        self._take(held)

    def loaders(self, rows: int) -> Iterator[Loader]:
        self.watch.require_unchanged()
        with self.watch.naming_errors():
            for load in self.reader.loaders(rows):
                yield partial(self._load, load)
        self.watch.require_unchanged()

    def _load(self, load: Loader) -> Block:
        with self.watch.naming_errors():
            block = load()
            if self._dtype != self.reader.layout.dtype:
                block = block._replace(values=block.values.astype(self._dtype))
            if block.carried is not None and block.carried.schema != self._schema:
                block = block._replace(carried=block.carried.cast(self._schema))
        # A folder is too dear to check for each block, and is read before `loaders` ends.
        if not self.watch.is_folder:
            self.watch.require_unchanged()
        return block._replace(place=self._place)

    def transposed(self) -> Shard | None:
        if (reader := self.reader.transposed()) is None:
            return None
        shard = Shard(reader, self.watch, self._dtype)
        shard._place = ""  # Its rows are the columns of the whole input.
        return shard

    def sampled(self, step: int) -> Shard | None:
        reader = self.reader.sampled(step)
        return reader and Shard(reader, self.watch, self._dtype)
