"""Zarr stores, among them AnnData's and xarray's."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path

from xpca._sources.files.arrays.tree import Node, tree_reader
from xpca._sources.files.base import FormatReader
from xpca._sources.files.errors import optional_library
from xpca._sources.files.input_file import InputFile
from xpca._sources.files.request import Request


def open_file(file: InputFile, request: Request) -> FormatReader:
    return tree_reader(partial(_open, file), request)


def _open(file: InputFile) -> AbstractContextManager[Node]:
    zarr = optional_library("zarr", "zarr")
    # Given as text, a local path with "::" in it would be taken for a URL.
    return nullcontext(
        zarr.open(file.location if file.is_remote else Path(file.location), mode="r")
    )
