"""The plots' arguments, checked: the model, its components, and the features' names."""

from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import numpy as np

from xpca._model.model import Model
from xpca._sources import Source
from xpca.plot._canvas import percent

if TYPE_CHECKING:
    from xpca._api.pca import PCA

Fitted: TypeAlias = Union["PCA", Model]
"""Users pass an estimator, and the report passes the model inside one."""


def model_of(pca: Fitted) -> Model:
    if isinstance(pca, Model):
        return pca
    from xpca._api.pca import PCA  # Here, because the report needs no scikit-learn.

    if not isinstance(pca, PCA):
        raise TypeError(f"A plot takes a fitted xpca.PCA first, not {type(pca).__name__}.")
    return pca._model


def source_for(pca: Any, X: Any) -> Source:
    """X as `transform` would read it, unless it is a source already."""
    return X if isinstance(X, Source) else pca._rows(X)


def checked_components(model: Model, components: Any, count: int | None = None) -> list[int]:
    """Indices of rows of `components_`: `count` of them, if that is given."""
    indices = list(components) if np.iterable(components) else [components]
    if not indices or len(indices) != (count or len(indices)):
        raise ValueError(f"components must hold {count or 'some'} indices, not {components!r}.")
    kept = len(model.variances)
    for index in indices:
        if not isinstance(index, Integral) or not 0 <= int(index) < kept:
            raise ValueError(
                f"There is no component {index!r}: the model has {kept}, counted from 0. "
                "Choose among those, or fit more."
            )
    return indices


def checked_count(value: object, name: str) -> int:
    if not isinstance(value, Integral) or int(value) < 1:
        raise ValueError(f"{name} must be a count of 1 or more, not {value!r}.")
    return int(value)


def component_title(model: Model, index: int) -> str:
    return f"PC{index + 1} ({percent(model.ratios[index])})"


def feature_names(model: Model, names: Sequence[object] | None = None) -> Sequence[object]:
    n_features = len(model.mean)
    if names is None:
        return model.names or [f"x{column}" for column in range(n_features)]
    if len(names) != n_features:
        raise ValueError(f"There are {len(names)} names for {n_features} features. Name each one.")
    return list(names)


def loadings_on(model: Model, components: Sequence[int]) -> np.ndarray:
    """Those columns of `model.loadings`, in float64 and without forming the others."""
    chosen = list(components)
    return model.components[chosen].T * np.sqrt(model.variances[chosen])


def strongest(loadings: np.ndarray, count: int) -> np.ndarray:
    """Indices of the `count` longest rows, longest first."""
    return np.argsort(-np.linalg.norm(loadings, axis=1), kind="stable")[:count]
