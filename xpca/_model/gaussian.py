"""The probabilistic model of Tipping and Bishop: the components, plus equal noise in all columns.

Columns that were left out take no part, and have zeros in both matrices.
"""

import numpy as np

from xpca._backend import CPU
from xpca._backend.budget import Budget
from xpca._model.model import Model


def covariance(model: Model) -> np.ndarray:
    """In the original units."""
    noise, axes = model.noise_variance, model.components * model.spread
    return _low_rank_plus_diagonal(
        axes, model.variances - noise, noise * (model.weights > 0) * model.spread**2
    )


def precision(model: Model) -> np.ndarray:
    """The inverse of `covariance`, or its pseudo-inverse if it is singular."""
    if is_singular(model):
        axes, variances = _support(model)
        return _low_rank_plus_diagonal(np.linalg.pinv(axes, rtol=0).T, 1 / variances, 0.0)
    noise = 1 / model.noise_variance if model.noise_variance else 0.0
    axes = model.components / model.spread
    diagonal = noise * (model.weights > 0) / model.spread**2
    return _low_rank_plus_diagonal(axes, 1 / model.variances - noise, diagonal)


def is_singular(model: Model) -> bool:
    """Whether the data has no variance along some axis."""
    return not model.noise_variance and int(np.count_nonzero(model.variances)) < model.n_kept


def log_normaliser(model: Model) -> float:
    """The log-likelihood of the mean."""
    count, rank = len(model.variances), model.n_kept
    if is_singular(model):
        axes, variances = _support(model)
        rank = len(variances)
        determinant = np.log(variances).sum() + 2 * np.log(np.linalg.svdvals(axes)).sum()
    else:
        determinant = np.log(model.variances).sum() + 2 * np.log(model.spread).sum()
        determinant += (rank - count) * np.log(model.noise_variance or 1)
    return float(-(determinant + rank * np.log(2 * np.pi)) / 2)


def _support(model: Model) -> tuple[np.ndarray, np.ndarray]:
    """The axes that have variance, in the original units, and their variances."""
    varying = model.variances > 0
    return model.components[varying] * model.spread, model.variances[varying]


def _low_rank_plus_diagonal(
    axes: np.ndarray, along: np.ndarray, diagonal: np.ndarray | float
) -> np.ndarray:
    width = axes.shape[1]
    Budget(CPU).require(12 * width**2, f"A {width} × {width} matrix", "use components_ instead")
    matrix = (axes.T * along) @ axes
    matrix.flat[:: width + 1] += diagonal
    return matrix
