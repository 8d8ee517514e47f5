"""Races as tables. Ratios are always another contender's time over xpca's."""

from collections.abc import Callable, Sequence
from statistics import geometric_mean

from bench.report.cells import Line, duration, figure, megabytes, table, times, verdict
from xpca._bench import records
from xpca._bench.records import DEFAULT, Race, Row

_RATIOS = ("Over xpca", "Target")


def race_table(races: Sequence[Race], pad: bool = False, without: Sequence[str] = ()) -> str:
    """Every measure of every contender."""
    lines = [_line(race, row) for race in races for row in race.rows]
    return table([{k: v for k, v in line.items() if k not in without} for line in lines], pad)


def detail_table(races: Sequence[Race]) -> str:
    """What `summary_table` leaves out."""
    return race_table(races, without=_RATIOS)


def summary_table(races: Sequence[Race], mean_targets: Sequence[float | None] = ()) -> str:
    """The gain over the best stock peer, scikit-learn's default and the best tuned peer."""
    rivals: dict[str, Callable[[Race], Row | None]] = {
        "Fastest counting peer": lambda race: race.fastest("peer"),
        "scikit-learn's default": lambda race: race.named(DEFAULT),
        "Fastest tuned peer": lambda race: race.fastest("tuned"),
    }
    lines = [{"Workload": race.name, "Shape": race.about} for race in races]
    mean = {"Workload": f"Geometric mean of {len(races)}"}
    for index, (heading, rival) in enumerate(rivals.items()):
        gains = [race.gain(rival(race)) for race in races]
        for line, race, gain in zip(lines, races, gains, strict=True):
            target = race.target_for(rival(race)) if index == 0 and gain else None
            line[heading] = _beside(_gain(race, rival(race)), verdict(gain, target))
        if index < len(mean_targets) and all(gains):
            value = geometric_mean(gains)
            mean[heading] = _beside(times(value), verdict(value, mean_targets[index]))
    return table(lines + [mean] * (len(mean) > 1))


def methods_table(races: Sequence[Race]) -> str:
    """A line for each call, with the inputs side by side."""
    lines: dict[str, Line] = {}
    for race in races:
        call, size, other = race.facts["call"], race.facts["input"], race.rows[1]
        line = lines.setdefault(call, {"Call": call, "Beside": other.name})
        line[f"xpca, {size}"] = duration(race.ours.seconds)
        line[f"Over xpca, {size}"] = _gain(race, other)
    inputs = {race.facts["input"]: race.about for race in races}
    legend = " ".join(f"The {name} input is {about}." for name, about in inputs.items())
    return f"{legend}\n\n{table(list(lines.values()))}"


def sweep_table(fits: Sequence[Race], calls: Sequence[Race]) -> str:
    """A tally of the sweep's targets, then a line for each case."""
    lines: dict[str, Line] = {}
    tallies: dict[str, list[tuple[float, float]]] = {}

    def enter(case: str, heading: str, race: Race, row: Row | None) -> None:
        lines.setdefault(case, {"Case": case})[heading] = _gain(race, row)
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
    return f"{table(summary)}\n\n{folded('Every case', table(list(lines.values())))}"


def folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def lay_out(title: str, tables: dict[str, list[Race]]) -> str:
    races = tables[title]
    mean_targets = {records.FIT: (2.5, 4), records.GPU_FIT: (4,), records.REAL: ()}
    if title in mean_targets:
        details = folded("Every contender", detail_table(races))
        return f"{summary_table(races, mean_targets[title])}\n\n{details}"
    if title == records.SWEEP_FIT:
        return sweep_table(races, tables.get(records.SWEEP_CALLS, []))
    if title == records.SIZES:
        return folded("Every contender", detail_table(races))
    return methods_table(races) if title == records.METHODS else race_table(races)


def _line(race: Race, row: Row) -> Line:
    seconds, gain = row.seconds, None if row is race.ours else race.gain(row)
    return {
        "Work": ": ".join(filter(None, [race.name, race.about])) if row is race.rows[0] else "",
        "Contender": _contender(race, row),
        "Time": duration(seconds),
        "Over xpca": times(gain),
        "Target": verdict(gain, race.target_for(row)),
        "Error": "" if row.error is None else f"{row.error:.1e}{_mark(row)}",
        "1,000 rows/s": figure(race.n_rows / seconds / 1e3) if seconds and race.n_rows else "",
        "GB/s": figure(race.nbytes / seconds / 1e9) if seconds and race.nbytes else "",
        "Extra memory": megabytes(row.peak_bytes),
        "Over floor": times(race.over_floor(row)),
    }


def _contender(race: Race, row: Row) -> str:
    passes = row.passes and f"{row.passes} pass{'es' * (row.passes > 1)}"
    if row is race.ours and race.floor_passes > 1:
        passes = f"{passes}, each with a floor of {duration(race.floor)}"
    solver = row.solver if row.solver and row.solver not in row.name else None
    return _beside(row.name, ", ".join(filter(None, [solver, passes, row.note])))


def _gain(race: Race, row: Row | None) -> str:
    return times(race.gain(row)) + _mark(row) if row and row.seconds else "–"


def _mark(row: Row) -> str:
    return "" if row.accurate else " ✗"


def _beside(text: str, remark: str) -> str:
    return f"{text} ({remark})" if remark else text
