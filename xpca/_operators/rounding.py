"""The relative error of a sum of squares. Worst-case bounds are some 200 times too high."""

from xpca._backend import Backend
from xpca._types import EPSILON, Array, Precision

# A float32 sum this many times its usual term starts to lose such terms: as many as BLAS adds in
# one run, each worth up to half an ε of the sum.
_SWAMPING = 2**18
_LOST_TERMS = 256
# Long tails alone can make a column's mean square this many times its usual one.
_LONG_TAIL = 8
_USUAL_ROWS = 32


def sampled_rounding(exact: Backend, tile: Array, squares: Array, precision: Precision) -> Array:
    """From one tile, whose columns' `squares` are redone in float64."""
    if precision == "float64":
        # Nothing wider to compare with. Rounding walks at random over the length of a sum.
        return min(12.0, 1 + tile.shape[0] ** 0.5 / 2) * EPSILON[precision]
    true = exact.column_squares(exact.asarray(tile, "float64"))
    error = exact.xp.abs(exact.asarray(squares, "float64") - true) / (true + 1e-300)
    # Shifting the values and adding up the tiles round too.
    return exact.xp.max(error) + 3 * EPSILON["float32"]


def usual_squares(exact: Backend, tile: Array) -> Array:
    """For each column, the upper quartile of its squared steps between a few rows."""
    rows = exact.asarray(tile[:: max(1, tile.shape[0] // _USUAL_ROWS), :], "float64")
    steps = (rows - exact.xp.roll(rows, 1, axis=0)) ** 2 / 2
    return exact.xp.sort(steps, axis=0)[3 * (rows.shape[0] - 1) // 4, :]


def swamping(exact: Backend, scatter: Array, usual: Array, n_rows: int) -> Array:
    """What an outlying row adds to the error of a float32 `scatter`.

    The terms that follow it are lost whole, in every column that it reaches, so their errors add
    up instead of cancelling. That hides the small variances between those columns.
    """
    xp = exact.xp
    squares = xp.linalg.diagonal(scatter)
    swamped = (squares > (_SWAMPING + _LONG_TAIL * n_rows) * usual) & (usual > 0)
    if exact.is_host and not swamped.any():
        return 0.0
    weights = exact.asarray(swamped, "float64") / (squares + 1e-300)
    # Squared correlations count how many such columns share their outliers.
    partners = (xp.tril(scatter, k=-1) ** 2 @ weights) * weights
    return _LOST_TERMS * EPSILON["float32"] * xp.max(partners)
