"""Archives from `scipy.sparse.save_npz` and `numpy.savez`."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from zipfile import ZipFile

import numpy as np

from xpca._sources.base import Block
from xpca._sources.files.base import (
    DECODE_SECONDS,
    FileError,
    FormatReader,
    chosen_key,
    sparse_layout,
)
from xpca._sources.files.chunked import ChunkedReader
from xpca._sources.files.npy import read_header
from xpca._sources.files.whole import FlippedReader, WholeReader

_PIECE_BYTES = 1 << 18


def open_matrix(path: str, key: str | None) -> FormatReader:
    with _members(path) as members:
        if {"format", "shape", "data"} <= members.keys():
            if key is not None:
                raise FileError("It holds one sparse matrix, so --key doesn't apply.")
            return _sparse_reader(path, members)
        name = chosen_key(key, {name: member.shape for name, member in members.items()})
        reader = ChunkedReader(partial(_member, path, name), members[name])
        return FlippedReader(reader) if members[name].by_columns else reader


def _sparse_reader(path: str, members: dict[str, Any]) -> FormatReader:
    from xpca._sources.files.csr import compressed_reader

    kind, shape = members["format"].whole().astype(str).item(), members["shape"].whole().tolist()
    if kind in ("csr", "csc"):
        return compressed_reader(partial(_members, path), members, shape, kind)
    return _OtherSparseReader(path, shape, members["data"])


class _Member:
    """An array in the archive, whose rows are read from first to last."""

    chunks = None
    forward_only = True

    def __init__(self, archive: ZipFile, name: str, stack: ExitStack) -> None:
        self._file = stack.enter_context(archive.open(name))
        shape, self.by_columns, self.dtype = read_header(self._file)
        self.shape = shape[::-1] if self.by_columns else shape
        entry = archive.getinfo(name)
        self.compression = entry.compress_type
        size = math.prod(shape) * self.dtype.itemsize
        if not self.dtype.hasobject and self._file.tell() + size > entry.file_size:
            raise FileError(f"{name} is shorter than its header claims. Write the file again.")

    def whole(self) -> np.ndarray:
        return self._read(self.shape)

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self._read((len(range(*rows.indices(self.shape[0]))), *self.shape[1:]))

    def _read(self, shape: tuple[int, ...]) -> np.ndarray:
        values = np.empty(shape, self.dtype)
        raw = values.reshape(-1).view(np.uint8)
        # zipfile makes copies of all that one call reads.
        for start in range(0, len(raw), _PIECE_BYTES):
            piece = raw[start : start + _PIECE_BYTES]
            piece[:] = np.frombuffer(self._file.read(len(piece)), np.uint8).reshape(piece.shape)
        return values


@contextmanager
def _members(path: str) -> Iterator[dict[str, _Member]]:
    with ZipFile(path) as archive, ExitStack() as stack:
        names = (name for name in archive.namelist() if name.endswith(".npy"))
        yield {name.removesuffix(".npy"): _Member(archive, name, stack) for name in names}


@contextmanager
def _member(path: str, name: str) -> Iterator[_Member]:
    with _members(path) as members:
        yield members[name]


class _OtherSparseReader(WholeReader):
    """COO, BSR and DIA, whose entries are in no order of rows."""

    def __init__(self, path: str, shape: list[int], data: _Member) -> None:
        from xpca._sources.files.csr import AS_CSR

        self.path, self.whole_only = path, AS_CSR
        self.layout = sparse_layout(shape, data.dtype, math.prod(data.shape), DECODE_SECONDS)

    @property
    def loading_bytes(self) -> float:
        return 4 * self.whole_bytes

    def load(self) -> Block:
        from scipy import sparse

        matrix = sparse.load_npz(self.path)
        if matrix.format == "bsr":
            matrix.check_format()  # The others are checked as they are built.
        return Block(sparse.csr_array(matrix.astype(self.layout.dtype, copy=False)))
