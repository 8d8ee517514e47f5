"""What a race leaves behind: plain data, which is printed, drawn and saved as JSON."""

from dataclasses import dataclass, field
from statistics import median
from typing import Any, Literal

ACCURATE_ERROR = 1e-3
"""The largest error at which a result is accurate enough to compare times with."""

DEFAULT = "scikit-learn default"

Role = Literal["ours", "variant", "peer", "tuned", "baseline"]
"""xpca as users call it; xpca with other settings; another library, stock or tuned; and work
that only gives a scale, such as a bare product, whose result is not judged."""

# The tables that the report lays out in a way of its own. Any other name gets a plain one.
FIT = "Fit"
REAL = "Real data"
SINGLE_CELL = "Single-cell"
ACCURACY = "Accuracy"
SIZES = "Throughput by size"
SWEEP_FIT = "Sweep"
SWEEP_CALLS = "Sweep: other calls"
METHODS = "Methods"
GPU_FIT = "Fit on the GPU"


@dataclass
class Row:
    name: str
    role: Role
    seconds: float = 0.0
    """The best of `times`."""
    times: list[float] = field(default_factory=list)
    """One for each turn. Empty if the contender didn't run, and `note` then says why."""
    peak_bytes: int | None = None
    error: float | None = None
    accurate: bool = False
    target: float | None = None
    solver: str | None = None
    passes: int | None = None
    note: str = ""

    @property
    def spread(self) -> float | None:
        """How far the median turn is above the best, as a share. The first turn may be cold."""
        warm = self.times[1:] if len(self.times) > 2 else self.times
        return median(warm) / min(self.times) - 1 if len(warm) > 1 else None


@dataclass
class Race:
    table: str
    name: str
    rows: list[Row]
    about: str = ""
    n_rows: int | None = None
    nbytes: int | None = None
    floor: float | None = None
    """Seconds, for the whole work or, where `floor_passes` is above 1, for one pass."""
    floor_passes: int = 1
    target: float | None = None
    """The least that the fastest accurate stock peer's time over xpca's should be."""
    busy_share: float | None = None
    """The share of the cores' time that went to other work between the turns, if measured."""
    facts: dict[str, Any] = field(default_factory=dict)
    """Whatever else a table or plot needs."""

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Race":
        return cls(**{**saved, "rows": [Row(**row) for row in saved["rows"]]})

    @property
    def ours(self) -> Row:
        return next(row for row in self.rows if row.role == "ours")

    def named(self, name: str) -> Row | None:
        return next((row for row in self.rows if row.name == name), None)

    def fastest(self, role: Role) -> Row | None:
        accurate = [row for row in self.rows if row.role == role and row.accurate]
        return min(accurate, key=lambda row: row.seconds, default=None)

    def gain(self, row: Row | None) -> float | None:
        """That contender's time over xpca's."""
        return row.seconds / self.ours.seconds if row and row.seconds else None

    def over_floor(self, row: Row) -> float | None:
        return (
            row.seconds / (self.floor * self.floor_passes) if row.seconds and self.floor else None
        )

    def target_for(self, row: Row) -> float | None:
        return row.target or (self.target if row is self.fastest("peer") else None)
