"""Data frames and Arrow tables, converted a block at a time.

Each library converts its own columns. Through narwhals, a block of mixed types takes 6 to 60 times
as long from pandas, and any block 6 to 20 times as long from Arrow.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from xpca._sources.base import Layout
from xpca._sources.checks import is_a, require_matrix, result_type
from xpca._sources.memory.arrays import ArrayReader
from xpca._sources.sliced import SlicedReader
from xpca._types import BYTES, Float

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    import pyarrow as pa


def frame_reader(data: Any) -> SlicedReader | None:
    """A reader for `data` if it is a table of numeric columns."""
    if is_a(data, "pandas", "DataFrame"):
        return _pandas_reader(data)
    if is_a(data, "polars", "DataFrame"):
        return _FrameReader(data, data.columns, data.dtypes, _polars_type, _polars_rows)
    if is_a(data, "pyarrow", "Table", "RecordBatch"):
        return _FrameReader(data, data.column_names, data.schema.types, arrow_type, _arrow_rows)
    return None


class _FrameReader(SlicedReader):
    def __init__(
        self,
        frame: Any,
        names: Sequence[Hashable],
        types: list[Any],
        result_type: Callable[[Any], Float | None],
        convert: Callable[[Any, int, int, Float], np.ndarray],
    ) -> None:
        """`result_type` of a column's type is None if it isn't numeric."""
        n_rows, n_columns = require_matrix(frame.shape)
        results = {kind: result_type(kind) for kind in dict.fromkeys(types)}
        for kind, result in results.items():
            if result is None:
                raise ValueError(
                    f"Column {names[types.index(kind)]!r} holds {kind} (text or other values that "
                    "are not numbers). Drop it, or convert it to numbers."
                )
        dtype: Float = "float64" if "float64" in results.values() else "float32"
        self._frame, self._convert = frame, convert
        self.loaded_row_bytes = size = BYTES[dtype] * n_columns
        self.layout = Layout(n_rows, n_columns, dtype, size, names=tuple(names))

    def rows(self, start: int, stop: int) -> np.ndarray:
        return self._convert(self._frame, start, stop, self.layout.dtype)


def _pandas_reader(frame: pd.DataFrame) -> SlicedReader:
    types = list(frame.dtypes)
    reader = _FrameReader(frame, frame.columns, types, partial(_pandas_type, frame), _pandas_rows)
    # A frame that wraps one array gives views of it, and then it can be transposed too.
    first = frame.iloc[:1]
    if np.may_share_memory(first.to_numpy(), first.to_numpy()):
        return ArrayReader(frame.to_numpy(), reader.layout.names)
    return reader


def _pandas_type(frame: pd.DataFrame, kind: Any) -> Float | None:
    if kind.kind in "biufc":
        return result_type(getattr(kind, "numpy_dtype", getattr(kind, "subtype", kind)))
    inferred = sys.modules["pandas"].api.types.infer_dtype
    numeric = {"floating", "integer", "mixed-integer-float", "boolean", "decimal"}
    columns = (column for _, column in frame.items() if column.dtype == kind)
    return "float64" if all(inferred(column) in numeric for column in columns) else None


def _pandas_rows(frame: pd.DataFrame, start: int, stop: int, dtype: Float) -> np.ndarray:
    rows = frame.iloc[start:stop]
    if all(isinstance(kind, np.dtype) for kind in set(rows.dtypes)):
        return rows.to_numpy(dtype)
    return rows.to_numpy(dtype, na_value=np.nan)


def _polars_type(kind: pl.DataType) -> Float | None:
    polars = sys.modules["polars"]
    if kind.is_float() and kind != polars.Float64:
        return "float32"
    return "float64" if kind.is_numeric() or kind == polars.Boolean else None


def _polars_rows(frame: pl.DataFrame, start: int, stop: int, dtype: Float) -> np.ndarray:
    kind = getattr(sys.modules["polars"], dtype.capitalize())
    rows = frame.slice(start, stop - start)
    return (rows if set(rows.dtypes) == {kind} else rows.cast(kind)).to_numpy()


def arrow_type(kind: pa.DataType) -> Float | None:
    types = sys.modules["pyarrow"].types
    if types.is_floating(kind):
        return "float32" if kind.bit_width <= 32 else "float64"
    numeric = types.is_integer(kind) or types.is_boolean(kind) or types.is_decimal(kind)
    return "float64" if numeric else None


def _arrow_rows(table: pa.Table, start: int, stop: int, dtype: Float) -> np.ndarray:
    columns = np.empty((table.num_columns, stop - start), dtype)
    for values, column in zip(columns, table.slice(start, stop - start).columns, strict=True):
        values[:] = column.to_numpy(zero_copy_only=False)  # Nulls become NaN.
    return columns.T
