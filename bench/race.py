"""Time contenders in turns, so that a change in the machine's speed reaches them all."""

import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

from bench.machine import Host
from bench.records import Role, Row

COUNTING_ERROR = 1e-3
NEEDS_THOROUGH = "not run: needs --thorough"

_CHEAP_SECONDS = 0.1  # Calls this short take every turn, whether they can win or not.
_SLOW_SECONDS = 10  # A call this long is timed well enough by one turn.
_IN_REACH = 1.5  # A first call this much slower than a rival's won't catch up.
_THREADED_SECONDS = 1e-3  # A shorter call needs one core, so spinning threads don't slow it.


@dataclass(frozen=True)
class Contender:
    role: Role
    name: str
    call: Callable[[], Any]
    target: float | None = None
    """The least that its time over xpca's should be: `1 / 1.2` lets xpca take 1.2 times as long."""
    needs: str | None = None
    """A module without which it is shown as missing."""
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
    device: Host
    rounds: int
    turn_seconds: float
    """A turn repeats a short call for this long, and keeps the best time."""
    error: Callable[[Any], float] | None
    limit: float
    compiles: bool
    """Whether a first call compiles kernels, so that everybody needs a second turn."""


class Lane:
    """One contender's progress through a race."""

    def __init__(self, contender: Contender, rules: Rules) -> None:
        self.contender, self.rules = contender, rules
        self.row = Row(contender.name, contender.role, target=contender.target, note=contender.note)
        self.times: list[float] = []
        self.result: Any = None

    def start(self) -> None:
        """The first turn, which also measures memory and error."""
        contender, row = self.contender, self.row
        if contender.needs and not find_spec(contender.needs):
            row.note = "missing"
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
        deadline = time.perf_counter() + self.rules.turn_seconds
        best = self._time()[0]
        while time.perf_counter() < deadline:
            best = min(best, self._time()[0])
        self._record(best)

    def deserves_turn(self, lanes: Sequence["Lane"]) -> bool:
        row = self.row
        if self.rules.compiles and row.turns == 1:
            return True
        if row.seconds is None or self.contender.once or row.seconds > _SLOW_SECONDS:
            return False
        if row.role in ("ours", "baseline") or row.seconds < _CHEAP_SECONDS:
            return True
        if not row.counts:
            return False
        roles = ("peer", "tuned") if row.role == "tuned" else (row.role,)
        best = min(x.row.seconds for x in lanes if x.row.counts and x.row.role in roles)
        return row.target is not None or row.seconds <= _IN_REACH * best

    def _first_call(self) -> None:
        rules, row = self.rules, self.row
        peak_bytes = rules.device.watch_memory()
        seconds, result = self._time()
        row.peak_bytes = peak_bytes()
        if rules.error and row.role != "baseline":
            row.error = float(rules.error(result))
        row.counts = row.error is None or row.error <= rules.limit
        if report := getattr(result, "report_", None):
            row.solver, row.passes = report.solver, report.passes
            row.counts &= bool(report.converged)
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
        self.times.append(seconds)
        self.row.seconds, self.row.turns = min(self.times), len(self.times)


def run(contenders: Sequence[Contender], rules: Rules) -> list[Lane]:
    lanes = [Lane(contender, rules) for contender in contenders]
    with warnings.catch_warnings(action="ignore"):  # Results are judged by their errors.
        for lane in lanes:
            if rules.turn_seconds:
                rules.device.settle()
            lane.start()
        for _ in range(rules.rounds - 1):
            for lane in [lane for lane in lanes if lane.deserves_turn(lanes)]:
                if lane.row.seconds > _THREADED_SECONDS:
                    rules.device.settle()
                lane.take_turn()
    return lanes
