"""What the reader of each format has in common."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from xpca._sources.base import Block, Layout, Loader, Reader
from xpca._sources.memory.arrays import require_matrix, result_type
from xpca._types import BYTES, Array

# Nominal seconds per byte delivered, on one core with the file in the page cache.
COPY_SECONDS = 1e-10
DECODE_SECONDS = 2e-9

# What a reader may buffer if it is never told the budget.
DEFAULT_SPARE = 64 << 20
# No codec shrinks real data this much. Small claims are harmless, and are let through.
_MOST_COMPRESSION = 100_000
_HARMLESS_BYTES = 1 << 30


class FileError(ValueError):
    """A fault in one file, worded for the user. The shard that reads the file adds its path."""


class FormatReader(Reader):
    """The matrix in one file. It holds no open handle, so it can be pickled."""

    array: Any = None
    """The caller's own handle, where the matrix was passed open."""
    carried_schema: Any = None
    analysed: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    whole_only: str = ""
    """For a file that can't be read in parts, what would avoid that."""

    def use_spare(self, spare_bytes: float) -> None:
        """Choose buffers that total about `spare_bytes` or less, and set `buffer_bytes`."""

    def flipped(self) -> FormatReader | None:
        """The transpose, if that too can be read in parts."""
        return None

    @property
    def whole_bytes(self) -> float:
        """The size of what `load` returns."""
        return (self.layout.n_rows or self.estimated_rows or 0) * self.layout.row_bytes

    @property
    def loading_bytes(self) -> float:
        """The peak memory of `load`."""
        return 2 * self.whole_bytes + self.buffer_bytes

    def load(self) -> Block:
        """All rows as one block."""
        rows = max(1, int(min(DEFAULT_SPARE, self.whole_bytes) / 8 / self.layout.row_bytes))
        return stacked([load() for load in self.loaders(rows)], self.layout.n_columns)


class StreamReader(FormatReader):
    """A format that is read in order, in the calling thread, while the workers compute."""

    @abstractmethod
    def blocks(self, rows: int) -> Iterator[Block]: ...

    def loaders(self, rows: int) -> Iterator[Loader]:
        return map(loaded, self.blocks(rows))


class RelayReader(FormatReader):
    """Passes on the blocks of another reader, with something changed."""

    def __init__(self, source: FormatReader) -> None:
        self.source, self.layout = source, source.layout
        self.loaded_row_bytes, self.buffer_bytes = source.loaded_row_bytes, source.buffer_bytes
        self.carried_schema, self.whole_only = source.carried_schema, source.whole_only

    def use_spare(self, spare_bytes: float) -> None:
        self.source.use_spare(spare_bytes)
        self.buffer_bytes = self.source.buffer_bytes


def loaded(block: Block) -> Loader:
    return partial(Block._make, block)


def stacked(blocks: Sequence[Block], n_columns: int) -> Block:
    if not blocks:
        return Block(np.empty((0, n_columns)))
    values, weights, carried = zip(*((b.values, b.weights, b.carried) for b in blocks), strict=True)
    if isinstance(values[0], np.ndarray):
        whole = Block(np.concatenate(values))
    else:
        whole = Block(import_module("scipy.sparse").vstack(values, format="csr"))
    if weights[0] is not None:
        whole = whole._replace(weights=np.concatenate(weights))
    if carried[0] is not None:
        whole = whole._replace(carried=import_module("pyarrow").concat_tables(carried))
    return whole


def dense_layout(shape: Sequence[int], dtype: Any, byte_seconds: float) -> Layout:
    n_rows, n_columns = _matrix_shape(shape)
    row_bytes = n_columns * np.dtype(_block_type(dtype)).itemsize
    seconds = row_bytes * byte_seconds
    return Layout(n_rows, n_columns, _result_type(dtype), row_bytes, read_seconds=seconds)


def sparse_layout(shape: Sequence[int], dtype: Any, entries: int, byte_seconds: float) -> Layout:
    """The layout of CSR blocks that hold values of the result type."""
    n_rows, n_columns = _matrix_shape(shape)
    kind = _result_type(dtype)
    index_bytes = np.dtype(index_type(max(entries, n_rows, n_columns))).itemsize
    row_entries = entries / max(1, n_rows)
    row_bytes = row_entries * (BYTES[kind] + index_bytes) + index_bytes
    density, seconds = row_entries / n_columns, row_bytes * byte_seconds
    return Layout(n_rows, n_columns, kind, row_bytes, density=density, read_seconds=seconds)


def index_type(largest: int) -> type[np.signedinteger]:
    return np.int32 if largest < 2**31 else np.int64


def usable(values: Array) -> Array:
    """`values` in a type that NumPy computes with."""
    return values.astype(_block_type(values.dtype), copy=False)


def _block_type(dtype: Any) -> Any:
    dtype = np.dtype(dtype)
    return dtype if dtype.isnative and dtype.isbuiltin < 2 else _result_type(dtype)


def _result_type(dtype: Any) -> Any:
    if np.dtype(dtype).hasobject:
        raise FileError("The array holds text or pickled objects. Save it as numbers.")
    try:
        return result_type(dtype)
    except ValueError as error:
        raise FileError(str(error)) from None


def _matrix_shape(shape: Sequence[int]) -> tuple[int, int]:
    shape = tuple(map(int, shape))
    if min(shape, default=0) < 0:
        raise FileError(f"Its header gives the impossible shape {shape}. Write the file again.")
    try:
        # A shard without rows is fine, as long as another one has some.
        require_matrix((1, shape[1]) if len(shape) == 2 and not shape[0] else shape)
    except ValueError as error:
        raise FileError(str(error)) from None
    return shape[0], shape[1]


def require_plausible(layout: Layout, stored_bytes: int) -> None:
    """Refuse a header that claims far more than the file could hold."""
    claimed = max((layout.n_rows or 0) * layout.row_bytes, layout.n_columns)
    if claimed > max(_HARMLESS_BYTES, _MOST_COMPRESSION * stored_bytes):
        raise FileError(
            f"Its header claims {layout.n_rows:,} × {layout.n_columns:,} values, but only "
            f"{stored_bytes:,} bytes are stored. It is damaged, or was never filled."
        )


def optional_library(name: str, extra: str) -> Any:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"Reading this format needs {error.name}, which is not installed. "
            f"Install xpca with its '{extra}' extra."
        ) from None


def listed(names: Sequence[object], most: int = 8) -> str:
    shown = ", ".join(map(repr, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def chosen_key(key: str | None, shapes: dict[str, Sequence[int]]) -> str:
    """The name of the array to read: `key`, or else the only matrix among `shapes`."""
    if key is not None and key in shapes:
        return key
    matrices = [name for name, shape in shapes.items() if len(shape) == 2]
    if key is None and len(matrices) == 1:
        return matrices[0]
    if not matrices:
        found = f", only {listed(list(shapes))}" if shapes else ""
        raise FileError(f"It holds no two-dimensional array{found}.")
    problem = "It holds several matrices" if key is None else f"It has no array named {key!r}"
    raise FileError(f"{problem}. Choose with --key from {listed(matrices)}.")
