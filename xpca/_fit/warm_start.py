"""A start for the iterative solvers: the axes of a sample of the rows."""

import numpy as np

from xpca._accuracy import Goal
from xpca._fit import cost
from xpca._fit.route import Route
from xpca._operators.data import DataOperator, Streamed
from xpca._operators.orthonormal import random_columns
from xpca._operators.work import product_work
from xpca._solvers.search import block_width
from xpca._types import Array

# One row in so many. A sample errs mostly along small axes, which the first whole pass removes.
_SPARSEST_SAMPLE = 16
_DENSEST_SAMPLE = 4
_ROWS_PER_COLUMN = 32
# A sample's axes are only good to about a tenth, which a few steps reach.
_STEPS = 4
_TOL = 0.05
# A sample may lack an axis altogether. This much noise shows that axis in the first residuals.
_NOISE = 0.03


def sample_axes(data: DataOperator, route: Route, goal: Goal) -> Array | None:
    """None where they would save less than they cost."""
    if not isinstance(goal.n_wanted, int):
        return None
    size, dtype = data.source.layout.n_columns, route.arithmetic.dtype
    width = block_width(goal.n_wanted, size)
    whole_pass = data.n_terms * product_work(data.source, width, dtype).row_seconds
    algebra = _STEPS * cost.algebra_seconds(data.backend, size, width)
    step = min(_SPARSEST_SAMPLE, data.n_terms // (_ROWS_PER_COLUMN * width))
    worthwhile = step >= _DENSEST_SAMPLE and algebra < whole_pass and width < size
    if not worthwhile or (sample := data.sampled(step)) is None:
        return None
    operator = Streamed(sample, dtype, route.solver.blocks, seed=None)
    axes = route.solver.solve(operator, goal._replace(tol=_TOL, max_iter=_STEPS)).vectors
    rng = np.random.default_rng([goal.seed, 1])
    return axes + _NOISE * random_columns(data.backend, rng, *axes.shape)
