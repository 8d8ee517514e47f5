"""Arrays and groups that the caller opened with h5py, Zarr, AnnData or a netCDF library."""

from contextlib import nullcontext
from functools import partial
from typing import Any

from xpca._backend import CPU
from xpca._backend.budget import Budget
from xpca._errors import InputError
from xpca._sources.base import Reader
from xpca._sources.checks import is_a
from xpca._sources.files.request import Files, Request


def stored_reader(
    data: Any, sample_axes: int | None = None, key: str | None = None, array_name: str | None = None
) -> Reader | None:
    """A reader for `data` if it is such an object."""
    node = data.group if is_a(data, "anndata.abc", "CSRDataset", "CSCDataset") else data
    if is_a(node, "netCDF4", "Variable") or is_a(node, "scipy.io", "netcdf_variable"):
        from xpca._sources.files.arrays.netcdf import Variable

        node = Variable(node)
    elif is_a(node, "h5py", "Dataset", "Group"):
        from xpca._sources.files.arrays.hdf5 import require_filters

        if not node.id.valid:
            raise InputError("The HDF5 file is closed. Keep it open, or pass its path.")
        if hasattr(node, "chunks"):
            require_filters(node)
    elif not (is_a(node, "zarr", "Array", "Group") or is_a(node, "h5netcdf.core", "BaseVariable")):
        return None
    from xpca._sources.files.arrays.tree import tree_reader

    files = Files(node, key=key, sample_axes=sample_axes)
    reader = tree_reader(partial(nullcontext, node), Request(files, Budget(CPU), None, array_name))
    # Without a `Shard` to attach labels and to leave columns out, the array is taken as it is.
    reader.array, reader.labels = node, None
    return reader
