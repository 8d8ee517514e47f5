"""Sparse matrices in memory, of SciPy or CuPy. Blocks of a CSR matrix are views."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np

from xpca._backend import CPU, backend_of, to_numpy
from xpca._backend.sparse import on_host, row_view, transpose, with_data
from xpca._sources.base import Layout, Loader, Reader
from xpca._sources.memory.arrays import SlicedReader, integer_bytes, require_matrix, result_type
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


def _checked_view(matrix: Array) -> Array:
    """A view that is safe for kernels that trust its indices, and has no stale cached flags."""
    n_rows, n_columns = matrix.shape
    pointers = to_numpy(matrix.indptr)
    stored = min(len(matrix.data), len(matrix.indices))
    steps = np.diff(pointers, prepend=0, append=stored)
    if len(pointers) != n_rows + 1 or steps.min() < 0:
        raise ValueError(
            "The sparse matrix is damaged: its index pointers don't rise through its "
            f"{stored} entries. Build or write it again."
        )
    view = row_view(matrix, 0, n_rows)
    # Read as unsigned, a negative index is too large as well.
    if view.nnz and int(view.indices.view(f"u{view.indices.itemsize}").max()) >= n_columns:
        raise ValueError(
            f"The sparse matrix is damaged: it has an index outside 0 to {n_columns - 1}. "
            "Build or write it again."
        )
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
        require_matrix(matrix.shape)
        self.matrix = matrix
        n_rows, n_columns = matrix.shape
        dtype, entries = result_type(matrix.dtype), matrix.nnz
        index_bytes = 4 if max(entries, n_rows, n_columns) < 2**31 else 8
        row_bytes = entries / n_rows * (matrix.dtype.itemsize + index_bytes) + index_bytes
        home = CPU if on_host(matrix) else backend_of(matrix)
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

    def rows(self, start: int, stop: int, step: int = 1) -> Array:
        rows = row_view(self._csr, start, stop)
        rows = rows if step == 1 else rows[::step]
        return _summed(rows) if self._sums_blocks else rows

    def loaders(self, rows: int) -> Iterator[Loader]:
        pointers = to_numpy(self._csr.indptr)
        n_rows, entries = len(pointers) - 1, int(pointers[-1])
        most = int(_MOST_OVER_USUAL * entries * rows / n_rows)
        start = 0
        while start < n_rows:
            reach = pointers.dtype.type(min(entries, int(pointers[start]) + most))
            fitting = int(np.searchsorted(pointers, reach, side="right")) - 1
            stop = max(start + 1, min(start + rows, fitting))
            yield partial(self.block, start, stop)
            start = stop

    def transposed(self) -> Reader:
        return self._transposed

    @cached_property
    def _transposed(self) -> SparseReader:
        matrix = self.matrix
        return SparseReader(transpose(matrix if matrix.format in ("csr", "csc") else self._csr))

    def sampled(self, step: int) -> Reader:
        return _SampleReader(self, step)


class _SampleReader(SlicedReader):
    def __init__(self, whole: SparseReader, step: int) -> None:
        self.whole, self.step = whole, step
        self.layout = whole.layout._replace(n_rows=-(-whole.matrix.shape[0] // step))
        self.loaded_row_bytes = whole.loaded_row_bytes + whole.layout.row_bytes
        self.buffer_bytes = whole.buffer_bytes

    def rows(self, start: int, stop: int) -> Array:
        return self.whole.rows(start * self.step, (stop - 1) * self.step + 1, self.step)
