"""The BLAS and LAPACK routines that NumPy doesn't offer."""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np
import scipy.linalg
from scipy.linalg import cython_blas

from xpca._backend.cpu import tridiagonal

_Pairs = tuple[np.ndarray, np.ndarray]
"""Rising eigenvalues, and their vectors as columns."""
# Past these shares of the pairs, finding them all by divide and conquer is faster.
_MOST_BY_LAPACK, _MOST_BY_KERNEL = 1 / 6, 1 / 3
# One correction leaves the square of an overlap, which is then under float64's rounding.
_TINY_OVERLAP = 1e-9
_BY_INDEX = 2
_PANEL = 32


@cache
def _syrk(letter: str) -> tuple[Callable[..., None], type]:
    """BLAS's routine and its integer type, from SciPy's table for Cython.

    SciPy's Python wrapper holds the GIL, so blocks would take turns. NumPy's `tile.T @ tile` can't
    add to a total, and mirrors each term, which takes up to several times as long on wide tiles.
    """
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


def leading_eigh(
    matrix: np.ndarray, count: int | Callable[[np.ndarray], int], compiled: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """As `Backend.leading_eigh`, by way of the tridiagonal form. `compiled` uses our kernels."""
    size = len(matrix)
    sytrd, ormqr = scipy.linalg.get_lapack_funcs(("sytrd", "ormqr"), [matrix])
    if compiled:
        reflectors, diagonal, beside, scalars = tridiagonal.reduced(matrix)
    else:
        reflectors, diagonal, beside, scalars, _ = sytrd(matrix.T, lower=1, lwork=_PANEL * size)
    # Most of a float32 solver's error would come from this step, so it is done in float64.
    diagonal, beside, pairs = diagonal.astype(np.float64), beside.astype(np.float64), None
    last_pairs = tridiagonal.last_pairs if compiled else _last_pairs
    most = (_MOST_BY_KERNEL if compiled else _MOST_BY_LAPACK) * size
    if not callable(count) and 0 < count <= most:
        pairs = _orthogonal(last_pairs(diagonal, beside, count))
    values, vectors = pairs or _all_pairs(diagonal, beside)
    spectrum = values[::-1]
    kept = count(spectrum) if callable(count) else count
    vectors = np.asarray(vectors[:, ::-1][:, :kept], matrix.dtype, order="F")
    workspace = 2 * _PANEL * (kept + 4 * _PANEL)
    vectors[1:] = ormqr("L", "N", reflectors[1:, :-1], scalars, vectors[1:], workspace)[0]
    return spectrum, vectors


def _all_pairs(diagonal: np.ndarray, beside: np.ndarray) -> _Pairs:
    values, vectors, failed = scipy.linalg.lapack.dstevd(diagonal, beside)
    if failed:
        raise np.linalg.LinAlgError("The eigenvalues did not converge.")
    return values, vectors


def _last_pairs(diagonal: np.ndarray, beside: np.ndarray, count: int) -> _Pairs | None:
    span = (_BY_INDEX, 0, 0, len(diagonal) - count + 1, len(diagonal))
    found, values, vectors, failed = scipy.linalg.lapack.dstemr(
        diagonal, np.append(beside, 0), *span
    )
    # It can fail, or lose pairs, inside a tie.
    return None if failed or found != count else (values[:count], vectors[:, :count])


def _orthogonal(pairs: _Pairs | None) -> _Pairs | None:
    """Take from each vector its parts along the later ones, or give up if those aren't tiny."""
    if pairs is None:
        return None
    (values, vectors), gemm = pairs, scipy.linalg.blas.dgemm
    overlaps = np.tril(gemm(1.0, vectors, vectors, trans_a=1), -1)
    if not (np.abs(overlaps).max(initial=0) < _TINY_OVERLAP and np.isfinite(vectors).all()):
        return None
    return values, vectors - gemm(1.0, vectors, overlaps)
