"""Where a text table starts, and what its columns are called."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from xpca._errors import Option
from xpca._sources.files.errors import FileError, any_of
from xpca._sources.files.request import Files
from xpca._sources.files.tables.cells import INTEGER, MISSING, is_number, is_word
from xpca._sources.files.text.dialect import Row

_YEAR = re.compile(r"(19|20)\d\d")
_PROBED_ROWS = 40
_PROBED_COLUMNS = 200
# This many numbers hardly ever come in order by chance.
_LONG_SERIES = 9


class Start(NamedTuple):
    header: list[str] | None
    body: Sequence[Row]


def find_start(rows: Sequence[Row], width: int, files: Files) -> Start:
    """Tell a title, the header and the data apart, by what they hold where the numbers are."""
    probe = _Probe(rows, width)
    first = next((index for index, row in enumerate(rows) if probe.is_data(row)), len(rows))
    if files.skip_rows is not None:
        first, above = 0, []
    else:
        above = [] if files.header is False else list(range(first))
    index = _fullest(rows, [index for index in above if probe.has_names(rows[index])], probe)
    if index is None:
        # What is not a title is data, so that no row is skipped for being faulty.
        index = next((index for index in range(first) if not _is_title(rows[index])), first)
        if index == len(rows):
            return Start(None, [])
        if files.header is None and index:
            _require_title(rows[index - 1], width)
    if probe.is_header(rows[index], rows[index + 1 :]) if files.header is None else files.header:
        return Start(probe.aligned(rows[index]) or _misfit(rows[index], width), rows[index + 1 :])
    return Start(None, rows[index:])


def column_names(header: list[str] | None, width: int) -> tuple[list[str], list[str]]:
    """A distinct name for each column, and those among them that are made up."""
    names: dict[str, None] = {}
    made_up, given = [], set(header or ())
    repeats: dict[str, int] = {}
    for index, cell in enumerate(header or [""] * width):
        name = stem = cell or ("row" if header and not index else f"column{index + 1}")
        while name in names or (name != cell and name in given):
            repeats[stem] = repeats.get(stem, 0) + 1
            name = f"{stem}.{repeats[stem]}"
        names[name] = None
        made_up += [] if cell else [name]
    return list(names), made_up


class _Probe:
    """Judges a line by its cells in the columns that hold numbers further down."""

    def __init__(self, rows: Sequence[Row], width: int) -> None:
        self.width = width
        full = [row.cells[:_PROBED_COLUMNS] for row in rows if len(row.cells) == width]
        full = [cells for cells in full[-_PROBED_ROWS:] if any(map(is_number, cells))]
        self.numeric = [
            index
            for index, cells in enumerate(zip(*full, strict=True))
            if sum(map(is_number, cells)) >= max(1, sum(map(is_word, cells)))
        ]
        self.numeric = self.numeric or list(range(min(width, _PROBED_COLUMNS)))
        last_cells = [row.cells[-1] for row in rows if len(row.cells) == width]
        self._ends_blank = not any(last_cells)

    def aligned(self, row: Row) -> list[str] | None:
        """The cells of a header over the columns that they name, if they fit."""
        cells = list(row.cells)
        if cells[0].startswith("# ") or (cells[0] == "#" and len(cells) > self.width):
            cells[:1] = [cells[0][2:]] if cells[0] != "#" else []  # As numpy.savetxt writes it.
        if len(cells) == self.width - 1 and (self._ends_blank or self.width > 2):
            # R leaves out the cell above the row names.
            return [*cells, ""] if self._ends_blank else ["", *cells]
        fits = len(cells) >= self.width and not any(cells[self.width :])
        return cells[: self.width] if fits else None

    def _over_numbers(self, row: Row) -> list[str]:
        cells = self.aligned(row)
        return [cells[index] for index in self.numeric] if cells else []

    def is_data(self, row: Row) -> bool:
        return 2 * sum(map(is_number, self._over_numbers(row))) > len(self.numeric)

    def has_names(self, row: Row) -> bool:
        return 2 * sum(map(is_word, self._over_numbers(row))) >= len(self.numeric)

    def is_header(self, row: Row, below: Sequence[Row]) -> bool:
        cells = self._over_numbers(row)
        words, numbers = list(filter(is_word, cells)), list(filter(is_number, cells))
        if len(words) > len(numbers):
            return True
        under = [list(filter(is_number, self._over_numbers(row))) for row in below[:_PROBED_ROWS]]
        is_series = _is_series(numbers, under)
        unlabelled = bool(cells) and not (self.aligned(row) or "?")[0] and self.numeric[0] <= 1
        if (words or unlabelled) and is_series:
            return True
        if words:
            raise FileError(
                f"Line {row.line}, column {self.numeric[cells.index(words[0])] + 1}: "
                f"{words[0][:40]!r} is not a number. Correct it, or pass ",
                Option("header", True),
                " if this line names the columns.",
            )
        counts_columns = numbers == [str(index) for index in range(max(2, len(numbers)))]
        if counts_columns and (is_series or unlabelled):
            return True  # As pandas names the columns of an array.
        if is_series or (counts_columns and len(numbers) > 3):
            raise FileError(
                f"Line {row.line} could be data, or numbers that name the columns "
                f"({', '.join(numbers[:3])}, ...). Pass ",
                Option("header", True),
                " or ",
                Option("header", False),
                ".",
            )
        return False


def _is_series(numbers: list[str], under: list[list[str]]) -> bool:
    """Whether `numbers` run like years or wavelengths, unlike the rows `under` them."""

    def ordered(cells: list[str]) -> bool:
        try:
            values = [float(cell.replace(",", ".")) for cell in cells]
        except ValueError:
            return False
        return len(values) > 1 and {(a < b) - (a > b) for a, b in pairwise(values)} in ({1}, {-1})

    def alike(pattern: re.Pattern[str]) -> bool:
        elsewhere = [bool(pattern.fullmatch(cell)) for cells in under for cell in cells]
        return all(map(pattern.fullmatch, numbers)) and 4 * sum(elsewhere) < len(elsewhere)

    if len(numbers) < 2:
        return bool(numbers) and alike(_YEAR)
    is_long = len(numbers) >= _LONG_SERIES and not any(map(ordered, under))
    return ordered(numbers) and (is_long or alike(_YEAR) or alike(INTEGER))


def _fullest(rows: Sequence[Row], candidates: list[int], probe: _Probe) -> int | None:
    """The candidate for the header that names the most columns."""

    def merit(index: int) -> tuple[bool, int]:
        cells = rows[index].cells
        return not _is_comment(rows[index]), sum(map(bool, probe.aligned(rows[index]) or cells))

    if not candidates:
        return None
    best = max(reversed(candidates), key=merit)
    row, above = rows[best], rows[best - 1]
    is_tied = best - 1 in candidates and merit(best - 1) == merit(best)
    if is_tied and above.next_line == row.line and not _is_comment(row):
        if not any(probe.is_data(row) for row in rows):
            return candidates[0]
        raise FileError(
            f"Line {above.line} or line {row.line} could be the header. Pass ",
            Option("skip_rows", row.line - 1),
            f" to start at line {row.line}, or delete the line that is not.",
        )
    return best


def _is_comment(row: Row) -> bool:
    return row.cells[0].startswith("# ")


def _is_title(row: Row) -> bool:
    has_values = any(cell and (cell in MISSING or is_number(cell)) for cell in row.cells)
    return row.cells[0].startswith("#") or not has_values


def _require_title(row: Row, width: int) -> None:
    """A header with the wrong count of names must not pass for a title."""
    if not _is_comment(row) and sum(map(bool, row.cells)) > max(1, width / 2):
        _misfit(row, width)


def _misfit(row: Row, width: int) -> list[str]:
    raise FileError(
        f"Line {row.line} has {len(row.cells)} names for {width} columns. Correct it, or pass ",
        any_of("delimiter", "skip_rows"),
        ".",
    )
