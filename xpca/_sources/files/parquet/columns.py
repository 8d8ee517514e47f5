"""Faster and leaner ways to read a Parquet file that has a column for each feature."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from functools import partial
from typing import IO

import pyarrow as pa
from pyarrow.parquet import ParquetFile

from xpca._backend import CPU
from xpca._errors import Option
from xpca._sources.base import Block
from xpca._sources.files.arrays.raw import read_runs
from xpca._sources.files.arrow import as_vector, fill
from xpca._sources.files.errors import FileError
from xpca._sources.files.parquet.rows import BATCH_BYTES, BATCH_COPIES, FEWER_ROWS, ParquetReader
from xpca._sources.files.tables.typed import as_floats, locator

# Arrow pays for each column of each batch, so batches are this tall where memory allows.
_TALL_BATCH_ROWS = 8192


class ColumnsReader(ParquetReader):
    """Whole row groups are decoded a few columns at a time, which takes little memory.

    Reading part of a group takes a page of every column. If those don't fit, the group is first
    decoded to a temporary file.
    """

    def use_spare(self, spare_bytes: float) -> None:
        row_bytes = self.layout.row_bytes
        fitting = min(_TALL_BATCH_ROWS, spare_bytes / (4 * BATCH_COPIES * row_bytes))
        self._batch_rows = int(max(1, BATCH_BYTES / row_bytes, fitting))
        one_column = self._feature_pages / self.layout.n_columns + BATCH_COPIES * BATCH_BYTES
        by_columns = 2 * one_column + self._carried_pages
        self._spills = self._decoder_bytes > max(spare_bytes, by_columns)
        # Memory that one of Arrow's threads frees is not at once reused by another.
        self._uses_threads = CPU.threads > 1 and 2 * self._decoder_bytes <= spare_bytes
        in_order = by_columns if self._spills else self._decoder_bytes * (1 + self._uses_threads)
        self._share(spare_bytes, one_column + self._carried_pages, in_order)

    def _whole_groups(
        self, parquet: ParquetFile, groups: list[int], start: int, count: int
    ) -> Block:
        columns, read = self.columns, partial(parquet.read_row_groups, groups, use_threads=False)
        values = columns.empty(count)
        step = max(1, BATCH_BYTES // (count * values.itemsize))
        for first in range(0, columns.width, step):
            names = columns.analysed[first : first + step]
            table = columns.floats(read(names), names, locator(start))
            if len(table) != count:
                raise FileError(FEWER_ROWS)
            fill(values[:, first : first + step], table)
        return columns.completed(Block(values, start), read(columns.others))

    def _streamed(
        self, parquet: ParquetFile, groups: list[int], start: int, count: int, rows: int
    ) -> Iterator[Block]:
        if not self._spills:
            yield from super()._streamed(parquet, groups, start, count, rows)
            return
        with tempfile.TemporaryFile(buffering=0) as spill:
            self._spill(spill, parquet, groups, start)
            first, columns = 0, self.columns
            for others in parquet.iter_batches(rows, groups, columns.others, use_threads=False):
                values = columns.empty(len(others))
                size = values.itemsize
                offsets = range(first * size, columns.width * count * size, count * size)
                read_runs(spill, offsets, values.T)
                block = Block(values, start + first)
                yield columns.completed(block, pa.Table.from_batches([others]))
                first += len(others)

    def _spill(self, spill: IO[bytes], parquet: ParquetFile, groups: list[int], start: int) -> None:
        """Write the decoded columns one after another."""
        dtype = self.columns.dtype
        for name in self.columns.analysed:
            row = start
            for batch in parquet.iter_batches(BATCH_BYTES // 8, groups, [name], use_threads=False):
                values = as_vector(as_floats(batch[name], name, dtype, locator(row)))
                try:
                    values.astype(dtype, copy=False).tofile(spill)
                except OSError as error:
                    raise FileError(
                        "Its row groups are too large for the memory budget, and for "
                        f"{tempfile.gettempdir()} ({error}). Set TMPDIR, or raise ",
                        Option("memory"),
                        ".",
                    ) from None
                row += len(batch)
