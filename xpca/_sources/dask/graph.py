"""Build a Dask graph, and take its results in order from any scheduler."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any
from uuid import uuid4

import dask
import dask.threaded
from dask.base import get_scheduler
from dask.callbacks import Callback
from dask.optimization import cull
from dask.task_spec import Task, TaskRef
from dask.utils import parse_bytes

Graph = dict[Any, Any]
Receive = Callable[[Any], None]

# A merge holds this many partial results at once.
_FAN_IN = 4
# Tasks in hand for each thread of a cluster: one running, and one whose result waits its turn.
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


def first(value: Any, *awaited: Any) -> Any:
    return value


def add_merges(
    graph: Graph, merge: Callable[..., Any], level: list[TaskRef], most: int
) -> list[TaskRef]:
    """Merge neighbours until at `most` so many are left, in an order that timing can't change."""
    while len(level) > most:
        groups = (level[start : start + _FAN_IN] for start in range(0, len(level), _FAN_IN))
        level = add_layer(graph, "merge", [call(merge, *group) for group in groups])
    return level


def run_in_order(
    graph: Graph,
    wanted: list[TaskRef],
    receive: Receive,
    client: Any = None,
    own_bytes: float = 0,
    independent: bool = False,
) -> None:
    """Hand `receive` each of the `wanted` results in turn, in this thread.

    `own_bytes` of the graph are ours, and no reason for Dask to warn of its size. Results that are
    `independent` share no costly tasks, so they are submitted a few at a time.
    """
    get = get_scheduler(scheduler=client) or dask.threaded.get
    client = getattr(get, "__self__", None)
    if hasattr(client, "nthreads"):
        keys = [task.key for task in wanted]
        _run_on_cluster(client, graph, keys, receive, own_bytes, independent)
    else:
        _run_locally(get, graph, wanted, receive)


def _run_on_cluster(
    client: Any,
    graph: Graph,
    keys: list[Any],
    receive: Receive,
    own_bytes: float,
    independent: bool,
) -> None:
    def submit(wanted: list[Any]) -> Any:
        needed = graph if len(wanted) == len(keys) else cull(graph, wanted)[0]
        large = parse_bytes(dask.config.get(_LARGE_GRAPH)) + int(own_bytes)
        with dask.config.set({_LARGE_GRAPH: large}):
            return client.get(needed, wanted, sync=False)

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


def _run_locally(
    get: Callable[..., Any], graph: Graph, wanted: list[TaskRef], receive: Receive
) -> None:
    # Local schedulers return all results at once, but call back in this thread after each task.
    # A chain of tasks that pass the results on puts those calls in order.
    chain: list[TaskRef] = []
    for task in wanted:
        chain += add_layer(graph, "result", [call(first, task, *chain[-1:])])
    waiting = {link.key for link in chain}

    def finished(key: Any, result: Any, *_: Any) -> None:
        if key in waiting:
            waiting.remove(key)
            receive(result)

    callbacks = [*Callback.active, (None, None, None, finished, None)]
    last = chain[-1].key
    finished(last, get(graph, last, callbacks=callbacks, optimize_graph=False))
    if waiting:
        raise ValueError(
            "This Dask scheduler doesn't report finished tasks. Use Dask's threads, its "
            "processes or a distributed client."
        )
