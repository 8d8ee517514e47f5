"""Arithmetic over the cache-sized tiles of one block."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from xpca._backend import Backend, backend_of, is_sparse, to_numpy
from xpca._backend.sparse import Shifted
from xpca._operators.rounding import sampled_rounding, swamping, usual_squares
from xpca._sources import Block
from xpca._types import STORED_AS, Array, Precision

# Rounding in a float32 sum grows with its length, so sums move to float64 this often.
_NARROW_ROWS = 16384
_NARROW_TERMS = 64
# Under this many rows, a symmetric product spends its time on the d × d sum.
SCATTER_ROWS = 384
# Refactoring the triangle with each tile is waste, so tiles are this many times as tall.
FACTOR_ROWS_PER_COLUMN = 4


class Operand(Protocol):
    def times(self, thin: Array) -> Array: ...
    def transposed_times(self, other: Array) -> Array: ...


class _Dense(NamedTuple):
    backend: Backend
    tile: Array
    precision: Precision

    def times(self, thin: Array) -> Array:
        return self.backend.times(self.tile, thin)

    def transposed_times(self, other: Array) -> Array:
        return self.backend.transposed_times(self.tile, other)


def spans(size: int, step: int) -> Iterator[slice]:
    return (slice(start, min(start + step, size)) for start in range(0, size, step))


def operands(
    backend: Backend, values: Array, shift: Array | None, precision: Precision, rows: int
) -> Iterator[tuple[slice, Operand]]:
    """Runs of `values - shift` to multiply by thin matrices. Sparse values stay sparse."""
    dtype = STORED_AS[precision]
    if is_sparse(values) and (shift is None or shift.ndim == 1):
        yield slice(0, values.shape[0]), Shifted(values, shift, dtype)
        return
    for span, tile in backend.tiles(values, shift, dtype, rows):
        yield span, _Dense(backend, tile, precision)


class Sum:
    """A float64 sum of one narrow term for each tile of `rows` rows."""

    def __init__(self, backend: Backend, rows: int) -> None:
        self._exact = backend.float64_backend
        self._batch = max(1, min(_NARROW_TERMS, _NARROW_ROWS // rows))
        self._terms = 0
        self._wide: Array | None = None
        self.narrow: Array | None = None

    def add(self, term: Array) -> None:
        """Takes `term` over, and may write to it."""
        if self.narrow is not None:
            term += self.narrow
        self.update(term)

    def update(self, narrow: Array) -> None:
        """Replace `narrow` by itself plus a term."""
        self.narrow = narrow
        self._terms += 1
        if self._terms % self._batch == 0:
            self.total()

    def total(self) -> Array:
        if self.narrow is not None:
            if self._wide is None:
                self._wide = self._exact.asarray(self.narrow, "float64")
            else:
                self._wide += self._exact.asarray(self.narrow)
            self.narrow = None
        return self._wide


def sum_of_squares(
    backend: Backend, tiles: Iterable[Array], rows: int, precision: Precision, crossed: bool
) -> tuple[Array, Array | float]:
    """Σ tileᵀtile in float64 (its lower triangle if `crossed`, else its diagonal), and the
    relative rounding error of its entries."""
    total = Sum(backend, rows)
    rounding, usual, count = None, None, 0
    for tile in tiles:
        term = backend.add_scatter(total.narrow, tile) if crossed else backend.column_squares(tile)
        if rounding is None:
            diagonal = backend.xp.linalg.diagonal(term) if crossed else term
            rounding = sampled_rounding(backend.float64_backend, tile, diagonal, precision)
            if crossed and precision == "float32":
                usual = usual_squares(backend.float64_backend, tile)
        count += tile.shape[0]
        (total.update if crossed else total.add)(term)
    if usual is not None:
        rounding = rounding + swamping(backend.float64_backend, total.total(), usual, count)
    return total.total(), rounding


def larger(left: Array | float, right: Array | float) -> Array | float:
    """The maximum of two numbers, without waiting for a device to give their values."""
    return (left + right + abs(left - right)) / 2


def triangular_factor(backend: Backend, tiles: Iterable[Array]) -> Array:
    """R of the QR factorisation of the stacked `tiles`."""
    factor = None
    for tile in tiles:
        stacked = tile if factor is None else backend.xp.concat([factor, tile])
        factor = backend.triangular_factor(stacked)
    return factor


def require_finite(
    block: Block, names: tuple[object, ...] | None = None, can_impute: bool = True
) -> tuple[()]:
    """Raise an error that names the block's first NaN or infinity, if it has one."""
    backend = backend_of(block.values).float64_backend
    rows = backend.tile_rows(block.values, "float64")
    for span, tile in backend.tiles(block.values, None, "float64", rows):
        if backend.xp.all(backend.xp.isfinite(tile)):
            continue
        tile = to_numpy(tile)
        row, column = np.unravel_index(np.argmin(np.isfinite(tile)), tile.shape)
        where = f"row {block.start + span.start + row}, column {column}"
        where += f" ({names[column]!r})" if names and isinstance(names[column], str) else ""
        where += f" of {block.place}" if block.place else ""
        if np.isnan(tile[row, column]):
            remedy = "Drop or fill the gaps" + can_impute * ", or fit with missing='impute'"
            raise ValueError(f"The data contains NaN, first at {where}. {remedy}.")
        raise ValueError(f"The data contains infinity, first at {where}. Drop or clip it.")
    return ()
