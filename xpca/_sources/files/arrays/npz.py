"""Archives from `scipy.sparse.save_npz` and `numpy.savez`."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from zipfile import ZipFile

import numpy as np

from xpca._errors import Option
from xpca._sources.base import Block
from xpca._sources.files.arrays.chunked import Box, ChunkedReader
from xpca._sources.files.arrays.npy import read_header, require_flattenable
from xpca._sources.files.arrays.tree import open_node
from xpca._sources.files.base import DECODE_SECONDS, FormatReader, sparse_layout
from xpca._sources.files.errors import FileError
from xpca._sources.files.input_file import InputFile
from xpca._sources.files.names import chosen_array, name_array
from xpca._sources.files.request import Request
from xpca._sources.files.whole import WholeReader, flip

_PIECE_BYTES = 1 << 18


class _Member:
    """An array in the archive, whose values are read from first to last."""

    chunks: tuple[int, ...] | None = None
    forward_only = True

    def __init__(self, archive: ZipFile, name: str, stack: ExitStack) -> None:
        self._stream = stack.enter_context(archive.open(name))
        shape, self.by_columns, self.dtype = read_header(self._stream)
        self.shape = shape[::-1] if self.by_columns else shape
        entry = archive.getinfo(name)
        self.compression = entry.compress_type
        size = math.prod(shape) * self.dtype.itemsize
        if not self.dtype.hasobject and self._stream.tell() + size > entry.file_size:
            raise FileError(f"{name} is shorter than its header claims. Write the file again.")

    def whole(self) -> np.ndarray:
        return self[tuple(map(slice, self.shape))]

    def __getitem__(self, box: Box) -> np.ndarray:
        shape = [len(range(length)[span]) for length, span in zip(self.shape, box, strict=True)]
        values = np.empty(shape, self.dtype)
        raw = values.reshape(-1).view(np.uint8)
        # zipfile makes copies of all that one call reads.
        for start in range(0, len(raw), _PIECE_BYTES):
            piece = raw[start : start + _PIECE_BYTES]
            piece[:] = np.frombuffer(self._stream.read(len(piece)), np.uint8).reshape(piece.shape)
        return values


def open_file(file: InputFile, request: Request) -> FormatReader:
    files = request.files
    with _members(file) as members:
        if {"format", "shape", "data"} <= members.keys():
            if files.key is not None:
                raise FileError("It holds one sparse matrix. Leave out ", Option("key"), ".")
            return _sparse_reader(file, members)
        name = chosen_array(request, {name: member.shape for name, member in members.items()})
        member, opener = members[name], partial(open_node, partial(_members, file), name)
        require_flattenable(member.shape, member.by_columns)
        reader = ChunkedReader(opener, member, files.sample_axes)
        return name_array(flip(reader) if member.by_columns else reader, name, bool(files.key))


@contextmanager
def _members(file: InputFile) -> Iterator[dict[str, _Member]]:
    with file.open() as stream, ZipFile(stream) as archive, ExitStack() as stack:
        names = (name for name in archive.namelist() if name.endswith(".npy"))
        yield {name.removesuffix(".npy"): _Member(archive, name, stack) for name in names}


def _sparse_reader(file: InputFile, members: dict[str, _Member]) -> FormatReader:
    from xpca._sources.files.arrays.csr import AS_CSR, compressed_reader

    kind, shape = members["format"].whole().astype(str).item(), members["shape"].whole().tolist()
    if kind in ("csr", "csc"):
        return compressed_reader(partial(_members, file), members, shape, kind)
    # The entries of COO, BSR and DIA are in no order of rows.
    data = members["data"]
    layout = sparse_layout(shape, data.dtype, math.prod(data.shape), DECODE_SECONDS)
    peak_bytes = 4 * shape[0] * layout.row_bytes
    return WholeReader(layout, partial(_load_sparse, file, layout.dtype), peak_bytes, AS_CSR)


def _load_sparse(file: InputFile, dtype: str) -> Block:
    from scipy import sparse

    with file.open() as stream:
        matrix = sparse.load_npz(stream)
    if matrix.format == "bsr":
        matrix.check_format()  # The others are checked as they are built.
    return Block(sparse.csr_array(matrix.astype(dtype, copy=False)))
