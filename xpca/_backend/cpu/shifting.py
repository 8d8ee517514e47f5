"""Tiles of a NumPy array, less a shift, made in one reused buffer at the speed of a copy."""

from collections.abc import Iterator

import numpy as np

from xpca._backend.cpu.memory import aligned
from xpca._types import Array, Float

# Entries in a loop of NumPy's that runs at full speed, with its shift in the first-level cache.
_LONG_ROW = 2048
# Under this many entries, preparing costs more than it saves.
_SMALL = 16 * _LONG_ROW


def is_column_ordered(values: Array) -> bool:
    strides = getattr(values, "strides", None)
    return isinstance(strides, tuple) and abs(strides[0]) < abs(strides[1])


def suits_blas(values: np.ndarray, dtype: str) -> bool:
    return values.dtype == dtype and min(values.strides) == values.itemsize


def tiles(
    values: np.ndarray, shift: np.ndarray | None, dtype: Float, rows: int
) -> Iterator[tuple[slice, np.ndarray]]:
    """As `Backend.tiles`."""
    count, width = values.shape
    if values.size <= _SMALL and count <= rows:
        yield slice(0, count), np.asarray(values if shift is None else values - shift, dtype)
        return
    in_place = shift is None and suits_blas(values, dtype)
    buffer = None if in_place else aligned((min(rows, count) * width,), dtype)
    for start in range(0, count, rows):
        span = slice(start, min(start + rows, count))
        part = values[span]
        if buffer is None:
            yield span, part
            continue
        tile = buffer[: part.size]
        tile = tile.reshape(width, -1).T if is_column_ordered(values) else tile.reshape(-1, width)
        if shift is None:
            np.copyto(tile, part, "unsafe")
        else:
            subtract(part, shift if shift.ndim == 1 else shift[span], tile)
        yield span, tile


def subtract(values: np.ndarray, shift: np.ndarray, out: np.ndarray) -> None:
    """Write `values - shift` to `out`. `shift` is a row or a column."""
    if values.size <= _SMALL // 8:
        np.subtract(values, shift, out=out)
        return
    # NumPy's loops are slow over short rows, so several are taken as one.
    fold = _LONG_ROW // values.shape[1]
    if fold > 1 and shift.ndim == 1 and values.flags.c_contiguous and out.flags.c_contiguous:
        whole, shape = len(values) // fold * fold, (-1, fold * len(shift))
        np.subtract(values[whole:], shift, out=out[whole:])
        values, out = values[:whole].reshape(shape), out[:whole].reshape(shape)
        shift = shift[None].repeat(fold, axis=0).ravel()
    with np.errstate():
        # With a longer buffer, NumPy would copy the shift out to it again and again.
        np.setbufsize(_LONG_ROW // 2)
        np.subtract(values, shift, out=out)
