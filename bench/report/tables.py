"""The tables of bench/results.md: every race, beside its target."""

from collections.abc import Sequence
from statistics import geometric_mean

from bench import targets
from xpca._bench import records
from xpca._bench.cells import Line, duration, markdown, times
from xpca._bench.records import DEFAULT, Race, Row
from xpca._bench.tables import line, ratio


def race_lines(races: Sequence[Race]) -> list[Line]:
    """Every measure of every contender."""
    return [
        {
            "Work": ": ".join(filter(None, [race.name, race.about])) if row is race.ours else "",
            **line(race, row),
            "Target": "" if row is race.ours else _against(race.gain(row), race.target_for(row)),
            "Over floor": times(race.over_floor(row)),
        }
        for race in races
        for row in race.rows
    ]


def target_table(races: Sequence[Race], mean_target: float | None) -> str:
    """The gain over the fastest accurate peer, stock and tuned."""
    gains = [race.gain(race.fastest("peer")) for race in races]
    lines = [
        {
            "Workload": race.name,
            "Fastest accurate peer": times(gain),
            "Target": _against(gain, race.target),
            "Fastest tuned peer": ratio(race, race.fastest("tuned")),
        }
        for race, gain in zip(races, gains, strict=True)
    ]
    if mean_target and all(gains):
        mean = geometric_mean(gains)
        lines.append(
            {
                "Workload": f"Geometric mean of {len(races)}",
                "Fastest accurate peer": times(mean),
                "Target": _against(mean, mean_target),
            }
        )
    return markdown(lines)


def methods_table(races: Sequence[Race]) -> str:
    """A line for each call, with the inputs side by side."""
    lines: dict[str, Line] = {}
    for race in races:
        call, size, other = race.facts["call"], race.facts["input"], race.rows[1]
        line = lines.setdefault(call, {"Call": call, "Beside": other.name})
        line[f"xpca, {size}"] = duration(race.ours.seconds)
        line[f"Over xpca, {size}"] = ratio(race, other)
    inputs = {race.facts["input"]: race.about for race in races}
    legend = " ".join(f"The {name} input is {about}." for name, about in inputs.items())
    return f"{legend}\n\n{markdown(list(lines.values()))}"


def sweep_table(fits: Sequence[Race], calls: Sequence[Race]) -> str:
    """A tally of the sweep's targets, then a line for each case."""
    lines: dict[str, Line] = {}
    tallies: dict[str, list[tuple[float, float]]] = {}

    def enter(case: str, heading: str, race: Race, row: Row | None) -> None:
        lines.setdefault(case, {"Case": case})[heading] = ratio(race, row)
        if row and (target := race.target_for(row)):
            tallies.setdefault(heading, []).append((race.gain(row), target))

    for race in fits:
        time = f"{duration(race.ours.seconds)}, {race.ours.solver}"
        lines[race.name] = {"Case": race.name, "auto": time}
        enter(race.name, "Best solver", race, race.fastest("variant"))
        enter(race.name, "fit", race, race.named(DEFAULT))
    for race in calls:
        enter(race.facts["case"], race.facts["call"], race, race.rows[1])
    summary = [
        {
            "Over xpca": heading,
            "Target met in": f"{sum(gain >= target for gain, target in pairs)} of {len(pairs)}",
            "Geometric mean": times(geometric_mean(gain for gain, _ in pairs)),
        }
        for heading, pairs in tallies.items()
    ]
    return f"{markdown(summary)}\n\n{folded('Every case', markdown(list(lines.values())))}"


def folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def lay_out(title: str, tables: dict[str, list[Race]]) -> str:
    races = tables[title]
    if title == records.SWEEP_FIT:
        return sweep_table(races, tables.get(records.SWEEP_CALLS, []))
    if title == records.METHODS:
        return methods_table(races)
    details = markdown(race_lines(races))
    if title in (records.FIT, records.REAL, records.GPU_FIT):
        summary = target_table(races, targets.GEOMETRIC_MEANS.get(title))
        return f"{summary}\n\n{folded('Every contender', details)}"
    return details


def _against(gain: float | None, target: float | None) -> str:
    if gain is None or target is None:
        return ""
    bound = f"{target:.3g}×" if target >= 1 else f"1/{1 / target:.3g}"
    return f"{bound}, {'met' if gain >= target else 'missed'}"
