"""The page's two pictures."""

import math
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from xpca._bench import plots
from xpca._bench.records import Race

_COLUMNS = 3


def error_against_time(races: Sequence[Race]) -> Figure:
    figure, panels = _panels([race.name for race in races], "Seconds", "Error of the variances")
    for race, panel in zip(races, panels, strict=True):
        plots.error_against_time(race, panel)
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
