"""PCA by gradient ascent, one textbook step at a time, on any Array API library.

The first principal axis of centred data X is the unit vector w that maximises ‖Xw‖² / n. Climb
to it along the gradient, remove it from the data, and climb again for the next.

These functions are for learning and teaching. `xpca.PCA(solver="gradient")` is the fast form.

>>> X = demean([[0, 0], [3, 4], [6, 8]])
>>> first_component(X).round(3)
array([0.6, 0.8])
"""

import math
import warnings
from collections.abc import Callable
from numbers import Integral, Real

import numpy as np

from xpca._accuracy import default_tol
from xpca._backend import backend_of, to_numpy
from xpca._fit.assembly import signed
from xpca._sources.memory.arrays import result_type_of
from xpca._sources.memory.operands import (
    in_safe_unit,
    length,
    require_finite,
    takes_arrays,
    vector_for,
)
from xpca._types import EPSILON, Array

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


@takes_arrays
def demean(X: Array) -> Array:
    """A copy of X with each column's mean subtracted."""
    require_finite(X)
    backend = backend_of(X)
    xp = backend.xp
    sum_type = xp.float64 if backend.float64_backend is backend else xp.float32
    for _ in range(2):  # A large mean is rounded, and the second round subtracts the rest.
        X = X - xp.astype(xp.sum(X, axis=0, dtype=sum_type) / X.shape[0], X.dtype)
    return X


@takes_arrays
def direction(w: Array) -> Array:
    """The unit vector w / ‖w‖."""
    if not 0 < length(w) < math.inf:
        raise ValueError(f"A vector of length {length(w)} has no direction. Pass a non-zero one.")
    return w / length(w)


@takes_arrays
def variance(w: Array, X: Array) -> float:
    """‖Xw‖² / n: for centred X and a unit vector w, the variance along w."""
    scores, unit = in_safe_unit(X @ w)
    return float(scores @ scores) / X.shape[0] * unit * unit


@takes_arrays
def gradient(w: Array, X: Array) -> Array:
    """2Xᵀ(Xw) / n, the gradient of `variance` with respect to w."""
    return X.mT @ (X @ w * (2 / X.shape[0]))


_true_gradient = gradient  # For functions whose parameter of that name hides it.


@takes_arrays
def numerical_gradient(w: Array, X: Array) -> Array:
    """The gradient of `variance` by central differences, to check `gradient` against."""
    # Central differences of a quadratic are exact at any step, and a long step rounds least.
    step = length(w) or 1.0
    slopes = np.empty(X.shape[1])
    for feature in range(X.shape[1]):
        nudge = vector_for(X, step * np.eye(1, X.shape[1], feature)[0])
        slopes[feature] = (variance(w + nudge, X) - variance(w - nudge, X)) / (2 * step)
    return vector_for(X, slopes)


@takes_arrays
def deflate(X: Array, w: Array) -> Array:
    """A copy of X in which no row has any part along w."""
    w = direction(w)
    return X - (X @ w)[:, None] * w


@takes_arrays
def first_component(
    X: Array,
    initial_w: Array | None = None,
    *,
    eta: float | None = None,
    max_iter: int = 10_000,
    tol: float | None = None,
    gradient: Gradient = gradient,
) -> Array:
    """The unit vector along which X varies most.

    Repeats `w = direction(w + eta * gradient(w, X))`. Warns with scikit-learn's
    `ConvergenceWarning` if the steps run out, or if `gradient` leads downhill.

    Parameters
    ----------
    X : array of shape (n, d)
        Centred data.
    initial_w : array of shape (d,), optional
        The start, by default a seeded random vector. It needs some part along the first axis.
    eta : float, optional
        The step size. The default, 1 / variance(w, X), suits data in any unit.
    max_iter : int
        The most steps.
    tol : float, optional
        Stop when ‖Cw − λw‖ ≤ (tol + 10ε)λ, with C = XᵀX / n and λ = variance(w, X). The default
        is 1e-4 for float32 and 1e-8 for float64.
    gradient : callable
        Any function of (w, X), such as `numerical_gradient`.

    Returns
    -------
    array of shape (d,)
        The last w, signed so that its largest entry is positive.
    """
    _check_arguments(X, eta, max_iter, tol)
    dtype = result_type_of(X)
    tol = (tol or default_tol(dtype)) + 10 * EPSILON[dtype]
    X, unit = in_safe_unit(X)
    w = direction(_random_vector(X, seed=0) if initial_w is None else vector_for(X, initial_w))

    went_downhill = False
    for step in range(max_iter + 1):
        height, uphill = variance(w, X), _true_gradient(w, X)
        # At the top the gradient is parallel to w, which is the eigenvalue equation Cw = λw.
        converged = height == 0 or length(uphill / 2 - height * w) <= tol * height
        if converged or step == max_iter:
            break
        slope = uphill if gradient is _true_gradient else vector_for(X, gradient(w, X))
        went_downhill |= float(slope @ direction(uphill)) < -default_tol(dtype) * length(uphill)
        w = direction(w + (eta * unit**2 * slope if eta else slope / height))

    if went_downhill:
        _warn("The variance fell along the direction that `gradient` gave. Check its sign.")
    elif not converged:
        remedy = "Raise max_iter or tol" + (", or leave eta at its default." if eta else ".")
        _warn(f"The climb did not converge in {max_iter} steps. {remedy}")
    elif initial_w is not None and _largest_column_variance(X) > 1.01 * height:
        _warn("The climb stopped on a lesser axis: one column varies more. Use another initial_w.")
    return vector_for(X, signed(to_numpy(w)[None].copy())[0])


@takes_arrays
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

    Centres X, then alternates `first_component` and `deflate`. The options are those of
    `first_component`, and `initial_w` starts the first climb.

    >>> first_n_components([[3, 4], [-3, -4], [0.8, -0.6], [-0.8, 0.6]], 2).round(3)
    array([[ 0.6,  0.8],
           [ 0.8, -0.6]])
    """
    _check_arguments(X, eta, max_iter, tol)
    if not isinstance(n, Integral) or not 1 <= n <= min(X.shape):
        raise ValueError(
            f"n must be a count of components from 1 to {min(X.shape)}, the smaller of the "
            f"data's rows and columns, not {n!r}."
        )
    X = demean(X)
    xp = backend_of(X).xp
    rounding = 10 * EPSILON[result_type_of(X)] * length(xp.reshape(X, (-1,)))
    axes: list[Array] = []
    for index in range(n):
        # Each start is new, because the last one has no part left along an axis of equal variance.
        w = initial_w if index == 0 else _orthogonal(_random_vector(X, seed=index), axes)
        # Past the data's rank only rounding is left, and any orthogonal direction will do.
        if index == 0 or length(xp.reshape(X, (-1,))) > rounding:
            w = first_component(X, w, eta=eta, max_iter=max_iter, tol=tol, gradient=gradient)
        axes.append(_orthogonal(w, axes))
        X = deflate(X, axes[-1])
    return backend_of(X).asarray(signed(to_numpy(xp.stack(axes)).copy()))


def _orthogonal(w: Array, axes: list[Array]) -> Array:
    """The direction of w without its parts along `axes`: Gram–Schmidt, twice against rounding."""
    for axis in 2 * axes:
        w = w - (axis @ w) * axis
    return direction(w)


def _random_vector(X: Array, seed: int) -> Array:
    return vector_for(X, np.random.default_rng(seed).standard_normal(X.shape[1]))


def _largest_column_variance(X: Array) -> float:
    xp = backend_of(X).xp
    return float(xp.max(xp.mean(X * X, axis=0)))


def _check_arguments(X: Array, eta: float | None, max_iter: int, tol: float | None) -> None:
    require_finite(X)
    if X.shape[0] < 2:
        raise ValueError("The data has 1 row, and a variance needs at least two.")
    for name, value in (("eta", eta), ("tol", tol)):
        if value is not None and not (isinstance(value, Real) and 0 < value < math.inf):
            raise ValueError(f"{name} must be a positive number or None, not {value!r}.")
    if not isinstance(max_iter, Integral) or max_iter < 1:
        raise ValueError(f"max_iter must be a count of 1 or more, not {max_iter!r}.")


def _warn(message: str) -> None:
    from sklearn.exceptions import ConvergenceWarning  # Importing scikit-learn takes a second.

    warnings.warn(message, ConvergenceWarning, stacklevel=4)
