"""Races as tables."""

from collections.abc import Sequence

from bench.records import Race, Row
from bench.report.cells import Line, duration, figure, megabytes, table, times, verdict


def race_table(races: Sequence[Race], pad: bool = False) -> str:
    """Every measure of every contender."""
    return table([_line(race, row) for race in races for row in race.rows], pad)


def _line(race: Race, row: Row) -> Line:
    seconds, gain = row.seconds, None if row is race.ours else race.gain(row)
    floor = race.floor and race.floor * race.floor_passes
    return {
        "Work": ": ".join(filter(None, [race.name, race.about])) if row is race.rows[0] else "",
        "Contender": _contender(row),
        "Time": duration(seconds),
        "Over xpca": times(gain),
        "Target": verdict(gain, race.target_for(row)),
        "Error": _error(row),
        "1,000 rows/s": figure(race.n_rows / seconds / 1e3) if seconds and race.n_rows else "",
        "GB/s": figure(race.nbytes / seconds / 1e9) if seconds and race.nbytes else "",
        "Extra memory": megabytes(row.peak_bytes),
        "Over floor": times(seconds / floor) if seconds and floor else "",
    }


def _contender(row: Row) -> str:
    passes = row.passes and f"{row.passes} pass{'es' * (row.passes > 1)}"
    solver = row.solver if row.solver and row.solver not in row.name else None
    details = ", ".join(filter(None, [solver, passes, row.note]))
    return f"{row.name} ({details})" if details else row.name


def _error(row: Row) -> str:
    return "" if row.error is None else f"{row.error:.1e}{'' if row.counts else ' ✗'}"
