"""Arrays and sparse groups that the caller opened with h5py, Zarr or AnnData."""

import sys
from contextlib import nullcontext
from functools import partial
from typing import Any

from xpca._sources.base import Reader

_KINDS = {
    "h5py": ("Dataset", "Group"),
    "zarr": ("Array", "Group"),
    "anndata.abc": ("CSRDataset", "CSCDataset"),
}


def stored_reader(data: Any) -> Reader | None:
    """A reader for `data` if it is such an object."""
    for library, kinds in _KINDS.items():
        module = sys.modules.get(library)
        if module and isinstance(data, tuple(getattr(module, kind) for kind in kinds)):
            return _open_reader(getattr(data, "group", data))
    return None


def _open_reader(node: Any) -> Reader:
    from xpca._sources.files.groups import tree_reader

    if hasattr(node, "id") and not node.id.valid:
        raise ValueError("The HDF5 file is closed. Keep it open during the call, or pass its path.")
    reader = tree_reader(partial(nullcontext, node), None)
    reader.array = node
    return reader
