"""The four common tables of how features and components relate."""

import numpy as np

from xpca._model.model import Model
from xpca._options import require_choice

KINDS = ("loading", "axis", "correlation", "contribution")


def loadings(model: Model, kind: str = "loading") -> np.ndarray:
    """Features × components, in float64. `PCA.loadings_table` describes the kinds."""
    require_choice("kind", kind, KINDS)
    if kind == "loading":
        return model.loadings
    if kind == "correlation":
        return _correlations(model)
    axes = model.components.T.astype(np.float64)
    return axes if kind == "axis" else axes**2


def _correlations(model: Model) -> np.ndarray:
    """A scaled column's covariance with a score is λv, and the score's variance is λ."""
    deviations = (np.sqrt(model.column_variances) / model.spread)[:, None]
    return np.clip(model.loadings / np.where(deviations > 0, deviations, np.inf), -1, 1)
