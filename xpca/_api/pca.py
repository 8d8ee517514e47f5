"""`xpca.PCA`: the public interface, which checks arguments and leaves the work to lower layers."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import fields, replace
from functools import wraps
from typing import TYPE_CHECKING, Self

from sklearn.base import clone
from sklearn.utils import Tags

from xpca._api.estimator import RandomState, seed_of, warn_if_short
from xpca._api.fitted import FittedAttributes
from xpca._api.state import State
from xpca._errors import InputError, Option
from xpca._fit.batches import Accumulated, require_incremental
from xpca._fit.fit import fit
from xpca._fit.truncation import truncate
from xpca._model import apply, gaussian
from xpca._model.columns import are_names, require_same_columns, warn_if_unnamed
from xpca._model.file import write_model
from xpca._model.loadings import loadings
from xpca._model.model import Model
from xpca._options import Options, RowStep, require_choice
from xpca._output import check_output, input_files, write_rows
from xpca._output.rows import score_names
from xpca._sources import NoRowsError, Source
from xpca._types import Array

if TYPE_CHECKING:
    import pandas as pd
    from sklearn.base import TransformerMixin

_SVD_SOLVERS = {
    "auto": "auto",
    "full": "svd",
    "covariance_eigh": "eigh",
    "arpack": "krylov",
    "randomized": "krylov",
}


class PCA(FittedAttributes):
    """Principal component analysis at a checked accuracy.

    `X` is an array of any Array API library, a nested list, a data frame, a sparse matrix, a Dask
    collection, an HDF5 or Zarr array, or a path, glob, list of paths or `xpca.Files`.

    Parameters
    ----------
    n_components : int, float, "mle", "threshold" or None
        A count, a fraction of the variance to reach, a rule, or None for all.
    solver : "auto", "eigh", "svd", "krylov" or "gradient"
        Only "auto" turns to another solver when a result misses the contract.
    preprocess : "l2", "total:1e4", "log1p", a function, a list of these, or None
        Steps on each row, before all else. A function maps a block to one of the same shape.
    center : bool
        Subtract each column's mean. False gives the axes and scores of `TruncatedSVD`.
    scale : bool, "correlation", "binomial" or array
        Divide each column by its standard deviation as `StandardScaler` does (True) or as R does
        ("correlation"), by that of a genotype ("binomial"), or by the given number.
    feature_weight : array or None
        Multiply each scaled column by the root of its weight. 0 or False leaves it out.
    whiten : bool
        Give the scores unit variance.
    tol : float or None
        The relative residual to reach. None is 1e-4 for float32 results, and 1e-8 for float64.
    max_iter : int or None
        The most products with the covariance. None is 1,000.
    device : None, "cpu", "cuda", "cuda:N" or "auto"
        Where the work is done. None is where the data is, and "auto" takes a GPU if it pays.
    precision : "auto", "full" or "mixed"
        The type of the large products. "full" rules out fewer bits than the data has.
    memory : int, str or None
        The working-memory budget, in bytes or as text such as "2GB".
    missing : "error", "mean" or "impute"
        Whether NaN is refused, takes its column's mean, or is filled from the components.
    random_state : int, generator or None
        Seeds the iterative solvers' start, 16-bit rounding and the error check.
    progress : "auto" or bool
        "auto" shows a bar on long work at a terminal or in a notebook.
    svd_solver, copy, iterated_power, n_oversamples, power_iteration_normalizer
        For scikit-learn code. `svd_solver` names a `solver`, and the others have no effect.

    Attributes
    ----------
    components_ : array
        Components × features: the axes, as orthonormal rows by falling variance.
    explained_variance_, explained_variance_ratio_, singular_values_ : array
        Each axis's variance, its share of the total, and its singular value.
    mean_, scale_ : array
        What is subtracted from each column, and what it is then divided by.
    report_ : Report
        The solver that ran, its passes over the data, and each component's residual.

    Examples
    --------
    >>> import xpca
    >>> pca = xpca.PCA(1).fit([[0, 0], [3, 4], [6, 8]])
    >>> pca.components_
    array([[0.6, 0.8]])
    >>> pca.transform([[9, 12]])
    array([[10.]])
    """

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        solver: str = "auto",
        preprocess: RowStep | list[RowStep] | None = None,
        center: bool = True,
        scale: bool | str | Array = False,
        feature_weight: Array | None = None,
        whiten: bool = False,
        tol: float | None = None,
        max_iter: int | None = None,
        device: str | None = None,
        precision: str = "auto",
        memory: int | str | None = None,
        missing: str = "error",
        random_state: RandomState = 0,
        progress: bool | str = "auto",
        svd_solver: str = "auto",
        copy: bool = True,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.solver = solver
        self.preprocess = preprocess
        self.center = center
        self.scale = scale
        self.feature_weight = feature_weight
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
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer

    def fit(self, X: object, y: object = None, sample_weight: Array | None = None) -> Self:
        """Find the components. A fit that fails leaves the earlier model as it was.

        Parameters
        ----------
        X
            Samples × features, in any form that `PCA` lists.
        y
            Ignored.
        sample_weight : array or None
            A weight for each row, as in `numpy.cov(X.T, aweights=sample_weight)`.

        Returns
        -------
        PCA
            This estimator.
        """
        self._fit(X, sample_weight)
        return self

    def fit_transform(
        self, X: object, y: object = None, sample_weight: Array | None = None
    ) -> Array:
        """`fit` to `X`, and return its scores as `transform` gives them."""
        source = self._fit(X, sample_weight, reads_again=True)
        return apply.Scores(self._model).run(source, self._for_gradient(X))

    def partial_fit(self, X: object, y: object = None, sample_weight: Array | None = None) -> Self:
        """Add a batch of any size. The result is that of one `fit` on all batches.

        It takes the parameters of `fit`, and returns this estimator.

        Examples
        --------
        >>> PCA(1).partial_fit([[0, 0]]).partial_fit([[3, 4], [6, 8]]).explained_variance_
        array([25.])
        """
        options, state = self._options(), vars(self).get("_state")
        earlier = state and state.accumulated()
        try:
            source = self._open(X, sample_weight, like=state)
            if earlier:
                fitted = earlier.layout
                require_same_columns(source.layout, fitted.n_columns, fitted.names, fitted.grid)
            self._require_vectors_in_order(source)
            batch = Accumulated.of_source(source, options)
        except NoRowsError:
            return self
        inputs = (state.inputs if state else frozenset()).union(input_files(source))
        merged = earlier.merged(batch, options) if earlier else batch
        self._state = State(merged, source.layout.home, inputs)
        return self

    def merge(self, other: PCA) -> Self:
        """The model of both models' rows. Each must have its stored covariance.

        Parameters
        ----------
        other : PCA
            A model of other rows with the same columns.

        Returns
        -------
        PCA
            A new estimator, with this one's parameters.

        Examples
        --------
        >>> PCA(1).fit([[0, 0], [3, 4]]).merge(PCA(1).fit([[6, 8], [9, 12]])).mean_
        array([4.5, 6. ])
        """
        if not isinstance(other, PCA):
            raise TypeError(f"merge takes another xpca.PCA, not {type(other).__name__}.")
        options, ours, theirs = self._options(), self._fitted, other._fitted
        require_incremental(options, self.n_features_in_)
        both = ours.accumulated().merged(theirs.accumulated(), options)
        merged = clone(self)
        merged._state = State(both, ours.home, ours.inputs | theirs.inputs)
        return merged

    def truncate(self, n_components: int | float | str | None) -> Self:
        """The model that a fit with another `n_components` gives, without reading the data.

        Parameters
        ----------
        n_components : int, float, "mle", "threshold" or None
            As for `PCA`. More components than this model has need its stored covariance.

        Returns
        -------
        PCA
            A new estimator. This one is unchanged.

        Examples
        --------
        >>> PCA().fit([[0, 0], [3, 4], [6, 9]]).truncate(0.99).n_components_
        1
        """
        model = truncate(self._model, n_components)
        warn_if_short(model.report, stacklevel=3)
        truncated = clone(self).set_params(n_components=n_components)
        truncated._state = replace(self._state, result=model)
        return truncated

    def transform(self, X: object, out: object = None, *, escape_formulas: bool = True) -> Array:
        """Project rows onto the components. A PyTorch tensor keeps its gradient.

        Parameters
        ----------
        X
            Rows with the fitted columns, in any form that `fit` takes.
        out : path, array or None
            Where to stream the scores, so that they need not fit in memory.
        escape_formulas : bool
            In a CSV or TSV `out`, keep spreadsheets from running carried text such as "=1+1".

        Returns
        -------
        array
            Rows × components, in the library of `X`. With `out`, that is returned.
        """
        scores, source = apply.Scores(self._model), self._rows(X)
        if out is None:
            return scores.run(source, self._for_gradient(X))
        return write_rows(source, scores, out, escape_formulas)

    def inverse_transform(self, X: object) -> Array:
        """Turn the scores `X`, rows × components, back into rows. `preprocess` is not undone."""
        return apply.Inverse(self._model).run(self._open(X), X)

    def reconstruct(self, X: object) -> Array:
        """What the components keep of each row of `X`, in the original units.

        Examples
        --------
        >>> PCA(1).fit([[0, 0], [2, 2]]).reconstruct([[1, 3]])
        array([[2., 2.]])
        """
        return apply.Reconstruction(self._model).run(self._rows(X), X)

    def reconstruction_error(self, X: object) -> Array:
        """Each row's squared distance from its reconstruction, in scaled units under `scale`."""
        return apply.SquaredErrors(self._model).run(self._rows(X), X)[:, 0]

    def hotelling_t2(self, X: object) -> Array:
        """Each row's T²: the sum of its squared scores, each over that component's variance."""
        return apply.HotellingT2(self._model).run(self._rows(X), X)[:, 0]

    def control_limits(
        self, alpha: float = 0.05, X: object = None, sample_weight: Array | None = None
    ) -> tuple[float, float]:
        """The limits above which `hotelling_t2` and `reconstruction_error` mark an outlier.

        Parameters
        ----------
        alpha : float
            The share of ordinary new rows that exceed each limit.
        X, sample_weight
            The training data and its weights. A model with a stored covariance needs neither.

        Returns
        -------
        t2_limit, error_limit : float
        """
        from xpca._fit.limits import control_limits

        source = None if X is None else self._rows(X, sample_weight)
        return control_limits(self._model, alpha, source)

    def score_samples(self, X: object) -> Array:
        """Each row's log-likelihood under probabilistic PCA, in the original units.

        If the training data lay in a subspace, it is the density within that, and −inf outside.
        """
        return apply.LogLikelihoods(self._model).run(self._rows(X), X)[:, 0]

    def score(self, X: object, y: object = None) -> float:
        """The mean of `score_samples`."""
        return apply.LogLikelihoods(self._model).mean(self._rows(X))

    def get_covariance(self) -> Array:
        """Features × features: the covariance under probabilistic PCA, in the original units."""
        return self._exported(gaussian.covariance(self._model), writable=True)

    def get_precision(self) -> Array:
        """The inverse of `get_covariance`, or its pseudo-inverse where that is singular."""
        return self._exported(gaussian.precision(self._model), writable=True)

    def loadings_table(self, kind: str = "loading") -> pd.DataFrame:
        """How each feature relates to each component.

        Parameters
        ----------
        kind : "loading", "axis", "correlation" or "contribution"
            `loadings_`; the transposed `components_`; each feature's correlation with each score
            in the training data; or each feature's share of an axis, which add up to 1.

        Returns
        -------
        pandas.DataFrame
            Features × components, with their names.

        Examples
        --------
        >>> PCA(1).fit([[0, 0], [3, 4]]).loadings_table("contribution")
            PC1
        0  0.36
        1  0.64
        """
        import pandas as pd

        table = loadings(self._model, kind)
        return pd.DataFrame(table, self._model.names, score_names(table.shape[1]))

    def to_linear(self) -> tuple[Array, Array]:
        """`transform` as one linear map, for FAISS, `torch.nn.Linear` and the like.

        Returns
        -------
        weight, bias : array
            Components × features, and one number for each component. The scores of rows without
            NaN are `X @ weight.T + bias`.

        Examples
        --------
        >>> PCA(1).fit([[0, 0], [6, 8]]).to_linear()
        (array([[0.6, 0.8]]), array([-5.]))
        """
        from xpca._api.export import to_linear

        weight, bias = to_linear(self._model)
        return self._exported(weight, writable=True), self._exported(bias, writable=True)

    def to_sklearn(self) -> TransformerMixin:
        """`transform` as fitted scikit-learn objects, which need no xpca and convert to ONNX.

        Returns
        -------
        sklearn.decomposition.PCA or sklearn.pipeline.Pipeline
            A pipeline if the model scales or prepares its data.

        Examples
        --------
        >>> PCA(1).fit([[0, 0], [6, 8]]).to_sklearn().transform([[9, 12]])
        array([[10.]])
        """
        from xpca._api.export import to_sklearn

        return to_sklearn(self._model)

    def save(self, path: str | os.PathLike[str], *, covariance: bool | None = None) -> None:
        """Write the model to one file without a pickle, for `xpca.load`.

        Parameters
        ----------
        path : str or path
            The file to write or replace. One that the model was fitted on is refused.
        covariance : bool or None
            Whether to include the d × d covariance, which `partial_fit` and `merge` need. None
            does so up to 256 columns, after either method, and for the solvers "eigh" and "svd".
        """
        require_choice("covariance", covariance, (None, True, False))
        model = self._model
        if covariance and model.moments is None:
            raise InputError(
                "This fit formed no covariance to save. Fit with ", Option("solver", "eigh"), "."
            )
        check_output(path, self._state.inputs)
        write_model(model, path, covariance=covariance)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.missing != "impute"
        tags.input_tags.allow_nan = self.missing != "error"
        return tags

    @classmethod
    def _from_model(cls, model: Model) -> Self:
        arguments = {each.name: getattr(model.options, each.name) for each in fields(Options)}
        arguments["preprocess"] = list(arguments["preprocess"]) or None
        pca = cls(random_state=arguments.pop("seed"), **arguments)
        pca._state = State(model)
        return pca

    def _options(self) -> Options:
        arguments = vars(self).copy()
        arguments.update(solver=self._solver(), seed=seed_of(self.random_state))
        return Options(**{each.name: arguments[each.name] for each in fields(Options)})

    def _solver(self) -> str:
        require_choice("svd_solver", self.svd_solver, tuple(_SVD_SOLVERS))
        alias = _SVD_SOLVERS[self.svd_solver]
        if "auto" not in (self.solver, alias) and self.solver != alias:
            ours, theirs = Option("solver", self.solver), Option("svd_solver", self.svd_solver)
            raise InputError(ours, " and ", theirs, " disagree. Pass one.")
        return alias if self.solver == "auto" else self.solver

    def _fit(self, X: object, weights: Array | None, reads_again: bool = False) -> Source:
        options, source = self._options(), self._open(X, weights)
        if reads_again and source.layout.single_pass:
            raise InputError(
                "fit_transform reads the data twice, and these batches can be read only once. "
                "Pass a list of them, or call fit and then transform, each on a new iterator."
            )
        self._require_vectors_in_order(source)
        model = fit(source, options)
        warn_if_short(model.report)
        self._state = State(model, source.layout.home, frozenset(input_files(source)))
        return source

    def _require_vectors_in_order(self, source: Source) -> None:
        """A vector goes by position, which a pandas series in another order would contradict."""
        names = list(source.layout.names or ())
        for option in ("scale", "feature_weight"):
            vector = getattr(self, option)
            labels = list(vector.index) if hasattr(vector, "iloc") else names
            if labels != names and set(labels) == set(names):
                raise InputError(
                    Option(option),
                    " names the columns in another order than the data. Put it in the data's "
                    f"order, as {option}.loc[X.columns] does.",
                )

    def _open(self, X: object, weights: Array | None = None, like: State | None = None) -> Source:
        """From a file, this takes the columns of the fit `like`."""
        labels, array_name = (like.labels, like.array_name) if like else (None, None)
        return self._source(
            X,
            weights=weights,
            names=labels if are_names(labels) else None,
            array_name=array_name,
        )

    def _rows(self, X: object, weights: Array | None = None) -> Source:
        source = self._open(X, weights, like=self._fitted)
        warn_if_unnamed(source.layout, self._labels)
        return source


def _unframed_with_out(framed: Callable[..., Array]) -> Callable[..., Array]:
    """scikit-learn's `set_output` would make a frame of whatever `transform` returns."""

    @wraps(framed)
    def transform(self: PCA, X: object, out: object = None, **writing: bool) -> Array:
        method = framed if out is None else framed.__wrapped__  # type: ignore[attr-defined]
        return method(self, X, out, **writing)

    return transform


PCA.transform = _unframed_with_out(PCA.transform)  # type: ignore[method-assign]
