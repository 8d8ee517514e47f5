"""The 16-bit product keeps what its slot promises, in every form that this CPU can run."""

import subprocess
import sys

import numpy as np
import pytest
from kernel_tools import LAYOUTS, guard, mask_features
from numpy.testing import assert_allclose, assert_array_equal

from xpca._backend import CPU
from xpca._backend.cpu import int16_kernel, jit, shifted_rows

MASKED = {"AVX-512 VNNI": (), "AVX-VNNI": ("avx512",), "AVX2": ("avx512", "avxvnni")}


@pytest.fixture(params=MASKED)
def product(request, monkeypatch):
    wanted = int16_kernel.INSTRUCTIONS[request.param]
    if not jit.has(wanted.needs):
        pytest.skip(f"this CPU has no {request.param}")
    mask_features(monkeypatch, MASKED[request.param])
    assert CPU.low_precision.instructions == wanted
    return CPU.low_precision


@pytest.fixture
def fastest():
    return CPU.low_precision or pytest.skip("this CPU has no 16-bit product")


def check(product, X, shift, roots=None):
    found = product.block_sums(X, shift, roots, None, 0)
    factors = np.ones(len(X)) if roots is None else roots
    T = factors[:, None] * (X.astype(np.float64) - shift)
    assert np.all(np.abs(found.sums - factors @ T) <= 2.4e-7 * (factors @ np.abs(T)))
    assert_allclose(found.squares, (T * T).sum(axis=0), rtol=3.6e-7)
    # A rounding error has a standard deviation of at most half a step.
    spread = np.outer(np.sqrt(found.squares), found.steps / 2)
    allowed = 6 * (spread + spread.T) + 1e-14 * np.abs(T.T) @ np.abs(T)
    assert np.all(np.tril(np.abs(found.scatter - T.T @ T) <= allowed) == np.tri(X.shape[1]))
    assert found.scatter.flags.c_contiguous
    return found


@pytest.mark.parametrize("dtype", ["f4", "u1"])
@pytest.mark.parametrize("shift_by_row", [False, True])
def test_any_shape_and_strides_stay_inside_their_arrays(product, dtype, shift_by_row, monkeypatch):
    rng = np.random.default_rng(0)
    for layout in [*LAYOUTS.values()] * 6:
        n = rng.choice([1, 2, 15, 255, 256, 257, *rng.integers(1, 2000, 3)])
        d = rng.choice([1, 7, 8, 16, 33, rng.integers(1, 100)])
        guard(monkeypatch, int16_kernel, "add_scatter", at_end=rng.random() < 0.7)
        guard(monkeypatch, shifted_rows, "transpose", at_end=rng.random() < 0.7)
        shift = rng.integers(0, 256, (n, 1) if shift_by_row else d).astype("f4")
        check(product, layout(rng.uniform(0, 255, (n, d)).astype(dtype)), shift)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "u8", "f2", "f8", ">f4", "g"])
@pytest.mark.parametrize(("layout", "weighted"), [("rows", False), ("columns", True)])
def test_any_type_with_weights(fastest, dtype, layout, weighted, monkeypatch):
    guard(monkeypatch, int16_kernel, "add_scatter", at_end=True)
    rng = np.random.default_rng(1)
    X = (rng.uniform(-100, 100, (301, 21)) * (rng.random((301, 21)) < 0.7)).astype("i1")
    X = LAYOUTS[layout]((np.abs(X) if np.dtype(dtype).kind == "u" else X).astype(dtype))
    check(fastest, X, np.full(21, 3.0), rng.random(301) ** 4 if weighted else None)


def test_several_bands_and_calls(product, monkeypatch):
    monkeypatch.setattr(shifted_rows, "_CALL_VALUES", 1)
    rng = np.random.default_rng(2)
    X = rng.standard_normal((600, 1061), "f4")
    check(product, X, rng.random((600, 1)), rng.random(600))


@pytest.mark.parametrize(("dtype", "low", "high"), [("u1", 0, 255), ("i1", -128, 127), ("?", 0, 1)])
@pytest.mark.parametrize("n_columns", [37, 300])
def test_bytes_are_exact_at_their_extremes(product, dtype, low, high, n_columns):
    X = np.random.default_rng(3).choice([low, high], (1500, n_columns))
    X[:, 0], X[:, 1] = low, high
    shift = np.resize([high, low, low + 1], n_columns)
    found = product.block_sums(X.astype(dtype), shift.astype("f8"), None, None, 0)
    T = (X - shift).astype("f8")
    assert product.is_exact_for(1)
    assert not found.steps.any()
    assert_array_equal(np.tril(found.scatter), np.tril(T.T @ T))
    assert_array_equal([found.sums, found.squares], [T.sum(axis=0), (T * T).sum(axis=0)])


def test_only_integers_that_are_too_large_are_rounded(fastest):
    X = 10**12 + np.random.default_rng(4).integers(-1000, 1000, (700, 3)) * [1, 2, 50]
    found = check(fastest, X, np.full(3, 1e12))
    assert_array_equal(found.steps > 0, [False, False, True])


def test_no_sum_overflows(product):
    # Equal columns reach the Cauchy–Schwarz bound, and a lone value reaches int16's.
    X = np.zeros((512, 8), "f4")
    X[[0, 100], 6:] = -9
    X[:, :2], X[:, 2], X[5, 3:5], X[5, 5] = 0.7, -0.7, 3, -3
    check(product, X, np.zeros(8, "f4"))


@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_extreme_units_and_dead_columns(fastest, unit, dtype):
    X = np.random.default_rng(5).standard_normal((600, 4)) * unit * [1, 1e-33, 0, 1]
    found = check(fastest, X.astype(dtype), np.zeros(4, dtype))
    assert found.steps[0] < 1e-3 * unit
    assert found.steps[2] == 0


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_values_that_are_not_finite_show_in_the_sums(fastest, bad):
    X = np.ones((300, 20), "f4")
    X[299, 17] = bad
    found = fastest.block_sums(X, np.zeros(20, "f4"), None, None, 0)
    assert_array_equal(np.isfinite(found.sums), np.arange(20) != 17)


def test_steps_are_those_of_the_coarsest_tile(fastest):
    X = np.ones((1024, 2), "f4")
    X[300, 1] = 1e6
    assert_allclose(
        check(fastest, X, np.zeros(2, "f4")).steps, [16 / 2**15.5, 1e6 / 2**15], rtol=1e-3
    )


def test_equal_values_round_without_bias_and_independently(product):
    # Without dither, every tile would make the same errors, and they would add up.
    n, d = 256 * 1000, 24
    rows = np.random.default_rng(6).uniform(1, 2, (2, d)).astype("f4")
    found = product.block_sums(np.tile(rows, (n // 2, 1)), np.zeros(d, "f4"), None, None, 0)
    T = rows.astype("f8")
    fractions = T / found.steps % 1
    variance = n / 2 * (T * T).T @ (fractions * (1 - fractions) * found.steps**2)
    scores = (found.scatter - n / 2 * T.T @ T) / np.sqrt(variance + variance.T)
    scores = scores[np.tril_indices(d, -1)]
    assert abs(scores.mean()) < 0.8
    assert 0.6 < scores.std() < 1.4


def test_the_seed_alone_decides_the_bits(fastest):
    X, shift = np.random.default_rng(7).random((900, 40), "f4"), np.zeros(40, "f4")
    first, again, other = (fastest.block_sums(X, shift, None, None, s).scatter for s in (1, 1, 2))
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def test_a_shift_of_the_wrong_length_is_refused(fastest):
    with pytest.raises(ValueError, match="shape"):
        fastest.block_sums(np.ones((5, 3)), np.ones((4, 1)), None, None, 0)


def test_older_cpus_have_no_product(monkeypatch):
    mask_features(monkeypatch, ("avx512", "avxvnni", "avx2"))
    assert CPU.low_precision is None


def test_there_is_no_product_where_generated_code_is_forbidden():
    pytest.importorskip("llvmlite")
    script = """
import llvmlite.binding
def forbidden(): raise PermissionError("cannot allocate executable memory")
llvmlite.binding.check_jit_execution = forbidden
from xpca._backend import CPU
assert CPU.low_precision is None
"""
    subprocess.run([sys.executable, "-c", script], check=True)
