"""Sparse blocks: views, moments and products, against dense arithmetic."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from xpca._backend.sparse import Shifted, column_moments
from xpca._sources.memory.sparse import SparseReader, canonical
from xpca._sources.sliced import run_starts

FORMATS = ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"]


def counts(n_rows=60, n_columns=12, rate=0.3, dtype=np.float64):
    dense = np.random.default_rng(0).poisson(rate, (n_rows, n_columns)).astype(dtype)
    dense[3], dense[:, 5] = 0, 0
    return dense


def untidy(dense, duplicates):
    """CSR with falling int64 indices and explicit zeros, each entry in halves if `duplicates`."""
    stored = (dense != 0) | (np.arange(dense.size).reshape(dense.shape) % 7 == 0)
    rows, columns = np.nonzero(stored[:, ::-1])
    columns = dense.shape[1] - 1 - columns
    copies = 2 if duplicates else 1
    pointers = copies * np.r_[0, np.cumsum(stored.sum(1))]
    data = np.repeat(dense[rows, columns] / copies, copies)
    return sp.csr_array((data, np.repeat(columns, copies), pointers), dense.shape)


def read(reader, rows=7):
    blocks = [load() for load in reader.loaders(rows)]
    sizes = [block.values.shape[0] for block in blocks]
    assert [block.start for block in blocks] == [0, *np.cumsum(sizes)[:-1]]
    assert 1 <= min(sizes) <= max(sizes) <= rows
    return np.vstack([block.values.toarray() for block in blocks])


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("form", FORMATS)
def test_every_format_gives_its_rows_columns_and_sample(form, kind):
    dense = counts()
    reader = SparseReader(getattr(sp, f"{form}_{kind}")(dense))
    assert_array_equal(read(reader), dense)
    assert_array_equal(read(reader.transposed()), dense.T)
    assert_array_equal(read(reader.sampled(8), 3), dense[run_starts(len(dense), 8)])


@pytest.mark.parametrize("matrix", [sp.csr_array(counts()), untidy(counts(), duplicates=False)])
def test_blocks_of_csr_are_views(matrix):
    for load in SparseReader(matrix).loaders(10):
        values = load().values
        assert np.shares_memory(values.data, matrix.data)
        assert np.shares_memory(values.indices, matrix.indices)
    assert matrix.data.flags.writeable


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("duplicates", [False, True])
def test_untidy_matrices_are_read_without_being_touched(duplicates, transposed):
    dense, matrix = counts(), untidy(counts(), duplicates)
    dense, matrix = (dense.T, matrix.T) if transposed else (dense, matrix)
    before = [array.copy() for array in (matrix.data, matrix.indices, matrix.indptr)]
    (load,) = SparseReader(matrix).loaders(len(dense))
    for values in (load().values, canonical(matrix)):
        assert_allclose(column_moments(values, None)[2], len(dense) * dense.var(0))
    for array, copy in zip((matrix.data, matrix.indices, matrix.indptr), before, strict=True):
        assert_array_equal(array, copy)


def test_blocks_are_cut_short_where_rows_are_long():
    dense = np.eye(400, 100)
    dense[:20] = 1
    sizes = [load().values.nnz for load in SparseReader(sp.csr_array(dense)).loaders(100)]
    assert sum(sizes) == 2080
    assert max(sizes) <= 1.5 * 2080 / 4


@pytest.mark.parametrize(("part", "value"), [("indices", 12), ("indices", -1), ("indptr", 9999)])
def test_damaged_indices_are_refused(part, value):
    matrix = sp.csr_array(counts())
    getattr(matrix, part)[4] = value
    for use in (SparseReader, canonical):
        with pytest.raises(ValueError, match="damaged"):
            use(matrix)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kind", [sp.csr_array, sp.csc_array])
def test_moments_match_extended_precision(kind, weighted):
    rng = np.random.default_rng(1)
    dense = counts(9000, 40, rate=1.0)
    dense[:, 0] = 1.7e9 + rng.standard_normal(9000)
    dense[:, 1] = 0.1
    dense[1:, 2] = 1e6 + rng.standard_normal(8999)
    weights = rng.random(9000) if weighted else np.ones(9000)
    if weighted:
        weights[0], dense[0, 1] = 0, 0
    shift, rest, squares = column_moments(kind(dense), weights if weighted else None)
    mean = shift + rest
    exact = dense.astype(np.longdouble) - dense[1]
    offset = weights @ exact / weights.sum()
    assert_allclose(mean, dense[1] + offset, rtol=1e-12)
    assert_allclose(squares, weights @ (exact - offset) ** 2, rtol=1e-12)
    assert squares[1] == squares[5] == 0
    assert mean[1] == 0.1


def test_moments_of_large_integers_do_not_overflow():
    dense = counts(dtype=np.int32).clip(0, 1) * (2**31 - 1)
    assert_allclose(column_moments(sp.csr_array(dense), None)[2], 60 * dense.var(0))


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_values_that_are_not_finite_show_in_the_mean(bad):
    dense = counts()
    dense[7, 2] = bad
    _, mean, _ = column_moments(sp.csr_array(dense), None)
    assert np.flatnonzero(~np.isfinite(mean)).tolist() == [2]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", [sp.csr_array, sp.csc_array])
@pytest.mark.parametrize("n_rows", [100, 9000])
def test_shifted_products_lose_nothing_to_an_offset(kind, dtype, n_rows):
    rng = np.random.default_rng(2)
    dense, shift = counts(n_rows, 30), np.zeros(30)
    dense[:, 4], shift[4] = 1e9 + rng.standard_normal(n_rows), 1e9
    shifted = Shifted(kind(dense), shift, dtype)
    thin, other = (rng.standard_normal((size, 5)).astype(dtype) for size in (30, n_rows))
    for found, expected in (
        (shifted.times(thin), (dense - shift) @ thin),
        (shifted.transposed_times(other), (dense - shift).T @ other),
    ):
        assert found.dtype == dtype
        assert_allclose(found, expected, atol=30 * np.finfo(dtype).eps * abs(expected).max())
