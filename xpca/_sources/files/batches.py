"""From Arrow columns to the parts of a block."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xpca._sources.files.arrow import as_vector
from xpca._sources.files.base import FileError
from xpca._sources.files.cells import NotANumberError, parse_numbers

Locate = Callable[[int], str]
"""Says where a row of a batch is in its file, such as "Line 7"."""


def numbers_in(
    cells: Any, name: str, locate: Locate, remedy: str, marks: Sequence[Any] = ()
) -> Any:
    """A column of text as numbers. `marks` are the decimal and the thousands mark."""
    try:
        return parse_numbers(cells, *marks)
    except NotANumberError as error:
        cell = cells[error.row].as_py()[:40]
        raise FileError(
            f"{locate(error.row)}, column {name!r}: {cell!r} is not a number. {remedy}"
        ) from None


def weights_in(column: Any, name: str, locate: Locate) -> np.ndarray:
    weights = as_vector(column)
    valid = np.isfinite(weights) & (weights >= 0)
    if not valid.all():
        row = int(np.argmin(valid))
        raise FileError(
            f"{locate(row)}, column {name!r}: weights must be finite and not negative, but this "
            f"one is {weights[row]}. Give it 0 to leave the row out."
        )
    return weights
