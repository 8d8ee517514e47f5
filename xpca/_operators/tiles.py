"""Arithmetic over the cache-sized tiles of one block."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from xpca._backend import Backend, backend_of, is_sparse, to_numpy
from xpca._backend.base import Operand
from xpca._backend.sparse import Shifted
from xpca._errors import InputError, Option
from xpca._sources import Block
from xpca._types import Array, Float

# Rounding in a float32 sum grows with its length, so sums move to float64 this often.
_FLOAT32_ROWS = 16384
_FLOAT32_TERMS = 64


class _Dense(NamedTuple):
    backend: Backend
    tile: Array

    def times(self, thin: Array) -> Array:
        return self.backend.times(self.tile, thin)

    def transposed_times(self, other: Array) -> Array:
        return self.backend.transposed_times(self.tile, other)

    def short_transposed_times(self, other: Array) -> Array:
        return self.backend.short_transposed_times(self.tile, other)


def spans(size: int, step: int) -> Iterator[slice]:
    return (slice(start, min(start + step, size)) for start in range(0, size, step))


def operands(
    backend: Backend, values: Array, shift: Array | None, dtype: Float, rows: int
) -> Iterator[tuple[slice, Operand]]:
    """Runs of `values - shift` to multiply by thin matrices. Sparse values stay sparse."""
    if is_sparse(values) and (shift is None or shift.ndim == 1):
        yield slice(0, values.shape[0]), Shifted(values, shift, dtype)
    elif not is_sparse(values) and (whole := backend.shifted(values, shift, dtype)):
        yield slice(0, values.shape[0]), whole
    else:
        for span, tile in backend.tiles(values, shift, dtype, rows):
            yield span, _Dense(backend, tile)


class Sum:
    """A float64 sum of one term for each tile of `rows` rows. Terms may be float32."""

    def __init__(self, backend: Backend, rows: int) -> None:
        self._backend = backend.float64_backend
        self._batch = max(1, min(_FLOAT32_TERMS, _FLOAT32_ROWS // rows))
        self._n_terms = 0
        self._total: Array | None = None
        self.partial: Array | None = None
        """The latest terms, added in their own type."""

    def add(self, term: Array) -> None:
        """Takes `term` over, and may write to it."""
        if self.partial is not None:
            term += self.partial
        self.update(term)

    def update(self, partial: Array) -> None:
        """Replace `partial` by itself plus a term."""
        self.partial = partial
        self._n_terms += 1
        if self._n_terms % self._batch == 0:
            self.total()

    def total(self) -> Array:
        if self.partial is not None:
            if self._total is None:
                self._total = self._backend.asarray(self.partial, "float64")
            else:
                self._total += self._backend.asarray(self.partial)
            self.partial = None
        return self._total


class NotFiniteError(InputError):
    """The data holds NaN or infinity."""


def require_finite(
    block: Block,
    names: tuple[object, ...] | None = None,
    can_impute: bool = True,
    columns: np.ndarray | None = None,
    allow_nan: bool = False,
) -> tuple[()]:
    """Raise an error that names the first NaN or infinity in the block, or in these `columns`."""
    backend = backend_of(block.values).float64_backend
    rows = backend.tile_rows(block.values, "float64")
    for span, tile in backend.tiles(block.values, None, "float64", rows):
        if backend.xp.all(backend.xp.isfinite(tile)):
            continue
        tile = to_numpy(tile)
        wrong = np.isinf(tile) if allow_nan else ~np.isfinite(tile)
        if columns is not None:
            wrong &= np.isin(np.arange(tile.shape[1]), columns)
        if not wrong.any():
            continue
        row, column = map(int, np.unravel_index(np.argmax(wrong), tile.shape))
        place = place_of(block, span.start + row, column, names)
        if np.isinf(tile[row, column]):
            raise NotFiniteError(f"The data contains infinity, first at {place}. Drop or clip it.")
        found = f"The data contains NaN, first at {place}. Drop or fill the gaps"
        if not can_impute:
            raise NotFiniteError(f"{found}.")
        raise NotFiniteError(f"{found}, or fit with ", Option("missing", "impute"), " or 'mean'.")
    return ()  # A result that a source can merge, and a checkpoint can store.


def place_of(
    block: Block, row: int, column: int | None = None, names: tuple[object, ...] | None = None
) -> str:
    """Where a row of the block, or one of its values, lies in the input."""
    place = f"row {block.start + row}"
    if column is not None:
        name = names[column] if names else None
        place += f", column {column}" + (f" ({name!r})" if isinstance(name, str) else "")
    return f"{place} of {block.place}" if block.place else place
