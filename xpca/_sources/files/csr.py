"""Sparse matrices stored as a group of `data`, `indices` and `indptr`, read in runs of rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from xpca._sources.base import Block, Loader
from xpca._sources.files.base import FileError, FormatReader, index_type, sparse_layout
from xpca._sources.files.chunked import Cursor, Opener, byte_seconds, decoding_bytes
from xpca._sources.files.whole import FlippedReader
from xpca._sources.memory.sparse import canonical

AS_CSR = "save it as CSR in an .npz or .h5ad file, which is read in parts"
_PARTS = ("indptr", "indices", "data")
# A block is cut short where its rows hold this many times the usual entries.
_MOST_OVER_USUAL = 1.25
_DAMAGED = "The sparse matrix is damaged: {}. Write the file again."


def compressed_reader(opener: Opener, group: Any, shape: Sequence[int], kind: str) -> FormatReader:
    """A reader for the CSR or CSC matrix in `group`, which is what `opener` gives."""
    if kind == "csr":
        return _CsrReader(opener, group, shape)
    reader = FlippedReader(_CsrReader(opener, group, shape[::-1]))
    reader.whole_only = AS_CSR
    return reader


class _CsrReader(FormatReader):
    def __init__(self, opener: Opener, group: Any, shape: Sequence[int]) -> None:
        self.opener = opener
        pointers, indices, data = parts = [group[name] for name in _PARTS]
        self._entries = data.shape[0]
        self.layout = sparse_layout(shape, data.dtype, self._entries, byte_seconds(data))
        if pointers.shape != (shape[0] + 1,) or indices.shape != data.shape or len(data.shape) > 1:
            raise FileError(_DAMAGED.format(f"its arrays don't fit the shape {tuple(shape)}"))
        if not all(np.dtype(part.dtype).kind in "iu" for part in (pointers, indices)):
            raise FileError(_DAMAGED.format("its indices are not integers"))
        self._row_entries = self._entries / max(1, shape[0])
        self._stored_bytes = data.dtype.itemsize + indices.dtype.itemsize
        # As stored, converted, and with duplicates summed.
        row_bytes = self._row_entries * self._stored_bytes + 2 * self.layout.row_bytes
        self.loaded_row_bytes = _MOST_OVER_USUAL * row_bytes + 32
        self.buffer_bytes = sum(map(decoding_bytes, parts)) + shape[1] * self._stored_bytes

    def loaders(self, rows: int) -> Iterator[Loader]:
        n_rows = self.layout.n_rows or 0
        most = int(_MOST_OVER_USUAL * rows * self._row_entries)
        with self.opener() as group:
            pointers, indices, data = (Cursor(group[name]) for name in _PARTS)
            start, ends = 0, pointers.take(1)
            if ends[0]:
                raise FileError(_DAMAGED.format("its row pointers don't start at 0"))
            while start < n_rows:
                more = pointers.take(rows + 1 - len(ends))
                ends = self._checked(np.concatenate([ends, more], dtype=np.int64, casting="unsafe"))
                count = max(1, int(np.searchsorted(ends, ends[0] + most, "right")) - 1)
                own = ends[: count + 1] - ends[0]
                yield partial(self._block, start, own, indices.take(own[-1]), data.take(own[-1]))
                start, ends = start + count, ends[count:]

    def _checked(self, ends: np.ndarray) -> np.ndarray:
        if ends[-1] > self._entries or np.any(ends[1:] < ends[:-1]):
            raise FileError(_DAMAGED.format("its row pointers don't rise through its entries"))
        return ends

    def _block(self, start: int, ends: np.ndarray, indices: np.ndarray, data: np.ndarray) -> Block:
        n_columns = self.layout.n_columns
        # Checked before they are narrowed, which could wrap a wild index into range.
        if len(indices) and not 0 <= indices.min() <= indices.max() < n_columns:
            raise FileError(_DAMAGED.format(f"it has an index outside 0 to {n_columns - 1}"))
        narrow = index_type(max(len(data), len(ends), n_columns))
        data = data.astype(self.layout.dtype, copy=False)
        parts = data, indices.astype(narrow, copy=False), ends.astype(narrow)
        return Block(canonical(sparse.csr_array(parts, (len(ends) - 1, n_columns))), start)

    @property
    def loading_bytes(self) -> float:
        return self._entries * self._stored_bytes + self.whole_bytes + self.buffer_bytes

    def load(self) -> Block:
        loaders = self.loaders(max(1, self.layout.n_rows or 0))
        return [load() for load in loaders].pop() if self.layout.n_rows else super().load()
