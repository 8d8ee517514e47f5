"""One file of a job: its blocks in the job's columns and types, and errors that name it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from xpca._backend.budget import Budget
from xpca._sources.base import Block, Loader, Reader
from xpca._sources.files.base import FormatReader
from xpca._sources.files.errors import FileError, listed
from xpca._sources.files.input_file import InputFile
from xpca._sources.files.names import positions, repeated
from xpca._sources.files.whole import HeldReader
from xpca._sources.sliced import SlicedReader
from xpca._types import BYTES, Float

if TYPE_CHECKING:
    import pyarrow as pa

# The rest of the budget is for blocks and the solver.
_SHARE_FOR_BUFFERS = 1 / 3
_MOST_SPARE = 4 << 30
# Carried columns as they are decoded, and once more when they are joined or cast.
_CARRIED_COPIES = 2
# Merging each block's result takes time, and the allocator still reuses blocks of this size.
_BLOCK_BYTES = 24 << 20


class Shard(Reader):
    def __init__(self, reader: FormatReader, file: InputFile) -> None:
        self.reader, self.file, self.path = reader, file, file.path
        self.layout, self.paths = reader.layout, (file.path,)
        self.analysed, self.left_out = reader.analysed, reader.left_out
        self.labels, self.notes = reader.labels, reader.notes
        self._held_labels_bytes = reader.labels.held_bytes if reader.labels else 0
        self._property, self._all_names = reader.column_property, reader.layout.names or ()
        self._columns: np.ndarray | None = None
        self._view: Reader | None = None  # Read in place of `reader`: its transpose or a sample.
        self._place = file.path
        schemas = [reader.carried_schema, reader.labels and reader.labels.schema]
        if fields := [field for schema in schemas if schema for field in schema]:
            import pyarrow as pa

            self.carried_schema = pa.schema(fields)
        self._measure()

    def take_columns(self, names: Sequence[str], why: str) -> None:
        """Give only these columns, in this order."""
        present = self.reader.layout.names or ()
        self.analysed = tuple(names)
        if self.analysed == present:
            return
        if unclear := sorted(set(repeated(present)) & set(names)):
            raise FileError(
                f"Columns can't be matched by name, because it repeats {listed(unclear)}. "
                "Make the names unique."
            )
        self._columns = np.array(positions(names, present, why))
        self.left_out = tuple(np.delete(np.array(present, object), self._columns))
        self.layout = self.layout._replace(n_columns=len(names), names=self.analysed)
        if self.reader.grid_for:
            self.layout = self.layout._replace(grid=self.reader.grid_for(self._columns))

    def column_property(self, name: str) -> np.ndarray:
        with self.file.naming_errors():
            if self._property is None:
                raise FileError(f"It stores nothing about its columns, so it has no {name!r}.")
            values = self._property(name)
        is_all = self.analysed == self._all_names
        return values if is_all else values[positions(self.analysed, self._all_names, "")]

    def convert_to(self, dtype: Float, carried_schema: pa.Schema | None) -> None:
        """Give blocks in the types that all shards of the job share."""
        self.carried_schema = carried_schema
        if dtype != self.layout.dtype:
            wider = self.layout.row_bytes * BYTES[dtype] / 2  # Enough even for float16.
            self.layout = self.layout._replace(dtype=dtype, row_bytes=wider, integer_bytes=0)

    def adapt(self, budget: Budget) -> None:
        reader = self.reader
        reader.use_spare(min(_MOST_SPARE, _SHARE_FOR_BUFFERS * budget.limit))
        if reader.whole_only:
            job = f"{self.path} can only be loaded whole, which"
            budget.require(reader.loading_bytes, job, reader.whole_only)
        self._measure()

    @property
    def is_held(self) -> bool:
        return isinstance(self.reader, HeldReader)

    @property
    def slices_anywhere(self) -> bool:
        return isinstance(self._view or self.reader, SlicedReader)

    def hold(self) -> None:
        """Read the file now, and serve every pass from memory."""
        with self.file.naming_errors():
            self.reader = HeldReader(self._converted(self.reader.load()), self.layout)
        self.file.require_unchanged()
        self.layout, self._columns = self.reader.layout, None
        self._measure()

    def _measure(self) -> None:
        reader = self._view or self.reader
        self.buffer_bytes = reader.buffer_bytes + (self.labels.buffer_bytes if self.labels else 0)
        self.buffer_bytes += self._held_labels_bytes
        self.buffer_bytes += 0 if self.is_held else self.file.buffer_bytes
        self.weights, self.natural_rows = reader.weights, reader.natural_rows
        if not (self.natural_rows or self.is_held) and self.layout.density is None:
            self.natural_rows = int(_BLOCK_BYTES / max(1, reader.layout.row_bytes))
        self.estimated_rows = reader.layout.n_rows or reader.estimated_rows

    @property
    def carried_row_bytes(self) -> float:
        if self.carried_schema is None:
            return 0
        with self.file.naming_errors():
            return self.reader.carried_row_bytes + (self.labels.row_bytes if self.labels else 0)

    @property
    def loaded_row_bytes(self) -> float:  # type: ignore[override]
        reader = self._view or self.reader
        copies = (self._columns is not None) + (self.layout.dtype != reader.layout.dtype)
        values = reader.loaded_row_bytes + copies * self.layout.row_bytes
        return values + _CARRIED_COPIES * self.carried_row_bytes

    def loaders(self, rows: int) -> Iterator[Loader]:
        self.file.require_unchanged()
        with self.file.naming_errors():
            for load in (self._view or self.reader).loaders(rows):
                yield partial(self._load, load)
        self.file.require_unchanged()

    def _load(self, load: Loader) -> Block:
        with self.file.naming_errors():
            block = self._converted(load())
            block = block._replace(place=self._place, carried=self._carried(block))
        # Folders and URLs are slow to check, and all their blocks are read before `loaders` ends.
        if not (self.file.is_folder or self.file.is_remote):
            self.file.require_unchanged()
        return block

    def _converted(self, block: Block) -> Block:
        values = block.values if self._columns is None else block.values[:, self._columns]
        if self.layout.dtype != self.reader.layout.dtype:
            values = values.astype(self.layout.dtype)
        return block._replace(values=values)

    def _carried(self, block: Block) -> pa.Table | None:
        if self.carried_schema is None:
            return None
        import pyarrow as pa

        columns = [] if block.carried is None else block.carried.columns
        if self.labels:
            columns += self.labels.rows(block.start, block.start + block.values.shape[0]).columns
        return pa.Table.from_arrays(columns, schema=self.carried_schema)

    def values_only(self) -> Shard:
        shard = copy(self)
        shard.reader, shard.labels, shard.carried_schema = self.reader.values_only(), None, None
        shard._measure()
        return shard

    def transposed(self) -> Shard | None:
        reader = self._view or self.reader
        shard = self._viewed(reader.transposed()) if self._columns is None else None
        if shard:
            shard._place = ""  # Its rows are the columns of the whole input.
        return shard

    def sampled(self, step: int) -> Shard | None:
        return self._viewed((self._view or self.reader).sampled(step))

    def sampled_in_runs(self, step: int) -> Shard | None:
        reader = self._view or self.reader
        return None if self.file.is_remote else self._viewed(reader.sampled_in_runs(step))

    def _viewed(self, view: Reader | None) -> Shard | None:
        if view is None:
            return None
        shard = self.values_only()
        shard._view, shard.layout = view, view.layout
        if self._columns is not None:
            shard.layout = self.layout._replace(n_rows=view.layout.n_rows)
        shard.convert_to(self.layout.dtype, None)
        shard._measure()
        shard.buffer_bytes += self.reader.buffer_bytes if self.is_held else 0
        return shard
