"""One self-contained HTML page about a model, and about data seen through it."""

from dataclasses import dataclass
from typing import NamedTuple

import jinja2
import numpy as np

from xpca import __version__
from xpca._accuracy import default_tol
from xpca._model.model import Model
from xpca._sources import Source
from xpca.plot._arguments import feature_names, loadings_on, strongest
from xpca.plot._canvas import percent, printable
from xpca.plot._report.figures import figures
from xpca.plot._report.outliers import ALPHA, find_outliers


@dataclass(frozen=True)
class Contents:
    """What the page shows."""

    title: str
    inputs: tuple[str, ...] = ()
    label: str | None = None
    """The carried column that colours the rows. By default, the first that holds a few classes."""
    image_shape: tuple[int, ...] | None = None
    components: int = 12
    top: int = 10
    """How many features of each component, and how many rows of each kind of outlier."""


class _Feature(NamedTuple):
    name: object
    loading: float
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
    outliers = None if source is None else find_outliers(model, source, contents.top)
    label = contents.label or (outliers.class_column if outliers else None)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("xpca.plot._report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(percent=percent, printable=printable, number="{:.4g}".format)
    environment.filters["count"] = "{:,.0f}".format
    return environment.get_template("page.html").render(
        contents=contents,
        model=model,
        report=model.report,
        tol=model.options.tol or default_tol(model.dtype),
        components=_components(model, contents),
        figures=figures(model, source, label, contents.image_shape),
        outliers=outliers,
        alpha=ALPHA,
        version=__version__,
    )


def _components(model: Model, contents: Contents) -> list[_Component]:
    names = feature_names(model)
    shares = model.ratios[: contents.components]
    components = []
    for index, (share, cumulative) in enumerate(zip(shares, np.cumsum(shares), strict=True)):
        loadings = loadings_on(model, [index])
        largest = np.abs(loadings).max()
        features = [
            _Feature(names[feature], loading, abs(loading) / largest)
            for feature in strongest(loadings, contents.top)
            if (loading := loadings[feature, 0])
        ]
        variance, residual = model.variances[index], model.report.residuals[index]
        components.append(
            _Component(f"PC{index + 1}", variance, share, cumulative, residual, features)
        )
    return components
