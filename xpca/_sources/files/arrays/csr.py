"""Sparse matrices stored as row pointers, indices and values, read in runs of rows."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from scipy import sparse

from xpca._sources.base import Block, Loader
from xpca._sources.files.arrays.chunked import Opener, StoredArray, byte_seconds, library_bytes
from xpca._sources.files.base import FormatReader, index_type, sparse_layout
from xpca._sources.files.errors import FileError, own_words
from xpca._sources.files.whole import flip
from xpca._sources.memory.sparse import canonical, require_rising, require_within, rows_within

AS_CSR = "save it as CSR in an .npz or .h5ad file, which is read in parts"
PARTS = ("indptr", "indices", "data")
# A block is cut short where its rows hold this many times the usual entries.
_MOST_OVER_USUAL = 1.25
_DAMAGED = "The sparse matrix is damaged: {}. Write the file again."


def compressed_reader(
    opener: Opener,
    group: Mapping[str, StoredArray],
    shape: Sequence[int],
    kind: str,
    parts: Sequence[str] = PARTS,
) -> FormatReader:
    """A reader for the "csr" or "csc" matrix in `group`, which is what `opener` gives."""
    if kind == "csr":
        return _CsrReader(opener, group, shape, parts)
    return flip(_CsrReader(opener, group, shape[::-1], parts), AS_CSR)


class _CsrReader(FormatReader):
    def __init__(
        self,
        opener: Opener,
        group: Mapping[str, StoredArray],
        shape: Sequence[int],
        parts: Sequence[str],
    ) -> None:
        self._opener, self._parts = opener, parts
        pointers, indices, data = arrays = [group[name] for name in parts]
        self._entries = data.shape[0]
        self.layout = sparse_layout(shape, data.dtype, self._entries, byte_seconds(data))
        if pointers.shape != (shape[0] + 1,) or indices.shape != data.shape or len(data.shape) > 1:
            raise FileError(_DAMAGED.format(f"its arrays don't fit the shape {tuple(shape)}"))
        if not all(np.dtype(part.dtype).kind in "iu" for part in (pointers, indices)):
            raise FileError(_DAMAGED.format("its indices are not integers"))
        self._row_entries = self._entries / max(1, shape[0])
        self._entry_bytes = data.dtype.itemsize + indices.dtype.itemsize
        # As stored, converted, and with duplicates summed.
        row_bytes = self._row_entries * self._entry_bytes + 2 * self.layout.row_bytes
        self.loaded_row_bytes = _MOST_OVER_USUAL * row_bytes + 32
        self.buffer_bytes = sum(map(library_bytes, arrays)) + shape[1] * self._entry_bytes

    def loaders(self, rows: int) -> Iterator[Loader]:
        n_rows = self.layout.n_rows or 0
        most = int(_MOST_OVER_USUAL * rows * self._row_entries)
        with self._opener() as group:
            pointers, indices, data = (_Cursor(group[name]) for name in self._parts)
            start, ends = 0, pointers.take(1)
            if ends[0]:
                raise FileError(_DAMAGED.format("its row pointers don't start at 0"))
            while start < n_rows:
                more = pointers.take(rows + 1 - len(ends))
                ends = np.concatenate([ends, more], dtype=np.int64, casting="unsafe")
                with own_words():
                    require_rising(ends, self._entries)
                count = rows_within(ends, most)
                own = ends[: count + 1] - ends[0]
                yield partial(self._block, start, own, indices.take(own[-1]), data.take(own[-1]))
                start, ends = start + count, ends[count:]

    def _block(self, start: int, ends: np.ndarray, indices: np.ndarray, data: np.ndarray) -> Block:
        n_columns = self.layout.n_columns
        with own_words():  # Before narrowing, which could wrap a wild index into range.
            require_within(indices, n_columns)
        narrow = index_type(max(len(data), len(ends), n_columns))
        data = data.astype(self.layout.dtype, copy=False)
        parts = data, indices.astype(narrow, copy=False), ends.astype(narrow)
        return Block(canonical(sparse.csr_array(parts, (len(ends) - 1, n_columns))), start)

    @property
    def loading_bytes(self) -> float:
        return self._entries * self._entry_bytes + self.whole_bytes + self.buffer_bytes

    def load(self) -> Block:
        loaders = self.loaders(max(1, self.layout.n_rows or 0))
        return [load() for load in loaders].pop() if self.layout.n_rows else super().load()


class _Cursor:
    """Takes runs of a vector one after another, and decodes each chunk once."""

    def __init__(self, vector: StoredArray) -> None:
        self._vector, self._chunk = vector, vector.chunks[0] if vector.chunks else 1
        self._ahead, self._read = np.empty(0, vector.dtype), 0

    def take(self, count: int) -> np.ndarray:
        ahead = self._ahead
        if count > len(ahead):
            chunks = math.ceil((count - len(ahead)) / self._chunk)
            more = self._vector[(slice(self._read, self._read + chunks * self._chunk),)]
            self._read += len(more)
            ahead = np.concatenate([ahead, more]) if len(ahead) else more
        self._ahead = ahead[count:]
        return ahead[:count]
