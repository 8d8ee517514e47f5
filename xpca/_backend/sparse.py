"""Compressed sparse blocks of SciPy and CuPy: views, column moments and shifted products.

Blocks may share the user's arrays, with indices in any order. Many of SciPy's methods sort those
in place (`astype`, `power`, `max`), so only products, indexing and `toarray` are used on them.
"""

import sys
from collections.abc import Iterator
from types import ModuleType

import array_api_compat as compat
import numpy as np

from xpca._backend.cpu import jit, sparse_kernels
from xpca._types import Array, Float

# Smaller blocks don't repay the compiling of a kernel.
_COMPILED_FROM_ENTRIES = 50_000
# The libraries add a column's terms one by one, and in float32 a longer sum of like terms drifts.
_FLOAT32_ROWS = 256
# A run of rows pays for its dense result if it has this many entries for each column.
_ENTRIES_PER_COLUMN = 4
# Float64 temporaries of this many entries stay in a core's cache. A GPU takes a block whole.
_RUN_ENTRIES = 1 << 17
# Shorter runs keep the sums accurate, down to the size where a run's calls outweigh its work.
_RUN_ROWS = 1024
_FEWEST_RUN_ENTRIES = 4096


def is_sparse(array: Array) -> bool:
    # A sparse matrix exists only once its library is loaded, so nothing needs importing.
    libraries = (sys.modules.get(name) for name in ("scipy.sparse", "cupyx.scipy.sparse"))
    return any(library and library.issparse(array) for library in libraries)


def on_host(matrix: Array) -> bool:
    return (library := sys.modules.get("scipy.sparse")) is not None and library.issparse(matrix)


def _library(matrix: Array) -> ModuleType:
    return sys.modules["scipy.sparse" if on_host(matrix) else "cupyx.scipy.sparse"]


def suits_kernels(matrix: Array) -> bool:
    """Whether `sparse_kernels` can take this block, and would repay being compiled."""
    if not (on_host(matrix) and matrix.format == "csr" and matrix.nnz >= _COMPILED_FROM_ENTRIES):
        return False
    return jit.is_plain(matrix.dtype) and jit.cpu_features() is not None


def _assemble(kind: type, shape: tuple[int, int], *arrays: Array) -> Array:
    # The constructor would copy views of much larger arrays, and may narrow the indices.
    matrix = kind(shape)
    matrix.data, matrix.indices, matrix.indptr = arrays
    return matrix


def with_data(matrix: Array, data: Array) -> Array:
    """Other values in the same places."""
    return _assemble(type(matrix), matrix.shape, data, matrix.indices, matrix.indptr)


def transpose(matrix: Array) -> Array:
    """The transpose of a CSR or CSC matrix, on the same arrays."""
    if not on_host(matrix):
        return matrix.T
    library = _library(matrix)
    kind = library.csc_array if matrix.format == "csr" else library.csr_array
    return _assemble(kind, matrix.shape[::-1], matrix.data, matrix.indices, matrix.indptr)


def row_view(matrix: Array, start: int, stop: int) -> Array:
    """Rows of a CSR matrix, on its own arrays. On the host these are made read-only."""
    first, last = int(matrix.indptr[start]), int(matrix.indptr[stop])
    data, indices = matrix.data[first:last], matrix.indices[first:last]
    kind = type(matrix)
    if on_host(matrix):
        data.flags.writeable = indices.flags.writeable = False
        kind = _library(matrix).csr_array
    pointers = matrix.indptr[start : stop + 1] - first
    return _assemble(kind, (stop - start, matrix.shape[1]), data, indices, pointers)


def side_by_side(matrices: list[Array]) -> Array:
    return _library(matrices[0]).hstack(matrices, format="csr")


def stacked(matrices: list[Array]) -> Array:
    return _library(matrices[0]).vstack(matrices, format="csr")


def _runs(matrix: Array, rows: int) -> Iterator[tuple[slice, Array]]:
    count = matrix.shape[0]
    if rows >= count or matrix.format != "csr":
        yield slice(0, count), matrix
        return
    for start in range(0, count, rows):
        stop = min(start + rows, count)
        yield slice(start, stop), row_view(matrix, start, stop)


def _dense_columns(matrix: Array, columns: Array) -> Array:
    if suits_kernels(matrix):
        return sparse_kernels.dense_columns(matrix, columns)
    return matrix[:, columns].toarray().astype("float64", copy=False)


def column_moments(values: Array, weights: Array | None) -> tuple[Array, Array, Array]:
    """For each column in float64: a shift, the weighted mean less that, and Σw(x - mean)².

    Values that aren't finite show in the second. Without any weight, all are 0.
    """
    xp = compat.array_namespace(values.data)
    weights = xp.ones(values.shape[0]) if weights is None else weights
    total = float(weights.sum()) or 1.0
    with np.errstate(over="ignore", invalid="ignore"):
        sums, squares = _column_sums(values, weights)
        shift, mean = xp.zeros(values.shape[1]), sums / total
        # Taking the mean's part away loses at most a bit. Columns with a larger one are over
        # half full, and are done again as dense ones.
        cancelling = xp.nonzero((sums * mean >= squares / 2) & (sums != 0))[0]
        squares -= sums * mean
        if len(cancelling):
            dense = _dense_columns(values, cancelling)
            moments = _dense_moments(dense, weights, total)
            shift[cancelling], mean[cancelling], squares[cancelling] = moments
    return shift, mean, squares


def _column_sums(values: Array, weights: Array) -> tuple[Array, Array]:
    if suits_kernels(values):
        return sparse_kernels.column_sums(values, weights)
    xp, (n_rows, n_columns) = compat.array_namespace(values.data), values.shape
    entries = min(_RUN_ENTRIES, max(_FEWEST_RUN_ENTRIES, _RUN_ROWS * values.nnz // n_rows))
    entries = max(entries, _ENTRIES_PER_COLUMN * n_columns) if on_host(values) else values.nnz
    sums, squares = xp.zeros(n_columns), xp.zeros(n_columns)
    for span, run in _runs(values, max(1, entries * n_rows // max(1, values.nnz))):
        columns = with_data(transpose(run), run.data.astype("float64"))
        sums += columns @ weights[span]
        columns.data *= columns.data
        squares += columns @ weights[span]
    return sums, squares


def _dense_moments(dense: Array, weights: Array, total: float) -> tuple[Array, Array, Array]:
    # Measured from one of its own values, a constant column is exactly zero. Any other column is
    # measured from its mean, since that value could be an outlier.
    mean, own = weights @ dense / total, dense[weights.argmax()]
    origin = compat.array_namespace(dense).where(abs(mean - own) <= 1e-6 * abs(own), own, mean)
    dense -= origin
    offset = weights @ dense / total
    dense -= offset
    dense *= dense
    return origin, offset, weights @ dense


class Shifted:
    """Products with `values - shift`, for a dense row `shift` that is zero in most columns.

    The shifted columns are held densely, so their offset never meets a rounded product.
    """

    def __init__(self, values: Array, shift: Array | None, dtype: Float) -> None:
        self._dtype = dtype
        self._matrix, self._shift = values, shift
        self._columns = self._dense = None
        if shift is not None and len(columns := shift.nonzero()[0]):
            dense = _dense_columns(values, columns)
            dense -= shift[columns]
            self._columns, self._dense = columns, dense.astype(dtype, copy=False)

    def times(self, thin: Array) -> Array:
        thin = thin.astype(self._dtype, copy=False)
        if self._dense is None:
            return _product(self._matrix, thin)
        others = thin.copy()
        others[self._columns] = 0
        product = _product(self._matrix, others)
        product += self._dense @ thin[self._columns]
        return product

    def transposed_times(self, other: Array) -> Array:
        other = other.astype(self._dtype, copy=False)
        product = _product(transpose(self._matrix), other)
        if self._dense is not None:
            product[self._columns] = self._dense.T @ other
        return product

    def short_transposed_times(self, other: Array) -> Array:
        return Shifted(self._matrix, self._shift, "float64").transposed_times(other)


def _product(matrix: Array, dense: Array) -> Array:
    """`matrix @ dense`, in the type of `dense`."""
    if dense.ndim == 2 and dense.size and on_host(matrix):
        if suits_kernels(matrix):
            return sparse_kernels.times(matrix, dense)
        if matrix.format == "csc" and suits_kernels(rows := transpose(matrix)):
            return sparse_kernels.transposed_times(rows, dense).astype(dense.dtype, copy=False)
    long_sums = matrix.format == "csc" and matrix.shape[1] > _FLOAT32_ROWS
    dtype = "float64" if long_sums else dense.dtype
    matrix = with_data(matrix, matrix.data.astype(dtype, copy=False))
    return (matrix @ dense.astype(dtype, copy=False)).astype(dense.dtype, copy=False)
