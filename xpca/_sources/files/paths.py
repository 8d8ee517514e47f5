"""From what the user typed to a list of files, on a disk or at URLs."""

from __future__ import annotations

import errno
import glob
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from xpca._errors import InputError
from xpca._sources.files.errors import listed
from xpca._sources.files.formats import BY_NAME, Format, folder_format, format_of, format_or_none
from xpca._sources.files.table_logs import live_files
from xpca._sources.urls import is_url, redacted

PARTITION = re.compile(r"([^=]+)=.*")
_HIDDEN = re.compile(r"\..*|_[^=]*")
# Where Spark and Delta keep logs, changes and unfinished files, in the format of the data.
_WRITERS_FOLDERS = {"_temporary", "_spark_metadata", "_delta_log", "_change_data"}


class Folders(Protocol):
    def glob(self, pattern: str, /) -> list[str]: ...
    def is_folder(self, path: str, /) -> bool: ...
    def names(self, folder: str, /) -> list[str]: ...
    def exists(self, path: str, /) -> bool: ...
    def read(self, path: str, /) -> bytes: ...


class _Disk:
    is_folder, exists = staticmethod(os.path.isdir), staticmethod(os.path.exists)

    def glob(self, pattern: str) -> list[str]:
        """An existing path is never taken for a glob."""
        pattern = pattern if os.path.lexists(pattern) else os.path.expanduser(pattern)
        return [pattern] if os.path.lexists(pattern) else glob.glob(pattern, recursive=True)

    def names(self, folder: str) -> list[str]:
        return os.listdir(folder)

    def read(self, path: str) -> bytes:
        return Path(path).read_bytes()


class Found(NamedTuple):
    path: str
    format: Format


def expand(patterns: Sequence[str], format_name: str | None = None) -> list[Found]:
    """The inputs that `patterns` name, in order."""
    found = [one for pattern in patterns for one in _matches(pattern, format_name)]
    tables: dict[str, list[str]] = {}
    for path, form in found:
        if form is BY_NAME["parquet"]:
            tables.setdefault(_above_partitions(path), []).append(path)
    removed: set[str] = set()
    for root, paths in tables.items():
        removed |= {*paths} - {*live_files(_folders_of(root), root, paths, {*patterns})}
    if found := [one for one in found if one.path not in removed]:
        return found
    raise InputError(f"{redacted(patterns[0])}: Its Delta table has removed all of these files.")


def _folders_of(path: str) -> Folders:
    if not is_url(path):
        return _Disk()
    from xpca._sources.files.remote import RemoteFolders

    return RemoteFolders(path)


def _matches(pattern: str, format_name: str | None) -> list[Found]:
    folders, typed = _folders_of(pattern), set(path_parts(os.path.expanduser(pattern)))
    skipped = _WRITERS_FOLDERS - typed
    paths = [path for path in folders.glob(pattern) if skipped.isdisjoint(path_parts(path))]
    if not paths:
        problem = "No file matches" if glob.escape(pattern) != pattern else "No such file"
        raise FileNotFoundError(errno.ENOENT, problem, redacted(pattern))
    inputs = (
        one for path in sorted(paths, key=_natural) for one in _in(folders, path, format_name)
    )
    return list(dict.fromkeys(inputs))  # `**` matches a folder, and then its files again.


def _in(folders: Folders, path: str, format_name: str | None) -> Iterator[Found]:
    """`path`, or the shards in it if it is a folder as Spark, Dask or Hugging Face write them."""
    if not folders.is_folder(path):
        yield Found(path, format_of(redacted(path), format_name))
        return
    names = folders.names(path)
    if form := folder_format(names):
        yield Found(path, form)
        return
    if {"state.json", "dataset_info.json"} <= {*names}:  # Other Arrow files there are caches.
        state = json.loads(folders.read(joined(path, "state.json")))
        names = [entry["filename"] for entry in state["_data_files"]]
    else:
        shown = (name for name in names if not _HIDDEN.fullmatch(name))
        names = sorted(shown, key=_natural)
    if not (names and all(map(PARTITION.fullmatch, names))):
        _require_one_format(redacted(path), names, format_name)
    for name in names:
        yield from _in(folders, joined(path, name), format_name)


def _require_one_format(folder: str, names: list[str], format_name: str | None) -> None:
    formats = {format_or_none(name) for name in names}
    if names and (format_name or (len(formats) == 1 and None not in formats)):
        return
    example = next(filter(format_or_none, names), None)
    advice = "Name the files or the folder that you mean"
    if example:
        advice = f"Name the files, as in '{joined(folder, '*' + os.path.splitext(example)[1])}'"
    raise InputError(
        f"{folder}: This folder is neither one data set nor shards of one format alone. It holds "
        f"{listed(names) or 'nothing'}. {advice}."
    )


def _above_partitions(path: str) -> str:
    folder = os.path.dirname(path if is_url(path) else os.path.abspath(path))
    while PARTITION.fullmatch(os.path.basename(folder)):
        folder = os.path.dirname(folder)
    return folder


def joined(folder: str, name: str) -> str:
    return f"{folder.rstrip('/')}/{name}" if is_url(folder) else os.path.join(folder, name)


def path_parts(path: str) -> list[str]:
    return path.replace(os.sep, "/").split("/")


def _natural(path: str) -> tuple[list[int | str], str]:
    """Sorts 2 before 10."""
    parts = re.split(r"([0-9]+)", path)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path
