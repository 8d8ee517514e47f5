"""A matrix stored as plain bytes, read by several threads at once.

It is read, not mapped: mapped pages would count against the budget, and a file that is truncated
under a mapping kills the process.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Sequence
from io import RawIOBase
from typing import Any

import numpy as np

from xpca._sources.files.base import COPY_SECONDS, FileError, FormatReader, dense_layout, usable
from xpca._sources.files.pages import empty_block
from xpca._sources.memory.arrays import SlicedReader

# A block of a matrix that is stored by columns takes one short read for each column.
_SCATTERED_COST = 4
# A sample is made of runs of rows: long enough to be worth a read, and many enough to be fair.
_RUN_BYTES = 64 << 10
_FEWEST_RUNS = 256


class RawReader(SlicedReader, FormatReader):
    def __init__(
        self, path: str, offset: int, shape: Sequence[int], dtype: Any, by_columns: bool = False
    ) -> None:
        self.path, self.offset, self.dtype, self.by_columns = path, offset, dtype, by_columns
        seconds = COPY_SECONDS * (_SCATTERED_COST if by_columns else 1)
        self.layout = dense_layout(shape, dtype, seconds)
        self.n_rows, self.n_columns = self.shape = tuple(shape)
        self.loaded_row_bytes = self.layout.row_bytes
        if usable(np.empty(0, dtype)).dtype != dtype:
            self.loaded_row_bytes += self.n_columns * dtype.itemsize
        needed, size = offset + math.prod(shape) * dtype.itemsize, os.path.getsize(path)
        if size < needed:
            raise FileError(
                f"The file is truncated: its header promises {self.n_rows:,} × "
                f"{self.n_columns:,} values in {needed:,} bytes, but it has {size:,}. "
                "Write or copy it again."
            )

    def rows(self, start: int, stop: int) -> np.ndarray:
        if self.by_columns:
            return self.read(range(start, math.prod(self.shape), self.n_rows), stop - start).T
        width = self.n_columns
        return self.read([start * width], (stop - start) * width).reshape(-1, width)

    def read(self, starts: Sequence[int], length: int) -> np.ndarray:
        """A row of `length` stored values from each of `starts`."""
        runs = empty_block((len(starts), length), self.dtype)
        size = self.dtype.itemsize
        with open(self.path, "rb", buffering=0) as file:
            read_runs(file, (self.offset + start * size for start in starts), runs)
        return usable(runs)

    def flipped(self) -> RawReader:
        return RawReader(self.path, self.offset, self.shape[::-1], self.dtype, not self.by_columns)

    transposed = flipped

    def sampled(self, step: int) -> _SampleReader | None:
        return None if self.by_columns else _SampleReader(self, step)


def read_runs(file: RawIOBase, offsets: Iterable[int], runs: np.ndarray) -> None:
    """Fill each row of `runs` with the bytes at its offset."""
    for offset, run in zip(offsets, runs.view(np.uint8), strict=True):
        file.seek(offset)
        while (count := file.readinto(run)) != len(run):
            if not count:
                raise FileError("The file is truncated. Write or copy it again.")
            run = run[count:]


class _SampleReader(SlicedReader):
    """One run of rows in every `step`."""

    def __init__(self, whole: RawReader, step: int) -> None:
        self.whole = whole
        wanted = whole.n_rows // step
        self.run = max(1, int(min(_RUN_BYTES / whole.layout.row_bytes, wanted / _FEWEST_RUNS)))
        self.starts = range(0, whole.n_rows - self.run + 1, self.run * step)
        self.layout = whole.layout._replace(n_rows=len(self.starts) * self.run)
        self.loaded_row_bytes = whole.loaded_row_bytes

    def rows(self, start: int, stop: int) -> np.ndarray:
        first, skipped = divmod(start, self.run)
        width = self.whole.n_columns
        starts = [row * width for row in self.starts[first : -(-stop // self.run)]]
        rows = self.whole.read(starts, self.run * width).reshape(-1, width)
        return rows[skipped : skipped + stop - start]
