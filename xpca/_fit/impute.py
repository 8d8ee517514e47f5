"""Fit data with gaps by regularised iterative PCA (Josse and Husson, 2012).

Each round fits the data as the last round's model completes it, until the model stays put.
"""

from __future__ import annotations

import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xpca._accuracy import allowed_residual
from xpca._backend import backend_of, to_numpy
from xpca._errors import InputError, Message, Option
from xpca._fit.anderson import DEPTH, Anderson
from xpca._fit.data import fit_data
from xpca._model.gaps import Completion, Gaussian
from xpca._model.model import Model
from xpca._options import Options
from xpca._sources import Block, Source, Work

_MOST_ROUNDS = 300
# A round's own error is kept to this share of the last change, and at the end of the tolerance.
_OF_CHANGE = 1e-3
_OF_TOLERANCE = 0.25
_NAMED_COLUMNS = 5


def fit_with_gaps(source: Source, options: Options) -> Model:
    started = time.perf_counter()
    count = _checked_count(source, options)
    survey = _survey(source, count)
    if not survey.gaps:
        model = fit_data(source, replace(options, missing="error"))
        report = replace(model.report, passes=model.report.passes + 1)
        return replace(model, options=options, report=report)

    tol, width = options.tolerance(source.layout.dtype), len(survey.mean)
    used = Gaussian(survey.mean, np.ones(width), np.zeros((width, count)), 0.0)
    extrapolate: _Extrapolation | None = None
    passes, change, history = 1, 1.0, []
    for _ in range(options.max_iter or _MOST_ROUNDS):
        own_tol = max(_OF_TOLERANCE * tol, _OF_CHANGE * min(change, 1.0))
        completed = Completion(used).over(source)
        model = _moved(
            fit_data(completed, replace(options, missing="error", tol=own_tol)), used.mean
        )
        passes += model.report.passes
        history.append(float(model.variances.sum()))
        found = Gaussian.of(model)
        drift = _drift(model, used, found, tol)
        residuals = drift + _in_terms_of(tol, model, own_tol)
        change = float(drift.max())
        # Further rounds can't mend what the solver itself left.
        settled = change <= _OF_TOLERANCE * tol and own_tol == _OF_TOLERANCE * tol
        if residuals.max() <= tol or settled:
            break
        if extrapolate is None:
            used, extrapolate = found, _Extrapolation(found)
        else:
            used = extrapolate(used, found)

    converged = bool(residuals.max() <= tol)
    shortfall = Message(
        f"The filled values were still changing after {len(history)} rounds: the largest residual "
        f"is {residuals.max():.1e}, with ",
        *(Option("tol", tol), ". Raise ", Option("max_iter"), " or ", Option("tol")),
        ", or ask for fewer components: those that are only noise settle slowly.",
    )
    report = replace(
        model.report,
        reason=f"{survey.gaps:,} gaps filled in {len(history)} rounds; {model.report.reason}",
        passes=passes,
        residuals=residuals,
        converged=converged,
        history=tuple(history),
        seconds=time.perf_counter() - started,
        iterations=len(history),
        shortfall="" if converged else (settled and model.report.shortfall) or shortfall,
    )
    return replace(model, options=options, report=report)


def _checked_count(source: Source, options: Options) -> int:
    if source.layout.density is not None:
        raise InputError(
            Option("missing", "impute"),
            " needs dense data: in a sparse matrix, an absent entry is a zero and "
            "not a gap. Pass a dense array with NaN in the gaps.",
        )
    count = options.n_components
    if not isinstance(count, int):
        raise InputError(
            *(Option("missing", "impute"), " needs a count of components, not "),
            Option("n_components", count),
            ", because the filled values depend on it. Pass a whole number.",
        )
    # The first fit refuses a larger count.
    return min(count, source.layout.n_columns)


class _Survey(NamedTuple):
    gaps: int
    weighted: bool
    """Whether any row has a weight above zero."""
    weight: np.ndarray
    """For each column, of its observed values."""
    mean: np.ndarray
    """Of the observed values, and exactly their value if they are all equal."""


def _survey(source: Source, count: int) -> _Survey:
    layout, rates = source.layout, source.resources.backend.rates
    width = layout.n_columns
    history_bytes = 8 * 5 * DEPTH * width * (count + 2)
    source.resources.budget.require(history_bytes, "Filling the gaps")
    work = Work(80 * width / rates.bandwidth, result_bytes=16 * width, label="finding gaps")
    survey = source.reduce(_block_survey, _merge_surveys, work)
    empty = np.flatnonzero(survey.weight == 0)
    # Where every column is empty for want of weights, the fit itself says so.
    if len(empty) and survey.weighted:
        named = [repr(layout.names[j]) if layout.names else str(j) for j in empty[:_NAMED_COLUMNS]]
        others = f" and {len(empty) - len(named)} more" if len(empty) > len(named) else ""
        raise InputError(
            f"No value is observed in column {', '.join(named)}{others}, so there is nothing to "
            "fill the gaps from. Drop empty columns."
        )
    return survey


def _block_survey(block: Block) -> _Survey:
    backend = backend_of(block.values).float64_backend
    xp, values = backend.xp, block.values
    weights = np.ones(values.shape[0]) if block.weights is None else to_numpy(block.weights)
    with backend.active(), np.errstate(invalid="ignore"):
        total = None
        for span, tile in backend.tiles(
            values, None, "float64", backend.tile_rows(values, "float64", 8)
        ):
            tile_weights = backend.asarray(weights[span])
            observed = ~xp.isnan(tile)
            counted = xp.isfinite(tile) & (tile_weights > 0)[:, None]
            # Taken about one of its own values, a constant column's mean is exact.
            anchor = xp.max(xp.where(counted, tile, -xp.inf), axis=0)
            anchor = xp.where(xp.isfinite(anchor), anchor, 0.0)
            weight = to_numpy(tile_weights @ xp.astype(observed, xp.float64))
            sums = to_numpy(tile_weights @ xp.where(counted, tile - anchor, 0.0))
            mean = to_numpy(anchor) + sums / np.where(weight > 0, weight, 1)
            part = _Survey(int(xp.count_nonzero(~observed)), bool(weights.any()), weight, mean)
            total = part if total is None else _merge_surveys(total, part)
    assert total is not None
    return total


def _merge_surveys(left: _Survey, right: _Survey) -> _Survey:
    weight = left.weight + right.weight
    share = right.weight / np.where(weight > 0, weight, 1)
    mean = left.mean + share * (right.mean - left.mean)
    return _Survey(left.gaps + right.gaps, left.weighted or right.weighted, weight, mean)


def _moved(model: Model, origin: np.ndarray) -> Model:
    """The model of the data itself, from that of the data less `origin`."""
    moments = model.moments and model.moments._replace(shift=origin, offset=model.moments.mean)
    return replace(model, mean=origin + model.mean, moments=moments)


def _drift(model: Model, used: Gaussian, found: Gaussian, tol: float) -> np.ndarray:
    """For each pair, the residual that the change from `used` to `found` amounts to."""
    variances, axes = model.variances, model.components.T.astype(np.float64)
    if not variances[0]:
        return np.zeros(len(variances))
    new, old = (g.factors @ (g.factors.T @ axes) + g.noise * axes for g in (found, used))
    moved = np.maximum(np.abs(found.mean - used.mean) - np.spacing(np.abs(found.mean)), 0)
    drift = np.linalg.norm((new - old) / variances[0], axis=0) * variances[0]
    drift += np.linalg.norm(moved / found.scale) * np.sqrt(variances)
    drift += 2 * np.abs(used.scale / found.scale - 1).max() * variances
    return tol * drift / allowed_residual(variances, variances[0], tol, model.dtype)


def _in_terms_of(tol: float, model: Model, own_tol: float) -> np.ndarray:
    """The residuals of a fit to `own_tol`, as one to `tol` would report them."""
    variances = model.variances / (model.variances[0] or 1)
    own, asked = (allowed_residual(variances, 1, t, model.dtype) / t for t in (own_tol, tol))
    return model.report.residuals * own / asked


class _Extrapolation:
    """Anderson's method over a model's parameters, each in the unit of the first model's."""

    def __init__(self, first: Gaussian) -> None:
        self._first = first
        self._anderson = Anderson()
        spreads = np.sqrt(np.sum(first.factors**2, axis=0) + first.noise)
        self._spreads = np.where(spreads > 0, spreads, spreads[0])

    def __call__(self, used: Gaussian, found: Gaussian) -> Gaussian:
        # Factors are fixed only up to a rotation, so take the one nearest to the last.
        left, _, right = np.linalg.svd((found.factors / self._spreads[0]).T @ used.factors)
        found = found._replace(factors=found.factors @ (left @ right))
        return self._unpacked(self._anderson.next_point(self._packed(used), self._packed(found)))

    def _packed(self, gaussian: Gaussian) -> np.ndarray:
        first, unit = self._first, self._spreads[-1]
        mean = (gaussian.mean - first.mean) / (first.scale * unit)
        scale, factors = np.log(gaussian.scale / first.scale), gaussian.factors / self._spreads
        return np.concatenate([mean, scale, factors.ravel(), [gaussian.noise**0.5 / unit]])

    def _unpacked(self, point: np.ndarray) -> Gaussian:
        first, unit = self._first, self._spreads[-1]
        mean, scale, factors, noise = np.split(point, [len(first.mean), 2 * len(first.mean), -1])
        return Gaussian(
            first.mean + mean * first.scale * unit,
            first.scale * np.exp(scale),
            factors.reshape(first.factors.shape) * self._spreads,
            float(noise[0] * unit) ** 2,
        )
