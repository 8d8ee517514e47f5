"""The results of `xpca bench` as one self-contained web page."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from matplotlib.axes import Axes

from xpca._bench import plots, tables
from xpca._bench.records import ACCURATE_ERROR, Race
from xpca._output.pages import data_url, template


def render(machine: dict[str, Any], races: Sequence[Race]) -> str:
    sections = [
        {
            "race": race,
            "verdict": tables.verdict(race),
            "lines": [tables.line(race, row) for row in race.rows],
            "times": data_url(partial(plots.time_bars, race)),
            "errors": data_url(partial(_errors, race)),
        }
        for race in races
    ]
    return template("xpca._bench", "page.html").render(
        machine=machine,
        sections=sections,
        verdict=tables.overall_verdict(races),
        limit=ACCURATE_ERROR,
    )


def _errors(race: Race, ax: Axes) -> None:
    plots.error_against_time(race, ax)
    ax.set(xlabel="Seconds", ylabel="Error of the variances")
    lines = {str(line.get_label()): line for line in ax.lines}
    ax.legend(lines.values(), lines, fontsize="small")
