"""The rows in a plane: that of two components, or that of two features."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke
from scipy.optimize import isotonic_regression

from xpca._model.model import Model
from xpca._sources import Block
from xpca.plot._arguments import (
    Fitted,
    checked_components,
    checked_count,
    component_title,
    feature_names,
    loadings_on,
    model_of,
    source_for,
    strongest,
)
from xpca.plot._canvas import INK, LITERAL, ORANGE, TAG, add_legend, axes_or_new, shortened_apart
from xpca.plot._cloud import Cloud
from xpca.plot._marks import Limits, Names, Rings
from xpca.plot._rows import Measures, as_column, carrying, prepared_columns

_AXIS_COLOURS = (ORANGE, INK, "tab:green", "tab:purple", "tab:olive", "tab:pink")
# Distance between the names beside a biplot's arrows, as a share of the height.
_LINE_HEIGHT = 0.055
NAMED_POINTS = 10


def scores(
    pca: Fitted,
    X: Any,
    labels: Any = None,
    *,
    components: Sequence[int] = (0, 1),
    text: Any = None,
    named: int = NAMED_POINTS,
    limits: Limits | None = None,
    density: bool | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The rows of X along two components, coloured by `labels`.

    Parameters
    ----------
    labels : array or str, optional
        A class or a number for each row, or the name of a column of the files in X.
    components : pair of int
        The components along the two axes.
    text : array or str, optional
        A name for each row, or the name of a column. It is written beside the `named` rows that
        are farthest from the centre.
    limits : pair of float, optional
        Rows whose T² or squared error is over these get a ring. `control_limits` gives them.
    density : bool, optional
        Whether to draw a density in place of points. By default, past 50,000 rows.
    """
    return ScoreMap(pca, X, labels, components, density, text, named, limits).draw(axes_or_new(ax))


def biplot(
    pca: Fitted,
    X: Any,
    labels: Any = None,
    *,
    components: Sequence[int] = (0, 1),
    text: Any = None,
    named: int = NAMED_POINTS,
    limits: Limits | None = None,
    top: int = 8,
    names: Sequence[object] | None = None,
    density: bool | None = None,
    ax: Axes | None = None,
) -> Axes:
    """`scores`, with an arrow for each of the `top` features that load most on the two components.

    The arrows are the loadings times one common factor, which the title gives. `names` replace
    the features' fitted names, and the other parameters are those of `scores`.
    """
    names, top = feature_names(model_of(pca), names), checked_count(top, "top")
    score_map = ScoreMap(pca, X, labels, components, density, text, named, limits)
    return score_map.draw_with_arrows(axes_or_new(ax, (7.6, 5.2)), names, top)


def axes(
    pca: Fitted,
    X: Any,
    *,
    features: Sequence[int | str] | None = None,
    components: int | Sequence[int] | None = None,
    names: Sequence[object] | None = None,
    density: bool | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Two columns of X, with principal axes as arrows of length √variance from the mean.

    With more than two features, an arrow is the axis's projection on this plane. The columns are
    drawn after the model's `preprocess`, and centred and scaled if it scales or weights them.

    Parameters
    ----------
    features : pair of int or str, optional
        The columns, by position or name. By default, those that load most on the components.
    components : int or list of int, optional
        The axes to draw. By default, the first two.
    names : list, optional
        Names for the features, in place of the fitted ones.
    density : bool, optional
        As in `scores`.
    """
    model = model_of(pca)
    if components is None:
        components = range(min(2, len(model.variances)))
    chosen = checked_components(model, components)
    names = feature_names(model, names)
    values = loadings_on(model, chosen)
    pair = _feature_pair(features, names, values)
    if left_out := [names[column] for column in pair if not model.weights[column]]:
        raise ValueError(f"The model leaves out {left_out[0]!r}. Choose other features.")
    source = source_for(pca, X)
    reading = Measures(model, [0]).of(source, [None, None])
    place = partial(_feature_plane, replace(model, moments=None), pair)
    cloud = Cloud(replace(reading, measure=place), density)
    ax = axes_or_new(ax)
    cloud.draw(ax)

    centre = np.zeros(2) if model.is_scaled else model.mean[pair]
    colours = [_AXIS_COLOURS[position % len(_AXIS_COLOURS)] for position in range(len(chosen))]
    for projection, colour in zip(values[pair].T, colours, strict=True):
        _arrow(ax, centre, centre + projection, colour, width=2)
        ax.update_datalim([centre + projection])
    lines = [Line2D([], [], color=colour, linewidth=2) for colour in colours]
    add_legend(ax, lines, [component_title(model, index) for index in chosen], inside=True)
    unit = " (scaled)" if model.is_scaled else ""
    across, up = shortened_apart([names[column] for column in pair])
    ax.set_xlabel(across + unit, **LITERAL)
    ax.set_ylabel(up + unit, **LITERAL)
    # Equal scales keep right angles and lengths true.
    ax.autoscale()
    ax.set_aspect("equal", adjustable="datalim")
    return ax


class ScoreMap:
    """The rows' scores on two components, read once for any number of pictures."""

    def __init__(
        self,
        pca: Fitted,
        X: Any,
        labels: Any,
        components: Sequence[int] = (0, 1),
        density: bool | None = None,
        text: Any = None,
        named: int = NAMED_POINTS,
        limits: Limits | None = None,
    ) -> None:
        self.model = model = model_of(pca)
        self.pair = checked_components(model, components, 2)
        deviations = np.ones(2) if model.options.whiten else np.sqrt(model.variances[self.pair])
        self.names = None if text is None else Names(checked_count(named, "named"), deviations)
        self.rings = None if limits is None else Rings(limits)
        columns = [as_column(labels, "labels"), as_column(text, "text")]
        measures = Measures(model, self.pair, distances=limits is not None)
        rows = measures.of(source_for(pca, carrying(X, *columns)), columns)
        self.cloud = Cloud(rows, density, self.rings, self.names)

    def draw(self, ax: Axes) -> Axes:
        return self._mark_rows(self._draw_cloud(ax))

    def without_marks(self) -> "ScoreMap":
        plain = copy(self)
        plain.rings = plain.names = None
        return plain

    def _draw_cloud(self, ax: Axes) -> Axes:
        self.cloud.draw(ax)
        across, up = (component_title(self.model, index) for index in self.pair)
        ax.set(xlabel=across, ylabel=up)
        return ax

    def _mark_rows(self, ax: Axes) -> Axes:
        for marks in (self.rings, self.names):
            if marks is not None:
                marks.draw(ax)
        return ax

    def draw_with_arrows(self, ax: Axes, names: Sequence[object], top: int) -> Axes:
        self._draw_cloud(ax)
        values = loadings_on(self.model, self.pair)
        features = strongest(values, top)
        reach = np.abs([ax.get_xlim(), ax.get_ylim()]).max(axis=1)
        # The sides are left free for the names.
        ax.set(xlim=(-1.5 * reach[0], 1.5 * reach[0]), ylim=(-reach[1], reach[1]))
        longest = np.max(np.abs(values[features]) / reach)
        factor = float(f"{0.7 / longest:.2g}") if longest else 1.0
        tips = factor * values[features]
        _name_at_sides(ax, tips, shortened_apart([names[feature] for feature in features], 24))
        for tip in tips:
            _arrow(ax, np.zeros(2), tip, INK, width=1.2)
        ax.set_title(f"Arrows: loadings × {factor:g}, for {len(tips)} of {len(names):,} features")
        return self._mark_rows(ax)


def _feature_plane(model: Model, pair: list[int], block: Block) -> np.ndarray:
    points = prepared_columns(model, block, pair)
    return (points - model.mean[pair]) / model.spread[pair] if model.is_scaled else points


def _feature_pair(
    features: Sequence[int | str] | None, names: Sequence[object], loadings: np.ndarray
) -> list[int]:
    if features is None:
        leaders = [*strongest(loadings[:, :1], 1), *strongest(loadings[:, -1:], 2)]
        features = sorted(list(dict.fromkeys(map(int, leaders)))[:2])
    if len(features) != 2:
        raise ValueError(f"The plot needs two features, and has {list(features)}.")
    pair = [names.index(f) if isinstance(f, str) and f in names else f for f in features]
    for column in pair:
        if not isinstance(column, Integral) or not 0 <= int(column) < len(names):
            raise ValueError(
                f"There is no feature {column!r}. Give a name or a position under {len(names)}."
            )
    return [int(column) for column in pair]


def _arrow(ax: Axes, start: np.ndarray, tip: np.ndarray, colour: str, width: float) -> None:
    style = {"arrowstyle": "-|>", "shrinkA": 0, "shrinkB": 0, "color": colour, "linewidth": width}
    halo = [withStroke(linewidth=width + 1.5, foreground="white")]
    ax.annotate("", tuple(tip), tuple(start), arrowprops={**style, "path_effects": halo})


def _name_at_sides(ax: Axes, tips: np.ndarray, names: Sequence[str]) -> None:
    """List the names at the sides, with a line to each tip, since arrows often coincide."""
    low, high = ax.get_ylim()
    for side, edge, on_side in (("left", 0.01, tips[:, 0] < 0), ("right", 0.99, tips[:, 0] >= 0)):
        members = sorted(np.flatnonzero(on_side).tolist(), key=lambda member: tips[member, 1])
        heights = _spread_apart((tips[members, 1] - low) / (high - low))
        for member, height in zip(members, heights, strict=True):
            ax.annotate(
                names[member],
                tuple(tips[member]),
                (edge, height),
                textcoords="axes fraction",
                ha=side,
                va="center",
                fontsize="small",
                bbox=TAG,
                arrowprops={
                    "arrowstyle": "-",
                    "linestyle": ":",
                    "linewidth": 0.7,
                    "relpos": (1 - edge, 0.5),
                },
                **LITERAL,
            )


def _spread_apart(heights: np.ndarray) -> np.ndarray:
    """The places nearest to the rising `heights` that are a line apart and within the axes."""
    gap = min(_LINE_HEIGHT, 1 / (len(heights) + 1))
    stacked = gap * np.arange(len(heights))
    return stacked + isotonic_regression(heights - stacked).x.clip(gap, 1 - gap * len(heights))
