"""What the readers of all formats share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from numbers import Integral
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from xpca._backend import sparse
from xpca._sources.base import Block, Layout, Loader, Reader
from xpca._sources.checks import integer_bytes, matrix_shape, result_type
from xpca._sources.files.errors import FileError, own_words
from xpca._types import BYTES, Float

if TYPE_CHECKING:
    import pyarrow as pa

# Nominal seconds per byte delivered, on one core with the file in the page cache.
COPY_SECONDS = 1e-10
DECODE_SECONDS = 2e-9

# What a reader may buffer if it is never told the budget.
DEFAULT_SPARE = 64 << 20
# No codec shrinks real data this much. A small claim is harmless, and is let through.
_MOST_COMPRESSION = 100_000
_HARMLESS_BYTES = 1 << 30


class Labels(NamedTuple):
    """Columns to carry that are stored apart from the values, such as the names of cells."""

    schema: pa.Schema
    rows: Callable[[int, int], pa.Table]
    """Gives the labels from one row up to another."""
    row_bytes: float = 0
    buffer_bytes: float = 0
    held_bytes: float = 0
    """Memory that they take even while they are not read."""


def held_labels(table: pa.Table) -> Labels:
    return Labels(table.schema, partial(_table_rows, table), held_bytes=table.nbytes)


def _table_rows(table: pa.Table, start: int, stop: int) -> pa.Table:
    return table[start:stop]


class FormatReader(Reader):
    """The matrix in one file. It holds no open handle, so it can be pickled."""

    key = ""
    """Where the array is in a file that can hold several."""
    column_property: Callable[[str], np.ndarray] | None = None
    """Gives a vector that the file stores about its columns, by its name."""
    grid_for: Callable[[np.ndarray | slice], str] | None = None
    """Gives the layout's `grid` for a choice of the columns, where that has one too."""
    notes: tuple[str, ...] = ()
    """What the file's metadata decided, such as the orientation, for the command's summary."""
    labels: Labels | None = None
    analysed: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    whole_only: str = ""
    """For a file that can't be read in parts: how to save it so that it can."""

    def use_spare(self, spare_bytes: float) -> None:
        """Choose buffers that total about `spare_bytes` or less, and set `buffer_bytes`."""

    def flipped(self) -> FormatReader | None:
        """The transpose at any cost in time, if that too can be read in parts."""
        return None

    def values_only(self) -> FormatReader:
        return self

    @property
    def carried_row_bytes(self) -> float:
        """The decoded size of a row's carried columns, which `loaded_row_bytes` leaves out."""
        return 0

    @property
    def whole_bytes(self) -> float:
        """The size of what `load` returns."""
        n_rows = self.layout.n_rows or self.estimated_rows or 0
        return n_rows * (self.layout.row_bytes + self.carried_row_bytes)

    @property
    def loading_bytes(self) -> float:
        """The peak memory of `load`."""
        return 2 * self.whole_bytes + self.buffer_bytes

    def load(self) -> Block:
        """All rows as one block."""
        rows = max(1, int(min(DEFAULT_SPARE, self.whole_bytes) / 8 / self.layout.row_bytes))
        blocks = [load() for load in self.loaders(rows)]
        return _stacked(blocks) if blocks else Block(np.empty((0, self.layout.n_columns)))


def loaded(block: Block) -> Loader:
    """A loader for a block that had to be read in order, in the calling thread."""
    return partial(Block._make, block)


def _stacked(blocks: Sequence[Block]) -> Block:
    values, weights, carried = zip(*((b.values, b.weights, b.carried) for b in blocks), strict=True)
    is_dense = isinstance(values[0], np.ndarray)
    return Block(
        np.concatenate(values) if is_dense else sparse.stacked(list(values)),
        weights=None if weights[0] is None else np.concatenate(weights),
        carried=None if carried[0] is None else import_module("pyarrow").concat_tables(carried),
    )


def dense_layout(shape: Sequence[int], dtype: DTypeLike, byte_seconds: float) -> Layout:
    n_rows, n_columns = checked_shape(shape)
    dtype = block_type(dtype)
    row_bytes = n_columns * dtype.itemsize
    layout = Layout(n_rows, n_columns, _result_type(dtype), row_bytes)
    return layout._replace(
        integer_bytes=integer_bytes(dtype), read_seconds=row_bytes * byte_seconds
    )


def sparse_layout(
    shape: Sequence[int], dtype: DTypeLike, entries: int, byte_seconds: float
) -> Layout:
    """The layout of CSR blocks that hold values of the result type."""
    n_rows, n_columns = checked_shape(shape)
    kind = _result_type(dtype)
    index_bytes = np.dtype(index_type(max(entries, n_rows, n_columns))).itemsize
    row_entries = entries / max(1, n_rows)
    row_bytes = row_entries * (BYTES[kind] + index_bytes) + index_bytes
    density, seconds = row_entries / n_columns, row_bytes * byte_seconds
    return Layout(n_rows, n_columns, kind, row_bytes, density=density, read_seconds=seconds)


def index_type(largest: int) -> type[np.signedinteger]:
    return np.int32 if largest < 2**31 else np.int64


def block_type(stored: DTypeLike) -> np.dtype:
    """The stored type if NumPy computes with it, unlike bfloat16 or a foreign byte order."""
    dtype = np.dtype(stored)
    return dtype if dtype.isnative and dtype.isbuiltin < 2 else np.dtype(_result_type(dtype))


def _result_type(dtype: DTypeLike) -> Float:
    if np.dtype(dtype).hasobject:
        raise FileError("The array holds text or pickled objects. Save it as numbers.")
    with own_words():
        return result_type(dtype)


def checked_shape(shape: Sequence[int], sample_axes: int | None = None) -> tuple[int, int]:
    """The rows and columns. A shard without rows is fine, as long as another one has some."""
    if not all(isinstance(length, Integral) and length >= 0 for length in shape):
        raise FileError(f"Its header gives the impossible shape {shape}. Write the file again.")
    with own_words():
        return matrix_shape(tuple(map(int, shape)), sample_axes)


def require_plausible(layout: Layout, stored_bytes: int) -> None:
    """Refuse a header that claims far more than the file could hold."""
    claimed = max((layout.n_rows or 0) * layout.row_bytes, layout.n_columns)
    if claimed > max(_HARMLESS_BYTES, _MOST_COMPRESSION * stored_bytes):
        raise FileError(
            f"Its header claims {layout.n_rows:,} × {layout.n_columns:,} values, but only "
            f"{stored_bytes:,} bytes are stored. It is damaged, or was never filled."
        )
