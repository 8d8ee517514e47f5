"""Turn rows' labels into colours: one for each class, or a scale for a quantity."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from typing import Any

import matplotlib
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgb
from matplotlib.lines import Line2D

from xpca.plot._canvas import LITERAL, add_legend, shortened

# The strong colours first, then their pale twins.
_PALETTE = matplotlib.colormaps["tab20"]([*range(0, 20, 2), *range(1, 20, 2)])[:, :3]
MOST_CLASSES = len(_PALETTE)
_UNLISTED = to_rgb("#3a3a3a")
# A column of identifiers would otherwise grow the tally with the data.
_MOST_TALLIED = 1000


class Colouring(ABC):
    """Labels become channels, and channels become colours. A density averages the channels."""

    @abstractmethod
    def channels(self, labels: pa.Array) -> np.ndarray:
        """Three numbers for each label."""

    @abstractmethod
    def colours(self, channels: np.ndarray) -> np.ndarray:
        """RGB for each row of (averaged) channels."""

    @abstractmethod
    def add_key(self, ax: Axes, title: str | None) -> None:
        """Add the legend or colour bar."""


class _Classes(Colouring):
    def __init__(self, classes: list[Any], has_unlisted: bool) -> None:
        self.classes, self.has_unlisted = classes, has_unlisted
        self.palette = np.vstack([_PALETTE[: len(classes)], _UNLISTED])

    def channels(self, labels: pa.Array) -> np.ndarray:
        positions = pc.index_in(labels, pa.array(self.classes, labels.type))
        return self.palette[positions.fill_null(len(self.classes)).to_numpy()]

    def colours(self, channels: np.ndarray) -> np.ndarray:
        return np.clip(channels, 0, 1)

    def add_key(self, ax: Axes, title: str | None) -> None:
        names = self.classes + ["(other)"] * self.has_unlisted
        dots = [Line2D([], [], ls="", marker="o", color=rgb) for rgb in self.palette[: len(names)]]
        add_legend(ax, dots, names, title)


class _Quantity(Colouring):
    def __init__(self, low: float, high: float) -> None:
        colours = matplotlib.colormaps["viridis"].with_extremes(bad=_UNLISTED)
        self.scale = ScalarMappable(Normalize(low, high), colours)

    def channels(self, labels: pa.Array) -> np.ndarray:
        values = _as_floats(labels)
        known = np.isfinite(values)
        return np.column_stack([np.where(known, values, 0), known, np.zeros(len(values))])

    def colours(self, channels: np.ndarray) -> np.ndarray:
        return self.scale.to_rgba(np.ma.divide(channels[:, 0], channels[:, 1]))[:, :3]

    def add_key(self, ax: Axes, title: str | None) -> None:
        ax.figure.colorbar(self.scale, ax=ax).set_label(shortened(title or ""), **LITERAL)


class Tally:
    """The commonest labels and the range of numeric ones, in bounded memory."""

    def __init__(self) -> None:
        self.counts: Counter[Any] = Counter()
        self.n_rows = 0
        self.low, self.high = math.inf, -math.inf

    def add(self, labels: pa.Array) -> None:
        self.n_rows += len(labels)
        if pa.types.is_integer(labels.type) or pa.types.is_floating(labels.type):
            values = _as_floats(labels)
            known = np.isfinite(values)
            self.low = values.min(initial=self.low, where=known)
            self.high = values.max(initial=self.high, where=known)
            if self._is_quantity():
                return
            labels = labels.filter(known)
        found = labels.drop_null().value_counts()
        commonest = found.take(pc.array_sort_indices(found.field(1), "descending")[:_MOST_TALLIED])
        classes, counts = (part.to_pylist() for part in commonest.flatten())
        self.counts.update(dict(zip(classes, counts, strict=True)))
        self.counts = Counter(dict(self.counts.most_common(_MOST_TALLIED)))

    def _is_quantity(self) -> bool:
        return self.low < self.high and len(self.counts) > MOST_CLASSES

    def colouring(self) -> Colouring:
        if self._is_quantity():
            return _Quantity(self.low, self.high)
        listed = dict(self.counts.most_common(MOST_CLASSES))
        return _Classes(sorted(listed), has_unlisted=sum(listed.values()) < self.n_rows)


def _as_floats(labels: pa.Array) -> np.ndarray:
    return labels.to_numpy(zero_copy_only=False).astype(np.float64)
