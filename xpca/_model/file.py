"""The model file, as docs/model-format.md describes it. A pickle holds the same entries."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any, get_type_hints

import numpy as np

from xpca import __version__
from xpca._errors import InputError, Option
from xpca._model.columns import read_labels
from xpca._model.entries import Entries, require
from xpca._model.model import COLUMN_ARRAYS, Model, Report
from xpca._model.stored_moments import read_moments, write_moments
from xpca._options import SCALES, Options
from xpca._output.archive import DamagedError, read_archive, write_archive
from xpca._output.atomic import PathLike, atomic_write
from xpca._output.identity import digest
from xpca._sources.urls import redacted

FORMAT = "xpca-model"
NEWEST_VERSION = 2

_ARRAYS = ("variances", *COLUMN_ARRAYS)
_VECTOR_OPTIONS = ("scale", "feature_weight")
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


def write_model(
    model: Model, path: PathLike, replace: bool = True, covariance: bool | None = None
) -> None:
    if any(map(callable, model.options.preprocess)):
        raise InputError(
            "A model file holds no code, so it can't hold the function given as ",
            Option("preprocess"),
            ". Pickle the model, or use the named steps, or apply the function beforehand.",
        )
    write_entries(model_entries(model, covariance), path, replace)


def read_model(path: PathLike, moments: bool = True) -> Model:
    """The saved PCA model. Without `moments`, its stored covariance is left on disk."""
    with opened(path, skip=None if moments else "moments/") as stored:
        if stored.kind == "kernel":
            name = redacted(os.fspath(path))
            raise InputError(f"{name} is a KernelPCA model. Open it in Python, with xpca.load.")
        return model_from(stored, moments)


def write_entries(stored: Entries, path: PathLike, replace: bool = True) -> None:
    with atomic_write(path, replace) as file:
        write_archive(file, stored.values, stored.arrays)


@contextmanager
def opened(path: PathLike, skip: str | None = None) -> Iterator[Entries]:
    """A file's entries. Damage that is found while they are read is reported under its name."""
    name = redacted(os.fspath(path))
    try:
        yield checked(*read_archive(path, skip), name)
    except DamagedError as error:
        raise ValueError(
            f"{name} is damaged or is not an xpca model: {str(error).rstrip('.')}. "
            "Restore it from a copy, or fit again."
        ) from None


def checked(header: Any, arrays: dict[str, np.ndarray], name: str) -> Entries:
    """The entries, if they are in a version of the format that this release reads."""
    require(isinstance(header, dict) and header.get("format") == FORMAT, "format")
    stored = Entries(header, arrays)
    version = stored.value("version", int)
    require(version >= 1, "version")
    if version > NEWEST_VERSION:
        raise ValueError(
            f"{name} is a model of format version {version}, newer than this xpca can read "
            f"(version {NEWEST_VERSION}). Upgrade xpca."
        )
    return stored


def new_entries(version: int, **values: Any) -> Entries:
    header = {"format": FORMAT, "version": version, "written_by": f"xpca {__version__}"}
    return Entries(header | values, {})


def model_entries(model: Model, covariance: bool | None = None) -> Entries:
    """`covariance` says whether to include the stored covariance. None leaves it to the model."""
    stored = new_entries(
        # A reader of version 1 would skip the preparation, and give wrong scores.
        version=2 if model.options.preparation else 1,
        n_samples=int(model.n_samples),
        names=None if model.names is None else list(model.names),
        array_name=model.array_name,
        grid=model.grid,
    )
    add_options(stored, model.options)
    add_report(stored, model.report)
    stored.arrays.update({name: a for name in _ARRAYS if (a := getattr(model, name)) is not None})
    stored.arrays.update({f"extras/{name}": np.asarray(a) for name, a in model.extras.items()})
    if model.moments is not None and (model.saves_moments if covariance is None else covariance):
        stored.add_section("moments", write_moments(model.moments))
    return stored


def describe(model: Model) -> dict[str, Any]:
    """The header, but for the moments."""
    return model_entries(model, covariance=False).values


def model_digest(model: Model) -> str:
    """The same for two models only if they give the same results."""
    arrays = [getattr(model, name) for name in _ARRAYS]
    options = (model.options.whiten, model.options.missing, model.options.preparation)
    return digest((arrays, sorted(model.extras.items()), options, model.names))


def model_from(stored: Entries, with_moments: bool = True) -> Model:
    require(stored.kind == "pca", "kind")
    components = stored.array("components", None, None, float32=True)
    k, d = components.shape
    options = read_options(stored, d)
    require(0 < k <= options.n_kept(d), "components")
    variances = stored.array("variances", k)
    column_variances = stored.array("column_variances", d)
    scale = stored.array("scale", d) if stored.has_array("scale") else None
    require(bool((variances >= 0).all() and (column_variances >= 0).all()), "variances")
    require(bool(variances[0]) == column_variances.any(), "variances")
    require(not options.scale if scale is None else bool((scale > 0).all()), "scale")
    centred_variances = None if options.center else stored.array("centred_variances", d)
    require(centred_variances is None or bool((centred_variances >= 0).all()), "centred_variances")
    n_samples = stored.value("n_samples", int)
    require(1 < n_samples < 2**63, "n_samples")
    moments = None
    if with_moments and stored.values.get("moments") is not None:
        moments = read_moments(stored.section("moments"), options.n_kept(d))
    model = Model(
        components=components,
        variances=variances,
        mean=stored.array("mean", d),
        scale=scale,
        column_variances=column_variances,
        n_samples=n_samples,
        options=options,
        report=read_report(stored, k),
        names=read_labels(stored, d),
        moments=moments,
        extras={
            name.removeprefix("extras/"): array
            for name, array in stored.arrays.items()
            if name.startswith("extras/")
        },
        array_name=stored.value("array_name", str | None),
        grid=stored.value("grid", str | None),
        moments_wanted=moments is not None,
        column_means=None if options.center else stored.array("column_means", d),
        centred_variances=centred_variances,
    )
    require(_moments_match(model), "moments")
    return model


def _moments_match(model: Model) -> bool:
    """Whether the stored covariance, if any, is that of the model's own data."""
    if (moments := model.moments) is None:
        return True
    variances = model.column_variances if model.options.center else model.centred_variances
    assert variances is not None
    matrix = moments.scatter if moments.factor is None else moments.factor
    with np.errstate(all="ignore"):
        stored = moments.squares / moments.divisor
        same = np.allclose(stored, variances[model.weights > 0], rtol=0.01, atol=0)
    return bool(same and (np.any(matrix) or not stored.any()))


def add_options(stored: Entries, options: Options) -> None:
    values = {each.name: getattr(options, each.name) for each in fields(options)}
    arrays = {n: np.array(values[n]) for n in _VECTOR_OPTIONS if isinstance(values[n], tuple)}
    values |= dict.fromkeys(arrays, "array") | {"preprocess": list(options.preprocess)}
    stored.add_section("options", Entries(values, arrays))


def read_options(stored: Entries, n_columns: int) -> Options:
    section = stored.section("options")
    require(_FIRST_OPTIONS.issubset(section.values), "options")
    vectors = [
        n for n in _VECTOR_OPTIONS if section.values.get(n) not in (None, True, False, *SCALES)
    ]
    values: dict[str, Any] = dict(section.values)
    values |= {name: section.array(name, n_columns) for name in vectors}
    try:
        return Options(**{f.name: values[f.name] for f in fields(Options) if f.name in values})
    except (ValueError, OverflowError) as error:
        raise DamagedError(str(error)) from None


def add_report(stored: Entries, report: Report) -> None:
    values = {name: np.asarray(getattr(report, name)).item() for name in _REPORT_VALUES}
    arrays = {name: np.asarray(getattr(report, name), np.float64) for name in _REPORT_ARRAYS}
    stored.add_section("report", Entries(values, arrays))


def read_report(stored: Entries, n_components: int) -> Report:
    """A field that has a default may be absent."""
    report = stored.section("report")
    return Report(
        residuals=report.array("residuals", n_components, finite=False),
        history=tuple(report.array("history", None).tolist()),
        **{
            name: report.value(name, kind)
            for name, kind in _REPORT_VALUES.items()
            if name in report.values or not hasattr(Report, name)
        },
    )
