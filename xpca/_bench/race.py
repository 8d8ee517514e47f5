"""Time contenders in turns, so that a change in the machine's speed reaches them all."""

import math
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from statistics import fmean
from typing import Any

from xpca._backend.budget import format_size
from xpca._bench.machine import HOST, Host
from xpca._bench.records import ACCURATE_ERROR, Race, Role, Row

NEEDS_THOROUGH = "not run: needs --thorough"

_ENOUGH_SECONDS = 8  # A contender that has run for this long gets no more turns.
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
    reserve: bool = False
    """Whether it is so slow that it runs only if no earlier peer was accurate."""
    memory: float = 0
    """About how many bytes it takes, beyond the data."""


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
    cheap_seconds: float = 0.1
    """Calls this short take every turn, whether they can win or not."""
    watches_load: bool = False
    """Whether to measure, in each round, how busy the machine is with other work."""
    memory: float = math.inf
    """The most bytes that a contender may take, if that is less than what is free."""


def run(
    table: str,
    name: str,
    contenders: Sequence[Contender],
    rules: Rules,
    data: Any = None,
    **fields: Any,
) -> tuple[Race, dict[str, Any]]:
    """The race, and the results of xpca's contenders by name.

    `data` gives the throughput, and other keywords are fields of `Race`.
    """
    entrants = [_Entrant(contender, rules) for contender in contenders]
    rows = [entrant.row for entrant in entrants]
    loads = []
    with warnings.catch_warnings(action="ignore"):  # Results are judged by their errors.
        for number in range(rules.rounds):
            for entrant in entrants:
                if number == 0:
                    entrant.start(rows)
                elif entrant.deserves_turn(rows):
                    entrant.take_turn()
            if rules.watches_load:
                loads.append(HOST.busy_share())
    if data is not None:
        fields = {"n_rows": data.shape[0], "nbytes": stored_bytes(data), **fields}
    race = Race(table, name, rows, busy_share=fmean(loads) if loads else None, **fields)
    return race, {e.row.name: e.result for e in entrants if e.result is not None}


def stored_bytes(data: Any) -> int:
    if hasattr(data, "indptr"):
        return data.data.nbytes + data.indices.nbytes + data.indptr.nbytes
    return int(data.nbytes)


class _Entrant:
    """One contender's progress through a race."""

    def __init__(self, contender: Contender, rules: Rules) -> None:
        self.contender, self.rules = contender, rules
        self.row = Row(contender.name, contender.role, target=contender.target, note=contender.note)
        self.result: Any = None

    def start(self, rows: Sequence[Row]) -> None:
        """The first turn, which also measures memory and error."""
        contender, row = self.contender, self.row
        if contender.needs and not find_spec(contender.needs):
            row.note = "not installed"
        elif contender.skip:
            row.note = contender.skip
        elif contender.reserve and any(r.role == "peer" and r.accurate for r in rows):
            row.note = NEEDS_THOROUGH
        elif contender.memory and contender.memory > min(
            self.rules.memory, self.rules.device.free_bytes()
        ):
            row.note = f"not run: needs about {format_size(contender.memory)} of memory"
        else:
            try:
                self._first_call()
            except MemoryError:
                if contender.role == "ours":
                    raise
                row.note = "too little memory"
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
        if not row.times or self.contender.once or sum(row.times) > _ENOUGH_SECONDS:
            return False
        if row.role in ("ours", "baseline") or row.seconds < self.rules.cheap_seconds:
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
        if not math.isfinite(row.error or 0):  # JSON has no such numbers.
            row.error, row.note = None, "its result is not finite"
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
