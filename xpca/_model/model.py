"""The immutable result of a fit, in NumPy arrays, and what follows from it without data."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

import xpca
from xpca._accuracy import allowed_residual, negligible_variance
from xpca._backend import CPU
from xpca._model.columns import Label, Labels
from xpca._operators.moments import Moments, about_zero
from xpca._operators.steps import BlockSteps
from xpca._options import Options
from xpca._types import EPSILON, Float

NUMBERED_COLUMNS = "numbered_columns"
"""In `Model.extras` where `names` stand for labels that weren't all text."""

COLUMN_ARRAYS = (
    "components",
    "mean",
    "scale",
    "column_variances",
    "column_means",
    "centred_variances",
)
"""The fields of `Model` whose last axis runs over the columns."""

# Up to this width, a covariance is small enough to save without being asked for.
STORED_COLUMNS = 256

NEGLIGIBLE_TAIL = 16 * EPSILON["float64"]
"""A share of the total variance that is only the rounding of a difference."""
ROUNDING_MARGIN = 25
"""A squared error this many times the expected rounding is real."""


@dataclass(frozen=True, eq=False)
class Report:
    """How a fit went."""

    solver: str
    """The solver that ran."""
    reason: str
    device: str
    passes: int
    """Passes over the data. A pass over a sample counts as its share of the rows."""
    residuals: np.ndarray
    """‖Cv − λv‖ / (λ + 10ελ₁/tol) for each component, rounding in C included."""
    converged: bool
    history: tuple[float, ...]
    """The captured variance after each iteration."""
    seconds: float
    iterations: int = 1
    shortfall: str = ""
    """What missed the contract and what to do about it, if anything did."""
    precision: str = ""
    """The number type that the large products really ran in. Empty if it wasn't recorded."""

    def __reduce__(self) -> tuple[Any, ...]:
        # A `Message` is stored as its plain text.
        texts = {"reason": "".join(self.reason), "shortfall": "".join(self.shortfall)}
        return xpca._unpickle, ("Report",), vars(self) | texts


@dataclass(frozen=True, eq=False)
class Model:
    """A column that was left out looks like a column of zeros. `moments` lack it."""

    components: np.ndarray
    """k × d, in the result type. All other arrays are float64."""
    variances: np.ndarray
    mean: np.ndarray
    scale: np.ndarray | None
    column_variances: np.ndarray
    """In the columns' own units, with divisor n − 1."""
    n_samples: int
    options: Options
    report: Report
    names: tuple[str, ...] | None = None
    moments: Moments | None = None
    """The stored covariance, which more rows can be merged into."""
    extras: dict[str, np.ndarray] = field(default_factory=dict)
    array_name: str | None = None
    """The list column of a table, or the array in a file, that was fitted."""
    moments_wanted: bool = False
    """Whether the stored covariance came from batches or from a file, and so is saved again."""
    column_means: np.ndarray | None = None
    centred_variances: np.ndarray | None = None
    """Both only if uncentred, where `mean` is 0 and `column_variances` are taken about 0."""
    grid: str | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # For sending to workers, without the cached copies on devices. `State` makes the pickles.
        return Model, tuple(getattr(self, each.name) for each in fields(self))

    @cached_property
    def derived(self) -> dict[Any, Any]:
        """A cache of what other modules derive from this model, such as copies on a device."""
        return {}

    @property
    def dtype(self) -> Float:
        return "float32" if self.components.itemsize == 4 else "float64"

    @property
    def labels(self) -> Labels:
        numbered = self.names is not None and NUMBERED_COLUMNS in self.extras
        return tuple(map(Label, self.names or ())) if numbered else self.names

    @property
    def saves_moments(self) -> bool:
        """Whether a file or a pickle holds the stored covariance by default."""
        width = self.n_kept
        named_solver = self.options.solver != "auto" and self.n_samples >= width
        return self.moments_wanted or named_solver or width <= STORED_COLUMNS

    @property
    def max_rank(self) -> int:
        n_varying = int(np.count_nonzero(self.column_variances))
        return min(self.n_samples - self.options.center, n_varying)

    @cached_property
    def weights(self) -> np.ndarray:
        """Each column's weight, which is 0 if it was left out."""
        return np.array(self.options.feature_weight or np.ones(len(self.mean)))

    @property
    def n_kept(self) -> int:
        return int(np.count_nonzero(self.weights))

    @property
    def is_scaled(self) -> bool:
        return self.scale is not None or self.options.feature_weight is not None

    @cached_property
    def spread(self) -> np.ndarray:
        """What each centred column is divided by: its scale, over the root of its weight."""
        roots = np.sqrt(np.where(self.weights > 0, self.weights, 1))
        return (1 if self.scale is None else self.scale) / roots

    @property
    def total_variance(self) -> float:
        return float((self.column_variances / self.spread**2).sum())

    @property
    def ratios(self) -> np.ndarray:
        return np.minimum(self.variances / (self.total_variance or 1.0), 1.0)

    @property
    def noise_variance(self) -> float:
        """The mean variance along the axes that were left out."""
        count, total = len(self.variances), self.total_variance
        left_out = min(self.n_samples, self.n_kept) - count
        tail = total - float(self.variances.sum())
        if count >= self.max_rank or not self.variances[-1] or tail <= NEGLIGIBLE_TAIL * total:
            return 0.0
        return min(tail / left_out, float(self.variances[-1]))

    @property
    def loadings(self) -> np.ndarray:
        return self.components.T * np.sqrt(self.variances)

    @property
    def whitening(self) -> np.ndarray:
        """The factor that gives each score unit variance, or 0 where it has none."""
        roots = np.sqrt(self.variances)
        return np.divide(1.0, roots, out=np.zeros_like(roots), where=roots > 0)

    @property
    def residual_norms(self) -> np.ndarray:
        """The report's bound on ‖Cv − λv‖ for each component."""
        tol, variances = self.options.tolerance(self.dtype), self.variances
        allowed = allowed_residual(variances, variances[0], tol, self.dtype)
        return self.report.residuals / tol * allowed

    @property
    def projection(self) -> np.ndarray:
        """k × d: the map from centred rows to their scores."""
        axes = self.components / self.spread if self.is_scaled else self.components
        return axes * self.whitening[:, None] if self.options.whiten else axes

    def steps(self, dtype: Float) -> BlockSteps:
        """What is done to a block of `dtype` rows before it is centred."""
        if ("steps", dtype) not in self.derived:
            options = self.options
            means = self.mean if self.column_means is None else self.column_means
            fill = means[self.weights > 0] if options.missing == "mean" else None
            kept, allows_gaps = options.kept_columns(), options.missing != "error"
            steps = BlockSteps(dtype, options.preprocess, kept, fill, self.names, allows_gaps)
            self.derived["steps", dtype] = steps
        return self.derived["steps", dtype]

    def of_prepared_rows(self) -> "Model":
        """The same model, for rows that have been through its `steps`."""
        if not self.steps(self.dtype):
            return self
        options, kept = self.options, np.flatnonzero(self.weights)
        arrays = {
            name: a[..., kept] for name in COLUMN_ARRAYS if (a := getattr(self, name)) is not None
        }
        options = replace(
            options,
            scale=arrays["scale"] if isinstance(options.scale, tuple) else options.scale,
            feature_weight=options.feature_weight and tuple(self.weights[kept]),
            preprocess=(),
            missing="error",
        )
        names = self.names and tuple(self.names[column] for column in kept)
        return replace(self, options=options, names=names, **arrays)

    def rounding_limit(self, dtype: Float | None = None) -> float:
        """The squared error that rounding alone may give a `dtype` row in the components' span."""
        dtype = min(dtype or self.dtype, self.dtype)
        rounding = np.sum((EPSILON[dtype] * self.mean / self.spread) ** 2)
        rounding += negligible_variance(self.total_variance, dtype)
        if np.count_nonzero(self.variances) < self.n_kept:
            rounding += np.sum((self.residual_norms * self.whitening) ** 2)
        return float(ROUNDING_MARGIN * rounding)

    def covariance(self, centred: bool = False) -> np.ndarray | None:
        """The d × d matrix that was decomposed, if the model stores it.

        `centred` takes it about the mean, even if the fit did not.
        """
        if self.moments is None:
            return None
        moments = self.moments if centred or self.options.center else about_zero(self.moments)
        kept, lower = np.flatnonzero(self.weights), np.zeros((len(self.mean),) * 2)
        lower[np.ix_(kept, kept)] = moments.lower_scatter() / moments.divisor
        return CPU.mirrored(lower / np.outer(self.spread, self.spread))
