"""How kernels read a dense block: converted, shifted and weighted as each vector is loaded."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xpca._backend.cpu import jit
from xpca._backend.cpu.jit import Code, Operand, Pointer, Value, kernel
from xpca._backend.cpu.memory import aligned
from xpca._backend.cpu.shifting import is_column_ordered

MOST_LANES = 16
"""Arrays with an entry for each column are padded to a multiple of this."""
# Values in one call of a kernel: few enough that a copy of them stays in cache.
_COPIED_VALUES = 1 << 17
_CALL_VALUES = 1 << 22


def padded(size: int, multiple: int = MOST_LANES) -> int:
    return -(-size // multiple) * multiple


class Part(NamedTuple):
    """Rows of T = diag(roots)·(values − shift), as a kernel's first arguments."""

    n_rows: int
    size: int
    values: np.ndarray
    stride: int
    column_shifts: np.ndarray | None
    row_shifts: np.ndarray | None
    roots: np.ndarray | None


def parts(
    values: np.ndarray, shift: np.ndarray | None, roots: np.ndarray | None, real: type, tile: int
) -> Iterator[Part]:
    """Runs of whole tiles of `tile` rows, then the rest. Each is valid until the next is made.

    `shift` is a row or a column, and `real` the type in which a kernel computes T.
    """
    n_rows, size = values.shape
    if (shift is not None and shift.shape not in [(size,), (n_rows, 1)]) or (
        roots is not None and roots.shape != (n_rows,)
    ):
        raise ValueError("The shift and the weights must match the block's shape.")
    column_shifts: np.ndarray = np.zeros(padded(size), real)
    row_shifts: np.ndarray | None = None
    if shift is not None and shift.ndim == 1:
        column_shifts[:size] = shift
    elif shift is not None:
        row_shifts = np.ascontiguousarray(shift[:, 0], real)
    roots = None if roots is None else np.ascontiguousarray(roots, real)
    in_place = is_readable(values)
    step = tile * max(1, (_CALL_VALUES if in_place else _COPIED_VALUES) // (tile * padded(size)))
    if not in_place:
        dtype = values.dtype if jit.is_plain(values.dtype) else real
        # An odd count of vectors keeps the rows from falling into the same sets of the cache.
        buffer = aligned((padded(min(step, n_rows)), padded(size) | MOST_LANES), dtype)
    for start in range(0, n_rows, step):
        part = values[start : start + step]
        part = part if in_place else _copied(part, buffer)
        yield Part(
            len(part),
            size,
            part,
            part.strides[0] // part.itemsize,
            column_shifts if row_shifts is None else None,
            None if row_shifts is None else row_shifts[start : start + step],
            None if roots is None else roots[start : start + step],
        )


def is_readable(values: np.ndarray) -> bool:
    """Whether a kernel can load vectors straight from the rows of `values`."""
    across, along = values.strides
    return jit.is_plain(values.dtype) and along == values.itemsize and across % along == 0


def _copied(part: np.ndarray, buffer: np.ndarray) -> np.ndarray:
    copy = buffer[: len(part), : part.shape[1]]
    if is_column_ordered(part) and is_readable(part.T):
        stride = part.strides[1] // part.itemsize
        lanes = jit.vector_bytes() // max(4, part.itemsize)
        transpose(*part.shape, part, stride, buffer, buffer.shape[1], lanes=lanes)
    else:
        copy[...] = part
    return copy


@kernel
def transpose(
    code: Code,
    n_rows: Value,
    size: Value,
    values: Pointer,
    stride: Value,
    out: Pointer,
    out_stride: Value,
    *,
    lanes: int,
) -> None:
    """Copy columns that lie `stride` apart to the padded, row-ordered `out`, a square at a time."""
    # Interleaving the two halves of a list of vectors, log₂(lanes) times, transposes it.
    zipped = [lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)]
    with code.loop(0, size, lanes) as left, code.loop(0, n_rows, lanes) as row:
        present, vectors = code.first_lanes(n_rows - row, lanes), []
        for k in range(lanes):
            column = values + (left + k).at_most(size - 1) * stride
            column.prefetch(lanes * stride + row, level=2)
            vectors.append(column.load(row, lanes, present))
        for _ in range(lanes.bit_length() - 1):
            pairs = zip(vectors[: lanes // 2], vectors[lanes // 2 :], strict=True)
            vectors = [a.take(h, b) for a, b in pairs for h in (zipped[:lanes], zipped[lanes:])]
        for k, vector in enumerate(vectors):
            out.store((row + k) * out_stride + left, vector)


@dataclass
class Rows:
    """A `Part` inside a kernel. Past its last row or column, T reads as zero."""

    code: Code
    lanes: int
    n_rows: Value
    size: Value
    values: Pointer
    stride: Value
    column_shifts: Pointer | None
    row_shifts: Pointer | None
    roots: Pointer | None

    @property
    def real(self) -> np.dtype:
        shifts = self.column_shifts or self.row_shifts
        assert shifts
        return shifts.dtype

    def tile(self, top: Value, most: Operand) -> "Rows":
        """Up to `most` rows from `top` on."""
        count, values = (self.n_rows - top).at_most(most), self.values + top * self.stride
        row_shifts, roots = (array and array + top for array in (self.row_shifts, self.roots))
        head = self.code, self.lanes, count, self.size, values, self.stride, self.column_shifts
        return Rows(*head, row_shifts, roots)

    def row(self, index: Value) -> "Row":
        inside = index.at_most(self.n_rows - 1)
        length = self.code.where(index < self.n_rows, self.size, 0).astype("i4")
        shift, root = (array[inside] if array else None for array in (self.row_shifts, self.roots))
        return Row(self, self.values + inside * self.stride, length, shift, root)


class Row(NamedTuple):
    rows: Rows
    values: Pointer
    length: Value
    shift: Value | None
    root: Value | None

    def stored(self, column: Value) -> Value:
        """A vector of the values as they are."""
        return self.values.load(column, self.rows.lanes, self._present(column))

    def shifted(self, column: Value) -> Value:
        """A vector of T."""
        rows = self.rows
        shift = rows.column_shifts.load(column, rows.lanes) if rows.column_shifts else self.shift
        vector = self.stored(column).astype(rows.real) - shift
        vector = rows.code.where(self._present(column), vector, 0)
        return vector * self.root if self.root else vector

    def _present(self, column: Value) -> Value:
        lanes = self.rows.code.constant(list(range(self.rows.lanes)), "i4")
        return lanes + column.astype("i4") < self.length
