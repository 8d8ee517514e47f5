"""Whether writing an output would change the input."""

import os
from contextlib import suppress
from typing import Any

import array_api_compat as compat
import numpy as np

from xpca._output.atomic import protect_inputs
from xpca._sources.memory.memmap import memory_map


def files_behind(reader: Any) -> list[str]:
    """The files that `reader` reads. Other datasets of an open HDF5 file may be written."""
    held = getattr(reader, "array", None)
    return [*getattr(reader, "paths", ()), *([] if _is_hdf5(held) else _file_of(held))]


def require_apart(out: Any, reader: Any) -> None:
    """Refuse an array `out` that holds some of what `reader` reads."""
    if _overlap(out, getattr(reader, "array", None)):
        raise ValueError("out shares memory with the input. Pass another array.")
    protect_inputs(_file_of(out), files_behind(reader))


def _overlap(out: Any, held: Any) -> bool:
    if _is_hdf5(out) and _is_hdf5(held):
        return bool(out.id == held.id)
    left, right = _host_view(out), _host_view(held)
    if left is not None and right is not None:
        return np.shares_memory(left, right)
    if compat.is_torch_array(out) and compat.is_torch_array(held):
        return bool(out.data_ptr() == held.data_ptr())
    return out is held


def _host_view(array: Any) -> np.ndarray | None:
    if isinstance(array, np.ndarray):
        return array
    # Arrays on a device, and types that NumPy lacks, have no such view.
    with suppress(AttributeError, BufferError, RuntimeError):
        return np.from_dlpack(array)
    return None


def _is_hdf5(array: Any) -> bool:
    return hasattr(array, "read_direct")


def _file_of(array: Any) -> list[str]:
    """The local file or Zarr folder that holds `array`, if any."""
    if _is_hdf5(array):
        return [array.file.filename]
    if (root := getattr(getattr(array, "store", None), "root", None)) is not None:
        return [os.path.join(root, array.path)]
    mapped = memory_map(array)
    return [] if mapped is None or mapped.filename is None else [mapped.filename]
