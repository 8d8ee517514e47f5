"""Reads the pickles of release 0.1.0, which held its private classes in place of the model format.

Each stand-in takes what such a class stored, and passes it to the format's ordinary reader.
"""

from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from xpca._api.kernel_pca import KernelPCA
from xpca._api.pca import PCA
from xpca._api.state import State, read_batches
from xpca._fit.batches import Accumulated
from xpca._model.columns import Label, label_entries
from xpca._model.entries import Entries
from xpca._model.file import add_report, model_from
from xpca._model.kernel import KernelModel
from xpca._model.kernel_file import kernel_model_from
from xpca._model.model import Model, Report
from xpca._options import Options
from xpca._sources.files import Files


def _entries(fields: dict[str, Any]) -> Entries:
    """Sorts an object's attributes into plain values and arrays."""
    arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
    values = {name: value for name, value in fields.items() if name not in arrays}
    return Entries(
        {n: v.item() if isinstance(v, np.generic) else v for n, v in values.items()}, arrays
    )


class _Moments(NamedTuple):
    n_rows: int
    counted: int
    weight: float
    freedom: float
    shift: np.ndarray
    offset: np.ndarray
    squares: np.ndarray
    scatter: np.ndarray | None
    factor: np.ndarray | None
    rounding: float

    def entries(self) -> Entries:
        # The weight of unweighted rows was their count, an int.
        return _entries(self._replace(weight=float(self.weight))._asdict())


def _model(*fields: Any) -> Model:
    *arrays, n_samples, options, report, names, moments, extras = fields
    array_names = ("components", "variances", "mean", "scale", "column_variances")
    stored = _entries(
        dict(zip(array_names, arrays, strict=True))
        | {f"extras/{name}": array for name, array in extras.items()}
        | {"n_samples": n_samples, "options": vars(options), "names": names and list(names)}
    )
    add_report(stored, report)
    if moments is not None:
        stored.add_section("moments", moments.entries())
    return model_from(stored)


def _batches(moments: _Moments, layout: tuple[Any, ...], options: Options) -> Accumulated:
    _, n_columns, dtype, _, _, labels, *_ = layout
    values = {"n_columns": n_columns, "dtype": dtype, "options": vars(options)}
    stored = Entries(values | label_entries(labels), {})
    stored.add_section("moments", moments.entries())
    return read_batches(stored)


class _Kernel:
    def entries(self) -> Entries:
        fields = {"precision" if n == "products" else n: value for n, value in vars(self).items()}
        return _entries(fields | {"form": type(self).__name__})


class _KernelModel:
    def __setstate__(self, fields: dict[str, Any]) -> None:
        stored = _entries(fields | label_entries(fields["names"]))
        add_report(stored, fields["report"])
        if fields["kernel"] is not None:
            stored.add_section("kernel", fields["kernel"].entries())
        # The pickle already refers to this object, so it must become the model.
        self.__class__ = KernelModel  # type: ignore[assignment]
        vars(self).update(vars(kernel_model_from(stored)))


_KERNEL_FORMS = {
    "Linear": "linear",
    "Rbf": "rbf",
    "NarrowRbf": "narrow_rbf",
    "Polynomial": "polynomial",
    "FarPolynomial": "far_polynomial",
}
STAND_INS: dict[str, object] = {
    **{cls.__name__: cls for cls in (PCA, KernelPCA, Files, Report, State)},
    **{name: type(form, (_Kernel,), {}) for name, form in _KERNEL_FORMS.items()},
    "Model": _model,
    "Moments": _Moments,
    "Accumulated": _batches,
    "_Label": Label,
    "KernelModel": _KernelModel,
}

# The batches' layout also names the backend `xpca._backend.cpu.CPU`, whose value isn't needed.
vars(import_module("xpca._backend.cpu")).setdefault("CPU", None)
