"""Rows that arrive in batches: merged exactly, and solved only when a result is read."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from xpca._backend import CPU, backend_of
from xpca._fit.assembly import FitTrace, model_of
from xpca._fit.driver import check_shape, goal_for
from xpca._fit.planner import STATE_COLUMNS, require_solver_counts
from xpca._fit.routes import METHODS, judged, solve_held
from xpca._model.columns import require_same_columns
from xpca._model.model import NUMBERED_COLUMNS, Model
from xpca._operators.cost import moments_work
from xpca._operators.moments import Form, Moments, merge
from xpca._operators.preprocessing import Standardising, take_moments
from xpca._operators.sides import held_covariance
from xpca._options import Options
from xpca._solvers.iteration import iterate
from xpca._sources import Layout, Source
from xpca._sources.schedule import least_bytes


def require_incremental(options: Options, n_columns: int) -> None:
    check_shape(None, n_columns, options)
    require_solver_counts(options)
    if options.missing == "impute":
        raise ValueError(
            "missing='impute' reads the data many times. Use fit, not partial_fit or merge."
        )


@dataclass(frozen=True, eq=False)
class Accumulated:
    moments: Moments
    layout: Layout
    options: Options

    def __reduce__(self) -> tuple[Any, ...]:
        return Accumulated, (self.moments.on(CPU), self.layout, self.options)

    @classmethod
    def of_source(cls, source: Source, options: Options) -> Accumulated:
        layout = source.layout
        require_incremental(options, layout.n_columns)
        form: Form = "factor" if options.solver == "svd" else "scatter"
        needed = least_bytes(moments_work(source, form, "float64"), layout.n_columns)
        source.resources.budget.require(needed, "partial_fit's d × d state", "use fit")
        # float64 products, because a batch can't be read again if float32 proves too coarse.
        with source.resources.backend.active():
            moments = take_moments(source, form, "float64", options.scale)
        return cls(
            moments, Layout(None, layout.n_columns, layout.dtype, 0, names=layout.names), options
        )

    @classmethod
    def of_model(cls, model: Model) -> Accumulated:
        require_incremental(model.options, len(model.mean))
        if model.moments is None:
            raise ValueError(
                "This model didn't keep the d × d state that partial_fit and merge need. Fit it "
                "with partial_fit, or on tall data with solver='eigh' or 'svd' (solver='auto' "
                f"keeps the state up to {STATE_COLUMNS} columns)."
            )
        names: tuple[Any, ...] | None = model.names
        if names is not None and NUMBERED_COLUMNS in model.extras:
            names = tuple(map(_Label, names))
        return cls(
            model.moments, Layout(None, len(model.mean), model.dtype, 0, names=names), model.options
        )

    def merged(self, other: Accumulated, options: Options) -> Accumulated:
        require_same_columns(other.layout, self.layout.n_columns, self.layout.names)
        backend = backend_of(other.moments.shift)
        with backend.active():
            moments = merge(self.moments.on(backend), other.moments)
        dtype = max(self.layout.dtype, other.layout.dtype)
        layout = self.layout._replace(dtype=dtype, names=self.layout.names or other.layout.names)
        return replace(self, moments=moments, layout=layout, options=options)

    @cached_property
    def model(self) -> Model:
        started, options, moments = time.perf_counter(), self.options, self.moments
        backend = backend_of(moments.shift)
        solver = "svd" if moments.form == "factor" else "eigh"
        solver = options.solver if options.solver in METHODS else solver
        with backend.active():
            standardising = Standardising.of(moments, options.scale)
            goal = goal_for(options, standardising, self.layout.dtype)
            solution, axes, history = None, None, []
            if rank := standardising.max_rank:
                operator = held_covariance(moments, standardising)
                if solver in METHODS:
                    solution = judged(
                        operator, iterate(METHODS[solver], operator, goal), goal, rank
                    )
                else:
                    solution = solve_held(operator, goal, rank)
                axes, history = solution.pairs.vectors, list(solution.pairs.history)
            trail = FitTrace(solver, "batches were merged", backend.name, 1, history, started)
            return model_of(
                solution, axes, standardising, goal, options, self.layout, moments, trail
            )


@dataclass(frozen=True)
class _Label:
    """Stands for a column label that wasn't text."""

    text: str

    def __str__(self) -> str:
        return self.text
