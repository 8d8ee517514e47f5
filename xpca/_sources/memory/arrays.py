"""Dense arrays in memory, of any library. Blocks are views."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import array_api_compat as compat
import numpy as np

from xpca._backend import backend_of
from xpca._backend.cpu.shifting import is_column_ordered
from xpca._errors import InputError, Option
from xpca._sources.base import Block, Layout, Loader, NoRowsError, Reader
from xpca._types import Array, Float

_SAMPLE_RUNS = 8


def result_type(dtype: Any) -> Float:
    """The type of the results for values of a NumPy `dtype`, which must be real numbers."""
    dtype = np.dtype(dtype)
    if dtype.kind == "c":
        raise ValueError("Complex data not supported. Pass the real part or the magnitudes.")
    if dtype.kind in "USTMm" or not (dtype.kind in "fO" or np.can_cast(dtype, np.float64)):
        kind = "text (strings)" if dtype.kind in "UST" else f"values of type {dtype}"
        raise ValueError(f"The data holds {kind}, and PCA needs numbers. Convert or drop them.")
    return "float32" if dtype.kind in "fV" and dtype.itemsize <= 4 else "float64"


def integer_bytes(dtype: Any) -> int:
    """The item size of a NumPy `dtype` of integers or booleans, otherwise 0."""
    dtype = np.dtype(dtype)
    return dtype.itemsize if dtype.kind in "biu" else 0


def result_type_of(values: Array) -> Float:
    """The type of the results for a block's `values`, on their own device."""
    backend = backend_of(values)
    return (
        _describe_type(values, backend.xp)[0] if backend.float64_backend is backend else "float32"
    )


def require_matrix(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"Expected a 2D array of rows and columns, got a {len(shape)}D array of shape "
            f"{tuple(shape)}. Reshape your data: X.reshape(1, -1) for one sample, or "
            "X.reshape(len(X), -1) for one row per sample."
        )
    if shape[0] == 0:
        raise NoRowsError
    if shape[1] == 0:
        raise ValueError(
            f"The data has no columns: 0 feature(s) (shape={tuple(shape)}) while a minimum of 1 "
            "is required."
        )


class SlicedReader(Reader):
    """An input of known length that gives any run of rows."""

    def rows(self, start: int, stop: int) -> Array:
        raise NotImplementedError

    def loaders(self, rows: int) -> Iterator[Loader]:
        n_rows = self.layout.n_rows or 0
        for start in range(0, n_rows, rows):
            yield partial(self.block, start, min(start + rows, n_rows))

    def block(self, start: int, stop: int) -> Block:
        return Block(self.rows(start, stop), start)

    def sampled_in_runs(self, step: int) -> Reader:
        return RunSample(self, self.block, step)


class RunSample(Reader):
    """One row in `step` of `reader`, in a few runs that `load(start, stop)` gives."""

    def __init__(self, reader: Reader, load: Callable[[int, int], Block], step: int) -> None:
        n_rows = reader.layout.n_rows or 0
        period = max(1, n_rows // _SAMPLE_RUNS)
        self._load, self._run = load, max(1, period // step)
        self._starts = range(0, n_rows, period)[:_SAMPLE_RUNS]
        self.layout = reader.layout._replace(n_rows=self._run * len(self._starts))
        self.loaded_row_bytes = reader.loaded_row_bytes

    def loaders(self, rows: int) -> Iterator[Loader]:
        for first in self._starts:
            stop = first + self._run
            for start in range(first, stop, rows):
                yield partial(self._load, start, min(start + rows, stop))


class ArrayReader(SlicedReader):
    def __init__(self, data: Any, names: tuple[Any, ...] | None = None) -> None:
        self.array = array = _as_array(data)
        require_matrix(array.shape)
        home = backend_of(array)
        dtype, itemsize = result_type_of(array), _describe_type(array, home.xp)[1]
        n_rows, n_columns = array.shape
        is_numpy_type = isinstance(array.dtype, np.dtype)
        whole = (
            integer_bytes(array.dtype)
            if is_numpy_type
            else home.xp.isdtype(array.dtype, ("bool", "integral"))
        )
        self.layout = Layout(
            n_rows,
            n_columns,
            dtype,
            itemsize * n_columns,
            home,
            names,
            integer_bytes=itemsize if whole else 0,
        )
        self._converts = isinstance(array, np.ndarray) and array.dtype.kind in "OV"
        if self._converts or compat.is_jax_array(array):
            self.loaded_row_bytes = 8 * n_columns

    def rows(self, start: int, stop: int) -> Array:
        rows = self.array[start:stop, :]
        return _numbers(rows, self.layout.dtype) if self._converts else rows

    def transposed(self) -> Reader:
        return ArrayReader(self.array.mT)

    def sampled(self, step: int) -> Reader | None:
        # Spaced rows of a column-ordered array touch all of its memory.
        by_columns = is_column_ordered(self.array)
        return self.sampled_in_runs(step) if by_columns else ArrayReader(self.array[::step, :])


def _as_array(data: Any) -> Array:
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        where = tuple(map(int, np.unravel_index(np.argmax(data.mask), data.shape)))
        raise InputError(
            f"The data has masked values, the first at {where}. Drop them, or pass "
            "X.filled(numpy.nan) with ",
            Option("missing", "impute"),
            ".",
        )
    if isinstance(data, np.ndarray | np.generic) or not compat.is_array_api_obj(data):
        return np.asarray(data)
    if not compat.is_torch_array(data):
        return data
    if str(data.layout) != "torch.strided":
        raise ValueError("Sparse tensors are not supported. Pass a SciPy or CuPy sparse matrix.")
    # A fit is not differentiable, and a graph of every block would hold all their copies.
    return data.detach()


def _describe_type(array: Array, xp: Any) -> tuple[Float, int]:
    if isinstance(array.dtype, np.dtype):
        return result_type(array.dtype), array.dtype.itemsize
    if xp.isdtype(array.dtype, "real floating"):
        size = xp.finfo(array.dtype).bits // 8
        return ("float32" if size <= 4 else "float64"), size
    if xp.isdtype(array.dtype, "integral"):
        return "float64", xp.iinfo(array.dtype).bits // 8
    return result_type(bool if array.dtype == xp.bool else complex), 1


def _numbers(rows: np.ndarray, dtype: Float) -> np.ndarray:
    try:
        return rows.astype(dtype)
    except ValueError as error:
        raise ValueError(f"The data holds text, and PCA needs numbers: {error}.") from None
