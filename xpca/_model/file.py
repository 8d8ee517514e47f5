"""The model file, as docs/model-format.md describes it."""

import math
import os
from dataclasses import asdict, fields
from typing import Any

import numpy as np

from xpca import __version__
from xpca._model.model import Model, Report
from xpca._operators.moments import Moments
from xpca._options import Options
from xpca._output.archive import DamagedError, read_archive, write_archive
from xpca._output.atomic import PathLike, atomic_write
from xpca._output.identity import digest

FORMAT = "xpca-model"
VERSION = 1

_COLUMN_ARRAYS = ("mean", "scale", "column_variances")
_REPORT_ARRAYS = ("residuals", "history")
_REPORT_VALUES = {
    "solver": str,
    "reason": str,
    "device": str,
    "passes": int,
    "iterations": int,
    "converged": bool,
    "seconds": int | float,
    "shortfall": str,
}
_MOMENT_VALUES = {
    "n_rows": int,
    "counted": int,
    "weight": float,
    "freedom": float,
    "rounding": float,
}
_MOMENT_ARRAYS = ("shift", "offset", "squares", "scatter", "factor")


def write_model(model: Model, path: PathLike, replace: bool = True) -> None:
    arrays = {name: getattr(model, name) for name in ("components", "variances", *_COLUMN_ARRAYS)}
    for name in _REPORT_ARRAYS:
        arrays[f"report/{name}"] = np.asarray(getattr(model.report, name), np.float64)
    arrays |= {f"extras/{name}": np.asarray(array) for name, array in model.extras.items()}
    header = describe(model)
    if (moments := model.moments) is not None:
        header["moments"] = {n: kind(getattr(moments, n)) for n, kind in _MOMENT_VALUES.items()}
        arrays |= {f"moments/{name}": getattr(moments, name) for name in _MOMENT_ARRAYS}
    with atomic_write(path, replace) as file:
        write_archive(file, header, {name: a for name, a in arrays.items() if a is not None})


def describe(model: Model) -> dict[str, Any]:
    """The header, but for the moments."""
    report = {name: getattr(model.report, name) for name in _REPORT_VALUES}
    return {
        "format": FORMAT,
        "version": VERSION,
        "written_by": f"xpca {__version__}",
        "n_samples": int(model.n_samples),
        "names": None if model.names is None else list(model.names),
        "options": asdict(model.options),
        "report": {n: v.item() if isinstance(v, np.generic) else v for n, v in report.items()},
    }


def model_digest(model: Model) -> str:
    """The same for two models only if they give the same results."""
    arrays = [model.components, model.variances, *(getattr(model, n) for n in _COLUMN_ARRAYS)]
    options = (model.options.whiten, model.options.missing)
    return digest((arrays, sorted(model.extras.items()), options, model.names))


def read_model(path: PathLike, moments: bool = True) -> Model:
    """The saved model. Without `moments` its d × d state is left on disk."""
    name = os.fspath(path)
    try:
        header, arrays = read_archive(path, skip=None if moments else "moments/")
        _require(isinstance(header, dict) and header.get("format") == FORMAT, "format")
        version = _value(header, "version", int)
        if version <= VERSION:
            _require(version >= 1, "version")
            return _model(header, arrays, moments)
    except DamagedError as error:
        raise ValueError(
            f"{name} is damaged or is not an xpca model: {str(error).rstrip('.')}. "
            "Restore it from a copy, or fit again."
        ) from None
    raise ValueError(
        f"{name} is a model of format version {version}, newer than this xpca can read "
        f"(version {VERSION}). Upgrade xpca."
    )


def _model(header: dict[str, Any], arrays: dict[str, np.ndarray], with_moments: bool) -> Model:
    components = _array(arrays, "components", None, None)
    k, d = components.shape
    _require(d > 0 and k <= d, "components")
    variances = _array(arrays, "variances", k)
    column_variances = _array(arrays, "column_variances", d)
    scale = _array(arrays, "scale", d) if "scale" in arrays else None
    _require(bool((variances >= 0).all() and (column_variances >= 0).all()), "variances")
    options = _options(_value(header, "options", dict))
    _require(not options.scale if scale is None else bool((scale > 0).all()), "scale")
    names = _value(header, "names", list | None)
    if names is not None:
        _require(len(names) == d and all(isinstance(name, str) for name in names), "names")
    n_samples = _value(header, "n_samples", int)
    _require(0 < n_samples < 2**63, "n_samples")
    report = _value(header, "report", dict)
    state = _value(header, "moments", dict | None) if with_moments else None
    return Model(
        components=components,
        variances=variances,
        mean=_array(arrays, "mean", d),
        scale=scale,
        column_variances=column_variances,
        n_samples=n_samples,
        options=options,
        report=Report(
            residuals=_array(arrays, "report/residuals", k, finite=False),
            history=tuple(_array(arrays, "report/history", None).tolist()),
            **{name: _value(report, name, kind) for name, kind in _REPORT_VALUES.items()},
        ),
        names=None if names is None else tuple(names),
        moments=None if state is None else _moments(state, arrays, d),
        extras={n.removeprefix("extras/"): a for n, a in arrays.items() if n.startswith("extras/")},
    )


def _options(stored: dict[str, Any]) -> Options:
    names = [field.name for field in fields(Options)]
    _require(set(names) <= set(stored), "options")
    try:
        return Options(**{name: stored[name] for name in names})
    except ValueError as error:
        raise DamagedError(str(error)) from None


def _moments(state: dict[str, Any], arrays: dict[str, np.ndarray], d: int) -> Moments:
    values = {name: _value(state, name, kind) for name, kind in _MOMENT_VALUES.items()}
    _require(all(0 <= value < math.inf for value in values.values()), "moments")
    factored = "moments/factor" in arrays
    values |= {n: _array(arrays, f"moments/{n}", d) for n in ("shift", "offset", "squares")}
    return Moments(
        **values,
        scatter=None if factored else _array(arrays, "moments/scatter", d, d),
        factor=_array(arrays, "moments/factor", None, d) if factored else None,
    )


def _array(
    arrays: dict[str, np.ndarray], name: str, *shape: int | None, finite: bool = True
) -> np.ndarray:
    """The checked array. None in `shape` stands for any length."""
    _require(name in arrays, name)
    array = arrays[name]
    sizes = (4, 8) if name == "components" else (8,)
    _require(array.dtype.kind == "f" and array.itemsize in sizes and array.ndim == len(shape), name)
    _require(all(want in (None, got) for want, got in zip(shape, array.shape, strict=True)), name)
    extremes = (array.min(initial=0), array.max(initial=0))
    _require(not finite or bool(np.isfinite(extremes).all()), name)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _value(values: dict[str, Any], name: str, kind: Any) -> Any:
    _require(isinstance(values.get(name), kind), name)
    return values.get(name)


def _require(condition: bool, part: str) -> None:
    if not condition:
        raise DamagedError(f"its entry {part!r} is missing or wrong")
