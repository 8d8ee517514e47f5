"""NumPy's .npy files."""

from typing import IO

import numpy as np

from xpca._sources.files.raw import RawReader


def open_matrix(path: str, key: str | None) -> RawReader:
    with open(path, "rb") as file:
        shape, by_columns, dtype = read_header(file)
        return RawReader(path, file.tell(), shape, dtype, by_columns)


def read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, whether it is stored by columns, and the type. Leaves `file` at the values."""
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)
