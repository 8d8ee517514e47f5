"""The pass that finds each column's mean over its observed values."""

from functools import partial
from typing import NamedTuple

import numpy as np

from xpca._backend import backend_of, is_sparse, to_numpy
from xpca._backend.sparse import column_moments, with_data
from xpca._errors import InputError
from xpca._operators.preprocessing import NO_WEIGHTS
from xpca._operators.steps import filled
from xpca._operators.tiles import require_finite
from xpca._sources import Block, Source, Work
from xpca._types import BYTES, Array, Float

_NAMED_COLUMNS = 5
_SWEEPS = 12
_SAMPLE_ROWS = 16
# A share of a sparse column's weight that is only the rounding of a difference.
_NO_WEIGHT = 1e-14


class Observed(NamedTuple):
    n_gaps: int
    weight: np.ndarray
    """For each column, of its observed values."""
    mean: np.ndarray
    """Of the observed values, and exactly their value if they are all equal."""


def observe(source: Source, columns: np.ndarray | None = None) -> Observed:
    """One pass. `columns` are the source's columns in the input, if it has only some of those."""
    layout = source.layout
    row_bytes = layout.n_columns * (layout.density or 1) * BYTES[layout.dtype]
    seconds = _SWEEPS * row_bytes / source.resources.backend.rates.bandwidth
    work = Work(seconds, 16 * layout.n_columns, 3 * row_bytes, label="Finding gaps")
    observed = source.reduce(partial(_observe_block, layout.dtype), _merge, work)
    if not observed.n_gaps and not observed.weight.any():
        raise InputError(NO_WEIGHTS)
    if len(empty := np.flatnonzero(observed.weight == 0)):
        names = layout.names or (range(layout.n_columns) if columns is None else columns.tolist())
        named = [repr(names[column]) for column in empty[:_NAMED_COLUMNS]]
        others = f" and {len(empty) - len(named)} more" if len(empty) > len(named) else ""
        raise InputError(
            f"No value is observed in column {', '.join(named)}{others}, so there is nothing to "
            "fill the gaps from. Drop empty columns."
        )
    return observed


def _observe_block(dtype: Float, block: Block) -> Observed:
    values, (n_rows, n_columns) = block.values, block.values.shape
    backend, sparse = backend_of(values), is_sparse(values)
    weights = np.ones(n_rows) if block.weights is None else to_numpy(block.weights)
    if not (total := float(weights.sum())):
        return Observed(0, np.zeros(n_columns), np.zeros(n_columns))
    relative = None if block.weights is None else weights / weights.max()

    def mean_of(values: Array, shift: np.ndarray | None = None) -> np.ndarray:
        """Less `shift`."""
        if sparse:
            on_device = None if relative is None else backend.asarray(relative)
            origin, offset, _ = column_moments(values, on_device)
            return (to_numpy(origin) - (0 if shift is None else shift)) + to_numpy(offset)
        row, shares = (None if a is None else backend.asarray(a, dtype) for a in (shift, relative))
        sums = to_numpy(backend.short_sums(values, row, shares, dtype)[0])
        return sums / (n_rows if relative is None else relative.sum())

    with backend.active(), np.errstate(all="ignore"):
        xp = backend.xp
        gaps = xp.isnan(backend.asarray(values.data if sparse else values, dtype))
        if sparse:
            share = 1 - mean_of(with_data(values, backend.asarray(gaps, dtype)))
            share *= share > _NO_WEIGHT
        else:
            share = mean_of(~gaps)
        # Each round corrects the last, so that a constant column's mean comes out exact.
        mean, rounds = np.zeros(n_columns), 2
        if not sparse and relative is None and n_rows > 4 * _SAMPLE_ROWS:
            sample = _observe_block(dtype, block._replace(values=values[:_SAMPLE_ROWS, :]))
            mean, rounds = sample.mean, 1 if sample.weight.all() else 2
        for _ in range(rounds):
            shift = mean.astype(dtype)
            correction = mean_of(filled(values, shift, dtype), shift)
            mean = shift + correction / np.where(share > 0, share, np.inf)
        if not np.isfinite(mean).all():
            require_finite(block, allow_nan=True)
        wide = backend.float64_backend
        return Observed(int(wide.xp.count_nonzero(wide.asarray(gaps))), total * share, mean)


def _merge(left: Observed, right: Observed) -> Observed:
    weight = left.weight + right.weight
    share = right.weight / np.where(weight > 0, weight, 1)
    mean = left.mean + share * (right.mean - left.mean)
    return Observed(left.n_gaps + right.n_gaps, weight, mean)
