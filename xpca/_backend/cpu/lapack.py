"""The BLAS and LAPACK routines that NumPy doesn't offer."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import scipy.linalg
from scipy.linalg import cython_blas

from xpca._types import Array

# MRRR finds a few vectors fastest. Past this share, divide and conquer wins.
_FEW_PAIRS = 1 / 6
_BY_INDEX = 2
_PANEL = 32


@cache
def _syrk(letter: str) -> tuple[Callable[..., None], Any]:
    """BLAS's routine and its integer type. SciPy's Python wrapper of it holds the GIL."""
    capsule = cython_blas.__pyx_capi__[f"{letter}syrk"]
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    signature = name_of(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    address = address_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature)
    integer = ctypes.c_int if b", int *" in signature else ctypes.c_int64
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 10)(address), integer


def add_scatter(total: np.ndarray, tile: np.ndarray, sign: float) -> None:
    """Add `sign * tile.T @ tile` to the lower triangle of the row-ordered `total`."""
    rows, size = tile.shape
    if not (total.flags.c_contiguous and total.flags.writeable and total.shape == (size, size)):
        raise ValueError("The scatter must be a writable, row-ordered square of the tile's width.")
    by_columns = tile.flags.f_contiguous and not tile.flags.c_contiguous
    tile = np.asarray(tile, total.dtype, order="F" if by_columns else "C")
    letter, real = {"f": ("s", ctypes.c_float), "d": ("d", ctypes.c_double)}[total.dtype.char]
    syrk, integer = _syrk(letter)
    n, k = ctypes.byref(integer(size)), ctypes.byref(integer(rows))
    syrk(
        b"U",  # Fortran's upper triangle is our lower one.
        b"T" if by_columns else b"N",
        n,
        k,
        ctypes.byref(real(sign)),
        tile.ctypes.data,
        k if by_columns else n,
        ctypes.byref(real(1.0)),
        total.ctypes.data,
        n,
    )


def triangular_factor(matrix: np.ndarray) -> np.ndarray:
    # NumPy's QR releases the GIL, so blocks factor side by side.
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def leading_eigh(
    matrix: np.ndarray, count: int | Callable[[np.ndarray], int]
) -> tuple[np.ndarray, np.ndarray]:
    """As `Backend.leading_eigh`. Of the tridiagonal form's vectors, the wanted are turned back."""
    size = len(matrix)
    sytrd, ormqr = scipy.linalg.get_lapack_funcs(("sytrd", "ormqr"), [matrix])
    reflectors, diagonal, beside, scalars, _ = sytrd(matrix.T, lower=1, lwork=_PANEL * size)
    # Most of a float32 solver's error would come from this step, which is the cheapest.
    few = None if callable(count) or count > _FEW_PAIRS * size else count
    values, vectors = _tridiagonal_pairs(np.float64(diagonal), np.float64(beside), few)
    spectrum = values[::-1]
    kept = count(spectrum) if callable(count) else count
    vectors = np.asarray(vectors[:, ::-1][:, :kept], matrix.dtype, order="F")
    workspace = 2 * _PANEL * (kept + 4 * _PANEL)
    vectors[1:] = ormqr("L", "N", reflectors[1:, :-1], scalars, vectors[1:], workspace)[0]
    return spectrum, vectors


def _tridiagonal_pairs(
    diagonal: Array, beside: Array, count: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """All rising pairs, or at least the last `count`."""
    size, lapack = len(diagonal), scipy.linalg.lapack
    if count is not None:
        span = (_BY_INDEX, 0, 0, size - count + 1, size)
        found, values, vectors, failed = lapack.dstemr(diagonal, np.append(beside, 0), *span)
        # It can fail, or lose pairs, inside a tie.
        if not failed and found == count:
            return values[:count], _straightened(vectors[:, :count])
    values, vectors, failed = lapack.dstevd(diagonal, beside)
    if failed:
        raise np.linalg.LinAlgError("The eigenvalues did not converge.")
    return values, vectors


def _straightened(vectors: np.ndarray) -> np.ndarray:
    """MRRR's vectors are orthogonal only to about nε. Each loses its parts along the later ones."""
    gemm = scipy.linalg.blas.dgemm
    return vectors - gemm(1.0, vectors, np.tril(gemm(1.0, vectors, vectors, trans_a=1), -1))
