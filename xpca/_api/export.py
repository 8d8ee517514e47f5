"""A model's transform, for other libraries to run."""

from collections.abc import Iterator

import numpy as np
from sklearn import decomposition
from sklearn.base import BaseEstimator
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer, StandardScaler

from xpca._errors import InputError, Message, Option
from xpca._model.columns import are_names
from xpca._model.model import Model
from xpca._options import Options


def to_linear(model: Model) -> tuple[np.ndarray, np.ndarray]:
    if model.options.preprocess:
        raise InputError(
            Option("preprocess"),
            " is not linear, so no weight and bias give this model's scores. Use to_sklearn, or "
            "fit on rows that are already prepared.",
        )
    weight = np.array(model.projection, model.dtype, order="C")
    # From the rounded weight, so that the two still cancel at the mean.
    return weight, (-(weight @ model.mean)).astype(model.dtype)


def to_sklearn(model: Model) -> BaseEstimator:
    steps, prepared = model.steps(model.dtype), model.of_prepared_rows()
    before = list(_row_steps(model.options, len(model.mean)))
    if steps.kept is not None:
        # Of scikit-learn's selectors, this one lets the columns that it drops hold NaN.
        before.append(_fitted(VarianceThreshold(), variances_=model.weights))
    after = (
        [] if steps.fill is None else [SimpleImputer().fit(steps.fill[None].astype(model.dtype))]
    )
    is_scaled = bool((prepared.spread != 1).any()) or model.scale is not None
    if is_scaled:
        after.append(_scaler(prepared.mean if model.options.center else None, prepared.spread))
    after.append(_pca(prepared, 0 * prepared.mean if is_scaled else prepared.mean))
    for part, width in ((before, len(model.mean)), (after, model.n_kept)):
        for step in part:
            step.n_features_in_ = width
    chain = before + after
    for step in chain if are_names(model.labels) else ():
        step.feature_names_in_ = np.array(model.labels, dtype=object)
        if not isinstance(step, FunctionTransformer):
            break
        # A function passes a frame on for the next step to check, unless it renames the columns.
        step.feature_names_out = None
    return make_pipeline(*chain) if len(chain) > 1 else chain[0]


def _row_steps(options: Options, width: int) -> Iterator[BaseEstimator]:
    for number, step in enumerate(options.preprocess):
        if callable(step) or step == "log1p":
            function = step if callable(step) else np.log1p
            yield FunctionTransformer(function, feature_names_out="one-to-one")
            continue
        if options.missing != "error":
            both = Message(Option("preprocess", step), " with ", Option("missing", options.missing))
            raise InputError(
                "scikit-learn's Normalizer takes no gaps, so ", both, " can't be exported."
            )
        if step == "l2":
            yield Normalizer()
            continue
        # Beside log1p no value is negative, so a row's sum is its L1 norm.
        if "log1p" not in options.preprocess[max(0, number - 1) : number + 2]:
            raise InputError(
                "scikit-learn has no step that divides a row by its sum, so ",
                Option("preprocess", step),
                " is exported only with 'log1p'. Fit on rows that are already divided.",
            )
        yield Normalizer("l1")
        yield _scaler(None, np.full(width, 1 / float(step.partition(":")[2])))


def _scaler(mean: np.ndarray | None, scale: np.ndarray) -> StandardScaler:
    scaler = StandardScaler(with_mean=mean is not None)
    return _fitted(scaler, mean_=0 * scale if mean is None else mean, scale_=scale, var_=scale**2)


def _pca(model: Model, mean: np.ndarray) -> decomposition.PCA:
    components, variances, whiten = model.components, model.variances, model.options.whiten
    # scikit-learn divides by ε in place of a smaller deviation, so such axes are whitened here.
    if whiten and variances[-1] < np.finfo(model.dtype).eps ** 2:
        components, whiten = components * model.whitening[:, None], False
    arrays = {
        "components_": components,
        "mean_": mean,
        "explained_variance_": variances,
        "explained_variance_ratio_": model.ratios,
        "singular_values_": np.sqrt(variances * (model.n_samples - 1)),
    }
    pca = decomposition.PCA(len(variances), whiten=whiten)
    pca.n_components_, pca.n_samples_ = len(variances), model.n_samples
    pca.noise_variance_ = model.noise_variance
    return _fitted(pca, **{name: array.astype(model.dtype) for name, array in arrays.items()})


def _fitted(estimator: BaseEstimator, **arrays: np.ndarray) -> BaseEstimator:
    for name, array in arrays.items():
        setattr(estimator, name, array.copy())
    return estimator
