"""Matrix Market files, sparse or dense."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import TypeVar

import numpy as np
import pyarrow as pa
from scipy import io, sparse

from xpca._backend import CPU
from xpca._sources.base import Block
from xpca._sources.files.arrays.csr import AS_CSR
from xpca._sources.files.base import DECODE_SECONDS, FormatReader, dense_layout, sparse_layout
from xpca._sources.files.formats import compression_of
from xpca._sources.files.input_file import InputFile
from xpca._sources.files.request import Request
from xpca._sources.files.whole import WholeReader

T = TypeVar("T")
_TEXT_BYTES_PER_THREAD = 8 << 20


def open_file(file: InputFile, request: Request) -> FormatReader:
    *shape, entries, storage, field, symmetry = read_with(io.mminfo, file)
    dtype = complex if field == "complex" else float
    if storage == "array":
        layout = dense_layout(shape, dtype, DECODE_SECONDS)
    else:
        mirrored = 1 if symmetry == "general" else 2
        layout = sparse_layout(shape, dtype, mirrored * entries, DECODE_SECONDS)
    # The entries with their coordinates, their conversion to float, and the CSR form.
    peak_bytes = 3 * shape[0] * layout.row_bytes + CPU.threads * _TEXT_BYTES_PER_THREAD
    return WholeReader(layout, partial(load_whole, file), peak_bytes, AS_CSR)


def read_with(read: Callable[..., T], file: InputFile) -> T:
    with pa.input_stream(file.open_for_arrow(), compression_of(file.path), 1 << 20) as stream:
        # SciPy seeks in a stream that has the method, and aborts the process if that fails.
        return read(SimpleNamespace(read=stream.read))


def load_whole(file: InputFile, transposed: bool = False) -> Block:
    matrix = read_with(partial(io.mmread, spmatrix=False), file)
    matrix = matrix.T if transposed else matrix
    if isinstance(matrix, np.ndarray):
        return Block(matrix.astype(float, copy=False))
    matrix.data = matrix.data.astype(float, copy=False)
    return Block(sparse.csr_array(matrix))
