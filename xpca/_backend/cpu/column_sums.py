"""Column sums and squares in one sweep, with errors that don't grow with the rows."""

import numpy as np

from xpca._backend.cpu import jit
from xpca._backend.cpu.jit import Code, Operand, Pointer, Value, kernel
from xpca._backend.cpu.memory import aligned_zeros
from xpca._backend.cpu.shifted_rows import Rows, padded, parts

GROUP = 8
"""Rows that are added as a pairwise tree in their own type, before the sum moves to float64."""
_TILE_ROWS = 256
# Values between asking for one and reading it: enough to cover the delay of memory.
_AHEAD = 2048


class Totals:
    """Float64 sums and squares: of the current tile, of all before it, and what adding lost."""

    def __init__(self, code: Code, memory: Pointer, size: Value) -> None:
        self.code, self.memory = code, memory
        self.width = (size + 15) & -16
        self.sums, self.squares = memory, memory + self.width

    @staticmethod
    def allocate(size: int) -> np.ndarray:
        return aligned_zeros((3, 2, padded(size)), np.float64)

    @staticmethod
    def results(memory: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(invalid="ignore"):
            sums, squares = memory[1, :, :size] + memory[2, :, :size]
        return sums, squares

    def measure(self, tile: Rows, ahead: Operand, peaks: Pointer | None = None) -> None:
        """Take the tile's own sums. Meanwhile fetch the values that lie `ahead`.

        Each column's entry in `peaks` is raised to a bound on its largest square.
        """
        code = self.code
        with code.loop(0, tile.n_rows, GROUP) as top:
            rows = [tile.row(top + k) for k in range(GROUP)]
            with code.loop(0, tile.size, tile.lanes) as column:
                for row in rows:
                    row.values.prefetch(column + ahead)
                vectors = [row.shifted(column) for row in rows]
                terms = [v * r.root if r.root else v for v, r in zip(vectors, rows, strict=True)]
                self.sums.increase(column, _pairwise(terms).astype("f8"))
                squares = _pairwise([v * v for v in vectors])
                self.squares.increase(column, squares.astype("f8"))
                if peaks:
                    peaks.store(column, peaks.load(column, tile.lanes).at_least(squares))

    def end_tile(self) -> None:
        """Move the tile's sums to the totals."""
        code, length, lanes = self.code, 2 * self.width, 4
        with code.loop(0, length, lanes) as i:
            add_compensated(self.memory + length + i, self.memory.load(i, lanes), length)
            self.memory.store(i, code.zeros("f8", lanes))


def add_compensated(total: Pointer, term: Value, lost: Operand) -> None:
    """Add `term` to `total`, and that sum's rounding error to `total + lost` (Knuth's TwoSum)."""
    old = total.load(0, term.lanes)
    new = old + term
    taken = new - old
    total.store(0, new)
    total.increase(lost, (old - (new - taken)) + (term - taken))


def _pairwise(terms: list[Value]) -> Value:
    half = len(terms) // 2
    return _pairwise(terms[:half]) + _pairwise(terms[half:]) if half else terms[0]


@kernel
def add_sums(code: Code, memory: Pointer, *part: jit.Symbol, lanes: int) -> None:
    rows = Rows(code, lanes, *part)
    totals = Totals(code, memory, rows.size)
    with code.loop(0, rows.n_rows, _TILE_ROWS) as top:
        totals.measure(rows.tile(top, _TILE_ROWS), (GROUP * rows.stride).at_least(_AHEAD))
        totals.end_tile()


def column_sums(
    values: np.ndarray, shift: np.ndarray | None, roots: np.ndarray | None, real: type
) -> tuple[np.ndarray, np.ndarray]:
    """rootsᵀT and the diagonal of TᵀT, for T = diag(roots)·(values − shift) in the type `real`."""
    memory, lanes = Totals.allocate(values.shape[1]), jit.vector_bytes() // np.dtype(real).itemsize
    for part in parts(values, shift, roots, real, _TILE_ROWS):
        add_sums(memory, *part, lanes=lanes)
    return Totals.results(memory, values.shape[1])
