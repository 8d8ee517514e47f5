"""Sources whose parts are tasks of a Dask scheduler: chunks of a collection, or files."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, TypeVar

import dask.array as da
from dask.highlevelgraph import HighLevelGraph

from xpca._backend import CPU
from xpca._backend.budget import Budget
from xpca._sources.base import Block, NoRowsError, Reader, Resources, Source, Work
from xpca._sources.dask.graph import Graph, add_layer, add_merges, call, first, run_in_order
from xpca._sources.dask.parts import Parts, Shards
from xpca._sources.dask.worker import (
    Job,
    Merged,
    collect_part,
    map_part,
    merge_parts,
    outcome,
    reduce_part,
    rows_in,
)
from xpca._sources.device.placement import Device
from xpca._sources.progress import progress_bar
from xpca._types import Array, Float

T = TypeVar("T")

# Each step of a pass that the client follows costs a task and a round trip.
_MOST_STEPS = 64


class DaskSource(Source):
    """The client's side of every pass. It needs only NumPy, whatever the workers use."""

    def __init__(
        self, parts: Parts, device: Device, memory: int | None, progress: bool | str
    ) -> None:
        self.layout = parts.layout
        self.resources = Resources(CPU, Budget(CPU, memory), progress)
        self._parts, self._device, self._memory = parts, device, memory
        self._devices_used: set[str] = set()

    @property
    def device(self) -> str:
        """Each task chooses its own device, so this is known only after a pass."""
        return ", ".join(sorted(self._devices_used)) or "the workers"

    def reduce(self, f: Callable[[Block], T], merge: Callable[[T, T], T], work: Work) -> T:
        graph, leaves = self._graph(partial(outcome, partial(reduce_part, merge=merge)), f, work)
        steps = add_merges(graph, partial(merge_parts, merge), leaves, _MOST_STEPS)
        (root,) = add_merges(graph, partial(merge_parts, merge), steps, 1)
        # Taken in order, these move the bar, and stop the pass at the first part that is refused.
        counts = add_layer(graph, "rows", [call(rows_in, step) for step in steps])
        merged: list[Merged] = []
        with self._bar(work) as advance:

            def receive(result: Any) -> None:
                if isinstance(result := _accepted(result), Merged):
                    merged.append(result)
                else:
                    advance(result)

            upstream, client = self._parts.optimized_graphs, self._parts.client
            run_in_order(graph, upstream, [*counts, root], receive, client, work.result_bytes)
        if not merged[0].rows:
            raise NoRowsError
        self._devices_used |= merged[0].devices
        return merged[0].value

    def map(self, f: Callable[[Block], T], sink: Callable[[Block, T], None], work: Work) -> None:
        graph, leaves = self._graph(partial(outcome, map_part), f, work)
        empty = True
        with self._bar(work) as advance:

            def receive(finished: list[tuple[Block, T]] | ValueError) -> None:
                nonlocal empty
                for block, result in _accepted(finished):
                    empty = False
                    sink(block, result)
                    advance(block.values.shape[0])

            upstream, client = self._parts.optimized_graphs, self._parts.client
            run_in_order(graph, upstream, leaves, receive, client, independent=not upstream)
        if empty:
            raise NoRowsError

    def collect(self, f: Callable[[Block], Array], width: int, dtype: Float, work: Work) -> Array:
        meta = self._parts.no_rows(width, dtype)
        graph, leaves = self._graph(partial(collect_part, empty=meta), f, work)
        # The input's own layers keep its persisted chunks alive, and its annotations.
        name = leaves[0].key[0]
        layers = HighLevelGraph.from_collections(name, graph, self._parts.collections)
        return da.Array(layers, name, (self._parts.sizes, (width,)), meta=meta)

    def transposed(self) -> Source | None:
        if (parts := self._parts.transposed()) is None:
            return None
        return DaskSource(parts, self._device, self._memory, self.resources.progress)

    @property
    def weights(self) -> Array | None:
        return self._parts.all_weights()

    def _graph(
        self, run: Callable[..., Any], f: Callable[[Block], Any], work: Work
    ) -> tuple[Graph, list[Any]]:
        """A graph with a task of `run` for each part, and references to those tasks."""
        graph: Graph = {}
        # One node, so that the arrays in `f` travel once to each worker.
        job = Job(f, work._replace(held_bytes=0), self._device, self._memory)
        (shared,) = add_layer(graph, "job", [call(first, job)])
        return graph, add_layer(
            graph, "part", [call(run, shared, part) for part in self._parts.inputs()]
        )

    def _bar(self, work: Work) -> AbstractContextManager[Callable[[int], object]]:
        return progress_bar(self.resources.progress, work.label, self.layout.n_rows)


def _accepted(result: T | ValueError) -> T:
    if isinstance(result, ValueError):
        raise result
    return result


@contextmanager
def cluster_source(
    shards: Sequence[Reader],
    address: str,
    device: Device,
    memory: int | None,
    progress: bool | str,
) -> Iterator[Source]:
    """A source whose shards are read by the workers of the scheduler at `address`."""
    from distributed import Client

    with Client(address, set_as_default=False) as client:
        if not client.nthreads():
            # An adaptive cluster starts its workers only once there are tasks.
            warnings.warn(
                f"The scheduler at {address} has no workers. Waiting for one.", stacklevel=1
            )
        yield DaskSource(Shards(shards, client), device, memory, progress)
