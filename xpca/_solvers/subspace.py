"""A subspace, its image under an operator, and the Rayleigh–Ritz step within it."""

from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from xpca._backend import to_numpy
from xpca._operators.base import Operator
from xpca._types import Array

# Of unit vectors, a combination shorter than the root of this is rounding, not a new direction.
_INDEPENDENT = 1e-8
# Orthonormalising through a Gram matrix loses ε over its least eigenvalue.
_WELL_CONDITIONED = 1e-4


class Ritz(NamedTuple):
    """The best approximate eigenpairs within a subspace."""

    values: np.ndarray
    """All of them, falling."""
    coefficients: np.ndarray
    """Their vectors' coordinates in the basis."""
    residuals: Array
    """CV − VΛ for the leading pairs, made orthogonal to the subspace."""
    overlaps: np.ndarray
    """residualsᵀ·residuals."""
    rounding: np.ndarray
    """The length of each residual's part inside the subspace, which only rounding leaves."""
    norms: np.ndarray
    """The length of each whole residual."""


class Subspace:
    """Its long vectors stay on the operator's backend, and its small matrices on the host."""

    def __init__(self, operator: Operator, reorthogonalise: bool) -> None:
        self._operator, self._backend = operator, operator.backend
        self._reorthogonalise = reorthogonalise
        self._basis: list[Array] = []
        self._images: list[Array] = []
        self._projected = np.zeros((0, 0))

    @property
    def dimension(self) -> int:
        return len(self._projected)

    @property
    def is_whole(self) -> bool:
        return self.dimension == self._operator.size

    def extend(self, directions: Array) -> None:
        """Add orthonormal `directions`, which are orthogonal to the basis, and multiply them."""
        image, before = self._operator.multiply(directions), self.dimension
        self._basis.append(directions)
        self._images.append(image)
        if before and not self._backend.is_host:
            # On a device, a copy costs less than a call for each block.
            self._basis, self._images = (
                [self._backend.xp.concat(blocks, axis=1)] for blocks in (self._basis, self._images)
            )
        with self._serial_work(directions):
            side, corner = np.split(
                to_numpy(self._backend.inner_products(self._basis, image)), [before]
            )
        self._projected = np.block([[self._projected, side], [side.T, (corner + corner.T) / 2]])

    def rayleigh_ritz(self, width: int) -> Ritz:
        """Decompose the operator within the subspace, with the residuals of `width` pairs."""
        if not np.isfinite(self._projected).all():
            raise np.linalg.LinAlgError("The Rayleigh–Ritz step failed.")
        with self._serial_work(self._basis[0][:, :width]):
            values, coefficients = np.linalg.eigh(self._projected)
            values, coefficients = values[::-1], coefficients[:, ::-1]
            leading = coefficients[:, :width]
            combination = np.vstack([leading, -leading * values[:width]])
            residuals = self._combine([*self._images, *self._basis], combination)
            inside = self._backend.inner_products(self._basis, residuals)
            residuals -= self._combine(self._basis, inside)
            both = to_numpy(
                self._backend.stacked(
                    [inside, self._backend.inner_products([residuals], residuals)]
                )
            )
        inside, overlaps = np.split(both, [self.dimension])
        rounding = np.sqrt(np.square(inside).sum(axis=0))
        norms = np.hypot(rounding, np.sqrt(overlaps.diagonal()))
        return Ritz(np.maximum(values, 0), coefficients, residuals, overlaps, rounding, norms)

    def restrict(self, coefficients: np.ndarray) -> None:
        """Keep only the span of these orthonormal combinations of the basis."""
        self._basis, self._images = [self.vectors(coefficients)], [self.images(coefficients)]
        with self._serial_work(coefficients):
            self._projected = coefficients.T @ self._projected @ coefficients

    def vectors(self, coefficients: np.ndarray) -> Array:
        with self._serial_work(coefficients):
            return self._combine(self._basis, coefficients)

    def images(self, coefficients: np.ndarray) -> Array:
        """The operator's products with those vectors."""
        with self._serial_work(coefficients):
            return self._combine(self._images, coefficients)

    def residual_directions(self, ritz: Ritz, chosen: np.ndarray) -> Array:
        """An orthonormal basis of the `chosen` residuals."""
        scales = chosen / np.maximum(ritz.norms, np.finfo(float).eps * ritz.values[0] + 1e-150)
        with self._serial_work(ritz.residuals):
            return self._orthonormalised(ritz.residuals, ritz.overlaps, scales)

    def new_directions(self, vectors: Array) -> Array:
        """An orthonormal basis of what `vectors`, of about unit length, would add."""
        with self._serial_work(vectors):
            vectors = self._outside(vectors)
            overlaps = to_numpy(self._backend.inner_products([vectors], vectors))
            return self._orthonormalised(vectors, overlaps, np.ones(len(overlaps)))

    def _orthonormalised(self, vectors: Array, overlaps: np.ndarray, scales: np.ndarray) -> Array:
        """An orthonormal basis of `vectors * scales`, without the columns scaled by zero."""
        chosen = np.flatnonzero(scales)
        scaled = overlaps[np.ix_(chosen, chosen)] * np.outer(scales[chosen], scales[chosen])
        squares, rotation = np.linalg.eigh(scaled)
        kept = np.flatnonzero(squares > _INDEPENDENT)[::-1][: self._operator.size - self.dimension]
        transform = np.zeros((len(scales), len(kept)))
        transform[chosen] = scales[chosen, None] * rotation[:, kept] / np.sqrt(squares[kept])
        directions = self._combine([vectors], transform)
        if len(kept) and (self._reorthogonalise or squares[kept[-1]] < _WELL_CONDITIONED):
            directions = self._outside(directions)
            # One Newton step towards the nearest orthonormal columns.
            identity = self._backend.asarray(np.eye(len(kept)))
            step = 1.5 * identity - 0.5 * self._backend.inner_products([directions], directions)
            directions = self._combine([directions], step)
        return directions

    def _outside(self, vectors: Array) -> Array:
        if not self._basis:
            return vectors
        return vectors - self._combine(
            self._basis, self._backend.inner_products(self._basis, vectors)
        )

    def _combine(self, blocks: list[Array], coefficients: Array) -> Array:
        return self._backend.combine(blocks, self._backend.contiguous(coefficients, "float64"))

    def _serial_work(self, columns: Array) -> AbstractContextManager[object]:
        """Brief work stays off BLAS's threads, which would then spin through the next product."""
        width = columns.shape[1]
        operations = 4 * self._operator.size * (self.dimension + width) * width
        return self._backend.serial_work(operations / self._backend.rates.flops["float64"])
