"""T·V and Tᵀ(T·V) for a thin V, where T is a dense block less a shift.

BLAS waits for each tile to arrive from memory, and needs a shifted copy of it. This kernel cuts a
tile of `SIDE` rows into squares, shifts each as it comes to it, multiplies it twice while it is in
cache, and fetches the next tile meanwhile. Sums move to float64 after at most `SIDE` terms.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xpca._backend.cpu import jit
from xpca._backend.cpu.jit import Code, Pointer, Symbol, Value, kernel
from xpca._backend.cpu.memory import CACHE_LINE, aligned, aligned_zeros
from xpca._backend.cpu.shifted_rows import Rows, is_readable, padded, parts
from xpca._backend.cpu.shifting import is_column_ordered
from xpca._types import Float

SIDE = 96
# Rows that one round of a loop copies.
_COPIED_ROWS = 4
_Fetch = Callable[[Value, Value], Pointer]
"""What to fetch from memory, given a patch's first row and the term that is being added."""


def times(values: np.ndarray, shift: np.ndarray | None, thin: np.ndarray) -> np.ndarray:
    """T·thin, in the type of `thin`."""
    out = np.empty((len(values), padded(thin.shape[1], _lanes(thin))), thin.dtype)
    _run(values, shift, thin, None, None, out, None)
    return out[:, : thin.shape[1]]


class ShiftedOperand(NamedTuple):
    """T as an `Operand`."""

    values: np.ndarray
    shift: np.ndarray | None
    dtype: Float

    def times(self, thin: np.ndarray) -> np.ndarray:
        return times(self.values, self.shift, np.asarray(thin, self.dtype))

    def transposed_times(self, other: np.ndarray) -> np.ndarray:
        return times(self.values.T, _turned(self.shift), np.asarray(other, self.dtype))

    def short_transposed_times(self, other: np.ndarray) -> np.ndarray:
        return self._replace(dtype="float64").transposed_times(other)


def normal_product(
    values: np.ndarray,
    shift: np.ndarray | None,
    thin: np.ndarray,
    centre: np.ndarray | None,
    weights: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """TᵀS and the column sums of S in float64, where S = diag(weights)·(T·thin − centre)."""
    size, used = thin.shape
    # The last row is for the sums.
    product = aligned_zeros((padded(size, SIDE) + 1, padded(used, _lanes(thin))), np.float64)
    if weights is not None:
        weights = np.ascontiguousarray(np.broadcast_to(weights, len(values)), np.float64)
    _run(values, shift, thin, centre, weights, None, product)
    return product[:size, :used], product[-1, :used]


def _turned(shift: np.ndarray | None) -> np.ndarray | None:
    """The shift of the transpose."""
    return shift if shift is None else shift[:, None] if shift.ndim == 1 else shift[:, 0]


def _lanes(thin: np.ndarray) -> int:
    return jit.vector_bytes() // thin.itemsize


def _run(
    values: np.ndarray,
    shift: np.ndarray | None,
    thin: np.ndarray,
    centre: np.ndarray | None,
    weights: np.ndarray | None,
    out: np.ndarray | None,
    product: np.ndarray | None,
) -> None:
    """Pad the operands, and call the kernel on each part of `values`."""
    (size, used), lanes = thin.shape, _lanes(thin)
    if size != values.shape[1]:
        raise ValueError(f"Can't multiply shapes {values.shape} and {thin.shape}.")
    width = padded(used, lanes)
    factors, centres = aligned_zeros((size, width), thin.dtype), np.zeros(width)
    factors[:, :used], centres[:used] = thin, 0 if centre is None else centre
    squares = aligned((1 if product is None else -(-size // SIDE), SIDE, SIDE), thin.dtype)
    scores = aligned((SIDE, width), np.float64), aligned((SIDE, width), thin.dtype)
    real = np.result_type(thin, thin if shift is None else shift).type
    # Columns are read in place as the rows of the transpose.
    transposed = is_column_ordered(values) and is_readable(values.T)
    if transposed:
        pieces = parts(values.T, _turned(shift), None, real, size)
    else:
        pieces = parts(values, shift, None, real, SIDE)
    start = 0
    for part in pieces:
        by_row = (None if array is None else array[start:] for array in (weights, out))
        arrays = factors, centres, *by_row, product, squares, *scores
        in_place = shift is None and part.values.dtype == thin.dtype
        multiply(width, *arrays, *part, lanes=lanes, transposed=transposed, in_place=in_place)
        start += part.n_rows


@kernel
def multiply(
    code: Code,
    width: Value,
    thin: Pointer,
    centre: Pointer,
    weights: Pointer | None,
    out: Pointer | None,
    product: Pointer | None,
    squares: Pointer,
    wide_scores: Pointer,
    scores: Pointer,
    *part: Symbol,
    lanes: int,
    transposed: bool,
    in_place: bool,
) -> None:
    """Write the scores to `out`, or else add their product with Tᵀ to `product`.

    `transposed` says that `part` holds Tᵀ, and `in_place` that it needs no shift or conversion.
    """
    rows = Rows(code, lanes, *part)
    n_rows, size = (rows.size, rows.n_rows) if transposed else (rows.n_rows, rows.size)

    def corner(top: Value, left: Value) -> tuple[Value, Value]:
        return (left, top) if transposed else (top, left)

    def source(top: Value, left: Value) -> Pointer:
        first, column = corner(top, left)
        return rows.values + (first * rows.stride + column)

    def square_at(top: Value, left: Value, is_new: bool) -> _Square:
        shape = (n_rows - top).at_most(SIDE), (size - left).at_most(SIDE)
        values, stride = squares + left * SIDE if product else squares, code.integer(SIDE)
        copied = code.constant([1], bool)
        if in_place:
            # A patch would read past the end of a square that is cut short.
            copied = (shape[0].at_most(shape[1]) if product else shape[0]) < SIDE
        if is_new:
            with code.when(copied):
                _copy_square(rows, *corner(top, left), values)
        if in_place:
            values = values.either(copied, source(top, left))
            stride = code.where(copied, stride, rows.stride)
        return _Square(values, shape, (1, stride) if transposed else (stride, 1))

    def square_ahead(top: Value, left: Value) -> _Fetch:
        # The last patch starts at row 84 or 90, and the fetches must reach all 96 columns.
        start = source(top, left)
        return lambda patch, term: start + term * rows.stride + patch * 4 // 3

    def tile_ahead(top: Value, left: Value) -> _Fetch:
        if transposed:
            return square_ahead(top + SIDE, left)
        # Memory is fastest when it is read in order.
        start = source(top + SIDE, left * SIDE)
        return lambda patch, term: start + patch * SIDE + term * _rows_in_patch()

    with code.loop(0, n_rows, SIDE) as top:
        with code.loop(0, SIDE * width, lanes) as i:
            wide_scores.store(i, code.zeros("f8", lanes))
        with code.loop(0, size, SIDE) as left:
            fetches = [square_ahead(top, left + SIDE)]
            fetches += [] if product else [tile_ahead(top, left)]
            square = square_at(top, left, is_new=True)
            square.add_product(thin + left * width, wide_scores, width, lanes, fetches)

        with code.loop(0, (n_rows - top).at_most(SIDE)) as row, code.loop(0, width, lanes) as k:
            score = wide_scores.load(row * width + k, lanes) - centre.load(k, lanes)
            score = (score * weights[top + row] if weights else score).astype(thin.dtype)
            (out + top * width if out else scores).store(row * width + k, score)
            if product:
                product.increase((size + SIDE - 1) // SIDE * SIDE * width + k, score.astype("f8"))

        if product:
            with code.loop(0, size, SIDE) as left:
                target = product + left * width
                fetches = [tile_ahead(top, left), _rows_ahead(target, width)]
                turned = square_at(top, left, is_new=False).transposed()
                turned.add_product(scores, target, width, lanes, fetches)


def _rows_in_patch() -> int:
    # Two vectors for each of these rows fill three quarters of the registers.
    return 12 if jit.vector_bytes() == 64 else 6


def _rows_ahead(out: Pointer, width: Value) -> _Fetch:
    return lambda patch, term: out + patch * width + term * (CACHE_LINE // 8)


def _copy_square(rows: Rows, first: Value, column: Value, staged: Pointer) -> None:
    """Copy the square of `rows` that starts at row `first` and at `column`."""
    code = rows.code
    with code.loop(0, (rows.n_rows - first).at_most(SIDE), _COPIED_ROWS) as i:
        group = [rows.row(first + i + k) for k in range(_COPIED_ROWS)]
        with code.loop(0, (rows.size - column).at_most(SIDE), rows.lanes) as j:
            for k, row in enumerate(group):
                staged.store((i + k) * SIDE + j, row.shifted(column + j).astype(staged.dtype))


class _Square(NamedTuple):
    values: Pointer
    shape: tuple[Value, Value]
    strides: tuple[Value | int, Value | int]

    def transposed(self) -> "_Square":
        return _Square(self.values, self.shape[::-1], self.strides[::-1])

    def add_product(
        self, right: Pointer, out: Pointer, width: Value, lanes: int, fetches: list[_Fetch]
    ) -> None:
        """Add this square times `right` to `out`, by patches whose sums stay in registers."""
        code, height, paired = right.code, _rows_in_patch(), width & (-2 * lanes)
        with code.loop(0, self.shape[0], height) as patch:
            left = self.values + patch * self.strides[0]
            for n_vectors, span in {2: (code.integer(0), paired), 1: (paired, width)}.items():
                with code.loop(*span, n_vectors * lanes) as k:
                    totals = [code.zeros(right.dtype, lanes)] * (height * n_vectors)
                    with code.loop(0, self.shape[1], carry=totals) as term:
                        for fetch in fetches:
                            fetch(patch, term).prefetch(0, level=2)
                        lefts, rights = left + term * self.strides[1], right + (term * width + k)
                        vectors = [rights.load(v * lanes, lanes) for v in range(n_vectors)]
                        for i in range(height):
                            factor = lefts[i * self.strides[0]].broadcast(lanes)
                            for v, vector in enumerate(vectors, i * n_vectors):
                                totals[v] += factor * vector
                    for i in range(height):
                        line = out + ((patch + i) * width + k)
                        for v in range(n_vectors):
                            line.increase(v * lanes, totals[i * n_vectors + v].astype("f8"))
