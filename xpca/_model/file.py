"""The model file, as docs/model-format.md describes it."""

import os
from dataclasses import asdict, fields
from typing import Any, get_type_hints

import numpy as np

from xpca import __version__
from xpca._model.entries import Entries, require
from xpca._model.model import Model, Report
from xpca._model.stored_moments import read_moments, write_moments
from xpca._options import Options
from xpca._output.archive import DamagedError, read_archive, write_archive
from xpca._output.atomic import PathLike, atomic_write
from xpca._output.identity import digest

FORMAT = "xpca-model"
VERSION = 1

_COLUMN_ARRAYS = ("mean", "scale", "column_variances")
_REPORT_ARRAYS = ("residuals", "history")
_REPORT_VALUES = {
    name: int | float if kind is float else kind
    for name, kind in get_type_hints(Report).items()
    if name not in _REPORT_ARRAYS
}
# Every file has these options. Those that came later take their defaults where a file lacks them.
_FIRST_OPTIONS = frozenset(
    ("n_components", "solver", "scale", "whiten", "tol", "max_iter", "precision", "missing", "seed")
)


def write_model(model: Model, path: PathLike, replace: bool = True) -> None:
    arrays = {name: getattr(model, name) for name in ("components", "variances", *_COLUMN_ARRAYS)}
    for name in _REPORT_ARRAYS:
        arrays[f"report/{name}"] = np.asarray(getattr(model.report, name), np.float64)
    arrays |= {f"extras/{name}": np.asarray(array) for name, array in model.extras.items()}
    stored = Entries(describe(model), {name: a for name, a in arrays.items() if a is not None})
    if model.moments is not None:
        stored.add_section("moments", write_moments(model.moments))
    with atomic_write(path, replace) as file:
        write_archive(file, stored.values, stored.arrays)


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
        require(isinstance(header, dict) and header.get("format") == FORMAT, "format")
        stored = Entries(header, arrays)
        version = stored.value("version", int)
        if version <= VERSION:
            require(version >= 1, "version")
            return _model(stored, moments)
    except DamagedError as error:
        raise ValueError(
            f"{name} is damaged or is not an xpca model: {str(error).rstrip('.')}. "
            "Restore it from a copy, or fit again."
        ) from None
    raise ValueError(
        f"{name} is a model of format version {version}, newer than this xpca can read "
        f"(version {VERSION}). Upgrade xpca."
    )


def _model(stored: Entries, with_moments: bool) -> Model:
    components = stored.array("components", None, None, float32=True)
    k, d = components.shape
    require(d > 0 and k <= d, "components")
    variances = stored.array("variances", k)
    column_variances = stored.array("column_variances", d)
    scale = stored.array("scale", d) if stored.has_array("scale") else None
    require(bool((variances >= 0).all() and (column_variances >= 0).all()), "variances")
    options = _options(stored.value("options", dict))
    require(not options.scale if scale is None else bool((scale > 0).all()), "scale")
    names = stored.value("names", list | None)
    if names is not None:
        require(len(names) == d and all(isinstance(name, str) for name in names), "names")
    n_samples = stored.value("n_samples", int)
    require(0 < n_samples < 2**63, "n_samples")
    with_moments = with_moments and stored.values.get("moments") is not None
    return Model(
        components=components,
        variances=variances,
        mean=stored.array("mean", d),
        scale=scale,
        column_variances=column_variances,
        n_samples=n_samples,
        options=options,
        report=_report(stored.section("report"), k),
        names=None if names is None else tuple(names),
        moments=read_moments(stored.section("moments"), d) if with_moments else None,
        extras={
            name.removeprefix("extras/"): array
            for name, array in stored.arrays.items()
            if name.startswith("extras/")
        },
    )


def _options(stored: dict[str, Any]) -> Options:
    require(stored.keys() >= _FIRST_OPTIONS, "options")
    try:
        return Options(**{f.name: stored[f.name] for f in fields(Options) if f.name in stored})
    except ValueError as error:
        raise DamagedError(str(error)) from None


def _report(stored: Entries, n_components: int) -> Report:
    """A field that has a default may be absent."""
    return Report(
        residuals=stored.array("residuals", n_components, finite=False),
        history=tuple(stored.array("history", None).tolist()),
        **{
            name: stored.value(name, kind)
            for name, kind in _REPORT_VALUES.items()
            if name in stored.values or not hasattr(Report, name)
        },
    )
