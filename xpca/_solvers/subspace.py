"""An orthonormal basis, its image under an operator, and the best pairs within it."""

from collections.abc import Callable
from functools import reduce
from itertools import accumulate, pairwise
from operator import iadd
from typing import NamedTuple

import numpy as np

from xpca._backend import to_numpy
from xpca._operators.base import Operator
from xpca._types import Array

# Of unit vectors, a mix shorter than the root of this is rounding, not a new direction.
_INDEPENDENT = 1e-8
# Orthonormalising through a Gram matrix loses ε over its least eigenvalue.
_WELL_CONDITIONED = 1e-4


class Ritz(NamedTuple):
    """The leading approximate pairs within a subspace."""

    values: np.ndarray
    """All of them, falling."""
    coefficients: Array
    """Of all their vectors in the basis."""
    norms: np.ndarray
    """Of the leading residuals."""
    outside: Array
    """What those residuals have outside the subspace: the gradient of the captured variance."""
    overlaps: np.ndarray
    """outsideᵀ·outside."""


class Subspace:
    """Held in blocks, so that growing it copies nothing. `careful` orthonormalises twice."""

    def __init__(self, operator: Operator, careful: bool) -> None:
        self.operator = operator
        self.backend = operator.backend
        self.careful = careful
        self.basis: list[Array] = []
        self.images: list[Array] = []
        self.projected: Array = None
        """basisᵀ·images."""

    @property
    def dimension(self) -> int:
        return sum(block.shape[1] for block in self.basis)

    def new_directions(self, vectors: Array) -> Array:
        """An orthonormal basis of what `vectors`, of about unit length, would add."""
        if self.basis:
            vectors = self._outside(vectors)
        overlaps = to_numpy(self._inner([vectors], vectors))
        return self.orthonormalised(vectors, overlaps, np.ones(len(overlaps)))

    def orthonormalised(self, outside: Array, overlaps: np.ndarray, scales: np.ndarray) -> Array:
        """An orthonormal basis of `outside * scales`, leaving out the columns scaled by zero."""
        chosen = np.flatnonzero(scales)
        scaled = overlaps[np.ix_(chosen, chosen)] * np.outer(scales[chosen], scales[chosen])
        lengths, mixes = np.linalg.eigh(scaled)
        room = self.operator.size - self.dimension
        kept = np.flatnonzero(lengths > _INDEPENDENT)[::-1][:room]
        transform = np.zeros((len(scales), len(kept)))
        transform[chosen] = scales[chosen, None] * mixes[:, kept] / np.sqrt(lengths[kept])
        directions = self._combine([outside], self.backend.asarray(transform))
        if len(kept) and (self.careful or lengths[kept[-1]] < _WELL_CONDITIONED):
            directions = self._outside(directions) if self.basis else directions
            # One Newton step towards the nearest orthonormal columns.
            overlaps = self._inner([directions], directions)
            step = self.backend.asarray(1.5 * np.eye(len(kept))) - 0.5 * overlaps
            directions = self._combine([directions], step)
        return directions

    def extend(self, directions: Array, image: Array) -> None:
        xp = self.backend.xp
        before, column = self.dimension, self._inner([*self.basis, directions], image)
        corner = (column[before:, :] + column[before:, :].mT) / 2
        if before:
            side = column[:before, :]
            top = xp.concat([self.projected, side], axis=1)
            corner = xp.concat([top, xp.concat([side.mT, corner], axis=1)])
        self.projected = corner
        self.basis.append(directions)
        self.images.append(image)

    def ritz(self, width: int) -> Ritz:
        """The Rayleigh–Ritz step, with residuals of `width` pairs and one transfer to the host."""
        xp, dimension = self.backend.xp, self.dimension
        width = min(width, dimension)
        values, coefficients = xp.linalg.eigh(self.projected)
        values, coefficients = xp.flip(values), xp.flip(coefficients, axis=1)
        leading = coefficients[:, :width]
        mixes = xp.concat([leading, -leading * values[:width]])
        outside = self._combine([*self.images, *self.basis], mixes)
        # Rounding in the products leaves a part of each residual inside the subspace.
        coordinates = self._inner(self.basis, outside)
        outside -= self.vectors(coordinates)
        inside = self.backend.column_squares(coordinates)
        packed = to_numpy(
            xp.concat([values, inside, xp.reshape(self._inner([outside], outside), (-1,))])
        )
        if not np.isfinite(packed).all():
            raise np.linalg.LinAlgError("The Rayleigh–Ritz step failed.")
        spectrum, inside, overlaps = np.split(packed, [dimension, dimension + width])
        overlaps = overlaps.reshape(width, width)
        norms = np.sqrt(inside + overlaps.diagonal())
        return Ritz(np.maximum(spectrum, 0), coefficients, norms, outside, overlaps)

    def vectors(self, coefficients: Array) -> Array:
        return self._combine(self.basis, coefficients)

    def restrict(self, coefficients: Array) -> None:
        """Keep only the span of these orthonormal mixes of the basis."""
        coefficients = self.backend.contiguous(coefficients, "float64")
        self.basis = [self.vectors(coefficients)]
        self.images = [self._combine(self.images, coefficients)]
        self.projected = coefficients.mT @ self.projected @ coefficients

    def _outside(self, vectors: Array) -> Array:
        return vectors - self.vectors(self._inner(self.basis, vectors))

    def _combine(self, blocks: list[Array], coefficients: Array) -> Array:
        """The blocks, side by side, times `coefficients`."""
        backend = self.backend
        edges = pairwise(accumulate((block.shape[1] for block in blocks), initial=0))
        parts = [backend.contiguous(coefficients[a:b, :], "float64") for a, b in edges]

        def combine(run: slice) -> Array:
            pairs = zip(blocks, parts, strict=True)
            return reduce(iadd, (backend.times(b[run, :], c) for b, c in pairs))

        return backend.stacked(self._over_runs(combine, coefficients))

    def _inner(self, blocks: list[Array], vectors: Array) -> Array:
        """The inner products of the blocks' columns with `vectors`."""
        backend = self.backend

        def inner(run: slice) -> Array:
            right = vectors[run, :]
            parts = [backend.transposed_times(b[run, :], right) for b in blocks]
            return backend.stacked(parts)

        return reduce(iadd, self._over_runs(inner, vectors))

    def _over_runs(self, f: Callable[[slice], Array], columns: Array) -> list[Array]:
        return self.backend.over_runs(f, self.operator.size, max(1, columns.shape[1]))
