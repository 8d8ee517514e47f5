"""A whole fit: follow the plan until the contract holds, and make the model."""

import math
import time
from functools import partial

import numpy as np

from xpca._accuracy import Goal, default_tol, negligible_variance
from xpca._fit import count as _count
from xpca._fit.assembly import FitTrace, model_of
from xpca._fit.planner import BLOCKS, Planner, Route, needs_length, require_solver_counts
from xpca._fit.routes import Solution, solve_moments, solve_side
from xpca._model.model import Model
from xpca._operators.gram import Gram
from xpca._operators.moments import Form, Moments
from xpca._operators.preprocessing import Standardising, take_moments, too_few_rows
from xpca._operators.sides import Covariance, DataOperator
from xpca._options import Options
from xpca._solvers.iteration import Abandoned
from xpca._sources import Source
from xpca._sources.counting import CountingSource
from xpca._types import EPSILON, Array, Float

# The variance that the components leave is a difference. Under this many ε it has no digits.
_LEAST_TAIL = 64


def fit(source: Source, options: Options) -> Model:
    """Doesn't warn: see the report's `converged` and `shortfall`."""
    if options.missing == "impute":
        from xpca._fit.impute import fit_with_gaps

        return fit_with_gaps(source, options, fit_complete)
    return fit_complete(source, options)


def fit_complete(source: Source, options: Options) -> Model:
    check_shape(source.layout.n_rows, source.layout.n_columns, options)
    require_solver_counts(options)
    with source.resources.backend.active():
        return _Fit(source, options).run()


def check_shape(n_rows: int | None, n_columns: int, options: Options) -> None:
    if n_rows == 1:
        raise ValueError(too_few_rows(1))
    count, most = options.n_components, min(n_rows or n_columns, n_columns)
    if isinstance(count, int) and count > most:
        rows = "" if n_rows is None else f"n_samples={n_rows} rows and "
        raise ValueError(
            f"n_components={count} is too many: data of {rows}n_features={n_columns} columns has "
            f"at most {most} components. Ask for fewer."
        )


def goal_for(options: Options, standardising: Standardising, dtype: Float) -> Goal:
    n_rows, n_columns = standardising.columns.n_rows, len(standardising.variances)
    check_shape(n_rows, n_columns, options)
    wanted, most = options.n_components, min(n_rows, n_columns)
    goal = Goal(most, most, options.tol or default_tol(dtype), dtype, seed=options.seed)
    goal = goal._replace(max_iter=options.max_iter or goal.max_iter)
    if isinstance(wanted, str):
        return goal._replace(n_wanted=partial(_count_by_rule, wanted, standardising, dtype))
    if isinstance(wanted, float):
        return goal._replace(n_wanted=wanted, most=max(1, standardising.max_rank))
    return goal._replace(n_wanted=wanted or most)


def _count_by_rule(
    name: str, standardising: Standardising, dtype: Float, spectrum: np.ndarray
) -> int:
    n_rows, n_columns = standardising.columns.counted, len(standardising.variances)
    spectrum = spectrum[: min(n_rows, n_columns)].copy()
    spectrum[standardising.max_rank :] = 0
    spectrum[spectrum <= negligible_variance(spectrum[0], dtype)] = 0
    rule = _count.minka if name == "mle" else _count.gavish_donoho
    return rule(spectrum, n_rows, n_columns)


class _Fit:
    def __init__(self, source: Source, options: Options) -> None:
        self.started = time.perf_counter()
        self.source = CountingSource(source)
        self.options = options
        self.moments: Moments | None = None
        self.history: list[float] = []

    def run(self) -> Model:
        source, options, layout = self.source, self.options, self.source.layout
        if needs_length(source, options):
            self.moments = take_moments(source, "columns", layout.dtype, options.scale)
        planner = Planner(source, options, self.moments.n_rows if self.moments else layout.n_rows)
        route: Route | None = planner.first()
        start, solution = None, None
        while route is not None:
            ran = route
            moments = self._moments_for(ran)
            standardising = Standardising.of(moments, options.scale)
            goal = goal_for(options, standardising, layout.dtype)
            if not standardising.max_rank:
                break
            side = self._side(planner.transposed if ran.gram else None, standardising)
            try:
                solution = self._solve(ran, side, moments, goal, start)
            except Abandoned:
                route = planner.instead_of(ran)
                continue
            route = self._next(planner, ran, solution, goal, standardising.max_rank)
            start = solution.pairs.vectors if ran.solver in BLOCKS else None
        axes = None
        if solution is not None:
            axes, values = solution.pairs.vectors, solution.verdict.values
            if isinstance(side, Gram):
                axes = side.axes(axes, values, len(values), ran.precision, goal.seed)
        passes = math.ceil(sum(source.shares))
        trail = FitTrace(ran.solver, ran.reason, source.device, passes, self.history, self.started)
        state = moments if planner.keeps_state(ran) else None
        return model_of(solution, axes, standardising, goal, options, layout, state, trail)

    def _moments_for(self, route: Route) -> Moments:
        form: Form = "factor" if route.solver == "svd" else "scatter"
        if not route.one_pass:
            form = "columns"
        known = self.moments
        # Scales from float32 sums would cap the accuracy of float64 products.
        rough = known is not None and float(known.rounding) >= EPSILON["float32"]
        if known is None or form != "columns" or (rough and route.precision == "float64"):
            self.moments = known = None  # Frees the last d × d matrix before the next is made.
            known = take_moments(self.source, form, route.precision, self.options.scale)
        self.moments = known
        return known

    def _side(self, transposed: Source | None, standardising: Standardising) -> DataOperator:
        if transposed is None:
            return Covariance(self.source, standardising)
        return Gram(transposed, standardising, self.source.weights)

    def _solve(
        self, route: Route, side: DataOperator, moments: Moments, goal: Goal, start: Array | None
    ) -> Solution:
        if not route.one_pass:
            left = goal._replace(max_iter=max(1, goal.max_iter - len(self.history)))
            solution = solve_side(side, route, left, start)
        else:
            solution = solve_moments(moments, side.standardising, goal)
        earlier = self.history if start is not None and route.solver in BLOCKS else []
        self.history = [*earlier, *solution.pairs.history]
        return solution

    def _next(
        self, planner: Planner, route: Route, solution: Solution, goal: Goal, max_rank: int
    ) -> Route | None:
        values, converged = solution.verdict.values, solution.verdict.converged
        iterated = route.solver in BLOCKS or route.rough is not None
        if iterated and len(self.history) >= goal.max_iter:
            return None if converged else planner.instead_of(route)
        tail_lost = len(values) < max_rank and 1 - values.sum() < _LEAST_TAIL * EPSILON["float32"]
        if not converged or (tail_lost and route.precision != "float64"):
            return planner.stronger(route)
        return None
