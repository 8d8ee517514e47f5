"""The loop and the stopping rule that the iterative solvers share.

Each step multiplies the unfinished residuals by the operator, and takes the best pairs in the
grown subspace. A method decides only what of that subspace to keep.
"""

import math
from collections.abc import Callable

import numpy as np

from xpca._accuracy import Goal, Pairs
from xpca._operators import cost
from xpca._operators.base import Operator
from xpca._operators.orthonormal import random_columns
from xpca._solvers.subspace import Ritz, Subspace
from xpca._types import Array

Method = Callable[[Subspace, Ritz, int], None]

_FRESH_COLUMNS = 2
_FIRST_COUNT = 16
# Within this many floors, a residual that has stopped falling is rounding.
_NEAR_FLOOR = 30
_STALLED_STEPS = 4
_CAREFUL_TOL = 1e-6
# As the leading pairs come apart, later steps gain about this many times what early ones did.
_SPEEDING_UP = 2


class Abandoned(Exception):
    """Going on would take longer than the caller's patience."""


def iterate(
    method: Method,
    operator: Operator,
    goal: Goal,
    start: Array | None = None,
    time_limit: float = math.inf,
) -> Pairs:
    """Leading pairs, with high probability. `time_limit` is in the operator's nominal seconds."""
    rng = np.random.default_rng(goal.seed)
    backend, size = operator.backend, operator.size
    room = goal.n_wanted if isinstance(goal.n_wanted, int) else min(goal.most, _FIRST_COUNT)
    if start is not None and not isinstance(goal.n_wanted, int):
        room = max(room, min(goal.most, start.shape[1]))
    width = cost.block_width(room, size)
    space = Subspace(operator, careful=goal.tol < _CAREFUL_TOL)
    history: list[float] = []
    excesses: list[float] = []
    with backend.serial_work(cost.step_seconds(backend, size, width)):
        directions = _first_directions(space, start, width, rng)
    while True:
        image = operator.multiply(directions)
        with backend.serial_work(cost.step_seconds(backend, size, width)):
            space.extend(directions, image)
            ritz = space.ritz(width)
            values = ritz.values[: len(ritz.norms)]
            count = min(goal.wanted(values), room, len(values))
            history.append(float(values[:count].sum()))
            floor = operator.floor(values)
            excess = ritz.norms / np.maximum(goal.aim(values, floor), 1e-300)
            excesses.append(float(excess[:count].max()))
            done = excesses[-1] <= 1 or _stalled(
                excesses, (ritz.norms / floor)[:count][excess[:count] > 1]
            )
            # One product of random vectors can't show that nothing larger is missed.
            done = done and (len(history) > 1 or start is not None or space.dimension == size)
            hoped = values if done else values + ritz.norms
            short = not isinstance(goal.n_wanted, int) and goal.wanted(hoped[:room]) > room
            if (done and not short) or len(history) >= goal.max_iter:
                break
            active = _active(excess > 1, room) if len(history) > 1 else np.ones(len(excess))
            scales = active / np.maximum(ritz.norms, floor)
            directions = space.orthonormalised(ritz.outside, ritz.overlaps, scales)
            if short:
                room, excesses = min(goal.most, 2 * room), []
                width, before = cost.block_width(room, size), width
                fresh = random_columns(backend, rng, size, width - before)
                directions = space.new_directions(backend.xp.concat([directions, fresh], axis=1))
            if directions.shape[1]:
                _check_patience(operator, width, excesses, len(history), time_limit)
                method(space, ritz, width)
            elif short:
                return _exhausted(space, goal, history)
            else:
                break
    # A sum that wasn't reached is reported as a last pair that isn't there yet.
    residuals = ritz.norms[:count].copy()
    residuals[-1] += values[0] * (
        not isinstance(goal.n_wanted, int) and goal.wanted(values) > count
    )
    vectors = space.vectors(ritz.coefficients[:, : len(values)])
    return Pairs(values[:count], vectors, residuals, residuals, tuple(history))


def _exhausted(space: Subspace, goal: Goal, history: list[float]) -> Pairs:
    """The pairs of a subspace that has grown to be the whole space."""
    ritz = space.ritz(space.dimension)
    count = min(goal.wanted(ritz.values), space.dimension)
    norms = ritz.norms[:count]
    return Pairs(
        ritz.values[:count], space.vectors(ritz.coefficients), norms, norms, tuple(history)
    )


def _first_directions(
    space: Subspace, start: Array | None, width: int, rng: np.random.Generator
) -> Array:
    backend, size = space.backend, space.operator.size
    vectors = random_columns(backend, rng, size, width)
    if start is not None:
        warm = min(start.shape[1], max(1, width - _FRESH_COLUMNS))
        vectors = backend.xp.concat([start[:, :warm], vectors[:, warm:]], axis=1)
    # A nearly square random matrix is too ill-conditioned for its Gram matrix.
    return backend.xp.linalg.qr(vectors)[0] if 2 * width > size else space.new_directions(vectors)


def _active(unfinished: np.ndarray, wanted: int) -> np.ndarray:
    """The unfinished wanted pairs, and as many spare ones as the same product has room for."""
    room = cost.padded_width(int(unfinished[:wanted].sum()) + 1)
    return unfinished & (np.cumsum(unfinished) <= room)


def _stalled(excesses: list[float], over_floor: np.ndarray) -> bool:
    recent, earlier = excesses[-_STALLED_STEPS:], excesses[:-_STALLED_STEPS]
    return bool(earlier) and min(recent) > 0.9 * min(earlier) and over_floor.max() < _NEAR_FLOOR


def _check_patience(
    operator: Operator,
    width: int,
    excesses: list[float],
    steps: int,
    time_limit: float,
) -> None:
    if time_limit == math.inf:
        return
    step = operator.seconds(width) + cost.step_seconds(operator.backend, operator.size, width)
    left = cost.LIKELY_STEPS if not excesses else 1.0
    if len(excesses) >= 3:
        gain = math.log(
            max(excesses[-2] / excesses[-1], (excesses[-3] / excesses[-1]) ** 0.5, 1.01)
        )
        left = math.log(max(excesses[-1], 1)) / (_SPEEDING_UP * gain)
    if left * step > time_limit or steps * step > 2 * time_limit:
        raise Abandoned
