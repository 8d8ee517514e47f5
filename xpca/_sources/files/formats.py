"""The formats: how a file's name gives one, and which module reads it."""

import os
from typing import NamedTuple

from xpca._errors import InputError, Option

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
TEXT_OPTIONS = ("delimiter", "decimal", "thousands", "header", "skip_rows")
_CONTAINER = ("key", "sample_axes")
_ZARR_METADATA = ("zarr.json", ".zarray", ".zgroup")


class Format(NamedTuple):
    module: str
    """Its `open_file(file, request)` gives a `Table` or a `FormatReader`."""
    names: tuple[str, ...]
    """The endings of its files, without the point. Each also names the format."""
    options: tuple[str, ...] = ()
    """Which of the options that only some formats have apply to it."""
    is_table: bool = False
    compressible: bool = False


FORMATS = (
    Format("arrays.npy", ("npy",), ("sample_axes",)),
    Format("arrays.npz", ("npz",), _CONTAINER),
    Format("arrays.safetensors", ("safetensors",), _CONTAINER),
    Format(
        "arrays.hdf5",
        ("hdf5", "h5", "hdf", "h5ad", "loom", "mat", "nc", "nc4", "netcdf"),
        _CONTAINER,
    ),
    Format("arrays.zarr", ("zarr",), _CONTAINER),
    Format("arrays.matrix_market", ("mtx", "mm"), compressible=True),
    Format("parquet.table", ("parquet", "pq"), ("key",), is_table=True),
    Format("text.table", ("csv", "tsv", "tab", "txt"), TEXT_OPTIONS, True, compressible=True),
)
BY_NAME = {name: form for form in FORMATS for name in form.names}


def format_of(path: str, name: str | None = None) -> Format:
    """The format that `name` gives, or else the one that the path says."""
    if form := BY_NAME[name] if name else format_or_none(path):
        return form
    raise InputError(
        f"{path}: Unknown format. End the name in one of {', '.join(BY_NAME)}, or give one as ",
        Option("format"),
        ". Save a spreadsheet as CSV.",
    )


def format_or_none(path: str) -> Format | None:
    if os.path.isdir(path):
        is_zarr = any(os.path.exists(os.path.join(path, name)) for name in _ZARR_METADATA)
        return BY_NAME["zarr"] if is_zarr else None
    if compression_of(path):
        form = BY_NAME.get(_ending(os.path.splitext(path)[0])[1:])
        return form if form and form.compressible else None
    return BY_NAME.get(_ending(path)[1:])


def compression_of(path: str) -> str | None:
    return COMPRESSIONS.get(_ending(path))


def _ending(path: str) -> str:
    return os.path.splitext(path)[1].lower()
