"""Choose the reader for an input that is wholly in memory."""

from __future__ import annotations

import array_api_compat as compat
import numpy as np

from xpca._backend import backend_of, is_sparse
from xpca._sources.checks import require_matrix
from xpca._sources.device.sharded import ShardedReader, is_sharded
from xpca._sources.memory.arrays import ArrayReader, as_array
from xpca._sources.memory.frames import frame_reader
from xpca._sources.memory.memmap import MemmapReader, memory_map
from xpca._sources.memory.tensors import host_view
from xpca._sources.memory.vectors import vector_reader
from xpca._sources.sliced import SlicedReader
from xpca._types import Array


def memory_reader(
    data: object, sample_axes: int | None = None, array_name: str | None = None
) -> SlicedReader:
    """A reader for an array, a sparse matrix, a table or nested lists.

    An N-D array is copied if its axes can't be merged in place.
    """
    return known_reader(data, sample_axes, array_name) or _array_reader(data, sample_axes)


def known_reader(
    data: Array, sample_axes: int | None, array_name: str | None
) -> SlicedReader | None:
    """As `memory_reader`, but only for the classes of array and table libraries."""
    if isinstance(data, np.ndarray) and not data.dtype.hasobject:
        return _array_reader(data, sample_axes)
    if (view := host_view(data)) is not None:
        viewer = memory_reader(view, sample_axes)
        viewer.result_home = home = backend_of(data)
        if home.float64_backend is not home:
            viewer.layout = viewer.layout._replace(dtype="float32")
        return viewer
    if compat.is_pydata_sparse_array(data):
        data = data.reshape(require_matrix(data.shape, sample_axes)).to_scipy_sparse()
    elif is_sparse(data) and sample_axes is not None:
        data = data.reshape(require_matrix(data.shape, sample_axes))
    if is_sparse(data):
        from xpca._sources.memory.sparse import SparseReader

        return SparseReader(data)
    if reader := vector_reader(data, array_name) or frame_reader(data):
        require_matrix((1, reader.layout.n_columns), sample_axes)
        return reader
    return _array_reader(data, sample_axes) if compat.is_array_api_obj(data) else None


def _array_reader(data: object, sample_axes: int | None) -> SlicedReader:
    array = as_array(data)
    if sample_axes is not None:
        array = backend_of(array).xp.reshape(array, require_matrix(array.shape, sample_axes))
    if is_sharded(array):
        return ShardedReader(array)
    return (ArrayReader if memory_map(array) is None else MemmapReader)(array)
