"""Rows in a plane: as points while they are few, and as a density in bounded memory after."""

from typing import Any

import matplotlib
import numpy as np
import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm

from xpca._sources import Block
from xpca.plot._canvas import BLUE
from xpca.plot._labels import Colouring, Tally
from xpca.plot._marks import Names, Rings
from xpca.plot._rows import Rows

MOST_POINTS = 50_000
_CELLS = 240
# The view spans all rows unless that would shrink the central 99.8% of them to under a tenth.
_TAIL, _LARGEST_SPAN = 0.001, 10
# The palest shade of a density, dark enough that a single row shows.
_FAINTEST = 0.35
_SHADES = ListedColormap(matplotlib.colormaps["Blues"](np.linspace(_FAINTEST, 1, 256)))


class Cloud:
    """Points take one pass over the data. A density takes two: its frame comes from the first.

    The first two of the numbers of `rows` are the coordinates. Its columns are the labels and text.
    """

    def __init__(
        self,
        rows: Rows,
        density: bool | None,
        rings: Rings | None = None,
        names: Names | None = None,
    ) -> None:
        self._survey = survey = _Survey(keep_all=density is not None and not density)

        def first_pass(
            block: Block, numbers: np.ndarray, labels: pa.Array | None, text: pa.Array | None
        ) -> None:
            survey.add(*_without_gaps(numbers, labels))
            if rings is not None:
                rings.add(numbers[:, :2], numbers[:, 2:])
            if names is not None:
                names.add(numbers[:, :2], text)

        rows.read(first_pass)
        if survey.n_rows == 0:
            raise ValueError("Every row has a gap in one of the two features. Choose others.")
        labels = rows.columns[0]
        self._title = labels if isinstance(labels, str) else None
        self._colouring = None if labels is None else survey.tally.colouring()
        self._grid = None
        if density or (density is None and survey.n_rows > MOST_POINTS):
            self._grid = grid = _Grid(survey.frame(), self._colouring)
            rows.read(lambda block, numbers, labels, _: grid.add(*_without_gaps(numbers, labels)))

    def draw(self, ax: Axes) -> None:
        if self._grid is None:
            _draw_points(ax, self._survey, self._colouring)
        else:
            self._grid.draw(ax, self._survey.n_rows)
        ax.locator_params(axis="x", nbins=6)
        if self._colouring is not None:
            self._colouring.add_key(ax, self._title)


def _without_gaps(
    numbers: np.ndarray, labels: pa.Array | None
) -> tuple[np.ndarray, pa.Array | None]:
    whole = np.isfinite(numbers[:, 0]) & np.isfinite(numbers[:, 1])
    return numbers[whole, :2], None if labels is None else labels.filter(whole)


class _Survey:
    """The rows' count, range and labels, and a uniform sample that is all of them if they fit."""

    def __init__(self, keep_all: bool) -> None:
        self.keep_all = keep_all
        self.n_rows = 0
        self.low, self.high = np.full(2, np.inf), np.full(2, -np.inf)
        self.tally = Tally()
        self.points: list[np.ndarray] = []
        self.labels: list[pa.Array] = []
        self._share = 1.0
        self._random = np.random.default_rng(0)

    def add(self, points: np.ndarray, labels: pa.Array | None) -> None:
        self.n_rows += len(points)
        self.low = np.minimum(self.low, [column.min(initial=np.inf) for column in points.T])
        self.high = np.maximum(self.high, [column.max(initial=-np.inf) for column in points.T])
        self.points.append(self._thinned(points, self._share))
        if labels is not None:
            self.tally.add(labels)
            self.labels.append(labels)
        while not self.keep_all and self._share * self.n_rows > MOST_POINTS:
            self._share /= 2
            self.points = [self._thinned(np.concatenate(self.points), 0.5)]
        if self._share < 1:
            self.labels.clear()

    def _thinned(self, points: np.ndarray, share: float) -> np.ndarray:
        return points[self._random.random(len(points)) < share]

    def frame(self) -> np.ndarray:
        """The lower and upper corner of the view."""
        low, high = np.quantile(np.concatenate(self.points), [_TAIL, 1 - _TAIL], axis=0)
        bulk = high - low
        crop = (bulk > 0) & (self.high - self.low > _LARGEST_SPAN * bulk)
        low = np.where(crop, np.maximum(self.low, low - bulk / 2), self.low)
        high = np.where(crop, np.minimum(self.high, high + bulk / 2), self.high)
        margin = 0.02 * np.where(high > low, high - low, np.maximum(np.abs(high), 1))
        return np.array([low - margin, high + margin])


def _draw_points(ax: Axes, survey: _Survey, colouring: Colouring | None) -> None:
    points = np.concatenate(survey.points)
    # Shuffled, so that in sorted data the last class doesn't hide the others.
    order = np.random.default_rng(0).permutation(len(points))
    colours: Any = BLUE
    if colouring is not None:
        channels = np.concatenate([colouring.channels(labels) for labels in survey.labels])
        colours, points = colouring.colours(channels)[order], points[order]
    size = float(np.clip(600 / np.sqrt(len(points)), 2, 36))
    x, y = points.T
    ax.scatter(x, y, s=size, color=colours, alpha=0.75, linewidths=0, rasterized=len(x) > 1000)


class _Grid:
    """Counts of rows, and sums of their colour channels, in the cells of a frame."""

    def __init__(self, frame: np.ndarray, colouring: Colouring | None) -> None:
        self.frame, self.colouring = frame, colouring
        self.counts = np.zeros(_CELLS**2, np.int64)
        self.sums = np.zeros((3, _CELLS**2))

    def add(self, points: np.ndarray, labels: pa.Array | None) -> None:
        low, high = self.frame
        x, y = ((points[:, i] - low[i]) * (_CELLS / (high[i] - low[i])) for i in range(2))
        inside = (x >= 0) & (x < _CELLS) & (y >= 0) & (y < _CELLS)
        cells = y[inside].astype(np.intp) * _CELLS + x[inside].astype(np.intp)
        np.add.at(self.counts, cells, 1)
        if self.colouring is not None:
            for total, channel in zip(self.sums, self.colouring.channels(labels).T, strict=True):
                np.add.at(total, cells, channel[inside])

    def draw(self, ax: Axes, n_rows: int) -> None:
        style: dict[str, Any] = {
            "extent": tuple(self.frame.T.flat),
            "origin": "lower",
            "aspect": "auto",
            "interpolation": "nearest",
        }
        shade = LogNorm(1, max(10, self.counts.max()))
        counts = np.ma.masked_equal(self.counts, 0)
        if self.colouring is None:
            image = ax.imshow(counts.reshape(_CELLS, _CELLS), cmap=_SHADES, norm=shade, **style)
            ax.figure.colorbar(image, ax=ax, label="Rows in a cell")
        else:
            colours = self.colouring.colours((self.sums / counts.filled(1)).T)
            opacity = np.ma.filled(_FAINTEST + (1 - _FAINTEST) * shade(counts), 0).clip(0, 1)
            ax.imshow(np.column_stack([colours, opacity]).reshape(_CELLS, _CELLS, 4), **style)
        if outside := n_rows - self.counts.sum():
            note = f"Outside the view: {outside:,} of {n_rows:,} rows"
            ax.text(0.01, 0.01, note, transform=ax.transAxes, fontsize="small")
