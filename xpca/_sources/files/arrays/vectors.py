"""The formats of nearest-neighbour benchmarks: TEXMEX's .fvecs, and big-ann-benchmarks' .fbin."""

import numpy as np

from xpca._sources.files.arrays.raw import RawReader
from xpca._sources.files.base import COPY_SECONDS, FormatReader, dense_layout
from xpca._sources.files.errors import FileError
from xpca._sources.files.formats import ending_of
from xpca._sources.files.input_file import InputFile
from xpca._sources.files.request import Request

_VECS = {"fvecs": "<f4", "ivecs": "<i4", "bvecs": "u1"}
_BIN = {"fbin": "<f4", "f16bin": "<f2", "u8bin": "u1", "i8bin": "i1"}
_COUNT = np.dtype("<u4")


def open_file(file: InputFile, request: Request) -> FormatReader:
    name = request.files.format or ending_of(file.path)
    with file.open() as stream:
        counts = np.frombuffer(stream.read(2 * _COUNT.itemsize).ljust(8), _COUNT).tolist()
    if name in _VECS:
        return _FramedVectors(file, counts[0], np.dtype(_VECS[name]))
    reader = RawReader(file, 2 * _COUNT.itemsize, counts, np.dtype(_BIN[name]))
    if file.size > reader.offset + counts[0] * counts[1] * reader.dtype.itemsize:
        raise FileError(f"It is too long for its header's {counts[0]:,} × {counts[1]:,} values.")
    return reader


class _FramedVectors(RawReader):
    """Each vector comes after its length."""

    def __init__(self, file: InputFile, width: int, dtype: np.dtype) -> None:
        record = _COUNT.itemsize + width * dtype.itemsize
        n_rows, rest = divmod(file.size, record)
        if rest:
            raise FileError(
                f"The file is truncated or damaged: it is no whole number of vectors of {width:,} "
                "values. Write or copy it again."
            )
        super().__init__(file, 0, (n_rows, record), np.dtype(np.uint8))
        self.layout, self._values_type = dense_layout((n_rows, width), dtype, COPY_SECONDS), dtype

    def decoded(self, rows: np.ndarray) -> np.ndarray:
        if np.any(rows[:, : _COUNT.itemsize].view(_COUNT) != self.layout.n_columns):
            raise FileError("Its vectors differ in length, or it is damaged. Write it again.")
        return rows[:, _COUNT.itemsize :].view(self._values_type)

    def flipped(self) -> None:
        return None
