"""Rows that arrive in batches: merged exactly, and solved only when a result is read."""

from __future__ import annotations

import math
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import starmap, zip_longest
from pickle import PicklingError

import numpy as np

from xpca._backend import CPU, backend_of
from xpca._errors import InputError, Option
from xpca._fit.assembly import FitTrace, model_of
from xpca._fit.driver import Problem, Solution, solve
from xpca._fit.planner import low_precision_for_batch
from xpca._fit.route import Route, check_request, data_goal
from xpca._model.columns import Labels, require_same_columns
from xpca._model.model import Model
from xpca._operators.base import Operator
from xpca._operators.covariance import held_covariance
from xpca._operators.moments import Form, Moments, RangeError, merge, take_moments
from xpca._operators.prepared import prepared
from xpca._operators.preprocessing import Preprocessing
from xpca._operators.steps import BlockSteps
from xpca._operators.sums import Arithmetic, is_low_precision
from xpca._operators.tiles import require_finite
from xpca._operators.work import mapping_work, moments_work
from xpca._options import Options, RowStep
from xpca._output.identity import digest
from xpca._solvers import EIGH, SOLVERS, SVD
from xpca._sources import Block, Layout, Source, open_source
from xpca._sources.local import LocalSource
from xpca._sources.schedule import least_bytes
from xpca._types import Array, Float

_FLOAT64 = Arithmetic("float64")
_FEWEST_PENDING_ROWS = 256
# Enough rows for the rounding of a low-precision pass to average out.
_GATHERED_BYTES = 128 << 20
# Values between this and its inverse have squares that are far within float64's range.
_ORDINARY = 1e100
# Later batches change the axes, and with them the bounds.
_BATCH_MARGIN = 0.7


def require_incremental(options: Options, n_columns: int) -> None:
    check_request(None, n_columns, options)
    if options.missing != "error":
        raise InputError(
            Option("missing", options.missing),
            " reads the data more than once. Use fit on data that can be read again, not "
            "partial_fit, merge or a generator.",
        )


def column_layout(
    n_columns: int, dtype: Float, names: Labels, array_name: str | None, grid: str | None
) -> Layout:
    """What is kept of the layout of rows that are gone."""
    return Layout(None, n_columns, dtype, 0, names=names, array_name=array_name, grid=grid)


@dataclass(frozen=True, eq=False)
class Accumulated:
    """All batches so far: most as their merged moments, and the latest small ones as rows."""

    summed: Moments | None
    layout: Layout
    options: Options
    pending: tuple[np.ndarray, ...] = ()
    """Prepared rows of small batches. They wait, since each merge sweeps the whole covariance."""

    @classmethod
    def of_source(cls, source: Source, options: Options) -> Accumulated:
        layout = source.layout
        require_incremental(options, layout.n_columns)
        columns = column_layout(
            layout.n_columns, layout.dtype, layout.names, layout.array_name, layout.grid
        )
        rows = prepared(source, BlockSteps.of(options, layout))
        work = moments_work(rows, _form(options), _FLOAT64)
        needed, budget = least_bytes(work, rows.layout.n_columns), source.resources.budget
        remedy = "use fit on data that can be read again"
        budget.require(needed, "The d × d covariance of batches", remedy)
        if _is_small(source, options) and budget.allows(2 * needed) and (copy := _copied(rows)):
            return cls(None, columns, options, copy)
        gathers = layout.single_pass and layout.dtype == "float32" and _is_plain(source)
        if gathers and budget.allows(needed + 2 * _GATHERED_BYTES):
            return cls(_gathered_moments(rows, options), columns, options)
        return cls(_batch_moments(rows, options), columns, options)

    @classmethod
    def of_model(cls, model: Model) -> Accumulated:
        require_incremental(model.options, len(model.mean))
        if model.moments is None:
            raise InputError(
                "This model has no stored covariance, which partial_fit and merge need. Fit it "
                "with partial_fit, or on tall data with ",
                Option("solver", "eigh"),
                ". If it had one before it was saved, use save(path, covariance=True).",
            )
        columns = column_layout(
            len(model.mean), model.dtype, model.labels, model.array_name, model.grid
        )
        return cls(model.moments, columns, model.options)

    def merged(self, other: Accumulated, options: Options) -> Accumulated:
        mine, theirs = self.layout, other.layout
        require_same_columns(theirs, mine.n_columns, mine.names, mine.grid)
        for earlier in (self.options, other.options):
            _require_same_steps(earlier, options)
        layout = mine._replace(
            dtype=max(mine.dtype, theirs.dtype),
            names=mine.names or theirs.names,
            array_name=mine.array_name or theirs.array_name,
            grid=mine.grid or theirs.grid,
        )
        summed, pending = _sum(self.summed, other.summed), self.pending + other.pending
        both = Accumulated(summed, layout, options, pending)
        is_full = sum(map(len, pending)) >= _pending_rows(layout.n_columns)
        return Accumulated(both.moments, layout, options) if is_full else both

    @cached_property
    def moments(self) -> Moments:
        """Of all rows so far."""
        moments = self.summed
        if self.pending:
            rows = open_source(np.concatenate(self.pending))
            moments = _sum(moments, _batch_moments(rows, self.options))
        assert moments is not None
        return moments

    @cached_property
    def model(self) -> Model:
        started, backend = time.perf_counter(), backend_of(self.moments.shift)
        with backend.active():
            problem = _StoredProblem(self.moments, self.options, self.layout.dtype)
            route, solution = solve(problem)
            trace = FitTrace(route, self.moments.precision, backend.name, 1, started)
            model = model_of(
                solution, problem.preprocessing, self.layout, self.options, self.moments, trace
            )
        return replace(model, moments_wanted=True)


def _form(options: Options) -> Form:
    return "factor" if options.solver == "svd" else "scatter"


def _pending_rows(n_columns: int) -> int:
    return max(n_columns, _FEWEST_PENDING_ROWS)


def _is_plain(source: Source) -> bool:
    """Whether its blocks are dense NumPy arrays in this process, without weights."""
    is_local = isinstance(source, LocalSource) and source.resources.backend is CPU
    return is_local and source.weights is None and source.layout.density is None


def _is_small(source: Source, options: Options) -> bool:
    is_short = (source.layout.n_rows or math.inf) < _pending_rows(source.layout.n_columns) / 2
    return is_short and _is_plain(source) and options.solver != "svd"


def _gathered_moments(source: Source, options: Options) -> Moments | None:
    """Of rows that can be read only once, gathered into batches that can be read again."""
    total: Moments | None = None
    parts: list[Array] = []

    def add_parts() -> None:
        nonlocal total
        total = _sum(total, _batch_moments(open_source(parts.copy()), options))
        parts.clear()

    def checked(block: Block) -> Array:
        if not np.isfinite(block.values).all():
            require_finite(block, source.layout.names)
        return block.values

    def gather(block: Block, values: Array) -> None:
        parts.append(values)
        if sum(part.nbytes for part in parts) >= _GATHERED_BYTES:
            add_parts()

    source.map(checked, gather, mapping_work(source, 1, "float32"))
    if parts:
        add_parts()
    return total


def _copied(source: Source) -> tuple[np.ndarray, ...]:
    """The source's rows, unless they might be refused: that must not wait for a later batch."""
    parts: list[np.ndarray] = []
    dtype = source.layout.dtype
    work = mapping_work(source, 1, dtype)
    source.map(lambda block: np.array(block.values, dtype), lambda _, p: parts.append(p), work)
    sizes = np.concatenate([np.abs(part).max(axis=0) for part in parts], dtype=np.float64)
    is_ordinary = (sizes == 0) | ((sizes > 1 / _ORDINARY) & (sizes < _ORDINARY))
    return tuple(parts) if is_ordinary.all() else ()


def _batch_moments(source: Source, options: Options) -> Moments:
    """A batch won't be at hand later. So its products are float64, unless it passes the check on
    its own, with room to spare: the sum of such batches then passes too."""
    scaled, layout = options.rescales_columns, source.layout
    with source.resources.backend.active():
        if _form(options) == "scatter" and (low := low_precision_for_batch(source, options)):
            with suppress(RangeError):
                moments = take_moments(source, "scatter", low, scaled)
                if not is_low_precision(low, moments.rounding) or _passes(moments, options, layout):
                    return moments
        return take_moments(source, _form(options), _FLOAT64._replace(seed=options.seed), scaled)


def _passes(moments: Moments, options: Options, layout: Layout) -> bool:
    if moments.counted < 2:
        return False
    _, solution = solve(_StoredProblem(moments, replace(options, solver="eigh"), layout.dtype))
    limit = _BATCH_MARGIN * options.tolerance(layout.dtype)
    return solution is not None and bool(solution.verdict.residuals.max() <= limit)


def _sum(left: Moments | None, right: Moments | None) -> Moments | None:
    if left is None or right is None:
        return left or right
    backend = backend_of(right.shift)
    with backend.active():
        left = left.on(backend)
        both = merge(left, right)
        # Equal batches get the same dither, so their errors may add up instead of averaging out.
        dither = left.rounding.dither + right.rounding.dither
    return both._replace(rounding=both.rounding._replace(dither=dither))


def _require_same_steps(earlier: Options, options: Options) -> None:
    """Centring and scaling are done at the end. These steps are in the covariance for good."""
    kept = (each.kept_columns() for each in (earlier, options))
    same_columns = len({None if columns is None else columns.tobytes() for columns in kept}) == 1
    steps = zip_longest(earlier.preprocess, options.preprocess)
    if not (same_columns and all(starmap(_is_same_step, steps))):
        raise InputError(
            "These rows can't be added up, because they were prepared with different ",
            Option("preprocess" if same_columns else "feature_weight"),
            ". Use the same for all of them.",
        )


def _is_same_step(left: RowStep | None, right: RowStep | None) -> bool:
    """Cloning or pickling a model copies a callable object, which then equals only by value."""
    if left is right or isinstance(left, str):
        return left == right
    with suppress(PicklingError, AttributeError, TypeError, ValueError):
        return digest(left) == digest(right)
    return False


class _StoredProblem(Problem):
    """A covariance whose rows are gone, so that there is only one route."""

    def __init__(self, moments: Moments, options: Options, dtype: Float) -> None:
        self._moments, self._named = moments, SOLVERS.get(options.solver)
        self.preprocessing = Preprocessing.of(moments, options)
        self.goal = data_goal(options, dtype, self.preprocessing)
        self.max_rank = self.preprocessing.max_rank

    def first_route(self) -> Route:
        direct = SVD if self._moments.form == "factor" else EIGH
        solver = self._named if self._named and self._named.is_iterative else direct
        return Route(solver, Arithmetic("float64"), "batches were merged")

    def operator(self, route: Route, previous: Solution | None) -> Operator | None:
        return held_covariance(self._moments, self.preprocessing) if self.max_rank else None
