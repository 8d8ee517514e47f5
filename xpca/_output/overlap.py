"""Whether writing an output would change the input."""

import os
from contextlib import suppress

import array_api_compat as compat
import numpy as np

from xpca._errors import InputError, Option
from xpca._output.atomic import protect_inputs
from xpca._sources import Source
from xpca._sources.memory.memmap import memory_map
from xpca._sources.urls import is_url
from xpca._types import Array


def input_files(source: Source) -> list[str]:
    """The absolute paths and the URLs that `source` reads."""
    paths = [*source.storage.paths, *_file_of(source.storage.array)]
    return [path if is_url(path) else os.path.abspath(path) for path in paths]


def require_apart(out: Array, source: Source) -> None:
    """Refuse an array `out` that holds some of what `source` reads."""
    array = source.storage.array
    if _overlap(out, array):
        raise InputError(Option("out"), " shares memory with the input. Pass another array.")
    if not _is_hdf5(array):  # Other datasets of an open HDF5 file may be written.
        protect_inputs(_file_of(out), input_files(source))


def _overlap(out: Array, array: Array) -> bool:
    if _is_hdf5(out) and _is_hdf5(array):
        return bool(out.id == array.id)
    left, right = _host_view(out), _host_view(array)
    if left is not None and right is not None:
        return np.shares_memory(left, right)
    if compat.is_torch_array(out) and compat.is_torch_array(array):
        return bool(out.data_ptr() == array.data_ptr())
    return out is array


def _host_view(array: Array) -> np.ndarray | None:
    if isinstance(array, np.ndarray):
        return array
    # Arrays on a device, and types that NumPy lacks, have no such view.
    with suppress(AttributeError, BufferError, RuntimeError):
        return np.from_dlpack(array)
    return None


def _is_hdf5(array: Array) -> bool:
    return hasattr(array, "read_direct")


def _file_of(array: Array) -> list[str]:
    """The local file or Zarr folder that holds `array`, if any."""
    if _is_hdf5(array):
        return [array.file.filename]
    if (root := getattr(getattr(array, "store", None), "root", None)) is not None:
        return [os.path.join(root, array.path)]
    mapped = memory_map(array)
    return [] if mapped is None or mapped.filename is None else [mapped.filename]
