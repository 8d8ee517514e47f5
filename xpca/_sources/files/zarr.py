"""Zarr stores in a folder, AnnData's among them."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from xpca._sources.files.base import FormatReader, optional_library
from xpca._sources.files.groups import tree_reader


def open_matrix(path: str, key: str | None) -> FormatReader:
    return tree_reader(partial(_open, path), key)


def _open(path: str) -> AbstractContextManager[Any]:
    zarr = optional_library("zarr", "zarr")
    # Given as text, a path with "::" or "://" in it would be taken for a URL.
    return nullcontext(zarr.open(zarr.storage.LocalStore(Path(path), read_only=True), mode="r"))
