"""PCA by gradient ascent, one textbook step at a time, on any Array API library.

These functions are for learning and teaching. `xpca.PCA(solver="gradient")` is the fast form.
"""

import inspect
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from numbers import Integral, Real
from typing import NamedTuple, ParamSpec, TypeVar

import numpy as np

from xpca._accuracy import allowed_residual, default_tol
from xpca._backend import CPU, backend_of, is_sparse, to_numpy
from xpca._fit.assembly import signed
from xpca._sources.memory.arrays import ArrayReader
from xpca._types import Array, Float

__all__ = [
    "deflate",
    "demean",
    "direction",
    "first_component",
    "first_n_components",
    "gradient",
    "numerical_gradient",
    "variance",
]

Gradient = Callable[[Array, Array], Array]
_P = ParamSpec("_P")
_T = TypeVar("_T")

# The squares of values within this factor of 1 are far from float32's limits.
_SAFE_RANGE = 2.0**30


def _on_its_device(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Makes the device of the data X, or else of the vector w, the current one for the call."""
    signature = inspect.signature(function)

    @wraps(function)
    def call(*args: _P.args, **keywords: _P.kwargs) -> _T:
        given = signature.bind(*args, **keywords).arguments
        array = given.get("X", given.get("w"))
        with (backend_of(array) if hasattr(array, "__dlpack__") else CPU).active():
            return function(*args, **keywords)

    return call


@_on_its_device
def demean(X: Array) -> Array:
    """A copy of X with each column's mean subtracted."""
    X = _finite_matrix(X)
    backend = backend_of(X)
    xp = backend.xp
    sum_type = xp.float64 if backend.float64_backend is backend else xp.float32
    # The second round removes what the rounding of a large mean left behind.
    for _ in range(2):
        X = X - xp.astype(xp.sum(X, axis=0, dtype=sum_type) / X.shape[0], X.dtype)
    return X


@_on_its_device
def direction(w: Array) -> Array:
    """The unit vector w / ‖w‖."""
    w = _vector(w)
    length = _length(w)
    if not 0 < length < math.inf:
        raise ValueError(f"A vector of length {length} has no direction. Pass a non-zero one.")
    return w / length


@_on_its_device
def variance(w: Array, X: Array) -> float:
    """‖Xw‖² / n: for centred X and a unit vector w, the variance along w."""
    w, X = _operands(w, X)
    scores, unit = _in_safe_range(X @ w)
    return float(scores @ scores) / X.shape[0] * unit * unit


@_on_its_device
def gradient(w: Array, X: Array) -> Array:
    """2Xᵀ(Xw) / n, the gradient of `variance` with respect to w."""
    w, X = _operands(w, X)
    return X.mT @ (X @ w * (2 / X.shape[0]))


@_on_its_device
def numerical_gradient(w: Array, X: Array) -> Array:
    """The gradient of `variance` by central differences, to check `gradient` against."""
    w, X = _operands(w, X)
    # Central differences of a quadratic are exact at any step, and a long one rounds least.
    step = _length(w) or 1.0
    slopes = np.empty(X.shape[1])
    for feature in range(X.shape[1]):
        nudge = _vector_for(X, step * np.eye(1, X.shape[1], feature)[0])
        slopes[feature] = (variance(w + nudge, X) - variance(w - nudge, X)) / (2 * step)
    return _vector_for(X, slopes)


@_on_its_device
def deflate(X: Array, w: Array) -> Array:
    """A copy of X in which no row has any part along w."""
    w, X = _operands(w, X)
    w = direction(w)
    return X - (X @ w)[:, None] * w


@_on_its_device
def first_component(
    X: Array,
    initial_w: Array | None = None,
    *,
    eta: float | None = None,
    max_iter: int = 10_000,
    tol: float | None = None,
    gradient: Gradient = gradient,
) -> Array:
    """The unit vector along which centred X varies most.

    From `initial_w` (by default a seeded random vector), repeats
    `w = direction(w + eta * gradient(w, X))` until ‖Cw − λw‖ ≤ tol·λ + 10ελ, where C = XᵀX / n
    and λ = variance(w, X). The default `eta` is 1 / λ, so it suits data in any unit. Warns with
    scikit-learn's `ConvergenceWarning` if `max_iter` steps are not enough.
    """
    climber = _Climber(eta, max_iter, tol, gradient)
    return climber.axes(_finite_matrix(X), 1, initial_w)[0, :]


@_on_its_device
def first_n_components(
    X: Array,
    n: int,
    *,
    initial_w: Array | None = None,
    eta: float | None = None,
    max_iter: int = 10_000,
    tol: float | None = None,
    gradient: Gradient = gradient,
) -> Array:
    """The n leading axes of X, as orthonormal rows.

    Centres X, then alternates `first_component`, with these options, and `deflate`.
    """
    climber = _Climber(eta, max_iter, tol, gradient)
    X = demean(X)
    if not isinstance(n, Integral) or not 1 <= n <= min(X.shape):
        raise ValueError(
            f"n must be a count of components from 1 to {min(X.shape)}, the smaller of the "
            f"data's rows and columns, not {n!r}."
        )
    return climber.axes(X, n, initial_w)


class _Summit(NamedTuple):
    w: Array
    variance: float
    residual: float
    allowed: float


@dataclass(frozen=True)
class _Climber:
    eta: float | None
    max_iter: int
    tol: float | None
    gradient: Gradient

    def __post_init__(self) -> None:
        for name, value in (("eta", self.eta), ("tol", self.tol)):
            if value is not None and not (isinstance(value, Real) and 0 < value < math.inf):
                raise ValueError(f"{name} must be a positive number or None, not {value!r}.")
        if not isinstance(self.max_iter, Integral) or self.max_iter < 1:
            raise ValueError(f"max_iter must be a count of 1 or more, not {self.max_iter!r}.")

    def axes(self, X: Array, count: int, initial_w: Array | None) -> Array:
        if X.shape[0] < 2:
            raise ValueError("The data has 1 row, and a variance needs at least two.")
        start = None if initial_w is None else direction(_vector_for(X, initial_w))
        X, unit = _in_safe_range(X)
        climber = self if self.eta is None else replace(self, eta=self.eta * unit**2)
        found: list[Array] = []
        rest, largest, converged = X, 0.0, True
        for _ in range(count):
            rest = deflate(rest, found[-1]) if found else rest
            summit = climber.highest(rest, start, found, largest)
            if summit.residual > summit.allowed:
                converged = False
                self.warn(summit, len(found))
            found.append(summit.w)
            largest = max(largest, summit.variance)
        axes = backend_of(X).xp.stack(found)
        axes = _untangled(axes, X) if converged and count > 1 else axes
        return backend_of(X).asarray(signed(to_numpy(axes).copy()))

    def highest(self, X: Array, start: Array | None, found: list[Array], largest: float) -> _Summit:
        # A new draw for each axis: the last one has nothing left along an axis tied with it.
        random = _vector_for(X, np.random.default_rng(len(found)).standard_normal(X.shape[1]))
        if start is None or _length(_without(found, start)) < default_tol(_float_name(X)):
            return self.climb(X, random, found, largest)
        summit = self.climb(X, start, found, largest)
        if summit.residual > summit.allowed:
            return summit
        # Every principal axis is a stationary point, and a chosen start may lead to a lesser one.
        rival = replace(self, eta=None, gradient=gradient).climb(X, random, found, largest)
        return rival if rival.variance > summit.variance + summit.allowed else summit

    def climb(self, X: Array, w: Array, found: list[Array], largest: float) -> _Summit:
        dtype = _float_name(X)
        tol = self.tol or default_tol(dtype)
        steps = 0
        while True:
            w = direction(_without(found, w))
            height, slope = variance(w, X), gradient(w, X)
            # Deflation leaves rounding of ε√λ₁ in the data, which moves Cw by ε√(λλ₁).
            rounding = math.sqrt(height * max(height, largest))
            allowed = float(allowed_residual(np.array(height), rounding, tol, dtype))
            residual = _length(slope / 2 - height * w) if height else 0.0
            if residual <= allowed or steps == self.max_iter:
                return _Summit(w, height, residual, allowed)
            # The exact gradient judges the stop, so that a faulty one can't claim success.
            if self.gradient is not gradient:
                slope = _vector_for(X, self.gradient(w, X))
            w = w + (self.eta * slope if self.eta else slope / height)
            steps += 1

    def warn(self, summit: _Summit, index: int) -> None:
        from sklearn.exceptions import ConvergenceWarning

        remedy = "max_iter or tol" + (", or leave eta at its default" if self.eta else "")
        warnings.warn(
            f"Component {index + 1} did not converge in {self.max_iter} steps: its residual is "
            f"{summit.residual / summit.allowed:.3g} times what tol allows. Raise {remedy}.",
            ConvergenceWarning,
            stacklevel=5,
        )


def _without(axes: Sequence[Array], w: Array) -> Array:
    # Twice, because one round leaves rounding along the axes that a short remainder magnifies.
    for axis in (*axes, *axes):
        w = w - (axis @ w) * axis
    return w


def _untangled(axes: Array, X: Array) -> Array:
    """One Rayleigh–Ritz step. Deflating by an inexact axis leaves a little of its variance behind,
    which is much for a later axis of small variance."""
    linalg = backend_of(X).xp.linalg
    return linalg.svd(linalg.qr(X @ axes.mT)[0].mT @ X, full_matrices=False)[2]


def _in_safe_range(X: Array) -> tuple[Array, float]:
    """X over a power of two that keeps its squares representable, and that divisor."""
    peak = _peak(X)
    if not 0 < peak < math.inf or 1 / _SAFE_RANGE < peak < _SAFE_RANGE:
        return X, 1.0
    unit = 2.0 ** math.floor(math.log2(peak))
    return X / unit, unit


def _peak(values: Array) -> float:
    xp = backend_of(values).xp
    return float(xp.max(xp.abs(values)))


def _length(vector: Array) -> float:
    vector, unit = _in_safe_range(vector)
    return math.sqrt(vector @ vector) * unit


def _float_name(array: Array) -> Float:
    return "float32" if array.dtype == backend_of(array).xp.float32 else "float64"


def _matrix(X: Array) -> Array:
    if is_sparse(X):
        raise ValueError("xpca.ascent takes dense arrays. Pass X.toarray(), or use xpca.PCA.")
    reader = ArrayReader(X)
    return reader.layout.home.asarray(reader.rows(0, reader.array.shape[0]), reader.layout.dtype)


def _finite_matrix(X: Array) -> Array:
    X = _matrix(X)
    if not math.isfinite(_peak(X)):
        row, column = np.argwhere(~np.isfinite(to_numpy(X)))[0]
        raise ValueError(
            f"The data has NaN or infinity, first at row {row}, column {column}. "
            "Drop or fill those values."
        )
    return X


def _vector(w: Array) -> Array:
    w = w if hasattr(w, "__dlpack__") else np.asarray(w)
    if w.ndim != 1:
        raise ValueError(f"w must be a vector, not an array of shape {tuple(w.shape)}.")
    return _matrix(w[None, :])[0, :]


def _vector_for(X: Array, w: Array) -> Array:
    """`w` in the library, device and type of X."""
    w = _vector(w)
    if w.shape[0] != X.shape[1]:
        raise ValueError(
            f"w has {w.shape[0]} entries, and needs one for each of {X.shape[1]} columns."
        )
    return backend_of(X).asarray(w, _float_name(X))


def _operands(w: Array, X: Array) -> tuple[Array, Array]:
    X = _matrix(X)
    return _vector_for(X, w), X
