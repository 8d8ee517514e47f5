"""The scatter or the factor of one block, with a record of how it was rounded."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from xpca._backend import Backend, is_sparse, to_numpy
from xpca._backend.base import SLAB_ROWS
from xpca._backend.cpu import sparse_scatter
from xpca._backend.low_precision import BlockSums, LowPrecision
from xpca._operators.rounding import N_PROBES, Probes, Rounding, Sketch
from xpca._operators.tiles import Sum
from xpca._sources import Block
from xpca._types import EPSILON, Array, Float

# Under this many rows, a symmetric product spends its time on the d × d sum.
_FEWEST_SCATTER_ROWS = 384
# Refactoring the triangle with each tile is waste, so tiles are this many times as tall.
_FACTOR_ROWS_PER_COLUMN = 4
# Rounding in a Householder reflection grows with its length.
_LEAF_ROWS = 64
_SCALING_ERROR = 2.0**-24 + 2.0**-27


class Arithmetic(NamedTuple):
    """How a pass multiplies."""

    dtype: Float
    """The type of the shifted values and their sums, and of the products unless they are `low`."""
    low: bool = False
    """Whether the backend's low-precision product is used, where there is one."""
    measured: bool = True
    """False spares float64 products their probes, and takes their worst case instead."""
    seed: int = 0

    @property
    def allows_worst_case(self) -> bool:
        """Whether the worst case of float64 products is as good as this pass needs."""
        return self.dtype == "float32" or not self.measured


def is_low_precision(arithmetic: Arithmetic, rounding: Rounding) -> bool:
    """Whether a pass was less precise than float64. Low-precision products of integers aren't."""
    rounded = rounding.sketch is not None or not isinstance(rounding.dither, float)
    return arithmetic.dtype == "float32" or (arithmetic.low and rounded)


class ShiftedBlock(NamedTuple):
    """The rows of T = diag(roots)·(values − shift), which are only ever made a tile at a time."""

    backend: Backend
    block: Block
    shift: Array | None
    """A row, or a column with an entry for each row."""
    roots: np.ndarray | None
    dtype: Float

    def tiles(self, rows: int) -> Iterator[tuple[Array | None, Array]]:
        """Each run of `rows` rows of values − shift, after its roots."""
        roots = None if self.roots is None else self.backend.asarray(self.roots, self.dtype)
        for span, tile in self.backend.tiles(self.block.values, self.shift, self.dtype, rows):
            yield None if roots is None else roots[span], tile

    def column_sums(self) -> BlockSums:
        weights = None if self.roots is None else self.backend.asarray(self.roots**2, self.dtype)
        return BlockSums(
            *self.backend.short_sums(self.block.values, self.shift, weights, self.dtype)
        )

    def value_rounding(self, squares: Array) -> Rounding:
        """What shifting, weighting and `short_sums` do to columns with these sums of `squares`."""
        # A weight is rounded and then multiplied.
        moved = (1 if self.roots is None else 3) * EPSILON[self.dtype] / 2
        summed = moved + self.backend.sum_error(self.dtype)
        return Rounding(
            moved=moved**2 * squares,
            mean=summed**2 * squares,
            squares=(summed + 2 * moved) * squares,
        )


class _TileSums:
    """Takes each tile's column sums while it is in cache, and then weighs its rows."""

    def __init__(self, shifted: ShiftedBlock) -> None:
        self._backend, self._dtype = shifted.backend, shifted.dtype
        self._parts: list[tuple[Array, Array]] = []

    def weighted(self, roots: Array | None, tile: Array) -> Array:
        weights = None if roots is None else roots * roots
        self._parts.append(self._backend.short_sums(tile, None, weights, self._dtype))
        return tile if roots is None else self._backend.scale_rows(tile, roots)

    def total(self) -> tuple[Array, Array]:
        if len(self._parts) == 1:
            return self._parts[0]
        wide = self._backend.float64_backend
        sums, squares = (wide.xp.stack(parts) for parts in zip(*self._parts, strict=True))
        return wide.tree_sums(sums), wide.tree_sums(squares)


def factor_sums(shifted: ShiftedBlock, centred: bool) -> tuple[BlockSums, Array]:
    """The column sums, and R of the QR factorisation of T, or of T less its mean."""
    backend, values, sums = shifted.backend, shifted.block.values, _TileSums(shifted)
    rows = backend.tile_rows(values, "float64", _FACTOR_ROWS_PER_COLUMN * values.shape[1])
    factors: list[Array] = []
    for roots, tile in shifted.tiles(rows):
        tile = sums.weighted(roots, tile)
        if centred:
            # Factoring out a leading column of ones centres the others.
            ones = backend.ones(tile.shape[0], "float64") if roots is None else roots
            tile = backend.xp.concat([ones[:, None], tile], axis=1)
        factors.append(_tree_factor(backend, tile))
        if sum(each.shape[0] for each in factors) > rows:
            factors = [_tree_factor(backend, backend.stacked(factors))]
    factor = factors[0] if len(factors) == 1 else _tree_factor(backend, backend.stacked(factors))
    if centred:
        factor = factor[1:, 1:] if factor.shape[0] > 1 else 0 * factor[:, 1:]
    return BlockSums(*sums.total()), factor


def _tree_factor(backend: Backend, matrix: Array) -> Array:
    """R of short runs of rows, then of those R's, and so on. A GPU's own sums are trees already."""
    xp, width = backend.xp, matrix.shape[1]
    leaf = max(_LEAF_ROWS, _FACTOR_ROWS_PER_COLUMN * width)
    while backend.is_host and matrix.shape[0] >= 2 * leaf:
        whole = matrix.shape[0] // leaf * leaf
        leaves = backend.triangular_factor(xp.reshape(matrix[:whole, :], (-1, leaf, width)))
        matrix = xp.concat([xp.reshape(leaves, (-1, width)), matrix[whole:, :]])
    return backend.triangular_factor(matrix)


def scatter_sums(
    shifted: ShiftedBlock, arithmetic: Arithmetic, units: np.ndarray | None
) -> tuple[BlockSums, Rounding]:
    """The sums with TᵀT, and their rounding.

    Errors are measured in each column's unit: `units`, or if None the column's own spread.
    """
    backend, block, wide = shifted.backend, shifted.block, shifted.backend.float64_backend
    if arithmetic.allows_worst_case and sparse_scatter.is_cheaper(block.values):
        return _sparse_sums(shifted)
    low = backend.low_precision if arithmetic.low and not is_sparse(block.values) else None
    measured = arithmetic.measured or shifted.dtype == "float32"
    probes = columns = None
    if count := low.n_probes if low else N_PROBES * measured:
        if units is None:
            units = np.sqrt(to_numpy(shifted.column_sums().squares))
        probes = Probes.of(units, count, arithmetic.seed)
        columns = backend.contiguous(probes.columns(), "float32" if low else shifted.dtype)

    if low is None:
        sums, n_terms = _float_sums(shifted, columns)
        worst = 0.0 if probes else n_terms * EPSILON["float64"] / 2 * sums.squares
        rounding = shifted.value_rounding(sums.squares)._replace(worst=worst)
    else:
        roots = None if shifted.roots is None else wide.asarray(shifted.roots)
        seed = zlib.crc32(f"{arithmetic.seed} {block.start} {block.place}".encode())
        sums = low.block_sums(block.values, shifted.shift, roots, columns, seed)
        rounding = _low_precision_rounding(shifted, low, sums)
    if probes is not None:
        product = wide.symmetric_times(
            wide.mirrored(sums.scatter), wide.asarray(columns, "float64")
        )
        rounding = rounding._replace(sketch=Sketch(product - sums.sketch, probes))
    return sums, rounding


def _sparse_sums(shifted: ShiftedBlock) -> tuple[BlockSums, Rounding]:
    assert shifted.shift is not None
    weights = None if shifted.roots is None else shifted.roots**2
    sums, worst = sparse_scatter.shifted_sums(shifted.block.values, shifted.shift, weights)
    rounding = shifted._replace(dtype="float64").value_rounding(sums.squares)
    return sums, rounding._replace(worst=worst)


def _float_sums(shifted: ShiftedBlock, probes: Array | None) -> tuple[BlockSums, int]:
    """Also gives the most additions that any term of the scatter meets."""
    backend, values = shifted.backend, shifted.block.values
    rows = backend.tile_rows(values, shifted.dtype, _FEWEST_SCATTER_ROWS)
    sums, scatter, sketch = _TileSums(shifted), Sum(backend, rows), None
    for roots, tile in shifted.tiles(rows):
        tile = sums.weighted(roots, tile)
        scatter.update(backend.add_scatter(scatter.partial, tile))
        if probes is not None:
            term = backend.short_transposed_times(tile, backend.times(tile, probes))
            sketch = term if sketch is None else sketch + term
    count = values.shape[0]
    n_terms = min(count, rows, 2 * SLAB_ROWS) + count // min(rows, SLAB_ROWS) + 1
    return BlockSums(*sums.total(), scatter.total(), sketch), n_terms


def _low_precision_rounding(shifted: ShiftedBlock, low: LowPrecision, sums: BlockSums) -> Rounding:
    rounding = shifted.value_rounding(sums.squares)
    if sums.steps is not None and not to_numpy(sums.steps).any():
        return rounding._replace(worst=EPSILON["float64"] * sums.squares)
    # Scaling a value rounds it to float32, and to the fixed point that the dither is added in.
    moved = (rounding.moved**0.5 + _SCALING_ERROR * sums.squares**0.5) ** 2
    if sums.steps is None:
        return rounding._replace(moved=moved)
    n_rows, variance = shifted.block.values.shape[0], sums.steps**2 / 4
    # The product of two errors is random off the diagonal, and adds their variance on it.
    noise = n_rows**0.5 * (1 + 4 * low.entry_noise) * variance
    return rounding._replace(moved=moved, dither=variance, noise=noise, bias=n_rows * variance)
