"""Rows and components as images, and rows beside what the model keeps of them."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from xpca._backend import to_numpy
from xpca._model.apply import Reconstruction
from xpca._model.model import Model
from xpca._sources import Block, Source
from xpca._sources.base import EnoughRows
from xpca.plot._arguments import (
    Fitted,
    checked_count,
    component_title,
    feature_names,
    model_of,
    source_for,
)
from xpca.plot._canvas import (
    BLUE,
    GREY,
    LITERAL,
    add_legend,
    axes_or_new,
    percent,
    shortened_apart,
)
from xpca.plot._rows import prepared_columns

# Each image takes up a unit square at most, with these gaps to the next.
_GAP, _CAPTIONED_GAP = 0.08, 0.26
_INCHES_PER_IMAGE = 1.15
_MOST_NAMED_FEATURES = 30


def images(
    pca: Fitted,
    shape: Sequence[int] | None = None,
    *,
    count: int = 12,
    cmap: str = "RdBu_r",
    ax: Axes | None = None,
) -> Axes:
    """The first `count` components as images, such as eigenfaces.

    Each image is scaled by itself, with zero in the middle of the colours.

    Parameters
    ----------
    shape : tuple of int, optional
        (height, width), or (height, width, 3) for colour. By default, a square.
    cmap : str
        The Matplotlib colour map, for images of one channel.
    """
    model = model_of(pca)
    side = math.isqrt(len(model.mean))
    shape = _checked_shape(model, (side, side) if shape is None else shape)
    components = model.components[: checked_count(count, "count")]
    columns = min(len(components), math.ceil(math.sqrt(3 * len(components))))
    mosaic = _Mosaic(shape, math.ceil(len(components) / columns), columns, _CAPTIONED_GAP)
    ax = mosaic.prepare(ax)
    for index, component in enumerate(components):
        left, right, _, top = mosaic.draw(
            ax, index, 0.5 + component / (2 * abs(component).max()), cmap
        )
        title = component_title(model, index)
        ax.text((left + right) / 2, top - 0.03, title, ha="center", va="bottom", fontsize="small")
    return ax


def reconstruction(
    pca: Fitted,
    X: Any,
    shape: Sequence[int] | None = None,
    *,
    count: int | None = None,
    cmap: str = "gray",
    ax: Axes | None = None,
) -> Axes:
    """The first `count` rows of X, before and after the model rebuilds them from their scores.

    "Before" is after the model's `preprocess`, which it can't undo. Only those rows are read.

    Parameters
    ----------
    shape : tuple of int, optional
        As in `images`. Without it, rows are drawn as curves over the features.
    count : int, optional
        By default, six images or one curve.
    cmap : str
        The Matplotlib colour map, for images of one channel.
    """
    model = model_of(pca)
    shape = None if shape is None else _checked_shape(model, shape)
    count = checked_count((6 if shape else 1) if count is None else count, "count")
    before, after = _first_rows(source_for(pca, X), Reconstruction(model), count)
    if shape is None:
        ax = _draw_curves(axes_or_new(ax), before, after, feature_names(model))
    else:
        ax = _draw_pairs(ax, before, after, shape, cmap)
    ax.set_title(
        f"Rebuilt from k = {len(model.variances)} ({percent(model.ratios.sum())} of the variance)"
    )
    return ax


def _draw_curves(ax: Axes, before: np.ndarray, after: np.ndarray, names: Sequence[object]) -> Axes:
    named = len(names) <= _MOST_NAMED_FEATURES
    marker = "o" if named else ""
    ax.plot(before.T, color=GREY, marker=marker, linewidth=2.5 if named else 1)
    ax.plot(after.T, color=BLUE, marker=marker, linewidth=1, markersize=3)
    add_legend(ax, [Line2D([], [], color=c) for c in (GREY, BLUE)], ["Before", "After"])
    ax.set(xlabel="Feature", ylabel="Value")
    if named:
        ticks = shortened_apart(names, 20)
        slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        ax.set_xticks(range(len(names)), ticks, **slant, **LITERAL)
    return ax


def _draw_pairs(
    ax: Axes | None, before: np.ndarray, after: np.ndarray, shape: tuple[int, ...], cmap: str
) -> Axes:
    mosaic = _Mosaic(shape, 2, len(before), _GAP)
    ax = mosaic.prepare(ax)
    # All images share one scale, so that equal shades are equal values. It leaves out the extreme
    # values, which would lower the contrast.
    filled = np.where(np.isnan(before), after, before)
    least, most = np.nanmin(filled), np.nanmax(filled)
    low, high = np.nanquantile([filled, after.clip(least, most)], [0.02, 0.98])
    low, high = (low, high) if low < high else (least, most)
    for index, row in enumerate((np.vstack([before, after]) - low) / (high - low or 1)):
        left, _, bottom, top = mosaic.draw(ax, index, row.clip(0, 1), cmap)
        if index % len(before) == 0:
            name = "After" if index else "Before"
            ax.text(left - 0.04, (top + bottom) / 2, name, rotation=90, ha="right", va="center")
    return ax


@dataclass(frozen=True)
class _Mosaic:
    """A grid of images on a single `Axes`, so that it can be one panel of a user's figure."""

    shape: tuple[int, ...]
    rows: int
    columns: int
    gap_above: float

    @property
    def size(self) -> tuple[float, float]:
        """Width and height of an image."""
        longer = max(self.shape[:2])
        return self.shape[1] / longer, self.shape[0] / longer

    def prepare(self, ax: Axes | None) -> Axes:
        width, height = self.columns * (1 + _GAP), self.rows * (self.size[1] + self.gap_above)
        inches = max(_INCHES_PER_IMAGE, 4 / width)
        ax = axes_or_new(ax, (inches * width + 0.3, inches * height + 0.4))
        ax.set(xlim=(0, width), ylim=(height, 0), autoscale_on=False)
        ax.set_axis_off()
        return ax

    def draw(self, ax: Axes, index: int, values: np.ndarray, cmap: str) -> tuple[float, ...]:
        """Show `values`, from 0 to 1, in the cell of this index. Returns the image's extent."""
        (width, height), (row, column) = self.size, divmod(index, self.columns)
        left = column * (1 + _GAP) + (1 + _GAP - width) / 2
        top = row * (height + self.gap_above) + self.gap_above
        extent = (left, left + width, top + height, top)
        image = values.reshape(self.shape)
        ax.imshow(image, cmap, vmin=0, vmax=1, extent=extent, origin="upper", aspect="equal")
        return extent


def _checked_shape(model: Model, shape: Sequence[int]) -> tuple[int, ...]:
    shape = tuple(shape)
    is_image = len(shape) >= 2 and shape[2:] in ((), (3,)) and min(shape) > 0
    if not is_image or math.prod(shape) != len(model.mean):
        raise ValueError(
            f"The model's {len(model.mean):,} features are not an image of shape {shape}. "
            "Pass shape=(height, width), or (height, width, 3) for colour."
        )
    return shape


@dataclass(frozen=True)
class _Head:
    """A block's first rows and their reconstructions, stacked on the host."""

    rebuild: Reconstruction
    count: int

    def __call__(self, block: Block) -> np.ndarray:
        head = block.values[: min(self.count, block.values.shape[0]), :]
        block, model = block._replace(values=head, weights=None), self.rebuild.model
        after = np.where(model.weights > 0, to_numpy(self.rebuild(block)), np.nan)
        return np.array([prepared_columns(model, block), after])


def _first_rows(source: Source, rebuild: Reconstruction, count: int) -> np.ndarray:
    rebuild.check(source)
    heads: list[np.ndarray] = []

    def keep(block: Block, head: np.ndarray) -> None:
        heads.append(head)
        if sum(head.shape[1] for head in heads) >= count:
            raise EnoughRows

    with suppress(EnoughRows):
        source.map(_Head(rebuild, count), keep, rebuild.work(source))
    return np.concatenate(heads, axis=1)[:, :count]
