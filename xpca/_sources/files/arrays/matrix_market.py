"""Matrix Market files, sparse or dense."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import takewhile
from types import SimpleNamespace
from typing import TypeVar

import numpy as np
import pyarrow as pa
from pyarrow import csv
from scipy import io, sparse

from xpca._backend import CPU
from xpca._backend.budget import Budget
from xpca._errors import Option
from xpca._sources.base import Block, Layout, Loader
from xpca._sources.files.arrays.csr import AS_CSR
from xpca._sources.files.arrow import as_vector
from xpca._sources.files.base import (
    DECODE_SECONDS,
    FormatReader,
    dense_layout,
    loaded,
    sparse_layout,
)
from xpca._sources.files.errors import FileError
from xpca._sources.files.input_file import InputFile
from xpca._sources.files.request import Request
from xpca._sources.files.whole import WholeReader

T = TypeVar("T")
_TEXT_BYTES_PER_THREAD = 8 << 20
_SHARE_TO_LOAD = 0.9
_LINE_BYTES = 12
_SHORTEST_READ = 1 << 16
# An entry as text, parsed, joined to those left over, and in its block.
_BYTES_PER_ENTRY = 150


def open_file(file: InputFile, request: Request) -> FormatReader:
    return matrix_reader(file, request.budget)


def matrix_reader(file: InputFile, budget: Budget, transposed: bool = False) -> FormatReader:
    """SciPy loads the file whole. One too large for that is streamed, if it is sorted by rows."""
    *shape, entries, storage, field, symmetry = _read_with(io.mminfo, file)
    shape, dtype = shape[:: -1 if transposed else 1], complex if field == "complex" else float
    if storage == "array":
        layout = dense_layout(shape, dtype, DECODE_SECONDS)
    else:
        mirrored = 1 if symmetry == "general" else 2
        layout = sparse_layout(shape, dtype, mirrored * entries, DECODE_SECONDS)
    # The entries with their coordinates, their conversion to float, and the CSR form.
    peak_bytes = 3 * shape[0] * layout.row_bytes + CPU.threads * _TEXT_BYTES_PER_THREAD
    is_plain = (storage, symmetry) == ("coordinate", "general") and field != "pattern"
    if is_plain and entries and not budget.allows(peak_bytes / _SHARE_TO_LOAD):
        reader = _SortedEntries(file, layout, entries, transposed)
        if reader.starts_sorted():
            return reader
    return WholeReader(layout, partial(_load_whole, file, transposed), peak_bytes, AS_CSR)


def _read_with(read: Callable[..., T], file: InputFile) -> T:
    with file.decompressed() as stream:
        # SciPy seeks in a stream that has the method, and aborts the process if that fails.
        return read(SimpleNamespace(read=stream.read))


def _load_whole(file: InputFile, transposed: bool) -> Block:
    matrix = _read_with(partial(io.mmread, spmatrix=False), file)
    matrix = matrix.T if transposed else matrix
    if isinstance(matrix, np.ndarray):
        return Block(matrix.astype(float, copy=False))
    matrix.data = matrix.data.astype(float, copy=False)
    return Block(sparse.csr_array(matrix))


class _SortedEntries(FormatReader):
    """Entries that come one row after another, as Cell Ranger writes those of each cell."""

    def __init__(self, file: InputFile, layout: Layout, entries: int, transposed: bool) -> None:
        self._file, self.layout, self._entries = file, layout, entries
        self._fields = ["column", "row", "value"] if transposed else ["row", "column", "value"]
        self._row_entries = entries / max(1, layout.n_rows or 0)
        self.loaded_row_bytes = self._row_entries * _BYTES_PER_ENTRY / 2
        self.buffer_bytes = (layout.n_columns + _SHORTEST_READ / 4) * _BYTES_PER_ENTRY

    def starts_sorted(self) -> bool:
        try:
            with closing(self._pieces(_SHORTEST_READ)) as pieces:  # type: ignore[type-var]
                return bool(np.all(np.diff(next(pieces)[0]) >= 0))
        except (pa.ArrowInvalid, StopIteration):  # Such as columns that are aligned with spaces.
            return False

    def _pieces(self, size: int) -> Iterator[np.ndarray]:
        """The rows, columns and values in each piece of about `size` bytes."""
        with closing(self._file.lines()) as lines:  # type: ignore[type-var]
            comments = takewhile(lambda line: line.startswith("%") or line.isspace(), lines)
            skipped = sum(1 for _ in comments) + 1
        with self._file.buffered() as stream:
            for _ in range(skipped):
                stream.readline()
            while text := (stream.read(size) + stream.readline()).strip():
                table = csv.read_csv(
                    pa.BufferReader(text),
                    csv.ReadOptions(column_names=self._fields, use_threads=False),
                    csv.ParseOptions(delimiter=" "),
                    csv.ConvertOptions(column_types=dict.fromkeys(self._fields, pa.float64())),
                )
                yield np.array([as_vector(table[name]) for name in ("row", "column", "value")])

    def loaders(self, rows: int) -> Iterator[Loader]:
        start, count, held, n_rows = 0, 0, np.empty((3, 0)), self.layout.n_rows or 0
        size = max(_SHORTEST_READ, int(rows * self._row_entries * _LINE_BYTES))
        for piece in self._pieces(size):
            held, count = np.hstack([held, piece]), count + piece.shape[1]
            if not 1 <= held[0].min() <= held[0].max() <= n_rows:
                raise FileError(f"It has an entry in a row outside 1 to {n_rows}. Write it again.")
            if np.any(np.diff(held[0]) < 0):
                raise FileError(
                    "Its entries are not in the order of their rows, so it can only be loaded "
                    "whole. Raise ",
                    Option("memory"),
                    f", or {AS_CSR}.",
                )
            stop = int(held[0, -1]) - 1  # The last row may go on in the next piece.
            yield from self._blocks(held, start, stop, rows)
            start, held = stop, held[:, held[0] > stop]
        if count != self._entries:
            raise FileError(f"It is truncated or damaged: {count:,} entries for {self._entries:,}.")
        yield from self._blocks(held, start, n_rows, rows)

    def _blocks(self, entries: np.ndarray, start: int, stop: int, rows: int) -> Iterator[Loader]:
        for first in range(start, stop, rows):
            last = min(stop, first + rows)
            row, column, value = entries[
                :, slice(*np.searchsorted(entries[0], [first + 1, last + 1]))
            ]
            places = (row - 1 - first).astype(np.int32), (column - 1).astype(np.int32)
            values = sparse.csr_array((value, places), (last - first, self.layout.n_columns))
            yield loaded(Block(values, first))
