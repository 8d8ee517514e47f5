"""Cut Dask collections and lists of files into parts: runs of whole rows, one for each task."""

from __future__ import annotations

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from importlib.util import find_spec
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import array_api_compat as compat
import dask
import dask.array as da
import numpy as np
from dask.task_spec import TaskRef
from dask.typing import Key
from dask.utils import parse_bytes

from xpca._backend import is_sparse
from xpca._errors import InputError, Message, Option
from xpca._sources.base import FETCH_BYTES_PER_SECOND, Layout, Reader
from xpca._sources.checks import integer_bytes, matrix_shape, require_matrix, result_type
from xpca._sources.dask.graph import call, current_client
from xpca._sources.dask.worker import Part, chunk_part
from xpca._sources.memory.frames import frame_reader
from xpca._sources.weights import checked_weights
from xpca._types import Array, Float

if TYPE_CHECKING:
    from distributed import Client

# Counting the entries of sparse chunks would take a pass. The planner assumes this share.
_USUAL_DENSITY = 0.05
# A row of chunks is joined in one task, unless it is this many times Dask's usual chunk size.
_MOST_CHUNKS_JOINED = 4


class Parts(ABC):
    layout: Layout
    sizes: tuple[float, ...]
    """The rows in each part, or NaN."""
    client: Client | None = None
    """The client to run on, if not Dask's current scheduler."""
    collections: Sequence[Any] = ()
    """The Dask collections whose chunks the parts are made of."""

    @abstractmethod
    def inputs(self) -> list[Any]:
        """For each part, its `Part` or a task that gives it."""

    @cached_property
    def optimized_graphs(self) -> list[Mapping[Key, Any]]:
        """The graphs of `collections`, as `compute` would run them."""
        return [
            each.__dask_optimize__(each.__dask_graph__(), each.__dask_keys__())
            if isinstance(each, da.Array)
            else each.__dask_graph__()
            for each in self.collections
        ]

    def no_rows(self, width: int, dtype: Float) -> Array:
        """An empty array of the library that results for these parts are in."""
        return np.empty((0, width), dtype)

    def transposed(self) -> Parts | None:
        return None

    def all_weights(self) -> np.ndarray | None:
        return None


def collection_parts(collection: Any, weights: Array | None, sample_axes: int | None) -> Parts:
    if isinstance(collection, da.Array):
        require_matrix(collection.shape, sample_axes)
        if collection.ndim > 2:
            collection = collection.reshape(matrix_shape(collection.shape, sample_axes))
        return _ArrayChunks(collection, weights)
    frames = sys.modules.get("dask.dataframe")
    if frames and isinstance(collection, frames.DataFrame):
        return _Partitions(collection, weights)
    raise ValueError(
        f"Expected a 2D Dask array or a Dask data frame, got a {type(collection).__name__}. "
        "Convert it first, with to_frame, dask.array.from_delayed or xarray's .data."
    )


class Shards(Parts):
    def __init__(self, shards: Sequence[Reader], client: Client) -> None:
        self._shards, self.client = shards, client
        layouts = [shard.layout for shard in shards]
        self.sizes = tuple(math.nan if each.n_rows is None else each.n_rows for each in layouts)
        dtype = max(each.dtype for each in layouts)
        sizes = [each.integer_bytes for each in layouts]
        self.layout = layouts[0]._replace(
            n_rows=_total(self.sizes), dtype=dtype, integer_bytes=max(sizes) if all(sizes) else 0
        )

    def inputs(self) -> list[Any]:
        return [Part(shard) for shard in self._shards]


class _Chunks(Parts):
    def __init__(
        self, collection: Any, keys: Sequence[Any], sizes: tuple[float, ...], weights: Array
    ) -> None:
        """`keys` holds each part's chunks, from left to right."""
        self.collections, self._keys, self.sizes = [collection], keys, sizes
        self._weights = weights
        self._part_weights = [None] * len(sizes) if weights is None else self._split(weights)

    def inputs(self) -> list[Any]:
        starts = accumulate(self.sizes, initial=0)
        return [
            call(partial(chunk_part, self.layout, index, start, size), weights, *map(TaskRef, keys))
            for index, (start, size, keys, weights) in enumerate(
                zip(starts, self.sizes, self._keys, self._part_weights, strict=False)
            )
        ]

    def all_weights(self) -> np.ndarray | None:
        return None if self._weights is None else checked_weights(self._weights)

    def _split(self, weights: Array) -> list[Any]:
        """Each part's weights, or a reference to them."""
        lazy = dask.is_dask_collection(weights)
        if lazy:
            weights = _lazy_vector(weights)
            unknown = _total(self.sizes) is None and math.isnan(weights.size)
            if unknown and weights.npartitions == len(self.sizes):
                # They probably come from the same table. Each task checks that the lengths agree.
                return self._add_chunks(weights)
            weights = weights.copy().compute_chunk_sizes() if math.isnan(weights.size) else weights
        else:
            weights = checked_weights(weights)
        if _total(self.sizes) is None:
            self.sizes = _measured(self.collections[0], axis=0)
        if len(weights) != sum(self.sizes):
            raise InputError(
                Option("sample_weight"),
                f" has {len(weights)} entries, but the chunks have {sum(self.sizes)} "
                "rows. Pass one weight for each row.",
            )
        if lazy:
            return self._add_chunks(weights.rechunk((self.sizes,)))
        return np.split(weights, np.cumsum(self.sizes)[:-1])

    def _add_chunks(self, vector: Array) -> list[Any]:
        self.collections = [*self.collections, vector]
        return list(map(TaskRef, vector.__dask_keys__()))


class _ArrayChunks(_Chunks):
    def __init__(self, array: da.Array, weights: Any) -> None:
        dtype, self._array = result_type(array.dtype), array
        meta = da.utils.meta_from_array(array)
        sparse = is_sparse(meta) or compat.is_pydata_sparse_array(meta)
        self._dense_meta = meta.data if sparse else meta
        array = array if sparse else _in_joinable_rows(array)
        if compat.is_cupy_array(self._dense_meta):
            _require_cupy_transport()
        super().__init__(array, array.__dask_keys__(), array.chunks[0], weights)
        n_columns = _total(array.chunks[1]) or sum(_measured(array, axis=1))
        row_bytes = n_columns * array.dtype.itemsize * (2 * _USUAL_DENSITY if sparse else 1)
        self.layout = Layout(
            _total(self.sizes),
            n_columns,
            dtype,
            row_bytes,
            density=_USUAL_DENSITY if sparse else None,
            integer_bytes=integer_bytes(array.dtype),
            read_seconds=row_bytes / FETCH_BYTES_PER_SECOND,
        )

    def no_rows(self, width: int, dtype: Float) -> Array:
        if not compat.is_cupy_array(self._dense_meta):
            return super().no_rows(width, dtype)
        return np.empty_like(self._dense_meta, dtype, shape=(0, width))

    def transposed(self) -> Parts | None:
        return self._transposed

    @cached_property
    def _transposed(self) -> Parts | None:
        array = self._array
        if math.isnan(array.size):
            return None
        (height, width), (n_rows, n_columns) = array.chunksize, array.shape
        # A task for whole columns must not be much larger than one for whole rows.
        largest = max(height * n_columns, _joinable_bytes() / array.dtype.itemsize)
        return _ArrayChunks(array.T, None) if width * n_rows <= largest else None


class _Partitions(_Chunks):
    def __init__(self, frame: Any, weights: Any) -> None:
        from dask.dataframe.utils import make_meta, meta_nonempty

        example = frame_reader(meta_nonempty(make_meta(frame)))
        if example is None:
            raise ValueError("Only data frames of pandas partitions are read. Use to_dask_array().")
        frame = frame.optimize()
        keys = [[key] for key in frame.__dask_keys__()]
        super().__init__(frame, keys, (math.nan,) * len(keys), weights)
        seconds = example.layout.row_bytes / FETCH_BYTES_PER_SECOND
        self.layout = example.layout._replace(n_rows=_total(self.sizes), read_seconds=seconds)


def _total(sizes: Sequence[float]) -> int | None:
    return None if math.isnan(sum(sizes)) else int(sum(sizes))


def _measured(collection: Any, axis: int) -> tuple[int, ...]:
    """The sizes of the chunks along `axis`. This computes the first column or row of them."""
    chunks = collection.to_delayed()
    if isinstance(collection, da.Array):
        chunks = chunks[0] if axis else chunks[:, 0]
    return dask.compute(*(chunk.shape[axis] for chunk in chunks))


def _require_cupy_transport() -> None:
    """Dask retries for ever if it can't send a CuPy array to another process."""
    client = current_client()
    if client is None or client.scheduler.address.startswith("inproc:"):
        return
    if not (_has_cupy_transport() and all(client.run(_has_cupy_transport).values())):
        raise ImportError(
            Message(
                "Dask needs Numba or RMM to send CuPy chunks between processes. Run `pip install "
                "numba-cuda` for the client and each worker, or keep the chunks in NumPy and pass ",
                Option("device", "cuda"),
                ".",
            )
        )


def _has_cupy_transport() -> bool:
    return any(map(find_spec, ("numba", "rmm")))


def _joinable_bytes() -> int:
    return _MOST_CHUNKS_JOINED * parse_bytes(dask.config.get("array.chunk-size"))


def _in_joinable_rows(array: da.Array) -> da.Array:
    row_of_chunks = array.chunksize[0] * array.shape[1] * array.dtype.itemsize
    if array.numblocks[1] > 1 and row_of_chunks > _joinable_bytes():
        return array.rechunk(("auto", -1), method="tasks")
    return array


def _lazy_vector(weights: Any) -> da.Array:
    vector = weights.to_dask_array() if hasattr(weights, "to_dask_array") else weights
    if not isinstance(vector, da.Array) or vector.ndim != 1:
        raise InputError(
            "A lazy ", Option("sample_weight"), " must be a one-dimensional Dask array or a series."
        )
    return vector
