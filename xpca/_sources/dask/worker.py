"""What a Dask task does: run one part through a local source, on the task's one thread."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import array_api_compat as compat
import numpy as np
from dask.sizeof import sizeof

from xpca._backend import CPU, is_sparse, to_numpy
from xpca._backend.budget import Budget
from xpca._backend.cpu.threads import BLAS_THREADS
from xpca._backend.sparse import side_by_side
from xpca._errors import InputError, Option
from xpca._sources.base import Block, Layout, NoRowsError, Reader, Resources, Work
from xpca._sources.device.placement import Device, backend_for
from xpca._sources.local import LocalSource
from xpca._sources.memory.opening import memory_reader
from xpca._sources.weights import WeightedReader, checked_weights
from xpca._types import Array


@dataclass(frozen=True, eq=False)
class Job:
    """What all the tasks of a pass share."""

    f: Callable[[Block], Any]
    work: Work
    device: Device
    memory: int | None


@dataclass(frozen=True, eq=False)
class Part:
    """A run of rows, with the index of its first row or else the name of its chunk."""

    reader: Reader | None
    """None if there are no rows."""
    start: int = 0
    place: str = ""

    def placed(self, block: Block) -> Block:
        return block._replace(start=self.start + block.start, place=self.place or block.place)


class Merged(NamedTuple):
    rows: int
    value: Any = None
    devices: frozenset[str] = frozenset()
    """Where its blocks were worked on."""


@sizeof.register(Merged)
def _merged_bytes(merged: Merged) -> int:
    # Dask samples ten fields of a longer tuple, and may miss the one that holds the matrix.
    fields = merged.value if isinstance(merged.value, tuple) else [merged.value]
    return sum(map(sizeof, fields))


def chunk_part(
    layout: Layout, index: int, start: float, size: float, weights: Any, *chunks: Any
) -> Part:
    """The part for a row of chunks. `start` and `size` are NaN where Dask doesn't know them."""
    values, place = _joined(list(chunks)), f"chunk {index}"
    _require_declared(values, layout, size, place)
    weights = None if weights is None else _chunk_weights(weights, values.shape[0], place)
    if not values.shape[0]:
        return Part(None)
    reader: Reader = memory_reader(values)
    reader.result_home = None  # The results' Dask array has NumPy's chunks.
    reader = reader if weights is None else WeightedReader(reader, weights)
    return Part(reader, place=place) if math.isnan(start) else Part(reader, int(start))


def _chunk_weights(weights: Any, n_rows: int, place: str) -> np.ndarray:
    if len(weights) != n_rows:
        raise InputError(
            Option("sample_weight"),
            f" has {len(weights)} entries for the {n_rows} rows of {place}. "
            "Cut both alike, or pass Dask arrays whose chunk sizes are known.",
        )
    try:
        return checked_weights(weights)
    except ValueError as error:
        raise InputError(f"In {place}: ", error.args[0]) from None


def _joined(chunks: list[Any]) -> Any:
    if compat.is_pydata_sparse_array(chunks[0]):
        chunks = [chunk.to_scipy_sparse() for chunk in chunks]
    if len(chunks) == 1:
        return chunks[0]
    if is_sparse(chunks[0]):
        return side_by_side(chunks)
    # NumPy's own function would drop the masks, and take what lies under them for data.
    masked = any(map(np.ma.isMaskedArray, chunks))
    return (np.ma if masked else np).concatenate(chunks, axis=1)


def _require_declared(values: Any, layout: Layout, size: float, place: str) -> None:
    """Dask doesn't check that chunks have the shape and columns that the collection declares."""
    declared = (values.shape[0] if math.isnan(size) else size, layout.n_columns)
    if values.shape[0] == 0 == declared[0]:
        return
    if tuple(values.shape) != declared:
        raise ValueError(
            f"The Dask collection declares the shape {declared} for {place}, which has the shape "
            f"{tuple(values.shape)}. Correct the chunks= or meta= of the step that makes it."
        )
    if hasattr(values, "columns") and tuple(values.columns) != layout.names:
        raise ValueError(
            f"The columns of {place} are not those that the Dask data frame declares, in that "
            "order. Correct the meta= of the step that makes it."
        )


def outcome(run: Callable[..., Any], *arguments: Any) -> Any:
    """The result or the error. Errors are returned, so that the client raises the first part's."""
    try:
        return run(*arguments)
    except ValueError as error:
        return error


def reduce_part(job: Job, part: Part, merge: Callable[[Any, Any], Any]) -> Merged:
    def counted(block: Block) -> Merged:
        return Merged(block.values.shape[0], job.f(part.placed(block)))

    if part.reader is not None:
        with _local_source(job, part.reader) as source:
            merged = source.reduce(counted, partial(_merge_two, merge), job.work)
            return Merged(merged.rows, _on_host(merged.value), frozenset([source.device]))
    return Merged(0)


def merge_parts(merge: Callable[[Any, Any], Any], *parts: Any) -> Merged | ValueError:
    for part in parts:
        if isinstance(part, ValueError):
            return part
    with BLAS_THREADS.limited(1):
        return reduce(partial(_merge_two, merge), parts)


def _merge_two(merge: Callable[[Any, Any], Any], left: Merged, right: Merged) -> Merged:
    if not (left.rows and right.rows):
        return left if left.rows else right
    value = merge(left.value, right.value)
    return Merged(left.rows + right.rows, value, left.devices | right.devices)


def rows_in(merged: Merged | ValueError) -> int | ValueError:
    return merged.rows if isinstance(merged, Merged) else merged


def map_part(job: Job, part: Part) -> list[tuple[Block, Any]]:
    """Each block with its result. The data stays here: the blocks' values have no columns."""
    finished = []

    def keep(block: Block, result: Any) -> None:
        hollow = block._replace(values=np.empty((block.values.shape[0], 0)))
        finished.append((part.placed(_on_host(hollow)), _on_host(result)))

    if part.reader is not None:
        with _local_source(job, part.reader) as source:
            source.map(lambda block: job.f(part.placed(block)), keep, job.work)
    return finished


def collect_part(job: Job, part: Part, empty: Array) -> Array:
    if part.reader is not None:
        with _local_source(job, part.reader) as source:
            width, dtype = empty.shape[1], empty.dtype.name
            return source.collect(lambda block: job.f(part.placed(block)), width, dtype, job.work)
    return empty


@contextmanager
def _local_source(job: Job, reader: Reader) -> Iterator[LocalSource]:
    reader.adapt(Budget(CPU, job.memory))
    # "cuda" means this process's own GPU.
    backend = backend_for(reader.layout, job.device)
    resources = Resources(backend, Budget(backend, job.memory), threaded=False)
    # A file may turn out to have no rows. That is an error only if all the others do too.
    with suppress(NoRowsError), BLAS_THREADS.limited(1):
        yield LocalSource(reader, resources)


def _on_host(value: Any) -> Any:
    """`value` with its arrays in NumPy: the process that receives it may have no GPU."""
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(_on_host, value))
    on_device = compat.is_array_api_obj(value) and not compat.is_numpy_array(value)
    return to_numpy(value) if on_device else value
