"""Which files to read, and how."""

import codecs
import os
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from itertools import chain, islice
from numbers import Integral
from typing import Any, NamedTuple

import xpca
from xpca._backend.budget import Budget
from xpca._errors import InputError, Option
from xpca._sources.files.formats import BY_NAME
from xpca._sources.urls import redacted
from xpca._types import Array

PathLike = str | os.PathLike[str]

_DELIMITERS = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}


@dataclass(frozen=True)
class Files:
    """Files whose rows, one file after another, make a matrix.

    Pass it wherever a path is taken, to say more about how to read the files.

    Parameters
    ----------
    paths
        A path, a glob, a folder of shards, or a list of them. The matches of a glob are taken in
        natural order: ``part-2`` before ``part-10``. URLs are taken too. With `key` or
        `sample_axes` alone, it may also be data in memory or an open array.
    format
        The format, by its usual ending such as ``"csv"``, where the files' names don't say.
    key
        The array to read, where a file holds several.
    sample_axes
        How many leading axes of an N-D array count samples. The others count features.
    columns
        The columns to analyse. By default, a table's list column or all its numeric ones.
    exclude
        Columns to neither analyse nor carry.
    keep
        Columns to carry to the output without analysing them.
    weights
        The column that holds each row's weight.
    transpose
        Whether the files hold one sample per column.
    delimiter, decimal, thousands, header, skip_rows
        For text tables: the field separator, the decimal mark, the mark between groups of digits,
        whether there is a row of names, and the lines above the table. None detects each.
    encoding
        The encoding of text tables.

    Examples
    --------
    >>> shards = xpca.Files("part-*.parquet", columns="embedding")  # doctest: +SKIP
    >>> xpca.PCA(64).fit(shards).transform(shards, out="scores.parquet")  # doctest: +SKIP
    """

    paths: PathLike | Sequence[PathLike] | Array
    _: KW_ONLY
    format: str | None = None
    key: str | None = None
    sample_axes: int | None = None
    columns: Sequence[str] | None = None
    exclude: Sequence[str] | None = None
    keep: Sequence[str] | None = None
    weights: str | None = None
    transpose: bool = False
    delimiter: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    encoding: str = "utf-8"
    data = None  # What was passed in place of paths.

    def __post_init__(self) -> None:
        given = self.paths
        if isinstance(given, Iterator):  # Of paths, as from `Path.glob`, or of batches.
            first = list(islice(given, 1))
            given = chain(first, given) if _as_paths(first) is None else [*first, *given]
        paths = _as_paths(given)
        if paths is None:
            self._set("data", given)
            self._refuse_options_of_files()
        elif not paths:
            raise InputError("No input files were given.")
        self._set("paths", paths or ())
        for field in ("columns", "exclude", "keep"):
            names = getattr(self, field)
            names = [names] if isinstance(names, str) else () if names is None else names
            self._set(field, tuple(map(str, names)) or None)
        self._set("delimiter", _DELIMITERS.get(self.delimiter or "", self.delimiter))
        self._set("format", self.format and self.format.lower().removeprefix("."))
        self._check()

    def __repr__(self) -> str:
        given = [f for f in fields(self)[1:] if getattr(self, f.name) != f.default]
        paths = [redacted(str(path)) for path in self.paths] or type(self.data).__name__  # type: ignore[union-attr]
        return f"Files({paths}{''.join(f', {f.name}={getattr(self, f.name)!r}' for f in given)})"

    def __reduce__(self) -> tuple[object, ...]:
        return xpca._unpickle, ("Files",), vars(self)

    def _refuse_options_of_files(self) -> None:
        for field in fields(self):
            is_given = getattr(self, field.name) is not field.default
            if field.name not in ("paths", "key", "sample_axes", "encoding") and is_given:
                raise InputError(Option(field.name), " is for files, and no path was given.")

    def _set(self, field: str, value: object) -> None:
        object.__setattr__(self, field, value)

    def _check(self) -> None:
        def require(option: str, valid: bool, kind: str) -> None:
            if not valid and (value := getattr(self, option)) is not None:
                raise InputError(Option(option), f" must be {kind}, not {value!r}.")

        require("format", self.format in BY_NAME, f"one of {', '.join(BY_NAME)}")
        require("delimiter", len((self.delimiter or "").encode()) == 1, "one character or 'tab'")
        require("decimal", self.decimal in (".", ","), "'.' or ','")
        marks = "a point, a comma, a space or an apostrophe, and differ from the decimal mark"
        require("thousands", self.thousands in {".", ",", " ", "'"} - {self.decimal}, marks)
        require("skip_rows", (self.skip_rows or 0) >= 0, "0 or more")
        axes = self.sample_axes
        require("sample_axes", isinstance(axes, Integral) and axes > 0, "a count from 1")
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            require("encoding", False, "a known one, such as utf-8, cp1252 or utf-16")
        if self.weights is not None and self.transpose:
            weights, transpose = Option("weights"), Option("transpose", True)
            raise InputError(weights, " names a column, which ", transpose, " makes a sample.")


def _as_paths(given: Any) -> tuple[str, ...] | None:
    """None if it is data, such as an array or a generator of batches."""
    given = [given] if isinstance(given, str | os.PathLike) else given
    is_list = isinstance(given, list | tuple | set) or getattr(given, "ndim", 0) == 1
    if is_list and all(isinstance(path, str | os.PathLike) for path in given):
        return tuple(map(os.fspath, given))
    return None


class Request(NamedTuple):
    """What the user asks for, and what a fitted model needs."""

    files: Files
    budget: Budget
    names: tuple[str, ...] | None = None
    """The columns that the model was fitted on."""
    array_name: str | None = None
    """The array or list column that the model was fitted on."""
