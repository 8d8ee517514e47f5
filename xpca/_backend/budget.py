"""The working-memory budget."""

import re
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral

from xpca._backend import Backend
from xpca._errors import InputError, Option

COMPILER_BYTES = 85e6
"""What loading LLVM adds to a process. Kernels are compiled only where the budget has room."""

_PREFIXES = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
# Asking the system what is free takes longer than a small fit.
_ALWAYS_FREE = 32 << 20
# Leaves room for the result, and for other programs.
_SHARE_OF_FREE = 0.75


def parse_size(size: object) -> int:
    """Bytes, from a count or from text such as "2GB" or "512 MiB"."""
    if isinstance(size, Integral) and not isinstance(size, bool) and int(size) > 0:
        return int(size)
    match = re.fullmatch(r"\s*(\d+\.?\d*(?:e\d+)?)\s*(?:([kmgt])(i?))?b?\s*", str(size).lower())
    if match is None or not 0 < float(match[1]) < 1e100:
        raise InputError(
            Option("memory"), f" must be a number of bytes or text such as '2GB', not {size!r}."
        )
    return int(float(match[1]) * (1024 if match[3] else 1000) ** _PREFIXES[match[2] or ""])


def format_size(size: float) -> str:
    """Text that `parse_size` reads as at least `size`."""
    for unit, scale in (("TB", 10**12), ("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size >= scale:
            return f"{-(-size * 10 // scale) / 10:g}{unit}"
    return f"{size:.0f}B"


@dataclass(frozen=True)
class Budget:
    """The user's limit in bytes, or without one a share of what the backend has free."""

    backend: Backend
    stated: int | None = None

    @cached_property
    def limit(self) -> int:
        if self.stated is not None:
            return self.stated
        return max(self._always_free, int(_SHARE_OF_FREE * self.backend.free_bytes()))

    @property
    def _always_free(self) -> int:
        return _ALWAYS_FREE if self.stated is None and self.backend.is_host else 0

    def allows(self, size: float) -> bool:
        return size <= self._always_free or size <= self.limit

    def require(self, size: float, job: str, remedy: str = "ask for fewer components") -> None:
        if self.allows(size):
            return
        needs = f"{job} needs at least {format_size(size)} of working memory"
        limit = format_size(self.limit)
        if self.stated is None:
            spare = f"{needs}, and {self.backend.name} can spare {limit}. Free some memory, or "
            raise BudgetError(spare, remedy, ".")
        raise BudgetError(
            f"{needs}, and the budget is {limit}. Set ",
            Option("memory"),
            f" to {format_size(size)} or more, or ",
            remedy,
            ".",
        )


class BudgetError(InputError, MemoryError):
    """A job that can't run in the memory it may use."""
