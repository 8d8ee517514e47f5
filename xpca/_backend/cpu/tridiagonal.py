"""Kernels for two stages of an eigensolver, which after a 16-bit pass is much of a fit.

LAPACK reduces a matrix in panels, which pays only once it has outgrown the cache, and finds
eigenpairs one at a time. Here the reduction sweeps the matrix once for each column, and each lane
of a vector finds its own pair.
"""

import numpy as np

from xpca._backend.cpu import jit
from xpca._backend.cpu.jit import Code, Pointer, Value, kernel
from xpca._backend.cpu.memory import aligned, aligned_zeros
from xpca._backend.cpu.shifted_rows import MOST_LANES, padded

_ROWS = 4
# Enough independent divisions to keep the divider busy.
_PAIRS = 32
_HALVINGS = 56
# Beside a largest entry of about 1, these count as zero.
_SHORTEST_ROW = 1e-30
_LEAST_PIVOT = 1e-100


def reduced(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The results of LAPACK's `sytrd` with `lower=1`, for a whole semidefinite matrix."""
    size, unit = len(matrix), _power_of_two(matrix.diagonal())
    # An odd count of vectors keeps the rows from falling into the same sets of the cache.
    work = aligned_zeros((padded(size), padded(size) | MOST_LANES), matrix.dtype)
    np.divide(matrix, unit, out=work[:size, :size])
    vectors = aligned_zeros((8, padded(size)), matrix.dtype)
    reduce(size, work, work.shape[1], *vectors, lanes=jit.vector_bytes() // matrix.itemsize)
    diagonal, beside, scalars = vectors[:3, :size]
    return work[:size, :size].T, diagonal * unit, beside[:-1] * unit, scalars[:-1]


def last_pairs(
    diagonal: np.ndarray, beside: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The largest pairs of a float64 tridiagonal matrix, rising. Tied ones may share a vector."""
    size, unit = len(diagonal), _power_of_two(np.r_[diagonal, beside])
    width = padded(count, _PAIRS)
    values, vectors = np.empty(width), aligned((size, width), np.float64)
    pivots = aligned((2, size, _PAIRS), np.float64)
    find_pairs(size, width, diagonal / unit, np.r_[0, beside, 0] / unit, values, vectors, *pivots)
    # Bisection ends beside a value, not on it, which only a matrix of zeros would show.
    values, vectors = values[-count:] * unit * diagonal.any(), vectors[:, -count:]
    with np.errstate(all="ignore"):
        return values, vectors / np.linalg.norm(vectors, axis=0)


def _power_of_two(entries: np.ndarray) -> float:
    """The least that is above every entry's size."""
    return float(np.ldexp(1.0, np.frexp(np.abs(entries).max())[1]))


@kernel
def reduce(
    code: Code,
    size: Value,
    matrix: Pointer,
    stride: Value,
    diagonal: Pointer,
    beside: Pointer,
    scalars: Pointer,
    u: Pointer,
    v: Pointer,
    w: Pointer,
    by_row: Pointer,
    by_column: Pointer,
    *,
    lanes: int,
) -> None:
    """Householder's reduction (Golub and Van Loan, Matrix Computations, algorithm 8.3.1).

    A reflection I − τvvᵀ takes vwᵀ + wvᵀ from the matrix. One sweep over the upper triangle does
    that, and multiplies the result by the next reflection's u, which gives the next w.
    """
    real, zero = matrix.dtype, code.zeros(matrix.dtype, lanes)
    with code.loop(0, size) as k:
        row, first = matrix + k * stride, k & -lanes

        def past(j: Value, last: Value, vector: Value) -> Value:
            return code.where(code.first_lanes(last + 1 - j, lanes), 0, vector)

        # Bring row k up to date, and find the reflection that clears it.
        squares = [code.zeros("f8", lanes)]
        with code.loop(first, size, lanes, carry=squares) as j:
            vector = row.load(j, lanes) - w.load(j, lanes) * v[k] - v.load(j, lanes) * w[k]
            row.store(j, vector)
            vector = past(j, k, vector).astype("f8")
            squares[0] += vector * vector
        length, head = squares[0].sum().sqrt().astype(real), row[(k + 1).at_most(size - 1)]
        beta, needed = code.where(head < 0, length, length * -1), length > _SHORTEST_ROW
        tau = code.where(needed, (beta - head) / beta, 0)
        for array, value in [(diagonal, row[k]), (beside, beta), (scalars, tau)]:
            array.store(k, value)
        with code.loop(first, size, lanes) as j:
            vector = code.where(needed, row.load(j, lanes) / (head - beta), 0)
            vector = past(j, k, code.where(code.first_lanes(k + 2 - j, lanes), 1, vector))
            for array, value in [(row, vector), (u, vector), (by_column, zero)]:
                array.store(j, value)
        for array in (v, w):
            array.store(k, code.zeros(real))

        with code.loop((k + 1) & -_ROWS, size, _ROWS) as top:
            corner, dots = top & -lanes, [zero] * _ROWS
            factors = [[a[top + i].broadcast(lanes) for a in (u, v, w)] for i in range(_ROWS)]
            with code.loop(corner, size, lanes, carry=dots) as j:
                uj, vj, wj, before = (a.load(j, lanes) for a in (u, v, w, by_column))
                lines = [matrix + ((top + i) * stride + j) for i in range(_ROWS)]
                after, old = before, [line.load(0, lanes) for line in lines]
                for i, (ui, vi, wi) in enumerate(factors):
                    lines[i].store(0, vector := old[i] - vi * wj - wi * vj)
                    dots[i] += vector * uj
                    after += vector * ui
                # Squares on the diagonal are held whole, so they have no mirror image to add.
                by_column.store(j, code.where(j > corner, after, before))
            for i, dot in enumerate(dots):
                by_row.store(top + i, dot.sum())

        # With p = τAu, the next w is p − (τ/2)(pᵀu)u.
        overlap = [zero]
        with code.loop(first, size, lanes, carry=overlap) as j:
            p = past(j, k, (by_row.load(j, lanes) + by_column.load(j, lanes)) * tau)
            w.store(j, p)
            v.store(j, u.load(j, lanes))
            overlap[0] += p * u.load(j, lanes)
        factor = overlap[0].sum() * tau * -0.5
        with code.loop(first, size, lanes) as j:
            w.increase(j, v.load(j, lanes) * factor)


@kernel
def find_pairs(
    code: Code,
    size: Value,
    count: Value,
    diagonal: Pointer,
    beside: Pointer,
    values: Pointer,
    vectors: Pointer,
    from_top: Pointer,
    from_bottom: Pointer,
) -> None:
    """The last `count` eigenvalues by bisection, and their vectors from twisted factorisations.

    Entries are under 1 in size. `beside[i]` joins rows i − 1 and i, and is 0 at both ends.
    """
    zero = code.zeros("f8", _PAIRS)

    def pivot(i: Value, shift: Value, link: Value, previous: Value) -> Value:
        """The next pivot of the LDLᵀ factorisation of the matrix less `shift`."""
        found = diagonal[i] - shift - link * link / previous
        return code.where(abs(found) < _LEAST_PIVOT, -_LEAST_PIVOT, found)

    with code.loop(0, count, _PAIRS) as first:
        ranks = code.constant(list(range(_PAIRS)), "f8") + (size - count + first).astype("f8")
        # As many pivots are negative as there are eigenvalues under the shift.
        search = [zero, code.constant([1.5], "f8")]
        with code.loop(0, _HALVINGS, carry=search):
            (shift, step), state = search, [zero + 1, zero]
            with code.loop(0, size, carry=state) as i:
                state[0] = pivot(i, shift, beside[i], state[0])
                state[1] += code.where(state[0] < 0, zero + 1, 0)
                from_top.store(i * _PAIRS, state[0])
            values.store(first, shift)
            search[:] = code.where(state[1] > ranks, shift - step, shift + step), step * 0.5
        shift = values.load(first, _PAIRS)

        # The two factorisations are joined at the row where they leave the least residual.
        state = [zero + 1, zero + np.inf, zero]
        with code.loop(0, size, carry=state) as back:
            (previous, least, twist), i = state, size - 1 - back
            from_bottom.store(i * _PAIRS, found := pivot(i, shift, beside[i + 1], previous))
            residual = abs(from_top.load(i * _PAIRS, _PAIRS) + found - (diagonal[i] - shift))
            twist = code.where(residual < least, i.astype("f8"), twist)
            state[:] = found, residual.at_most(least), twist
        twist = state[2]

        # The vector is 1 there, and each factorisation carries it outwards.
        entry = [zero]
        with code.loop(0, size, carry=entry) as back:
            i = size - 1 - back
            above = entry[0] * (beside[i + 1] * -1) / from_top.load(i * _PAIRS, _PAIRS)
            entry[0] = code.where(twist.equals(i.astype("f8")), 1, above)
            vectors.store(i * count + first, entry[0])
        with code.loop(0, size, carry=entry) as i:
            below = entry[0] * (beside[i] * -1) / from_bottom.load(i * _PAIRS, _PAIRS)
            own = vectors.load(i * count + first, _PAIRS)
            entry[0] = code.where(twist < i.astype("f8"), below, own)
            vectors.store(i * count + first, entry[0])
