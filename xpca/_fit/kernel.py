"""Kernel PCA: choose an operator, and solve it with the usual solvers."""

from __future__ import annotations

import time
from typing import NamedTuple

import numpy as np

from xpca._accuracy import Goal, Pairs, allowed_residual, default_tol
from xpca._backend import backend_of, to_numpy
from xpca._fit.assembly import signed
from xpca._model.kernel import KernelModel
from xpca._model.model import Report
from xpca._operators.base import Operator
from xpca._operators.held import Factor, Matrix
from xpca._operators.kernel import CentredKernel, centred, prepared_bytes, scratch_bytes
from xpca._operators.kernels import Kernel, KernelOptions, Linear, kernel_for
from xpca._operators.orthonormal import completed
from xpca._operators.preprocessing import too_few_rows
from xpca._operators.tiles import require_finite
from xpca._operators.work import mapping_work
from xpca._options import Options
from xpca._solvers import GRADIENT, KRYLOV
from xpca._solvers.eigh import eigh
from xpca._solvers.search import block_width
from xpca._solvers.svd import svd
from xpca._sources import Block, Source
from xpca._types import EPSILON, Array, Float

BLOCKS = {solver.name: solver.blocks for solver in (KRYLOV, GRADIENT)}
METHODS = {solver.name: solver.solve for solver in (KRYLOV, GRADIENT)}
# Up to this many of the iteration's blocks in size, a matrix is faster decomposed than iterated on.
_DIRECT_BLOCKS = 16
# Float64 arrays at the peak, of the size of the matrix, the iteration's block and the result.
_MATRIX_COPIES = 4
_BLOCK_COPIES = 8
_RESULT_COPIES = 7
# Eigenvalues under this share of the largest are zero, as in scikit-learn.
_NEGLIGIBLE = 1e-12


class _Route(NamedTuple):
    solver: str
    reason: str
    held_bytes: float


class _Found(NamedTuple):
    """The pairs that have variance, in the kernel's own unit."""

    values: np.ndarray
    vectors: Array
    """Those without variance may follow."""
    weights: np.ndarray
    scores: np.ndarray
    """Of the training rows, not yet centred."""
    residuals: np.ndarray
    """As reported, and of the pairs without variance too."""
    history: tuple[float, ...]
    note: str = ""


def fit_kernel(
    source: Source, kernel_options: KernelOptions, options: Options, keep_zeros: bool
) -> tuple[KernelModel, np.ndarray]:
    """The model, and the training rows' scores. `keep_zeros` keeps components without variance."""
    started, layout, backend = (
        time.perf_counter(),
        source.layout,
        source.resources.backend.float64_backend,
    )
    goal = _goal(layout.n_rows or 0, options, layout.dtype)
    route = _route(source, kernel_options.is_linear, options.solver, goal.max_count, keep_zeros)
    stored = _finite_rows(source)
    rows, iterated = backend.asarray(stored, "float64"), route.solver in METHODS
    kernel = kernel_for(kernel_options, backend, rows, iterated and layout.dtype == "float32")
    if kernel is None:
        empty = np.zeros((len(stored), 0))
        found = _Found(
            empty[0], backend.asarray(empty), empty, empty, np.zeros(goal.max_count), (0.0,)
        )
    elif isinstance(kernel, Linear):
        found = _solve_linear(kernel.prepared(backend, rows).left, route.solver, goal)
    else:
        operator = CentredKernel(kernel, rows, source.resources, route.held_bytes, iterated)
        found = _solve_tiled(operator, kernel, route.solver, goal)

    count = goal.max_count if keep_zeros else len(found.values)
    solved = found.vectors[:, : min(count, found.vectors.shape[1])]
    unsigned = to_numpy(completed(backend, solved, count, "float64", goal.seed))
    vectors = signed(unsigned.T.copy()).T
    signs = np.sign(np.sum(vectors * unsigned, axis=0))
    scores = _widened(found.scores, count) * signs
    model = KernelModel(
        rows=stored,
        kernel=kernel,
        values=_widened(found.values, count),
        vectors=vectors.astype(layout.dtype, order="C"),
        weights=_widened(found.weights, count) * signs,
        offset=scores.mean(axis=0),
        names=layout.names,
        report=_report(found, route, goal, count, source.device, started),
    )
    return model, scores - model.offset


def _goal(size: int, options: Options, dtype: Float) -> Goal:
    if size < 2:
        raise ValueError(too_few_rows(size))
    count = min(size, options.n_components) if isinstance(options.n_components, int) else size
    goal = Goal(count, count, options.tol or default_tol(dtype), dtype, seed=options.seed)
    return goal._replace(max_iter=options.max_iter or goal.max_iter)


def _route(source: Source, is_linear: bool, asked: str, count: int, keep_zeros: bool) -> _Route:
    """Raises BudgetError if the solver doesn't fit."""
    size, width = source.layout.n_rows or 0, source.layout.n_columns
    budget, scratch = source.resources.budget, scratch_bytes(source.resources.backend)
    rank, direct = (min(size, width), "svd") if is_linear else (size, "eigh")
    block = block_width(min(count, rank), size)
    results = _RESULT_COPIES * (count if keep_zeros else min(count, rank))

    def held_bytes(solver: str) -> float:
        columns = _MATRIX_COPIES * rank
        if solver in BLOCKS:
            columns = 2 * min(size, BLOCKS[solver] * block) + _BLOCK_COPIES * block
        return prepared_bytes(size, width) + 8 * size * max(columns, results)

    remedy = "ask for a count of components, and fewer"
    if asked == "auto":
        order = [direct, *BLOCKS] if rank <= _DIRECT_BLOCKS * block else list(BLOCKS)
        fitting = (name for name in order if budget.allows(held_bytes(name) + scratch))
        solver = next(fitting, min(order, key=held_bytes))
        reason = "iterating is cheaper" if solver in BLOCKS else "the matrix is small for its count"
    else:
        solver, reason = asked if asked in BLOCKS else direct, "it was asked for"
        remedy += "" if asked in BLOCKS else ", with eigen_solver='auto'"
    budget.require(held_bytes(solver) + scratch, "This kernel PCA", remedy)
    return _Route(solver, reason, held_bytes(solver))


def _finite_rows(source: Source) -> np.ndarray:
    """A copy on the host, so that the model outlives changes to the input."""
    parts: list[np.ndarray] = []

    def checked(block: Block) -> np.ndarray:
        require_finite(block, source.layout.names, can_impute=False)
        return to_numpy(block.values)

    work = mapping_work(source, 1, "float64")
    source.map(checked, lambda _, rows: parts.append(rows), work)
    return np.concatenate(parts, dtype=source.layout.dtype, casting="unsafe")


def _solve_linear(features: Array, solver: str, goal: Goal) -> _Found:
    """The kernel is FFᵀ for the n × d `features`, so no tile of it is ever needed."""
    backend = backend_of(features)
    length = float(backend.xp.linalg.matrix_norm(features))
    operator, count = Factor(features.mT / length), min(goal.max_count, *features.shape)
    part = goal._replace(n_wanted=count, max_count=count)
    pairs = METHODS[solver](operator, part) if solver in METHODS else svd(operator, part)
    values, vectors, residuals = _judged(operator, pairs, goal)
    weights = operator.factor @ (vectors[:, : len(values)] / backend.asarray(np.sqrt(values)))
    history = tuple(length**2 * total for total in pairs.history)
    return _Found(
        values * length**2,
        vectors,
        to_numpy(weights),
        to_numpy(features @ weights),
        residuals,
        history,
    )


def _solve_tiled(operator: CentredKernel, kernel: Kernel, solver: str, goal: Goal) -> _Found:
    backend = operator.backend
    note = ""
    if solver in METHODS:
        pairs = METHODS[solver](operator, goal)
        note = "; tiles are kept" if operator.keeps else "; tiles are made again for each product"
    else:
        pairs = eigh(Matrix(operator.whole(), operator.errors), goal)
    values, vectors, residuals = _judged(operator, pairs, goal)
    unit = operator.unit * kernel.unit
    factors = backend.asarray(kernel.unit / np.sqrt(values * unit))
    weights = centred(backend, vectors[:, : len(values)]) * factors
    # The training scores are taken as `transform` takes them, so that the two agree.
    scores = operator.uncentred(weights)
    history = tuple(unit * total for total in pairs.history)
    return _Found(
        values * unit, vectors, to_numpy(weights), to_numpy(scores), residuals, history, note
    )


def _judged(operator: Operator, pairs: Pairs, goal: Goal) -> tuple[np.ndarray, Array, np.ndarray]:
    """The values that are more than rounding, all vectors, and each wanted pair's residual."""
    values, largest, vectors = pairs.values, pairs.values[0], pairs.vectors[:, : len(pairs.values)]
    rounding = pairs.rounding_errors.residual
    live = values[values > np.maximum(_NEGLIGIBLE * largest, 2 * rounding)]
    errors = pairs.solver_errors.residual + rounding + (values - _widened(live, len(values)))
    # Past a linear kernel's rank, a vector has only what the others failed to keep out.
    errors = np.pad(errors, (0, goal.max_count - len(values)), constant_values=errors.max())
    allowed = allowed_residual(_widened(live, goal.max_count), largest, goal.tol, goal.dtype)
    excess = (errors + EPSILON[goal.dtype] * largest) / (allowed + _NEGLIGIBLE * largest)
    return live, vectors, goal.tol * excess


def _widened(array: np.ndarray, count: int) -> np.ndarray:
    """With zeros for the components that have no variance."""
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, count - array.shape[-1])])


def _report(
    found: _Found, route: _Route, goal: Goal, count: int, device: str, started: float
) -> Report:
    worst, iterations = float(found.residuals.max()), len(found.history)
    shortfall = (
        f"Residuals up to {worst:.1e} miss tol={goal.tol:g} after {iterations} products. "
        "Raise max_iter or tol."
    )
    return Report(
        solver=route.solver,
        reason=route.reason + found.note,
        device=device,
        passes=iterations + 1,
        residuals=found.residuals[:count],
        converged=worst <= goal.tol,
        history=found.history,
        seconds=time.perf_counter() - started,
        iterations=iterations,
        shortfall="" if worst <= goal.tol else shortfall,
    )
