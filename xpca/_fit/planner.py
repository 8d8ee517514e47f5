"""Which route a fit of data takes first, and which next if its result misses the contract."""

import math
from collections.abc import Callable
from functools import cached_property

from xpca._accuracy import allowed_residual, allowed_variance_error
from xpca._backend.budget import COMPILER_BYTES
from xpca._errors import Message, Option
from xpca._fit import cost
from xpca._fit.driver import Solution
from xpca._fit.route import Route
from xpca._model.model import STORED_COLUMNS
from xpca._operators.rounding import DEVIATIONS
from xpca._operators.sums import Arithmetic
from xpca._operators.work import mapping_work, moments_work
from xpca._options import COUNT_RULES, Options
from xpca._solvers import EIGH, GRADIENT, KRYLOV, SOLVERS, SVD, Solver
from xpca._solvers.search import FIRST_COUNT, block_width
from xpca._sources import Resources, Source
from xpca._sources.schedule import affordable_workers, least_bytes
from xpca._types import BYTES, EPSILON, Float

# Under this many operations, probes cost more than float64 products do.
_TINY = 3e7
# The worst case of a sum this short is hardly above what probes would show.
_SHORT_SUM = 4096
# A pass this short can't repay a compiled kernel.
_SMALL_SECONDS = 5e-3
# float32 products reach residuals down to about this many ε.
_TIGHTEST_FLOAT32_TOL = 100
# 16-bit operands err by about this share of a column's spread.
_LOW_PRECISION_ERROR = 2.0**-12.5
# Probes bound an error less tightly than dither does.
_MEASURED_BOUND = 2.3
# After one refinement, the bound is about this many times the square of that error.
_REFINED_BOUND = 25
# A second pass costs the stored covariance some accuracy, so it is planned only for this gain.
_LEAST_REFINING_GAIN = 0.05
# Up to this width, float64 products cost a CPU no more than float32 ones and their probes.
_NARROW_COLUMNS = 32
# float32 products are at least this many times as accurate as those.
_FLOAT32_GAIN = 30
_MOST_REFINEMENTS = 2
# An input of unknown length is taken to be tall. Up to this width, being wrong costs little.
_WIDEST_GUESS = 4096
# A sparse transpose is a copy, which pays only where it shrinks the problem this much.
_SPARSE_WIDE = 4
# A fraction may need far fewer components than guessed. Trying is worth this share of the time.
_TRIAL_SHARE = 0.15
# Sides this close leave variances under a ten-millionth of the largest, on a 1/i spectrum.
_NEARLY_SQUARE = 0.02
_EULER = 0.5772


def needs_length(source: Source, options: Options) -> bool:
    """Whether the rows must be counted before a route can be chosen."""
    layout, solver = source.layout, SOLVERS.get(options.solver)
    if layout.n_rows is not None or solver is not None:
        return layout.n_rows is None and solver is not None and solver.is_iterative
    work = moments_work(source, "scatter", Arithmetic(layout.dtype))
    fits = source.resources.budget.allows(2 * least_bytes(work, layout.n_columns))
    return layout.n_columns > _WIDEST_GUESS or not fits


def likely_count(wanted: int | float | str | None, most: int) -> int:
    if isinstance(wanted, float):
        # Where variances fall like 1/i, their running sum is ln k + γ.
        return math.ceil(math.exp(wanted * (math.log(most) + _EULER) - _EULER))
    return min(most, wanted) if isinstance(wanted, int) else most


def low_precision_for_batch(source: Source, options: Options) -> Arithmetic | None:
    """The low-precision pass, if it is worth trying on a batch of rows that won't be refined."""
    n_rows, count = source.layout.n_rows, options.n_components
    if n_rows is None:
        return None
    planner = Planner(source, options, n_rows)
    route = planner.fastest_form(Route(EIGH, Arithmetic(source.layout.dtype, seed=options.seed)))
    # What a fraction or a rule comes to isn't known before the last batch.
    is_checkable = (
        isinstance(count, int) and 2 * count < n_rows and source.layout.dtype == "float32"
    )
    is_enough = planner.is_exact() or (is_checkable and not planner.likely_refinements(route))
    return route.arithmetic if route.arithmetic.low and is_enough else None


class Planner:
    def __init__(self, source: Source, options: Options, n_rows: int | None) -> None:
        self.source, self._options = source, options
        self._backend, self._layout = source.resources.backend, source.layout
        self._named = SOLVERS.get(options.solver)
        self._knows_length, self._n_columns = n_rows is not None, source.layout.n_columns
        self._n_rows = n_rows or 100 * self._n_columns
        self._count = likely_count(options.n_components, min(self._n_rows, self._n_columns))
        self._tol = options.tolerance(source.layout.dtype)
        operations = self._n_rows * self._n_columns * min(self._n_rows, self._n_columns)
        self._is_tiny = self._backend.is_host and self._knows_length and operations < _TINY

    @cached_property
    def transposed(self) -> Source | None:
        """The source of column blocks, if the data is wide and has one."""
        margin = 1 if self._layout.density is None else _SPARSE_WIDE
        return self.source.transposed() if self._n_columns > margin * self._n_rows else None

    def first(self) -> Route:
        """Raises BudgetError if no route fits."""
        by_rule, dtype = self._options.n_components in COUNT_RULES, self._first_dtype()
        remedy: str = "ask for fewer components"
        if self._named:
            asked = Message(Option("solver", self._named.name), " was asked for")
            route = self.fastest_form(self._route(self._named, dtype, asked))
            if not self._named.is_iterative:
                remedy = Message("use ", Option("solver", "auto"), " with few components")
        elif small := self._small(dtype):
            route = self.fastest_form(small)
        elif self._is_nearly_singular() and self._fits(factored := self._route(SVD, dtype)):
            route = factored._replace(reason="a square matrix's last variances need the SVD")
        elif by_rule or not self._knows_length:
            why = "the count needs the whole spectrum" if by_rule else "one pass suffices"
            route = self.fastest_form(self._direct(dtype, why))
        else:
            route = self._cheapest(dtype)
        remedy = "ask for a count of components, and fewer" if by_rule else remedy
        self.source.resources.budget.require(self._bytes(route), "This fit", remedy)
        return route

    def direct_instead(self, route: Route) -> Route | None:
        """The route to take where iterating is too slow, if any is allowed."""
        why = "the spectrum is too flat for iterating to pay"
        direct = self.fastest_form(self._direct(route.arithmetic.dtype, why))
        return direct if self._named is None and self._fits(direct) else None

    def in_float64(self, route: Route, why: str) -> Route:
        arithmetic = self._route(route.solver, "float64").arithmetic
        return route._replace(arithmetic=arithmetic, reason=why, refinements=0)

    def more_precise(self, missed: Solution, has_gap: bool) -> Route | None:
        """The next route after a miss, if any is allowed.

        `has_gap` says that no pair outside the solution could be among the true leading ones.
        """
        route, arithmetic = missed.route, missed.route.arithmetic
        if route.solver is SVD:
            return None
        is_float64 = arithmetic.dtype == "float64" and not arithmetic.low
        if is_float64 and (factored := self._factored(missed)):
            return factored
        if is_float64 and arithmetic.measured and not route.refinements:
            return None

        excess = missed.verdict.residuals.max() / self._tol
        near_miss = arithmetic.low and arithmetic.dtype == "float32" and excess < _FLOAT32_GAIN
        dtype: Float = "float32" if near_miss else "float64"
        refining = route._replace(
            arithmetic=Arithmetic(dtype, seed=self._options.seed),
            reason=Message(route.reason, f"; then refined in {dtype}"),
        )
        if route.solver.is_iterative:
            return refining
        if has_gap and self._should_refine(refining, missed.pairs.vectors.shape[1]):
            return refining._replace(refinements=route.refinements + 1)
        why = Message(route.reason, f"; then formed again in {dtype}")
        if near_miss:
            return refining._replace(reason=why, refinements=0)
        again = self.in_float64(route, why)
        measured = is_float64 or again.arithmetic.measured
        return again._replace(arithmetic=again.arithmetic._replace(measured=measured))

    def step_seconds(self, route: Route, width: int) -> float:
        return cost.step_seconds(*self._side(route), route.arithmetic.dtype, width)

    def _factored(self, missed: Solution) -> Route | None:
        """The SVD, if it is allowed, and no float64 covariance would resolve the variances."""
        route, values, dtype = missed.route, missed.pairs.values, self._layout.dtype
        allowed = allowed_variance_error(values[-1], values[0], self._tol, dtype)
        is_last = route.arithmetic.measured and not route.refinements
        if self._named or not (is_last or allowed < EPSILON["float64"] * values[0]):
            return None
        why = "the smallest variances lie below what float64 products resolve"
        factored = self._route(SVD, "float64", why)
        return factored if self._fits(factored) else None

    def _should_refine(self, route: Route, width: int) -> bool:
        """Whether correcting the held matrix along `width` axes beats forming it again."""
        if route.refinements >= _MOST_REFINEMENTS:
            return False
        if self._must_store(route) and self._layout.dtype == "float64":
            return False
        cheaper = self.step_seconds(route, width) < self._seconds(self.in_float64(route, ""))
        return cheaper and self._fits(route._replace(solver=GRADIENT))

    def _must_store(self, route: Route) -> bool:
        """Whether the model is promised a covariance that `partial_fit` can go on from."""
        promised = self._n_columns <= STORED_COLUMNS or self._named is not None
        return promised and not route.gram

    def _first_dtype(self) -> Float:
        is_tight = self._tol < _TIGHTEST_FLOAT32_TOL * EPSILON["float32"]
        return "float64" if is_tight or self._is_tiny else self._layout.dtype

    def _route(self, solver: Solver, dtype: Float, reason: str = "") -> Route:
        # The worst case of float64 products is small enough, unless small variances are wanted.
        is_few = 2 * self._count <= min(self._n_rows, self._n_columns)
        is_short = self._is_tiny and max(self._n_rows, self._n_columns) < _SHORT_SUM
        is_enough = self._options.tol is None and (
            is_few or is_short or self._layout.dtype == "float32"
        )
        measured = solver.is_iterative or not is_enough
        dtype = "float64" if solver is SVD else dtype
        arithmetic = Arithmetic(dtype, measured=measured, seed=self._options.seed)
        return Route(solver, arithmetic, reason, gram=self.transposed is not None)

    def _small(self, dtype: Float) -> Route | None:
        if self._n_columns > STORED_COLUMNS:
            return None
        # Of wide data, the factor is smaller than the covariance.
        solver = SVD if self._n_rows < self._n_columns else EIGH
        why = f"{self._n_columns} columns are few enough to decompose directly"
        route = self._route(solver, dtype, why)._replace(gram=False)
        return route if self._fits(route) else None

    def _direct(self, dtype: Float, reason: str = "") -> Route:
        # Without column blocks, the factor of wide data is still only n × d.
        is_wide = self._n_columns > 2 * self._n_rows and self.transposed is None
        return self._route(SVD if is_wide else EIGH, dtype, reason)

    def _is_nearly_singular(self) -> bool:
        """A nearly square matrix is, by the Marchenko–Pastur law."""
        gap = abs(self._n_rows - self._n_columns) / self._n_columns
        everything = self._options.n_components is None and self._layout.dtype == "float64"
        return everything and self._knows_length and gap < _NEARLY_SQUARE

    def _cheapest(self, dtype: Float) -> Route:
        direct = self.fastest_form(self._direct(dtype))
        routes = [self._route(solver, dtype) for solver in (KRYLOV, GRADIENT)]
        iterative = next(filter(self._fits, routes), None)
        if iterative is None:
            smallest = min(direct, *routes, key=self._bytes)
            return smallest._replace(reason="iterating on this many components doesn't fit")
        if not self._fits(direct):
            return iterative._replace(reason="a direct route doesn't fit in memory")
        once, repeated = self._seconds(direct), self._seconds(iterative)
        if repeated < once:
            why = f"iterating is about {once / repeated:.1f} times cheaper than a direct route"
            return iterative._replace(reason=why, time_limit=once)
        trial, is_fraction = _TRIAL_SHARE * once, isinstance(self._options.n_components, float)
        if is_fraction and self._seconds(iterative, FIRST_COUNT) < trial:
            return iterative._replace(reason="few components reach the fraction", time_limit=trial)
        why = f"a direct route is about {repeated / once:.1f} times cheaper than iterating"
        return direct._replace(reason=why)

    def fastest_form(self, route: Route) -> Route:
        """`route` with the products that are likely to form its matrix soonest."""
        precision = self._options.precision
        if route.solver is not EIGH or (self._is_tiny and precision != "mixed"):
            return route
        plain = route
        if self._backend.is_host and self._side(route)[0].layout.n_columns <= _NARROW_COLUMNS:
            plain = self.in_float64(route, route.reason)
        if precision == "full" or (precision == "auto" and not self._can_afford_compiler(plain)):
            return plain
        if self._layout.density is not None or (product := self._backend.low_precision) is None:
            return plain
        if self._options.n_components in COUNT_RULES and not self.is_exact():
            return plain  # A rule reads the whole spectrum, and only the wanted part is checked.
        low = route._replace(arithmetic=route.arithmetic._replace(low=True))
        refinements = self.likely_refinements(low)
        # A refined float64 matrix is right along its leading axes only, so it can't be stored.
        if refinements and self._layout.dtype == "float64" and self._must_store(low):
            return plain
        least_gain = _LEAST_REFINING_GAIN if refinements else product.least_gain_seconds
        wanted = precision == "mixed" or self._seconds(plain) - self._seconds(low) > least_gain
        return low if wanted and self._fits(low) else plain

    def _can_afford_compiler(self, route: Route) -> bool:
        """Even looking for a CPU's low-precision product loads LLVM."""
        if not self._backend.is_host:
            return True
        is_long = self._pass_seconds(route) > _SMALL_SECONDS
        return is_long and self.source.resources.budget.allows(self._bytes(route) + COMPILER_BYTES)

    def is_exact(self) -> bool:
        """Whether the low-precision product rounds nothing."""
        product, size = self._backend.low_precision, self._layout.integer_bytes
        return bool(product and size and product.is_exact_for(size) and self.source.weights is None)

    def likely_refinements(self, route: Route) -> int:
        """The passes that would follow a low-precision one, on a 1/i spectrum."""
        if not route.arithmetic.low or self.is_exact():
            return 0
        (source, n_terms), product = self._side(route), self._backend.low_precision
        size, last = source.layout.n_columns, 1 / self._count
        trace, error = math.log(size) + _EULER, _LOW_PRECISION_ERROR / math.sqrt(n_terms)
        bound = error * (math.sqrt(2 * last * trace) + DEVIATIONS * math.sqrt(trace / size))
        bound *= _MEASURED_BOUND if product and product.n_probes else 1
        allowed = allowed_residual(last, 1, self._tol, self._layout.dtype)
        return 0 if bound <= allowed else 1 if _REFINED_BOUND * error**2 * trace <= allowed else 2

    def _side(self, route: Route) -> tuple[Source, int]:
        """The source that a route runs over, and its count of rows."""
        if route.gram and self.transposed is not None:
            return self.transposed, self._n_columns
        return self.source, self._n_rows

    def _pass_seconds(self, route: Route) -> float:
        source, n_terms = self._side(route)
        work = cost.pass_work(source, route.solver, route.arithmetic, self._count)
        return cost.pass_seconds(source, n_terms, work)

    def _seconds(self, route: Route, count: int | None = None) -> float:
        count, arithmetic = count or self._count, route.arithmetic
        source, n_terms = self._side(route)
        seconds = cost.solve_seconds(source, n_terms, route.solver, arithmetic, count)
        if self._backend.is_host and route.solver is EIGH:
            # Where memory allows fewer workers than cores, the other cores gain next to nothing.
            work = cost.pass_work(source, route.solver, arithmetic, count)
            slowdown = self._backend.threads / affordable_workers(source, work)
            seconds += (slowdown - 1) * n_terms * work.row_seconds
        if refinements := self.likely_refinements(route):
            size, backend = source.layout.n_columns, self._backend.float64_backend
            solving = min(
                cost.eigh_seconds(backend, size, count, "float64"),
                cost.held_krylov_seconds(backend, size, count, is_warm=True),
            )
            seconds += refinements * (self.step_seconds(route, block_width(count, size)) + solving)
        if route.solver.is_iterative or route.gram:
            columns = moments_work(self.source, "columns", arithmetic)
            seconds += cost.pass_seconds(self.source, self._n_rows, columns)
        if route.gram:
            lifting = mapping_work(source, count, arithmetic.dtype)
            seconds += cost.pass_seconds(source, n_terms, lifting)
        return seconds

    def _bytes(self, route: Route) -> float:
        source, _ = self._side(route)
        # An iteration towards a fraction starts small, and is checked again as it grows.
        grows = isinstance(self._options.n_components, float | str)
        count = min(self._count, FIRST_COUNT) if grows else self._count
        work = cost.pass_work(source, route.solver, route.arithmetic, count)
        # The axes are lifted, made orthonormal and signed.
        axes = 3 * self._n_columns * count * BYTES[route.arithmetic.dtype]
        needed = max(least_bytes(work, source.layout.n_columns), axes) + source.buffer_bytes
        if not route.gram:
            return needed
        columns = moments_work(self.source, "columns", route.arithmetic)
        return max(needed, least_bytes(columns, self._n_columns) + self.source.buffer_bytes)

    def _fits(self, route: Route) -> bool:
        return self.source.resources.budget.allows(self._bytes(route))


def matrix_route(
    resources: Resources,
    named: Solver | None,
    direct: Solver,
    shape: tuple[int, int],
    bytes_for: Callable[[Solver], float],
) -> Route:
    """The route to `shape[1]` pairs of a matrix of rank `shape[0]` that is given by a formula.

    Raises BudgetError if none fits.
    """
    backend, budget = resources.backend.float64_backend, resources.budget
    solver, why = named, "it was asked for"
    if solver is None:
        iterating = cost.held_krylov_seconds(backend, *shape, is_warm=False)
        is_small = cost.eigh_seconds(backend, *shape, "float64") < iterating
        solvers = [direct] * is_small + [KRYLOV, GRADIENT]
        solver = next((s for s in solvers if budget.allows(bytes_for(s))), None)
        solver = solver or min(solvers, key=bytes_for)
        why = "iterating is cheaper" if solver.is_iterative else "a direct route is cheaper"
    remedy = "ask for a count of components, and fewer"
    remedy += ", with an iterative solver" if named is direct else ""
    budget.require(bytes_for(solver), "This fit", remedy)
    return Route(solver, Arithmetic("float64"), why)
