"""What the iterative solvers share: the start, the stopping rule, and the result."""

from typing import Protocol

import numpy as np

from xpca._accuracy import Goal, Pairs
from xpca._operators.base import Operator, padded_width
from xpca._operators.orthonormal import random_columns
from xpca._solvers.residuals import with_errors
from xpca._solvers.subspace import Ritz, Subspace
from xpca._types import EPSILON, Array

FIRST_COUNT = 16
"""The pairs that a search for a variance fraction tracks at first. It doubles them as needed."""

# Spare columns widen the gap that sets the rate of convergence.
_SPARE_SHARE = 0.2
_FEWEST_SPARE = 8
# Even a warm start keeps some random columns, which find the axes that it lacks.
_RANDOM_COLUMNS = 2
# A residual has stalled if it is this near to rounding, and hasn't fallen in so many steps.
_NEAR_ROUNDING = 30
_STALLED_STEPS = 4
_REORTHOGONALISE_BELOW_TOL = 1e-6


class Monitor(Protocol):
    def __call__(self, steps: int, width: int, excesses: list[float]) -> None:
        """Called before each step, with the worst residual over its target after each so far.

        It may raise, to stop the search.
        """


def block_width(count: int, size: int) -> int:
    """The columns of a block that finds `count` pairs."""
    return min(size, padded_width(count + max(_FEWEST_SPARE, int(_SPARE_SHARE * count))))


class Search:
    """A search for the leading pairs, which it finds with high probability."""

    def __init__(self, operator: Operator, goal: Goal, monitor: Monitor | None) -> None:
        self.space = Subspace(operator, reorthogonalise=goal.tol < _REORTHOGONALISE_BELOW_TOL)
        self._operator, self._goal, self._monitor = operator, goal, monitor
        self._rng = np.random.default_rng(goal.seed)
        self._has_fixed_count = isinstance(goal.n_wanted, int)
        self._n_tracked = (
            goal.n_wanted if isinstance(goal.n_wanted, int) else min(goal.max_count, FIRST_COUNT)
        )
        self._is_warm = False
        self._history: list[float] = []
        self._excesses: list[float] = []
        self._lowered: np.ndarray | None = None
        self._result: Pairs | None = None

    @property
    def width(self) -> int:
        return block_width(self._n_tracked, self._operator.size)

    def first_directions(self, start: Array | None) -> Array:
        """Orthonormal columns: random ones, after those of `start`."""
        backend, size = self._operator.backend, self._operator.size
        if start is not None and not self._has_fixed_count:
            self._n_tracked = max(self._n_tracked, min(self._goal.max_count, start.shape[1]))
        n_warm = 0 if start is None else min(start.shape[1], max(1, self.width - _RANDOM_COLUMNS))
        vectors = random_columns(backend, self._rng, size, self.width - n_warm)
        if start is not None:
            self._is_warm, vectors = True, backend.xp.concat([start[:, :n_warm], vectors], axis=1)
        if 2 * self.width > size:
            # A nearly square random matrix is too ill-conditioned for its Gram matrix.
            return backend.xp.linalg.qr(vectors)[0]
        return self.space.new_directions(vectors)

    def unconverged_residuals(self, ritz: Ritz) -> Array | None:
        """An orthonormal basis of the residuals that are still too large, or None at the end."""
        self._result = None
        self._history.append(float(ritz.values[: self._count(ritz)].sum()))
        excess = self._excess(ritz)
        self._excesses.append(float(excess[: self._count(ritz)].max()))
        converged = self._has_converged(ritz, excess)
        # Until a value has converged, it may yet rise by its residual.
        upper_bounds = ritz.values[: len(ritz.norms)] + (0 if converged else ritz.norms)
        needs_more = self._goal.count(upper_bounds[: self._n_tracked]) > self._n_tracked
        if self.space.is_whole or len(self._history) >= self._goal.max_iter:
            return None
        if converged and not needs_more:
            self._result = self.result(ritz)
            if not self._lower_targets(self._result):
                return None
            excess = self._excess(ritz)

        # The first step can't tell yet which columns matter.
        active = self._active(excess > 1) if len(self._history) > 1 else np.ones(len(excess), bool)
        directions = self.space.residual_directions(ritz, active)
        if needs_more:
            directions = self._with_more_columns(directions)
        if directions.shape[1] and self._monitor:
            self._monitor(len(self._history), self.width, self._excesses)
        return directions if directions.shape[1] else None

    def result(self, ritz: Ritz) -> Pairs:
        if self._result is not None:
            return self._result
        wanted = self._goal.count(ritz.values)
        count = min(wanted, len(ritz.values)) if self.space.is_whole else self._count(ritz)
        vectors = self.space.vectors(ritz.coefficients[:, : max(count, len(ritz.norms))])
        images = self.space.images(ritz.coefficients[:, :count])
        pairs = with_errors(self._operator, ritz.values[:count], vectors, images)
        if wanted > count:
            # The variance fraction was not reached: raise the last residual, so the fit says so.
            pairs.solver_errors.residual[-1] += ritz.values[0]
        return pairs._replace(history=tuple(self._history))

    def _count(self, ritz: Ritz) -> int:
        tracked = ritz.values[: len(ritz.norms)]
        return min(self._goal.count(tracked), self._n_tracked, len(tracked))

    def _excess(self, ritz: Ritz) -> np.ndarray:
        """Each residual over its target, or over its rounding if that is the larger."""
        targets = self._goal.target(ritz.values[: len(ritz.norms)])
        if self._lowered is not None:
            targets[: len(self._lowered)] = self._lowered
        return ritz.norms / np.maximum(targets, _rounding_floor(ritz))

    def _lower_targets(self, result: Pairs) -> bool:
        """Aim lower, once, if rounding has turned out to leave less room than was assumed."""
        room = self._goal.room(result.values, result.rounding_errors)
        if self._lowered is not None or (room <= 0).any():
            return False
        self._lowered = self._goal.target(result.values, result.rounding_errors)
        return bool((result.solver_errors.residual > room).any())

    def _has_converged(self, ritz: Ritz, excess: np.ndarray) -> bool:
        if len(self._history) == 1 and not self._is_warm:
            return False  # One product of random vectors can't show that no larger pair is missed.
        unconverged = np.flatnonzero(excess[: self._count(ritz)] > 1)
        recent, earlier = self._excesses[-_STALLED_STEPS:], self._excesses[:-_STALLED_STEPS]
        near_rounding = (ritz.norms < _NEAR_ROUNDING * _rounding_floor(ritz))[unconverged].all()
        stalled = earlier and min(recent) > 0.9 * min(earlier) and near_rounding
        return bool(stalled or not len(unconverged))

    def _active(self, unconverged: np.ndarray) -> np.ndarray:
        """The unconverged wanted pairs, and as many spare ones as the same product can take."""
        width = padded_width(int(unconverged[: self._n_tracked].sum()) + 1)
        return unconverged & (np.cumsum(unconverged) <= width)

    def _with_more_columns(self, directions: Array) -> Array:
        backend, before = self._operator.backend, self.width
        self._n_tracked, self._excesses = min(self._goal.max_count, 2 * self._n_tracked), []
        fresh = random_columns(backend, self._rng, self._operator.size, self.width - before)
        return self.space.new_directions(backend.xp.concat([directions, fresh], axis=1))


def _rounding_floor(ritz: Ritz) -> np.ndarray:
    """The residuals that no further step can lower."""
    return 2 * np.maximum(ritz.rounding, EPSILON["float64"] * ritz.values[0]) + 1e-300
