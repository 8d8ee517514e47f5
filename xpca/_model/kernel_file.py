"""A kernel PCA model in the model format."""

import math
from dataclasses import fields

import numpy as np

from xpca._model.columns import label_entries, read_labels
from xpca._model.entries import Entries, require
from xpca._model.file import add_report, new_entries, read_report
from xpca._model.kernel import KernelModel
from xpca._operators.kernels import (
    MAX_DEGREE,
    FarPolynomial,
    Kernel,
    Linear,
    NarrowRbf,
    Polynomial,
    Rbf,
)

_FORMS: dict[str, type] = {
    "linear": Linear,
    "rbf": Rbf,
    "narrow_rbf": NarrowRbf,
    "polynomial": Polynomial,
    "far_polynomial": FarPolynomial,
}
_PLAIN_TYPES = {"float": float, "int": int, "bool": bool, "Float": str}
_ARRAYS = ("rows", "values", "vectors", "weights", "offset")


def kernel_entries(model: KernelModel) -> Entries:
    stored = new_entries(version=2, kind="kernel", grid=model.grid, **label_entries(model.names))
    stored.arrays.update({name: getattr(model, name) for name in _ARRAYS})
    add_report(stored, model.report)
    if model.kernel is not None:
        form = next(name for name, cls in _FORMS.items() if isinstance(model.kernel, cls))
        values = {"form": form, **vars(model.kernel)}
        arrays = {"mean": values.pop("mean")} if "mean" in values else {}
        stored.add_section("kernel", Entries(values, arrays))
    return stored


def kernel_model_from(stored: Entries) -> KernelModel:
    rows = stored.array("rows", None, None, float32=True)
    values = stored.array("values", None)
    (n, d), k = rows.shape, len(values)
    require(n > 1 and d > 0, "rows")
    require(bool((values >= 0).all()), "values")
    has_kernel = stored.values.get("kernel") is not None
    kernel = _kernel_from(stored.section("kernel"), d) if has_kernel else None
    require(has_kernel or not values.any(), "kernel")
    return KernelModel(
        rows=rows,
        kernel=kernel,
        values=values,
        vectors=stored.array("vectors", n, k, float32=True),
        weights=stored.array("weights", d if isinstance(kernel, Linear) else n, k),
        offset=stored.array("offset", k),
        names=read_labels(stored, d),
        grid=stored.value("grid", str | None),
        report=read_report(stored, k),
    )


def _kernel_from(stored: Entries, n_columns: int) -> Kernel:
    form = stored.value("form", str)
    require(form in _FORMS, "kernel/form")
    settings: dict[str, np.ndarray | float | str] = {}
    for field in fields(_FORMS[form]):
        if field.name == "mean":
            settings["mean"] = stored.array("mean", n_columns)
            continue
        settings[field.name] = value = stored.value(field.name, _PLAIN_TYPES[str(field.type)])
        valid = value in ("float32", "float64") if isinstance(value, str) else 0 <= value < math.inf
        require(valid, f"kernel/{field.name}")
    require("degree" not in settings or 1 <= stored.values["degree"] <= MAX_DEGREE, "kernel/degree")
    return _FORMS[form](**settings)
