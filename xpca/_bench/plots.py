"""Pictures of one race."""

import math

from matplotlib.axes import Axes
from matplotlib.ticker import NullFormatter

from xpca._bench.cells import duration
from xpca._bench.records import ACCURATE_ERROR, Race, Row

# By the start of a contender's name. The first match wins.
_LIBRARY_STYLES = {
    "xpca": ("#d55e00", "*"),
    "scikit-learn-intelex": ("#009e73", "s"),
    "scikit-learn": ("#0072b2", "o"),
    "torch": ("#cc79a7", "^"),
    "cuML": ("#555555", "D"),
    "scanpy": ("#56b4e9", "v"),
}


def _library(row: Row) -> str:
    return next(name for name in _LIBRARY_STYLES if row.name.startswith(name))


def time_bars(race: Race, ax: Axes) -> None:
    """Each contender's best time as a bar, hollow if it is inaccurate, and its turns as dots."""
    rows = sorted((row for row in race.rows if row.times), key=lambda row: -row.seconds)
    for place, row in enumerate(rows):
        colour = _LIBRARY_STYLES[_library(row)][0]
        ax.barh(place, row.seconds, fill=row.accurate, color=colour, edgecolor=colour)
        ax.plot(row.times, [place] * len(row.times), ".", color="black", markersize=3)
        words = duration(row.seconds) + ("" if row.accurate else ", inaccurate")
        end = (max(row.times), place)
        ax.annotate(words, end, (5, 0), textcoords="offset points", va="center", fontsize="small")
    ax.set_yticks(range(len(rows)), [row.name for row in rows])
    ax.set(xlabel="Seconds", xlim=(0, 1.5 * max(max(row.times) for row in rows)))


def error_against_time(race: Race, ax: Axes) -> None:
    """A point for each contender, hollow if its settings are not the defaults."""
    ax.axhline(ACCURATE_ERROR, color="grey", linestyle=":", label="accurate below this")
    for row in race.rows:
        if row.error is not None:
            colour, marker = _LIBRARY_STYLES[_library(row)]
            has_settings = row.role in ("tuned", "variant")
            ax.plot(
                row.seconds,
                max(row.error, 1e-16),
                marker,
                color=colour,
                markersize=13 if marker == "*" else 6,
                fillstyle="none" if has_settings else "full",
                label=_library(row) + ", other settings" * has_settings,
            )
    ax.set(xscale="log", yscale="log")
    ax.margins(0.12)
    decades = [math.log10(row.seconds) for row in race.rows if row.seconds]
    ax.set_xlim(0.8 * 10.0 ** math.floor(min(decades)), 1.25 * 10.0 ** math.ceil(max(decades)))
    ax.xaxis.set_minor_formatter(NullFormatter())
    ax.grid(alpha=0.25)
