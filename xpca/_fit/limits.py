"""Control limits for T² and the squared error, from a stored covariance or the training data."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from operator import add

import numpy as np
from scipy import special

from xpca._accuracy import negligible_variance
from xpca._backend import to_numpy
from xpca._backend.cpu.threads import BLAS_THREADS
from xpca._errors import InputError, Option
from xpca._fit.data import fit_data
from xpca._fit.quantiles import hotelling_limit, limits_from_spectrum
from xpca._model.apply import HotellingT2, SquaredErrors
from xpca._model.gaps import Completion
from xpca._model.model import ROUNDING_MARGIN, Model
from xpca._operators.covariance import held_covariance
from xpca._operators.gram import Gram
from xpca._operators.held import Factor, Matrix
from xpca._operators.moments import Form, take_moments
from xpca._operators.prepared import prepared
from xpca._operators.preprocessing import Preprocessing
from xpca._operators.sums import Arithmetic
from xpca._operators.work import moments_work
from xpca._options import Options
from xpca._sources import Block, Source, Work
from xpca._sources.mapped import MappedSource
from xpca._sources.schedule import least_bytes
from xpca._types import EPSILON

# Past this size, the whole spectrum costs more than a second fit.
_LARGEST_SPECTRUM = 4000
_FLOAT64 = Arithmetic("float64")
_HELD_OUT_SHARE = 0.1
_FEWEST_TO_HOLD_OUT = 1000
# With more rows than this, the scales' own error is small, and a formula allows for it.
_MOST_ROWS_TO_REFIT = 80
# The variance that the components leave is trusted if it is this far above a matrix's rounding.
_RESOLVED = 1e3
_SAME_DATA = 1e-3


def control_limits(model: Model, alpha: float, source: Source | None) -> tuple[float, float]:
    """What T² and the squared error of a new row each exceed with chance `alpha`."""
    if not (isinstance(alpha, Real) and 0 < alpha < 1):
        raise InputError(Option("alpha"), f" must be a share between 0 and 1, not {alpha!r}.")
    if not model.options.center:
        raise InputError(
            "Control limits hold for rows that scatter about the model's mean, so not with ",
            Option("center", False),
            ". Centre the data, or take quantiles of the two measures on rows that you held out.",
        )
    alpha, of_prepared = float(alpha), model.of_prepared_rows()
    if not model.max_rank:
        return 0.0, model.rounding_limit()
    if model.moments is not None:
        preprocessing = Preprocessing.of(model.moments, of_prepared.options)
        operator = held_covariance(model.moments, preprocessing)
        return _from_operator(of_prepared, alpha, operator, preprocessing)
    if source is None:
        raise InputError(
            "This model has no stored covariance, so its limits need the training data. Call "
            "control_limits(alpha, X), with the same sample_weight if the fit had one."
        )
    HotellingT2(model).check(source)
    with source.resources.backend.active():
        return _from_rows(of_prepared, alpha, prepared(source, model.steps(source.layout.dtype)))


def _from_rows(model: Model, alpha: float, source: Source) -> tuple[float, float]:
    options, origin = model.options, np.zeros(len(model.mean))
    if options.missing == "impute" and source.layout.density is None:
        source, origin = Completion(model).over(source), model.mean
    moments_of = partial(take_moments, source, arithmetic=_FLOAT64, scaled=options.rescales_columns)
    preprocessing = Preprocessing.of(moments_of("columns"), options)
    _require_training_data(model, preprocessing, origin)

    n_rows, width = model.n_samples, len(model.mean)
    affordable = min(n_rows, width) <= _LARGEST_SPECTRUM
    transposed = source.transposed() if affordable and width > n_rows else None
    shorter = transposed or source
    is_steep = 1 - model.ratios.sum() < _RESOLVED * EPSILON[model.dtype]
    form: Form = "factor" if is_steep or (transposed is None and width > n_rows) else "scatter"
    needed = least_bytes(moments_work(shorter, form, _FLOAT64), shorter.layout.n_columns)
    budget = source.resources.budget
    if not (affordable and budget.allows(needed)) and n_rows >= _FEWEST_TO_HOLD_OUT:
        return _from_held_out(model, alpha, source)
    budget.require(needed, "control_limits", "fit on fewer columns")
    if transposed is None:
        operator = held_covariance(moments_of(form), preprocessing)
    else:
        operator = Gram(transposed, preprocessing, source.weights).held(form, _FLOAT64)
    return _from_operator(model, alpha, operator, preprocessing)


def _require_training_data(model: Model, given: Preprocessing, origin: np.ndarray) -> None:
    variances, options = model.column_variances, model.options
    moved = np.abs(given.columns.mean + (origin - model.mean)) - 4 * np.spacing(np.abs(model.mean))
    same = (moved <= _SAME_DATA * np.sqrt(variances)).all()
    same &= (np.abs(given.variances - variances) <= _SAME_DATA * variances).all()
    # An imputation that stopped early filled its gaps otherwise than the finished model does.
    stopped_early = options.missing == "impute" and (options.tol or not model.report.converged)
    # Release 0.1.0 counted the rows without weight too.
    same_length = model.n_samples in (given.columns.counted, given.columns.n_rows)
    if not (same_length and (same or stopped_early)):
        raise InputError(
            f"X isn't the data that this model was fitted on ({model.n_samples:,} rows): its count "
            "of rows, means or variances differ. Pass the training data, with the same "
            "sample_weight if the fit had one."
        )


def _from_operator(
    model: Model, alpha: float, operator: Matrix | Factor, preprocessing: Preprocessing
) -> tuple[float, float]:
    count, columns = int(np.count_nonzero(model.variances)), preprocessing.columns
    # With weights, this is the effective count of rows, less one.
    freedom, trace = max(columns.freedom / (1 - columns.freedom), count), preprocessing.trace
    shares, hidden = _spectrum(operator, count, columns.rounding.relative_error(columns.squares))
    shares = shares[: preprocessing.max_rank]
    shares = shares[shares > negligible_variance(shares[0], "float64")]
    if len(shares) >= columns.counted - 1 and columns.counted - 3 < count < len(model.mean):
        raise InputError(
            f"{count} components of {columns.counted} rows leave no row over to measure a new "
            "row's error. Fit fewer components."
        )
    if len(shares) <= count:
        error = model.rounding_limit() + ROUNDING_MARGIN * hidden * trace
        return hotelling_limit(count, freedom, alpha), error
    freedom = max(freedom, len(shares), count + 2)
    standardised = model.options.scale in (True, "correlation")
    refits = standardised and freedom <= _MOST_ROWS_TO_REFIT
    n_scaled = int(np.count_nonzero(columns.squares)) if refits else 0
    with BLAS_THREADS.limited(1):  # The simulation's matrices are too small for threads to pay.
        t2, error = limits_from_spectrum(shares, count, freedom, alpha, n_scaled)
    if standardised and not refits:
        # Where a column's noise happened to be small, so is its scale, and new errors are larger.
        noise = np.maximum(model.column_variances / model.spread**2 - (model.loadings**2).sum(1), 0)
        error *= 1 + 2 * (noise @ noise) / ((noise.sum() or 1) * max(freedom - 2, 1))
    return t2, max(error * trace, negligible_variance(trace, model.dtype))


def _spectrum(operator: Matrix | Factor, count: int, rounding: float) -> tuple[np.ndarray, float]:
    """The falling eigenvalues, and how much variance rounding may have hidden."""
    backend, hidden = operator.backend, 0.0
    if isinstance(operator, Matrix):
        values = to_numpy(backend.xp.linalg.eigvalsh(operator.matrix))[::-1]
        if values[count:].sum() > _RESOLVED * rounding:
            return values, hidden
        # Entries round in proportion to their columns, so correlations show what is real.
        matrix = to_numpy(operator.matrix)
        spreads = np.sqrt(np.abs(matrix.diagonal()))
        units = np.where(spreads > 0, spreads, 1)
        values, vectors = np.linalg.eigh(matrix / np.outer(units, units))
        real = values > 4 * rounding * values[-1]
        hidden = rounding * float(np.any(~real[np.count_nonzero(spreads == 0) :]))
        factor = (vectors[:, real] * np.sqrt(values[real])).T * spreads
    else:
        factor = to_numpy(operator.factor)
    return np.linalg.svdvals(factor) ** 2, hidden


def _held_out_weights(block: Block, held_out: bool) -> np.ndarray:
    rows = block.start + np.arange(block.values.shape[0])
    # Multiples of the golden ratio spread evenly, and follow no period of the data.
    chosen = (rows * (5**0.5 - 1) / 2 % 1 < _HELD_OUT_SHARE) == held_out
    return chosen * (1.0 if block.weights is None else to_numpy(block.weights))


def _without_held_out(block: Block) -> Block:
    return block._replace(weights=_held_out_weights(block, False))


@dataclass(frozen=True)
class _BlockPowers:
    """Sums the powers 0 to 3 of both measures, over a block's held-out rows."""

    t2: HotellingT2
    errors: SquaredErrors
    units: np.ndarray

    def __call__(self, block: Block) -> np.ndarray:
        measures = np.hstack([to_numpy(self.t2(block)), to_numpy(self.errors(block))]) / self.units
        powers = measures.T[None] ** np.arange(4)[:, None, None]
        return powers @ _held_out_weights(block, True)


def _from_held_out(model: Model, alpha: float, source: Source) -> tuple[float, float]:
    """Fit again without some rows, and match a gamma law to those rows' first three moments."""
    count = int(np.count_nonzero(model.variances))
    given = model.options
    options = Options(count, scale=given.scale, tol=given.tol, feature_weight=given.feature_weight)
    refit = fit_data(MappedSource(source, _without_held_out, Work(0, row_bytes=32)), options)
    refit, units = replace(refit, moments=None), np.array([count, model.total_variance])
    f = _BlockPowers(HotellingT2(refit), SquaredErrors(refit), units)
    sums = source.reduce(f, add, f.errors.work(source))
    mean, second, third = sums[1:] / sums[0]
    mean = np.maximum(mean, 1e-100)
    spread = np.sqrt(np.maximum(second - mean**2, (EPSILON["float32"] * mean) ** 2))
    # No sum of squared normals is less skewed than a χ² of its spread.
    skew = np.maximum((third - 3 * mean * second + 2 * mean**3) / spread**3, 2 * spread / mean)
    shape = 4 / skew**2
    t2, error = units * (mean + spread * (special.gammainccinv(shape, alpha) - shape) / shape**0.5)
    return float(t2), max(float(error), negligible_variance(model.total_variance, model.dtype))
