"""What `PCA` and `KernelPCA` share as scikit-learn estimators."""

import warnings
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import Tags

import xpca
from xpca._backend import CPU, Backend
from xpca._fit.placement import resolved_device
from xpca._model.apply import needs_gradient
from xpca._model.columns import Labels, are_names
from xpca._model.model import Report
from xpca._options import require_choice
from xpca._sources import Source, open_source
from xpca._types import Array, Float

RandomState = int | np.random.RandomState | np.random.Generator | None


class Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    n_components: int | float | str | None
    device: str | None
    memory: int | str | None
    progress: bool | str

    @property
    def report_(self) -> Report:
        """How the fit went: the solver, its passes, and each component's residual."""
        raise NotImplementedError

    @property
    def _labels(self) -> Labels:
        raise NotImplementedError

    @property
    def n_iter_(self) -> int:
        """Products with the matrix. A direct solver counts as one."""
        return self.report_.iterations

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The fitted columns' names. It exists only if all of them are text."""
        if not are_names(self._labels):
            raise AttributeError(f"This {type(self).__name__} was fitted on columns without names.")
        return np.array(self._labels, dtype=object)

    def __reduce__(self) -> tuple[Any, ...]:
        cls = type(self)
        is_ours = cls.__module__.startswith("xpca.")
        return xpca._unpickle, (cls.__name__ if is_ours else cls,), self.__getstate__()

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Parameters that are newer than the pickle take their defaults.
        for cls in reversed(type(self).__mro__):
            defaults = getattr(vars(cls).get("__init__"), "__kwdefaults__", None)
            self.__dict__.update(defaults or {})
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted yet. Call fit, or xpca.load a model."
            )

    def _for_gradient(self, X: object) -> object:
        """`X`, if its scores must keep a gradient. The frames of `set_output` can't hold one."""
        if not needs_gradient(X):
            return None
        chosen = getattr(self, "_sklearn_output_config", {}).get("transform")
        return X if (chosen or get_config()["transform_output"]) == "default" else None

    def _source(self, X: object, **reading: Any) -> Source:
        require_choice("progress", self.progress, ("auto", True, False))
        device = resolved_device(self.device, self.n_components)
        return open_source(X, device=device, memory=self.memory, progress=self.progress, **reading)


def seed_of(random_state: RandomState) -> int:
    """A generator gives a seed. None gives a fixed one, since results don't depend on it."""
    if isinstance(random_state, np.random.RandomState):
        return random_state.randint(2**31)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    return 0 if random_state is None else random_state


def warn_if_short(report: Report, stacklevel: int = 4) -> None:
    if not report.converged:
        warnings.warn(report.shortfall, ConvergenceWarning, stacklevel=stacklevel)


def exported(values: np.ndarray, home: Backend, dtype: Float, writable: bool = False) -> Array:
    """`values` in the library and on the device of the input."""
    dtype = dtype if home.float64_backend is home else "float32"
    # float32 data can have variances that only float64 holds, on the host if need be.
    if dtype == "float32" and values.dtype != dtype:
        largest, limits = np.abs(values).max(initial=0), np.finfo(np.float32)
        if largest and not limits.tiny < largest < limits.max:
            home, dtype = home.float64_backend, "float64"
    if home is not CPU:
        with home.active():
            return home.asarray(values.astype(dtype), dtype)
    view = values.astype(dtype, copy=False).view()
    view.flags.writeable = writable
    return view
