"""Inputs that can give any run of rows, and samples of their rows."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from xpca._backend import backend_of
from xpca._sources.base import Block, Loader, Reader, ReaderWrapper
from xpca._types import Array

_LONG_RUNS = 8


class SlicedReader(Reader):
    """An input of known length that gives any run of rows."""

    def rows(self, start: int, stop: int) -> Array:
        raise NotImplementedError

    def take(self, indices: np.ndarray) -> Array:
        """The rows at `indices`, read a run of neighbours at a time."""
        runs = np.split(indices, np.flatnonzero(np.diff(indices) != 1) + 1)
        parts = [self.rows(int(run[0]), int(run[-1]) + 1) for run in runs]
        return backend_of(parts[0]).stacked(parts)

    def loaders(self, rows: int) -> Iterator[Loader]:
        n_rows = self.layout.n_rows or 0
        for start in range(0, n_rows, rows):
            yield partial(self.block, start, min(start + rows, n_rows))

    def block(self, start: int, stop: int) -> Block:
        return Block(self.rows(start, stop), start)

    def sampled_in_runs(self, step: int) -> Sample:
        return Sample(self, step, None)


def run_starts(n_rows: int, step: int, length: int = 1) -> np.ndarray:
    """Where runs of `length` rows start that hold about one row in `step`, from all over the data.

    Each run lies at a random place in its own stretch of the rows. Evenly spaced rows could all
    have the same phase in periodic data: with sequences of 128 tokens, every 128th is a first one.
    """
    count = -(-n_rows // (step * length))
    edges = np.linspace(0, n_rows, count + 1).astype(np.int64)
    starts = np.random.default_rng(0).integers(edges[:-1], edges[1:])
    return np.minimum(starts, n_rows - length)


class Sample(ReaderWrapper):
    """About one row in `step` of `reader`, in runs of `length` rows that are gathered into blocks.

    With no `length` there are a few long runs, whose blocks keep their `start`.
    """

    reader: SlicedReader
    whole_weights: np.ndarray | None = None

    def __init__(self, reader: SlicedReader, step: int, length: int | None = 1) -> None:
        super().__init__(reader)
        n_rows = reader.layout.n_rows or 0
        self._gathers = length is not None
        self._length = min(n_rows, length or -(-n_rows // (_LONG_RUNS * step)))
        self._starts = run_starts(n_rows, step, self._length)
        self.layout = reader.layout._replace(n_rows=self._length * len(self._starts))
        self.loaded_row_bytes += self._gathers * reader.layout.row_bytes
        self.weights, self.natural_rows = None, 0

    def loaders(self, rows: int) -> Iterator[Loader]:
        n_rows = self.layout.n_rows or 0
        span = n_rows if self._gathers else self._length
        for first in range(0, n_rows, span):
            for start in range(first, first + span, rows):
                yield partial(self._block, start, min(start + rows, first + span))

    def _block(self, start: int, stop: int) -> Block:
        runs, offsets = np.divmod(np.arange(start, stop), self._length)
        indices = self._starts[runs] + offsets
        weights = None if self.whole_weights is None else self.whole_weights[indices]
        if self._gathers:
            return Block(self.reader.take(indices), start, weights)
        return self.reader.block(int(indices[0]), int(indices[-1]) + 1)._replace(weights=weights)
