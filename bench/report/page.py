"""Put the method's text, the tables and the pictures together."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from bench.report import cells, plots
from bench.report.runs import Machine
from bench.report.tables import lay_out
from xpca._bench import records

_HERE = Path(__file__).parent
_FIRST = (records.FIT, records.REAL, records.GPU_FIT, records.SIZES)
_LAST = (records.METHODS, records.SWEEP_FIT)
_PICTURES = {
    records.FIT: ("Error against time", plots.error_against_time),
    records.GPU_FIT: ("Error against time", plots.error_against_time),
    records.SIZES: ("Throughput by size", plots.throughput_by_size),
}


@dataclass(frozen=True)
class Section:
    title: str
    parts: list[str]


def write_page(machines: Sequence[Machine], docs: Path) -> None:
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
    results = [(machine, _sections(machine, docs)) for machine in machines]
    text = environment.get_template("performance.md.jinja").render(results=results)
    (docs / "performance.md").write_text(text, encoding="utf-8")


def _sections(machine: Machine, docs: Path) -> list[Section]:
    tables = machine.tables
    others = [title for title in tables if title not in (*_FIRST, *_LAST, records.SWEEP_CALLS)]
    sections = []
    for title in (title for title in (*_FIRST, *others, *_LAST) if title in tables):
        note = _HERE / "notes" / f"{_slug(title)}.md"
        parts = [note.read_text(encoding="utf-8").strip()] if note.exists() else []
        parts.append(lay_out(title, tables))
        if title in _PICTURES:
            caption, draw = _PICTURES[title]
            stem = _slug(f"{machine.title} {machine.info['cores']} {title}")
            picture = f"performance/{stem}.png"
            draw(tables[title]).savefig(docs / picture, dpi=90)
            parts.append(f"![{caption}]({picture})")
        sections.append(Section(title, parts))
    return sections


def _slug(title: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", title.lower()))
