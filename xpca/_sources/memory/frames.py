"""pandas and Polars data frames, converted a block at a time."""

import sys
from typing import Any

import numpy as np

from xpca._sources.base import Layout, Reader
from xpca._sources.memory.arrays import ArrayReader, SlicedReader, require_matrix, result_type
from xpca._types import BYTES, Array, Float


def frame_reader(data: Any) -> Reader | None:
    """A reader for `data` if it is a data frame."""
    for library, kind in (("pandas", _PandasReader), ("polars", _PolarsReader)):
        if library in sys.modules and isinstance(data, sys.modules[library].DataFrame):
            require_matrix(data.shape)
            return kind(data).simplest()
    return None


class _FrameReader(SlicedReader):
    def __init__(self, frame: Any) -> None:
        self.frame = frame
        kinds = list(frame.dtypes)
        types = {self._result_type(kind, kinds.index(kind)) for kind in dict.fromkeys(kinds)}
        dtype: Float = "float32" if types == {"float32"} else "float64"
        n_rows, n_columns = frame.shape
        self.loaded_row_bytes = size = BYTES[dtype] * n_columns
        self.layout = Layout(n_rows, n_columns, dtype, size, names=tuple(frame.columns))

    def _numpy_type(self, kind: Any, column: int) -> Any:
        raise NotImplementedError

    def _result_type(self, kind: Any, column: int) -> Float:
        dtype = self._numpy_type(kind, column)
        if dtype is None:
            raise ValueError(
                f"Column {self.frame.columns[column]!r} holds {kind} (text or other values that "
                "are not numbers). Drop it, or convert it to numbers."
            )
        return result_type(dtype)

    def simplest(self) -> Reader:
        return self


class _PandasReader(_FrameReader):
    def _numpy_type(self, kind: Any, column: int) -> Any:
        if kind.kind in "biufc":
            return getattr(kind, "numpy_dtype", getattr(kind, "subtype", kind))
        inferred = sys.modules["pandas"].api.types.infer_dtype
        numeric = {"floating", "integer", "mixed-integer-float", "boolean", "decimal"}
        columns = (column for _, column in self.frame.items() if column.dtype == kind)
        return float if all(inferred(column) in numeric for column in columns) else None

    def rows(self, start: int, stop: int) -> Array:
        rows = self.frame.iloc[start:stop]
        if all(isinstance(kind, np.dtype) for kind in set(rows.dtypes)):
            return rows.to_numpy(self.layout.dtype)
        return rows.to_numpy(self.layout.dtype, na_value=np.nan)

    def simplest(self) -> Reader:
        # A frame that wraps one array gives views of it, and then it can be transposed too.
        first = self.frame.iloc[:1]
        if np.may_share_memory(first.to_numpy(), first.to_numpy()):
            return ArrayReader(self.frame.to_numpy(), self.layout.names)
        return self


class _PolarsReader(_FrameReader):
    def _numpy_type(self, kind: Any, column: int) -> Any:
        polars = sys.modules["polars"]
        if kind.is_float() and kind != polars.Float64:
            return np.float32
        return float if kind.is_numeric() or kind == polars.Boolean else None

    def rows(self, start: int, stop: int) -> Array:
        polars = sys.modules["polars"]
        kind = polars.Float32 if self.layout.dtype == "float32" else polars.Float64
        rows = self.frame.slice(start, stop - start)
        return (rows if set(rows.dtypes) == {kind} else rows.cast(kind)).to_numpy()
