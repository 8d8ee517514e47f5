"""The rows with the highest and lowest scores, whose text shows what a component means."""

from typing import Any

import numpy as np
import pyarrow as pa
from matplotlib.axes import Axes

from xpca.plot._arguments import (
    Fitted,
    checked_components,
    checked_count,
    component_title,
    model_of,
    source_for,
)
from xpca.plot._canvas import BLUE, INK, LITERAL, ORANGE, axes_or_new, excerpt
from xpca.plot._rows import Largest, Measures, as_column, carrying


def ends(
    pca: Fitted, X: Any, text: Any, component: int = 0, *, top: int = 6, ax: Axes | None = None
) -> Axes:
    """Bars for the `top` highest and lowest scores on a component, each beside its row's `text`.

    Parameters
    ----------
    text : array or str
        A string for each row of X, or the name of a column of the files in X.
    component : int
        The component whose ends are shown.
    top : int
        How many rows to show at each end.
    """
    model, column = model_of(pca), as_column(text, "text")
    if column is None:
        raise ValueError("text is None. Pass a string for each row, or the name of a column.")
    chosen, found = checked_components(model, component, 1), Ends(checked_count(top, "top"), 60)
    rows = Measures(model, chosen).of(source_for(pca, carrying(X, column)), [column])
    rows.read(lambda block, scores, texts: found.add(scores[:, 0], texts))

    shown = found.highest.rows + found.lowest.rows[::-1]
    scores, places = [score for score, _ in shown], range(len(shown))
    ax = axes_or_new(ax, (8, 1 + 0.28 * len(shown)))
    ax.barh(places, scores, color=[BLUE if score > 0 else ORANGE for score in scores])
    ax.axvline(0, color=INK, linewidth=0.8)
    ax.set_yticks(places, [words for _, words in shown], **LITERAL)
    ax.invert_yaxis()
    ax.set_xlabel(f"Score on {component_title(model, chosen[0])}")
    return ax


class Ends:
    """The score and text of the highest rows so far, and of the lowest."""

    def __init__(self, count: int, longest_text: int) -> None:
        self.highest: Largest[tuple[float, str]] = Largest(count)
        self.lowest: Largest[tuple[float, str]] = Largest(count)
        self._longest_text = longest_text

    def add(self, scores: np.ndarray, texts: pa.Array) -> None:
        def describe(index: int) -> tuple[float, str]:
            return float(scores[index]), excerpt(texts[index].as_py(), self._longest_text)

        self.highest.add(scores, describe)
        self.lowest.add(-scores, describe)
