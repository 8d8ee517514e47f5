"""From what the user typed to a list of files, and from a file's name to its format."""

import errno
import glob
import os
import re
from collections.abc import Iterable

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}

# Each format is read by the module of that name.
_SUFFIXES = {
    "npy": (".npy",),
    "npz": (".npz",),
    "safetensors": (".safetensors",),
    "hdf5": (".h5", ".hdf5", ".hdf", ".h5ad"),
    "zarr": (".zarr",),
    "parquet": (".parquet", ".pq"),
    "delimited": (".csv", ".tsv", ".tab", ".txt"),
    "matrix_market": (".mtx", ".mm"),
}
_FORMATS = {suffix: name for name, suffixes in _SUFFIXES.items() for suffix in suffixes}
_COMPRESSIBLE = ("delimited", "matrix_market")
_ZARR_METADATA = ("zarr.json", ".zarray", ".zgroup")


def expand(patterns: Iterable[str]) -> tuple[str, ...]:
    """The files that `patterns` name. An existing path is never taken for a glob."""
    paths: list[str] = []
    for pattern in patterns:
        pattern = pattern if os.path.lexists(pattern) else os.path.expanduser(pattern)
        found = [pattern] if os.path.lexists(pattern) else glob.glob(pattern, recursive=True)
        if not found:
            problem = "No file matches" if glob.escape(pattern) != pattern else "No such file"
            raise FileNotFoundError(errno.ENOENT, problem, pattern)
        for path in sorted(found, key=_natural):
            paths += _folder(path) if os.path.isdir(path) and not _is_zarr(path) else [path]
    return tuple(paths)


def format_of(path: str) -> str:
    name = _format_or_none(path)
    if name is None:
        raise ValueError(
            f"{path}: Unknown format. The name must end in one of {', '.join(_FORMATS)}. "
            "Save a spreadsheet as CSV."
        )
    return name


def compression_of(path: str) -> str | None:
    return COMPRESSIONS.get(_suffix(path))


def _format_or_none(path: str) -> str | None:
    if os.path.isdir(path):
        return "zarr" if _is_zarr(path) else None
    if compression_of(path):
        name = _FORMATS.get(_suffix(os.path.splitext(path)[0]))
        return name if name in _COMPRESSIBLE else None
    return _FORMATS.get(_suffix(path))


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def _is_zarr(folder: str) -> bool:
    return any(os.path.exists(os.path.join(folder, name)) for name in _ZARR_METADATA)


def _folder(folder: str) -> list[str]:
    """The shards in `folder`, as Spark and Dask write a data set."""
    names = sorted((name for name in os.listdir(folder) if name[0] not in "._"), key=_natural)
    paths = [os.path.join(folder, name) for name in names]
    formats = {_format_or_none(path) for path in paths}
    if len(formats) != 1 or None in formats:
        raise ValueError(
            f"{folder}: This folder is neither a Zarr store nor shards of one format alone. "
            f"Name the files, with a glob such as '{os.path.join(folder, '*.parquet')}'."
        )
    return paths


def _natural(path: str) -> tuple[list[int | str], str]:
    """Sorts 2 before 10."""
    parts = re.split(r"([0-9]+)", path)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path
