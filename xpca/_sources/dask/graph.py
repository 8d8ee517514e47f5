"""Build a Dask graph, and take its results in order from any scheduler."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar
from uuid import uuid4

import dask
import dask.threaded
from dask.base import get_scheduler
from dask.callbacks import Callback
from dask.highlevelgraph import HighLevelGraph
from dask.optimization import cull
from dask.task_spec import Task, TaskRef
from dask.typing import Key
from dask.utils import parse_bytes

if TYPE_CHECKING:
    from distributed import Client

T = TypeVar("T")
Graph = dict[Key, Task]
Receive = Callable[[Any], None]

# A merge holds this many partial results at once.
_FAN_IN = 4
# Tasks submitted for each thread of a cluster: one running, and one whose result is waiting.
_AHEAD_PER_THREAD = 2
_LARGE_GRAPH = "distributed.admin.large-graph-warning-threshold"


def call(function: Callable[..., Any], *arguments: Any) -> Task:
    """A task without a key. Arguments that are `TaskRef`s or tasks stand for their results."""
    return Task(None, function, *arguments)


def add_layer(graph: Graph, label: str, calls: Sequence[Task]) -> list[TaskRef]:
    """Put `calls` in `graph` under new keys, those of an array's one column of chunks."""
    name = f"xpca-{label}-{uuid4().hex}"
    keys = [(name, index, 0) for index in range(len(calls))]
    for key, task in zip(keys, calls, strict=True):
        graph[key] = Task(key, task.func, *task.args)
    return list(map(TaskRef, keys))


def first(value: T, *awaited: object) -> T:
    return value


def add_merges(
    graph: Graph, merge: Callable[..., Any], level: list[TaskRef], most: int
) -> list[TaskRef]:
    """Merge neighbours until no more than `most` are left, in an order that is always the same."""
    while len(level) > most:
        groups = (level[start : start + _FAN_IN] for start in range(0, len(level), _FAN_IN))
        level = add_layer(graph, "merge", [call(merge, *group) for group in groups])
    return level


def current_client() -> Client | None:
    """The client that `compute` would use, if that is a cluster's."""
    client = getattr(get_scheduler(), "__self__", None)
    return client if hasattr(client, "nthreads") else None


def run_in_order(
    graph: Graph,
    upstream: Sequence[Mapping[Key, Any]],
    wanted: list[TaskRef],
    receive: Receive,
    client: Client | None = None,
    own_bytes: float = 0,
    independent: bool = False,
) -> None:
    """Hand `receive` each of the `wanted` results in turn, in this thread.

    `upstream` are the graphs of the collections that `graph` reads. The `own_bytes` of arrays
    that `graph` holds are no reason for Dask to warn of its size. Results that are `independent`
    share no costly tasks, so they are submitted a few at a time.
    """
    if (client := client or current_client()) is None:
        _run_locally(
            {key: task for each in upstream for key, task in each.items()} | graph, wanted, receive
        )
        return
    keys = [task.key for task in wanted]

    def submit(some: list[Key]) -> list[Any]:
        # Layers stay apart, since they hold the annotations, such as the resources a task needs.
        needed = HighLevelGraph.merge(*upstream, graph) if upstream else cull(graph, some)[0]
        large = parse_bytes(dask.config.get(_LARGE_GRAPH)) + int(own_bytes)
        with dask.config.set({_LARGE_GRAPH: large}):
            return client.get(needed, some, sync=False)

    ahead = len(keys)
    if independent:
        ahead = _AHEAD_PER_THREAD * max(1, sum(client.nthreads().values()))
    futures = deque(submit(keys[:ahead]))
    try:
        for index in range(len(keys)):
            receive(futures[0].result())
            if index + ahead < len(keys):
                futures.extend(submit([keys[index + ahead]]))
            futures.popleft().release()
    finally:
        # A traceback would otherwise keep the rest of the pass running.
        for future in futures:
            future.release()


def _run_locally(graph: Graph, wanted: list[TaskRef], receive: Receive) -> None:
    # Local schedulers return all results at once, but call back in this thread after each task.
    # A chain of tasks that pass the results on puts those calls in order.
    chain: list[TaskRef] = []
    for task in wanted:
        chain += add_layer(graph, "result", [call(first, task, *chain[-1:])])
    waiting = {link.key for link in chain}

    def finished(key: Key, result: object, *_: object) -> None:
        if key in waiting:
            waiting.remove(key)
            receive(result)

    callbacks = [*Callback.active, (None, None, None, finished, None)]
    get, last = get_scheduler() or dask.threaded.get, chain[-1].key
    finished(last, get(graph, last, callbacks=callbacks, optimize_graph=False))
    if waiting:
        raise ValueError(
            "This Dask scheduler doesn't report finished tasks. Use Dask's threads, its "
            "processes or a distributed client."
        )
