"""Run one route: build its operator, solve it, and judge the result."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from xpca._accuracy import Goal, Pairs, Verdict, allowed_residual, judge
from xpca._fit.planner import BLOCKS, Route
from xpca._operators import cost as _cost
from xpca._operators.base import Operator
from xpca._operators.gram import Gram
from xpca._operators.held import Factor, Matrix
from xpca._operators.moments import Moments
from xpca._operators.orthonormal import random_columns
from xpca._operators.preprocessing import Standardising, take_moments
from xpca._operators.sides import DataOperator, held_covariance
from xpca._solvers.eigh import eigh
from xpca._solvers.gradient import gradient
from xpca._solvers.iteration import Abandoned, iterate
from xpca._solvers.krylov import krylov
from xpca._solvers.svd import svd
from xpca._types import EPSILON, Array, Precision

METHODS = {"krylov": krylov, "gradient": gradient}

# One row in so many. A sample errs mostly along small axes, which the first whole pass removes.
_SPARSEST_SAMPLE = 16
_DENSEST_SAMPLE = 4
# A sample's axes are only good to about a tenth, which a few steps reach.
_SAMPLE_STEPS = 4
_SAMPLE_TOL = 0.05
_SAMPLE_ROWS_PER_COLUMN = 32
# A sample may lack an axis altogether. This much noise shows it in the first residuals.
_SAMPLE_NOISE = 0.03
# Outside this range of variances, float32 products could overflow or underflow.
_ROUGH_RANGE = 1e24
# An axis lifted from the Gram matrix leaves the span of the rows by up to this many ε.
_LIFT_ROUNDING = 6


class Solution(NamedTuple):
    """In the operator's unit: shares of the total variance."""

    pairs: Pairs
    verdict: Verdict


def judged(operator: Operator, pairs: Pairs, goal: Goal, max_rank: int) -> Solution:
    errors = operator.errors(pairs.values, pairs.vectors[:, : len(pairs.values)])
    return Solution(pairs, judge(pairs, errors, goal, max_rank))


def solve_held(operator: Matrix | Factor, goal: Goal, max_rank: int) -> Solution:
    pairs = svd(operator, goal) if isinstance(operator, Factor) else eigh(operator, goal)
    return judged(operator, pairs, goal, max_rank)


def solve_moments(moments: Moments, standardising: Standardising, goal: Goal) -> Solution:
    return solve_held(held_covariance(moments, standardising), goal, standardising.max_rank)


def solve_side(side: DataOperator, route: Route, goal: Goal, start: Array | None) -> Solution:
    """Any route but the one pass over the covariance. Raises Abandoned past its patience."""
    max_rank = side.standardising.max_rank
    if isinstance(side, Gram) and route.solver not in METHODS and route.rough is None:
        solution = solve_held(side.held(route.precision, route.solver == "svd"), goal, max_rank)
        return _with_null_axes(solution, route, goal, max_rank)
    method = route.solver if route.solver in METHODS else "krylov"
    if start is None and route.solver in METHODS:
        start = _sample_start(side, route, goal)
    if route.rough is not None and _suits_float32(side.standardising):
        # A rough stage that fails costs only time.
        with suppress(Abandoned, np.linalg.LinAlgError), np.errstate(all="ignore"):
            start = _rough_start(side, route, route.rough, goal, start)
    operator = side.streamed(route.precision, BLOCKS[method])
    pairs = iterate(METHODS[method], operator, goal, start, route.time_limit)
    solution = judged(operator, pairs, goal, max_rank)
    return _with_lifted_residuals(solution) if isinstance(side, Gram) else solution


def _with_lifted_residuals(solution: Solution) -> Solution:
    """Lifting stretches a Gram residual by up to √(λ₁/λ), until the larger pairs are found."""
    values, residuals, converged = solution.verdict
    if converged:
        return solution
    largest = 1 - values[1:].sum()
    stretch = np.sqrt(np.maximum(largest / np.where(values > 0, values, largest), 1))
    return solution._replace(verdict=Verdict(values, residuals * stretch, False))


def _with_null_axes(solution: Solution, route: Route, goal: Goal, max_rank: int) -> Solution:
    """Axes past a Gram matrix's full rank are made orthogonal to the data's own rows, so they
    carry the error of lifting, and none of the matrix's."""
    values, residuals, _ = solution.verdict
    if len(values) <= max_rank or not values[max_rank - 1]:
        return solution
    error = _LIFT_ROUNDING * EPSILON[route.precision] + EPSILON[goal.dtype]
    residuals = residuals.copy()
    residuals[max_rank:] = goal.tol * error / allowed_residual(0, 1, goal.tol, goal.dtype)
    return solution._replace(verdict=Verdict(values, residuals, bool(residuals.max() <= goal.tol)))


def _sample_start(side: DataOperator, route: Route, goal: Goal) -> Array | None:
    """Axes of rows from all over the data, where they save more than they cost."""
    if not isinstance(goal.n_wanted, int):
        return None
    size = side.source.layout.n_columns
    width, blocks = _cost.block_width(goal.n_wanted, size), BLOCKS[route.solver]
    whole_pass = side.streamed(route.precision, blocks).seconds(width)
    algebra = _SAMPLE_STEPS * _cost.step_seconds(side.backend, size, width)
    step = min(_SPARSEST_SAMPLE, side.terms // (_SAMPLE_ROWS_PER_COLUMN * width))
    worthwhile = step >= _DENSEST_SAMPLE and algebra < whole_pass and width < size
    sample = side.sampled(step) if worthwhile else None
    if sample is None:
        return None
    operator = sample.streamed(route.precision, blocks)
    loose = goal._replace(tol=_SAMPLE_TOL, max_iter=_SAMPLE_STEPS)
    axes = iterate(METHODS[route.solver], operator, loose).vectors
    rng = np.random.default_rng([goal.seed, 1])
    return axes + _SAMPLE_NOISE * random_columns(side.backend, rng, *axes.shape)


def _rough_start(
    side: DataOperator, route: Route, rough: Precision, goal: Goal, start: Array | None
) -> Array:
    loose = goal._replace(tol=max(goal.tol, EPSILON[rough]), dtype="float32")
    if route.solver in METHODS:
        operator = side.streamed(rough, BLOCKS[route.solver])
        brief = loose._replace(max_iter=4 * _cost.LIKELY_STEPS)
        return iterate(METHODS[route.solver], operator, brief, start, route.time_limit).vectors
    if isinstance(side, Gram):
        matrix = side.held(rough, factored=False)
    else:
        moments = take_moments(side.source, "scatter", rough, scale=False)
        matrix = held_covariance(moments, side.standardising)
    return solve_held(matrix, goal._replace(dtype="float32"), matrix.size).pairs.vectors


def _suits_float32(standardising: Standardising) -> bool:
    variances = standardising.variances
    least = variances.max() if standardising.scale is None else variances[variances > 0].min()
    return bool(least > 1 / _ROUGH_RANGE and variances.max() < _ROUGH_RANGE)
