"""Rows that arrive in batches: merged exactly, and solved only when a result is read."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from xpca._backend import backend_of
from xpca._errors import InputError, Option
from xpca._fit.assembly import FitTrace, model_of
from xpca._fit.driver import Problem, Solution, solve
from xpca._fit.route import Route, check_request, data_goal
from xpca._model.columns import require_same_columns
from xpca._model.model import Model
from xpca._operators.base import Operator
from xpca._operators.covariance import held_covariance
from xpca._operators.moments import Form, Moments, merge, take_moments
from xpca._operators.prepared import prepared
from xpca._operators.preprocessing import Preprocessing
from xpca._operators.steps import BlockSteps
from xpca._operators.sums import Arithmetic
from xpca._operators.work import moments_work
from xpca._options import Options
from xpca._solvers import EIGH, SOLVERS, SVD
from xpca._sources import Layout, Source
from xpca._sources.schedule import least_bytes
from xpca._types import Float


def require_incremental(options: Options, n_columns: int) -> None:
    check_request(None, n_columns, options)
    if options.missing != "error":
        raise InputError(
            Option("missing", options.missing),
            " reads the data more than once. Use fit on data that can be read again, not "
            "partial_fit, merge or a generator.",
        )


@dataclass(frozen=True, eq=False)
class Accumulated:
    moments: Moments
    layout: Layout
    options: Options

    @classmethod
    def of_source(cls, source: Source, options: Options) -> Accumulated:
        layout = source.layout
        require_incremental(options, layout.n_columns)
        # A batch can't be read again if its products prove too coarse, so they are float64.
        arithmetic = Arithmetic("float64", seed=options.seed)
        form: Form = "factor" if options.solver == "svd" else "scatter"
        source = prepared(source, BlockSteps.of(options, layout))
        needed = least_bytes(moments_work(source, form, arithmetic), source.layout.n_columns)
        remedy = "use fit on data that can be read again"
        source.resources.budget.require(needed, "The d × d covariance of batches", remedy)
        with source.resources.backend.active():
            moments = take_moments(source, form, arithmetic, options.rescales_columns)
        columns = Layout(None, layout.n_columns, layout.dtype, 0, names=layout.names)
        return cls(moments, columns._replace(array_name=layout.array_name), options)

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
        columns = Layout(None, len(model.mean), model.dtype, 0, names=model.labels)
        return cls(model.moments, columns._replace(array_name=model.array_name), model.options)

    def merged(self, other: Accumulated, options: Options) -> Accumulated:
        mine, theirs = self.layout, other.layout
        require_same_columns(theirs, mine.n_columns, mine.names)
        for earlier in (self.options, other.options):
            _require_same_steps(earlier, options)
        backend = backend_of(other.moments.shift)
        with backend.active():
            moments = merge(self.moments.on(backend), other.moments)
        layout = mine._replace(
            dtype=max(mine.dtype, theirs.dtype),
            names=mine.names or theirs.names,
            array_name=mine.array_name or theirs.array_name,
        )
        return Accumulated(moments, layout, options)

    @cached_property
    def model(self) -> Model:
        started, backend = time.perf_counter(), backend_of(self.moments.shift)
        with backend.active():
            problem = _StoredProblem(self.moments, self.options, self.layout.dtype)
            route, solution = solve(problem)
            trace = FitTrace(route, "float64", backend.name, 1, started)
            model = model_of(
                solution, problem.preprocessing, self.layout, self.options, self.moments, trace
            )
        return replace(model, moments_wanted=True)


def _require_same_steps(earlier: Options, options: Options) -> None:
    """Centring and scaling are done at the end. These steps are in the covariance for good."""
    same_columns = np.array_equal(earlier.kept_columns(), options.kept_columns())  # type: ignore[arg-type]
    if earlier.preprocess != options.preprocess or not same_columns:
        raise InputError(
            "These rows can't be added up, because they were prepared with different ",
            Option("preprocess" if same_columns else "feature_weight"),
            ". Use the same for all of them.",
        )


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
