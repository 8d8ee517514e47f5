"""How a model file holds the stored covariance: its `moments` section."""

import math

import numpy as np

from xpca._model.entries import Entries, require
from xpca._operators.moments import Moments
from xpca._operators.rounding import DEVIATIONS, Probes, Rounding, Sketch
from xpca._types import Array

_VALUES = {"n_rows": int, "counted": int, "weight": float, "freedom": float}
_VECTORS = ("shift", "offset", "squares")
_ROUNDING_VECTORS = Rounding._fields[:-1]


def write_moments(moments: Moments) -> Entries:
    """`moments` are on the host. Format 1 fixes their entries, but for those under `errors/`."""
    rounding = moments.rounding
    values = {name: kind(getattr(moments, name)) for name, kind in _VALUES.items()}
    values["precision"] = moments.precision
    values["rounding"] = rounding.relative_error(moments.squares)
    arrays = {name: getattr(moments, name) for name in (*_VECTORS, "scatter", "factor")}
    arrays |= {f"errors/{name}": getattr(rounding, name) for name in _ROUNDING_VECTORS}
    if sketch := rounding.sketch:
        values["sketch"] = {"key": sketch.probes.key, "parts": sketch.parts}
        arrays |= {"sketch/error": sketch.error, "sketch/units": sketch.probes.units}
    return Entries(values, {n: a for n, a in arrays.items() if isinstance(a, np.ndarray)})


def read_moments(stored: Entries, n_columns: int) -> Moments:
    values = {name: stored.value(name, kind) for name, kind in _VALUES.items()}
    require(all(0 <= value < math.inf for value in values.values()), "moments")
    values |= {name: stored.array(name, n_columns) for name in _VECTORS}
    require(bool((values["squares"] >= 0).all()), "moments/squares")
    factored, precision = stored.has_array("factor"), stored.value("precision", str | None) or ""
    require(precision in ("", "int16", "float16", "float32", "float64"), "moments/precision")
    return Moments(
        **values,
        scatter=None if factored else stored.array("scatter", n_columns, n_columns),
        factor=stored.array("factor", None, n_columns) if factored else None,
        rounding=_read_rounding(stored, values["squares"]),
        precision=precision,
    )


def _read_rounding(stored: Entries, squares: np.ndarray) -> Rounding:
    names = [name for name in _ROUNDING_VECTORS if stored.has_array(f"errors/{name}")]
    if not names:
        # The first release stored one bound on every entry's relative error.
        relative = stored.value("rounding", float)
        require(0 <= relative < math.inf, "moments/rounding")
        return Rounding(noise=relative / DEVIATIONS * squares, squares=relative * squares)
    parts: dict[str, Array] = {name: stored.array(f"errors/{name}", len(squares)) for name in names}
    require(all((part >= 0).all() for part in parts.values()), "moments/errors")
    if not stored.has_array("sketch/error"):
        return Rounding(**parts)
    section = stored.section("sketch")
    error, count = section.array("error", len(squares), None), section.value("parts", int)
    require(error.size > 0 and 0 < count < 2**63, "moments/sketch")
    probes = Probes(section.value("key", int), section.array("units", len(squares)), error.shape[1])
    return Rounding(**parts, sketch=Sketch(error, probes, count))
