"""The formats: how a file's name gives one, and which module reads it."""

import os
from collections.abc import Collection
from typing import NamedTuple

from xpca._errors import InputError, Option

COMPRESSIONS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd"}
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
    Format("arrays.tenx", ("10x",)),
    Format("arrays.plink", ("bed",)),
    Format("arrays.vectors", ("fvecs", "ivecs", "bvecs", "fbin", "f16bin", "u8bin", "i8bin")),
    Format("ipc.table", ("arrow", "feather", "ipc", "arrows"), ("key",), is_table=True),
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
    """The format that the name of a file says."""
    if compression_of(path):
        form = BY_NAME.get(ending_of(os.path.splitext(path)[0]))
        return form if form and form.compressible else None
    return BY_NAME.get(ending_of(path))


def folder_format(names: Collection[str]) -> Format | None:
    """The format of a folder with these entries, if they make up one matrix."""
    if any(name in names for name in _ZARR_METADATA):
        return BY_NAME["zarr"]
    stems = {name.removesuffix(".gz") for name in names}
    return BY_NAME["10x"] if {"matrix.mtx", "barcodes.tsv"} <= stems else None


def compression_of(path: str) -> str | None:
    return COMPRESSIONS.get(ending_of(path))


def ending_of(path: str) -> str:
    return os.path.splitext(path)[1][1:].lower()
