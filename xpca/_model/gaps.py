"""Fill each row's gaps with what a model expects there, given the row's observed values."""

from __future__ import annotations

from functools import lru_cache, partial, reduce
from operator import iadd
from typing import NamedTuple

import numpy as np

from xpca._backend import Backend, backend_of, is_sparse
from xpca._model.model import Model
from xpca._operators.tiles import spans
from xpca._sources import Block, Source, Work
from xpca._sources.mapped import MappedSource, both
from xpca._types import Array, Float

# Without noise, a row with fewer values than components has no single completion.
_LEAST_RIDGE = 1e-12
# Up to this many components, a tile's systems are solved faster side by side than by LAPACK.
_FEW_COMPONENTS = 24
# The products of pairs of axes are formed anew for each tile, so tiles must not be too short.
_FEWEST_ROWS = 256
# The solves are many small operations, so they run faster on tiles larger than the cache.
_TILES_AT_ONCE = 4
_PAIRS_AT_ONCE = 1 << 17
# For the planner: passes over a tile, and how much slower than a product the small solves are.
_SWEEPS = 12
_SOLVE_SLOWNESS = 20


class Gaussian(NamedTuple):
    """Probabilistic PCA: (row − mean) / scale has the covariance factors·factorsᵀ + noise·I."""

    mean: np.ndarray
    scale: np.ndarray
    factors: np.ndarray
    """d × k."""
    noise: float

    @classmethod
    def of(cls, model: Model) -> Gaussian:
        varying, rank, variances = model.column_variances > 0, model.max_rank, model.variances
        # If all components are kept, the last stands for the noise, or else any value would fit.
        noise = model.noise_variance if len(variances) < rank else variances[max(rank - 1, 0)]
        factors = model.components.T * np.sqrt(np.maximum(variances - noise, 0)) * varying[:, None]
        return cls(model.mean, model.spread, factors, float(noise))


class Completion:
    """Fills the NaN of a block. Infinities stay, so that the caller refuses them.

    Regularised iterative PCA fills a row from its shrunken scores, again and again. This solves
    for that loop's fixed point at once, with a k × k system for each row.
    """

    def __init__(self, model: Model | Gaussian) -> None:
        self._mean, scale, factors, noise = (
            model if isinstance(model, Gaussian) else Gaussian.of(model)
        )
        lengths = np.linalg.norm(factors, axis=0)
        live = lengths > 0
        self._axes = np.ascontiguousarray((factors[:, live] / lengths[live]).T)
        self._scale = scale
        self._ridge = np.maximum(noise / lengths[live] ** 2, _LEAST_RIDGE)

    def __call__(self, block: Block) -> Block:
        values, home = block.values, backend_of(block.values)
        with home.active():
            # Sparse rows have no gaps: what isn't stored is zero.
            if is_sparse(values) or not home.xp.any(values != values):
                return block
            dtype: Float = "float32" if home.xp.finfo(values.dtype).bits <= 32 else "float64"
            mean = home.float64_backend.asarray(self._mean)
            filled = self.centred(block, "float64").values + mean
            values, filled = home.asarray(values, dtype), home.asarray(filled, dtype)
            return block._replace(values=home.xp.where(home.xp.isnan(values), filled, values))

    def centred(self, block: Block, dtype: Float) -> Block:
        """The completed block less the model's mean, so that no offset rounds the fills."""
        home = backend_of(block.values)
        backend, target = home.float64_backend, home.for_dtype(dtype)
        xp, (count, width) = backend.xp, self._axes.shape
        rows = max(_FEWEST_ROWS, _TILES_AT_ONCE * backend.tile_bytes // (8 * max(width, count**2)))
        with home.active(), np.errstate(invalid="ignore"):
            mean, axes = backend.asarray(self._mean), backend.asarray(self._axes)
            scale, ridge = backend.asarray(self._scale), backend.asarray(self._ridge)
            inward, outward = axes / scale, axes * scale
            parts = []
            for _, tile in backend.tiles(block.values, mean, "float64", rows):
                known = xp.isfinite(tile)
                fill = xp.where(known, tile, 0.0)
                if count:
                    systems = _systems(backend, axes, known)
                    fill = _solve(backend, systems, ridge, inward @ fill.mT).mT @ outward
                parts.append(target.asarray(xp.where(xp.isnan(tile), fill, tile), dtype))
            return block._replace(values=target.stacked(parts))

    def over(self, source: Source) -> Source:
        """`source`, completed and centred block by block."""
        step = partial(self.centred, dtype=source.layout.dtype)
        return MappedSource(source, step, self._cost(source))

    def added_to(self, work: Work, source: Source) -> Work:
        """`work`, with the cost of completing each block first."""
        return both(work, self._cost(source))

    def _cost(self, source: Source) -> Work:
        count, width = self._axes.shape
        rates = source.resources.backend.float64_backend.rates
        seconds = _SWEEPS * 8 * width / rates.bandwidth
        seconds += count**2 * (width + _SOLVE_SLOWNESS * count) / rates.flops["float64"]
        return Work(seconds, 0, 32 * width + 16 * count**2, 32 * count * width)


class _Triangle(NamedTuple):
    """The entries of a symmetric matrix on and below its diagonal, column by column."""

    columns: np.ndarray
    rows: np.ndarray
    places: np.ndarray
    """Where each entry of the whole matrix is among those."""


@lru_cache(maxsize=4)
def _triangle(size: int) -> _Triangle:
    columns, rows = np.triu_indices(size)
    places = np.empty((size, size), int)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return _Triangle(columns, rows, places.ravel())


def _systems(backend: Backend, axes: Array, observed: Array) -> Array:
    """Each row's k × k matrix VVᵀ over its observed columns, as a column in `_Triangle` order."""
    xp, (count, width) = backend.xp, axes.shape
    first, second = map(backend.asarray, _triangle(count)[:2])
    observed = xp.astype(observed, xp.float64)

    def over(span: slice) -> Array:
        pairs = xp.take(axes[:, span], first, axis=0) * xp.take(axes[:, span], second, axis=0)
        return pairs @ observed[:, span].mT

    return reduce(iadd, map(over, spans(width, max(1, _PAIRS_AT_ONCE // first.shape[0]))))


def _solve(backend: Backend, systems: Array, ridge: Array, sides: Array) -> Array:
    """Solves the `_systems`, with `ridge` added to their diagonals, for k × rows `sides`."""
    xp, count = backend.xp, sides.shape[0]
    if backend.is_host and count <= _FEW_COMPONENTS:
        return _solve_side_by_side(systems, ridge, sides)
    whole = xp.take(systems.mT, backend.asarray(_triangle(count).places), axis=1)
    whole = xp.reshape(whole, (-1, count, count)) + backend.asarray(np.eye(count)) * ridge
    return xp.linalg.solve(whole, sides.mT[..., None])[..., 0].mT


def _solve_side_by_side(systems: np.ndarray, ridge: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Cholesky's method, each step for all rows at once."""
    count, rows = sides.shape
    # As one more row of the factor, the sides get their forward substitution for free.
    factor = np.empty((count + 1, count, rows))
    factor[count], start = sides, 0
    for j in range(count):
        column = factor[j:, j]
        column[:-1] = systems[start : (start := start + count - j)]
        column[0] += ridge[j]
        column -= np.einsum("ikr,kr->ir", factor[j:, :j], factor[j, :j])
        column *= 1 / np.sqrt(column[0])
    solution = factor[count]
    for j in reversed(range(count)):
        solution[j] -= np.einsum("kr,kr->r", factor[j + 1 : count, j], solution[j + 1 :])
        solution[j] /= factor[j, j]
    return solution
