"""What every plot shares: its axes, its colours, and names that are safe to draw."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes

BLUE, ORANGE, GREY, INK = "#2b6cb0", "#d9590b", "#b4bac2", "#22262b"

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Text properties under which Matplotlib draws a name as it is, dollar signs included."""

TAG = {"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": "none", "alpha": 0.85}
"""The box behind a name that is drawn over points."""

_LONGEST_NAME = 32
# Shorter, because a wide legend narrows the plot beside it.
_LONGEST_CLASS = 20


def axes_or_new(ax: Axes | None, size: tuple[float, float] = (6.8, 4.4)) -> Axes:
    if ax is not None:
        return ax
    # Imported here because pyplot picks a window system, which isn't needed when `ax` is given.
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=size, layout="constrained")[1]


def printable(value: object) -> str:
    """`value` as one line of text, with escapes for unprintable characters."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def shortened(value: object, longest: int = _LONGEST_NAME) -> str:
    """`printable(value)` without its middle if it is long: related names differ at the ends."""
    text = printable(value)
    if len(text) <= longest:
        return text
    head = (longest - 1) // 2
    return f"{text[:head]}…{text[head + 1 - longest :]}"


def excerpt(value: object, longest: int) -> str:
    """The start of a row's text, on one line. A missing value gives no text."""
    text = "" if value is None else printable(" ".join(str(value)[: 2 * longest].split()))
    return text if len(text) <= longest else f"{text[: longest - 1]}…"


def shortened_apart(values: Sequence[object], longest: int = _LONGEST_NAME) -> list[str]:
    """Each of `values` shortened, keeping the part that tells it from the others."""
    texts, alike = list(map(printable, values)), defaultdict(set)
    for text in texts:
        alike[shortened(text, longest)].add(text)

    def distinct(text: str) -> str:
        letters = enumerate(zip_longest(*alike[shortened(text, longest)]))
        start = next((at for at, column in letters if len(set(column)) > 1), 0) - longest // 6
        return shortened(f"…{text[start:]}" if start > 0 else text, longest)

    return list(map(distinct, texts))


def component_colour(position: int) -> str:
    return (BLUE, ORANGE)[position] if position < 2 else f"C{position}"


def percent(share: float) -> str:
    """A share to one decimal, or to two digits if it is under 1%."""
    return f"{share:.1%}" if share >= 0.01 else f"{100 * share:.2g}%"


def add_legend(
    ax: Axes,
    handles: Sequence[Artist],
    names: Sequence[object],
    title: str | None = None,
    inside: bool = False,
) -> None:
    """A legend beside `ax` where the figure's layout will make room for it, otherwise inside."""
    place: dict[str, Any] = {"loc": "best"}
    if not inside and ax.figure.get_layout_engine() is not None:
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
    # Names are set afterwards, because `legend` drops those with a leading underscore.
    legend = ax.legend(handles, ["."] * len(handles), fontsize="small", **place)
    for text, name in zip(legend.get_texts(), shortened_apart(names, _LONGEST_CLASS), strict=True):
        text.set(text=name, **LITERAL)
    if title is not None:
        legend.set_title(shortened(title))
        legend.get_title().set(**LITERAL)
