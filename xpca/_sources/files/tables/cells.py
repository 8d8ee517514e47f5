"""What a cell of text holds: a number, a word or nothing."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv

from xpca._sources.files.arrow import as_vector, text_column
from xpca._sources.files.errors import FileError

Locate = Callable[[int], str]
"""Says where a row of a batch is in its file, such as "Line 7"."""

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
# pandas writes integers like this once their column has a gap.
_WHOLE = re.compile(r"([-+]?[0-9]{1,300})(?:[.,]0+)?")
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
    whole: int = 0
    """Integers, and whole numbers such as 12.0."""
    padded: int = 0
    """Integers with a leading zero."""
    huge: int = 0
    """Integers with more digits than a float holds."""
    steps: int = 0
    """Pairs of whole numbers in a row. In `rises` the second is larger, in `unit_rises` by 1."""
    rises: int = 0
    unit_rises: int = 0
    low_starts: int = 0
    """Shards in which the first integer is 0 or 1."""

    @classmethod
    def of(cls, cells: Sequence[str]) -> Evidence:
        filled = [cell for cell in cells if cell not in MISSING]
        numbers = list(filter(is_number, filled))
        integers = list(filter(INTEGER.fullmatch, numbers))
        values = [int(match[1]) for match in map(_WHOLE.fullmatch, numbers) if match]
        steps = list(map(int.__sub__, values[1:], values))
        return cls(
            words=len(filled) - len(numbers),
            numbers=len(numbers),
            integers=len(integers),
            whole=len(values),
            padded=sum(len(cell) > 1 and cell[0] == "0" for cell in integers),
            huge=sum(abs(value) > 2**53 for value in values),
            steps=len(steps),
            rises=sum(step > 0 for step in steps),
            unit_rises=steps.count(1),
            low_starts=values[:1] in ([0], [1]),
        )

    def merged(self, other: Evidence) -> Evidence:
        return Evidence(*map(sum, zip(self, other, strict=True)))


def numbers_in(
    texts: pa.Array,
    name: str,
    locate: Locate,
    remedy: str,
    decimal: str = ".",
    thousands: str | None = None,
) -> pa.Array:
    """The column `name` as float64, with nulls for missing values."""
    import pyarrow.compute as pc

    cells = pc.utf8_trim_whitespace(texts)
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
        # A point is no decimal mark here, so it is replaced by one that can't parse.
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    try:
        return cells.cast(pa.float64())
    except pa.ArrowInvalid:
        fits = pc.match_substring_regex(cells, r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|nan)$")
        row = int(np.argmin(fits.fill_null(True)))
        fault = f"{locate(row)}, column {name!r}: {texts[row].as_py()[:40]!r} is not a number. "
        raise FileError(fault, remedy) from None


def weights_in(column: pa.Array, name: str, locate: Locate) -> np.ndarray:
    weights = as_vector(column)
    valid = np.isfinite(weights) & (weights >= 0)
    if not valid.all():
        row = int(np.argmin(valid))
        raise FileError(
            f"{locate(row)}, column {name!r}: weights must be finite and not negative, but this "
            f"one is {weights[row]}. Give it 0 to leave the row out."
        )
    return weights
