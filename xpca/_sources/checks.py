"""What every input must be: a matrix of real numbers."""

import math
import sys
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from xpca._errors import InputError, Option
from xpca._sources.base import NoRowsError
from xpca._types import Float


def is_a(data: object, library: str, *kinds: str) -> bool:
    """Whether `data` is of one of these classes. If it is, their library is loaded already."""
    module = sys.modules.get(library)
    return module is not None and isinstance(data, tuple(getattr(module, kind) for kind in kinds))


def result_type(dtype: DTypeLike) -> Float:
    """The type of the results for values of a NumPy `dtype`, which must be real numbers."""
    dtype = np.dtype(dtype)
    if dtype.kind == "c":
        raise ValueError("Complex data not supported. Pass the real part or the magnitudes.")
    if dtype.kind in "USTMm" or not (dtype.kind in "fO" or np.can_cast(dtype, np.float64)):
        kind = "text (strings)" if dtype.kind in "UST" else f"values of type {dtype}"
        raise ValueError(f"The data holds {kind}, and PCA needs numbers. Convert or drop them.")
    return "float32" if dtype.kind in "fV" and dtype.itemsize <= 4 else "float64"


def integer_bytes(dtype: DTypeLike) -> int:
    """The item size of a NumPy `dtype` of integers or booleans, otherwise 0."""
    dtype = np.dtype(dtype)
    return dtype.itemsize if dtype.kind in "biu" else 0


def matrix_shape(shape: Sequence[int], sample_axes: int | None = None) -> tuple[int, int]:
    """The rows and columns of an array whose first `sample_axes` axes count samples.

    Only a 2D array can do without `sample_axes`. There may be no rows.
    """
    shape = tuple(shape)
    if sample_axes is None and len(shape) == 2 and shape[1] != 0:
        return shape[0], shape[1]
    got = f"Expected a 2D array of rows and columns, got a {len(shape)}D array of shape {shape}."
    if len(shape) < 2:
        raise ValueError(
            f"{got} Reshape your data: X.reshape(1, -1) for one sample, or X.reshape(-1, 1) for "
            "one feature."
        )

    def split(axes: int) -> tuple[int, int]:
        return math.prod(shape[:axes]), math.prod(shape[axes:])

    if sample_axes is None and len(shape) > 2:
        last = len(shape) - 1
        raise InputError(
            f"{got} Say how many of its leading axes count samples. ",
            Option("sample_axes", last),
            " reads it like (batch, tokens, hidden), as {:,} × {:,}. ".format(*split(last)),
            Option("sample_axes", 1),
            " reads it like (time, lat, lon), as {:,} × {:,}. ".format(*split(1)),
            "In Python, this is an option of xpca.Files, which takes arrays too.",
        )
    if sample_axes is not None and not 0 < sample_axes < len(shape):
        raise InputError(
            Option("sample_axes", sample_axes),
            f" must leave an axis for the samples and one for the features, but the shape is "
            f"{shape}. Pass a count from 1 to {len(shape) - 1}.",
        )
    n_rows, n_columns = split(sample_axes or 1)
    if n_columns == 0:
        raise ValueError(
            f"The data has no columns: 0 feature(s) (shape={shape}) while a minimum of 1 is "
            "required."
        )
    return n_rows, n_columns


def require_matrix(shape: Sequence[int], sample_axes: int | None = None) -> tuple[int, int]:
    """As `matrix_shape`, for an input that must have rows."""
    if len(shape) in (1, 2) and shape[0] == 0:
        raise NoRowsError
    n_rows, n_columns = matrix_shape(shape, sample_axes)
    if n_rows == 0:
        raise NoRowsError
    return n_rows, n_columns
