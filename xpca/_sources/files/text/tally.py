"""Faults in a text table that show only once all of its rows have been read."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from xpca._errors import Option
from xpca._sources.files.arrow import text_column
from xpca._sources.files.errors import FileError
from xpca._sources.files.tables.cells import MISSING, PLAIN_NUMBER

_SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average")
# A sample equals the sum of the others by chance this seldom, unless there are very few rows.
_CHANCE = 1e-6
_MOST_ROUNDING = 0.02
# How many values must add up to a row that has a label, and to one that has none.
_FEWEST_SUMMED = 4, 12
_PROBED_COLUMNS = 8


class _Row(NamedTuple):
    size: float
    line: int
    label: str
    values: np.ndarray


class Tally:
    """Counts over the blocks of one pass, which are parsed in several threads and in any order.

    `guessed` are columns that were taken for text by their first rows. `row_names` is the column
    that labels the rows, if any does.
    """

    def __init__(self, guessed: Sequence[str], row_names: str | None, finds_totals: bool) -> None:
        self._guessed, self._row_names, self._finds_totals = guessed, row_names, finds_totals
        self._lock = threading.Lock()
        self._open_blocks, self._is_complete = 0, False
        self._numbers_over_words = Counter[str]()
        self._sums = np.zeros((2, 1))  # Of each column, and the count of its values that aren't 0.
        self._suspects: list[_Row] = []  # The last row, and the largest.

    def expect(self, is_last: bool) -> None:
        with self._lock:
            self._open_blocks += 1
            self._is_complete = is_last

    def add(self, table: pa.Table, values: np.ndarray, lines: np.ndarray) -> None:
        lead = {name: _numbers_over_words(table[name]) for name in self._guessed}
        sums, rows = self._measure(table, values, lines) if self._finds_totals else (0, [])
        with self._lock:
            self._numbers_over_words.update(lead)
            self._sums = self._sums + sums
            if rows := rows + self._suspects:
                last = max(rows, key=lambda row: row.line)
                self._suspects = [last, max(rows, key=lambda row: row[:2])]
            self._open_blocks -= 1
            is_done = self._is_complete and not self._open_blocks
        if is_done:
            self._refuse_faults()

    def _measure(
        self, table: pa.Table, values: np.ndarray, lines: np.ndarray
    ) -> tuple[np.ndarray, list[_Row]]:
        with np.errstate(all="ignore"):
            filled = np.isfinite(values) & (values != 0)
            sums = np.array([values.sum(axis=0, where=filled), filled.sum(axis=0)])
            sizes = abs(values[:, :_PROBED_COLUMNS]).sum(axis=1, where=filled[:, :_PROBED_COLUMNS])

        def row(index: int) -> _Row:
            label = table[self._row_names][index].as_py() if self._row_names else ""
            return _Row(sizes[index], lines[index], label, values[index].copy())

        return sums, [row(len(values) - 1), row(int(sizes.argmax()))]

    def _refuse_faults(self) -> None:
        for name in +self._numbers_over_words:
            raise FileError(
                f"Column {name!r} is mostly numbers, but not in its first rows. Correct those, "
                "carry it with ",
                Option("keep"),
                ", or name it in ",
                Option("columns"),
                " to analyse it.",
            )
        for row in self._suspects:
            is_named = row is self._suspects[0] and row.label.strip(" :").lower() in _SUMMARIES
            if is_named or self._sums_the_others(row.values):
                label = f" ({row.label[:40]!r})" if row.label else ""
                escape = Option("keep", self._row_names) if self._row_names else Option("columns")
                raise FileError(
                    f"Line {row.line} looks like a row of totals{label}. Delete it, or pass ",
                    escape,
                    " if it is a sample.",
                )

    def _sums_the_others(self, row: np.ndarray) -> bool:
        """Whether most of its values are the sums of their columns' other values."""
        filled = np.isfinite(row) & (row != 0)
        row, (sums, counts) = row[filled], self._sums[:, filled]
        # The more columns must agree, the more rounding each can be allowed.
        rounding = min(_MOST_ROUNDING, _CHANCE ** (1 / (len(row) // 2 + 1)))
        with np.errstate(all="ignore"):
            agrees = (abs(sums - 2 * row) <= rounding * abs(row)) & (counts > 2)
        is_enough = (counts[agrees] - 1).sum() >= _FEWEST_SUMMED[self._row_names is None]
        return bool(2 * agrees.sum() > len(row) and is_enough)


def _numbers_over_words(cells: pa.ChunkedArray) -> int:
    import pyarrow.compute as pc

    numbers = pc.sum(pc.match_substring_regex(cells, PLAIN_NUMBER)).as_py()
    missing = pc.sum(pc.is_in(cells, text_column(list(MISSING)))).as_py()
    return numbers - (len(cells) - missing - numbers)
