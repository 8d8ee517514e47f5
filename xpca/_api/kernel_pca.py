"""`xpca.KernelPCA`: the public interface, which leaves the work to lower layers."""

from __future__ import annotations

import os
from numbers import Integral
from typing import Any, Self

import numpy as np

from xpca._api.estimator import Estimator, RandomState, exported, seed_of, warn_if_short
from xpca._backend import CPU
from xpca._errors import InputError, Option
from xpca._fit.kernel import fit_kernel
from xpca._model.columns import Labels, require_same_columns, warn_if_unnamed
from xpca._model.entries import Entries, require
from xpca._model.file import write_entries
from xpca._model.kernel import KernelModel, kernel_scores
from xpca._model.kernel_file import kernel_entries, kernel_model_from
from xpca._model.model import Report
from xpca._operators.kernels import KernelOptions
from xpca._options import Options, require_choice
from xpca._output import check_output, input_files
from xpca._sources import Source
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
# The others belong to a machine, or have no effect.
_SAVED_PARAMETERS = (
    "n_components",
    "kernel",
    "gamma",
    "degree",
    "coef0",
    "eigen_solver",
    "remove_zero_eig",
    "tol",
    "max_iter",
)


class KernelPCA(Estimator):
    """Principal components in a kernel's feature space, without holding the n × n matrix.

    `X` is a dense array of any Array API library, a nested list, a data frame, or a dense file
    that states its count of rows. All rows are read into memory.

    Parameters
    ----------
    n_components : int or None
        None keeps all that have variance, which needs the whole matrix.
    kernel : "linear", "rbf", "poly" or "cosine"
        x·y, exp(−γ‖x − y‖²), (γx·y + coef0)^degree, or x·y / (‖x‖‖y‖).
    gamma : float or None
        None is 1 over the count of columns.
    degree, coef0 : int, float
        Of the polynomial kernel.
    eigen_solver : "auto", "eigh", "krylov" or "gradient"
        scikit-learn's "dense" is "eigh", and its "arpack" and "randomized" are "krylov".
    remove_zero_eig : bool
        Drop the components without variance.
    tol, max_iter, device, memory, random_state, progress
        As in `xpca.PCA`.
    alpha, copy_X, fit_inverse_transform, iterated_power, kernel_params, n_jobs
        For scikit-learn code. They have no effect, and `fit_inverse_transform` must be False.

    Attributes
    ----------
    eigenvalues_, eigenvectors_ : array
        Those of the centred kernel matrix, by falling eigenvalue.
    X_fit_, gamma_
        A copy of the training rows, and the γ that was used.
    report_ : Report
        The solver that ran, and each component's residual.

    Examples
    --------
    >>> import xpca
    >>> rings = [[1, 0], [0, 1], [-1, 0], [0, -1], [0.1, 0], [0, 0.1], [-0.1, 0]]
    >>> xpca.KernelPCA(1, kernel="rbf", gamma=4).fit_transform(rings)[:, 0] > 0
    array([False, False, False, False,  True,  True,  True])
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
        random_state: RandomState = 0,
        progress: bool | str = "auto",
        alpha: float = 1.0,
        copy_X: bool = True,
        fit_inverse_transform: bool = False,
        iterated_power: int | str = "auto",
        kernel_params: dict[str, object] | None = None,
        n_jobs: int | None = None,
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
        self.alpha = alpha
        self.copy_X = copy_X
        self.fit_inverse_transform = fit_inverse_transform
        self.iterated_power = iterated_power
        self.kernel_params = kernel_params
        self.n_jobs = n_jobs

    def fit(self, X: object, y: object = None) -> Self:
        """Find the components of `X`, samples × features, and return this estimator."""
        self._fit(X)
        return self

    def fit_transform(self, X: object, y: object = None) -> Array:
        """`fit` to `X`, and return its scores as `transform` gives them."""
        return self._exported(self._fit(X), writable=True)

    def transform(self, X: object) -> Array:
        """The scores of `X`, rows × components. Each row is compared with every training row."""
        model, source = self._model, self._open(X)
        require_same_columns(source.layout, model.rows.shape[1], model.names, model.grid)
        warn_if_unnamed(source.layout, model.names)
        with source.resources.backend.active():
            return kernel_scores(model, source, self._for_gradient(X))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to the file `path`, for `xpca.load`. It holds the training rows."""
        stored = kernel_entries(self._model)
        parameters = {name: np.asarray(getattr(self, name)).item() for name in _SAVED_PARAMETERS}
        if isinstance(self.random_state, Integral):
            parameters["random_state"] = int(self.random_state)
        stored.values.update(parameters=parameters, gamma=np.asarray(self.gamma_).item())
        check_output(path, vars(self).get("_inputs", ()))
        write_entries(stored, path)

    @property
    def eigenvalues_(self) -> Array:
        """The eigenvalues of the centred kernel matrix, falling."""
        return self._exported(self._model.values)

    @property
    def eigenvectors_(self) -> Array:
        """Training rows × components, orthonormal."""
        return self._exported(self._model.vectors)

    @property
    def X_fit_(self) -> Array:
        """A copy of the training rows."""
        return self._exported(self._model.rows)

    @property
    def report_(self) -> Report:
        """How the fit went: the solver, its passes, and each component's residual."""
        return self._model.report

    @property
    def n_features_in_(self) -> int:
        return self._model.rows.shape[1]

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    def __getstate__(self) -> dict[str, Any]:
        # A pickle names no device and no file, so that it loads anywhere.
        return {n: v for n, v in super().__getstate__().items() if n not in ("_home", "_inputs")}

    @classmethod
    def _from_entries(cls, stored: Entries) -> Self:
        saved = stored.value("parameters", dict)
        require(set(_SAVED_PARAMETERS) <= set(saved), "parameters")
        estimator = cls(**{n: saved[n] for n in (*_SAVED_PARAMETERS, "random_state") if n in saved})
        estimator._fitted = kernel_model_from(stored)
        estimator.gamma_ = stored.value("gamma", int | float)
        return estimator

    @property
    def _model(self) -> KernelModel:
        self._require_fitted()
        return self._fitted

    @property
    def _labels(self) -> Labels:
        return self._model.names

    @property
    def _n_features_out(self) -> int:
        return len(self._model.values)

    def _options(self) -> Options:
        count = self.n_components
        if count is True or not (count is None or (isinstance(count, Integral) and count >= 1)):
            raise InputError(
                Option("n_components"), f" must be a count of at least 1 or None, not {count!r}."
            )
        if self.fit_inverse_transform:
            raise InputError(
                "KernelPCA has no inverse_transform. Remove ", Option("fit_inverse_transform"), "."
            )
        require_choice("eigen_solver", self.eigen_solver, tuple(_SOLVERS))
        require_choice("remove_zero_eig", self.remove_zero_eig, (True, False))
        solver, seed = _SOLVERS[self.eigen_solver], seed_of(self.random_state)
        return Options(count, solver=solver, tol=self.tol, max_iter=self.max_iter, seed=seed)

    def _fit(self, X: object) -> np.ndarray:
        options, source = self._options(), self._open(X)
        gamma = 1 / source.layout.n_columns if self.gamma is None else self.gamma
        kernel = KernelOptions(self.kernel, gamma, self.degree, self.coef0)
        keep_zeros = self.n_components is not None and not self.remove_zero_eig
        with source.resources.backend.active():
            model, scores = fit_kernel(source, kernel, options, keep_zeros)
        warn_if_short(model.report)
        self._fitted, self.gamma_ = model, gamma
        self._home, self._inputs = source.layout.home, input_files(source)
        return scores

    def _open(self, X: object) -> Source:
        source = self._source(X)
        is_dense = source.layout.density is None and source.layout.n_rows is not None
        if not (is_dense and isinstance(source, LocalSource)):
            raise TypeError(
                "KernelPCA needs a dense array, a data frame or a file of known length, not "
                f"{type(X).__name__}. Load the data first, or convert sparse data with toarray()."
            )
        return source

    def _exported(self, values: np.ndarray, writable: bool = False) -> Array:
        return exported(values, vars(self).get("_home", CPU), self._model.dtype, writable)
