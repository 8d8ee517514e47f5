"""The features that make up a component."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from xpca.plot._arguments import (
    Fitted,
    checked_components,
    checked_count,
    component_title,
    feature_names,
    loadings_on,
    model_of,
    strongest,
)
from xpca.plot._canvas import (
    INK,
    LITERAL,
    add_legend,
    axes_or_new,
    component_colour,
    shortened_apart,
)


def loadings(
    pca: Fitted,
    components: int | Sequence[int] = 0,
    *,
    top: int = 15,
    names: Sequence[object] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Bars for the `top` features with the largest loadings on one component, or on several.

    Parameters
    ----------
    components : int or list of int
        Each one gets bars of its own colour.
    top : int
        How many features to show.
    names : list, optional
        Names for the features, in place of the fitted ones.
    """
    model = model_of(pca)
    chosen = checked_components(model, components)
    names = feature_names(model, names)
    values = loadings_on(model, chosen)
    features = strongest(values, checked_count(top, "top"))
    titles = [component_title(model, index) for index in chosen]

    ax = axes_or_new(ax, (6.8, 1.4 + len(features) * max(0.22, 0.12 * len(chosen))))
    places, height = np.arange(len(features)), 0.8 / len(chosen)
    bars = [
        ax.barh(places - 0.4 + (i + 0.5) * height, column, height, color=component_colour(i))
        for i, column in enumerate(values[features].T)
    ]
    ax.axvline(0, color=INK, linewidth=0.8)
    ax.set_yticks(places, shortened_apart([names[feature] for feature in features]), **LITERAL)
    ax.set_ylim(len(features) - 0.4, -0.6)
    ax.locator_params(axis="x", nbins=6)
    ax.set_xlabel(f"Loading on {titles[0]}" if len(chosen) == 1 else "Loading")
    if len(features) < len(names):
        ax.set_title(f"The largest {len(features)} of {len(names):,} features")
    if len(chosen) > 1:
        add_legend(ax, [group[0] for group in bars], titles)
    return ax
