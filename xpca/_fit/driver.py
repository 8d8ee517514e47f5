"""The loop of every fit: take a route, solve, check, and go on until the contract holds."""

from abc import ABC, abstractmethod
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from xpca._accuracy import MAX_ITER, Goal, Pairs, Verdict, default_tol, judge
from xpca._fit import cost
from xpca._fit.route import Route
from xpca._operators.base import Operator
from xpca._operators.held import Matrix
from xpca._operators.moments import RangeError
from xpca._solvers import EIGH, KRYLOV
from xpca._solvers.search import Monitor
from xpca._types import Array

# Iterating on a held matrix is cheap, so it goes well past what is asked.
_TIGHTER = 0.1
# Up to this size, weighing the alternatives takes longer than they could save.
_ALWAYS_DIRECT = 32


class Solution(NamedTuple):
    """Values are in the operator's unit."""

    route: Route
    operator: Operator
    pairs: Pairs
    verdict: Verdict
    axes: Array
    """The result's vectors, as columns. Spare ones may follow."""


class Problem(ABC):
    """What a fit decomposes, and the routes that are open to it."""

    goal: Goal
    max_rank: int
    """Both are known once the first operator has been made."""

    @abstractmethod
    def first_route(self) -> Route: ...

    @abstractmethod
    def operator(self, route: Route, previous: Solution | None) -> Operator | None:
        """The matrix for `route` to decompose. None if it is zero."""

    def start(self, route: Route) -> Array | None:
        """Approximate axes for the first iterative route."""
        return None

    def monitor(self, route: Route) -> Monitor | None:
        return None

    def checked(self, route: Route, operator: Operator, pairs: Pairs) -> Solution:
        verdict = judge(pairs, self.goal, self.max_rank)
        return Solution(route, operator, pairs, verdict, pairs.vectors)

    def next_route(self, solution: Solution) -> Route | None:
        """A route that would improve `solution`, if it needs that and one is open."""
        return None

    def fallback(self, route: Route, error: cost.TooSlow | RangeError) -> Route:
        """The route to take if `route` had to be given up."""
        raise error


def solve(problem: Problem) -> tuple[Route, Solution | None]:
    """The last route and its solution, which is None if the data doesn't vary."""
    route, solution = problem.first_route(), None
    while True:
        try:
            operator = problem.operator(route, solution)
            if operator is None:
                return route, None
            pairs = _pairs(problem, route, operator, solution)
        except (cost.TooSlow, RangeError) as error:
            route = problem.fallback(route, error)
            continue
        solution = problem.checked(route, operator, pairs)
        if (next_route := problem.next_route(solution)) is None:
            return route, solution
        route = next_route


def _pairs(problem: Problem, route: Route, operator: Operator, previous: Solution | None) -> Pairs:
    solver, goal = route.solver, problem.goal
    if solver is EIGH:
        assert isinstance(operator, Matrix)
        start = previous.pairs.vectors if previous and route.refinements else None
        return _cheapest_eigh(operator, goal, start, route.arithmetic.low)
    if not solver.is_iterative:
        return solver.solve(operator, goal)
    # A more precise route goes on from the result at hand.
    start, history = (previous.pairs.vectors, previous.pairs.history) if previous else (None, ())
    goal = goal._replace(max_iter=max(1, goal.max_iter - len(history)))
    start = problem.start(route) if start is None else start
    pairs = solver.solve(operator, goal, start, problem.monitor(route))
    return pairs._replace(history=history + pairs.history)


def _cheapest_eigh(matrix: Matrix, goal: Goal, start: Array | None, is_16_bit: bool) -> Pairs:
    """A few Krylov steps or float32 may do, and cost far less than LAPACK in float64."""
    backend, size = matrix.backend, matrix.size
    if size <= _ALWAYS_DIRECT:
        return EIGH.solve(matrix, goal)
    is_first_estimate = matrix.is_low_precision and start is None
    if is_first_estimate:
        goal = goal._replace(tol=max(goal.tol, default_tol("float32")), dtype="float32")
    count = goal.n_wanted if isinstance(goal.n_wanted, int) else size
    count = count if start is None else min(count, start.shape[1])
    dtype = cost.eigh_dtype(size, is_first_estimate)
    seconds = cost.eigh_seconds(backend, size, count, dtype)
    compiled = cost.repays_compiling(size, is_16_bit)

    pairs = None
    if cost.held_krylov_seconds(backend, size, count, start is not None) < seconds:
        tighter = goal._replace(tol=_TIGHTER * goal.tol, max_iter=MAX_ITER)
        limit = cost.TimeLimit(seconds, partial(cost.held_step_seconds, backend, size))
        with suppress(cost.TooSlow):
            pairs = KRYLOV.solve(matrix, tighter, start, limit)
    with backend.serial_work(seconds):
        if pairs is None and dtype == "float32":
            pairs = EIGH.solve(matrix, goal, dtype, compiled)
        if pairs is None or _needs_float64(pairs, goal, is_first_estimate):
            pairs = EIGH.solve(matrix, goal, "float64", compiled)
    return pairs._replace(history=pairs.history[-1:])


def _needs_float64(pairs: Pairs, goal: Goal, can_be_refined: bool) -> bool:
    room = goal.room(pairs.values, pairs.rounding_errors)
    if can_be_refined and (room < 0).any():
        return False  # The matrix itself falls short, so solving it better would not help.
    return bool((pairs.solver_errors.residual > room).any())
