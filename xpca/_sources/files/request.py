"""Which files to read, and how."""

import codecs
import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

PathLike = str | os.PathLike[str]

_DELIMITERS = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}


@dataclass(frozen=True)
class Files:
    """Files whose rows, one file after another, make a matrix.

    Parameters
    ----------
    paths
        A path, a glob, or a list of them. A glob's matches are taken in natural order.
    key
        The array to read, where a file holds several.
    columns
        The columns of a table to analyse. By default, its list column or all the numeric ones.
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
    """

    paths: PathLike | Sequence[PathLike]
    _: KW_ONLY
    key: str | None = None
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

    def __post_init__(self) -> None:
        paths = [self.paths] if isinstance(self.paths, str | os.PathLike) else self.paths
        self._set("paths", tuple(os.fspath(path) for path in paths))
        for field in ("columns", "exclude", "keep"):
            names = getattr(self, field)
            self._set(field, (names,) if isinstance(names, str) else _tuple_or_none(names))
        self._set("delimiter", _DELIMITERS.get(self.delimiter or "", self.delimiter))
        self._check()

    def _set(self, field: str, value: object) -> None:
        object.__setattr__(self, field, value)

    def _check(self) -> None:
        if not self.paths:
            raise ValueError("No input files were given.")
        if self.delimiter is not None and not (len(self.delimiter.encode()) == 1):
            raise ValueError(f"delimiter must be one character or 'tab', not {self.delimiter!r}.")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        if self.thousands not in (None, *{".", ",", " ", "'"} - {self.decimal}):
            raise ValueError(
                "thousands must be a point, a comma, a space or an apostrophe, and differ from "
                f"the decimal mark. It is {self.thousands!r}."
            )
        if self.skip_rows is not None and self.skip_rows < 0:
            raise ValueError(f"skip_rows can't be negative, and is {self.skip_rows}.")
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise ValueError(
                f"Unknown encoding {self.encoding!r}. Common ones are utf-8, cp1252 and utf-16."
            ) from None


def _tuple_or_none(names: Sequence[str] | None) -> tuple[str, ...] | None:
    return None if names is None else tuple(map(str, names)) or None
