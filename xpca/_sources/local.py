"""Run over a reader's blocks in this process: on threads, or on a device."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from functools import partial, reduce
from operator import itemgetter, methodcaller
from typing import TypeVar

import array_api_compat as compat
import numpy as np

from xpca._backend import CPU
from xpca._backend.budget import COMPILER_BYTES
from xpca._backend.cpu.memory import aligned
from xpca._backend.cpu.threads import run_in_order
from xpca._backend.link import Arrival
from xpca._sources.base import Block, Loader, NoRowsError, Reader, Resources, Source, Work
from xpca._sources.device.streaming import Feed, OnHost, Origin, open_link
from xpca._sources.progress import progress_bar
from xpca._sources.schedule import reading_bytes, schedule
from xpca._types import BYTES, Array, Float

T = TypeVar("T")
Finished = Generator[tuple[Block, T], None, None]
"""Each block of a pass with its result, in order."""


class LocalSource(Source):
    def __init__(self, reader: Reader, resources: Resources, origin: Origin | None = None) -> None:
        self.reader, self.resources, self.storage = reader, resources, reader.storage
        self._values = reader.values_only()
        self._blocks, self._feed = self._on_backend(self._values, origin)
        self._is_transpose = False
        self.layout = self._values.layout
        if self._feed is not None:
            self.layout = self.layout._replace(read_seconds=self._feed.read_seconds)
        if reader.result_home is not None:
            self.layout = self.layout._replace(home=reader.result_home)

    def _on_backend(self, reader: Reader, origin: Origin | None) -> tuple[Reader, Feed | None]:
        """The reader to run over, and what copies its blocks to a device if they need that."""
        home, backend = reader.layout.home, self.resources.backend
        if home is backend:
            return reader, None
        reader = reader if home is CPU else OnHost(reader)
        return reader, None if backend is CPU else Feed(reader, self.resources, origin)

    def reduce(self, f: Callable[[Block], T], merge: Callable[[T, T], T], work: Work) -> T:
        with self.resources.backend.active(), closing(self._run(f, work, True)) as finished:
            return reduce(merge, map(itemgetter(1), finished))

    def map(
        self,
        f: Callable[[Block], T],
        sink: Callable[[Block, T], None],
        work: Work,
        fitting: bool = False,
    ) -> None:
        """When `fitting`, as in `reduce`, blocks carry no labels and may stay on the device."""
        self._drain(self._run(f, work, fitting, labelled=not fitting), sink)

    def _drain(self, finished: Finished[T], sink: Callable[[Block, T], None]) -> None:
        with self.resources.backend.active(), closing(finished):
            for block, result in finished:
                sink(block, result)

    def collect(self, f: Callable[[Block], Array], width: int, dtype: Float, work: Work) -> Array:
        home = self.layout.home
        work = work._replace(row_bytes=work.row_bytes + width * BYTES[dtype])
        dtype = dtype if home.for_dtype(dtype) is home else "float32"
        if self._values.layout.home is not CPU:
            return self._collect_at_home(f, dtype, work)
        n_rows = self.layout.n_rows
        if n_rows is not None and n_rows * width * BYTES[dtype] > CPU.tile_bytes:
            # JAX takes over an array without a copy only if it is aligned.
            empty = np.empty if home is CPU else aligned
            return home.asarray(self.collect_into(empty((n_rows, width), dtype), f, work))
        parts: list[Array] = []
        self._drain(self._run(f, work), lambda _, rows: parts.append(CPU.asarray(rows, dtype)))
        return home.asarray(CPU.stacked(parts))

    def collect_into(self, out: Array, f: Callable[[Block], Array], work: Work) -> Array:
        """Write the rows of `f` of every block to the host array `out`."""
        if self.resources.backend is not CPU:
            return self._fetch_into(out, f, work)
        filled, direct = 0, type(out) is np.ndarray and out.flags.c_contiguous

        def compute(block: Block) -> Array | None:
            if block.place:
                return CPU.asarray(f(block))
            # The workers write the result themselves, so they share its page faults.
            span = slice(block.start, block.start + block.values.shape[0])
            target = out[span] if direct else None
            rows = f(block._replace(out=target))
            if rows is not target:
                out[span] = CPU.asarray(rows)
            return None

        def store(block: Block, rows: Array | None) -> None:
            nonlocal filled
            if rows is not None:
                out[filled : filled + len(rows)] = rows
            filled += block.values.shape[0]

        self._drain(self._run(compute, work), store)
        return out

    @property
    def weights(self) -> Array | None:
        return self._values.weights

    @property
    def buffer_bytes(self) -> float:
        return reading_bytes(self._blocks) if self._feed is None else self._feed.buffer_bytes

    def transposed(self) -> LocalSource | None:
        source = self._viewed(methodcaller("transposed"), self.resources)
        if source is not None:
            source._is_transpose = True
        return source

    def sampled(self, step: int) -> LocalSource | None:
        # A block of a transpose needs its `start`, which says which columns it holds.
        view = methodcaller("sampled_in_runs" if self._is_transpose else "sampled", step)
        return self._viewed(view, replace(self.resources, progress=False))

    def _viewed(
        self, view: Callable[[Reader], Reader | None], resources: Resources
    ) -> LocalSource | None:
        reader = view(self._values)
        origin = None if self._feed is None else Origin(self._feed, view)
        return None if reader is None else LocalSource(reader, resources, origin)

    def _fetch_into(self, out: Array, f: Callable[[Block], Array], work: Work) -> Array:
        """Each block's rows travel to the host while the next block is worked on."""
        filled = 0
        arrivals: deque[Arrival] = deque()

        def store(block: Block, rows: Array) -> None:
            nonlocal filled
            arrivals.append(link.fetch(rows, out, filled))
            filled += rows.shape[0]
            if len(arrivals) > 1:
                arrivals.popleft()()

        with closing(open_link(self.resources)) as link:
            self._drain(self._run(f, work), store)
            arrivals.pop()()
        return out

    def _collect_at_home(self, f: Callable[[Block], Array], dtype: Float, work: Work) -> Array:
        """Write into one array where the library can, since joining parts holds them twice."""
        home, n_rows = self.layout.home, self.layout.n_rows
        parts: list[Array] = []
        out, filled = None, 0

        def store(block: Block, rows: Array) -> None:
            nonlocal out, filled
            with home.active():
                rows = home.asarray(rows, dtype)
                count, width = rows.shape
                if not filled and n_rows not in (None, count) and compat.is_writeable_array(rows):
                    out = home.xp.empty((n_rows, width), dtype=rows.dtype, device=home.device)
                if out is None:
                    parts.append(rows)
                else:
                    out[filled : filled + count, :] = rows
            filled += count

        self._drain(self._run(f, work), store)
        if out is not None:
            return out
        with home.active():
            return home.stacked(parts)

    def _run(
        self, f: Callable[[Block], T], work: Work, fitting: bool = False, labelled: bool = False
    ) -> Finished[T]:
        reader, feed = self._blocks, self._feed
        if labelled and self._values is not self.reader:
            # It shares the device's budget with the cached blocks, but they lack the labels.
            origin = None if feed is None else Origin(feed, lambda _: None)
            reader, feed = self._on_backend(self.reader, origin)
        if feed is None:
            finished = self._in_place(reader, f, work, fitting)
        else:
            finished = _applied(f, feed.blocks(work, fitting))
        n_rows = self.layout.n_rows or self.reader.estimated_rows
        empty = True
        with (
            progress_bar(self.resources.progress, work.label, n_rows) as advance,
            closing(finished),
        ):
            for block, result in finished:
                empty = False
                yield block, result
                advance(block.values.shape[0])
        if empty:
            raise NoRowsError

    def _in_place(
        self, reader: Reader, f: Callable[[Block], T], work: Work, fitting: bool
    ) -> Finished[T]:
        plan = schedule(reader, self.resources, work, copied=False)
        _keep_on_heap(plan.rows * (reader.loaded_row_bytes + work.row_bytes))
        backend, budget, layout = self.resources.backend, self.resources.budget, self.layout
        may_compile = budget.stated is None or budget.allows(2 * COMPILER_BYTES)
        job = partial(backend.part_of_job, (layout.n_rows or 0) * layout.n_columns * may_compile)
        tasks = (partial(_apply, f, load, job) for load in reader.loaders(plan.rows))
        # Even on one core, a worker thread lets computing overlap with waiting for a disk.
        waits = layout.read_seconds and backend.is_host
        if plan.workers > 1 or (waits and self.resources.threaded):
            yield from run_in_order(tasks, plan.workers)
            return
        seconds = (layout.n_rows or math.inf) * work.row_seconds if fitting else math.inf
        with backend.serial_work(seconds):
            yield from (task() for task in tasks)


def _keep_on_heap(block_bytes: float) -> None:
    """Have glibc reuse each block's memory, where it would map and zero new pages every time.

    Once it has freed an array of up to 32 MB, it keeps twice that much. See mallopt(3).
    """
    np.empty(int(min(block_bytes, 31 << 20)), np.uint8)


def _apply(
    f: Callable[[Block], T], load: Loader, job: Callable[[], AbstractContextManager[object]]
) -> tuple[Block, T]:
    block = load()
    with job():
        return block, f(block)


def _applied(f: Callable[[Block], T], blocks: Generator[Block, None, None]) -> Finished[T]:
    with closing(blocks):
        yield from ((block, f(block)) for block in blocks)
