"""Orthonormal columns, made in order, so that the leading ones move least."""

import numpy as np
import scipy.linalg

from xpca._backend import Backend, to_numpy
from xpca._operators.tiles import Sum
from xpca._types import Array, Float

_TILE_ROWS = 2048


def random_columns(backend: Backend, rng: np.random.Generator, size: int, count: int) -> Array:
    """Float64 columns of about unit length. NumPy draws them, so every backend gets the same."""
    return backend.asarray((rng.random((size, count)) - 0.5) * (12 / size) ** 0.5)


def orthonormalised(backend: Backend, columns: Array, dtype: Float) -> Array:
    """For `columns` that are meant to be orthonormal already."""
    rows = backend.tile_rows(columns, dtype, _TILE_ROWS)
    overlaps = Sum(backend, rows)
    for _, tile in backend.tiles(columns, None, dtype, rows):
        overlaps.update(backend.add_scatter(overlaps.partial, tile))
    lower = np.tril(to_numpy(overlaps.total()))
    identity = np.eye(len(lower))
    # Cholesky's way is far cheaper, but squares the condition number.
    if not np.linalg.norm(lower - identity) < 0.25:
        return _qr_basis(backend, columns, dtype)
    factor = scipy.linalg.cholesky(lower, lower=True, check_finite=False)
    inverse = scipy.linalg.lapack.dtrtri(factor, lower=1)[0]
    return backend.matmul(backend.asarray(inverse, dtype), columns.mT).mT


def _qr_basis(backend: Backend, columns: Array, dtype: Float) -> Array:
    # A device without float64, such as Apple's, may have no QR either.
    wide = backend.float64_backend
    return backend.asarray(wide.xp.linalg.qr(wide.asarray(columns))[0], dtype)


def completed(backend: Backend, columns: Array, count: int, dtype: Float, seed: int) -> Array:
    """Orthonormal `columns`, followed by enough others to make `count`."""
    size, given = columns.shape
    if given == count:
        return columns
    wide, rng = backend.float64_backend, np.random.default_rng(seed)
    others = backend.asarray(random_columns(wide, rng, size, count - given), dtype)
    for _ in range(2):
        along = backend.matmul(columns.mT, others)
        others = _qr_basis(backend, others - backend.matmul(columns, along), dtype)
    return backend.xp.concat([columns.mT, others.mT]).mT
