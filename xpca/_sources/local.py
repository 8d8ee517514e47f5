"""Run over a reader's blocks in this process: on threads, or on a device."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial, reduce
from typing import TypeVar

import numpy as np

from xpca._backend import CPU
from xpca._backend.threads import run_in_order
from xpca._sources.base import Block, Loader, Reader, Resources, Source, Work
from xpca._sources.progress import progress_bar
from xpca._sources.schedule import Schedule, schedule
from xpca._types import BYTES, Array, Float

T = TypeVar("T")
NO_ROWS = "The data has no rows (0 samples). Pass a matrix with one row for each sample."


class LocalSource(Source):
    def __init__(self, reader: Reader, resources: Resources) -> None:
        self.reader = reader
        self.layout = reader.layout
        self.resources = resources

    def reduce(self, f: Callable[[Block], T], merge: Callable[[T, T], T], work: Work) -> T:
        with closing(self._run(f, work)) as finished:
            return reduce(merge, (result for _, result in finished))

    def map(self, f: Callable[[Block], T], sink: Callable[[Block, T], None], work: Work) -> None:
        with closing(self._run(f, work)) as finished:
            for block, result in finished:
                sink(block, result)

    def collect(self, f: Callable[[Block], Array], width: int, dtype: Float, work: Work) -> Array:
        home, n_rows = self.layout.home, self.layout.n_rows
        work = work._replace(row_bytes=work.row_bytes + width * BYTES[dtype])
        if home is CPU and n_rows is not None and n_rows * width * BYTES[dtype] > CPU.tile_bytes:
            return self.collect_into(np.empty((n_rows, width), dtype), f, work)
        parts: list[Array] = []
        dtype = dtype if home.holding(dtype) is home else "float32"
        self.map(f, lambda _, rows: parts.append(home.asarray(rows, dtype)), work)
        return parts[0] if len(parts) == 1 else home.xp.concat(parts)

    def collect_into(self, out: Array, f: Callable[[Block], Array], work: Work) -> Array:
        """Write the rows of `f` of every block to the host array `out`."""
        filled = 0

        def compute(block: Block) -> Array | None:
            rows = CPU.asarray(f(block))
            if block.place:
                return rows
            # Written by the workers where the position is known, which spreads the page faults.
            out[block.start : block.start + len(rows)] = rows
            return None

        def store(block: Block, rows: Array | None) -> None:
            nonlocal filled
            if rows is not None:
                out[filled : filled + len(rows)] = rows
            filled += block.values.shape[0]

        self.map(compute, store, work)
        return out

    @property
    def weights(self) -> Array | None:
        return self.reader.weights

    def transposed(self) -> LocalSource | None:
        reader = self.reader.transposed()
        return reader and LocalSource(reader, self.resources)

    def sampled(self, step: int) -> LocalSource | None:
        reader = self.reader.sampled(step)
        return reader and LocalSource(reader, replace(self.resources, progress=False))

    def _run(self, f: Callable[[Block], T], work: Work) -> Generator[tuple[Block, T], None, None]:
        copied = self.layout.home is not self.resources.backend
        plan = schedule(self.reader, self.resources, work, copied)
        tasks = (partial(_apply, f, load) for load in self._loaders(plan))
        # With one core a worker still pays for a reader that waits on a disk.
        threaded = plan.workers > 1 or (self.layout.read_seconds and self.resources.backend.is_host)
        finished = run_in_order(tasks, plan.workers) if threaded else (task() for task in tasks)
        bar = progress_bar(self.resources.progress, work.label, self.layout.n_rows)
        empty = True
        with bar as advance, closing(finished):
            for block, result in finished:
                empty = False
                yield block, result
                advance(block.values.shape[0])
        if empty:
            raise ValueError(NO_ROWS)

    def _loaders(self, plan: Schedule) -> Iterator[Loader]:
        loaders = self.reader.loaders(plan.rows)
        if self.layout.home is self.resources.backend:
            return loaders
        return (partial(self._moved, load) for load in loaders)

    def _moved(self, load: Loader) -> Block:
        block = load()
        return block._replace(values=self.resources.backend.asarray(block.values))


def _apply(f: Callable[[Block], T], load: Loader) -> tuple[Block, T]:
    block = load()
    return block, f(block)
