"""`xpca.KernelPCA`, which checks arguments and calls down."""

from __future__ import annotations

import warnings
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from xpca._api.arguments import seed_of
from xpca._api.fitted import exported
from xpca._backend import CPU
from xpca._fit.kernel import fit_kernel
from xpca._model.columns import require_same_columns, warn_if_unnamed
from xpca._model.kernel import KernelModel, kernel_scores
from xpca._model.model import Report
from xpca._operators.kernels import KernelOptions
from xpca._options import Options, require_choice
from xpca._sources import Source, open_source
from xpca._sources.local import LocalSource
from xpca._types import Array

_SOLVERS = {
    "auto": "auto",
    "eigh": "eigh",
    "krylov": "krylov",
    "gradient": "gradient",
    "dense": "eigh",
    "arpack": "krylov",
    "randomized": "krylov",
}


class KernelPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Principal components in a kernel's feature space, without holding the n × n matrix.

    `X` is a dense array of any Array API library, a nested list or a data frame.

    Parameters
    ----------
    n_components : int or None
        None keeps all that have variance, which needs the whole matrix.
    kernel : "linear", "rbf", "poly" or "cosine"
        x·y, exp(−γ‖x − y‖²), (γx·y + coef0)^degree, or x·y / (‖x‖‖y‖).
    gamma : float or None
        None is 1 over the count of columns.
    degree : int
    coef0 : float
    eigen_solver : "auto", "eigh", "krylov" or "gradient"
        scikit-learn's "dense" is "eigh", and its "arpack" and "randomized" are "krylov".
    remove_zero_eig : bool
        Drop the components without variance.
    tol, max_iter, device, memory, random_state, progress
        As in `xpca.PCA`.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        kernel: str = "linear",
        gamma: float | None = None,
        degree: int = 3,
        coef0: float = 1,
        eigen_solver: str = "auto",
        remove_zero_eig: bool = False,
        tol: float | None = None,
        max_iter: int | None = None,
        device: str | None = None,
        memory: int | str | None = None,
        random_state: Any = 0,
        progress: bool | str = "auto",
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.eigen_solver = eigen_solver
        self.remove_zero_eig = remove_zero_eig
        self.tol = tol
        self.max_iter = max_iter
        self.device = device
        self.memory = memory
        self.random_state = random_state
        self.progress = progress

    def fit(self, X: Any, y: Any = None) -> Self:
        self._fit(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        return self._exported(self._fit(X), own=True)

    def transform(self, X: Any) -> Array:
        """The scores. Each row is compared with every training row."""
        model, source = self._model, self._open(X)
        require_same_columns(source.layout, model.rows.shape[1], model.names)
        warn_if_unnamed(source.layout, model.names)
        with source.resources.backend.active():
            return kernel_scores(model, source)

    @property
    def eigenvalues_(self) -> Array:
        """Of the centred kernel matrix, falling."""
        return self._exported(self._model.values)

    @property
    def eigenvectors_(self) -> Array:
        """Training rows × components, orthonormal."""
        return self._exported(self._model.vectors)

    @property
    def X_fit_(self) -> Array:
        return self._exported(self._model.rows)

    @property
    def report_(self) -> Report:
        return self._model.report

    @property
    def n_iter_(self) -> int:
        return self._model.report.iterations

    @property
    def n_features_in_(self) -> int:
        return self._model.rows.shape[1]

    @property
    def feature_names_in_(self) -> np.ndarray:
        names = self._model.names
        if names is None or not all(isinstance(name, str) for name in names):
            raise AttributeError("This KernelPCA was fitted on columns without names.")
        return np.array(names, dtype=object)

    def __getstate__(self) -> dict[str, Any]:
        # A pickle names no device, so that it loads anywhere.
        return {name: value for name, value in super().__getstate__().items() if name != "_home"}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _model(self) -> KernelModel:
        check_is_fitted(self)
        return self._fitted

    @property
    def _n_features_out(self) -> int:
        return len(self._model.values)

    def _fit(self, X: Any) -> np.ndarray:
        count = self.n_components
        if count is True or not (count is None or (isinstance(count, Integral) and count >= 1)):
            raise ValueError(f"n_components must be a count of at least 1 or None, not {count!r}.")
        require_choice("eigen_solver", self.eigen_solver, tuple(_SOLVERS))
        require_choice("remove_zero_eig", self.remove_zero_eig, (True, False))
        solver, seed = _SOLVERS[self.eigen_solver], seed_of(self.random_state)
        options = Options(count, solver, tol=self.tol, max_iter=self.max_iter, seed=seed)
        source = self._open(X)
        gamma = 1 / source.layout.n_columns if self.gamma is None else self.gamma
        kernel = KernelOptions(self.kernel, gamma, self.degree, self.coef0)
        keep_zeros = count is not None and not self.remove_zero_eig
        with source.resources.backend.active():
            model, scores = fit_kernel(source, kernel, options, keep_zeros)
        if not model.report.converged:
            warnings.warn(model.report.shortfall, ConvergenceWarning, stacklevel=3)
        self._fitted, self._home, self.gamma_ = model, source.layout.home, gamma
        return scores

    def _open(self, X: Any) -> Source:
        require_choice("progress", self.progress, ("auto", True, False))
        source = open_source(X, device=self.device, memory=self.memory, progress=self.progress)
        layout = source.layout
        is_dense = layout.density is None and layout.n_rows is not None
        if not (is_dense and isinstance(source, LocalSource)):
            raise TypeError(
                f"KernelPCA needs a dense array or data frame in memory, not {type(X).__name__}. "
                "Load the data first, or convert sparse data with toarray()."
            )
        return source

    def _exported(self, values: np.ndarray, own: bool = False) -> Array:
        return exported(values, vars(self).get("_home", CPU), self._model.dtype, own)
