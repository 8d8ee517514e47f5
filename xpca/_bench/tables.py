"""A race in words: a line for each contender, and a verdict."""

from collections.abc import Sequence
from statistics import geometric_mean

from xpca._bench.cells import Line, duration, figure, megabytes, times
from xpca._bench.records import Race, Row

# Past these, a race's times say more about the machine than about the contenders.
_MOST_BUSY_SHARE = 0.15
_MOST_SPREAD = 0.25
_LEVEL = 0.1  # Times this close are a draw.


def line(race: Race, row: Row) -> Line:
    """Every measure of one contender."""
    seconds, spread = row.seconds, row.spread
    passes = f"{row.passes} pass{'es' * (row.passes > 1)}" if row.passes else ""
    solver = row.solver if row.solver and row.solver not in row.name else ""
    return {
        "Contender": row.name,
        "Time": duration(seconds),
        "Spread": "" if spread is None else f"+{spread:.0%}",
        "Over xpca": "" if row is race.ours else ratio(race, row),
        "GB/s": figure(race.nbytes / seconds / 1e9) if seconds and race.nbytes else "",
        "Memory": megabytes(row.peak_bytes),
        "Error": error(row),
        "Note": ", ".join(filter(None, [solver, passes, row.note])),
    }


def error(row: Row | None) -> str:
    return "" if row is None or row.error is None else f"{row.error:.1e}"


def ratio(race: Race, row: Row | None) -> str:
    """That contender's time over xpca's. It is never shown bare for an inaccurate one."""
    if row is None or not row.seconds:
        return ""
    return times(race.gain(row)) + ("" if row.accurate else " (inaccurate)")


def noise(race: Race) -> str:
    """Why the race's times can't be trusted. Empty if they can."""
    if (race.busy_share or 0) > _MOST_BUSY_SHARE:
        return f"other work took {race.busy_share:.0%} of the cores' time"
    for row in (race.ours, race.fastest("peer")):
        if row is not None and (row.spread or 0) > _MOST_SPREAD:
            return f"the turns of {row.name} differ by {row.spread:.0%}"
    return ""


def verdict(race: Race) -> str:
    """One sentence on xpca's default against the fastest accurate peer."""
    ours, rival = race.ours, race.fastest("peer")
    if not ours.accurate:
        return f"xpca was not accurate here (its error is {error(ours)}), so its time says little."
    if cause := noise(race):
        return f"The machine is too noisy to tell which is faster: {cause}."
    if rival is None:
        ran = any(row.role == "peer" and row.times for row in race.rows)
        return (
            f"xpca took {duration(ours.seconds)}, and no peer {'was accurate' if ran else 'ran'}."
        )
    margin = max(_LEVEL, ours.spread or 0, rival.spread or 0)
    comparison = _comparison(rival.seconds / ours.seconds, margin)
    return f"xpca {comparison} the fastest accurate peer, {rival.name}."


def overall_verdict(races: Sequence[Race]) -> str:
    """One sentence on several races."""
    if len(races) == 1:
        return verdict(races[0])
    if noisy := sum(bool(noise(race)) for race in races):
        return (
            f"The machine was too noisy to tell in {noisy} of {len(races)} races: run them again."
        )
    gains = [gain for r in races if r.ours.accurate and (gain := r.gain(r.fastest("peer")))]
    if not gains:
        return "No race had both xpca and a peer accurate, so there is nothing to compare."
    return (
        f"In geometric mean over {len(gains)} of {len(races)} races, xpca "
        f"{_comparison(geometric_mean(gains), _LEVEL)} the fastest accurate peer."
    )


def _comparison(gain: float, margin: float) -> str:
    if max(gain, 1 / gain) <= 1 + margin:
        return "is level with"
    return (
        f"is {gain:.1f} times as fast as" if gain > 1 else f"takes {1 / gain:.1f} times as long as"
    )
