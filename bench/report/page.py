"""Write the manual's page, its pictures, and the full results."""

import re
from collections.abc import Sequence
from pathlib import Path

import jinja2

from bench.report import plots, summary
from bench.report.runs import Machine
from bench.report.tables import lay_out
from xpca._bench import cells, records

_HERE = Path(__file__).parent


def write_pages(machines: Sequence[Machine], docs: Path, results: Path) -> None:
    (docs / "performance").mkdir(parents=True, exist_ok=True)
    for stale in (docs / "performance").glob("*.png"):
        stale.unlink()
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(figure=cells.figure, escaped=cells.escaped)
    page = environment.get_template("performance.md.jinja").render(
        results=[(machine, _pictures(machine, docs)) for machine in machines],
        summary=summary,
        records=records,
    )
    (docs / "performance.md").write_text(re.sub(r"\n{3,}", "\n\n", page), encoding="utf-8")
    page = environment.get_template("results.md.jinja").render(
        results=[(machine, _sections(machine)) for machine in machines]
    )
    results.write_text(page, encoding="utf-8")


def _pictures(machine: Machine, docs: Path) -> dict[str, str]:
    """Draw the pictures that this machine has races for, and give the Markdown for each."""
    links = {}
    for caption, draw, races in [
        ("Error against time", plots.error_against_time, summary.fits(machine.tables)),
        ("Throughput by size", plots.throughput_by_size, machine.tables.get(records.SIZES)),
    ]:
        if races:
            name = _slug(f"{machine.title} {machine.info['cores']} {caption}")
            draw(races).savefig(docs / f"performance/{name}.png", dpi=90)
            links[caption] = f"![{caption}](performance/{name}.png)"
    return links


def _sections(machine: Machine) -> dict[str, str]:
    tables, sections = machine.tables, {}
    for title in sorted(tables, key=lambda title: (title not in summary.FIT_TABLES, title)):
        if title != records.SWEEP_CALLS:  # It is part of the sweep's table.
            note = _HERE / "notes" / f"{_slug(title)}.md"
            lead = note.read_text(encoding="utf-8") + "\n" if note.exists() else ""
            sections[title] = lead + lay_out(title, tables)
    return sections


def _slug(title: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", title.lower()))
