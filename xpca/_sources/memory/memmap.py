"""NumPy memory maps, whose pages count against the budget until they are given back."""

from __future__ import annotations

import mmap

import numpy as np

from xpca._backend import CPU
from xpca._backend.budget import Budget
from xpca._backend.cpu.shifting import is_column_ordered
from xpca._sources.base import Reader
from xpca._sources.memory.arrays import ArrayReader
from xpca._types import Array

_PIECE_BYTES = 2 << 20
# The kernel maps the neighbours of a page too, up to a huge page on each side.
_RESIDENT_BYTES = 3 * _PIECE_BYTES


def memory_map(array: Array) -> np.memmap | None:
    """The `memmap` that `array` is a view of."""
    while isinstance(getattr(array, "base", None), np.ndarray):
        array = array.base
    return array if isinstance(array, np.memmap) else None


def release_pages(array: Array) -> None:
    """Take a shared map's pages out of this process's memory. No written value is lost."""
    if (pages := _shared_pages(array)) is not None:
        pages.madvise(mmap.MADV_DONTNEED)


def _shared_pages(array: Array) -> mmap.mmap | None:
    mapped = memory_map(array)
    pages = None if mapped is None or mapped.mode == "c" else mapped.base
    return pages if isinstance(pages, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED") else None


class MemmapReader(ArrayReader):
    """Under a stated budget, blocks are copied out of the map in pieces. Else they are views."""

    _copies = False

    def adapt(self, budget: Budget) -> None:
        pages, resident = _shared_pages(self.array), CPU.threads * _RESIDENT_BYTES
        if budget.stated is None or pages is None:
            return
        self._budget, self._copies = budget, len(pages) > resident
        self.buffer_bytes = min(len(pages), resident)
        self.loaded_row_bytes += self._copies * self.layout.row_bytes

    def rows(self, start: int, stop: int) -> np.ndarray:
        rows = super().rows(start, stop)
        if not self._copies:
            return rows
        copy = np.empty_like(rows)
        source, target = (rows.T, copy.T) if is_column_ordered(rows) else (rows, copy)
        step = max(1, _PIECE_BYTES // max(1, abs(source.strides[0])))
        for first in range(0, len(source), step):
            target[first : first + step] = source[first : first + step]
            release_pages(self.array)
        return copy

    def transposed(self) -> Reader:
        reader = MemmapReader(self.array.mT)
        if self._copies:
            reader.adapt(self._budget)
        return reader

    def sampled(self, step: int) -> Reader | None:
        # Scattered rows would bring their neighbours' pages into memory.
        return self.sampled_in_runs(step) if self._copies else super().sampled(step)
