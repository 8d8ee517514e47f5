"""The fitted attributes of `PCA`: read-only views of its model, in the input's library."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from xpca._backend import CPU, Backend
from xpca._fit.batches import Accumulated
from xpca._model.model import NUMBERED_COLUMNS, Model, Report
from xpca._types import Array, Float


@dataclass(eq=False)
class State:
    """All that a fit leaves in an estimator, so that one assignment replaces it."""

    result: Model | Accumulated
    home: Backend = CPU
    models: dict[bool, Model] = field(default_factory=dict)
    """The solved model, by `whiten`."""

    def __reduce__(self) -> tuple[Any, ...]:
        return State, (self.result,)

    def model(self, whiten: bool) -> Model:
        if whiten not in self.models:
            model = self.result if isinstance(self.result, Model) else _solved(self.result)
            if isinstance(self.result, Accumulated) and not self.models:
                warn_if_short(model)
            if whiten != model.options.whiten:
                model = replace(model, options=replace(model.options, whiten=whiten))
            self.models[whiten] = model
        return self.models[whiten]

    def accumulated(self) -> Accumulated:
        return Accumulated.of_model(self.result) if isinstance(self.result, Model) else self.result


def _solved(batches: Accumulated) -> Model:
    wanted, moments = batches.options.n_components, batches.moments
    if moments.counted < 2 or (isinstance(wanted, int) and moments.n_rows < wanted):
        # This error is an AttributeError too, so `hasattr` and a notebook's display work.
        raise NotFittedError(
            f"This PCA has seen {moments.counted} sample(s) with a weight above zero, too few for "
            f"n_components={wanted!r}, and at least two are needed. Add rows with partial_fit."
        )
    return batches.model


def warn_if_short(model: Model) -> None:
    if not model.report.converged:
        warnings.warn(model.report.shortfall, ConvergenceWarning, stacklevel=4)


def exported(values: np.ndarray, home: Backend, dtype: Float, own: bool = False) -> Array:
    """`values` in the input's library. Writable only if they are the caller's `own`."""
    dtype = dtype if home.float64_backend is home else "float32"
    # float32 data can have variances that float32 can't hold, nor a device without float64.
    if dtype == "float32" and values.dtype != dtype:
        largest, limits = np.abs(values).max(initial=0), np.finfo(np.float32)
        if largest and not limits.tiny < largest < limits.max:
            home, dtype = home.float64_backend, "float64"
    if home is not CPU:
        with home.active():
            return home.asarray(values.astype(dtype), dtype)
    view = values.astype(dtype, copy=False).view()
    view.flags.writeable = own
    return view


class Fitted:
    whiten: bool
    _state: State

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in vars(self)

    @property
    def _fitted(self) -> State:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                "This PCA is not fitted yet. Call fit first, or xpca.load a model."
            )
        return self._state

    @property
    def _model(self) -> Model:
        return self._fitted.model(bool(self.whiten))

    def _exported(self, values: np.ndarray, own: bool = False) -> Array:
        return exported(values, self._state.home, self._model.dtype, own)

    @property
    def components_(self) -> Array:
        """The principal axes as orthonormal rows, by falling variance."""
        return self._exported(self._model.components)

    @property
    def explained_variance_(self) -> Array:
        return self._exported(self._model.variances)

    @property
    def explained_variance_ratio_(self) -> Array:
        return self._exported(self._model.ratios)

    @property
    def singular_values_(self) -> Array:
        return self._exported(np.sqrt(self._model.variances * (self._model.n_samples - 1)))

    @property
    def mean_(self) -> Array:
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
        return self._model.noise_variance

    @property
    def n_components_(self) -> int:
        return len(self._model.components)

    @property
    def n_iter_(self) -> int:
        return self._model.report.iterations

    @property
    def report_(self) -> Report:
        return self._model.report

    @property
    def n_samples_(self) -> int:
        result = self._fitted.result
        return result.n_samples if isinstance(result, Model) else result.moments.n_rows

    @property
    def n_features_in_(self) -> int:
        result = self._fitted.result
        return len(result.mean) if isinstance(result, Model) else result.layout.n_columns

    @property
    def feature_names_in_(self) -> np.ndarray:
        result = self._fitted.result
        if isinstance(result, Model):
            names = None if NUMBERED_COLUMNS in result.extras else result.names
        else:
            names = result.layout.names
        if names is None or not all(isinstance(name, str) for name in names):
            raise AttributeError("This PCA was fitted on columns without names.")
        return np.array(names, dtype=object)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_
