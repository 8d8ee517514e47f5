"""Products in pieces give the sums of whole ones, on any CPU and for any remainder."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from xpca._backend import CPU
from xpca._backend.cpu import unpacked


def integers(*shape):
    """Their products and sums are exact in float32."""
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(np.float32)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("height", "depth", "width"),
    [(3, 5, 2), (97, 5003, 64), (5003, 97, 33), (1, 90_001, 96), (70_001, 1, 17), (700, 701, 5)],
)
def test_product(height, depth, width, order):
    left, thin = np.asarray(integers(height, depth), order=order), integers(depth, width)
    assert_array_equal(unpacked.product(left, thin), left.astype(int) @ thin.astype(int))


@pytest.mark.parametrize(("rows", "size"), [(256, 1), (513, 16), (2001, 50), (1031, 160)])
def test_scatter(rows, size):
    tile, total = integers(rows, size), np.ones((size, size), np.float32)
    unpacked.add_scatter(total, tile)
    assert_array_equal(np.tril(total), np.tril(1 + tile.astype(int).T @ tile.astype(int)))


@pytest.mark.parametrize("size", [1, 2047, 4097, 20_001])
def test_runs_cover_each_row_once(size):
    rows = np.arange(size)
    assert_array_equal(np.concatenate(CPU.over_runs(rows.__getitem__, size, 64)), rows)
