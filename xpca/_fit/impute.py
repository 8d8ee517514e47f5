"""Fit data with gaps by regularised iterative PCA (Josse and Husson, 2012).

Each round fits the data as the last round's model completes it, until the model stays put.
"""

from __future__ import annotations

import time
from dataclasses import replace

import numpy as np

from xpca._accuracy import allowed_residual
from xpca._errors import InputError, Message, Option
from xpca._fit.anderson import DEPTH, Anderson
from xpca._fit.data import fit_data
from xpca._model.gaps import Completion, Gaussian
from xpca._model.model import Model
from xpca._operators.gaps import observe
from xpca._options import Options
from xpca._sources import Source

_MOST_ROUNDS = 300
# A round's own error is kept to this share of the last change, and at the end of the tolerance.
_OF_CHANGE = 1e-3
_OF_TOLERANCE = 0.25


def fit_with_gaps(source: Source, options: Options) -> Model:
    started = time.perf_counter()
    count = _checked_count(source, options)
    history_bytes = 8 * 5 * DEPTH * source.layout.n_columns * (count + 2)
    source.resources.budget.require(history_bytes, "Filling the gaps")
    observed = observe(source)
    if not observed.n_gaps:
        model = fit_data(source, replace(options, missing="error"))
        report = replace(model.report, passes=model.report.passes + 1)
        return replace(model, options=options, report=report)

    tol, width = options.tolerance(source.layout.dtype), len(observed.mean)
    used = Gaussian(observed.mean, np.ones(width), np.zeros((width, count)), 0.0)
    extrapolate: _Extrapolation | None = None
    passes, change, history = 1, 1.0, []
    for _ in range(options.max_iter or _MOST_ROUNDS):
        own_tol = max(_OF_TOLERANCE * tol, _OF_CHANGE * min(change, 1.0))
        round_options = replace(options, missing="error", tol=own_tol)
        model = _moved(fit_data(Completion(used).over(source), round_options), used.mean)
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
        Option("tol", tol),
        ". Raise ",
        Option("max_iter"),
        " or ",
        Option("tol"),
        ", or ask for fewer components: those that are only noise settle slowly.",
    )
    report = replace(
        model.report,
        reason=f"{observed.n_gaps:,} gaps filled in {len(history)} rounds; {model.report.reason}",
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
    impute, count = Option("missing", "impute"), options.n_components
    if source.layout.density is not None:
        raise InputError(
            impute,
            " needs dense data: in a sparse matrix, an absent entry is a zero and "
            "not a gap. Pass a dense array with NaN in the gaps.",
        )
    if name := next(iter(options.preparation), None):
        raise InputError(
            impute,
            " fills gaps from a model of the plain or standardised columns, so it can't take ",
            Option("center", False) if name == "center" else Message("this ", Option(name)),
            ". Use ",
            Option("missing", "mean"),
            ".",
        )
    if not isinstance(count, int):
        raise InputError(
            impute,
            " needs a count of components, not ",
            Option("n_components", count),
            ", because the filled values depend on it. Pass a whole number.",
        )
    # The first fit refuses a larger count.
    return min(count, source.layout.n_columns)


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
