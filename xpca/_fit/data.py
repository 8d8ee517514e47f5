"""The fit of data that can be read again: its covariance or its Gram matrix, held or streamed."""

import math
import time
from dataclasses import replace
from functools import partial

import numpy as np

from xpca._accuracy import Errors, Pairs, Verdict, allowed_variance_error, judge
from xpca._backend import to_numpy
from xpca._fit import cost
from xpca._fit.assembly import FitTrace, model_of, within_the_total
from xpca._fit.driver import Problem, Solution, solve
from xpca._fit.planner import Planner, needs_length
from xpca._fit.route import Route, data_goal
from xpca._fit.warm_start import sample_axes
from xpca._model.model import Model
from xpca._operators.base import Operator
from xpca._operators.covariance import Covariance, held_covariance, refined_moments
from xpca._operators.data import DataOperator, Streamed
from xpca._operators.gaps import observe
from xpca._operators.gram import Gram
from xpca._operators.held import BACKWARD_ERROR, Matrix
from xpca._operators.moments import Form, Moments, RangeError, precision_of, take_moments
from xpca._operators.prepared import prepared
from xpca._operators.preprocessing import Preprocessing
from xpca._operators.steps import BlockSteps
from xpca._operators.sums import Arithmetic
from xpca._options import Options
from xpca._solvers import SVD
from xpca._solvers.search import Monitor
from xpca._sources import Source
from xpca._sources.counting import CountingSource
from xpca._types import EPSILON, Array, Float

# The variance that the components leave is a difference. Under this many ε it has no digits.
_LEAST_TAIL = 64


def fit_data(source: Source, options: Options) -> Model:
    started, counted = time.perf_counter(), CountingSource(source)
    steps = BlockSteps.of(options, source.layout)
    with source.resources.backend.active():
        if options.missing == "mean":
            observed = observe(prepared(counted, steps), steps.kept)
            steps = replace(steps, fill=observed.mean) if observed.n_gaps else steps
        problem = _DataProblem(prepared(counted, steps), options)
        route, solution = solve(problem)
        passes = math.ceil(sum(counted.shares))
        trace = FitTrace(route, problem.precision, source.device, passes, started)
        moments = problem.stored_moments(route, solution)
        return model_of(solution, problem.preprocessing, source.layout, options, moments, trace)


class _DataProblem(Problem):
    moments: Moments
    preprocessing: Preprocessing
    _precise: Streamed

    def __init__(self, source: Source, options: Options) -> None:
        self._source, self._options = source, options
        self._moments_dtype: Float | None = None
        self.precision = ""
        """The type of the products that formed or applied the matrix."""
        n_rows = source.layout.n_rows
        if needs_length(source, options):
            try:
                self._take_moments("columns", Arithmetic(source.layout.dtype))
            except RangeError:
                self._take_moments("columns", Arithmetic("float64"))
            n_rows = self.moments.n_rows
        self._planner = Planner(source, options, n_rows)

    def first_route(self) -> Route:
        route = self._planner.first()
        if self._moments_dtype == "float64" and route.arithmetic.dtype == "float32":
            # The pass that counted the rows found them beyond float32's range.
            return self._planner.in_float64(route, route.reason)
        return route

    def operator(self, route: Route, previous: Solution | None) -> Operator | None:
        arithmetic, solver = route.arithmetic, route.solver
        forms_covariance = not (solver.is_iterative or route.gram or route.refinements)
        if forms_covariance:
            self._take_moments(solver.form, arithmetic)
        elif self._moments_dtype not in (arithmetic.dtype, "float64"):
            # Moments from float32 sums would cap the accuracy of float64 products.
            self._take_moments("columns", arithmetic)
        if not self.max_rank:
            return None
        data, seed = self._data(route), self._options.seed
        if route.refinements:
            assert previous is not None
            assert isinstance(previous.operator, Matrix)
            self._precise = Streamed(data, arithmetic.dtype, 1, seed)
            return previous.operator.refined(self._precise, previous.pairs.vectors)

        self.precision = precision_of(arithmetic, self._source)
        if solver.is_iterative:
            return Streamed(data, arithmetic.dtype, solver.blocks, seed)
        if isinstance(data, Gram):
            return data.held(solver.form, arithmetic)
        return held_covariance(self.moments, self.preprocessing, arithmetic)

    def start(self, route: Route) -> Array | None:
        return sample_axes(self._data(route), route, self.goal)

    def monitor(self, route: Route) -> Monitor | None:
        if route.time_limit == math.inf:
            return None
        return cost.TimeLimit(route.time_limit, partial(self._planner.step_seconds, route))

    def checked(self, route: Route, operator: Operator, pairs: Pairs) -> Solution:
        if not isinstance(data := self._data(route), Gram):
            return super().checked(route, operator, pairs)
        solution = super().checked(route, operator, self._without_null_errors(pairs))
        # Lifting is a pass, so it waits for a solution that won't be improved.
        return solution if self.next_route(solution) else self._lifted(data, solution)

    def next_route(self, solution: Solution) -> Route | None:
        route = solution.route
        values, _, converged = within_the_total(solution.verdict, self.goal.tol, self.goal.dtype)
        if route.solver.is_iterative and len(solution.pairs.history) >= self.goal.max_iter:
            return None if converged else self._planner.direct_instead(route)
        if not converged:
            return self._planner.more_precise(solution, self._has_gap(solution))
        has_tiny_tail = 1 - values.sum() < _LEAST_TAIL * EPSILON["float32"]
        if has_tiny_tail and self._moments_dtype == "float32" and len(values) < self.max_rank:
            why = "the variance that the components leave lies below what float32 resolves"
            return self._planner.in_float64(route, why)
        return None

    def fallback(self, route: Route, error: cost.TooSlow | RangeError) -> Route:
        if isinstance(error, cost.TooSlow):
            return self._planner.direct_instead(route) or route._replace(time_limit=math.inf)
        if route.arithmetic.dtype == "float64" and not route.arithmetic.low:
            raise error
        return self._planner.in_float64(route, "the data's unit is beyond float32's range")

    def stored_moments(self, route: Route, solution: Solution | None) -> Moments | None:
        """The covariance, if the fit formed one that more rows can be added to."""
        if route.gram or route.solver.is_iterative:
            return None
        if not route.refinements:
            return self.moments
        # Away from the leading axes, a refined matrix is still only as good as float32.
        if self._source.layout.dtype == "float64" or solution is None:
            return None
        matrix = solution.operator
        assert isinstance(matrix, Matrix)
        sketch = self._precise.sketch_of(matrix)
        moments = refined_moments(self.moments, self.preprocessing, matrix, sketch)
        return moments._replace(precision=self.precision)

    def _take_moments(self, form: Form, arithmetic: Arithmetic) -> None:
        vars(self).pop("moments", None)  # Frees the last d × d matrix before the next is made.
        self.moments = take_moments(self._source, form, arithmetic, self._options.rescales_columns)
        self._moments_dtype = arithmetic.dtype
        self.preprocessing = Preprocessing.of(self.moments, self._options)
        self.goal = data_goal(self._options, self._source.layout.dtype, self.preprocessing)
        self.max_rank = self.preprocessing.max_rank

    def _data(self, route: Route) -> DataOperator:
        if route.gram and (transposed := self._planner.transposed):
            return Gram(transposed, self.preprocessing, self._source.weights)
        return Covariance(self._source, self.preprocessing)

    def _has_gap(self, solution: Solution) -> bool:
        """Whether the pairs past the spare ones are too small to be among the true leading."""
        pairs, operator, goal = solution.pairs, solution.operator, self.goal
        if not isinstance(operator, Matrix) or callable(goal.n_wanted):
            return False
        last = pairs.vectors[:, -1:]
        below = float(to_numpy(last.mT @ operator.multiply(last))[0, 0])
        allowed = allowed_variance_error(pairs.values[-1], pairs.values[0], goal.tol, goal.dtype)
        return bool(below + pairs.rounding_errors.value[-1] <= pairs.values[-1] + allowed)

    def _without_null_errors(self, pairs: Pairs) -> Pairs:
        """Axes past a full rank are made orthogonal to all rows, so the matrix can't move them."""
        values, rank = pairs.values, self.max_rank
        if len(values) <= rank or not judge(pairs, self.goal, rank).values[rank - 1]:
            return pairs
        kept = np.arange(len(values)) < rank
        solver, rounding = (
            Errors(e.residual * kept, e.value) for e in (pairs.solver_errors, pairs.rounding_errors)
        )
        return pairs._replace(values=values * kept, solver_errors=solver, rounding_errors=rounding)

    def _lifted(self, gram: Gram, solution: Solution) -> Solution:
        """The solution in terms of the covariance, from that of the Gram matrix."""
        route, pairs = solution.route, solution.pairs
        values, residuals, converged = solution.verdict
        axes, errors = gram.axes(pairs.vectors, values, route.arithmetic.dtype, self.goal.seed)
        if route.arithmetic.dtype == "float64":
            # Probes are too coarse for the last few ε. A product is backward stable, as QR is.
            # The SVD's own bound includes that, except for the axes past a full rank.
            is_past_rank = np.arange(len(values)) >= self.max_rank
            is_past_rank &= np.count_nonzero(values) == self.max_rank
            others = 0.0 if route.solver is SVD else errors
            errors = np.where(is_past_rank, BACKWARD_ERROR * values[0], others)
        rounding = pairs.rounding_errors.plus(Errors(errors, np.zeros(len(errors))))
        verdict = judge(pairs._replace(rounding_errors=rounding), self.goal, self.max_rank)
        if route.solver.is_iterative and not converged:
            # Lifting stretches a residual by up to √(λ₁/λ), until the larger pairs are found.
            largest = 1 - values[1:].sum()
            stretch = np.sqrt(np.maximum(largest / np.where(values > 0, values, largest), 1))
            verdict = Verdict(values, np.maximum(residuals, verdict.residuals) * stretch, False)
        return solution._replace(verdict=verdict, axes=axes)
