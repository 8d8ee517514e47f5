"""The four common tables of how features and components relate."""

import numpy as np

from xpca._model.model import Model
from xpca._options import require_choice

KINDS = ("loading", "axis", "correlation", "contribution")
_KNOWN_SHARE = 0.1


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
    """Zero where a column or a score is constant."""
    if model.centred_variances is None:
        covariances, variances = model.components.T * model.variances, model.variances
        column_variances = model.column_variances
    else:
        (covariances, variances), column_variances = _centred(model), model.centred_variances
    products = np.outer(np.sqrt(column_variances) / model.spread, np.sqrt(variances))
    return np.clip(covariances / np.where(products == 0, np.inf, products), -1, 1)


def _centred(model: Model) -> tuple[np.ndarray, np.ndarray]:
    """If uncentred: the columns' covariances with the scores, and the scores' variances."""
    assert model.column_means is not None
    axes, values = model.components.T * (model.variances > 0), model.variances
    if (covariance := model.covariance(centred=True)) is not None:
        covariances = covariance @ axes
        return covariances, np.maximum(np.sum(axes * covariances, axis=0), 0)
    # The decomposed matrix is the covariance plus mmᵀ, where m is the mean times √(n / (n − 1)).
    # With sample weights that factor differs, so it is taken from the two matrices' traces.
    mean = model.column_means / model.spread
    excess = np.sum((model.column_variances - model.centred_variances) / model.spread**2)
    mean *= np.sqrt(max(excess, 0) / (mean @ mean or 1))
    along = mean @ axes
    variances = values - along**2
    # A score that is nearly all mean has a variance that the fit's own error may hide.
    is_known = (model.residual_norms <= _KNOWN_SHARE * variances) | (values == 0)
    return axes * values - np.outer(mean, along), np.where(is_known, variances, np.nan)
