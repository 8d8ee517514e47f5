"""The probabilistic model of Tipping and Bishop: the components plus even noise."""

import numpy as np

from xpca._backend import CPU
from xpca._backend.budget import Budget
from xpca._model.model import Model


def covariance(model: Model) -> np.ndarray:
    """In the original units."""
    noise = model.noise_variance
    return _low_rank_plus_diagonal(model, model.variances - noise, noise, model.spread)


def precision(model: Model) -> np.ndarray:
    """The inverse of `covariance`."""
    noise = noise_precision(model)
    return _low_rank_plus_diagonal(model, 1 / model.variances - noise, noise, 1 / model.spread)


def noise_precision(model: Model) -> float:
    """One over the variance outside the components, or zero if they span everything."""
    count, width = model.components.shape
    if not model.variances[-1] or (count < width and not model.noise_variance):
        raise ValueError(
            "The model's covariance is singular, because the data has no variance along some "
            "axes, so it has no precision or likelihood. Fit fewer components than the data's rank."
        )
    return 1 / model.noise_variance if count < width else 0.0


def log_normaliser(model: Model) -> float:
    """The log-likelihood of the mean."""
    count, width = model.components.shape
    noise = noise_precision(model)
    determinant = np.log(model.variances).sum() + 2 * np.log(model.spread).sum()
    determinant -= (width - count) * np.log(noise) if noise else 0
    return float(-(determinant + width * np.log(2 * np.pi)) / 2)


def _low_rank_plus_diagonal(
    model: Model, along: np.ndarray, everywhere: float, units: np.ndarray
) -> np.ndarray:
    width = len(units)
    Budget(CPU).require(12 * width**2, f"A {width} × {width} matrix", "use components_ instead")
    axes = model.components * units
    matrix = (axes.T * along) @ axes
    matrix.flat[:: width + 1] += everywhere * units**2
    return matrix
