"""TᵀWT for T = X − shift, from the pairs of entries in each row of a sparse X.

With short rows this is far cheaper than dense tiles. The shift comes off afterwards, but for the
mostly full rows or columns in which that would cancel: those are shifted first, as dense ones.
"""

import numpy as np

from xpca._backend import sparse
from xpca._backend.cpu import jit, lapack, sparse_kernels
from xpca._backend.low_precision import BlockSums
from xpca._types import EPSILON, Array

# As many operations of a float32 matrix product as take the same time.
_PAIR_OPERATIONS = 200
_ENTRY_OPERATIONS = 600
# A wider triangle has outgrown the last-level cache, and each pair waits for memory.
_CACHED_COLUMNS = 2000
_UNCACHED_SLOWDOWN = 3
# Fewer dense operations than this don't repay compiling.
_COMPILED_FROM_OPERATIONS = 2e9
# Besides its entries' products, an entry of the result meets about this many roundings.
_OTHER_TERMS = 8


def row_operations(length: float, size: int) -> float:
    """The cost of a row with `length` entries. A dense tile takes size² for it."""
    slowdown = 1 if size <= _CACHED_COLUMNS else _UNCACHED_SLOWDOWN
    return length * (_ENTRY_OPERATIONS + slowdown * _PAIR_OPERATIONS * length / 2)


def is_cheaper(values: Array) -> bool:
    """Whether this block is sparse, and `shifted_sums` would beat dense tiles on it."""
    if not (sparse.on_host(values) and values.format == "csr" and jit.is_plain(values.dtype)):
        return False
    (n_rows, size), lengths = values.shape, np.diff(values.indptr).astype(np.float64)
    own = n_rows * row_operations(float(np.sqrt(np.square(lengths).mean())), size)
    return n_rows * size**2 > max(own, _COMPILED_FROM_OPERATIONS) and bool(jit.cpu_features())


def shifted_sums(
    values: Array, shift: np.ndarray, weights: np.ndarray | None
) -> tuple[BlockSums, np.ndarray]:
    """The sums in float64, and a vector e such that entry ij errs by at most √(eᵢ·eⱼ).

    `shift` is a row, or a column with an entry for each row.
    """
    weights = np.ones(values.shape[0]) if weights is None else weights
    about = _about_a_row if shift.ndim == 1 else _about_a_column
    sums, magnitudes = about(values, shift.astype(np.float64).ravel(), weights)
    runs = np.array_split(values.indices, 1 + values.nnz // 2**18)
    counts = sum(np.bincount(run, minlength=values.shape[1]) for run in runs)
    return sums, (counts + _OTHER_TERMS) * EPSILON["float64"] * magnitudes


def _about_a_row(values: Array, shift: np.ndarray, weights: np.ndarray) -> tuple[BlockSums, Array]:
    total = weights.sum()
    origin, offset, squares = sparse.column_moments(values, weights)
    first = np.where(total * (origin + offset) ** 2 > squares, shift, 0)
    scatter = sparse_kernels.scatter(values, weights)
    if len(full := np.flatnonzero(first)):
        dense = (sparse_kernels.dense_columns(values, full) - first[full]) * weights[:, None]
        crossed = sparse.Shifted(values, first, "float64").transposed_times(dense)
        scatter[:, full], scatter[full, :] = crossed, crossed.T
    # Move from `first` to the mean, and from there to the shift.
    past_first, past_shift = (origin - first) + offset, (origin - shift) + offset
    lapack.add_scatter(scatter, past_first[None, :], -total)
    lapack.add_scatter(scatter, past_shift[None, :], total)
    squares += total * past_shift**2
    return BlockSums(total * past_shift, squares, scatter), squares + total * past_first**2


def _about_a_column(
    values: Array, shift: np.ndarray, weights: np.ndarray
) -> tuple[BlockSums, Array]:
    full = 2 * np.diff(values.indptr) > values.shape[1]
    others = np.where(full, 0, weights)
    scatter = sparse_kernels.scatter(values, others)
    sums, raw_squares = sparse_kernels.column_sums(values, others)
    # With m the shift, (X − m1ᵀ)ᵀW(X − m1ᵀ) = XᵀWX − h1ᵀ − 1hᵀ, where h = XᵀWm − mᵀWm/2.
    common = (others * shift * shift).sum()
    half = sparse_kernels.column_sums(values, others * shift)[0] - common / 2
    scatter -= half
    scatter -= half[:, None]
    dense = values[np.flatnonzero(full)].toarray() - shift[full, None]
    sums += weights[full] @ dense - others @ shift
    dense *= np.sqrt(weights[full, None])
    if len(dense):
        lapack.add_scatter(scatter, dense, 1.0)
    magnitudes = 2 * (raw_squares + common) + np.square(dense).sum(axis=0)
    return BlockSums(sums, np.abs(scatter.diagonal()), scatter), magnitudes
