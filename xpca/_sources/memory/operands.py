"""The arguments of `xpca.ascent`: a whole matrix and a vector, of one library, device and type."""

import inspect
import math
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import numpy as np

from xpca._backend import backend_of, is_sparse, to_numpy
from xpca._sources.memory.arrays import ArrayReader, result_type_of
from xpca._types import Array

_P = ParamSpec("_P")
_T = TypeVar("_T")

# The squares of values within this factor of 1 are far from float32's limits.
_SAFE_RANGE = 2.0**30


def takes_arrays(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Turn the arguments `X` and `w` into float arrays, and run the call on their device."""
    signature = inspect.signature(function)

    @wraps(function)
    def call(*args: _P.args, **keywords: _P.kwargs) -> _T:
        given = signature.bind(*args, **keywords).arguments
        reader = _reader(given["X"] if "X" in given else _as_row(given["w"]))
        with reader.layout.home.active():
            matrix = _floats(reader)
            if "X" in given:
                given["X"] = matrix
            if "w" in given:
                given["w"] = vector_for(matrix, given["w"])
            return function(**given)  # type: ignore[call-arg]

    return call


def vector_for(X: Array, w: Array) -> Array:
    """`w` in the library, device and type of X, which has a column for each of its entries."""
    w = _floats(_reader(_as_row(w)))[0, :]
    if w.shape[0] != X.shape[1]:
        raise ValueError(
            f"w has {w.shape[0]} entries, and needs one for each of {X.shape[1]} columns."
        )
    return backend_of(X).asarray(w, result_type_of(X))


def require_finite(X: Array) -> None:
    if not math.isfinite(_peak(X)):
        row, column = np.argwhere(~np.isfinite(to_numpy(X)))[0]
        raise ValueError(
            f"The data has NaN or infinity, first at row {row}, column {column}. "
            "Drop or fill those values."
        )


def in_safe_unit(values: Array) -> tuple[Array, float]:
    """`values` over a power of two, so that squares neither overflow nor vanish, and that power."""
    peak = _peak(values)
    if not 0 < peak < math.inf or 1 / _SAFE_RANGE < peak < _SAFE_RANGE:
        return values, 1.0
    unit = 2.0 ** math.floor(math.log2(peak))
    return values / unit, unit


def length(vector: Array) -> float:
    vector, unit = in_safe_unit(vector)
    return math.sqrt(vector @ vector) * unit


def _peak(values: Array) -> float:
    xp = backend_of(values).xp
    return float(xp.max(xp.abs(values)))


def _reader(X: Array) -> ArrayReader:
    if is_sparse(X):
        raise ValueError("xpca.ascent takes dense arrays. Pass X.toarray(), or use xpca.PCA.")
    return ArrayReader(X)


def _floats(reader: ArrayReader) -> Array:
    return reader.layout.home.asarray(reader.rows(0, reader.array.shape[0]), reader.layout.dtype)


def _as_row(w: Array) -> Array:
    w = w if hasattr(w, "__dlpack__") else np.asarray(w)
    if w.ndim != 1:
        raise ValueError(f"w must be a vector, not an array of shape {tuple(w.shape)}.")
    return w[None, :]
