"""One self-contained HTML page about a model, and about data seen through it."""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xpca._fit.limits import control_limits
from xpca._model.loadings import loadings as loadings_table
from xpca._model.model import Model
from xpca._output.pages import template
from xpca._sources import Source
from xpca._sources.urls import redacted
from xpca.plot._arguments import feature_names, loadings_on, strongest
from xpca.plot._canvas import percent, printable
from xpca.plot._maps import ScoreMap
from xpca.plot._marks import Limits
from xpca.plot._report.figures import figures
from xpca.plot._report.rows import RowSummary


@dataclass(frozen=True)
class Contents:
    """What the page shows."""

    title: str
    inputs: tuple[str, ...] = ()
    label: str | None = None
    """The carried column that colours the rows. By default, the first that holds a few classes."""
    text: str | None = None
    """The carried column that names the rows. By default, the one with the most distinct text."""
    image_shape: tuple[int, ...] | None = None
    components: int = 12
    top: int = 10
    """How many features of each component, and how many rows of each kind of outlier."""
    alpha: float = 0.01
    """The share of new rows that would exceed each control limit."""
    is_training_data: bool = False


class _Feature(NamedTuple):
    name: object
    loading: float
    correlation: float | None
    size: float
    """The loading's magnitude over the component's largest."""


class _Component(NamedTuple):
    name: str
    variance: float
    share: float
    cumulative: float
    residual: float
    features: list[_Feature]


def render(model: Model, source: Source | None, contents: Contents) -> str:
    components = _components(model, contents)
    rows = score_map = None
    if source is not None:
        limits = _limits(model, source, contents)
        rows = RowSummary(model, source, limits, len(components), contents.top, contents.text)
        if len(model.variances) > 1:
            label = contents.label or rows.class_column
            text = contents.text or (None if rows.text_column == label else rows.text_column)
            score_map = ScoreMap(model, source, label, text=text, limits=limits)
    page = template(__name__, "page.html", percent=percent, printable=printable, redacted=redacted)
    return page.render(
        contents=contents,
        model=model,
        report=model.report,
        tol=model.options.tolerance(model.dtype),
        components=components,
        preparation=_preparation(model),
        figures=figures(model, source, score_map, contents.image_shape),
        rows=rows,
    )


def _preparation(model: Model) -> list[str]:
    """What was done to the data before the decomposition, in order."""
    options, n_left_out = model.options, len(model.mean) - model.n_kept
    steps = [f"passed through {step}" for step in options.preprocess]
    steps += [f"stripped of {n_left_out:,} features"] * (n_left_out > 0)
    steps += ["filled where it has gaps"] * (options.missing != "error")
    steps += ["centred" if options.center else "not centred"]
    steps += ["scaled"] * (model.scale is not None)
    return steps + ["weighted by feature"] * (len(set(model.weights) - {0}) > 1)


def _limits(model: Model, source: Source, contents: Contents) -> Limits:
    """The control limits, which take the training data or its stored covariance."""
    with suppress(ValueError):
        t2, error = control_limits(
            model, contents.alpha, source if contents.is_training_data else None
        )
        return t2, (error if len(model.variances) < model.n_kept else None)
    return None, None


def _components(model: Model, contents: Contents) -> list[_Component]:
    names = feature_names(model)
    shares = model.ratios[: contents.components]
    table = loadings_table(model, "correlation")[:, : contents.components]
    correlations = np.where(np.isnan(table), np.array(None), table)
    components = []
    for index, (share, cumulative) in enumerate(zip(shares, np.cumsum(shares), strict=True)):
        loadings = loadings_on(model, [index])
        largest = np.abs(loadings).max()
        features = [
            _Feature(names[feature], loading, correlations[feature, index], abs(loading) / largest)
            for feature in strongest(loadings, contents.top)
            if (loading := loadings[feature, 0])
        ]
        variance, residual = model.variances[index], model.report.residuals[index]
        components.append(
            _Component(f"PC{index + 1}", variance, share, cumulative, residual, features)
        )
    return components
