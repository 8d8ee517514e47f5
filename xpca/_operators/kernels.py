"""Kernel functions, each in a form that loses nothing to the data's offset.

A kernel is centred before use, so it may be changed by any f(x) + f(y). These forms use that to
drop the large terms that centring would otherwise have to cancel.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import astuple, dataclass, replace
from numbers import Real
from typing import NamedTuple

import numpy as np

from xpca._backend import Backend, to_numpy
from xpca._errors import InputError, Message, Option
from xpca._options import require_choice
from xpca._types import EPSILON, Array, Float

KERNELS = ("linear", "poly", "rbf", "cosine")
MAX_DEGREE = 10_000

# An RBF exponent from inner products is off by a few ε times the rows' squared lengths. A fit
# starts in the fastest form that is likely to pass its check: in float32 up to these mean and
# largest squared lengths, and in float64 up to this largest one.
_FLOAT32_REACH = 4, 64
_FLOAT64_REACH = 1e5
# Exponents are clipped here, because exp is slow where its result underflows.
_LOWEST_EXPONENT = -80.0
# Where centring a polynomial kernel would cancel more than this factor, `FarPolynomial` is used.
_HARMLESS_CANCELLATION = 1e3


@dataclass(frozen=True)
class KernelOptions:
    """Checked on construction, since other values give a matrix with negative eigenvalues."""

    name: str
    gamma: float
    degree: int
    coef0: float

    def __post_init__(self) -> None:
        require_choice("kernel", self.name, KERNELS)
        for name in ("gamma", "degree", "coef0") if self.name == "poly" else ("gamma",):
            value = getattr(self, name)
            if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
                raise InputError(Option(name), f" must be finite and at least 0, not {value!r}.")
            if name == "degree" and float(value) not in range(1, MAX_DEGREE + 1):
                raise InputError(
                    Option(name),
                    f" must be a whole number from 1 to {MAX_DEGREE:,}, not {value!r}.",
                )
            vars(self)[name] = int(float(value)) if name == "degree" else float(value)

    @property
    def is_linear(self) -> bool:
        """Whether the kernel is the inner product of d features."""
        return self.name in ("linear", "cosine")


class Prepared(NamedTuple):
    """Rows, transformed to be the left and the right argument of `Kernel.tile`."""

    left: Array
    right: Array


class Kernel(ABC):
    """A kernel function, set up for one training set. It holds only NumPy arrays."""

    precision: Float = "float64"
    unit = 1.0
    """What a tile's values have been divided by."""
    entry_operations = 0
    """Operations on each entry of a tile after its matrix product, for the cost model."""

    @abstractmethod
    def prepared(self, backend: Backend, rows: Array) -> Prepared:
        """The float64 `rows`, transformed once so that a tile is mostly one matrix product."""

    @abstractmethod
    def tile(self, backend: Backend, left: Array, right: Array) -> Array:
        """The kernel's value for each pair of a `left` and a `right` row."""

    def more_precise(self, n_columns: int) -> Kernel | None:
        """The same kernel in a slower form that rounds less, if there is one."""
        return None


@dataclass
class Linear(Kernel):
    """Inner products of the centred rows. The cosine kernel first scales each row to length 1."""

    mean: np.ndarray
    cosine: bool

    def prepared(self, backend: Backend, rows: Array) -> Prepared:
        features = (_directions(backend, rows) if self.cosine else rows) - backend.asarray(
            self.mean
        )
        return Prepared(features, features)

    def tile(self, backend: Backend, left: Array, right: Array) -> Array:
        return backend.matmul(left, right.mT)


@dataclass
class Rbf(Kernel):
    """exp(−γ‖x − y‖²), with the exponent as one inner product."""

    mean: np.ndarray
    gamma: float
    near_one: bool
    """Whether most values are near 1. Tiles then hold the value less 1, which keeps its digits."""
    clipped: bool
    precision: Float
    entry_operations = 4

    def prepared(self, backend: Backend, rows: Array) -> Prepared:
        xp = backend.xp
        scaled = (rows - backend.asarray(self.mean)) * math.sqrt(2 * self.gamma)
        halves = xp.vecdot(scaled, scaled)[:, None] / -2
        ones = xp.ones_like(halves)
        return Prepared(
            xp.concat([scaled, halves, ones], axis=1), xp.concat([scaled, ones, halves], axis=1)
        )

    def tile(self, backend: Backend, left: Array, right: Array) -> Array:
        exponents = backend.matmul(left, right.mT)
        if self.clipped:
            exponents = backend.xp.maximum(exponents, _LOWEST_EXPONENT)
        return (backend.xp.expm1 if self.near_one else backend.xp.exp)(exponents)

    def more_precise(self, n_columns: int) -> Kernel:
        if self.precision == "float32":
            return replace(self, precision="float64")
        return NarrowRbf(self.gamma, 4 * n_columns)


@dataclass
class NarrowRbf(Kernel):
    """exp(−γ‖x − y‖²) from differences, for rows so far apart that inner products would cancel."""

    gamma: float
    entry_operations: int

    def prepared(self, backend: Backend, rows: Array) -> Prepared:
        return Prepared(rows, rows)

    def tile(self, backend: Backend, left: Array, right: Array) -> Array:
        squares = sum((left[:, j, None] - right[:, j]) ** 2 for j in range(left.shape[1]))
        return backend.xp.exp(backend.xp.maximum(squares * -self.gamma, _LOWEST_EXPONENT))


@dataclass
class Polynomial(Kernel):
    """(γx·y + c)^degree, with γ and c scaled to keep the base within ±1."""

    gamma: float
    constant: float
    degree: int
    unit: float
    entry_operations = 2

    def prepared(self, backend: Backend, rows: Array) -> Prepared:
        root = math.sqrt(self.constant) * backend.xp.ones_like(rows[:, :1])
        features = backend.xp.concat([rows * math.sqrt(self.gamma), root], axis=1)
        return Prepared(features, features)

    def tile(self, backend: Backend, left: Array, right: Array) -> Array:
        # By squaring, since a general power takes many times as long.
        power = base = backend.matmul(left, right.mT)
        for bit in f"{self.degree:b}"[1:]:
            power = power * power
            if bit == "1":
                power *= base
        return power


@dataclass
class FarPolynomial(Kernel):
    """k(x, y) − k(x, m) − k(m, y) + k(m, m) for the mean m, where γ is scaled to make k(m, m) 1.

    The base is then 1 + a(x) + a(y) + w(x, y), with a linear and w bilinear in the centred rows.
    Raising it one degree at a time needs only terms of second order, so nothing cancels.
    """

    mean: np.ndarray
    gamma: float
    degree: int
    unit: float
    entry_operations = 20

    def prepared(self, backend: Backend, rows: Array) -> Prepared:
        root, mean = math.sqrt(self.gamma), backend.asarray(self.mean)
        scaled = (rows - mean) * root
        features = backend.xp.concat([scaled @ (mean * root)[:, None], scaled], axis=1)
        return Prepared(features, features)

    def tile(self, backend: Backend, left: Array, right: Array) -> Array:
        a, b, w = left[:, :1], right[:, 0], left[:, 1:] @ right[:, 1:].mT
        aw, bw, base = a + w, b + w, w + (1 + a) + b
        result, a_grown, b_grown = w, a, b  # (1 + a)^p − 1 and (1 + b)^p − 1
        for _ in range(self.degree - 1):
            result = base * result + a_grown * bw + b_grown * aw + w
            a_grown, b_grown = a_grown + a + a_grown * a, b_grown + b + b_grown * b
        return result


def kernel_for(
    options: KernelOptions, backend: Backend, rows: Array, allow_float32: bool
) -> Kernel | None:
    """The form that suits these float64 `rows`, or None if the kernel can't tell them apart."""
    name, gamma, degree, coef0 = astuple(options)
    xp, is_linear = backend.xp, options.is_linear
    rows = _directions(backend, rows) if name == "cosine" else rows
    # The first row is subtracted before summing, so that a constant column's mean is exact.
    mean = rows[0, :] + xp.mean(rows - rows[0, :], axis=0)
    centred = rows - mean
    squares = xp.vecdot(centred, centred) * (1.0 if is_linear else gamma)
    spread, reach = float(xp.mean(squares)), float(xp.max(squares))
    host_mean = to_numpy(mean)
    if not (xp.any(centred != 0) and (is_linear or gamma)):
        return None
    if name == "cosine" and reach <= (4 * EPSILON["float64"]) ** 2:
        return None
    if not (spread > 1e-280 and reach < 1e280):
        raise InputError(_OUT_OF_RANGE)
    if is_linear:
        return Linear(host_mean, name == "cosine")
    if name == "rbf":
        if reach > _FLOAT64_REACH:
            return NarrowRbf(gamma, 4 * rows.shape[1])
        is_near = 1e-20 < spread <= _FLOAT32_REACH[0] and reach <= _FLOAT32_REACH[1]
        clipped = -4 * reach < _LOWEST_EXPONENT
        precision: Float = "float32" if allow_float32 and is_near else "float64"
        return Rbf(host_mean, gamma, spread < 0.5, clipped, precision)
    at_mean = gamma * float(host_mean @ host_mean) + coef0
    largest = gamma * float(xp.max(xp.vecdot(rows, rows))) + coef0
    if not abs(degree * math.log10(largest)) < 280:
        raise InputError(_OUT_OF_RANGE)
    if at_mean > _HARMLESS_CANCELLATION * spread:
        return FarPolynomial(host_mean, gamma / at_mean, degree, at_mean**degree)
    return Polynomial(gamma / largest, coef0 / largest, degree, largest**degree)


_OUT_OF_RANGE = Message(
    "The kernel's values overflow or underflow float64. Standardise the data, or change ",
    Option("gamma"),
    ".",
)


def _directions(backend: Backend, rows: Array) -> Array:
    """Each row scaled to length 1. A row of zeros stays zero."""
    xp = backend.xp
    # In two steps, so that no square overflows.
    for size in (lambda r: xp.max(xp.abs(r), axis=1), lambda r: xp.sqrt(xp.vecdot(r, r))):
        sizes = size(rows)[:, None]
        rows = rows / xp.where(sizes > 0, sizes, 1.0)
    return rows
