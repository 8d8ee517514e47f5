"""The rows of a CSV or TSV file, parsed by Arrow in the worker threads."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv

from xpca._errors import Message, Option
from xpca._sources.base import Block, Layout, Loader
from xpca._sources.files.arrow import fill, text_column
from xpca._sources.files.base import FormatReader
from xpca._sources.files.errors import FileError, any_of
from xpca._sources.files.input_file import InputFile
from xpca._sources.files.tables.cells import MISSING, numbers_in, weights_in
from xpca._sources.files.tables.roles import Roles
from xpca._sources.files.text.records import Run, Splitter, Text
from xpca._sources.files.text.tally import Tally

_PARSE_SECONDS = 5e-9  # For each byte.
_PIECE_BYTES = 1 << 20
# Arrow pays for each column of each piece, so wide rows are parsed in larger pieces.
_PIECE_ROWS = 512
# It also sets up a converter for each column of each block, which this much text repays.
_BLOCK_BYTES = 4 << 20
BYTES_PER_COLUMN = 6000
_LONGEST_RECORD = 8 << 20
_STRAY_REMEDY = Message(
    "Correct it, or carry the column with ",
    Option("keep"),
    ". If the file was misread, pass ",
    any_of("decimal", "thousands", "skip_rows"),
    ".",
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
    word_bytes: float
    """The part of a row in cells that are too long to be numbers."""
    longest_line: int
    n_rows: int
    is_counted: bool
    """Whether `n_rows` is exact."""


def undecodable(encoding: str) -> FileError:
    return FileError(
        f"It is not {encoding} text. Name its encoding with ",
        Option("encoding"),
        ", such as cp1252 or utf-16.",
    )


class DelimitedReader(FormatReader):
    def __init__(
        self,
        file: InputFile,
        form: TextFormat,
        names: Sequence[str],
        roles: Roles,
        own: dict[str, str],
    ) -> None:
        self.file, self.form, self.names = file, form, names
        self._analysed = [own[name] for name in roles.analysed]
        self._carried = [own[name] for name in roles.carried]
        self._weights = None if roles.weights is None else own[roles.weights]
        guessed = (own.get(name, name) for name in roles.guessed)
        self._guessed = [name for name in guessed if name in names]
        self._row_names = roles.row_names and own[roles.row_names]
        self._finds_totals = roles.finds_totals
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
        self.buffer_bytes = 8 * _PIECE_BYTES + BYTES_PER_COLUMN * len(names)

    @property
    def carried_row_bytes(self) -> float:
        return self.form.word_bytes + 16 * len(self._carried)

    def loaders(self, rows: int) -> Iterator[Loader]:
        form, start = self.form, 0
        tally = Tally([] if form.is_counted else self._guessed, self._row_names, self._finds_totals)
        size = int(0.95 * min(rows, 2 * form.n_rows + 1) * form.row_bytes)
        try:
            with Text(self.file, form.encoding) as text:
                runs = self._splitter.runs(text, form.skip_lines, rows, size)
                for run, following in pairwise(chain(runs, [None])):
                    assert run is not None
                    tally.expect(is_last=following is None)
                    yield partial(self._block, run, start, tally)
                    start += len(run.lines)
        except UnicodeError:
            raise undecodable(form.encoding) from None
        if form.is_counted and start != form.n_rows:
            raise FileError(
                "Its rows can't be told apart. Check its quotes, or pass ", Option("delimiter"), "."
            )

    def _block(self, run: Run, start: int, tally: Tally) -> Block:
        def locate(row: int) -> str:
            return f"Line {run.lines[row]}"

        def numbers(name: str) -> pa.Array:
            if table[name].type != pa.string():
                return table[name]
            marks = self.form.decimal, self.form.thousands
            return numbers_in(table[name], name, locate, _STRAY_REMEDY, *marks)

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
        tally.add(table, block.values, run.lines)
        return block

    def _unpadded(self, table: pa.Table, name: str) -> pa.Array:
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
        uneven: list[csv.InvalidRow] = []

        def stop(row: csv.InvalidRow) -> str:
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
            "file is truncated or needs ",
            any_of("delimiter", "skip_rows"),
            ".",
        )

    def _read(
        self,
        text: bytes | memoryview,
        run: Run,
        kind: pa.DataType,
        on_uneven: Callable | None = None,
    ) -> pa.Table:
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
        )
