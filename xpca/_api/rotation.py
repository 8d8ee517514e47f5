"""Rotations that make loadings easier to read."""

from typing import Any

import numpy as np

from xpca._api.estimator import exported
from xpca._backend import to_numpy
from xpca._sources import open_source

_MAX_ITER = 1000


def varimax(loadings: Any, *, normalize: bool = True, tol: float = 1e-5) -> tuple[Any, Any]:
    """Rotate loadings so that each component has a few large ones, and the rest lie near zero.

    This maximises the variance of each component's squared loadings (Kaiser, 1958). The results
    are those of R's `varimax`: the components are neither sorted nor flipped afterwards.

    Parameters
    ----------
    loadings : array or pandas frame
        Features × components, such as `PCA.loadings_` or `PCA.loadings_table()`.
    normalize : bool
        Give each feature the same say, by scaling its row to length 1 during the search.
    tol : float
        Stop once an iteration gains less than this share. R calls it `eps`.

    Returns
    -------
    rotated : array or pandas frame
        `loadings @ rotation`, with a frame's labels.
    rotation : array
        An orthogonal matrix, components × components.

    Examples
    --------
    >>> import xpca
    >>> rotated, rotation = xpca.varimax([[0.7, 0.5], [0.6, 0.6], [0.6, -0.5], [0.5, -0.6]])
    >>> rotated.round(2)
    array([[ 0.85, -0.1 ],
           [ 0.85,  0.04],
           [ 0.11, -0.77],
           [-0.03, -0.78]])
    """
    layout = open_source(loadings).layout
    is_array = hasattr(loadings, "__dlpack__")
    matrix = np.asarray(to_numpy(loadings) if is_array else loadings, np.float64)
    if not np.isfinite(matrix).all():
        raise ValueError("The loadings contain NaN or infinity. Drop those features.")
    sizes = np.linalg.norm(matrix, axis=1, keepdims=True) if normalize else np.abs(matrix).max()
    # A feature without loadings has no direction, and would only change the count of rows.
    used = matrix.any(axis=1) if normalize else slice(None)
    rotation = _varimax_rotation((matrix / np.where(sizes > 0, sizes, 1))[used], tol)
    rotated, rotation = (
        exported(result, layout.home, layout.dtype, writable=True)
        for result in (matrix @ rotation, rotation)
    )
    if hasattr(loadings, "iloc"):
        rotated = type(loadings)(rotated, loadings.index, loadings.columns)
    return rotated, rotation


def _varimax_rotation(loadings: np.ndarray, tol: float) -> np.ndarray:
    """Each step takes the orthogonal matrix that is nearest to the criterion's gradient."""
    rotation, previous = np.eye(loadings.shape[1]), 0.0
    for _ in range(_MAX_ITER if min(loadings.shape) > 1 else 0):
        rotated = loadings @ rotation
        squares = rotated * rotated
        left, values, right = np.linalg.svd(loadings.T @ (rotated * (squares - squares.mean(0))))
        rotation = left @ right
        if values.sum() <= previous * (1 + tol):
            break
        previous = values.sum()
    return rotation
