"""safetensors files. Their library reads only whole files or memory maps, so it isn't used."""

import json
import math

import numpy as np

from xpca._sources.files.arrays.raw import RawReader
from xpca._sources.files.base import FormatReader, checked_shape
from xpca._sources.files.errors import FileError, optional_library
from xpca._sources.files.input_file import InputFile
from xpca._sources.files.names import chosen_array, name_array
from xpca._sources.files.request import Request

_NUMPY_TYPES = {
    "BOOL": "bool",
    **{f"F{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
    **{f"{kind}{bits}": f"<{kind.lower()}{bits // 8}" for kind in "IU" for bits in (8, 16, 32, 64)},
}
_OTHER_TYPES = {"BF16": "bfloat16", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2"}
_LENGTH_BYTES = 8
_LONGEST_HEADER = 100_000_000  # The format's own limit.


def open_file(file: InputFile, request: Request) -> FormatReader:
    with file.open() as stream:
        length = int.from_bytes(stream.read(_LENGTH_BYTES), "little")
        header = json.loads(stream.read(length if length <= _LONGEST_HEADER else 0))
    header.pop("__metadata__", None)
    name = chosen_array(request, {name: tensor["shape"] for name, tensor in header.items()})
    shape, kind, (start, stop) = (header[name][key] for key in ("shape", "dtype", "data_offsets"))
    if kind in _OTHER_TYPES:
        dtype = np.dtype(getattr(optional_library("ml_dtypes", "safetensors"), _OTHER_TYPES[kind]))
    elif kind in _NUMPY_TYPES:
        dtype = np.dtype(_NUMPY_TYPES[kind])
    else:
        raise FileError(f"Values of type {kind} can't be read. Save them as F32.")
    matrix = checked_shape(shape, request.files.sample_axes)
    if start < 0 or stop - start != math.prod(matrix) * dtype.itemsize:
        raise FileError(f"Its header is damaged: {name!r} doesn't fit its place. Write it again.")
    reader = RawReader(file, _LENGTH_BYTES + length + start, matrix, dtype)
    return name_array(reader, name, request.files.key is not None)
