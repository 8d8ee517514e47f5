"""What a fit is asked for."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from xpca._accuracy import default_tol
from xpca._errors import InputError, Option
from xpca._types import Float

SOLVERS = ("auto", "eigh", "svd", "krylov", "gradient")
PRECISIONS = ("auto", "full", "mixed")
MISSING = ("error", "impute")
COUNT_RULES = ("mle", "threshold")


@dataclass(frozen=True)
class Options:
    """Checked when made, and held as plain Python values."""

    n_components: int | float | str | None = None
    solver: str = "auto"
    scale: bool = False
    whiten: bool = False
    tol: float | None = None
    max_iter: int | None = None
    precision: str = "auto"
    missing: str = "error"
    seed: int = 0

    def __post_init__(self) -> None:
        require_choice("solver", self.solver, SOLVERS)
        require_choice("precision", self.precision, PRECISIONS)
        require_choice("missing", self.missing, MISSING)
        require_choice("scale", self.scale, (True, False))
        require_choice("whiten", self.whiten, (True, False))
        vars(self).update(
            n_components=_checked_count(self.n_components),
            scale=bool(self.scale),
            whiten=bool(self.whiten),
            tol=_checked_tol(self.tol),
            max_iter=None if self.max_iter is None else _whole("max_iter", self.max_iter, 1),
            seed=_whole("random_state", self.seed, 0),
        )

    def tolerance(self, dtype: Float) -> float:
        """`tol`, or its default for results of this type."""
        return self.tol or default_tol(dtype)


def require_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if value not in choices:
        listed = ", ".join(map(repr, choices))
        raise InputError(Option(name), f" must be one of {listed}, not {value!r}.")


def _is_whole(value: Any) -> bool:
    return isinstance(value, int | Integral) and not isinstance(value, bool)


def _whole(name: str, value: Any, least: int) -> int:
    if not _is_whole(value) or value < least:
        raise InputError(
            Option(name), f" must be a whole number of at least {least}, not {value!r}."
        )
    return int(value)


def _checked_count(count: Any) -> int | float | str | None:
    if count is None or (isinstance(count, str) and count in COUNT_RULES):
        return count
    if _is_whole(count) and count >= 1:
        return int(count)
    if isinstance(count, Real) and 0 < float(count) < 1:
        return float(count)
    raise InputError(
        Option("n_components"),
        " must be a count of at least 1, a fraction of the variance between 0 and 1, "
        f"'mle', 'threshold' or None for all, not {count!r}.",
    )


def _checked_tol(tol: Any) -> float | None:
    if tol is not None and not (isinstance(tol, Real) and 0 <= float(tol) < math.inf):
        raise InputError(Option("tol"), f" must be a positive number or None, not {tol!r}.")
    return float(tol) if tol else None
