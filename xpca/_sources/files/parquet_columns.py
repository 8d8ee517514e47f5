"""Parquet rows from a column for each feature."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from xpca._backend import CPU
from xpca._sources.base import Block
from xpca._sources.files.arrow import as_vector, fill
from xpca._sources.files.base import DEFAULT_SPARE, FileError
from xpca._sources.files.batches import Locate
from xpca._sources.files.columns import Roles
from xpca._sources.files.pages import empty_block
from xpca._sources.files.parquet_rows import (
    BATCH_BYTES,
    BATCH_COPIES,
    FEWER_ROWS,
    ParquetReader,
    as_floats,
    float_type,
    locator,
    require_numbers,
)
from xpca._sources.files.raw import read_runs

# Arrow pays for each column of each batch, so batches are this tall where memory allows.
_TALL_BATCH_ROWS = 8192


class ColumnsReader(ParquetReader):
    """Whole row groups are decoded a few columns at a time, which is fast and takes little memory.

    Part of a group takes a page of every column. If those don't fit, it goes by way of a disk.
    """

    def __init__(self, path: str, file: Any, roles: Roles, own: dict[str, str]) -> None:
        schema = file.schema_arrow
        fields = [require_numbers(schema.field(own[name])) for name in roles.analysed]
        kinds = {field.type for field in fields}
        super().__init__(path, file, roles, own, len(fields), float_type(kinds))
        self._converts = kinds != {pa.from_numpy_dtype(self.layout.dtype)}
        self._usual_batch_rows = self._batch_rows
        self.loaded_row_bytes += 3 * 8  # A column as it is decoded, converted and copied.
        self.use_spare(DEFAULT_SPARE)

    def use_spare(self, spare_bytes: float) -> None:
        fitting = int(spare_bytes / (4 * BATCH_COPIES * self.layout.row_bytes))
        self._batch_rows = max(self._usual_batch_rows, min(_TALL_BATCH_ROWS, fitting))
        one_column = self._feature_pages / self.layout.n_columns + BATCH_COPIES * BATCH_BYTES
        by_columns = 2 * one_column + self._other_pages
        self._spills = self._decoder_bytes > max(spare_bytes, by_columns)
        # What one of Arrow's threads frees, another may not use at once.
        self._uses_threads = CPU.threads > 1 and 2 * self._decoder_bytes <= spare_bytes
        in_order = by_columns if self._spills else self._decoder_bytes * (1 + self._uses_threads)
        self._share(spare_bytes, one_column + self._other_pages, in_order)

    def _empty(self, rows: int) -> np.ndarray:
        return empty_block((self.layout.n_columns, rows), self.layout.dtype).T

    def _store(self, values: np.ndarray, table: pa.Table, locate: Locate) -> None:
        fill(values, self._as_floats(table, self._analysed, locate))

    def _as_floats(self, table: pa.Table, names: list[str], locate: Locate) -> pa.Table:
        if not self._converts:
            return table.select(names)
        columns = [as_floats(table[name], name, self.layout.dtype, locate) for name in names]
        return pa.Table.from_arrays(columns, names)

    def _whole_groups(self, file: Any, groups: list[int], start: int, count: int) -> Block:
        read = partial(file.read_row_groups, groups, use_threads=False)
        values = self._empty(count)
        step = max(1, BATCH_BYTES // (count * values.itemsize))
        for first in range(0, len(self._analysed), step):
            names = self._analysed[first : first + step]
            table = self._as_floats(read(names), names, locator(start))
            if len(table) != count:
                raise FileError(FEWER_ROWS)
            fill(values[:, first : first + step], table)
        return self._completed(Block(values, start), read(self._others))

    def _streamed(
        self, file: Any, groups: list[int], start: int, count: int, rows: int
    ) -> Iterator[Block]:
        if not self._spills:
            yield from super()._streamed(file, groups, start, count, rows)
            return
        with tempfile.TemporaryFile(buffering=0) as spill:
            self._spill(spill, file, groups, start)
            first = 0
            for others in file.iter_batches(rows, groups, self._others, use_threads=False):
                values = self._empty(len(others))
                size = values.itemsize
                read_runs(
                    spill,
                    range(first * size, values.shape[1] * count * size, count * size),
                    values.T,
                )
                yield self._completed(Block(values, start + first), pa.Table.from_batches([others]))
                first += len(others)

    def _spill(self, spill: Any, file: Any, groups: list[int], start: int) -> None:
        """Write the decoded columns one after another."""
        for name in self._analysed:
            row = start
            for batch in file.iter_batches(BATCH_BYTES // 8, groups, [name], use_threads=False):
                values = as_vector(as_floats(batch[name], name, self.layout.dtype, locator(row)))
                try:
                    values.astype(self.layout.dtype, copy=False).tofile(spill)
                except OSError as error:
                    raise FileError(
                        f"Its row groups are too large for the memory budget, and for "
                        f"{tempfile.gettempdir()} ({error}). Raise --memory, or set TMPDIR."
                    ) from None
                row += len(batch)
