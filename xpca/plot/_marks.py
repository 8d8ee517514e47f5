"""What is drawn on single rows of a score plot: names, and rings on the rows over a limit."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.legend import Legend
from matplotlib.text import Text

from xpca.plot._canvas import INK, LITERAL, TAG, excerpt
from xpca.plot._rows import Largest

_MOST_RINGS = 500
_LONGEST_NAME = 24
_STYLES = (("T²", "o", "#b42318"), ("Squared error", "s", INK))
_RING: dict[str, Any] = {"fillstyle": "none", "markersize": 8, "markeredgewidth": 0.8}
# Where a name may go, in order of preference: its offset in points, and its alignment.
_PLACES = [
    {"position": (x, y), "ha": "left" if x > 0 else "right", "va": "center"}
    for y in (0, 6, -6, 12, -12, 24, -24, 36, -36)
    for x in (8, -8)
]
_NAME_STYLE: dict[str, Any] = {
    "textcoords": "offset points",
    "fontsize": "x-small",
    "in_layout": False,
    "bbox": {**TAG, "alpha": 0.7},
    "arrowprops": {"arrowstyle": "-", "linewidth": 0.5, "shrinkA": 0, "shrinkB": 1},
}

Limits = Sequence[float | None]


class Rings:
    """Counts the rows over the limits for T² and squared error, and keeps the farthest."""

    def __init__(self, limits: Limits) -> None:
        pair = list(limits) if np.iterable(limits) else []
        if len(pair) != 2 or not all(x is None or (isinstance(x, Real) and x >= 0) for x in pair):
            raise ValueError(
                "limits must be a pair, for T² and the squared error, as control_limits returns "
                f"it. Either may be None. It is {limits!r}."
            )
        self.limits = [np.inf if limit is None else limit for limit in pair]
        self.counts = np.zeros(2, int)
        self.farthest: list[Largest[np.ndarray]] = [Largest(_MOST_RINGS) for _ in pair]

    def add(self, points: np.ndarray, distances: np.ndarray) -> None:
        self.counts += (distances > self.limits).sum(axis=0)
        for farthest, keys, limit in zip(self.farthest, distances.T, self.limits, strict=True):
            farthest.add(keys, lambda index: points[index].copy(), above=limit)

    def draw(self, ax: Axes) -> None:
        handles, labels = [], []
        for index in np.flatnonzero(np.isfinite(self.limits)):
            name, marker, colour = _STYLES[index]
            x, y = np.reshape(self.farthest[index].rows, (-1, 2)).T
            # A density leaves far rows out of its view, and their rings must not widen it.
            handles += ax.plot(x, y, marker, color=colour, scalex=False, scaley=False, **_RING)
            count = int(self.counts[index])
            part = f", the farthest {len(x)} marked" if count > len(x) else ""
            labels.append(
                f"{name} over {self.limits[index]:.3g}: {count:,} row{'s' * (count != 1)}{part}"
            )
        if handles:  # `ax.legend` would replace the legend of the colours.
            ax.add_artist(Legend(ax, handles, labels, loc="best", fontsize="x-small"))


class Names:
    """The names of the rows farthest from the centre, measured in these `deviations`."""

    def __init__(self, count: int, deviations: np.ndarray) -> None:
        self.farthest: Largest[tuple[np.ndarray, str]] = Largest(count)
        self.deviations = np.where(deviations > 0, deviations, 1)

    def add(self, points: np.ndarray, names: pa.Array) -> None:
        self.farthest.add(
            np.square(points / self.deviations).sum(axis=1),
            lambda index: (points[index].copy(), excerpt(names[index].as_py(), _LONGEST_NAME)),
        )

    def draw(self, ax: Axes) -> None:
        """Put each name at the first free place near its point. One that finds none is left out."""
        ax.figure.figure.draw_without_rendering()  # Settles the layout, so that boxes are true.
        frame = ax.get_window_extent()
        tags = [text.get_bbox_patch() for text in ax.texts]
        taken = [artist.get_window_extent() for artist in (*tags, *ax.artists) if artist]
        for point, name in self.farthest.rows:
            text = ax.annotate(name, tuple(point), (0, 0), **_NAME_STYLE, **LITERAL)
            for place in _PLACES:
                text.set(**place)
                text.get_window_extent()  # Moves it to the new place.
                box = Text.get_window_extent(text).padded(2)  # Without its line.
                is_inside = all(frame.contains(*corner) for corner in box.get_points())
                if is_inside and not box.count_overlaps(taken):
                    taken.append(box)
                    break
            else:
                text.remove()
