"""CSV and TSV files: what their first lines tell."""

from __future__ import annotations

import codecs
from typing import NamedTuple

from xpca._errors import Option
from xpca._sources.files.base import FormatReader
from xpca._sources.files.errors import FileError
from xpca._sources.files.input_file import InputFile
from xpca._sources.files.request import Request
from xpca._sources.files.tables.cells import Evidence
from xpca._sources.files.tables.roles import ROW_NUMBERS, Roles, Table
from xpca._sources.files.text.dialect import (
    Row,
    find_delimiter,
    find_marks,
    parse_rows,
    table_width,
)
from xpca._sources.files.text.header import column_names, find_start
from xpca._sources.files.text.records import Text
from xpca._sources.files.text.rows import BYTES_PER_COLUMN, DelimitedReader, TextFormat, undecodable

_SAMPLE_BYTES = 64 << 10
_SAMPLE_LINES = 12
# Beyond this size, the sample stops at fewer lines.
_LARGE_SAMPLE_BYTES = 2 << 20
_FEWEST_LINES = 3
_LONGEST_LINE = 64 << 20


def open_file(file: InputFile, request: Request) -> Table:
    return _DelimitedTable(file, request)


class _Head(NamedTuple):
    lines: list[str]
    newline: bytes
    is_whole: bool
    text_bytes: float
    """An estimate for the whole file."""


def _read_head(file: InputFile, request: Request) -> _Head:
    files = request.files
    skipped = files.skip_rows or 0
    with Text(file, files.encoding) as text:
        data = b""
        while more := text.read(max(_SAMPLE_BYTES, len(data) // 2)):
            data += more
            newline = b"\r" if data.count(b"\r") > 2 * data.count(b"\n") + 1 else b"\n"
            # Short lines among long ones are a title, and tell little.
            lengths = _line_lengths(data.split(newline)[skipped:], file, request)
            longest = max(lengths, default=0)
            wanted = _FEWEST_LINES if len(data) > _LARGE_SAMPLE_BYTES else _SAMPLE_LINES
            if len(more) >= _SAMPLE_BYTES and sum(lengths) > (wanted + 1) * longest:
                break
            if longest > _LONGEST_LINE:
                raise FileError(f"It has a line of more than {_LONGEST_LINE >> 20} MiB.")
        text_bytes = _estimated_size(text, len(data)) if more else len(data)
    if not data:
        raise FileError("The file is empty.")
    lines = data.removeprefix(codecs.BOM_UTF8).split(newline)[skipped : -1 if more else None]
    if b"\0" in data:
        raise undecodable(files.encoding)
    return _Head(
        [line.decode().replace("\r", "") + "\n" for line in lines], newline, not more, text_bytes
    )


def _line_lengths(lines: list[bytes], file: InputFile, request: Request) -> list[int]:
    """Refuses a table that is too wide for the budget, before any of its cells is parsed."""
    if len(whole := lines[-3:-1]) == 2:
        separators = min(max(map(line.count, b"\t;|,")) or line.count(b" ") for line in whole)
        job = f"{file.path} has {separators + 1:,} columns, and parsing them"
        request.budget.require(separators * BYTES_PER_COLUMN, job, "save it as .npy")
    return list(map(len, lines))


def _estimated_size(text: Text, done: int) -> float:
    # A decompressor reads ahead, so its ratio shows only after a good deal more.
    done += sum(len(text.read(_SAMPLE_BYTES)) for _ in range(16))
    return done / text.share_read


class _DelimitedTable(Table):
    def __init__(self, file: InputFile, request: Request) -> None:
        self._file, self._request, files = file, request, request.files
        head, delimiter, header, width, body = self._sample()
        names, unnamed = column_names(header, width)
        self.names, self.unnamed = tuple(names), frozenset(unnamed)
        self.has_header, self.sampled_rows = header is not None, len(body)
        self.is_sampled_whole = head.is_whole
        leading = names[:1] if header and not header[0] else []
        self.labels = frozenset([*leading, *filter(ROW_NUMBERS.fullmatch, names)])
        first_line = (files.skip_rows or 0) + 1
        start = body[0].line if body else first_line + len(head.lines)
        stop = body[-1].next_line if body else start
        sizes = [len(line.encode()) for line in head.lines[start - first_line : stop - first_line]]
        row_bytes = max(1, sum(sizes)) / max(1, len(body))
        self.format = TextFormat(
            files.encoding,
            head.newline,
            delimiter,
            bool(body) and all(row.padded for row in body),
            *find_marks(body, delimiter, files),
            skip_lines=start - 1,
            row_bytes=row_bytes,
            word_bytes=sum(len(cell) for row in body for cell in row.cells if len(cell) > 25)
            / max(1, len(body)),
            longest_line=max(sizes, default=0),
            n_rows=len(body) if head.is_whole else round(head.text_bytes / row_bytes),
            is_counted=head.is_whole,
        )

    def _sample(self) -> tuple[_Head, str, list[str] | None, int, list[Row]]:
        files = self._request.files
        try:
            head = _read_head(self._file, self._request)
        except UnicodeError:
            raise undecodable(files.encoding) from None
        delimiter = files.delimiter or find_delimiter(head.lines)
        rows = list(parse_rows(head.lines, delimiter, (files.skip_rows or 0) + 1))
        if not head.is_whole and len(rows) > _FEWEST_LINES:
            rows.pop()  # It may end within quotes.
        if not rows:
            raise FileError(
                "Its first lines are empty. If a table follows, pass ", Option("skip_rows"), "."
            )
        width = table_width(rows)
        header, body = find_start(rows, width, files)
        if not (body or head.is_whole):
            raise FileError(
                "Its first lines hold no rows of numbers. Pass ", Option("skip_rows"), "."
            )
        if delimiter == " " and not files.delimiter and any("" in row.cells[:-1] for row in body):
            raise FileError("Its columns are aligned with spaces. Save it with commas or tabs.")
        return head, delimiter, header, width, list(body)

    def evidence(self) -> list[Evidence]:
        # Read again, since the samples of hundreds of shards would be too large to keep.
        *_, width, body = self._sample()
        rows = [row.cells for row in body if len(row.cells) == width] or [[""] * width]
        return [Evidence.of(cells) for cells in zip(*rows, strict=True)]

    def reader(self, roles: Roles, own: dict[str, str]) -> FormatReader:
        return DelimitedReader(self._file, self.format, self.names, roles, own)
