"""Leading eigenpairs of matrices with a prescribed spectrum, by LAPACK and by our kernels."""

import numpy as np
import pytest
from kernel_tools import guard, mask_features
from numpy.testing import assert_allclose

from xpca._backend.cpu import jit, lapack, tridiagonal

SPECTRA = {
    "harmonic": lambda i: 1 / i,
    "steep": lambda i: 0.1**i,
    "ties": lambda i: 1 / np.ceil(i / 4),
    "near ties": lambda i: 1 / np.ceil(i / 2) - 1e-11 * i,
    "low rank": lambda i: (i < 4) / i,
    "zero": lambda i: 0 * i,
}


@pytest.fixture(params=["LAPACK", "widest", "AVX2"])
def compiled(request, monkeypatch):
    if request.param == "LAPACK":
        return False
    if not jit.has(jit.AVX2):
        pytest.skip("this CPU has no AVX2")
    mask_features(monkeypatch, ("avx512",) if request.param == "AVX2" else ())
    for name in ("reduce", "find_pairs"):
        guard(monkeypatch, tridiagonal, name, at_end=True)
    return True


def check(matrix, spectrum, count, compiled):
    values, vectors = lapack.leading_eigh(matrix, count, compiled)
    values, vectors, eps = values[:count], vectors.astype("f8"), float(np.finfo(matrix.dtype).eps)
    assert_allclose(values, spectrum[:count], rtol=0, atol=20 * eps * spectrum[0])
    assert_allclose(matrix @ vectors, vectors * values, rtol=0, atol=20 * eps * spectrum[0])
    assert_allclose(vectors.T @ vectors, np.eye(count), rtol=0, atol=40 * eps)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", SPECTRA)
def test_prescribed_spectra(compiled, dtype, name):
    rng = np.random.default_rng(0)
    for size, count, unit in [(3, 1, 1), (32, 5, 1e-25), (49, 49, 1), (63, 8, 1e25), (131, 35, 1)]:
        spectrum = unit * SPECTRA[name](np.arange(1.0, size + 1))
        axes = np.linalg.qr(rng.standard_normal((size, size)))[0]
        for matrix in (axes * spectrum @ axes.T, np.diag(rng.permutation(spectrum))):
            check(((matrix + matrix.T) / 2).astype(dtype), spectrum, count, compiled)


def test_dead_and_constant_columns(compiled):
    X = np.random.default_rng(1).standard_normal((200, 70)) * np.resize([1e-18, 0, 1, 1, 1], 70)
    check((X.T @ X).astype("f4"), np.linalg.svd(X, compute_uv=False) ** 2, 10, compiled)


def test_distinct_pairs_need_no_fallback(compiled, monkeypatch):
    monkeypatch.delattr(lapack, "_all_pairs")
    # The second difference matrix.
    matrix = 2 * np.eye(90) - np.eye(90, k=1) - np.eye(90, k=-1)
    check(matrix, 2 + 2 * np.cos(np.arange(1, 91) * np.pi / 91), 12, compiled)
