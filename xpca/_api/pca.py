"""`xpca.PCA`, which checks arguments and calls down."""

from __future__ import annotations

import os
from dataclasses import asdict
from functools import wraps
from typing import Any, Self

from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.utils import Tags

from xpca._api.arguments import seed_of, solver_of
from xpca._api.fitted import Fitted, State, warn_if_short
from xpca._backend import CPU
from xpca._fit.batches import Accumulated, require_incremental
from xpca._fit.driver import fit
from xpca._model import apply, gaussian
from xpca._model.columns import require_same_columns, warn_if_unnamed
from xpca._model.model import NUMBERED_COLUMNS, Model
from xpca._options import Options, require_choice
from xpca._sources import Source, open_source
from xpca._types import Array


class PCA(Fitted, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Principal component analysis at a checked accuracy.

    `X` is an array of any Array API library, a nested list, a data frame, a sparse matrix, a Dask
    collection, an HDF5 or Zarr array, or a path, glob, list of paths or `xpca.Files`.

    Parameters
    ----------
    n_components : int, float, "mle", "threshold" or None
        A count, a fraction of the variance to reach, a rule, or None for all.
    solver : "auto", "eigh", "svd", "krylov" or "gradient"
        A named solver never switches to another.
    scale : bool
        Divide each column by its standard deviation, as `StandardScaler` does.
    whiten : bool
        Give the scores unit variance.
    tol : float or None
        The relative residual to reach. None is 1e-4 for float32 results, and 1e-8 for float64.
    max_iter : int or None
        The most products with the covariance. None is 1,000.
    device : None, "cpu", "cuda", "cuda:N" or "auto"
        Where the work is done. None is where the data is, and "auto" takes a GPU if it pays.
    precision : "auto", "full" or "mixed"
        "mixed" starts with rough, fast products, and refines until `tol` holds.
    memory : int, str or None
        The working-memory budget, in bytes or as text such as "2GB".
    missing : "error" or "impute"
        What NaN means.
    random_state : int, generator or None
        Seeds the iterative solvers' start.
    progress : "auto" or bool
        "auto" shows a bar on long work at a terminal or in a notebook.
    svd_solver, copy
        For scikit-learn code. `svd_solver` names a `solver`. The input is never changed.
    """

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        solver: str = "auto",
        scale: bool = False,
        whiten: bool = False,
        tol: float | None = None,
        max_iter: int | None = None,
        device: str | None = None,
        precision: str = "auto",
        memory: int | str | None = None,
        missing: str = "error",
        random_state: Any = 0,
        progress: bool | str = "auto",
        svd_solver: str = "auto",
        copy: bool = True,
    ) -> None:
        self.n_components = n_components
        self.solver = solver
        self.scale = scale
        self.whiten = whiten
        self.tol = tol
        self.max_iter = max_iter
        self.device = device
        self.precision = precision
        self.memory = memory
        self.missing = missing
        self.random_state = random_state
        self.progress = progress
        self.svd_solver = svd_solver
        self.copy = copy

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the components. With weights, those of `numpy.cov(X.T, aweights=sample_weight)`."""
        self._fit(X, sample_weight)
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        source = self._fit(X, sample_weight)
        return apply.Scores(self._model).run(source)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch of any size. The result is that of one `fit` on all batches."""
        options = self._options()
        earlier = self._state.accumulated() if self.__sklearn_is_fitted__() else None
        names = None if earlier is None else earlier.layout.names
        source = self._open(X, sample_weight, names and tuple(map(str, names)))
        if earlier is not None:
            require_same_columns(source.layout, earlier.layout.n_columns, names)
        batch = Accumulated.of_source(source, options)
        merged = batch if earlier is None else earlier.merged(batch, options)
        self._state = State(merged, source.layout.home)
        return self

    def merge(self, other: PCA) -> Self:
        """A new model of both models' rows, with this one's parameters."""
        if not isinstance(other, PCA):
            raise TypeError(f"merge takes another xpca.PCA, not {type(other).__name__}.")
        options = self._options()
        require_incremental(options, self.n_features_in_)
        both = self._fitted.accumulated().merged(other._fitted.accumulated(), options)
        merged = clone(self)
        merged._state = State(both, self._state.home)
        return merged

    def transform(self, X: Any, out: Any = None) -> Array:
        """The scores. With `out`, a path or an array, they are streamed there."""
        scores = apply.Scores(self._model)
        if out is None:
            return scores.run(self._rows(X))
        from xpca._output import write_rows

        return write_rows(self._rows(X), scores, out)

    def inverse_transform(self, X: Any) -> Array:
        """Scores back in the original units."""
        return apply.Inverse(self._model).run(self._open(X))

    def reconstruct(self, X: Any) -> Array:
        """What the components keep of each row, in the original units."""
        return apply.Reconstruction(self._model).run(self._rows(X))

    def reconstruction_error(self, X: Any) -> Array:
        """Each row's squared distance from its reconstruction, in scaled units under `scale`."""
        return apply.SquaredErrors(self._model).run(self._rows(X))[:, 0]

    def hotelling_t2(self, X: Any) -> Array:
        """Each row's squared distance from the mean within the components, in their spreads."""
        return apply.HotellingT2(self._model).run(self._rows(X))[:, 0]

    def control_limits(
        self, alpha: float = 0.05, X: Any = None, sample_weight: Any = None
    ) -> tuple[float, float]:
        """The T² and the squared error that a share `alpha` of new rows exceed.

        The training data and its weights are needed only if the model kept no d × d state.
        """
        from xpca._fit.limits import control_limits

        source = None if X is None else self._rows(X, sample_weight)
        return control_limits(self._model, alpha, source)

    def score_samples(self, X: Any) -> Array:
        """Each row's log-likelihood under probabilistic PCA, in the original units."""
        return apply.LogLikelihoods(self._model).run(self._rows(X))[:, 0]

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`."""
        return apply.LogLikelihoods(self._model).mean(self._rows(X))

    def get_covariance(self) -> Array:
        """The covariance under probabilistic PCA, in the original units."""
        return self._exported(gaussian.covariance(self._model), own=True)

    def get_precision(self) -> Array:
        """The inverse of `get_covariance`."""
        return self._exported(gaussian.precision(self._model), own=True)

    def loadings_table(self) -> Any:
        """`loadings_` as a pandas frame, labelled by feature and component."""
        import pandas as pd

        from xpca._output.rows import score_names

        model = self._model
        columns = score_names(len(model.components))
        return pd.DataFrame(model.loadings, index=model.names, columns=columns)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one pickle-free file, for `xpca.load`."""
        from xpca._model.file import write_model

        write_model(self._model, path)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = self.missing != "impute"
        tags.input_tags.allow_nan = self.missing == "impute"
        return tags

    @classmethod
    def _from_model(cls, model: Model) -> Self:
        arguments = asdict(model.options)
        pca = cls(random_state=arguments.pop("seed"), **arguments)
        pca._state = State(model, CPU)
        return pca

    def _options(self) -> Options:
        return Options(
            self.n_components,
            solver_of(self.solver, self.svd_solver),
            self.scale,
            self.whiten,
            self.tol,
            self.max_iter,
            self.precision,
            self.missing,
            seed_of(self.random_state),
        )

    def _fit(self, X: Any, weights: Any) -> Source:
        options = self._options()
        source = self._open(X, weights)
        model = fit(source, options)
        warn_if_short(model)
        self._state = State(model, source.layout.home)
        return source

    def _open(self, X: Any, weights: Any = None, names: tuple[str, ...] | None = None) -> Source:
        require_choice("progress", self.progress, ("auto", True, False))
        return open_source(
            X,
            weights=weights,
            device=self.device,
            memory=self.memory,
            progress=self.progress,
            names=names,
            width=self.n_components if isinstance(self.n_components, int) else None,
        )

    def _rows(self, X: Any, weights: Any = None) -> Source:
        """A source of rows with the fitted columns."""
        model = self._model
        names = None if NUMBERED_COLUMNS in model.extras else model.names
        source = self._open(X, weights, names)
        warn_if_unnamed(source.layout, names)
        return source


def _unframed_with_out(framed: Any) -> Any:
    """scikit-learn's `set_output` would make a frame of whatever `transform` returns."""

    @wraps(framed)
    def transform(self: PCA, X: Any, out: Any = None) -> Array:
        return framed(self, X) if out is None else framed.__wrapped__(self, X, out)

    return transform


PCA.transform = _unframed_with_out(PCA.transform)  # type: ignore[method-assign]


def load(path: str | os.PathLike[str]) -> PCA:
    """The model that `PCA.save` or the command wrote to `path`."""
    from xpca._model.file import read_model

    return PCA._from_model(read_model(path))
