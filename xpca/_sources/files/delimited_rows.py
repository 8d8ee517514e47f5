"""The rows of a CSV or TSV file, parsed by Arrow in the worker threads."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv

from xpca._sources.base import Block, Layout, Loader
from xpca._sources.files.arrow import POOL, fill, text_column
from xpca._sources.files.base import FileError, FormatReader
from xpca._sources.files.batches import numbers_in, weights_in
from xpca._sources.files.cells import MISSING, PLAIN_NUMBER
from xpca._sources.files.columns import Roles
from xpca._sources.files.records import Run, Splitter, Text

_PARSE_SECONDS = 5e-9  # For each byte.
_PIECE_BYTES = 1 << 20
# Arrow pays for each column of each piece, so wide rows are parsed in larger pieces.
_PIECE_ROWS = 512
# It also sets up a converter for each column of each block, which this much text repays.
_BLOCK_BYTES = 4 << 20
_BYTES_PER_COLUMN = 6000
_LONGEST_RECORD = 8 << 20
_TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")
_STRAY_REMEDY = (
    "Correct it, carry the column with --keep, or pass --decimal, --thousands or --skip-rows if "
    "the file was misread."
)


class TextFormat(NamedTuple):
    encoding: str
    newline: bytes
    delimiter: str
    padded: bool
    """Whether a space follows every separator."""
    decimal: str
    thousands: str | None
    skip_lines: int
    row_bytes: float
    longest_line: int
    n_rows: int
    is_counted: bool
    """Whether `n_rows` is exact."""


def undecodable(encoding: str) -> FileError:
    return FileError(
        f"It is not {encoding} text. Name its encoding with --encoding, such as cp1252 or utf-16."
    )


class DelimitedReader(FormatReader):
    def __init__(
        self, path: str, form: TextFormat, names: Sequence[str], roles: Roles, own: dict[str, str]
    ) -> None:
        self.path, self.form, self.names = path, form, names
        self._analysed = [own[name] for name in roles.analysed]
        self._carried = [own[name] for name in roles.carried]
        self._weights = None if roles.weights is None else own[roles.weights]
        guessed = (own.get(name, name) for name in roles.guessed)
        self._guessed = [name for name in guessed if name in names]
        self._row_names = roles.row_names and own[roles.row_names]
        self._texts = self._carried + self._guessed + ([self._weights] if self._weights else [])
        if roles.carried:
            self.carried_schema = pa.schema(dict.fromkeys(roles.carried, pa.string()))
        longest = max(_LONGEST_RECORD, 4 * form.longest_line)
        self._splitter = Splitter(form.delimiter, form.newline, form.padded, longest)
        width, seconds = len(self._analysed), form.row_bytes * _PARSE_SECONDS
        n_rows = form.n_rows if form.is_counted else None
        self.layout = Layout(n_rows, width, "float64", 8 * width, read_seconds=seconds)
        self.estimated_rows, self.natural_rows = form.n_rows, int(_BLOCK_BYTES / form.row_bytes)
        # The text and its copy; the parsed columns and the matrix; the places of the lines.
        self.loaded_row_bytes = 3 * form.row_bytes + 16 * width + 8 * len(self._texts) + 64
        self.buffer_bytes = 8 * _PIECE_BYTES + _BYTES_PER_COLUMN * len(names)

    def loaders(self, rows: int) -> Iterator[Loader]:
        form, start = self.form, 0
        tally = _Tally(self._guessed)
        size = int(0.95 * min(rows, 2 * form.n_rows + 1) * form.row_bytes)
        try:
            with Text(self.path, form.encoding) as text:
                runs = self._splitter.runs(text, form.skip_lines, rows, size)
                for run, following in pairwise(chain(runs, [None])):
                    assert run is not None
                    tally.expect(is_last=following is None)
                    yield partial(self._block, run, start, tally, following is None)
                    start += len(run.lines)
        except UnicodeError:
            raise undecodable(form.encoding) from None
        if form.is_counted and start != form.n_rows:
            raise FileError("Its rows can't be told apart. Check its quotes, or pass --delimiter.")

    def _block(self, run: Run, start: int, tally: _Tally, is_last: bool) -> Block:
        def locate(row: int) -> str:
            return f"Line {run.lines[row]}"

        def numbers(name: str) -> Any:
            marks = self.form.decimal, self.form.thousands
            is_text = table[name].type == pa.string()
            return (
                numbers_in(table[name], name, locate, _STRAY_REMEDY, marks)
                if is_text
                else table[name]
            )

        table = self._parse(run)
        features = table.select(self._analysed)
        if set(features.schema.types) != {pa.float64()}:
            features = pa.Table.from_arrays(list(map(numbers, self._analysed)), self._analysed)
        block = Block(fill(np.empty(features.shape, order="F"), features), start)
        if self._weights is not None:
            weights = weights_in(numbers(self._weights), self._weights, locate)
            block = block._replace(weights=weights)
        if self._carried:
            texts = [self._unpadded(table, name) for name in self._carried]
            block = block._replace(carried=pa.Table.from_arrays(texts, schema=self.carried_schema))
        if is_last and self._row_names:
            _refuse_totals(table[self._row_names][-1].as_py(), self._row_names, locate(-1))
        if not self.form.is_counted:
            tally.add(table)
        return block

    def _unpadded(self, table: pa.Table, name: str) -> Any:
        if not self.form.padded or name == self.names[0]:
            return table[name]
        return text_column([cell.removeprefix(" ") for cell in table[name].to_pylist()])

    def _parse(self, run: Run) -> pa.Table:
        """Columns of numbers if Arrow can read them all, and otherwise of text."""
        text = self._splitter.requoted(run.text) if self.form.padded else run.text
        try:
            table = self._read(text, run, pa.float64())
        except pa.ArrowInvalid:
            table = self._read_text(text, run)
        if table.num_rows != len(run.lines):
            raise FileError(f"From line {run.lines[0]}, it mixes kinds of line end. Save it again.")
        return table

    def _read_text(self, text: bytes | memoryview, run: Run) -> pa.Table:
        try:
            str(text, "utf-8")
        except UnicodeError:
            raise undecodable(self.form.encoding) from None
        uneven: list[Any] = []

        def stop(row: Any) -> str:
            uneven.append(row)
            return "error"

        try:
            return self._read(text, run, pa.string(), stop)
        except pa.ArrowInvalid:
            if not uneven:
                raise
        row = uneven[0]
        raise FileError(
            f"Line {run.lines[min(row.number, len(run.lines)) - 1]} has {row.actual_columns} "
            f"fields, but the table has {row.expected_columns}. Correct or delete it, unless the "
            "file is truncated or needs --delimiter or --skip-rows."
        )

    def _read(self, text: Any, run: Run, kind: Any, on_uneven: Any = None) -> pa.Table:
        types = dict.fromkeys(self._analysed, kind) | dict.fromkeys(self._texts, pa.string())
        piece = max(_PIECE_BYTES, 2 * run.longest, int(_PIECE_ROWS * self.form.row_bytes))
        return csv.read_csv(
            pa.BufferReader(text),
            csv.ReadOptions(
                column_names=self.names, use_threads=False, block_size=min(piece, len(text) + 1)
            ),
            csv.ParseOptions(
                delimiter=self.form.delimiter,
                newlines_in_values=run.has_breaks,
                invalid_row_handler=on_uneven,
            ),
            csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=list(MISSING),
                decimal_point=self.form.decimal,
            ),
            POOL,
        )


def _refuse_totals(label: str, column: str, place: str) -> None:
    if label.strip(" :").lower() in _TOTALS:
        raise FileError(
            f"{place} looks like a row of totals ({label!r}). Delete it, or pass "
            f"--keep {column!r} if it is a sample."
        )


class _Tally:
    """Finds columns that begin with words or blanks, but are mostly numbers over the whole file."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._lead = Counter[str]()
        self._lock = threading.Lock()
        self._open_blocks, self._is_complete = 0, False

    def expect(self, is_last: bool) -> None:
        with self._lock:
            self._open_blocks += 1
            self._is_complete = is_last

    def add(self, table: pa.Table) -> None:
        lead = {name: _numbers_over_words(table[name]) for name in self._names}
        with self._lock:
            self._lead.update(lead)
            self._open_blocks -= 1
            numeric = +self._lead if self._is_complete and not self._open_blocks else None
        if numeric:
            raise FileError(
                f"Column {next(iter(numeric))!r} is mostly numbers, but not in its first rows. "
                "Correct those, carry it with --keep, or name it in --columns to analyse it."
            )


def _numbers_over_words(cells: Any) -> int:
    import pyarrow.compute as pc

    numbers = pc.sum(pc.match_substring_regex(cells, PLAIN_NUMBER, memory_pool=POOL)).as_py()
    missing = pc.sum(pc.is_in(cells, text_column(list(MISSING)), memory_pool=POOL)).as_py()
    return numbers - (len(cells) - missing - numbers)
