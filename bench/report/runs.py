"""Read saved runs, combine them, and keep the combination."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench.report.summary import FIT_TABLES
from xpca._bench.records import Race
from xpca._bench.tables import noise

Entry = dict[str, Any]


@dataclass
class Machine:
    info: Entry
    races: dict[tuple[str, str], Entry] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return self.info["card"]["name"] if self.info["card"] else self.info["processor"]

    @property
    def tables(self) -> dict[str, list[Race]]:
        tables: dict[str, list[Race]] = {}
        for (title, _), race in self.races.items():
            tables.setdefault(title, []).append(Race.from_dict(race))
        return tables

    @property
    def noisy_races(self) -> list[Race]:
        """Among the fits that the manual lists one by one."""
        fits = (race for title in FIT_TABLES for race in self.tables.get(title, ()))
        return [race for race in fits if noise(race)]


def combine(paths: Iterable[Path]) -> list[Machine]:
    """Runs on the same hardware are merged, and a later race replaces its earlier namesake."""
    machines: dict[tuple[str, int], Machine] = {}
    for path in paths:
        for entry in _entries(path):
            if "machine" in entry:
                found = Machine(entry["machine"])
                machine = machines.setdefault((found.title, found.info["cores"]), found)
                machine.info = found.info
            else:
                machine.races[entry["table"], entry["name"]] = entry
    return sorted(machines.values(), key=lambda machine: bool(machine.info["card"]))


def keep(machines: Iterable[Machine], path: Path) -> None:
    """A line for each machine, followed by one for each of its races."""
    entries = [e for m in machines for e in ({"machine": m.info}, *m.races.values())]
    lines = (json.dumps(entry, ensure_ascii=False) + "\n" for entry in entries)
    path.write_text("".join(lines), encoding="utf-8")


def _entries(path: Path) -> Iterator[Entry]:
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".jsonl":
        yield from map(json.loads, text.splitlines())
        return
    run = json.loads(text)
    if "races" in run:  # From `xpca bench --json`.
        yield {"machine": run["machine"]}
        yield from (
            {k: v for k, v in race.items() if k not in ("noise", "verdict")}
            for race in run["races"]
        )
        return
    yield {"machine": {**run["machine_info"], "ceilings": run["ceilings"]}}
    yield from (entry["extra_info"] for entry in run["benchmarks"] if entry["extra_info"])
