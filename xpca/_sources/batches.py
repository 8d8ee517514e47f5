"""Any iterable of batches of rows: a list, a generator or a data loader."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from operator import length_hint
from typing import Any

import numpy as np

from xpca._backend import CPU, backend_of, is_sparse, sparse
from xpca._errors import InputError, Option
from xpca._sources.base import FETCH_BYTES_PER_SECOND, Block, Layout, Loader, NoRowsError, Reader
from xpca._sources.labelled import unwrapped
from xpca._sources.memory.opening import memory_reader
from xpca._sources.sliced import SlicedReader
from xpca._types import Array

# Wider integers are often whole numbers by chance, in a stream that goes on with fractions.
_WIDEST_INTEGERS = 2


def is_batches(data: object) -> bool:
    """Whether `data` gives matrices. A list of rows, or an array, is one matrix."""
    if hasattr(data, "__array__") or isinstance(data, Mapping | memoryview):
        return False
    if isinstance(data, Sequence):
        return len(data) > 0 and (isinstance(data[0], Mapping) or _is_matrix(_unpacked(data[0])))
    return isinstance(data, Iterable)


def _is_matrix(batch: object) -> bool:
    return len(getattr(batch, "shape", ())) >= 2


def _unpacked(batch: Any) -> Any:
    """A data loader gives the matrix first, and then any labels."""
    return batch[0] if isinstance(batch, list | tuple) and batch and _is_matrix(batch[0]) else batch


def _values_of(batch: Any, key: str | None) -> Any:
    if isinstance(batch, str | os.PathLike):
        raise InputError("It is a path or text, not rows. Pass files as a list: sorted(paths).")
    if not isinstance(batch, Mapping):
        return _unpacked(batch)
    matrices = [name for name, value in batch.items() if _is_matrix(value)]
    if key in batch or (key is None and len(matrices) == 1):
        return batch[key or matrices[0]]
    raise InputError(
        f"It is a mapping with the keys {list(batch)}. Choose its matrix with ",
        Option("key"),
        ", as in xpca.Files(batches, key=...).",
    )


class BatchReader(Reader):
    """The layout comes from the first batch, which is kept for the first pass."""

    def __init__(
        self,
        batches: Iterable[Any],
        sample_axes: int | None = None,
        key: str | None = None,
        array_name: str | None = None,
    ) -> None:
        self._batches, self._key = batches, key
        self._sample_axes, self._array_name = sample_axes, key or array_name
        is_stored = isinstance(batches, list | tuple)
        self._first_pass: tuple[int, float] | None = None
        readers = self._readers()
        if (first := next(readers, None)) is None:
            raise NoRowsError
        self._begun: Iterator[tuple[int, SlicedReader]] | None = chain([first], readers)
        layout, self.result_home = first[1].layout, first[1].result_home
        self.estimated_rows = length_hint(batches) * (layout.n_rows or 0) or None
        self.layout = layout._replace(
            n_rows=None,
            integer_bytes=layout.integer_bytes * (layout.integer_bytes <= _WIDEST_INTEGERS),
            single_pass=isinstance(batches, Iterator),
            read_seconds=0.0 if is_stored else layout.row_bytes / FETCH_BYTES_PER_SECOND,
        )
        self._stored = [first, *readers] if is_stored else None
        if self._stored:
            self._begun = None
            self.buffer_bytes = sum(reader.buffer_bytes for _, reader in self._stored)
            n_rows = sum(reader.layout.n_rows or 0 for _, reader in self._stored)
            self.layout = self.layout._replace(n_rows=n_rows)
        copies = 1 if layout.home is CPU and layout.density is None else 2
        self.loaded_row_bytes = first[1].loaded_row_bytes + copies * layout.row_bytes

    def _readers(self) -> Iterator[tuple[int, SlicedReader]]:
        """The number and a reader of each batch that has rows."""
        for number, batch in enumerate(self._batches):
            try:
                with suppress(NoRowsError):
                    yield number, self._open(batch)
            except ValueError as error:
                fault = error.args[0] if isinstance(error, InputError) else str(error)
                raise InputError(f"In batch {number}: ", fault) from None

    def _open(self, batch: object) -> SlicedReader:
        values, labels = unwrapped(batch, self._sample_axes, self._key, self._array_name)
        reader = memory_reader(_values_of(values, self._key), self._sample_axes, self._array_name)
        reader.layout = reader.layout._replace(**labels)
        return reader

    def loaders(self, rows: int) -> Iterator[Loader]:
        readers, self._begun = self._begun, None
        if readers is None and self.layout.single_pass:
            raise InputError(
                "This job needs a second pass over the data, and a generator or an iterator can "
                "be read only once. Pass a list of the batches, or an object that starts again "
                "each time, such as a DataLoader."
            )
        start, total, magnitude = 0, 0.0, 0.0
        pieces = self._pieces(self._stored or readers or self._readers(), rows)
        may_change = not (self._stored or self.layout.single_pass)
        for parts in _grouped(pieces, rows, copy=not self._stored):
            yield partial(_block, parts, start)
            start += sum(part.shape[0] for part in parts)
            if may_change and isinstance(values := parts[0], np.ndarray):
                column = values[:, values.shape[1] // 2].astype(float)
                column = column[np.isfinite(column)]
                total, magnitude = total + column.sum(), magnitude + abs(column).sum()
        self._require_same_rows(start, total, magnitude)

    def _pieces(self, readers: Iterable[tuple[int, SlicedReader]], rows: int) -> Iterator[Array]:
        for number, reader in readers:
            require_like_first(self.layout, reader.layout, f"Batch {number}")
            for load in reader.loaders(rows):
                yield in_type_of(self.layout, reader.layout, load().values)

    def _require_same_rows(self, n_rows: int, total: float, magnitude: float) -> None:
        """Compare passes by their rows and the sum of one column, which shuffling leaves alone."""
        self._first_pass = first = self._first_pass or (n_rows, total)
        if n_rows != first[0] or not math.isclose(total, first[1], abs_tol=1e-7 * magnitude):
            raise InputError(
                f"The batches changed between two passes, of {first[0]:,} and {n_rows:,} rows. "
                "Turn off random transforms and drop_last, or pass iter(batches), which is read "
                "only once."
            )


def require_like_first(first: Layout, layout: Layout, place: str) -> None:
    """Refuse a later part of an input that can't be read as its first part was."""
    integers = not first.integer_bytes or 0 < layout.integer_bytes <= first.integer_bytes
    if layout.n_columns != first.n_columns:
        fault = f"has {layout.n_columns} columns, not {first.n_columns}"
    elif (layout.names, layout.array_name) != (first.names, first.array_name):
        fault = "has other column names, or another order"
    elif layout.grid != first.grid:
        fault = f"has the grid {layout.grid}, not {first.grid}"
    elif layout.dtype > first.dtype or not integers:
        fault = "has a wider type of number"
    elif (layout.density is None) != (first.density is None):
        fault = "is dense, not sparse" if layout.density is None else "is sparse, not dense"
    elif layout.home is not first.home:
        fault = f"is on {layout.home.name}, not {first.home.name}"
    else:
        return
    raise InputError(f"{place} differs from the first: it {fault}. Make them all alike.")


def in_type_of(first: Layout, layout: Layout, values: Array) -> Array:
    if layout.dtype == first.dtype:
        return values
    dtype = first.dtype
    return values.astype(dtype) if is_sparse(values) else first.home.asarray(values, dtype)


def _grouped(pieces: Iterator[Array], rows: int, copy: bool) -> Iterator[list[Array]]:
    """The parts of blocks of up to `rows` rows, since each block's result costs a merge.

    Each piece is copied before the next is asked for, if an iterator might fill its memory again.
    """
    parts: list[Array] = []
    filled, buffer = 0, None
    for piece in pieces:
        if parts and (filled + piece.shape[0] > rows or piece.dtype != parts[0].dtype):
            yield parts if buffer is None else [buffer[:filled]]
            parts, filled, buffer = [], 0, None
        if copy and isinstance(piece, np.ndarray):
            buffer = np.empty((rows, piece.shape[1]), piece.dtype) if buffer is None else buffer
            buffer[filled : filled + len(piece)] = piece
            piece = buffer[filled : filled + len(piece)]
        elif copy and is_sparse(piece):
            piece = piece.copy()
        elif copy:
            piece = backend_of(piece).xp.asarray(piece, copy=True)
        parts.append(piece)
        filled += piece.shape[0]
    if parts:
        yield parts if buffer is None else [buffer[:filled]]


def _block(parts: list[Array], start: int) -> Block:
    if len(parts) > 1 and is_sparse(parts[0]):
        return Block(sparse.stacked(parts), start)
    return Block(backend_of(parts[0]).stacked(parts), start)
