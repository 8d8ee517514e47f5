"""Which route a fit takes, and why. The choice counts operations and never reads a clock."""

import math
from functools import cached_property
from typing import NamedTuple

from xpca._accuracy import default_tol
from xpca._operators import cost
from xpca._options import COUNT_RULES, Options
from xpca._sources import Source, Work
from xpca._sources.schedule import least_bytes
from xpca._types import EPSILON, Precision

STATE_COLUMNS = 256
"""Up to this width, `auto` leaves the model its d × d state, which costs half a megabyte."""
BLOCKS = {"krylov": cost.BASIS_BLOCKS, "gradient": 3}
"""The size of each iterative solver's basis."""

# Under this, checking float32 products costs more than float64 ones would.
_TINY_SECONDS = 2e-4
# float32 products reach residuals down to about this many ε.
_NARROWEST_TOL = 100
# An input of unknown length is taken to be tall. Up to this width, being wrong costs little.
_WIDEST_GUESS = 4096
# A sparse transpose is a copy, which pays only where it shrinks the problem this much.
_SPARSE_WIDE = 4
# A fraction may need far fewer components than guessed. Trying is worth this share of the time.
_TRIAL_SHARE = 0.15
_TRIAL_COUNT = 16
# Passes in full precision that follow a rough solution.
_REFINING_STEPS = 2
# Sides this close leave variances under a ten-millionth of the largest, on a 1/i spectrum.
_NEARLY_SQUARE = 0.02
_EULER = 0.5772


class Route(NamedTuple):
    solver: str
    gram: bool
    """Whether it decomposes the n × n Gram matrix in place of the d × d covariance."""
    precision: Precision
    reason: str = ""
    rough: Precision | None = None
    """The products of a first stage, whose result `precision` then refine."""
    time_limit: float = math.inf
    """Nominal seconds of iterating, past which a direct route is cheaper."""

    @property
    def one_pass(self) -> bool:
        """Whether the pass that takes the moments is the only one."""
        return self.solver not in BLOCKS and not self.gram and self.rough is None


def require_solver_counts(options: Options) -> None:
    """Refuse a rule for the count that the named solver can't serve."""
    if options.solver in BLOCKS and options.n_components in COUNT_RULES:
        raise ValueError(
            f"n_components={options.n_components!r} needs the whole spectrum, which "
            f"solver={options.solver!r} doesn't compute. Use solver='auto', 'eigh' or 'svd'."
        )


def needs_length(source: Source, options: Options) -> bool:
    """Whether the rows must be counted before a route can be chosen."""
    layout = source.layout
    if layout.n_rows is not None or options.solver in ("eigh", "svd"):
        return False
    work = cost.moments_work(source, "scatter", layout.dtype)
    fits = source.resources.budget.allows(2 * least_bytes(work, layout.n_columns))
    return options.solver != "auto" or layout.n_columns > _WIDEST_GUESS or not fits


class Planner:
    def __init__(self, source: Source, options: Options, n_rows: int | None) -> None:
        self.source = source
        self.options = options
        self.backend = source.resources.backend
        self.width = source.layout.n_columns
        self.known = n_rows is not None
        self.length = n_rows or 100 * self.width
        self.count = self._likely_count()

    @cached_property
    def transposed(self) -> Source | None:
        """The source of column blocks, if the data is wide and has one."""
        margin = 1 if self.source.layout.density is None else _SPARSE_WIDE
        return self.source.transposed() if self.width > margin * self.length else None

    def first(self) -> Route:
        """The route to start on. Raises BudgetError if none fits."""
        solver, precision = self.options.solver, self._products()
        whole_spectrum = self.options.n_components in COUNT_RULES
        if solver == "auto" and self.width <= STATE_COLUMNS and (small := self._small(precision)):
            return self._with_rough_stage(small)
        if solver != "auto":
            route = self._route(solver, precision, f"solver={solver!r} was asked for")
        elif self._wants_tiny_variances() and self._fits(
            exact := self._route("svd", precision, "")
        ):
            route = exact._replace(reason="a square matrix's last variances need the SVD")
        elif whole_spectrum or not self.known:
            why = "the count needs the whole spectrum" if whole_spectrum else "one pass suffices"
            route = self._direct(precision, why)
        else:
            route = self._cheapest(precision)
        remedy = "ask for a count of components, and fewer" if whole_spectrum else self._remedy()
        self.source.resources.budget.require(self._bytes(route), "This fit", remedy)
        return self._with_rough_stage(route)

    def instead_of(self, route: Route) -> Route | None:
        """The direct route to take where iterating is too slow, if any is allowed."""
        if route.solver == "eigh":
            return route._replace(rough=None, reason="refining the rough result was too slow")
        direct = self._direct(route.precision, "the spectrum is too flat for iterating to pay")
        return direct if self.options.solver == "auto" and self._fits(direct) else None

    def stronger(self, route: Route) -> Route | None:
        """The route that resolves smaller variances than `route` did, if any is allowed."""
        why = f"the smallest variances lie below what {route.precision} products resolve"
        if route.precision != "float64":
            return route._replace(
                precision="float64", rough=None, reason=f"{why}; redone in float64"
            )
        exact = self._route("svd", "float64", why)
        allowed = self.options.solver == "auto" and route.solver != "svd"
        return exact if allowed and self._fits(exact) else None

    def keeps_state(self, route: Route) -> bool:
        if route.solver in BLOCKS or route.gram:
            return False
        named = self.options.solver != "auto"
        return self.width <= STATE_COLUMNS or (named and self.length >= self.width)

    def _likely_count(self) -> int:
        wanted, most = self.options.n_components, min(self.length, self.width)
        if isinstance(wanted, float):
            # Where variances fall like 1/i, their running sum is ln k + γ.
            return math.ceil(math.exp(wanted * (math.log(most) + _EULER) - _EULER))
        return min(most, wanted) if isinstance(wanted, int) else most

    def _products(self) -> Precision:
        dtype = self.source.layout.dtype
        tight = (self.options.tol or default_tol(dtype)) < _NARROWEST_TOL * EPSILON["float32"]
        operations = self.length * self.width * min(self.length, self.width)
        tiny = self.known and operations / self.backend.rates.flops["float64"] < _TINY_SECONDS
        return "float64" if tight or (tiny and self.backend.is_host) else dtype

    def _route(self, solver: str, precision: Precision, reason: str) -> Route:
        precision = "float64" if solver == "svd" else precision
        return Route(solver, self.transposed is not None, precision, reason)

    def _small(self, precision: Precision) -> Route | None:
        why = f"{self.width} columns are few enough to decompose directly"
        # A wide matrix is its own smallest state.
        route = Route("eigh", False, precision, why)
        route = Route("svd", False, "float64", why) if self.length < self.width else route
        return route if self._fits(route) else None

    def _direct(self, precision: Precision, reason: str) -> Route:
        # Without column blocks, the factor of wide data is still only n × d.
        unturned = self.width > 2 * self.length and self.transposed is None
        return self._route("svd" if unturned else "eigh", precision, reason)

    def _wants_tiny_variances(self) -> bool:
        """A nearly square matrix is nearly singular, by the Marchenko–Pastur law."""
        gap = abs(self.length - self.width) / self.width
        everything = self.options.n_components is None and self.source.layout.dtype == "float64"
        return everything and self.known and gap < _NEARLY_SQUARE

    def _cheapest(self, precision: Precision) -> Route:
        direct = self._direct(precision, "")
        routes = [self._route(solver, precision, "") for solver in BLOCKS]
        iterative = next((route for route in routes if self._fits(route)), None)
        if iterative is None:
            smallest = min(direct, *routes, key=self._bytes)
            return smallest._replace(reason="iterating on this many components doesn't fit")
        if not self._fits(direct):
            return iterative._replace(reason="a direct route doesn't fit in memory")
        once, repeated = self._seconds(direct), self._seconds(iterative)
        if repeated < once:
            why = f"iterating is about {once / repeated:.1f} times cheaper than a direct route"
            return iterative._replace(reason=why, time_limit=once)
        trial = _TRIAL_SHARE * once
        fraction = isinstance(self.options.n_components, float)
        if fraction and self._seconds(iterative, _TRIAL_COUNT) < trial:
            return iterative._replace(reason="few components reach the fraction", time_limit=trial)
        why = f"a direct route is about {repeated / once:.1f} times cheaper than iterating"
        return direct._replace(reason=why)

    def _with_rough_stage(self, route: Route) -> Route:
        precision, layout = self.options.precision, self.source.layout
        if precision != "mixed":
            return route
        whole_spectrum = self.options.n_components in (None, *COUNT_RULES)
        exact = route.solver == "svd" or self.keeps_state(route) or whole_spectrum
        if exact or layout.density is not None:
            note = "; this route has no rough stage" if precision == "mixed" else ""
            return route._replace(reason=route.reason + note)
        rough: Precision = "float32"
        full, refining = self._seconds(route), self._route("krylov", route.precision, "")
        step = self._seconds(refining) / cost.LIKELY_STEPS
        mixed = self._seconds(route._replace(precision=rough)) + _REFINING_STEPS * step
        if (precision == "auto" and mixed >= full) or not self._fits(refining):
            return route
        time_limit = (
            route.time_limit if route.solver in BLOCKS else max(full, cost.LIKELY_STEPS * step)
        )
        why = f"{route.reason}; {rough} products, refined in {route.precision}"
        return route._replace(reason=why, rough=rough, time_limit=time_limit)

    def _side(self, route: Route) -> tuple[Source, int]:
        """The source that a route runs over, and its count of rows."""
        if route.gram and self.transposed is not None:
            return self.transposed, self.width
        return self.source, self.length

    def _work(self, route: Route, count: int) -> Work:
        source, _ = self._side(route)
        if route.solver in BLOCKS:
            width = cost.block_width(count, source.layout.n_columns)
            return cost.product_work(source, width, route.precision, BLOCKS[route.solver])
        form = "factor" if route.solver == "svd" else "scatter"
        return cost.moments_work(source, form, route.precision)

    def _seconds(self, route: Route, count: int | None = None) -> float:
        count = count or self.count
        (source, rows), exact = self._side(route), self.backend.float64_backend
        size = source.layout.n_columns
        seconds = cost.pass_seconds(source, rows, self._work(route, count))
        if route.solver in BLOCKS:
            step = cost.step_seconds(exact, size, cost.block_width(count, size))
            seconds = cost.LIKELY_STEPS * (seconds + step)
        elif route.solver == "svd":
            # Bidiagonalising and two sets of vectors take about three eigendecompositions.
            seconds += 3 * exact.rates.eigh_seconds * size * min(size, rows) ** 2
        else:
            narrow = cost.solves_narrow(size, source.layout.dtype, EPSILON[route.precision])
            direct = cost.eigh_seconds(exact, size, count, narrow)
            seconds += min(direct, cost.matrix_iteration_seconds(exact, size, count))
        if route.solver in BLOCKS or route.gram:
            columns = cost.moments_work(self.source, "columns", route.precision)
            seconds += cost.pass_seconds(self.source, self.length, columns)
        if route.gram:
            seconds += cost.pass_seconds(
                source, rows, cost.mapping_work(source, count, route.precision)
            )
        return seconds

    def _bytes(self, route: Route) -> float:
        source, _ = self._side(route)
        # An iteration towards a fraction starts small, and is checked again as it grows.
        growing = isinstance(self.options.n_components, float | str)
        count = min(self.count, _TRIAL_COUNT) if growing else self.count
        needed = least_bytes(self._work(route, count), source.layout.n_columns)
        # The axes are lifted, made orthonormal and signed.
        axes = 3 * self.width * count * (4 if route.precision == "float32" else 8)
        needed = max(needed, axes) + source.buffer_bytes
        if not route.gram:
            return needed
        measuring = least_bytes(cost.moments_work(self.source, "columns", "float64"), self.width)
        return max(needed, measuring + self.source.buffer_bytes)

    def _fits(self, route: Route) -> bool:
        return self.source.resources.budget.allows(self._bytes(route))

    def _remedy(self) -> str:
        if self.options.solver in ("eigh", "svd"):
            return "use solver='auto' with few components"
        return "ask for fewer components"
