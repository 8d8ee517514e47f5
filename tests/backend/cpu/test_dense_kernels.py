"""Thin products and column sums, against NumPy in wider types, inside guard pages."""

import numpy as np
import pytest
from kernel_tools import LAYOUTS, guard, mask_features
from numpy.testing import assert_allclose, assert_array_equal

from xpca._backend import CPU
from xpca._backend.cpu import backend, block_products, column_sums, jit, shifted_rows, thin_products


@pytest.fixture(params=[(), ("avx512",)], ids=["widest", "AVX2"])
def _vectors(request, monkeypatch):
    if not jit.has(jit.AVX2):
        pytest.skip("this CPU has no AVX2")
    mask_features(monkeypatch, request.param)
    monkeypatch.setattr(backend, "_COMPILED_FROM_VALUES", 0)
    monkeypatch.setattr(backend, "_ITERATED_FROM_VALUES", 0)


def problems(rng, stored, dtype, by_row):
    """Small whole numbers, whose products and sums are exact in float32."""
    for layout in [*LAYOUTS.values()] * 3:
        n, d = rng.choice([1, 5, 95, 96, 97, *rng.integers(1, 300, 3)], 2)
        X = rng.integers(0, 4, (n, d))
        shift = rng.integers(0, 3, (n, 1) if by_row else d)
        yield layout(X.astype(stored)), shift.astype(dtype), (X - shift).astype(np.float64)


@pytest.mark.usefixtures("_vectors")
@pytest.mark.parametrize(
    ("stored", "dtype", "by_row"), [("f4", "float32", False), ("i2", "float64", True)]
)
def test_thin_products_of_any_shape(stored, dtype, by_row, monkeypatch):
    rng = np.random.default_rng(0)
    monkeypatch.setattr(shifted_rows, "_CALL_VALUES", 1)
    monkeypatch.setattr(shifted_rows, "_COPIED_VALUES", 1)
    for X, shift, T in problems(rng, stored, dtype, by_row):
        guard(monkeypatch, thin_products, "multiply", at_end=rng.random() < 0.7)
        thin = rng.integers(-2, 3, (X.shape[1], rng.integers(1, 70))).astype(dtype)
        centre, weights = thin[0], rng.integers(0, 3, len(X)) if by_row else None
        scores = (T @ thin - centre) * (weights[:, None] if by_row else 1)
        product, sums = thin_products.normal_product(X, shift, thin, centre, weights)
        assert_array_equal(product, T.T @ scores)
        assert_array_equal(sums, scores.sum(axis=0))
        assert_array_equal(thin_products.times(X, shift, thin), T @ thin)


@pytest.mark.usefixtures("_vectors")
def test_thin_products_that_read_in_place(monkeypatch):
    rng = np.random.default_rng(5)
    for X, _, _ in problems(rng, "f4", "f4", by_row=False):
        guard(monkeypatch, thin_products, "multiply", at_end=rng.random() < 0.7)
        thin = rng.integers(-2, 3, (X.shape[1], rng.integers(1, 70))).astype("f4")
        product, _ = thin_products.normal_product(X, None, thin, None, None)
        assert_array_equal(product, X.T @ (X.astype("f8") @ thin))
        assert_array_equal(thin_products.times(X, None, thin), X @ thin)


@pytest.mark.usefixtures("_vectors")
def test_an_offset_is_gone_before_float32_rounds():
    rng = np.random.default_rng(1)
    T, other = rng.integers(-9, 9, (100, 60)), rng.integers(-9, 9, (100, 3))
    operand = CPU.shifted(T + 1e12, np.full(60, 1e12), "float32")
    found = operand.transposed_times(other)
    assert found.dtype == np.float32
    assert_array_equal(found, T.T @ other)
    assert_array_equal(operand.times(found), T @ found)


@pytest.mark.usefixtures("_vectors")
def test_long_products_of_equal_terms_do_not_drift():
    X, thin = np.full((20_000, 48), 0.1, np.float32), np.eye(48, 2, dtype=np.float32)
    product, _ = CPU.fused_product(X, None, thin, None, None)
    # One running float32 sum is off by 2e-4.
    assert_allclose(product, 200, rtol=2e-6)


@pytest.mark.usefixtures("_vectors")
@pytest.mark.parametrize(
    ("stored", "dtype", "by_row"), [("f4", "float32", False), ("u1", "float64", True)]
)
def test_column_sums_of_any_shape(stored, dtype, by_row, monkeypatch):
    rng = np.random.default_rng(2)
    for X, shift, T in problems(rng, stored, dtype, by_row):
        guard(monkeypatch, column_sums, "add_sums", at_end=rng.random() < 0.7)
        weights = rng.choice([0.0, 1.0, 4.0], len(X)) if by_row else np.ones(len(X))
        found = CPU.short_sums(X, shift, weights if by_row else None, dtype)
        assert_array_equal(found, [weights @ T, weights @ T**2])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n_rows", [2**10, 2**19])
def test_column_sums_of_equal_terms_do_not_drift(dtype, n_rows):
    row = np.random.default_rng(3).random(8).astype(dtype)
    sums, squares = CPU.short_sums(np.broadcast_to(row, (n_rows, 8)), None, None, dtype)
    assert_allclose(sums, n_rows * row, rtol=8 * np.finfo(dtype).eps)
    assert_allclose(squares, n_rows * row * row, rtol=8 * np.finfo(dtype).eps)


@pytest.mark.usefixtures("_vectors")
@pytest.mark.parametrize("threads", [1, 2])
def test_products_with_blocks_of_any_shape(threads, monkeypatch):
    rng = np.random.default_rng(4)
    for layout in LAYOUTS.values():
        guard(monkeypatch, block_products, "add_product", at_end=rng.random() < 0.7)
        size, width, *widths = rng.choice([1, 9, 300, 1601]), *rng.integers(1, 70, 3)
        blocks = [layout(rng.integers(-9, 9, (size, n)).astype("f8")) for n in widths]
        coefficients, basis = rng.integers(-9, 9, (sum(widths), width)), np.hstack(blocks)
        vectors = block_products.combine(blocks, coefficients, threads)
        assert_array_equal(vectors, basis @ coefficients)
        found = block_products.inner_products(blocks, layout(vectors), threads)
        assert_array_equal(found, basis.T @ vectors)
