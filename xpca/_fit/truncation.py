"""A model with another count of components, without the data."""

from dataclasses import replace

import numpy as np

from xpca._errors import InputError, Option
from xpca._fit.batches import Accumulated
from xpca._model.model import Model
from xpca._options import Options


def truncate(model: Model, n_components: int | float | str | None) -> Model:
    """The model that a fit with `n_components` gives. Doesn't warn: see its report."""
    options = replace(model.options, n_components=n_components)
    count = _count(model, options.n_components)
    if count is None or count > len(model.variances):
        return _solved_again(model, options)
    report = replace(model.report, residuals=model.report.residuals[:count])
    tol = options.tolerance(model.dtype)
    # An imputation that didn't settle falls short for every component.
    if report.residuals.max() <= tol and options.missing != "impute":
        report = replace(report, converged=True, shortfall="")
    return replace(
        model,
        components=model.components[:count].copy(),
        variances=model.variances[:count],
        options=options,
        report=report,
    )


def _count(model: Model, wanted: int | float | str | None) -> int | None:
    """None for a rule that needs the whole spectrum."""
    if isinstance(wanted, float):
        count = int(np.searchsorted(np.cumsum(model.ratios), wanted, "right")) + 1
        return min(count, max(1, model.max_rank))
    if isinstance(wanted, str):
        return len(model.variances) if wanted == model.options.n_components else None
    return wanted or min(model.n_samples, model.n_kept)


def _solved_again(model: Model, options: Options) -> Model:
    if options.missing == "impute":
        raise InputError(
            f"The gaps were filled from {len(model.variances)} components, and more would fill "
            "them differently. Ask for fewer, or fit again with a larger count."
        )
    if model.moments is None:
        raise InputError(
            f"The model has {len(model.variances)} components, which explain "
            f"{model.ratios.sum():.1%} of the variance, and no stored covariance to find more. Ask "
            "for fewer, or fit again with ",
            Option("n_components", options.n_components),
            ".",
        )
    # The stored covariance is that of the rows with any gaps filled by the means.
    filled = replace(options, missing="error")
    solved = Accumulated.of_model(replace(model, options=filled)).model
    report = replace(solved.report, reason="the stored covariance was decomposed again")
    return replace(
        model,
        components=solved.components,
        variances=solved.variances,
        options=options,
        report=report,
    )
