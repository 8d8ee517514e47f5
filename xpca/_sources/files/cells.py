"""What a cell of text holds: a number, a word or nothing."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv

from xpca._sources.files.arrow import text_column

MISSING = frozenset(csv.ConvertOptions().null_values) | {"None", "<NA>", "NAN", "na"}
_BOOLEANS = {"true": "1", "false": "0"}

SPACES = " \u00a0\u202f"
_DIGITS = rf"(?:\d{{1,3}}(?:[.,'{SPACES}]\d{{3}})+|\d+)(?:[.,]\d*)?|[.,]\d+"
# Also numbers that won't parse, such as "$5", "(3.2)" or "12 kg". Their column must be refused,
# not taken for text.
_NUMBER = re.compile(
    rf"[-+−($€£¥]{{0,2}}(?:{_DIGITS})(?:e[-+]?\d+)?(?:[-)]|\s?[%$€£¥]|\s[a-zµ°/]{{1,4}})?"
    r"|[-+]?inf(?:inity)?|true|false",
    re.IGNORECASE,
)
INTEGER = re.compile(r"[-+]?[0-9]{1,300}")
PLAIN_NUMBER = r"^\s*[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*$"


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    return cell not in MISSING and not is_number(cell)


class Evidence(NamedTuple):
    """Counts over the first cells of a column. Those of several shards add up."""

    words: int = 0
    numbers: int = 0
    integers: int = 0
    padded: int = 0
    """Integers with a leading zero."""
    huge: int = 0
    """Integers with more digits than a float holds."""
    steps: int = 0
    rises: int = 0
    unit_rises: int = 0
    low_starts: int = 0
    """Shards in which the first integer is 0 or 1."""

    @classmethod
    def of(cls, cells: Sequence[str]) -> Evidence:
        filled = [cell for cell in cells if cell not in MISSING]
        numbers = list(filter(is_number, filled))
        whole = list(filter(INTEGER.fullmatch, numbers))
        values = list(map(int, whole))
        steps = list(map(int.__sub__, values[1:], values))
        return cls(
            words=len(filled) - len(numbers),
            numbers=len(numbers),
            integers=len(whole),
            padded=sum(len(cell) > 1 and cell[0] == "0" for cell in whole),
            huge=sum(abs(value) > 2**53 for value in values),
            steps=len(steps),
            rises=sum(step > 0 for step in steps),
            unit_rises=steps.count(1),
            low_starts=values[:1] in ([0], [1]),
        )

    def merged(self, other: Evidence) -> Evidence:
        return Evidence(*map(sum, zip(self, other, strict=True)))


class NotANumberError(ValueError):
    def __init__(self, row: int) -> None:
        super().__init__(row)
        self.row = row


def parse_numbers(cells: Any, decimal: str = ".", thousands: str | None = None) -> Any:
    """An Arrow column of text as float64, with nulls for missing values."""
    import pyarrow.compute as pc

    cells = pc.utf8_trim_whitespace(cells)
    is_missing = pc.is_in(cells, text_column(list(MISSING)))
    cells = pc.if_else(is_missing, pa.nulls(len(cells), cells.type), cells)
    cells = pc.replace_substring(pc.ascii_lower(cells), "−", "-")
    for word, digit in _BOOLEANS.items():
        cells = pc.replace_substring_regex(cells, f"^{word}$", digit)
    if thousands:
        mark = f"[{SPACES if thousands == ' ' else thousands}]"
        grouped = pc.match_substring_regex(
            cells, rf"^[-+]?\d{{1,3}}({mark}\d{{3}})+([{decimal}]\d*)?$"
        )
        cells = pc.if_else(grouped, pc.replace_substring_regex(cells, mark, ""), cells)
    if decimal == ",":
        # A point is no decimal mark here, so it is made one that can't parse.
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    try:
        return cells.cast(pa.float64())
    except pa.ArrowInvalid:
        fits = pc.match_substring_regex(cells, r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|nan)$")
        raise NotANumberError(int(np.argmin(fits.fill_null(True)))) from None
