"""Columns that a data set keeps in the names of its folders, such as `lang=en/`, as Hive does."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from xpca._sources.files.arrow import text_column
from xpca._sources.files.base import Labels
from xpca._sources.files.input_file import InputFile
from xpca._sources.files.paths import PARTITION, path_parts
from xpca._sources.files.request import Files

_NULL = "__HIVE_DEFAULT_PARTITION__"


def partition_labels(
    inputs: Sequence[InputFile], stored: Sequence[str], files: Files
) -> tuple[list[Labels | None], Files]:
    """Each file's partition columns to carry, and the options with those columns' names removed.

    A folder that all the files share and that the user typed is only part of the path.
    """
    found = [_partitions(file.path) for file in inputs]
    typed = {part for path in files.paths for part in path_parts(str(path))}  # type: ignore[union-attr]
    names = [name for name in dict.fromkeys(n for one in found for n in one) if name not in stored]

    def is_carried(name: str) -> bool:
        folders = {one.get(name) for one in found}
        is_meant = len(folders) > 1 or not folders <= typed or name in (files.keep or ())
        return is_meant and name not in (files.exclude or ())

    def others(wanted: Sequence[str] | None) -> list[str]:
        return [name for name in wanted or () if name not in names]

    rest = replace(files, keep=others(files.keep), exclude=others(files.exclude))
    if not (carried := list(filter(is_carried, names))):
        return [None] * len(inputs), rest
    schema = pa.schema(dict.fromkeys(carried, pa.string()))
    values = [[_value(one.get(name)) for name in carried] for one in found]
    return [Labels(schema, partial(_repeated, schema, row), 64 * len(row)) for row in values], rest


def _partitions(path: str) -> dict[str, str]:
    """The folders that end the way to `path` and have the form name=value, by name."""
    folders: list[re.Match[str]] = []
    for part in path_parts(path)[:-1]:
        folders = [*folders, match] if (match := PARTITION.fullmatch(part)) else []
    return {unquote(match[1]): match[0] for match in folders}


def _value(folder: str | None) -> str | None:
    value = unquote(folder.partition("=")[2]) if folder else _NULL
    return None if value == _NULL else value


def _repeated(schema: pa.Schema, row: list[str | None], start: int, stop: int) -> pa.Table:
    cells = (text_column([value or ""], np.array([value is None]))[0] for value in row)
    return pa.Table.from_arrays([pa.repeat(cell, stop - start) for cell in cells], schema=schema)
