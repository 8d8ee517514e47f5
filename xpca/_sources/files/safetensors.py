"""safetensors files."""

import json

import numpy as np

from xpca._sources.files.base import FileError, chosen_key, optional_library
from xpca._sources.files.raw import RawReader

_TYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    **{f"F{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
    **{f"{kind}{bits}": f"<{kind.lower()}{bits // 8}" for kind in "IU" for bits in (8, 16, 32, 64)},
}
_LENGTH_BYTES = 8


def open_matrix(path: str, key: str | None) -> RawReader:
    optional_library("ml_dtypes", "safetensors")  # Teaches NumPy the names of its types.
    # The library checks the header against the file, but reads only through a memory map.
    with optional_library("safetensors", "safetensors").safe_open(path, "numpy") as tensors:
        names = tensors.keys()
    with open(path, "rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(_LENGTH_BYTES), "little")))
        values_start = file.tell()
    tensor = header[chosen_key(key, {name: header[name]["shape"] for name in names})]
    if tensor["dtype"] not in _TYPES:
        raise FileError(f"Values of type {tensor['dtype']} can't be read. Save them as F32.")
    offset = values_start + tensor["data_offsets"][0]
    return RawReader(path, offset, tensor["shape"], np.dtype(_TYPES[tensor["dtype"]]))
