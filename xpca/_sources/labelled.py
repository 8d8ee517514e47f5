"""Take the array and its column names out of AnnData's and xarray's objects."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from xpca._errors import InputError, Option
from xpca._sources.checks import is_a

if TYPE_CHECKING:
    import anndata
    import xarray

Labelled = tuple[Any, tuple[str, ...] | None]
_PACKING = {"scale_factor", "add_offset", "_FillValue", "missing_value"}


def unwrapped(data: Any, key: str | None) -> Labelled:
    """The array that `key` names, and its columns' names. Other inputs are returned as they are."""
    if is_a(data, "anndata", "AnnData"):
        return _annotated_matrix(data, key or "X")
    if is_a(data, "xarray", "Dataset"):
        return _field(_variable(data, key))
    return _field(data) if is_a(data, "xarray", "DataArray") else (data, None)


def _annotated_matrix(cells: anndata.AnnData, key: str) -> Labelled:
    """The keys are those of the same matrices in an .h5ad file."""
    section, _, name = key.partition("/")
    if key == "X" and (matrix := cells.X) is not None:
        return matrix, tuple(cells.var_names)
    if key == "raw/X" and cells.raw is not None:
        return cells.raw.X, tuple(cells.raw.var_names)
    if section in ("layers", "obsm") and name in getattr(cells, section):
        return getattr(cells, section)[name], None if section == "obsm" else tuple(cells.var_names)
    keys = ["X"] * (key != "X") + ["raw/X"] * (cells.raw is not None)
    for section in ("layers", "obsm"):
        keys += [f"{section}/{name}" for name in getattr(cells, section)]
    raise _no_such_array(f"The AnnData object has no matrix {key!r}.", keys)


def _variable(dataset: xarray.Dataset, key: str | None) -> xarray.DataArray:
    names = list(map(str, dataset.data_vars))
    if key in names or (key is None and len(names) == 1):
        return dataset[key or next(iter(dataset.data_vars))]
    fault = f"has {len(names)} variables" if key is None else f"has no variable {key!r}"
    raise _no_such_array(f"The dataset {fault}.", names)


def _no_such_array(fault: str, keys: list[str]) -> InputError:
    return InputError(
        f"{fault} Choose from {keys} with ", Option("key"), " in xpca.Files(data, key=...)."
    )


def _field(field: xarray.DataArray) -> Labelled:
    import xarray

    variable = field.variable
    if _PACKING & field.attrs.keys():  # It was opened without decoding.
        packed = xarray.Dataset({"field": variable})
        variable = xarray.decode_cf(packed, decode_times=False).variables["field"]
    labels = field.indexes.get(field.dims[1]) if field.ndim == 2 else None
    names = tuple(labels) if labels is not None and labels.inferred_type == "string" else None
    # Asking for the data would load all of a variable that is still in its file.
    is_lazy = variable.chunks is None and not getattr(variable, "_in_memory", False)
    return (variable if is_lazy else variable.data), names
