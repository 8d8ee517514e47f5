"""Matrix Market files, sparse or dense."""

from typing import Any

import numpy as np
import pyarrow as pa
from scipy import io, sparse

from xpca._backend import CPU
from xpca._sources.base import Block
from xpca._sources.files.base import DECODE_SECONDS, dense_layout, sparse_layout
from xpca._sources.files.csr import AS_CSR
from xpca._sources.files.paths import compression_of
from xpca._sources.files.whole import WholeReader

_TEXT_BYTES_PER_THREAD = 8 << 20


def open_matrix(path: str, key: str | None) -> WholeReader:
    return _MatrixMarketReader(path)


class _MatrixMarketReader(WholeReader):
    whole_only = AS_CSR

    def __init__(self, path: str) -> None:
        self.path = path
        *shape, entries, storage, field, symmetry = self._read(io.mminfo)
        dtype = complex if field == "complex" else float
        if storage == "array":
            self.layout = dense_layout(shape, dtype, DECODE_SECONDS)
        else:
            mirrored = 1 if symmetry == "general" else 2
            self.layout = sparse_layout(shape, dtype, mirrored * entries, DECODE_SECONDS)

    def _read(self, read: Any) -> Any:
        with pa.input_stream(pa.OSFile(self.path), compression_of(self.path), 1 << 20) as stream:
            return read(_OnlyRead(stream))

    @property
    def loading_bytes(self) -> float:
        # The entries with their coordinates, their conversion to float, and the CSR form.
        return 3 * self.whole_bytes + CPU.threads * _TEXT_BYTES_PER_THREAD

    def load(self) -> Block:
        matrix = self._read(lambda stream: io.mmread(stream, spmatrix=False))
        if isinstance(matrix, np.ndarray):
            return Block(matrix.astype(float, copy=False))
        matrix.data = matrix.data.astype(float, copy=False)
        return Block(sparse.csr_array(matrix))


class _OnlyRead:
    """SciPy seeks in a stream that has the method, and aborts the process if that fails."""

    def __init__(self, stream: Any) -> None:
        self.read = stream.read
