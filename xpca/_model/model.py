"""The immutable result of a fit, in NumPy arrays, and what follows from it without data."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np

import xpca
from xpca._accuracy import allowed_residual, default_tol, negligible_variance
from xpca._backend import CPU
from xpca._model.columns import Label, Labels
from xpca._operators.moments import Moments
from xpca._options import Options
from xpca._types import EPSILON, Float

NUMBERED_COLUMNS = "numbered_columns"
"""In `Model.extras` where `names` stand for labels that weren't all text."""

# Up to this width, a covariance is small enough to save without being asked for.
_SAVED_COLUMNS = 256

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

    def __reduce__(self) -> tuple[Any, ...]:
        # For sending to workers, without the cached copies on devices. `State` makes the pickles.
        return Model, tuple(getattr(self, each.name) for each in fields(self))

    @cached_property
    def derived(self) -> dict[Any, Any]:
        """A cache for forms of this model that its users derive, such as copies on a device."""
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
        width = len(self.mean)
        named_solver = self.options.solver != "auto" and self.n_samples >= width
        return self.moments_wanted or named_solver or width <= _SAVED_COLUMNS

    @property
    def max_rank(self) -> int:
        return min(self.n_samples - 1, int(np.count_nonzero(self.column_variances)))

    @property
    def spread(self) -> np.ndarray:
        """What each column is divided by."""
        return np.ones(len(self.mean)) if self.scale is None else self.scale

    @property
    def total_variance(self) -> float:
        return float((self.column_variances / self.spread**2).sum())

    @property
    def ratios(self) -> np.ndarray:
        return np.minimum(self.variances / (self.total_variance or 1.0), 1.0)

    @property
    def noise_variance(self) -> float:
        """The mean variance along the axes that were left out."""
        count, width = self.components.shape
        left_out, total = min(self.n_samples, width) - count, self.total_variance
        tail = total - float(self.variances.sum())
        if count >= self.max_rank or not self.variances[-1] or tail <= NEGLIGIBLE_TAIL * total:
            return 0.0
        return min(tail / left_out, float(self.variances[-1]))

    @property
    def loadings(self) -> np.ndarray:
        return self.components.T * np.sqrt(self.variances)

    @property
    def whitening(self) -> np.ndarray:
        """What gives each score unit variance. Zero where there is no variance."""
        roots = np.sqrt(self.variances)
        return np.divide(1.0, roots, out=np.zeros_like(roots), where=roots > 0)

    @property
    def projection(self) -> np.ndarray:
        """k × d: the map from centred rows to their scores."""
        axes = self.components if self.scale is None else self.components / self.scale
        return axes * self.whitening[:, None] if self.options.whiten else axes

    def linear_map(self) -> tuple[np.ndarray, np.ndarray]:
        """The weight and the bias that give the scores, in the result type."""
        weight = np.array(self.projection, self.dtype, order="C")
        # From the rounded weight, so that the two still cancel at the mean.
        return weight, (-(weight @ self.mean)).astype(self.dtype)

    def rounding_limit(self, dtype: Float | None = None) -> float:
        """The squared error that rounding alone may give a `dtype` row in the components' span."""
        dtype = min(dtype or self.dtype, self.dtype)
        tol = self.options.tol or default_tol(self.dtype)
        rounding = np.sum((EPSILON[dtype] * self.mean / self.spread) ** 2)
        rounding += negligible_variance(self.total_variance, dtype)
        if np.count_nonzero(self.variances) < len(self.mean):
            allowed = allowed_residual(self.variances, self.variances[0], tol, self.dtype)
            rounding += np.sum((self.report.residuals / tol * allowed * self.whitening) ** 2)
        return float(ROUNDING_MARGIN * rounding)

    def covariance(self) -> np.ndarray | None:
        """The covariance of the scaled training data, if the model stores it."""
        if self.moments is None:
            return None
        lower = self.moments.lower_scatter() / np.outer(self.spread, self.spread)
        return CPU.mirrored(lower / self.moments.divisor)
