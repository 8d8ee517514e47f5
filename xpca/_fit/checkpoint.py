"""A fit that can be killed and go on: a source that keeps what `reduce` has merged so far.

Each pass is stored under a digest of its function and its operands. A solver that runs again asks
for the same passes, and gets them from disk. With other threads, or another version of xpca, it may
ask for different ones, which are then computed.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from xpca import __version__
from xpca._backend import Backend, to_numpy
from xpca._output.archive import DamagedError, read_archive, write_archive
from xpca._output.atomic import atomic_write
from xpca._output.checkpoint import Checkpoint
from xpca._sources.base import Block, Loader, NoRowsError, Reader, Source, Work
from xpca._sources.local import LocalSource
from xpca._sources.progress import progress_bar
from xpca._sources.wrapper import SourceWrapper

T = TypeVar("T")

# Saving takes at most a twentieth of the time. Within that, a kill loses at most a tenth of the
# pass so far, or 30 seconds.
_TIME_PER_SAVE = 20
_SHARE_AT_RISK = 0.1
_MOST_SECONDS_AT_RISK = 30.0


class _Position(NamedTuple):
    """The first row that a pass has not merged."""

    shard: int = 0
    row: int = 0
    done: int = 0
    """The rows before it, in all shards."""


class CheckpointedSource(SourceWrapper):
    def __init__(self, source: Source, checkpoint: Checkpoint, view: tuple[Any, ...] = ()) -> None:
        super().__init__(source)
        self._checkpoint, self._view = checkpoint, view

    def reduce(self, f: Callable[[Block], T], merge: Callable[[T, T], T], work: Work) -> T:
        path = self._checkpoint.file((__version__, self._view, f, merge))
        total, position = self._load(path)
        if position is None:
            return total
        if not isinstance(self.source, LocalSource):
            # A cluster merges on its workers, so only whole passes are kept.
            total = self.source.reduce(f, merge, work)
        else:
            state = _Pass(self.source, merge, path, total, position)
            del total  # The budget has no room for a second copy of it.
            total = state.finish(f, work)
        _save(path, total, None)
        return total

    def _load(self, path: Path) -> tuple[Any, _Position | None]:
        try:
            header, arrays = read_archive(path)
            total = _unpack(header["total"], arrays, self.resources.backend)
        except (FileNotFoundError, DamagedError):  # The pass is computed again.
            return None, _Position()
        self._checkpoint.resumed = True
        return total, header["position"] and _Position(*header["position"])

    def transposed(self) -> Source | None:
        return self._viewed(self.source.transposed(), "transposed")

    def sampled(self, step: int) -> Source | None:
        return self._viewed(self.source.sampled(step), int(step))

    def _viewed(self, source: Source | None, how: object) -> Source | None:
        return source and CheckpointedSource(source, self._checkpoint, (*self._view, how))


class _Pass:
    """Merges results in the order that `reduce` does, and saves the total now and then."""

    def __init__(
        self, source: LocalSource, merge: Callable, path: Path, total: Any, position: _Position
    ) -> None:
        self._source, self._merge, self._path = source, merge, path
        self._total, self._position = total, position
        self._places = [getattr(shard, "path", "") for shard in _shards(source.reader)]
        self._started = self._due = time.monotonic()

    def finish(self, f: Callable[[Block], Any], work: Work) -> Any:
        source, done = self._source, self._position.done
        if not done:
            source.map(f, self._add, work, fitting=True)
            return self._total
        # A new source, because one that caches blocks would mistake these rows for all of them.
        resources, n_rows = source.resources, source.layout.n_rows
        rest = _Remainder(source.reader.values_only(), self._position)
        with progress_bar(resources.progress, work.label, n_rows and n_rows - done) as advance:

            def add(block: Block, result: Any) -> None:
                self._add(block, result)
                advance(block.values.shape[0])

            with suppress(NoRowsError):  # The last save may have been after the last block.
                LocalSource(rest, replace(resources, progress=False)).map(f, add, work)
        return self._total

    def _add(self, block: Block, result: Any) -> None:
        self._total = result if self._total is None else self._merge(self._total, result)
        (shard, row, done), count = self._position, block.values.shape[0]
        if len(self._places) > 1:
            # The same file may be listed twice in a row, and empty files give no block.
            shard = self._places.index(block.place, shard + (block.start < row))
        self._position = _Position(shard, block.start + count, done + count)
        if (now := time.monotonic()) >= self._due:
            _save(self._path, self._total, self._position)
            at_risk = min(_MOST_SECONDS_AT_RISK, _SHARE_AT_RISK * (now - self._started))
            self._due = now + max(at_risk, _TIME_PER_SAVE * (time.monotonic() - now))


class _Remainder(Reader):
    """The rows from a position on. The layout is the whole's, so blocks are cut as before."""

    def __init__(self, reader: Reader, position: _Position) -> None:
        self.layout = reader.layout
        self.loaded_row_bytes, self.buffer_bytes = reader.loaded_row_bytes, reader.buffer_bytes
        self.natural_rows = reader.natural_rows
        self._shards, self._row = _shards(reader)[position.shard :], position.row

    def loaders(self, rows: int) -> Iterator[Loader]:
        first, *others = self._shards
        # No block is longer than `rows`, so this many can be skipped without loading them.
        loaders = islice(first.loaders(rows), self._row // rows, None)
        for load in loaders:
            block = load()
            done = self._row - block.start
            if done < block.values.shape[0]:
                yield partial(_after, block, done)
                break
        yield from loaders
        for shard in others:
            yield from shard.loaders(rows)


def _shards(reader: Reader) -> list[Reader]:
    return list(getattr(reader, "shards", [reader]))


def _after(block: Block, done: int) -> Block:
    weights = None if block.weights is None else block.weights[done:]
    return Block(
        block.values[done:] if done else block.values, block.start + done, weights, block.place
    )


def _save(path: Path, total: Any, position: _Position | None) -> None:
    arrays: dict[str, np.ndarray] = {}
    header = {"total": _pack(total, arrays), "position": position}
    with atomic_write(path) as file:
        write_archive(file, header, arrays)


def _pack(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """`value` as JSON, with its arrays moved to `arrays`."""
    if isinstance(value, tuple):
        kind = type(value)
        return {"type": _described(kind), "of": [_pack(field, arrays) for field in value]}
    if not hasattr(value, "shape"):
        return value
    name = str(len(arrays))
    arrays[name] = to_numpy(value)
    on_host = isinstance(value, np.ndarray | np.generic)
    return {"array": name, "on_host": on_host, "scalar": isinstance(value, np.generic)}


def _unpack(value: Any, arrays: dict[str, np.ndarray], backend: Backend) -> Any:
    if not isinstance(value, dict):
        return value
    if "array" in value:
        array = arrays[value["array"]]
        if value["on_host"]:
            return array[()] if value["scalar"] else array
        return backend.asarray(array)
    fields = [_unpack(field, arrays, backend) for field in value["of"]]
    # Nothing is imported or called on the file's word: this only labels a tuple.
    module, name, *_ = value["type"]
    kind = getattr(sys.modules.get(module), name, None)
    if (
        not (isinstance(kind, type) and issubclass(kind, tuple))
        or _described(kind) != value["type"]
    ):
        raise DamagedError(f"{name} has changed since it was stored")
    return tuple.__new__(kind, fields)


def _described(kind: type) -> list[str]:
    return [kind.__module__, kind.__name__, *getattr(kind, "_fields", ())]
