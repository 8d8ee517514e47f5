"""Quantiles of T² and the squared error for new Gaussian rows, from the training spectrum.

Textbook limits take the fitted axes for the true ones. But axes are fitted to their own rows, so
new rows have smaller scores and larger errors, by much when rows are few. Leaving a row out
measures that, and needs no rows: given the scatter S, a Gaussian row is S^½ u for a direction u
drawn uniformly, whatever the true covariance. Each statistic is simulated this way beside a control
variate: the same statistic under fixed axes, whose distribution is known. The simulation only
corrects the control's quantile, so it adds no noise where there is little to correct.
"""

import math

import numpy as np
from scipy import special
from scipy.interpolate import make_interp_spline
from scipy.optimize import brentq

_DRAWS = 8000
_REFITS = 2000
# The effect of rescaling is a mean over the columns, and this many suffice to estimate it.
_MOST_COLUMNS = 256
_DRAWS_AT_ONCE = 250
# Simulated values are averaged between these quantiles.
_BANDS = np.array([0, 0.1, 0.4, 0.7, 0.87, 0.96, 0.99, 0.9985])
# The trapezoid rule's error is about exp(-π² / step).
_STEP = 0.6
_REACH = 15


def hotelling_limit(count: int, freedom: float, alpha: float) -> float:
    """The exact limit for `count` given axes. `freedom` is n − 1."""
    return _to_covariance_units(freedom) * _hotelling_control(count, freedom, alpha)


def limits_from_spectrum(
    spectrum: np.ndarray, count: int, freedom: float, alpha: float, scaled: int = 0
) -> tuple[float, float]:
    """Both limits for the first `count` of these positive, falling variances.

    The limits allow for `scaled` columns having been divided by their sample spread.
    """
    residual = spectrum[count:].sum()
    shares = spectrum / residual
    rng = np.random.default_rng(0)
    root = _with_random_axes(shares, scaled, rng) if scaled else None
    batches = []
    for _ in range((_DRAWS if root is None else _REFITS) // _DRAWS_AT_ONCE):
        rows = _directions(len(shares), freedom, rng)
        squares = rows[:, :-1] ** 2
        controls = np.array([squares[:, :count].sum(axis=1), squares[:, count:] @ shares[count:]])
        if root is None:
            statistics = _left_out(squares, shares, count, freedom)
        else:
            statistics = _left_out_and_rescaled(rows, root, count)
        batches.append([*controls / (1 - controls), *statistics])
    t2_controls, error_controls, t2, errors = np.hstack(batches)

    control = _hotelling_control(count, freedom - 1, alpha)
    t2_limit = _matching_quantile(control, t2_controls, t2)
    share = _weighted_quantile(shares[count:], freedom, alpha)
    error_limit = residual * _matching_quantile(share / (1 - share), error_controls, errors)
    # The simulated fits lack one row. Correct T² for that as far as it behaves like its control.
    t2_limit *= (_hotelling_control(count, freedom, alpha) / control) ** min(1, t2_limit / control)
    error_limit *= (freedom - count - 1) / (freedom - count)
    return _to_covariance_units(freedom) * t2_limit, float(
        _to_covariance_units(freedom) * error_limit
    )


def _hotelling_control(count: int, freedom: float, alpha: float) -> float:
    left = float(special.betaincinv((freedom - count + 1) / 2, count / 2, alpha))
    return (1 - left) / left


def _to_covariance_units(freedom: float) -> float:
    """The factor from the scatter to the covariance, allowing for the fitted mean's own error."""
    return freedom * (1 + 1 / (freedom + 1))


def _directions(size: int, freedom: float, rng: np.random.Generator) -> np.ndarray:
    """Uniform unit vectors of `freedom` entries: the first `size`, then the length of the rest."""
    others = np.sqrt(2 * rng.standard_gamma((freedom - size) / 2, (_DRAWS_AT_ONCE, 1)))
    rows = np.hstack([rng.standard_normal((_DRAWS_AT_ONCE, size)), others])
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def _left_out(
    squares: np.ndarray, scatter: np.ndarray, count: int, freedom: float
) -> tuple[np.ndarray, np.ndarray]:
    """T², and the squared error over the residual scatter, under the fit without each row."""
    # Without the row, the eigenvalues interlace the old ones, so this circle separates the kept
    # ones from the rest. Contour integrals of the resolvent over it give both statistics, and the
    # Sherman–Morrison formula gives the resolvent without a new decomposition.
    turns, weights = _half_circle(freedom)
    circle = scatter[count] * turns
    poles = scatter[:, None] / (scatter[:, None] - circle)
    before = (squares @ poles.view(float)).view(complex)
    after = before / (1 - before)
    t2 = after.real @ weights
    error = -(circle * after).real @ weights
    residual = 1 - (circle * np.log1p(-before)).real @ weights
    return t2, error / residual


def _with_random_axes(scatter: np.ndarray, width: int, rng: np.random.Generator) -> np.ndarray:
    """A root of a scatter with this spectrum. The limits hardly depend on its axes."""
    columns = max(len(scatter), min(width, _MOST_COLUMNS))
    axes = np.linalg.qr(rng.standard_normal((columns, len(scatter))))[0].T
    return np.sqrt(scatter)[:, None] * axes


def _left_out_and_rescaled(
    directions: np.ndarray, root: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """As `_left_out`, where the scales change too. That leaves no shortcut, so each is refitted."""
    root = np.vstack([root, np.zeros(root.shape[1])])
    spreads, results = np.linalg.norm(root, axis=0), []
    for direction in directions:
        row = direction @ root
        rest = root - np.outer(direction, row)
        lengths = np.linalg.norm(rest, axis=0) / spreads
        _, singular, axes = np.linalg.svd(rest / lengths, full_matrices=False)
        scores = axes[:count] @ (row / lengths)
        whitened, error = scores / singular[:count], row / lengths - scores @ axes[:count]
        results.append((whitened @ whitened, error @ error / np.sum(singular[count:] ** 2)))
    t2, errors = np.transpose(results)
    return t2, errors


def _half_circle(freedom: float) -> tuple[np.ndarray, np.ndarray]:
    """Points and weights for a mean over the unit circle, crowded near 1, where the poles are."""
    steps = np.arange(-_REACH - math.log(freedom), _REACH, _STEP)
    weights = 1 / np.cosh(steps)
    return np.exp(2j * np.arctan(np.exp(steps))), weights / weights.sum()


def _matching_quantile(value: float, controls: np.ndarray, statistics: np.ndarray) -> float:
    """The value that ranks among `statistics` as `value` does among `controls`."""
    edges = (_BANDS * len(controls)).astype(int)
    known, wanted = (
        np.append(0, np.add.reduceat(np.sort(sample), edges)[:-1] / np.diff(edges))
        for sample in (controls, statistics)
    )
    return float(make_interp_spline(known, wanted, k=1)(value))


def _weighted_quantile(weights: np.ndarray, freedom: float, alpha: float) -> float:
    """What Σ weights u² exceeds with chance alpha, for a unit vector u of `freedom` entries."""
    counts = np.append(np.ones(len(weights)), freedom - len(weights))
    weights = np.append(weights, 0.0)
    wanted = -special.ndtri(alpha)

    def excess(log_level: float) -> float:
        return _normal_score(weights / math.exp(log_level) - 1, counts) - wanted

    lowest, highest = math.log(weights[0] * 1e-20 / freedom), math.log(weights[0]) - 1e-12
    if excess(lowest) >= 0 or excess(highest) <= 0:
        return math.exp(lowest if alpha > 0.5 else highest)
    return math.exp(brentq(excess, lowest, highest))


def _normal_score(weights: np.ndarray, counts: np.ndarray) -> float:
    """The z that a normal exceeds as often as Σ weights χ²(counts) exceeds 0, by saddlepoint."""
    low, high = (1 - 1e-15) / weights.min(), (1 - 1e-15) / weights.max()
    saddle = brentq(
        lambda t: counts @ (weights / (1 - t * weights)), low, high, xtol=1e-300, disp=False
    )
    tilted = weights / (1 - saddle * weights)
    spread = math.sqrt(counts @ tilted**2 / 2)
    root = math.copysign(math.sqrt(abs(counts @ np.log1p(-saddle * weights))), saddle)
    if abs(root) < 1e-3:
        # At the mean the general form is 0 / 0.
        return root + counts @ tilted**3 / spread**3 / 6
    return root + math.log(saddle * spread / root) / root
