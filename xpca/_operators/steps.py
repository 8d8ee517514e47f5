"""The steps on a block before it is centred: row steps, leaving columns out, and filling gaps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from xpca._backend import Backend, backend_of, is_sparse, to_numpy
from xpca._backend.sparse import with_data
from xpca._errors import InputError, Option
from xpca._operators.tiles import NotFiniteError, place_of, require_finite
from xpca._options import Options, RowStep
from xpca._sources import Block, Layout, Source, Work
from xpca._types import BYTES, Array, Float

T = TypeVar("T")

# Each step reads and writes its block about this many times.
_SWEEPS = 4
# A sum of squares under this may have lost terms to underflow.
_SMALLEST_SQUARES = 1e-30


@dataclass(frozen=True, eq=False)
class BlockSteps:
    """A function from a block of the input to a block of the columns that are decomposed."""

    dtype: Float
    """The type that the steps compute in."""
    row_steps: tuple[RowStep, ...] = ()
    kept: np.ndarray | None = None
    """The rising indices of the columns that have a weight, unless all do."""
    fill: np.ndarray | None = None
    """What a gap becomes, in each kept column."""
    names: tuple[object, ...] | None = None
    allows_gaps: bool = False

    @classmethod
    def of(cls, options: Options, layout: Layout) -> BlockSteps:
        kept, allows_gaps = options.kept_columns(), options.missing != "error"
        return cls(layout.dtype, options.preprocess, kept, None, layout.names, allows_gaps)

    @property
    def changes_values(self) -> bool:
        return bool(self.row_steps) or self.fill is not None

    def __bool__(self) -> bool:
        return self.changes_values or self.kept is not None

    def __call__(self, block: Block) -> Block:
        backend, kept = backend_of(block.values), self.kept
        with backend.active(), np.errstate(all="ignore"):
            for number, step in enumerate(self.row_steps):
                # A row's sum and length take in the columns that are left out. A logarithm doesn't.
                if kept is not None and all(later == "log1p" for later in self.row_steps[number:]):
                    block, kept = _with_columns(block, kept), None
                block = block._replace(values=self._row_step(backend, step, block, kept))
            block = block if kept is None else _with_columns(block, kept)
            if self.fill is not None:
                block = block._replace(values=filled(block.values, self.fill, self.dtype))
        return block

    def then(self, f: Callable[[Block], T], block: Block) -> T:
        """`f` of the changed block. An error about a value names its place in the input."""
        try:
            return f(self(block))
        except NotFiniteError:
            require_finite(block, self.names, columns=self.kept, allow_nan=self.allows_gaps)
            raise

    def cost(self, source: Source) -> Work:
        layout, n_steps = source.layout, len(self.row_steps) + (self.fill is not None)
        row_bytes = max(
            layout.row_bytes, layout.n_columns * (layout.density or 1) * BYTES[self.dtype]
        )
        seconds = (1 + _SWEEPS * n_steps) * row_bytes / source.resources.backend.rates.bandwidth
        return Work(seconds, row_bytes=(1 + min(n_steps, 2)) * row_bytes)

    def _row_step(
        self, backend: Backend, step: RowStep, block: Block, kept: np.ndarray | None
    ) -> Array:
        values = _each_value(block.values, lambda data: backend.asarray(data, self.dtype))
        if callable(step):
            return _user_step(step, values, self.dtype)
        if step == "log1p":
            self._require_not_negative(block, kept)
            return _each_value(values, backend.xp.log1p)
        if step == "l2":
            return _normalised(backend, values)
        sums = _row_sums(backend, values)
        if not backend.xp.all(sums > 0):
            _require_positive_sums(backend, block, values, sums, step)
        return _over_rows(backend, values, sums / float(step.partition(":")[2]))

    def _require_not_negative(self, block: Block, kept: np.ndarray | None) -> None:
        """`kept` is None if the block has only the kept columns."""
        data = block.values.data if is_sparse(block.values) else block.values
        if not backend_of(data).xp.any(data < 0):
            return
        values = (block if kept is None else _with_columns(block, kept)).values
        negative = _each_value(values, lambda data: backend_of(data).asarray(data < 0, "float32"))
        on_host = negative.get() if hasattr(negative, "get") else negative
        rows, columns = (on_host if is_sparse(on_host) else to_numpy(on_host)).nonzero()
        if len(rows):
            column = columns[0] if self.kept is None else self.kept[columns[0]]
            raise InputError(
                Option("preprocess", "log1p"),
                f" needs values of at least 0, but {place_of(block, rows[0], column, self.names)} "
                "is negative. Pass the raw counts, or leave this step out.",
            )


def filled(values: Array, fill: np.ndarray, dtype: Float) -> Array:
    """`values` with each NaN replaced from `fill`, which is a row or a column."""
    backend = backend_of(values)
    gaps = backend.asarray(fill, dtype)
    if is_sparse(values):
        gaps = gaps[values.indices] if fill.ndim == 1 else _for_each_entry(values, gaps[:, 0])
    return _each_value(values, lambda data: _filled(backend, backend.asarray(data, dtype), gaps))


def _filled(backend: Backend, data: Array, fill: Array) -> Array:
    gaps = backend.xp.isnan(data)
    if not isinstance(data, np.ndarray):
        return backend.xp.where(gaps, fill, data)
    if gaps.any():
        # Faster than `where`, and keeps the order in memory.
        np.copyto(data := data.copy("K"), fill, where=gaps)
    return data


def _each_value(values: Array, f: Callable[[Array], Array]) -> Array:
    """`f` of the dense values, or of the stored ones."""
    return with_data(values, f(values.data)) if is_sparse(values) else f(values)


def _for_each_entry(matrix: Array, per_row: Array) -> Array:
    xp = backend_of(matrix).xp
    if isinstance(per_row, np.ndarray):
        return np.repeat(per_row, np.diff(matrix.indptr))
    return per_row[xp.searchsorted(matrix.indptr, xp.arange(matrix.nnz), side="right") - 1]


def _with_columns(block: Block, columns: np.ndarray) -> Block:
    values, backend = block.values, backend_of(block.values)
    indices = backend.asarray(columns)
    kept = values[:, indices] if is_sparse(values) else backend.xp.take(values, indices, axis=1)
    return block._replace(values=kept)


def _row_sums(backend: Backend, values: Array, squared: bool = False) -> Array:
    """Of the finite values or their squares. A gap stays a gap, and counts for nothing."""
    xp = backend.xp

    def sums_of(values: Array) -> Array:
        if not is_sparse(values):
            return xp.vecdot(values, values) if squared else xp.sum(values, axis=1)
        terms = with_data(values, values.data**2) if squared else values
        return terms @ xp.ones(values.shape[1], dtype=values.dtype)

    sums = sums_of(values)
    if xp.all(xp.isfinite(sums)):
        return sums
    return sums_of(_each_value(values, lambda data: xp.where(xp.isfinite(data), data, 0.0)))


def _over_rows(backend: Backend, values: Array, divisors: Array) -> Array:
    """Each row over its divisor. A divisor of 0 leaves its row as it is."""
    divisors = backend.xp.where(divisors == 0, 1.0, divisors)
    divisors = _for_each_entry(values, divisors) if is_sparse(values) else divisors[:, None]
    return _each_value(values, lambda data: data / divisors)


def _normalised(backend: Backend, values: Array) -> Array:
    xp, squares = backend.xp, _row_sums(backend, values, squared=True)
    if not xp.all((squares > _SMALLEST_SQUARES) & xp.isfinite(squares)):
        # Squares overflow and underflow long before the values do.
        values = _over_rows(backend, values, _row_sums(backend, _each_value(values, xp.abs)))
        squares = _row_sums(backend, values, squared=True)
    return _over_rows(backend, values, xp.sqrt(squares))


def _require_positive_sums(
    backend: Backend, block: Block, values: Array, sums: Array, step: str
) -> None:
    sizes = _row_sums(backend, _each_value(values, backend.xp.abs))
    if len(rows := np.flatnonzero(to_numpy((sums <= 0) & (sizes > 0)))):
        raise InputError(
            Option("preprocess", step),
            f" divides each row by its sum, but that of {place_of(block, rows[0])} is not above 0. "
            "Pass the raw counts, or use 'l2'.",
        )


def _user_step(step: Callable[[Array], Array], values: Array, dtype: Float) -> Array:
    # A copy, since the function may write to its argument, which could be the caller's data.
    backend = backend_of(values)
    result = step(values.copy() if is_sparse(values) else values * 1)
    shape = getattr(result, "shape", None)
    if shape != values.shape or is_sparse(result) != is_sparse(values):
        kind = "sparse" if is_sparse(values) else "dense"
        raise InputError(
            "The function given as ",
            Option("preprocess"),
            f" must return a {kind} block of the same shape, {tuple(values.shape)}, but returned "
            f"{type(result).__name__} of shape {shape}.",
        )
    if is_sparse(result):
        result = result.tocsr()
        result.sum_duplicates()
    return _each_value(result, lambda data: backend.asarray(data, dtype))
