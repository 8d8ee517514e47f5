"""The error check: bounds on what rounding did to a matrix, measured or known by construction.

A pass computes S + E in place of the scatter S = TᵀT. It keeps a `Rounding`, from which ‖Ev‖ and
|vᵀEv| are bounded for any axis v that is found later. docs/error-check.md derives each formula.
"""

from __future__ import annotations

import math
import zlib
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from xpca._accuracy import Errors
from xpca._backend import Backend, backend_of, to_numpy
from xpca._types import Array

N_PROBES = 8
"""For float32 and float64 products, whose errors lie so far below the contract that few suffice."""
RISK = 1e-6
"""The chance that a pair's error exceeds a bound that rests on random probes or on dither."""
DEVIATIONS = math.sqrt(-2 * math.log(RISK))
"""A sum of independent errors exceeds this many standard deviations with that chance."""


def draw_probes(size: int, count: int, key: int) -> np.ndarray:
    """Normal columns, exact in float32. Other keys give independent ones."""
    return np.random.default_rng([key, count, 2]).standard_normal((size, count), np.float32)


def norm_bound(projections: np.ndarray) -> np.ndarray:
    """A bound on the length of each vector e, from a column Zᵀe for normal probes Z."""
    return np.sqrt(np.square(projections).sum(axis=0) / _chi_squared_floor(len(projections)))


def value_bound(projections: np.ndarray, axes: np.ndarray, probes: np.ndarray) -> np.ndarray:
    """A bound on |vᵀe| for each of the leading `axes` v, from a column Zᵀe for its error e.

    Most of e lies along the few largest axes, where it doesn't move a smaller pair's value.
    Regressing those axes' products with the probes out of Zᵀe measures the rest alone.
    """
    lengths, whole = np.linalg.norm(axes, axis=0), norm_bound(projections)
    bound = lengths * whole
    for count in sorted({1, probes.shape[1] // 4}):
        basis = np.linalg.qr(axes[:, :count])[0]
        others = np.linalg.qr(probes.T @ basis, "complete")[0][:, basis.shape[1] :]
        inside = np.linalg.norm(basis.T @ axes, axis=0)
        bound = np.minimum(bound, inside * whole + lengths * norm_bound(others.T @ projections))
    return bound


@cache
def _chi_squared_floor(count: int) -> float:
    return float(2 * special.gammaincinv(count / 2, RISK))


class Probes(NamedTuple):
    """Normal columns Z, with each row divided by that row's unit."""

    key: int
    units: np.ndarray
    """Zero for a column of the data whose error is not measured."""
    width: int

    @classmethod
    def of(cls, units: np.ndarray, width: int, seed: int) -> Probes:
        return cls(zlib.crc32(units.tobytes(), seed % 2**32), units, width)

    def are(self, other: Probes) -> bool:
        same_draw = (self.key, self.width) == (other.key, other.width)
        return same_draw and np.array_equal(self.units, other.units)

    def columns(self) -> np.ndarray:
        weights = np.divide(1, self.units, out=np.zeros(len(self.units)), where=self.units > 0)
        return draw_probes(len(weights), self.width, self.key) * weights[:, None]


class Sketch(NamedTuple):
    """A measurement of E."""

    error: Array
    """E times the probes."""
    probes: Probes
    parts: int = 1
    """How many measurements with independent probes were added up."""

    def plus(self, other: Sketch) -> Sketch:
        mine, theirs = self.probes, other.probes
        if self.parts == other.parts == 1 and mine.are(theirs):
            return self._replace(error=self.error + other.error)
        width = min(mine.width, theirs.width)
        error = self.error[:, :width] + other.error[:, :width]
        probes = Probes(mine.key, np.maximum(mine.units, theirs.units), width)
        return Sketch(error, probes, self.parts + other.parts)

    def bound(self, factors: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """Of ‖DEDv‖ for each vector, where D holds `factors`."""
        stretch = np.max(factors * self.probes.units) * math.sqrt(self.parts)
        return stretch * norm_bound((self.error * factors[:, None]).T @ vectors)

    def value_bound(self, factors: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """Of |vᵀDEDv| for leading axes v."""
        if self.parts > 1:
            return self.bound(factors, vectors)
        key, units, width = self.probes
        seen = (self.error * factors[:, None]).T @ vectors
        axes = vectors * (factors * units)[:, None]
        return value_bound(seen, axes, draw_probes(len(units), width, key))


class Rounding(NamedTuple):
    """What is known of E. Each vector has an entry for each column, in the unit of S."""

    worst: Array = 0.0
    """A part of E has |Eᵢⱼ|² ≤ worstᵢ·worstⱼ."""
    noise: Array = 0.0
    """A part of E has independent entries, of variance at most noiseᵢ·noiseⱼ."""
    dither: Array = 0.0
    """Each value of column j was moved at random, with a variance of at most ditherⱼ."""
    bias: Array = 0.0
    """Those variances add at most this to the diagonal."""
    moved: Array = 0.0
    """Shifting and weighting changed column j by a vector of at most this squared length."""
    mean: Array = 0.0
    """The same for the errors in the blocks' means..."""
    between: Array = 0.0
    """...which only reach this part of the column's sum of squares: that of those means."""
    squares: Array = 0.0
    """The error of each column's own sum of squares, which is kept apart from S."""
    sketch: Sketch | None = None

    def plus(self, other: Rounding) -> Rounding:
        """For the sum of two scatters."""
        sketches = self.sketch and other.sketch and self.sketch.plus(other.sketch)
        parts = (mine + theirs for mine, theirs in zip(self[:-1], other[:-1], strict=True))
        total = Rounding._make([*parts, sketches or self.sketch or other.sketch])
        return total._replace(dither=_larger(self.dither, other.dither))

    def times(self, factor: float, scale_units: bool) -> Rounding:
        """For the scatter times `factor`. Units that are the columns' own spreads scale with it."""
        sketch = self.sketch
        if sketch is not None:
            stretch = math.sqrt(factor) if scale_units and factor else 1.0
            probes = sketch.probes._replace(units=stretch * sketch.probes.units)
            sketch = Sketch(factor / stretch * sketch.error, probes, sketch.parts)
        return Rounding._make([*(factor * part for part in self[:-1]), sketch])

    def on(self, backend: Backend) -> Rounding:
        parts = (p if isinstance(p, float) else backend.asarray(p) for p in self[:-1])
        sketch = self.sketch and self.sketch._replace(error=backend.asarray(self.sketch.error))
        return Rounding._make([*parts, sketch])

    def relative_error(self, squares: np.ndarray) -> float:
        """A bound on the relative error of the largest entry of S, whose diagonal is `squares`."""
        largest = int(np.argmax(squares))
        if not (top := squares[largest]):
            return 0.0
        axis, factors = np.eye(len(squares), 1, -largest), np.full(len(squares), top**-0.5)
        return float(self.errors(np.ones(1), axis, factors, squares / top).value[0])

    def errors(
        self, values: np.ndarray, vectors: Array, factors: np.ndarray, diagonal: np.ndarray
    ) -> Errors:
        """For leading pairs of the matrix DSD, whose `diagonal` is given. D holds `factors`.

        The rounding must be on the host.
        """
        vectors = to_numpy(vectors)
        sizes, squares = np.abs(vectors), np.square(vectors)
        roots, top, trace = np.sqrt(values), math.sqrt(values[0]), float(diagonal.sum())
        residual, value = np.zeros(len(values)), np.zeros(len(values))

        def scaled(part: Array) -> np.ndarray | None:
            # One factor at a time, since a factor's square may be beyond float64.
            return None if isinstance(part, float) else part * factors * factors

        if (worst := scaled(self.worst)) is not None:
            along = np.sqrt(worst) @ sizes
            residual += math.sqrt(worst.sum()) * along
            value += along**2
        if (noise := scaled(self.noise)) is not None:
            along = noise @ squares
            spread = math.sqrt(noise.sum()) + DEVIATIONS * math.sqrt(noise.max())
            # Equal columns round alike, which stretches their pairs' values.
            alike = DEVIATIONS * values * along / (diagonal @ squares + 1e-300)
            residual += spread * np.sqrt(2 * along) + alike
            value += DEVIATIONS * math.sqrt(2) * along + alike
        if (dither := scaled(self.dither)) is not None:
            along = dither @ squares
            residual += _dither_residuals(dither, along, values, trace)
            value += 2 * DEVIATIONS * np.sqrt(values * along)
        if (bias := scaled(self.bias)) is not None:
            residual += np.sqrt(bias**2 @ squares)
            value += bias @ squares
        between = scaled(self.between)
        shares = (math.inf, 0.0 if between is None else math.sqrt(between.sum()))
        for part, share in zip(map(scaled, (self.moved, self.mean)), shares, strict=True):
            if part is not None:
                along, own = np.sqrt(part) @ sizes, np.minimum(roots, share)
                residual += min(top, share) * along + math.sqrt(part.sum()) * (own + along)
                value += (2 * own + along) * along
        if self.sketch is not None:
            residual += self.sketch.bound(factors, vectors)
            value += self.sketch.value_bound(factors, vectors)
        return Errors(residual, value)


def _dither_residuals(
    dither: np.ndarray, along: np.ndarray, values: np.ndarray, trace: float
) -> np.ndarray:
    """Ev is a sum of independent terms. Three norms of its covariance Σ bound its length.

    Hsu, Kakade and Zhang (2012), A tail inequality for quadratic forms of subgaussian random
    vectors.
    """
    cross = 2 * values * np.sqrt(along * dither.max())
    frobenius_of_data = math.sqrt(values @ values + values[-1] * max(0, trace - values.sum()))
    nuclear = values * dither.sum() + along * trace + cross
    frobenius = values * math.sqrt(dither @ dither) + along * frobenius_of_data + cross
    spectral = values * dither.max() + along * values[0] + cross
    return np.sqrt(nuclear + math.sqrt(2) * DEVIATIONS * frobenius + DEVIATIONS**2 * spectral)


def _larger(left: Array, right: Array) -> Array:
    if isinstance(left, float) or isinstance(right, float):
        return left + right
    return backend_of(left).xp.maximum(left, right)
