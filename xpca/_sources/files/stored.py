"""Open HDF5 and Zarr arrays."""

from typing import Any

from xpca._sources.base import Reader


def stored_reader(data: Any) -> Reader | None:
    return None
