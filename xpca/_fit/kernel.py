"""Kernel PCA as a problem for the usual driver and solvers."""

from __future__ import annotations

import time
from dataclasses import replace

import numpy as np

from xpca._accuracy import Verdict
from xpca._backend import Backend, to_numpy
from xpca._errors import InputError, Message, Option
from xpca._fit.assembly import FitTrace, signed
from xpca._fit.driver import Problem, Solution, solve
from xpca._fit.planner import matrix_route
from xpca._fit.route import Route, goal_of
from xpca._model.kernel import KernelModel
from xpca._model.model import Report
from xpca._operators.base import Operator
from xpca._operators.held import Factor
from xpca._operators.kernel import CentredKernel, centred, prepared_bytes, scratch_bytes
from xpca._operators.kernels import Kernel, KernelOptions, Linear, kernel_for
from xpca._operators.preprocessing import too_few_rows
from xpca._operators.sums import Arithmetic
from xpca._operators.tiles import require_finite
from xpca._operators.work import mapping_work
from xpca._options import Options
from xpca._solvers import EIGH, SOLVERS, SVD, Solver
from xpca._solvers.search import block_width
from xpca._sources import Block, Source
from xpca._types import Array

# Float64 arrays at the peak, of the size of the matrix, the iteration's block and the result.
_MATRIX_COPIES = 4
_BLOCK_COPIES = 8
_RESULT_COPIES = 7
# Eigenvalues under this share of the largest are zero, as in scikit-learn.
_RESOLUTION = 1e-12


def fit_kernel(
    source: Source, kernel: KernelOptions, options: Options, keep_zeros: bool
) -> tuple[KernelModel, np.ndarray]:
    """The model, and the training rows' scores. `keep_zeros` keeps components without variance."""
    started, problem = time.perf_counter(), _KernelProblem(source, kernel, options, keep_zeros)
    route, solution = solve(problem)
    values, weights, scores = problem.expansion(solution)
    count = problem.goal.max_count if keep_zeros else len(values)
    unsigned = to_numpy(solution.axes[:, :count]) if solution else np.eye(len(scores), count)
    vectors = signed(unsigned.T.copy()).T
    signs = np.sign(np.sum(vectors * unsigned, axis=0))
    scores = _with_zeros(scores, count) * signs
    model = KernelModel(
        rows=problem.rows,
        kernel=problem.kernel,
        values=_with_zeros(values, count),
        vectors=vectors.astype(source.layout.dtype, order="C"),
        weights=_with_zeros(weights, count) * signs,
        offset=scores.mean(axis=0),
        names=source.layout.names,
        grid=source.layout.grid,
        report=problem.report(route, solution, count, started),
    )
    return model, scores - model.offset


class _KernelProblem(Problem):
    def __init__(
        self, source: Source, kernel: KernelOptions, options: Options, keep_zeros: bool
    ) -> None:
        layout, backend = source.layout, source.resources.backend.float64_backend
        self._source, self._keep_zeros = source, keep_zeros
        self._size = size = layout.n_rows or 0
        if size < 2:
            raise InputError(too_few_rows(size))
        self._rank = min(size, layout.n_columns) if kernel.is_linear else size
        self.max_rank = min(size - 1, self._rank)
        count = min(size if keep_zeros else self._rank, int(options.n_components or size))
        self.goal = goal_of(options, layout.dtype, count)._replace(resolution=_RESOLUTION)

        direct, scratch = SVD if kernel.is_linear else EIGH, scratch_bytes(source.resources.backend)
        self._route = matrix_route(
            source.resources,
            direct if options.solver == "eigh" else SOLVERS.get(options.solver),
            direct,
            (self._rank, min(count, self._rank)),
            lambda solver: self._held_bytes(solver) + scratch,
        )
        self.rows = _finite_rows(source)
        self._rows = backend.asarray(self.rows, "float64")
        allow_float32 = self._route.solver.is_iterative and layout.dtype == "float32"
        self.kernel = kernel_for(kernel, backend, self._rows, allow_float32)
        self._tiled: CentredKernel | None = None
        self._unit = 1.0

    def first_route(self) -> Route:
        precision = self.kernel.precision if self.kernel else "float64"
        return self._route._replace(arithmetic=Arithmetic(precision))

    def operator(self, route: Route, previous: Solution | None) -> Operator | None:
        kernel, solver = self.kernel, route.solver
        if kernel is None:
            return None
        if isinstance(kernel, Linear):
            # The kernel is FFᵀ for n × d features F, so no tile of it is ever needed.
            features = self._features(kernel)
            self._unit = float(self._backend.xp.linalg.matrix_norm(features)) ** 2
            return Factor(features.mT / self._unit**0.5)
        if self._tiled is not None:
            self._tiled.release()
        resources, held = self._source.resources, self._held_bytes(solver)
        self._tiled = CentredKernel(
            kernel, self._rows, self.goal, resources, held, solver.is_iterative
        )
        self._unit = self._tiled.unit * kernel.unit
        return self._tiled if solver.is_iterative else self._tiled.held()

    def next_route(self, solution: Solution) -> Route | None:
        verdict = self._kept(solution.verdict)
        if verdict.converged or len(solution.pairs.history) >= self.goal.max_iter:
            return None
        if self.kernel is None or (kernel := self.kernel.more_precise(self.rows.shape[1])) is None:
            return None
        self.kernel, route = kernel, solution.route
        reason = Message(route.reason, "; then refined with more precise kernel values")
        return route._replace(arithmetic=Arithmetic(kernel.precision), reason=reason)

    def expansion(self, solution: Solution | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The eigenvalues above zero, their weights, and the training scores before centring."""
        if solution is None or self.kernel is None:
            return np.zeros(0), np.zeros((self._size, 0)), np.zeros((self._size, 0))
        backend, shares = self._backend, np.trim_zeros(solution.verdict.values, "b")
        values, vectors = shares * self._unit, solution.axes[:, : len(shares)]
        factors = backend.asarray(self.kernel.unit / np.sqrt(values))
        if self._tiled is None:
            features = self._features(self.kernel)
            weights = features.mT @ (vectors * factors)
            return values, to_numpy(weights), to_numpy(features @ weights)
        scores = self._tiled.checked_product[:, : len(values)] * factors
        return values, to_numpy(centred(backend, vectors) * factors), to_numpy(scores)

    def report(self, route: Route, solution: Solution | None, count: int, started: float) -> Report:
        verdict, history = Verdict(np.zeros(count), np.zeros(count), True), [0.0]
        if solution is not None:
            verdict = self._kept(solution.verdict)
            history = [self._unit * share for share in solution.pairs.history]
        if self._tiled is not None and route.solver.is_iterative:
            tiles = "kept" if self._tiled.keeps_tiles else "made again for each product"
            route = route._replace(reason=Message(route.reason, f"; tiles are {tiles}"))
        passes = len(history) + 1
        trace = FitTrace(route, route.arithmetic.dtype, self._source.device, passes, started)
        report = trace.report(verdict, tuple(history), self.goal)
        if report.converged or len(history) >= self.goal.max_iter:
            return report
        shortfall = Message(
            f"Residuals up to {verdict.residuals.max():.1e} miss ",
            Option("tol", self.goal.tol),
            ", because of rounding in the kernel's values. Standardise the data, or raise ",
            Option("tol"),
            ".",
        )
        return replace(report, shortfall=shortfall)

    @property
    def _backend(self) -> Backend:
        return self._source.resources.backend.float64_backend

    def _features(self, kernel: Kernel) -> Array:
        return kernel.prepared(self._backend, self._rows).left

    def _kept(self, verdict: Verdict) -> Verdict:
        """The verdict on the components that the model will have."""
        if self._keep_zeros:
            return verdict
        values, residuals = (part[verdict.values > 0] for part in verdict[:2])
        return Verdict(values, residuals, bool(residuals.max() <= self.goal.tol))

    def _held_bytes(self, solver: Solver) -> float:
        size, found = self._size, self.goal.max_count
        columns = _MATRIX_COPIES * self._rank
        if solver.is_iterative:
            block = block_width(found, size)
            columns = 2 * min(size, solver.blocks * block) + _BLOCK_COPIES * block
        columns = max(columns, _RESULT_COPIES * found)
        return prepared_bytes(size, self._source.layout.n_columns) + 8 * size * columns


def _finite_rows(source: Source) -> np.ndarray:
    """A copy on the host, so that the model outlives changes to the input."""
    parts: list[np.ndarray] = []

    def checked(block: Block) -> np.ndarray:
        require_finite(block, source.layout.names, can_impute=False)
        return to_numpy(block.values)

    source.map(checked, lambda _, rows: parts.append(rows), mapping_work(source, 1, "float64"))
    return np.concatenate(parts, dtype=source.layout.dtype, casting="unsafe")


def _with_zeros(array: np.ndarray, count: int) -> np.ndarray:
    """`array`, with zeros for the components that have no variance."""
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, count - array.shape[-1])])
