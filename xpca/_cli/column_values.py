"""The number for each column that `--feature-weight` or `--scale-by` names."""

import csv
import os
from collections import Counter
from collections.abc import Sequence

import numpy as np

from xpca._errors import InputError
from xpca._options import SCALES
from xpca._output.atomic import exists, store_of
from xpca._output.formats import kind_of
from xpca._sources.files import FilesReader

_BOOLEANS = {"true": "1", "false": "0"}


def column_values(flag: str, name: str, reader: FilesReader) -> np.ndarray:
    """From the file `name`, or else from what the input stores under that name for its columns."""
    if exists(name) and not os.path.isdir(name):
        return _from_file(name, reader.layout.names, reader.layout.n_columns)
    try:
        return reader.column_property(name)
    except InputError as error:
        known = f"one of {', '.join(SCALES)}, " if flag == "--scale-by" else ""
        raise InputError(
            f"{flag} {name} is not {known}a file or a var column. ", error.args[0]
        ) from None


def _from_file(path: str, names: Sequence[str] | None, n_columns: int) -> np.ndarray:
    """From an array of any shape, a list of numbers, or a table of names and numbers."""
    store, name = store_of(path)
    with store.reading(name) as file:
        try:
            if kind_of(name) == "npy":
                values = np.lib.format.read_array(file).astype(np.float64, casting="same_kind")
            else:
                values = _from_rows(_rows(file.read().decode("utf-8-sig")), names)
        except (ValueError, TypeError, csv.Error) as error:
            raise InputError(
                f"{path}: {str(error).rstrip('.')}. Give a .npy array, or text with one number, or "
                "a name and a number, on each line."
            ) from None
    if values.size != n_columns:
        raise InputError(f"{path} has {values.size:,} numbers for {n_columns:,} columns.")
    return values.ravel()


def _rows(text: str) -> list[list[str]]:
    lines = list(filter(str.strip, text.splitlines()))
    delimiter = next((mark for mark in "\t;," if mark in text), " ")
    rows = list(csv.reader(map(str.rstrip, lines), delimiter=delimiter, skipinitialspace=True))
    if len(rows) == 1 or (len(rows) == 2 and len(rows[0]) > 2):  # Written across, not down.
        return list(map(list, zip(*rows, strict=True)))
    return rows


def _from_rows(rows: list[list[str]], names: Sequence[str] | None) -> np.ndarray:
    # pandas heads an unnamed series with ",0".
    if rows and (_number(rows[0][-1]) is None or not rows[0][0]):
        rows = rows[1:]
    if (widths := set(map(len, rows))) not in ({1}, {2}):
        raise ValueError("Its lines don't all have one field, or all have two")
    values = [_number(row[-1]) for row in rows]
    if None in values:
        raise ValueError(f"{rows[values.index(None)][-1][:40]!r} is not a number")
    labels = [row[0] for row in rows]
    if (
        widths == {1}
        or labels == list(names or ())
        or (set(labels) != set(names or ()) and _are_row_numbers(labels))
    ):
        return np.array(values)
    by_name = dict(zip(labels, values, strict=True))
    if names is None:
        raise ValueError("Its lines have names, but the data's columns have none")
    if len(by_name) < len(labels):
        raise ValueError(f"It names {Counter(labels).most_common(1)[0][0]!r} twice")
    if missing := [name for name in names if name not in by_name]:
        raise ValueError(f"It has no line for the column {missing[0]!r}")
    return np.array([by_name[name] for name in names])


def _are_row_numbers(labels: list[str]) -> bool:
    """As pandas and R write them."""
    return any(labels == list(map(str, range(first, first + len(labels)))) for first in (0, 1))


def _number(text: str) -> float | None:
    try:
        # A comma that is left after splitting the line is a decimal mark.
        return float(_BOOLEANS.get(text.lower(), text).replace(",", "."))
    except ValueError:
        return None
