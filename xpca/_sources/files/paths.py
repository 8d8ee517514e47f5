"""From what the user typed to a list of files."""

import errno
import glob
import os
import re
from collections.abc import Iterable

from xpca._errors import InputError
from xpca._sources.files.formats import compression_of, format_or_none

__all__ = ["compression_of", "expand"]

PARTITION = re.compile(r"([^=]+)=.*")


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
            paths += _folder(path) if os.path.isdir(path) and not format_or_none(path) else [path]
    return tuple(paths)


def _folder(folder: str) -> list[str]:
    """The shards in `folder`, as Spark and Dask write a data set."""
    names = sorted((name for name in os.listdir(folder) if name[0] not in "._"), key=_natural)
    paths = [os.path.join(folder, name) for name in names]
    formats = {format_or_none(path) for path in paths}
    if len(formats) != 1 or None in formats:
        raise InputError(
            f"{folder}: This folder is neither a Zarr store nor shards of one format alone. "
            f"Name the files, with a glob such as '{os.path.join(folder, '*.parquet')}'."
        )
    return paths


def _natural(path: str) -> tuple[list[int | str], str]:
    """Sorts 2 before 10."""
    parts = re.split(r"([0-9]+)", path)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path


def path_parts(path: str) -> list[str]:
    return path.replace(os.sep, "/").split("/")
