"""Time contenders in turns, so that a change in the machine's speed reaches them all."""

import math
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

from xpca._bench.machine import HOST, Host
from xpca._bench.records import ACCURATE_ERROR, Role, Row

NEEDS_THOROUGH = "not run: needs --thorough"

_CHEAP_SECONDS = 0.1  # Calls this short take every turn, whether they can win or not.
_SLOW_SECONDS = 10  # A call this long is timed well enough by one turn.
_IN_REACH = 1.5  # A first call this many times slower than a rival's won't catch up.
_THREADED_SECONDS = 1e-3  # A shorter call needs one core, so spinning threads don't slow it.


@dataclass(frozen=True)
class Contender:
    """A call to time."""

    role: Role
    name: str
    call: Callable[[], Any]
    target: float | None = None
    """The least that its time over xpca's should be: `1 / 1.2` lets xpca take 1.2 times as long."""
    needs: str | None = None
    """A module without which it is listed as not installed."""
    skip: str = ""
    """Why it is listed but not run."""
    note: str = ""
    once: bool = False


ours = partial(Contender, "ours")
variant = partial(Contender, "variant")
peer = partial(Contender, "peer")
tuned = partial(Contender, "tuned")
baseline = partial(Contender, "baseline")


@dataclass(frozen=True)
class Rules:
    """How a race is timed and judged."""

    device: Host = HOST
    rounds: int = 4
    turn_seconds: float = 0.02
    """A turn repeats a short call for this long, and keeps the best time."""
    error: Callable[[Any], float] | None = None
    """Takes a contender's result to its error."""
    limit: float = ACCURATE_ERROR
    compiles: bool = False
    """Whether a first call compiles kernels, so that everybody needs a second turn."""


def run(contenders: Sequence[Contender], rules: Rules) -> tuple[list[Row], dict[str, Any]]:
    """A row for each contender, and the results of xpca's contenders by name."""
    entrants = [_Entrant(contender, rules) for contender in contenders]
    rows = [entrant.row for entrant in entrants]
    with warnings.catch_warnings(action="ignore"):  # Results are judged by their errors.
        for entrant in entrants:
            entrant.start()
        for _ in range(rules.rounds - 1):
            for entrant in [entrant for entrant in entrants if entrant.deserves_turn(rows)]:
                entrant.take_turn()
    return rows, {e.row.name: e.result for e in entrants if e.result is not None}


class _Entrant:
    """One contender's progress through a race."""

    def __init__(self, contender: Contender, rules: Rules) -> None:
        self.contender, self.rules = contender, rules
        self.row = Row(contender.name, contender.role, target=contender.target, note=contender.note)
        self.result: Any = None

    def start(self) -> None:
        """The first turn, which also measures memory and error."""
        contender, row = self.contender, self.row
        if contender.needs and not find_spec(contender.needs):
            row.note = "not installed"
        elif contender.skip:
            row.note = contender.skip
        else:
            try:
                self._first_call()
            except Exception as fault:
                if contender.role not in ("peer", "tuned"):
                    raise
                # Only the type: a message may hold a path, and saved runs are published.
                row.note = f"failed with {type(fault).__name__}"

    def take_turn(self) -> None:
        if self.row.seconds > _THREADED_SECONDS:
            self.rules.device.settle()
        deadline = time.perf_counter() + self.rules.turn_seconds
        best = self._time()[0]
        while time.perf_counter() < deadline:
            best = min(best, self._time()[0])
        self._record(best)

    def deserves_turn(self, rows: Sequence[Row]) -> bool:
        """Whether another turn could change what the race shows."""
        row = self.row
        if self.rules.compiles and len(row.times) == 1:
            return True
        if not row.times or self.contender.once or row.seconds > _SLOW_SECONDS:
            return False
        if row.role in ("ours", "baseline") or row.seconds < _CHEAP_SECONDS:
            return True
        roles = ("peer", "tuned") if row.role == "tuned" else (row.role,)
        best = min((r.seconds for r in rows if r.accurate and r.role in roles), default=math.inf)
        return row.accurate and (row.target is not None or row.seconds <= _IN_REACH * best)

    def _first_call(self) -> None:
        rules, row = self.rules, self.row
        if rules.turn_seconds:
            rules.device.settle()
        peak_bytes = rules.device.watch_memory()
        seconds, result = self._time()
        row.peak_bytes = peak_bytes()
        if rules.error and row.role != "baseline":
            row.error = float(rules.error(result))
        row.accurate = row.error is None or row.error <= rules.limit
        if report := getattr(result, "report_", None):
            row.solver, row.passes = report.solver, report.passes
            row.accurate &= bool(report.converged)
        if row.role in ("ours", "variant"):
            self.result = result
        self._record(seconds)

    def _time(self) -> tuple[float, Any]:
        self.rules.device.finish()
        start = time.perf_counter()
        result = self.contender.call()
        self.rules.device.finish()
        return time.perf_counter() - start, result

    def _record(self, seconds: float) -> None:
        self.row.times.append(seconds)
        self.row.seconds = min(self.row.times)
