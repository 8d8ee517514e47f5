"""Products, sums and the scatter of a CSR matrix X with valid indices, in any order.

SciPy's loops are built for any CPU and any width. With the width fixed, a dense row stays in
vector registers, and the rows that later entries will need are fetched ahead.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from xpca._backend.cpu.column_sums import add_compensated
from xpca._backend.cpu.jit import Code, Pointer, Symbol, Value, kernel
from xpca._backend.cpu.memory import CACHE_LINE, aligned, aligned_zeros
from xpca._types import Array

# The vector registers of AVX2 and NEON hold this much of a dense row, with some to spare.
_PANEL_BYTES = 6 * CACHE_LINE
# Rows between gathering and scattering, so that each has the cache to itself for a while.
_TILE_ROWS = 2048
# Entries between fetching a dense row and using it: enough to cover the last-level cache's delay.
_AHEAD = 32
# The entries themselves come from main memory, so they are fetched earlier still.
_ENTRIES_AHEAD = 256
# Independent sums of vectors, so that an addition need not wait for the one before.
_CHAINS = 4


def times(matrix: Array, dense: np.ndarray) -> np.ndarray:
    """X·dense, in the type of `dense`."""
    _require_rows(dense, matrix.shape[1], matrix)
    panels = []
    for panel, used in _panels(dense):
        scores = aligned((matrix.shape[0], panel.shape[1]), panel.dtype)
        multiply(panel, scores, *[None] * 5, *_arguments(matrix), width=panel.shape[1])
        panels.append(scores[:, :used])
    return _side_by_side(panels)


def transposed_times(matrix: Array, dense: np.ndarray) -> np.ndarray:
    """Xᵀ·dense, in float64."""
    _require_rows(dense, matrix.shape[0], matrix)
    return _side_by_side([_sum(matrix, None, panel)[:-1, :used] for panel, used in _panels(dense)])


def normal_product(
    matrix: Array, thin: np.ndarray, centre: np.ndarray | None, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """XᵀS and the column sums of S in float64, where S = diag(weights)·(X·thin − centre)."""
    _require_rows(thin, matrix.shape[1], matrix)
    centre = np.zeros(thin.shape[1]) if centre is None else centre
    weights, panels = _row_weights(matrix, weights), []
    centres = _panels(np.asarray(centre, thin.dtype)[None, :])
    for (panel, used), (centre, _) in zip(_panels(thin), centres, strict=True):
        scores = aligned((_TILE_ROWS, panel.shape[1]), panel.dtype)
        panels.append(_sum(matrix, panel, scores, centre, weights)[:, :used])
    total = _side_by_side(panels)
    return total[:-1], total[-1]


def column_sums(matrix: Array, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Σwx and Σwx² for each column, in float64."""
    totals = aligned_zeros((matrix.shape[1], 2, 2), np.float64)
    add_sums(totals, _row_weights(matrix, weights), *_arguments(matrix))
    with np.errstate(invalid="ignore"):
        return totals[:, 0, 0] + totals[:, 1, 0], totals[:, 0, 1] + totals[:, 1, 1]


def dense_columns(matrix: Array, columns: np.ndarray) -> np.ndarray:
    """These distinct columns in float64, if no entry is stored twice."""
    # All other columns go to one spare place.
    places = np.full(matrix.shape[1], len(columns), np.int32)
    places[columns] = np.arange(len(columns))
    dense = np.zeros((matrix.shape[0], len(columns) + 1))
    copy_entries(dense, dense.shape[1], places, *_arguments(matrix))
    return dense[:, :-1]


def scatter(matrix: Array, weights: np.ndarray | None) -> np.ndarray:
    """The lower triangle of Xᵀ·diag(weights)·X in float64, if no entry is stored twice."""
    total = np.zeros((matrix.shape[1],) * 2)
    add_scatter(total, _row_weights(matrix, weights), *_arguments(matrix))
    return total


def _require_rows(dense: np.ndarray, n_rows: int, matrix: Array) -> None:
    if len(dense) != n_rows:
        raise ValueError(f"Can't multiply shapes {matrix.shape} and {dense.shape}.")


def _row_weights(matrix: Array, weights: np.ndarray | None) -> np.ndarray:
    every_row = np.broadcast_to(1.0 if weights is None else weights, matrix.shape[0])
    return np.ascontiguousarray(every_row, np.float64)


def _arguments(matrix: Array) -> tuple[int | np.ndarray, ...]:
    pointers, indices, data = map(
        np.ascontiguousarray, (matrix.indptr, matrix.indices, matrix.data)
    )
    return *matrix.shape, pointers, indices, data


def _panels(dense: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
    """Runs of columns, padded so that no row straddles cache lines needlessly, and their widths."""
    step, line = _PANEL_BYTES // dense.itemsize, CACHE_LINE // dense.itemsize
    for start in range(0, dense.shape[1], step):
        panel = dense[:, start : start + step]
        used = panel.shape[1]
        width = min(1 << (used - 1).bit_length(), -(-used // line) * line)
        if used < width or not panel.flags.c_contiguous or panel.ctypes.data % CACHE_LINE:
            panel = aligned_zeros((len(dense), width), dense.dtype)
            panel[:, :used] = dense[:, start : start + step]
        yield panel, used


def _side_by_side(panels: list[np.ndarray]) -> np.ndarray:
    return panels[0] if len(panels) == 1 else np.hstack(panels)


def _sum(
    matrix: Array,
    thin: np.ndarray | None,
    scores: np.ndarray,
    centre: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """XᵀS, with the column sums of S as a last row."""
    shape = matrix.shape[1] + 1, scores.shape[1]
    total, recent = aligned_zeros(shape, np.float64), aligned_zeros(shape, scores.dtype)
    arrays = thin, scores, centre, weights, total, recent, np.zeros(len(total), np.uint8)
    multiply(*arrays, *_arguments(matrix), width=shape[1])
    return np.add(total, recent, out=total)


@dataclass
class _Matrix:
    """X inside a kernel."""

    code: Code
    n_rows: Value
    size: Value
    pointers: Pointer
    indices: Pointer
    data: Pointer

    def span(self, row: Value) -> tuple[Value, Value]:
        return self.pointers[row].astype("i8"), self.pointers[row + 1].astype("i8")

    def column(self, entry: Value) -> Value:
        return self.indices[entry].astype("i8")


@dataclass
class _Dense:
    """A thin matrix inside a kernel. Its rows are lists of vectors, which begin at `starts`."""

    values: Pointer
    starts: range

    def read(self, row: Value) -> list[Value]:
        return [self._row(row).load(k, self.starts.step) for k in self.starts]

    def write(self, row: Value, vectors: list[Value]) -> None:
        for k, vector in zip(self.starts, vectors, strict=True):
            self._row(row).store(k, vector)

    def increase(self, row: Value, vectors: list[Value]) -> None:
        for k, vector in zip(self.starts, vectors, strict=True):
            self._row(row).increase(k, vector.astype(self.values.dtype))

    def zeros(self) -> list[Value]:
        return [self.values.code.zeros(self.values.dtype, self.starts.step)] * len(self.starts)

    def entry(self, matrix: _Matrix, entry: Value, last: Value) -> tuple[Value, Value]:
        """The row that an entry points to, and its value. Fetches the row for a later entry."""
        ahead = self._row(matrix.column((entry + _AHEAD).at_most(last)))
        for k in self.starts:
            ahead.prefetch(k)
        return matrix.column(entry), matrix.data[entry].astype(self.values.dtype)

    def _row(self, row: Value) -> Pointer:
        return self.values + row * self.starts.stop


@kernel
def multiply(
    code: Code,
    thin: Pointer | None,
    scores: Pointer,
    centre: Pointer | None,
    weights: Pointer | None,
    total: Pointer | None,
    recent: Pointer | None,
    counts: Pointer | None,
    *arguments: Symbol,
    width: int,
) -> None:
    """With `thin`, write X·thin to `scores`. With `total`, add Xᵀ·scores to it and to `recent`.

    With both, `scores` holds only a tile of rows, which are centred and weighted in between.
    """
    matrix = _Matrix(code, *arguments)
    starts = range(0, width, min(width, CACHE_LINE // scores.dtype.itemsize))
    last = matrix.pointers[matrix.n_rows].astype("i8") - 1
    with code.loop(0, matrix.n_rows, _TILE_ROWS) as top:
        height = (matrix.n_rows - top).at_most(_TILE_ROWS)
        tile = _Dense(scores if centre else scores + top * width, starts)
        if thin:
            with code.loop(0, height) as row:
                vectors = _gather(matrix, top + row, last, _Dense(thin, starts))
                if centre and weights and total:
                    pairs = zip(vectors, _Dense(centre, starts).read(code.integer(0)), strict=True)
                    wide = ((v - c).astype("f8") * weights[top + row] for v, c in pairs)
                    vectors = [vector.astype(scores.dtype) for vector in wide]
                    _Dense(total, starts).increase(matrix.size, vectors)
                tile.write(row, vectors)
        if total and recent and counts:
            with code.loop(0, height) as row:
                sums = _Dense(total, starts), _Dense(recent, starts)
                _scatter(matrix, top + row, last, tile.read(row), *sums, counts)


def _gather(matrix: _Matrix, row: Value, last: Value, thin: _Dense) -> list[Value]:
    """A row of X·thin is a sum of the rows of `thin` that its entries point to."""
    (start, stop), n_vectors = matrix.span(row), len(thin.starts)
    n_chains = max(1, _CHAINS // n_vectors)
    sums, middle = thin.zeros() * n_chains, start + ((stop - start) & -n_chains)
    for step, span in {1: (middle, stop), n_chains: (start, middle)}.items():
        with matrix.code.loop(*span, step, carry=sums) as entry:
            for array in (matrix.indices, matrix.data):
                array.prefetch(entry + _ENTRIES_AHEAD)
            for chain in range(step):
                column, value = thin.entry(matrix, entry + chain, last)
                for k, vector in enumerate(thin.read(column), chain * n_vectors):
                    sums[k] += vector * value
    return [sum(sums[k + n_vectors :: n_vectors], sums[k]) for k in range(n_vectors)]


def _scatter(
    matrix: _Matrix,
    row: Value,
    last: Value,
    scores: list[Value],
    total: _Dense,
    recent: _Dense,
    counts: Pointer,
) -> None:
    """Each entry adds a multiple of its row's scores to its column's row of the result.

    A long float32 sum of like terms drifts. So terms go to `recent`, which moves to `total`
    whenever its one-byte count of them wraps around.
    """
    with matrix.code.loop(*matrix.span(row)) as entry:
        column, value = recent.entry(matrix, entry, last)
        sums = [old + score * value for old, score in zip(recent.read(column), scores, strict=True)]
        recent.write(column, sums)
        counts.store(column, count := counts[column] + 1)
        with matrix.code.when(count.equals(0)):
            total.increase(column, sums)
            recent.write(column, recent.zeros())


@kernel
def add_sums(code: Code, totals: Pointer, weights: Pointer, *arguments: Symbol) -> None:
    """A column's `totals` are its sum and its squares, and then what adding them has lost."""
    matrix = _Matrix(code, *arguments)
    with code.loop(0, matrix.n_rows) as row, code.loop(*matrix.span(row)) as entry:
        value = matrix.data[entry].astype("f8").broadcast(2)
        terms = value.take([0, 3], value * value) * weights[row]
        add_compensated(totals + 4 * matrix.column(entry), terms, 2)


@kernel
def copy_entries(
    code: Code, dense: Pointer, width: Value, places: Pointer, *arguments: Symbol
) -> None:
    matrix = _Matrix(code, *arguments)
    with code.loop(0, matrix.n_rows) as row, code.loop(*matrix.span(row)) as entry:
        place = places[matrix.column(entry)].astype("i8")
        dense.store(row * width + place, matrix.data[entry].astype("f8"))


@kernel
def add_scatter(code: Code, total: Pointer, weights: Pointer, *arguments: Symbol) -> None:
    """Add the product of each pair of entries in a row."""
    matrix = _Matrix(code, *arguments)
    with code.loop(0, matrix.n_rows) as row:
        start, stop = matrix.span(row)
        with code.loop(start, stop) as entry:
            i, value = matrix.column(entry), matrix.data[entry].astype("f8") * weights[row]
            with code.loop(start, entry + 1) as other:
                j = matrix.column(other)
                position = i.at_least(j) * matrix.size + i.at_most(j)
                total.increase(position, value * matrix.data[other].astype("f8"))
