"""From a solution to the model and its report."""

import time
from typing import NamedTuple

import numpy as np

from xpca._accuracy import Goal, Verdict, allowed_residual
from xpca._backend import CPU, to_numpy
from xpca._errors import Message, Option
from xpca._fit.driver import Solution
from xpca._fit.route import Route, goal_of
from xpca._model.columns import are_names
from xpca._model.model import NUMBERED_COLUMNS, Model, Report
from xpca._operators.moments import Moments
from xpca._operators.preprocessing import Preprocessing
from xpca._options import Options
from xpca._solvers import SVD
from xpca._sources import Layout
from xpca._types import Float

# Entries this close to the largest count as tied with it, so that rounding can't flip an axis.
_SIGN_TIE = 0.999


class FitTrace(NamedTuple):
    """How a solution came about."""

    route: Route
    precision: str
    device: str
    passes: int
    started: float

    def report(self, verdict: Verdict, history: tuple[float, ...], goal: Goal) -> Report:
        return Report(
            solver=self.route.solver.name,
            reason=self.route.reason,
            device=self.device,
            passes=self.passes,
            residuals=verdict.residuals,
            converged=verdict.converged,
            history=history,
            seconds=time.perf_counter() - self.started,
            iterations=len(history),
            shortfall="" if verdict.converged else self._shortfall(verdict, len(history), goal),
            precision=self.precision,
        )

    def _shortfall(self, verdict: Verdict, iterations: int, goal: Goal) -> Message:
        residuals, solver = verdict.residuals, self.route.solver
        short = np.flatnonzero(~(residuals <= goal.tol))
        found = Message(
            f"{len(short)} of {len(residuals)} components, from number {short[0] + 1} on, miss ",
            Option("tol", goal.tol),
            f" (residuals up to {residuals.max():.1e})",
        )
        svd, fewer = Option("solver", "svd"), "ask for fewer components"
        if solver.is_iterative and iterations >= goal.max_iter:
            cause = Message(" after ", Option("max_iter", goal.max_iter), " products")
            remedy = Message("Raise ", Option("max_iter"), " or ", Option("tol"))
        elif solver is SVD:
            cause = Message(", which is below float64 rounding")
            remedy = Message("Raise ", Option("tol"))
        elif self.precision not in ("float64", ""):
            # Only rows that are gone can't be multiplied again more precisely.
            cause = Message(f": the stored covariance is from {self.precision} products")
            remedy = Message("Fit the rows again, in one call or with ", svd, f", or {fewer}")
        else:
            named = Option("solver", solver.name)
            cause = Message(": their variances lie below what ", named, " resolves")
            scaling = Message("set ", Option("scale", True), " if the columns' units differ")
            remedy = Message("Use ", svd, f", {fewer}, or ", scaling)
        return Message(found, cause, ". ", remedy, ".")


def model_of(
    solution: Solution | None,
    preprocessing: Preprocessing,
    layout: Layout,
    options: Options,
    moments: Moments | None,
    trace: FitTrace,
) -> Model:
    """Without a `solution`, the model of data that doesn't vary. `moments` are stored with it."""
    dtype, n_samples = layout.dtype, preprocessing.columns.counted
    kept, n_kept = options.kept_columns(), len(preprocessing.factors)

    def widened(array: np.ndarray, left_out: float = 0) -> np.ndarray:
        """A column that is left out looks like one of zeros."""
        if kept is None:
            return array
        whole = np.full((*array.shape[:-1], layout.n_columns), left_out, array.dtype)
        whole[..., kept] = array
        return whole

    history: tuple[float, ...]
    if solution is None:
        wanted = options.n_components or min(n_samples, n_kept)
        count = wanted if isinstance(wanted, int) else 1
        components = np.eye(count, n_kept, dtype=dtype)
        verdict, history = Verdict(np.zeros(count), np.zeros(count), True), (0.0,)
    else:
        verdict = within_the_total(solution.verdict, options.tolerance(dtype), dtype)
        axes = to_numpy(solution.axes[:, : len(verdict.values)])
        components = signed(np.array(axes.T, dtype, order="C"))
        history = tuple(preprocessing.trace * share for share in solution.pairs.history)
    labels, centred = layout.names, preprocessing.centred
    numbered = labels is not None and not are_names(labels)
    return Model(
        components=widened(components),
        variances=verdict.values * preprocessing.trace,
        mean=widened(preprocessing.mean),
        scale=None if preprocessing.scale is None else widened(preprocessing.scale, 1),
        column_variances=widened(preprocessing.variances),
        column_means=None if options.center else widened(centred.mean),
        centred_variances=None if options.center else widened(centred.squares / centred.divisor),
        n_samples=n_samples,
        options=options,
        report=trace.report(verdict, history, goal_of(options, dtype, len(components))),
        names=None if labels is None else tuple(map(str, labels)),
        moments=None if moments is None else moments.on(CPU),
        extras={NUMBERED_COLUMNS: np.array(True)} if numbered else {},
        array_name=layout.array_name,
        grid=layout.grid,
    )


def within_the_total(verdict: Verdict, tol: float, dtype: Float) -> Verdict:
    """Rounding must not let the shares of the variance add up to more than 1."""
    shares, residuals, converged = verdict
    if (total := shares.sum()) <= 1:
        return verdict
    moved = shares - shares / total
    residuals = residuals + tol * moved / allowed_residual(shares, shares[0], tol, dtype)
    return Verdict(shares - moved, residuals, converged and bool(residuals.max() <= tol))


def signed(rows: np.ndarray) -> np.ndarray:
    """Flips `rows` in place, so that the largest entry of each is positive."""
    sizes = np.abs(rows)
    first = np.argmax(sizes >= _SIGN_TIE * sizes.max(axis=1, keepdims=True), axis=1)
    rows *= np.sign(rows[np.arange(len(rows)), first])[:, None]
    return rows
