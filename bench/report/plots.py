"""The page's two pictures."""

import math
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from xpca._bench.race import ACCURATE_ERROR
from xpca._bench.records import Race

_COLUMNS = 3
# By the start of a contender's name; the first match wins.
_LIBRARY_STYLES = {
    "xpca": ("#d55e00", "*"),
    "scikit-learn-intelex": ("#009e73", "s"),
    "scikit-learn": ("#0072b2", "o"),
    "torch": ("#cc79a7", "^"),
    "cuML": ("#555555", "D"),
}


def error_against_time(races: Sequence[Race]) -> Figure:
    figure, panels = _panels([race.name for race in races], "Seconds", "Error of the variances")
    for race, panel in zip(races, panels, strict=True):
        panel.axhline(ACCURATE_ERROR, color="grey", linestyle=":", label="counts below this")
        for row in (row for row in race.rows if row.error is not None):
            library = next(name for name in _LIBRARY_STYLES if row.name.startswith(name))
            colour, marker = _LIBRARY_STYLES[library]
            is_tuned = row.role in ("tuned", "variant")
            panel.plot(
                row.seconds,
                max(row.error, 1e-16),
                marker,
                color=colour,
                markersize=13 if marker == "*" else 6,
                fillstyle="none" if is_tuned else "full",
                label=library + ", tuned" * is_tuned,
            )
        panel.margins(0.12)
        seconds = [row.seconds for row in race.rows if row.seconds]
        decades = math.floor(math.log10(min(seconds))), math.ceil(math.log10(max(seconds)))
        panel.set_xlim(0.8 * 10.0 ** decades[0], 1.25 * 10.0 ** decades[1])
    return _with_legend(figure)


def throughput_by_size(races: Sequence[Race]) -> Figure:
    backends = list(dict.fromkeys(race.facts["backend"] for race in races))
    figure, panels = _panels(backends, "Rows", "Rows per second", sharey=True)
    for backend, panel in zip(backends, panels, strict=True):
        sizes = sorted((r for r in races if r.facts["backend"] == backend), key=lambda r: r.n_rows)
        for solver in sizes[0].rows:
            rates = [race.n_rows / race.named(solver.name).seconds for race in sizes]
            style = (
                {"color": "black", "linewidth": 4, "alpha": 0.3} if solver.role == "ours" else {}
            )
            panel.plot([race.n_rows for race in sizes], rates, ".-", label=solver.name, **style)
    return _with_legend(figure)


def _panels(
    titles: Sequence[str], x: str, y: str, sharey: bool = False
) -> tuple[Figure, list[Axes]]:
    columns = min(len(titles), _COLUMNS)
    rows = math.ceil(len(titles) / columns)
    figure = Figure((max(3.3 * columns, 7) + 2, 2.5 * rows + 0.6), layout="constrained")
    figure.supxlabel(x, fontsize="medium")
    figure.supylabel(y, fontsize="medium")
    panels: list[Axes] = []
    for index, title in enumerate(titles, 1):
        shared = panels[0] if sharey and panels else None
        panel = figure.add_subplot(rows, columns, index, xscale="log", yscale="log", sharey=shared)
        panel.set_title(title, parse_math=False)
        panel.xaxis.set_minor_formatter(NullFormatter())
        panel.grid(alpha=0.25)
        panels.append(panel)
    return figure, panels


def _with_legend(figure: Figure) -> Figure:
    handles = {line.get_label(): line for panel in figure.axes for line in panel.lines}
    figure.legend(handles.values(), handles, loc="outside right center", frameon=False)
    return figure
