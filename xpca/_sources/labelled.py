"""Take the array out of AnnData's and xarray's objects, with what they say of its columns."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from xpca._errors import InputError, Option
from xpca._sources.checks import is_a

if TYPE_CHECKING:
    import anndata
    import xarray

Labelled = tuple[Any, dict[str, Any]]
"""An array, and the fields of its `Layout` that its labels give."""
_PACKING = {"scale_factor", "add_offset", "_FillValue", "missing_value"}


def unwrapped(
    data: Any, sample_axes: int | None, key: str | None, array_name: str | None
) -> Labelled:
    """The array that `key` names, or else the `array_name` that a model was fitted on.

    Other inputs are returned as they are.
    """
    key = key or array_name
    if is_a(data, "anndata", "AnnData"):
        matrix, names = _annotated_matrix(data, key or "X")
        return matrix, {"array_name": key or "X"} | ({} if names is None else {"names": names})
    if is_a(data, "xarray", "Dataset"):
        values, labels = _field(field := _variable(data, key), sample_axes)
        return values, labels | {"array_name": str(field.name)}
    return _field(data, sample_axes) if is_a(data, "xarray", "DataArray") else (data, {})


def grid_of(coordinates: Iterable[np.ndarray]) -> str | None:
    """Words that tell a grid from a flipped, moved or transposed one, but not from a rounded one.

    Axes of dates or text, and those of one point, are left out.
    """
    axes = [axis for axis in coordinates if axis.dtype.kind in "iuf" and len(axis) > 1]
    ends = [(len(axis), *axis[[0, -1]].astype(np.float32)) for axis in axes]
    return " × ".join(f"{n} from {first:z.5g} to {last:z.5g}" for n, first, last in ends) or None


def _annotated_matrix(cells: anndata.AnnData, key: str) -> tuple[Any, tuple[str, ...] | None]:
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


def _field(field: xarray.DataArray, sample_axes: int | None) -> Labelled:
    import xarray

    variable = field.variable
    if _PACKING & field.attrs.keys():  # It was opened without decoding.
        packed = xarray.Dataset({"field": variable})
        variable = xarray.decode_cf(packed, decode_times=False).variables["field"]
    axes = [field.indexes[dim] for dim in field.dims[sample_axes or 1 :] if dim in field.indexes]
    is_named = field.ndim == 2 and axes and axes[0].inferred_type == "string"
    # A stacked axis has a level for each of the axes that it joins.
    grid = grid_of(np.asarray(axis.unique(i)) for axis in axes for i in range(axis.nlevels))
    labels = {"names": tuple(axes[0]) if is_named else None, "grid": grid}
    # Asking for the data would load all of a variable that is still in its file.
    is_lazy = variable.chunks is None and not getattr(variable, "_in_memory", False)
    return (variable if is_lazy else variable.data), labels
