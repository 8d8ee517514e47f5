"""Choose the source and the reader for each kind of input."""

from __future__ import annotations

import os
import sys
from typing import Any

import numpy as np

from xpca._backend import CPU
from xpca._backend.budget import Budget, parse_size
from xpca._errors import InputError, Option
from xpca._sources.base import Reader, Resources, Source
from xpca._sources.batches import BatchReader, is_batches
from xpca._sources.checks import is_a, require_matrix
from xpca._sources.device.placement import Device, backend_for
from xpca._sources.labelled import unwrapped
from xpca._sources.lazy import LazyReader
from xpca._sources.local import LocalSource
from xpca._sources.memory.opening import known_reader, memory_reader
from xpca._sources.memory.tensors import host_view
from xpca._sources.weights import WeightedReader, checked_weights
from xpca._types import Array


def open_source(
    data: Any,
    *,
    weights: Array | None = None,
    device: Device = None,
    memory: int | str | None = None,
    progress: bool | str = False,
    names: tuple[str, ...] | None = None,
    array_name: str | None = None,
) -> Source:
    """A source for any supported input. A ready `Reader` is taken too.

    `names` and `array_name` are the columns and the array that a model was fitted on.
    """
    if isinstance(data, Source):
        return data
    limit = None if memory is None else parse_size(memory)
    sample_axes = key = None
    if is_a(data, "xpca._sources.files", "Files") and data.data is not None:
        data, sample_axes, key = data.data, data.sample_axes, data.key
    data, labels = unwrapped(data, sample_axes, key, array_name)
    if "dask" in sys.modules and sys.modules["dask"].is_dask_collection(data):
        from xpca._sources.dask.parts import collection_parts
        from xpca._sources.dask.source import DaskSource

        parts = collection_parts(data, weights, sample_axes)
        parts.layout = parts.layout._replace(**labels)
        return DaskSource(parts, device, limit, progress)
    if labels:  # The array has been chosen.
        key = array_name = None
    reader = open_reader(data, sample_axes, key, names, array_name, limit)
    reader.adapt(Budget(CPU, limit))
    reader.layout = reader.layout._replace(**labels)
    if weights is not None:
        _refuse_shuffling(data)
        reader = WeightedReader(reader, checked_weights(weights))
    backend = backend_for(reader.layout, device)
    return LocalSource(reader, Resources(backend, Budget(backend, limit), progress))


def _refuse_shuffling(data: object) -> None:
    samplers = "RandomSampler", "SubsetRandomSampler", "WeightedRandomSampler"
    if is_a(getattr(data, "sampler", None), "torch.utils.data", *samplers):
        raise InputError(
            Option("sample_weight"),
            " goes by the order of the rows, and this DataLoader shuffles them. Turn that off.",
        )


def open_reader(
    data: Any,
    sample_axes: int | None = None,
    key: str | None = None,
    names: tuple[str, ...] | None = None,
    array_name: str | None = None,
    memory: int | None = None,
) -> Reader:
    """A reader for any input that this process reads itself. The cheapest tests come first."""
    if isinstance(data, Reader):
        return data
    if sample_axes is not None and _reshaping_copies(data, sample_axes):
        return LazyReader(data, sample_axes)
    if reader := known_reader(data, sample_axes, key or array_name):
        if names and not key and (column := reader.layout.array_name):
            raise InputError(
                f"The table has vectors in {column!r}, but the model was fitted on named columns. "
                f"Pass just those columns, or X[{column!r}] if you mean the vectors."
            )
        return reader
    from xpca._sources.files import Files, open_files, stored_reader

    first = data[0] if isinstance(data, list | tuple) and data else data
    if isinstance(first, str | os.PathLike | Files):
        files = data if isinstance(data, Files) else Files(data)
        return open_files(files, names, array_name=array_name, memory=memory)
    if stored := stored_reader(data, sample_axes, key, array_name):
        return stored
    if hasattr(data, "shape") and hasattr(data, "__getitem__"):
        return LazyReader(data, sample_axes)
    if is_batches(data):
        return BatchReader(data, sample_axes, key, array_name)
    return memory_reader(data, sample_axes)


def _reshaping_copies(data: Any, sample_axes: int) -> bool:
    """Whether `data` is a host array whose axes can't be merged in place, like `X[:, 1:]`."""
    array = data if isinstance(data, np.ndarray) else host_view(data)
    if not isinstance(array, np.ndarray):
        return False
    shape = require_matrix(array.shape, sample_axes)
    try:
        np.asarray(array).reshape(shape, copy=False)
    except ValueError:
        return True
    return False
