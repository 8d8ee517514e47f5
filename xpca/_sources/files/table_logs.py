"""Tables that keep replaced Parquet files beside the live ones: Delta Lake, Iceberg and Hudi."""

from __future__ import annotations

import os
from collections.abc import Collection
from typing import TYPE_CHECKING
from urllib.parse import unquote

from xpca._errors import InputError
from xpca._sources.urls import is_url, redacted

if TYPE_CHECKING:
    from xpca._sources.files.paths import Folders

_LIST_THEM = "Pass the live files that the table's library lists, or export it as plain Parquet."


def live_files(folders: Folders, root: str, paths: list[str], typed: Collection[str]) -> list[str]:
    """Those of `paths` that hold the present rows of the table in `root`, if it is one.

    Files that were `typed` one by one are the user's choice. But a shell expands globs, so where
    the table's log can be read, several of them must all be live.
    """
    are_typed = all(path in typed for path in paths)
    if are_typed and (len(paths) == 1 or is_url(root)):
        return paths
    kind = _table_kind(folders, root)
    if kind == "Delta" and not is_url(root):
        live = _live_in_delta(root)
        if removed := [p for p in paths if p in typed and os.path.basename(p) not in live]:
            raise InputError(f"{removed[0]}: Its Delta table has removed it. Pass {root} instead.")
        if missing := [path for path in live.values() if not os.path.exists(path)]:
            raise InputError(f"{missing[0]}: The Delta table lists it, but it is missing.")
        return [path for path in paths if os.path.basename(path) in live]
    if kind and not are_typed:
        raise InputError(
            f"{redacted(root)}: This {kind} table may hold files that were replaced. {_LIST_THEM}"
        )
    return paths


def _table_kind(folders: Folders, root: str) -> str | None:
    for kind, log in {"Delta": "_delta_log", "Hudi": ".hoodie"}.items():
        if folders.exists(f"{root}/{log}"):
            return kind
    parent, name = os.path.split(root)
    is_iceberg = name == "data" and folders.exists(log := f"{parent}/metadata")
    if is_iceberg and folders.is_folder(log):
        return "Iceberg" if any(".metadata.json" in one for one in folders.names(log)) else None
    return None


def _live_in_delta(root: str) -> dict[str, str]:
    """The paths by their file names, which Delta makes unique."""
    try:
        from deltalake import DeltaTable
    except ModuleNotFoundError:
        raise InputError(
            f"{root}: Only the deltalake package can tell which files of this Delta table are "
            "live. Install xpca with its 'delta' extra."
        ) from None
    try:
        table = DeltaTable(root)
        paths, settings = table.file_uris(), table.metadata().configuration
        features = table.protocol().reader_features or ()
    except Exception as error:  # It has no one type for a damaged log.
        cause = str(error).partition("\n")[0][:200]
        raise InputError(f"{root}: The log of this Delta table can't be read ({cause}).") from None
    if "deletionVectors" in features or settings.get("delta.columnMapping.mode", "none") != "none":
        raise InputError(
            f"{root}: This Delta table can delete rows or rename columns without changing its "
            "files. Export it as plain Parquet."
        )
    paths = [path if os.path.exists(path) else unquote(path) for path in paths]
    return {os.path.basename(path): path for path in paths}
