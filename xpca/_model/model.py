"""The immutable result of a fit, in NumPy arrays, and what follows from it without data."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np

from xpca._backend import CPU
from xpca._operators.moments import Moments
from xpca._options import Options
from xpca._types import EPSILON, Float

NUMBERED_COLUMNS = "numbered_columns"
"""In `Model.extras` where `names` stand for labels that weren't all text."""


@dataclass(frozen=True, eq=False)
class Report:
    """How a fit went."""

    solver: str
    """What really ran."""
    reason: str
    device: str
    passes: int
    """Over the data. Those over a sample count by their share."""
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
    """The d × d state that more rows can be merged into."""
    extras: dict[str, np.ndarray] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        # Leaves out what is cached, which may be on a device.
        return Model, tuple(getattr(self, each.name) for each in fields(self))

    @cached_property
    def derived(self) -> dict[Any, Any]:
        """A cache for forms of this model that its users derive, such as copies on a device."""
        return {}

    @property
    def dtype(self) -> Float:
        return "float32" if self.components.itemsize == 4 else "float64"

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
        rank = min(self.n_samples - 1, np.count_nonzero(self.column_variances))
        if count >= rank or not self.variances[-1] or tail <= 16 * EPSILON["float64"] * total:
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

    def covariance(self) -> np.ndarray | None:
        """Of the scaled training data, if the model kept its d × d state."""
        if self.moments is None:
            return None
        lower = self.moments.lower_scatter() / np.outer(self.spread, self.spread)
        return CPU.mirrored(lower / self.moments.divisor)
