"""A model as fitted scikit-learn objects."""

import numpy as np
from sklearn import decomposition
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from xpca._model.columns import are_names
from xpca._model.model import Model


def to_sklearn(model: Model) -> decomposition.PCA | Pipeline:
    steps = [_pca(model)] if model.scale is None else [_scaler(model), _pca(model)]
    for step in steps:
        step.n_features_in_ = len(model.mean)
    if are_names(model.labels):
        steps[0].feature_names_in_ = np.array(model.labels, dtype=object)
    return make_pipeline(*steps) if len(steps) > 1 else steps[0]


def _scaler(model: Model) -> StandardScaler:
    scaler = StandardScaler()
    scaler.mean_, scaler.scale_ = model.mean.copy(), model.spread.copy()
    scaler.var_, scaler.n_samples_seen_ = model.spread**2, model.n_samples
    return scaler


def _pca(model: Model) -> decomposition.PCA:
    components, variances, whiten = model.components, model.variances, model.options.whiten
    # scikit-learn divides by ε in place of a smaller deviation, so such axes are whitened here.
    if whiten and variances[-1] < np.finfo(model.dtype).eps ** 2:
        components, whiten = components * model.whitening[:, None], False
    pca = decomposition.PCA(len(variances), whiten=whiten)
    arrays = {
        "components_": components,
        "mean_": model.mean if model.scale is None else np.zeros_like(model.mean),
        "explained_variance_": variances,
        "explained_variance_ratio_": model.ratios,
        "singular_values_": np.sqrt(variances * (model.n_samples - 1)),
    }
    vars(pca).update({name: array.astype(model.dtype) for name, array in arrays.items()})
    pca.n_components_, pca.n_samples_ = len(variances), model.n_samples
    pca.noise_variance_ = model.noise_variance
    return pca
