"""Dense arrays in memory, of any library. Blocks are views."""

from __future__ import annotations

from collections.abc import Hashable

import array_api_compat as compat
import numpy as np

from xpca._backend import backend_of
from xpca._backend.cpu.shifting import is_column_ordered
from xpca._errors import InputError, Option
from xpca._sources.base import Layout, Reader
from xpca._sources.checks import integer_bytes, require_matrix, result_type
from xpca._sources.memory.tensors import BFLOAT16, widened
from xpca._sources.sliced import Sample, SlicedReader
from xpca._types import Array, Float


class ArrayReader(SlicedReader):
    def __init__(self, data: Array, names: tuple[Hashable, ...] | None = None) -> None:
        self.array = array = as_array(data)
        n_rows, n_columns = require_matrix(array.shape)
        home, (dtype, itemsize, integers) = backend_of(array), _describe_type(array)
        dtype = dtype if home.float64_backend is home else "float32"
        self.layout = Layout(
            n_rows, n_columns, dtype, itemsize * n_columns, home, names, integer_bytes=integers
        )
        self._converts = isinstance(array, np.ndarray) and array.dtype.kind in "OV"
        if self._converts or compat.is_jax_array(array):
            self.loaded_row_bytes = 8 * n_columns

    def rows(self, start: int, stop: int) -> Array:
        return self._numbers(self.array[start:stop, :])

    def take(self, indices: np.ndarray) -> Array:
        if isinstance(self.array, np.ndarray):
            return self._numbers(self.array[indices])
        home = self.layout.home
        return home.xp.take(self.array, home.asarray(indices.astype(np.intp)), axis=0)

    def _numbers(self, rows: Array) -> Array:
        if not self._converts:
            return rows
        if rows.dtype == BFLOAT16:
            return widened(rows)
        try:
            return rows.astype(self.layout.dtype)
        except ValueError as error:
            raise ValueError(f"The data holds text, and PCA needs numbers: {error}.") from None
        except TypeError as error:
            raise TypeError(
                f"The data holds objects that aren't numbers: {error}. Convert its columns, "
                "as with pandas' convert_dtypes()."
            ) from None

    def transposed(self) -> Reader:
        return ArrayReader(self.array.mT)

    def sampled(self, step: int) -> Reader | None:
        # Scattered rows of a column-ordered array would touch all of its memory.
        return Sample(self, step, None if is_column_ordered(self.array) else 1)


def result_type_of(values: Array) -> Float:
    """The type of the results for a block's `values`, on their own device."""
    backend, dtype = backend_of(values), _describe_type(values)[0]
    return dtype if backend.float64_backend is backend else "float32"


def _describe_type(array: Array) -> tuple[Float, int, int]:
    """The result type, the item size, and that size again if the items are integers."""
    dtype = array.dtype
    if isinstance(dtype, np.dtype):
        kind = "float32" if dtype == BFLOAT16 else result_type(dtype)
        return kind, dtype.itemsize, integer_bytes(dtype)
    xp = compat.array_namespace(array)
    if xp.isdtype(dtype, "real floating"):
        size = xp.finfo(dtype).bits // 8
        return ("float32" if size <= 4 else "float64"), size, 0
    if xp.isdtype(dtype, "integral"):
        size = xp.iinfo(dtype).bits // 8
        return "float64", size, size
    return result_type(bool if dtype == xp.bool else complex), 1, 1


def as_array(data: Array) -> Array:
    if type(data) is np.ndarray:
        return data
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        where = tuple(map(int, np.unravel_index(np.argmax(data.mask), data.shape)))
        raise InputError(
            f"The data has masked values, the first at {where}. Drop them, or pass "
            "X.filled(numpy.nan) with ",
            Option("missing", "impute"),
            ".",
        )
    if compat.is_numpy_array(data) or compat.is_dask_array(data):
        return np.asarray(data)
    if not compat.is_array_api_obj(data):
        if (array := np.asarray(data)).ndim == 0:
            raise ValueError(
                "Expected a 2D array, a table, batches of rows or a path, got "
                f"{type(data).__name__}. Convert it, or collect it if it is a lazy query."
            )
        return array
    # A fit is not differentiable, and a graph of every block would hold all their copies.
    return data.detach() if compat.is_torch_array(data) else data
