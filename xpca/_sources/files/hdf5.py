"""HDF5 files, AnnData's .h5ad among them."""

from contextlib import suppress
from functools import partial
from typing import Any

from xpca._sources.files.base import FormatReader, optional_library
from xpca._sources.files.groups import tree_reader


def open_matrix(path: str, key: str | None) -> FormatReader:
    return tree_reader(partial(_open, path), key)


def _open(path: str) -> Any:
    with suppress(ImportError):
        import hdf5plugin  # noqa: F401  (registers the codecs that h5py lacks)
    # No chunk is visited twice, so HDF5's cache would only take memory.
    return optional_library("h5py", "hdf5").File(path, "r", rdcc_nbytes=0)
