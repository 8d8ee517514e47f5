"""What a fit is asked for."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import array_api_compat as compat
import numpy as np

from xpca._accuracy import default_tol
from xpca._errors import InputError, Option
from xpca._types import Array, Float

SOLVERS = ("auto", "eigh", "svd", "krylov", "gradient")
PRECISIONS = ("auto", "full", "mixed")
MISSING = ("error", "mean", "impute")
SCALES = ("correlation", "binomial")
COUNT_RULES = ("mle", "threshold")

RowStep = str | Callable[[Array], Array]


@dataclass(frozen=True)
class Options:
    """Checked when made, and held as plain Python values. A vector becomes a tuple."""

    n_components: int | float | str | None = None
    solver: str = "auto"
    scale: bool | str | tuple[float, ...] = False
    whiten: bool = False
    tol: float | None = None
    max_iter: int | None = None
    precision: str = "auto"
    missing: str = "error"
    seed: int = 0
    center: bool = True
    feature_weight: tuple[float, ...] | None = None
    preprocess: tuple[RowStep, ...] = ()

    def __post_init__(self) -> None:
        require_choice("solver", self.solver, SOLVERS)
        require_choice("precision", self.precision, PRECISIONS)
        require_choice("missing", self.missing, MISSING)
        require_choice("whiten", self.whiten, (True, False))
        require_choice("center", self.center, (True, False))
        weights = _checked_weights(self.feature_weight)
        vars(self).update(
            n_components=_checked_count(self.n_components),
            scale=_checked_scale(self.scale, weights),
            whiten=bool(self.whiten),
            tol=_checked_tol(self.tol),
            max_iter=None if self.max_iter is None else _whole("max_iter", self.max_iter, 1),
            seed=_whole("random_state", self.seed, 0),
            center=bool(self.center),
            feature_weight=weights,
            preprocess=_checked_steps(self.preprocess),
        )

    def tolerance(self, dtype: Float) -> float:
        """`tol`, or its default for results of this type."""
        return self.tol or default_tol(dtype)

    def kept_columns(self) -> np.ndarray | None:
        """The indices of the columns that have a weight, unless all do."""
        weights = self.feature_weight
        # Some devices have no 64-bit integers.
        return None if weights is None or all(weights) else np.flatnonzero(weights).astype(np.int32)

    def n_kept(self, n_columns: int) -> int:
        kept = self.kept_columns()
        return n_columns if kept is None else len(kept)

    @property
    def preparation(self) -> dict[str, object]:
        """The options that prepare the data otherwise than by centring and standardising it."""
        in_use = {
            "center": not self.center,
            "scale": not isinstance(self.scale, bool),
            "feature_weight": self.feature_weight is not None,
            "preprocess": bool(self.preprocess),
            "missing": self.missing == "mean",
        }
        return {name: getattr(self, name) for name in in_use if in_use[name]}

    @property
    def rescales_columns(self) -> bool:
        """Whether some kept columns are multiplied by more than others."""
        return bool(self.scale) or len(set(self.feature_weight or ()) - {0}) > 1


def require_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if isinstance(value, np.ndarray) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise InputError(Option(name), f" must be one of {listed}, not {value!r}.")


def _is_whole(value: object) -> bool:
    return isinstance(value, int | Integral) and not isinstance(value, bool)


def _whole(name: str, value: Any, least: int) -> int:
    if not _is_whole(value) or value < least:
        problem = f" must be a whole number of at least {least}, not {value!r}."
        raise InputError(Option(name), problem)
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


def _vector(name: str, values: Any, expected: str) -> np.ndarray:
    # An array on a GPU can't be handed to NumPy as it is.
    on_device = compat.is_cupy_array(values) or compat.is_torch_array(values)
    try:
        vector = np.ma.filled(np.ma.asarray(values.tolist() if on_device else values), np.nan)
        is_real = vector.dtype.kind in "biufO"
        vector = vector.astype(np.float64) if is_real else np.zeros(())
    except (TypeError, ValueError):
        vector = np.zeros(())
    if vector.ndim != 1 or not len(vector):
        given = f"an array of shape {vector.shape}" if vector.ndim else repr(values)[:80]
        raise InputError(Option(name), f" must be {expected}, not {given}.")
    return vector


def _require_all(name: str, vector: np.ndarray, is_valid: np.ndarray, expected: str) -> None:
    if len(wrong := np.flatnonzero(~is_valid)):
        found = f"column {wrong[0]} has {vector[wrong[0]]:g}"
        raise InputError(Option(name), f" must be {expected} in every column, but {found}.")


def _checked_weights(weights: Any) -> tuple[float, ...] | None:
    if weights is None:
        return None
    vector = _vector("feature_weight", weights, "a number for each column")
    is_valid = np.isfinite(vector) & (vector >= 0)
    _require_all("feature_weight", vector, is_valid, "finite and not negative")
    if not vector.any():
        raise InputError(Option("feature_weight"), " leaves out every column. Give one a weight.")
    return tuple(vector.tolist())


def _checked_scale(scale: Any, weights: tuple[float, ...] | None) -> bool | str | tuple[float, ...]:
    if isinstance(scale, str | int | np.generic) and scale in (True, False, *SCALES):
        return str(scale) if scale in SCALES else bool(scale)
    expected = f"one of True, False, {', '.join(map(repr, SCALES))}, or a divisor for each column"
    vector = _vector("scale", scale, expected)
    if weights is not None and len(weights) == len(vector):
        vector = np.where(weights, vector, 1)
    _require_all("scale", vector, np.isfinite(vector) & (vector > 0), "finite and above 0")
    return tuple(vector.tolist())


def _checked_steps(steps: object) -> tuple[RowStep, ...]:
    listed = steps if isinstance(steps, list | tuple) else [] if steps is None else [steps]
    return tuple(map(_checked_step, listed))


def _checked_step(step: object) -> RowStep:
    if callable(step):
        return step
    if isinstance(step, str) and step in ("l2", "log1p"):
        return str(step)
    if isinstance(step, str) and step.partition(":")[0] == "total":
        with suppress(ValueError):
            if 0 < (target := float(step.removeprefix("total:") if ":" in step else 1)) < math.inf:
                return f"total:{target!r}"
    raise InputError(
        Option("preprocess"),
        " must be 'l2', 'log1p', 'total:' and a positive number, such as 'total:1e4', a function "
        f"of a block, or a list of these, not {step!r}.",
    )
