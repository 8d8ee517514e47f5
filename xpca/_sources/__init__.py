"""Turn each kind of input into blocks, and run functions over them."""

import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from xpca._backend import CPU, Backend, backend_of, is_sparse
from xpca._backend.budget import Budget, parse_size
from xpca._sources.base import Block, Layout, NoRowsError, Reader, Resources, Source, Storage, Work
from xpca._sources.device.placement import backend_for
from xpca._sources.local import LocalSource
from xpca._sources.memory.arrays import ArrayReader
from xpca._sources.memory.frames import frame_reader
from xpca._sources.memory.memmap import MemmapReader, memory_map
from xpca._sources.memory.tensors import host_view
from xpca._sources.weights import WeightedReader, checked_weights

__all__ = [
    "Block",
    "Layout",
    "NoRowsError",
    "Reader",
    "Resources",
    "Source",
    "Storage",
    "Work",
    "open_source",
]


def open_source(
    data: Any,
    *,
    weights: Any = None,
    device: str | None = None,
    memory: int | str | None = None,
    progress: bool | str = False,
    names: tuple[str, ...] | None = None,
    array_name: str | None = None,
    width: int | None = None,
    choose_backend: Callable[[Layout], Backend] | None = None,
) -> Source:
    """A source for any supported input. A ready `Reader` is taken too.

    `names` are the columns to take from tables in files. `choose_backend` decides what
    `device="auto"` means for data that this process reads.
    """
    if isinstance(data, Source):
        return data
    limit = None if memory is None else parse_size(memory)
    if "dask" in sys.modules and sys.modules["dask"].is_dask_collection(data):
        from xpca._sources.dask.parts import collection_parts
        from xpca._sources.dask.source import DaskSource

        return DaskSource(collection_parts(data, weights), device, limit, progress)
    view = None if isinstance(data, np.ndarray) else host_view(data)
    home = None if view is None else backend_of(data)
    reader = open_reader(data if view is None else view, names)
    reader.adapt(Budget(CPU, limit))
    if weights is not None:
        reader = WeightedReader(reader, checked_weights(weights))
    if device == "auto" and choose_backend is not None:
        backend = choose_backend(reader.layout)
    else:
        backend = backend_for(reader.layout, device, width)
    return LocalSource(reader, Resources(backend, Budget(backend, limit), progress), home=home)


def open_reader(data: Any, names: tuple[str, ...] | None = None) -> Reader:
    if isinstance(data, Reader):
        return data
    if is_sparse(data):
        from xpca._sources.memory.sparse import SparseReader

        return SparseReader(data)
    if hasattr(data, "__dlpack__"):
        return (ArrayReader if memory_map(data) is None else MemmapReader)(data)
    return frame_reader(data) or _stored_reader(data, names) or ArrayReader(data)


def _stored_reader(data: Any, names: tuple[str, ...] | None) -> Reader | None:
    from xpca._sources.files import Files, open_files, stored_reader

    first = data[0] if isinstance(data, list | tuple) and data else data
    if isinstance(first, str | os.PathLike):
        data = Files(data)
    return open_files(data, names) if isinstance(data, Files) else stored_reader(data)
