"""The fitted attributes of `PCA`: read-only views of its model, in the input's library."""

import numpy as np

from xpca._api.estimator import Estimator, exported
from xpca._api.state import State
from xpca._model.columns import Labels
from xpca._model.model import Model, Report
from xpca._types import Array


class FittedAttributes(Estimator):
    whiten: bool
    _state: State

    @property
    def components_(self) -> Array:
        """Components × features: the principal axes, as orthonormal rows by falling variance."""
        return self._exported(self._model.components)

    @property
    def explained_variance_(self) -> Array:
        """The variance along each axis, with divisor n − 1."""
        return self._exported(self._model.variances)

    @property
    def explained_variance_ratio_(self) -> Array:
        """Each axis's share of the total variance."""
        return self._exported(self._model.ratios)

    @property
    def singular_values_(self) -> Array:
        """√((n − 1) × variance) for each axis."""
        return self._exported(np.sqrt(self._model.variances * (self._model.n_samples - 1)))

    @property
    def mean_(self) -> Array:
        """What is subtracted from each column."""
        return self._exported(self._model.mean)

    @property
    def scale_(self) -> Array | None:
        """What each column is divided by, or None without `scale`."""
        scale = self._model.scale
        return None if scale is None else self._exported(scale)

    @property
    def loadings_(self) -> Array:
        """Features × components: each axis times the root of its variance."""
        return self._exported(self._model.loadings)

    @property
    def noise_variance_(self) -> float:
        """The mean variance along the axes that were left out."""
        return self._model.noise_variance

    @property
    def report_(self) -> Report:
        """How the fit went: the solver, its passes, and each component's residual."""
        return self._model.report

    @property
    def n_components_(self) -> int:
        return len(self._model.components)

    @property
    def n_samples_(self) -> int:
        result = self._fitted.result
        return result.n_samples if isinstance(result, Model) else result.moments.counted

    @property
    def n_features_in_(self) -> int:
        result = self._fitted.result
        return len(result.mean) if isinstance(result, Model) else result.layout.n_columns

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in vars(self)

    @property
    def _fitted(self) -> State:
        self._require_fitted()
        return self._state

    @property
    def _model(self) -> Model:
        return self._fitted.model(bool(self.whiten))

    @property
    def _labels(self) -> Labels:
        return self._fitted.labels

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _exported(self, values: np.ndarray, writable: bool = False) -> Array:
        return exported(values, self._state.home, self._model.dtype, writable)
