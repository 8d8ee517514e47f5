"""Sparse matrices in memory, of SciPy or CuPy. Blocks of a CSR matrix are views."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np

from xpca._backend import CPU, backend_of, to_numpy
from xpca._backend.sparse import on_host, row_view, transpose, with_data
from xpca._sources.base import Layout, Loader, Reader
from xpca._sources.checks import integer_bytes, require_matrix, result_type
from xpca._sources.sliced import Sample, SlicedReader
from xpca._types import BYTES, Array

# A block is cut short where its rows hold this many times the usual entries.
_MOST_OVER_USUAL = 1.5
_CHECKED_ENTRIES = 1 << 20


def canonical(matrix: Array) -> Array:
    """`matrix` as CSR or CSC with each entry stored once. Its own arrays are left as they are."""
    if matrix.format == "csc":
        return transpose(canonical(transpose(matrix)))
    view = _checked_view(matrix.tocsr())
    return _summed(view) if _needs_summing(view) else view


def require_rising(pointers: np.ndarray, n_entries: int) -> None:
    """Refuse a run of CSR row pointers that falls, or that leaves the `n_entries` stored."""
    if pointers[0] < 0 or pointers[-1] > n_entries or np.any(pointers[1:] < pointers[:-1]):
        raise _damaged(f"its row pointers don't rise through its {n_entries:,} entries")


def require_within(indices: Array, n_columns: int) -> None:
    # Read as unsigned, a negative index is too large as well.
    unsigned = indices.view(indices.dtype.str.replace("i", "u"))
    if len(indices) and int(unsigned.max()) >= min(n_columns, np.iinfo(indices.dtype).max + 1):
        raise _damaged(f"it has an index outside 0 to {n_columns - 1}")


def rows_within(pointers: np.ndarray, n_entries: int) -> int:
    """How many of the rows that `pointers` delimit hold at most `n_entries`. At least one."""
    last = min(int(pointers[-1]), int(pointers[0]) + n_entries)
    return max(1, int(np.searchsorted(pointers, pointers.dtype.type(last), "right")) - 1)


def _damaged(fault: str) -> ValueError:
    return ValueError(f"The sparse matrix is damaged: {fault}. Build or write it again.")


def _checked_view(matrix: Array) -> Array:
    """A view that is safe for kernels that trust its indices, and has no stale cached flags."""
    n_rows, n_columns = matrix.shape
    if len(matrix.indptr) != n_rows + 1:
        raise _damaged(f"its row pointers don't fit the shape {matrix.shape}")
    require_rising(to_numpy(matrix.indptr), min(len(matrix.data), len(matrix.indices)))
    view = row_view(matrix, 0, n_rows)
    require_within(view.indices, n_columns)
    return view


def _needs_summing(view: Array) -> bool:
    if view.has_canonical_format:
        return False
    if not on_host(view):
        return True  # CuPy's products want sorted indices too.
    rows = max(1, max(_CHECKED_ENTRIES, view.shape[1]) * view.shape[0] // view.nnz)
    for start in range(0, view.shape[0], rows):
        run = row_view(view, start, min(start + rows, view.shape[0]))
        if _summed(with_data(run, np.ones(run.nnz, bool))).nnz < run.nnz:
            return True
    return False


def _summed(view: Array) -> Array:
    if on_host(view):
        # Adding nothing merges duplicates in linear time, where `sum_duplicates` would sort.
        return view + type(view)(view.shape, dtype=view.dtype)
    copy = view.copy()
    copy.sum_duplicates()
    return copy


class SparseReader(SlicedReader):
    """Any format but CSR is converted once, when it is first read."""

    def __init__(self, matrix: Array) -> None:
        n_rows, n_columns = require_matrix(matrix.shape)
        self.matrix, dtype = matrix, result_type(matrix.dtype)
        home = CPU if on_host(matrix) else backend_of(matrix)
        with home.active():  # Some formats count their entries with a kernel.
            entries = matrix.nnz
        index_bytes = 4 if max(entries, n_rows, n_columns) < 2**31 else 8
        row_bytes = entries / n_rows * (matrix.dtype.itemsize + index_bytes) + index_bytes
        density = entries / (n_rows * n_columns)
        self.layout = Layout(
            n_rows,
            n_columns,
            dtype,
            row_bytes,
            home,
            density=density,
            integer_bytes=integer_bytes(matrix.dtype),
        )
        if matrix.format != "csr":
            self.buffer_bytes = n_rows * row_bytes
        elif self._sums_blocks:
            self.loaded_row_bytes += row_bytes
        if matrix.dtype != dtype:
            self.loaded_row_bytes += entries / n_rows * BYTES[dtype]

    @cached_property
    def _csr(self) -> Array:
        with self.layout.home.active():
            matrix = self.matrix
            if matrix.format == "csr":
                return _checked_view(matrix)
            return canonical((canonical(matrix) if matrix.format == "csc" else matrix).tocsr())

    @cached_property
    def _sums_blocks(self) -> bool:
        with self.layout.home.active():
            return self.matrix.format == "csr" and _needs_summing(self._csr)

    def rows(self, start: int, stop: int) -> Array:
        return self._tidy(row_view(self._csr, start, stop))

    def take(self, indices: np.ndarray) -> Array:
        return self._tidy(self._csr[self.layout.home.asarray(indices)])

    def _tidy(self, rows: Array) -> Array:
        return _summed(rows) if self._sums_blocks else rows

    def loaders(self, rows: int) -> Iterator[Loader]:
        pointers = to_numpy(self._csr.indptr)
        n_rows, start = len(pointers) - 1, 0
        most = int(_MOST_OVER_USUAL * int(pointers[-1]) * rows / n_rows)
        while start < n_rows:
            stop = start + rows_within(pointers[start : start + rows + 1], most)
            yield partial(self.block, start, stop)
            start = stop

    def transposed(self) -> Reader:
        return self._transposed

    @cached_property
    def _transposed(self) -> SparseReader:
        compressed = self.matrix if self.matrix.format in ("csr", "csc") else self._csr
        with self.layout.home.active():
            return SparseReader(transpose(compressed))

    def sampled(self, step: int) -> Reader:
        return Sample(self, step)
