"""The fused kernels. Expected values are NumPy's, in float64 or wider."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from xpca._backend import backend_named

pytestmark = pytest.mark.gpu

NORMAL = np.random.default_rng(0).standard_normal((1300, 301))
VIEWS = {
    "rows": lambda matrix: matrix,
    "columns": lambda matrix: matrix.T.copy().T,
    "strided and reversed": lambda matrix: matrix[::-3, 5::2],
    "one column": lambda matrix: matrix[:, 4:5],
    "one row": lambda matrix: matrix[4:5],
}


@pytest.fixture
def card(cupy):
    card = backend_named("cuda")
    with card.active():
        yield card


@pytest.mark.parametrize("width", [1, 32, 70])
@pytest.mark.parametrize("by_row", [False, True], ids=["row shift", "column shift"])
@pytest.mark.parametrize("view", VIEWS)
def test_shifted_products(card, view, by_row, width):
    values = (NORMAL + 1e4).astype(np.float32)
    matrix, on_card = VIEWS[view](values), VIEWS[view](card.asarray(values))
    shift = matrix[:, :1] if by_row else matrix[0]
    exact = matrix.astype(np.float64) - shift
    operand = card.shifted(on_card, card.asarray(shift), "float32")
    thin, other = (NORMAL[:size, :width].astype(np.float32) for size in exact.shape[::-1])
    assert_allclose(operand.times(card.asarray(thin)).get(), exact @ thin, 1e-6, 3e-5)
    assert_allclose(
        operand.transposed_times(card.asarray(other)).get(), exact.T @ other, 1e-6, 1e-4
    )


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_sums_of_like_terms_do_not_drift(card, dtype, weighted):
    values = np.tile(np.linspace(0.1, 0.9, 5, dtype=dtype), (200_000, 1))
    weights = np.full(len(values), 0.7, dtype) if weighted else None
    on_card = None if weights is None else card.asarray(weights)
    sums, squares = card.short_sums(card.asarray(values), None, on_card, dtype)
    terms = values[0] * (weights[0] if weighted else 1)
    assert_allclose(sums.get(), len(values) * terms.astype(float), card.sum_error(dtype))
    squared = (terms * values[0]).astype(float)
    assert_allclose(squares.get(), len(values) * squared, 2 * card.sum_error(dtype))


def test_bfloat16_values(cupy, card):
    values = NORMAL.astype(pytest.importorskip("ml_dtypes").bfloat16)
    sums, _ = card.short_sums(cupy.asarray(values), None, None, "float64")
    assert_allclose(sums.get(), values.astype(float).sum(axis=0))


def test_casts_keep_denormals(card):
    tiny = (NORMAL * 1e-38).astype(np.float32)
    assert_array_equal(card.asarray(card.asarray(tiny), "float64").get(), tiny)
    assert_array_equal(card.asarray(card.asarray(NORMAL * 1e-38), "float32").get(), tiny)
