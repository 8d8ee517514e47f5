"""Columns that hold a vector in each row, as embeddings do in pandas, Polars and Arrow."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import array_api_compat as compat
import numpy as np

from xpca._backend import to_numpy
from xpca._sources.base import Layout, Reader
from xpca._sources.checks import is_a, require_matrix
from xpca._sources.memory.arrays import ArrayReader
from xpca._sources.memory.frames import arrow_type
from xpca._sources.sliced import SlicedReader
from xpca._types import BYTES

if TYPE_CHECKING:
    import pyarrow as pa


def vector_reader(data: Any, array_name: str | None) -> SlicedReader | None:
    """A reader if `data` is such a column, or a table with one. Its other columns are not read.

    `array_name` is the column that a model was fitted on.
    """
    if _holds_vectors(data):
        return _column_reader(data, None)
    columns = {str(name): column for name, column in _nested(data) if _holds_vectors(column)}
    if array_name in columns:
        return _column_reader(columns[array_name], array_name)
    if not columns:
        return None
    if array_name is None and len(columns) == 1:
        ((name, column),) = columns.items()
        return _column_reader(column, name)
    fault = "" if array_name is None else f", but {array_name!r} is needed"
    raise ValueError(
        f"The table has vectors in {', '.join(map(repr, columns))}{fault}. Pass the column that "
        f"you mean, as in X[{next(iter(columns))!r}]."
    )


def _nested(table: Any) -> Iterator[tuple[Hashable, Any]]:
    """The columns whose types could be those of vectors."""
    if is_a(table, "pandas", "DataFrame"):
        for index, kind in enumerate(table.dtypes):
            if kind.kind == "O":
                yield table.columns[index], table.iloc[:, index]
    elif is_a(table, "polars", "DataFrame"):
        yield from ((name, table[name]) for name, kind in table.schema.items() if kind.is_nested())
    elif is_a(table, "pyarrow", "Table", "RecordBatch"):
        for index, field in enumerate(table.schema):
            if hasattr(field.type, "value_type"):
                yield field.name, table[index]


def _holds_vectors(column: Any) -> bool:
    if isinstance(column, np.ndarray) or is_a(column, "pandas", "Series"):
        cells = getattr(column, "array", column)
        first = cells[0] if cells.ndim == 1 and len(cells) else None
        if not (isinstance(first, list | tuple) or getattr(first, "ndim", 0) == 1):
            return False
    elif not (is_a(column, "polars", "Series") or is_a(column, "pyarrow", "Array", "ChunkedArray")):
        return False
    import pyarrow as pa

    with suppress(pa.ArrowException):
        kind = _lists(column, 0, 1).type
        return pa.types.is_nested(kind) and bool(arrow_type(getattr(kind, "value_type", kind)))
    return False


def _lists(column: Any, start: int, stop: int) -> pa.Array:
    """These rows as one Arrow array, on the column's own memory where that is Arrow's."""
    import pyarrow as pa

    rows = getattr(column, "iloc", column)[start:stop]
    if is_a(rows, "polars", "Series"):
        rows = rows.to_arrow()
    elif not isinstance(rows, pa.Array | pa.ChunkedArray):
        if compat.is_torch_array(next(iter(rows))):
            rows = [to_numpy(row) if compat.is_torch_array(row) else row for row in rows]
        rows = pa.array(rows, from_pandas=False)
    if isinstance(rows, pa.ChunkedArray):
        rows = rows.chunk(0) if rows.num_chunks == 1 else rows.combine_chunks()
    return getattr(rows, "storage", rows)  # Arrow's tensor type wraps lists.


def _column_reader(column: Any, name: str | None) -> SlicedReader:
    reader = _VectorReader(column, name)
    if not _is_one_buffer(column):
        return reader
    whole = ArrayReader(reader.stored_rows(0, len(column)))
    whole.layout = whole.layout._replace(array_name=name)
    return whole


def _is_one_buffer(column: Any) -> bool:
    """Whether the column's numbers lie in memory as a NumPy matrix's do."""
    import pyarrow as pa

    if is_a(column, "polars", "Series"):
        chunks = column.n_chunks()
    else:
        chunks = getattr(column, "num_chunks", isinstance(column, pa.Array))
    if chunks != 1:
        return False
    items = _lists(column, 0, len(column)).values
    return not items.null_count and (
        pa.types.is_floating(items.type) or pa.types.is_integer(items.type)
    )


class _VectorReader(SlicedReader):
    def __init__(self, column: Any, name: str | None) -> None:
        self._column, first = column, _lists(column, 0, 1)
        self._place = "" if name is None else f" of {name!r}"
        if len(first) and not first[0].as_py():
            raise ValueError(f"Row 0{self._place} has no vector. Fill in or remove that row.")
        n_rows, width = require_matrix((len(column), len(first.flatten())))
        dtype = arrow_type(first.type.value_type) or "float64"
        self.layout = Layout(n_rows, width, dtype, BYTES[dtype] * width, array_name=name)
        self.loaded_row_bytes = 2 * self.layout.row_bytes

    def rows(self, start: int, stop: int) -> np.ndarray:
        return self.stored_rows(start, stop).astype(self.layout.dtype, copy=False)

    def stored_rows(self, start: int, stop: int) -> np.ndarray:
        import pyarrow as pa

        try:
            lists, width = _lists(self._column, start, stop), self.layout.n_columns
            lengths = lists.value_lengths().fill_null(0).to_numpy()
        except (pa.ArrowException, AttributeError) as error:
            raise ValueError(
                f"Rows {start} to {stop - 1}{self._place} are not all vectors of one type of "
                f"number ({error}). Convert or remove the others."
            ) from None
        if len(wrong := np.flatnonzero(lengths != width)):
            raise ValueError(
                f"The vector in row {start + wrong[0]}{self._place} has {lengths[wrong[0]]} "
                f"values, but the first row's has {width}. Correct or remove that row."
            )
        return lists.flatten().to_numpy(zero_copy_only=False).reshape(-1, width)  # Nulls are NaN.

    def sampled(self, step: int) -> Reader:
        return self.sampled_in_runs(step)
