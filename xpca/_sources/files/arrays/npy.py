"""NumPy's .npy files."""

from typing import IO

import numpy as np

from xpca._sources.files.arrays.raw import RawReader
from xpca._sources.files.base import checked_shape
from xpca._sources.files.errors import FileError
from xpca._sources.files.input_file import InputFile
from xpca._sources.files.request import Request


def open_file(file: InputFile, request: Request) -> RawReader:
    with file.open() as stream:
        shape, by_columns, dtype = read_header(stream)
        matrix = checked_shape(shape, request.files.sample_axes)
        require_flattenable(shape, by_columns)
        return RawReader(file, stream.tell(), matrix, dtype, by_columns)


def read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, whether it is stored by columns, and the type. Leaves `stream` at the values."""
    if np.lib.format.read_magic(stream) == (1, 0):
        return np.lib.format.read_array_header_1_0(stream)
    return np.lib.format.read_array_header_2_0(stream)


def require_flattenable(shape: tuple[int, ...], by_columns: bool) -> None:
    if by_columns and len(shape) > 2:
        raise FileError(
            f"Its {len(shape)} axes are stored in Fortran's order, so its rows can't be read in "
            "parts. Save numpy.ascontiguousarray of it."
        )
