"""A matrix stored as plain bytes, read by several threads at once.

It is read, not mapped: mapped pages would count against the budget, and a file that is truncated
under a mapping kills the process.
"""

from __future__ import annotations

import io
import math
import os
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import IO

import numpy as np

from xpca._sources.base import Block, Loader, Reader
from xpca._sources.files.base import COPY_SECONDS, FormatReader, block_type, dense_layout, loaded
from xpca._sources.files.errors import FileError
from xpca._sources.files.input_file import InputFile
from xpca._sources.sliced import Sample, SlicedReader

# A block of a matrix that is stored by columns takes a read for each column. Reads of this length
# repay the call. But the allocator reuses the memory of blocks only up to a size.
_SCATTERED_COST = 2
_WORTHWHILE_READ = 16 << 10
_LARGEST_REUSED = 31 << 20
# A sample is made of runs of rows: long enough to be worth a read, and many enough to be fair.
_RUN_BYTES = 64 << 10
_FEWEST_RUNS = 256
# Reading through a gap this long is faster than skipping it: on a disk, and at a URL.
_SKIPPED_BYTES = _WORTHWHILE_READ, 4 << 20
_SCAN_BYTES = 1 << 20
_LONGEST_READ = 1 << 30  # Systems cut longer ones short.


class RawReader(SlicedReader, FormatReader):
    def __init__(
        self,
        file: InputFile,
        offset: int,
        shape: Sequence[int],
        dtype: np.dtype,
        by_columns: bool = False,
    ) -> None:
        self.file, self.offset, self.dtype, self.by_columns = file, offset, dtype, by_columns
        seconds = COPY_SECONDS * (_SCATTERED_COST if by_columns else 1)
        self.layout = dense_layout(shape, dtype, seconds)
        self.shape = n_rows, n_columns = tuple(shape)
        self.loaded_row_bytes = self.layout.row_bytes
        if block_type(dtype) != dtype:
            self.loaded_row_bytes += n_columns * dtype.itemsize
        if file.size < (needed := offset + math.prod(shape) * dtype.itemsize):
            raise FileError(
                f"The file is truncated: its header promises {n_rows:,} × {n_columns:,} values in "
                f"{needed:,} bytes, but it has {file.size:,}. Write or copy it again."
            )
        if by_columns:
            fitting = _LARGEST_REUSED // self.layout.row_bytes
            self.natural_rows = int(min(_WORTHWHILE_READ // dtype.itemsize, fitting))
        if by_columns and file.is_remote:
            self.whole_only = "copy it to a disk, or save it by rows"

    def rows(self, start: int, stop: int) -> np.ndarray:
        with self.file.open() as stream:
            return self._rows(stream, start, stop)

    def _rows(self, stream: IO[bytes], start: int, stop: int) -> np.ndarray:
        n_rows, width = self.shape
        if self.by_columns and stop - start < n_rows:
            return self._read(stream, start, stop - start, width, n_rows).T
        values = self._read(stream, start * width, (stop - start) * width)
        return self.decoded(values.reshape((-1, width), order="F" if self.by_columns else "C"))

    def _read(
        self, stream: IO[bytes], start: int, length: int, count: int = 1, step: int = 1
    ) -> np.ndarray:
        """`count` runs of `length` stored values, from `start` and every `step` values after it."""
        runs, size = np.empty((count, length), self.dtype), self.dtype.itemsize
        first = self.offset + start * size
        read_runs(stream, range(first, first + count * step * size, step * size), runs)
        return runs.astype(block_type(self.dtype), copy=False)

    def stored_columns(self, start: int, count: int) -> np.ndarray:
        """Up to `count` columns of the stored values, which are in the order of the rows."""
        n_rows, width = self.shape
        count = min(count, width - start)
        with self.file.open() as stream:
            if width - count > _SKIPPED_BYTES[self.file.is_remote] / self.dtype.itemsize:
                return self._read(stream, start, count, n_rows, width)
            columns, step = np.empty((n_rows, count), self.dtype), max(1, _SCAN_BYTES // width)
            for row in range(0, n_rows, step):
                rows = self._read(stream, row * width, min(step, n_rows - row) * width)
                columns[row : row + step] = rows.reshape(-1, width)[:, start : start + count]
            return columns

    def decoded(self, rows: np.ndarray) -> np.ndarray:
        """What stored `rows` stand for, in a format that packs or frames its values."""
        return rows

    def loaders(self, rows: int) -> Iterator[Loader]:
        return self._in_order(rows) if self.file.is_remote else super().loaders(rows)

    def _in_order(self, rows: int) -> Iterator[Loader]:
        """Through one stream, which can then read ahead."""
        with self.file.open() as stream:
            for start in range(0, self.shape[0], rows):
                values = self._rows(stream, start, min(start + rows, self.shape[0]))
                yield loaded(Block(values, start))

    def load(self) -> Block:
        return Block(self.rows(0, self.shape[0]))

    @property
    def loading_bytes(self) -> float:
        return self.shape[0] * self.loaded_row_bytes

    def flipped(self) -> FormatReader | None:
        return RawReader(self.file, self.offset, self.shape[::-1], self.dtype, not self.by_columns)

    def transposed(self) -> FormatReader | None:
        flipped = self.flipped()
        return None if flipped and flipped.whole_only else flipped

    def sampled(self, step: int) -> Reader | None:
        if self.by_columns or self.file.is_remote:
            return None
        run = min(_RUN_BYTES / self.layout.row_bytes, self.shape[0] / step / _FEWEST_RUNS)
        return Sample(self, step, max(1, int(run)))


def read_runs(stream: IO[bytes], offsets: range, runs: np.ndarray) -> None:
    """Fill each row of `runs` with the bytes at its offset."""
    rows = runs.view(np.uint8)
    if isinstance(stream, io.FileIO) and hasattr(os, "preadv"):
        # One call for each run, and no Python between them.
        counts = map(os.preadv, repeat(stream.fileno()), zip(rows), offsets)
        if rows.shape[1] < _LONGEST_READ and sum(counts) == rows.size:
            return
    for offset, run in zip(offsets, rows, strict=True):
        stream.seek(offset)
        while (count := stream.readinto(run)) != len(run):  # type: ignore[attr-defined]
            if not count:
                raise FileError("The file is truncated. Write or copy it again.")
            run = run[count:]
