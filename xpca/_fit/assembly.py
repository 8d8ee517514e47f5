"""From a solution to the model and its report."""

import time
from typing import NamedTuple

import numpy as np

from xpca._accuracy import Goal, Verdict, allowed_residual
from xpca._backend import CPU, to_numpy
from xpca._fit.planner import BLOCKS
from xpca._fit.routes import Solution
from xpca._model.model import NUMBERED_COLUMNS, Model, Report
from xpca._operators.moments import Moments
from xpca._operators.preprocessing import Standardising
from xpca._options import Options
from xpca._sources import Layout
from xpca._types import Array

# Entries this close to the largest count as tied with it, so that rounding can't flip an axis.
_SIGN_TIE = 0.999


class FitTrace(NamedTuple):
    """How a solution came about."""

    solver: str
    reason: str
    device: str
    passes: int
    history: list[float]
    started: float


def model_of(
    solution: Solution | None,
    axes: Array | None,
    standardising: Standardising,
    goal: Goal,
    options: Options,
    layout: Layout,
    state: Moments | None,
    trail: FitTrace,
) -> Model:
    """Without a `solution`, the model of data that doesn't vary."""
    if solution is None or axes is None:
        count = goal.n_wanted if isinstance(goal.n_wanted, int) else 1
        components = np.eye(count, layout.n_columns, dtype=goal.dtype)
        shares, residuals, converged = np.zeros(count), np.zeros(count), True
    else:
        shares, residuals, converged = _within_the_whole(solution.verdict, goal)
        components = signed(np.array(to_numpy(axes[:, : len(shares)]).T, goal.dtype, order="C"))
    history = tuple(standardising.trace * share for share in trail.history) or (0.0,)
    report = Report(
        solver=trail.solver,
        reason=trail.reason,
        device=trail.device,
        passes=trail.passes,
        residuals=residuals,
        converged=converged,
        history=history,
        seconds=time.perf_counter() - trail.started,
        iterations=len(history),
        shortfall="" if converged else _shortfall(residuals, goal, trail),
    )
    labels = layout.names
    numbered = labels is not None and not all(isinstance(label, str) for label in labels)
    return Model(
        components=components,
        variances=shares * standardising.trace,
        mean=standardising.columns.mean,
        scale=standardising.scale,
        column_variances=standardising.variances,
        n_samples=standardising.columns.n_rows,
        options=options,
        report=report,
        names=None if labels is None else tuple(map(str, labels)),
        moments=None if state is None else state.on(CPU),
        extras={NUMBERED_COLUMNS: np.array(True)} if numbered else {},
    )


def _within_the_whole(verdict: Verdict, goal: Goal) -> Verdict:
    """Rounding must not let the shares add up to more than 1."""
    shares, residuals, converged = verdict
    if (total := shares.sum()) <= 1:
        return verdict
    moved = shares - shares / total
    allowed = allowed_residual(shares, shares[0], goal.tol, goal.dtype)
    residuals = residuals + goal.tol * moved / allowed
    return Verdict(shares - moved, residuals, converged and bool(residuals.max() <= goal.tol))


def signed(rows: np.ndarray) -> np.ndarray:
    """Flips `rows` in place, so that the largest entry of each is positive."""
    sizes = np.abs(rows)
    first = np.argmax(sizes >= _SIGN_TIE * sizes.max(axis=1, keepdims=True), axis=1)
    rows *= np.sign(rows[np.arange(len(rows)), first])[:, None]
    return rows


def _shortfall(residuals: np.ndarray, goal: Goal, trail: FitTrace) -> str:
    short = np.flatnonzero(~(residuals <= goal.tol))
    found = (
        f"{len(short)} of {len(residuals)} components, from number {short[0] + 1} on, miss "
        f"tol={goal.tol:g} (residuals up to {residuals.max():.1e})"
    )
    if trail.solver in BLOCKS and len(trail.history) >= goal.max_iter:
        return f"{found} after max_iter={goal.max_iter} products. Raise max_iter or tol."
    if trail.solver == "svd":
        return f"{found}, which is below float64 rounding for them. Raise tol."
    return (
        f"{found}: their variances lie below what solver={trail.solver!r} resolves. Use "
        "solver='svd', ask for fewer components, or set scale=True if the columns' units differ."
    )
