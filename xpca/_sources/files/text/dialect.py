"""How a text table is written: its separator and its marks within numbers.

The guesses go by where the numbers are. General sniffers don't know that the table holds numbers,
and misread a padded title, R's header, and decimal commas in a file without a header.
"""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

from xpca._errors import Option
from xpca._sources.files.errors import FileError
from xpca._sources.files.request import Files
from xpca._sources.files.tables.cells import SPACES, is_number

_DELIMITERS = "\t;|, "  # On a tie the earlier one wins.
_TRIAL_ROWS = 300
_TRIAL_CELLS = 200

_GROUPED = re.compile(rf"[-+]?[1-9]\d{{0,2}}(?P<mark>[.,'{SPACES}])\d{{3}}(?:\1\d{{3}})*([.,]\d+)?")
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_FRACTION = re.compile(r"[-+−]?\d*([.,])\d+(?:[eE][-+]?\d+)?")


class Row(NamedTuple):
    cells: list[str]
    """Without surrounding spaces."""
    line: int
    next_line: int
    padded: bool
    """Whether a space follows every separator."""


def parse_rows(lines: Sequence[str], delimiter: str, first_line: int = 1) -> Iterator[Row]:
    """The rows that are not blank."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")
    done = 0
    with _fields_up_to(sum(map(len, lines))):
        for cells in reader:
            padded = len(cells) > 1 and lines[done].count(f"{delimiter} ") >= len(cells) - 1
            cells = [cell.strip() for cell in cells]
            if any(cells):
                yield Row(cells, first_line + done, first_line + reader.line_num, padded)
            done = reader.line_num


@contextmanager
def _fields_up_to(length: int) -> Iterator[None]:
    usual = csv.field_size_limit()
    csv.field_size_limit(max(usual, length))
    try:
        yield
    except csv.Error:  # With no limit on a field, that is all that it refuses.
        raise FileError("It mixes kinds of line end. Save it again.") from None
    finally:
        csv.field_size_limit(usual)


def table_width(rows: Sequence[Row]) -> int:
    """The commonest count of cells, among the rows that hold numbers if any do."""
    rows = rows[:_TRIAL_ROWS]
    counts = Counter(len(row.cells) for row in rows)
    numeric = {len(row.cells) for row in rows if any(map(is_number, row.cells))}
    return max(numeric or counts, key=lambda width: (counts[width], width), default=0)


def find_delimiter(lines: Sequence[str]) -> str:
    """The separator that sets the most digits apart as numbers."""

    def merit(delimiter: str) -> tuple[float, int]:
        if not any(delimiter in line for line in lines):
            return 0, 0
        rows = list(islice(parse_rows(lines, delimiter), _TRIAL_ROWS))
        if (width := table_width(rows)) < 2:
            return 0, 0
        rows = [row for row in rows if len(row.cells) == width]
        cells = [cell for row in rows for cell in row.cells[:_TRIAL_CELLS]]
        numbers = list(filter(is_number, cells))
        # Spaces are in much text, so they count only as far as they leave nothing but numbers.
        trust = (len(numbers) / len(cells)) ** 2 if delimiter == " " else 1
        return trust * sum(map(len, numbers)), len(rows)

    merits = {delimiter: merit(delimiter) for delimiter in _DELIMITERS}
    best = max(merits, key=merits.__getitem__)
    return best if any(merits[best]) else ","


def find_marks(rows: Sequence[Row], delimiter: str, files: Files) -> tuple[str, str | None]:
    """The decimal mark and the thousands mark."""
    other = {".": ",", ",": "."}
    decimals, groups = Counter[str](), Counter[str]()
    unsure: dict[str, tuple[int, str]] = {}
    for row in rows:
        for cell in row.cells[:_TRIAL_CELLS]:
            if match := _EITHER.fullmatch(cell):
                unsure.setdefault(match[1], (row.line, cell))
            elif match := _FRACTION.fullmatch(cell):
                decimals[match[1]] += 1
            elif (match := _GROUPED.fullmatch(cell)) and match[2]:
                groups[" " if match["mark"] in SPACES else match["mark"]] += 1
                decimals[match[2][0]] += 1
    decimal = files.decimal or other.get(files.thousands or "") or _commonest(decimals)
    # Only where semicolons hint at decimal commas is a point in doubt.
    doubt = unsure.get(",") or (unsure.get(".") if delimiter == ";" else None)
    if decimal is None and doubt:
        mark = doubt[1][-4]
        raise FileError(
            f"Line {doubt[0]}: {doubt[1]!r} could be a fraction or a whole number of thousands. "
            "Pass ",
            Option("decimal", mark),
            " or ",
            Option("thousands", mark),
            ".",
        )
    decimal = decimal or "."
    del groups[decimal]
    return decimal, files.thousands or _commonest(groups)


def _commonest(counts: Counter[str]) -> str | None:
    return max(counts, key=counts.__getitem__, default=None)
