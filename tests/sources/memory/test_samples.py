"""Samples of rows are spread over the data, and follow no period in it."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from xpca._sources import Work, open_source

N_ROWS = 128 * 1024
ROW_NUMBERS = np.arange(N_ROWS, dtype=np.float64)[:, None].repeat(2, axis=1)
KINDS = {"rows": np.asarray, "columns": np.asfortranarray, "csr": sp.csr_array}


def blocks_of(source):
    """Each block, with the numbers of its rows."""
    found = []
    source.map(lambda block: block.values @ [1, 0], lambda *pair: found.append(pair), Work(1e-3))
    return [(block, numbers.astype(int)) for block, numbers in found]


@pytest.mark.parametrize("step", [7, 64, 128])
@pytest.mark.parametrize("kind", KINDS)
def test_a_sample_covers_all_parts_and_all_phases(kind, step):
    sample = open_source(KINDS[kind](ROW_NUMBERS)).sampled(step)
    rows = np.concatenate([numbers for _, numbers in blocks_of(sample)])
    assert len(rows) == sample.layout.n_rows == pytest.approx(N_ROWS / step, rel=0.01)
    assert np.bincount(rows * 4 // N_ROWS, minlength=4).min() > len(rows) / 8
    for period in (7, 64, 128):
        assert np.bincount(rows % period).max() < 3 * len(rows) / period


@pytest.mark.parametrize("kind", KINDS)
def test_sampled_rows_keep_their_weights(kind):
    weights = np.random.default_rng(0).random(N_ROWS)
    sample = open_source(KINDS[kind](ROW_NUMBERS), weights=weights).sampled(64)
    for block, numbers in blocks_of(sample):
        assert_array_equal(block.weights, weights[numbers])


def test_a_sample_of_columns_says_which_they_are():
    for block, numbers in blocks_of(open_source(ROW_NUMBERS.T).transposed().sampled(64)):
        assert_array_equal(numbers, block.start + np.arange(len(numbers)))
