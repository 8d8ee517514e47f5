"""Parquet and CSV: the carried columns, the numbers, and then any diagnostics."""

import gzip
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache, cached_property
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from xpca._errors import InputError, Option
from xpca._output.formats import Format, Write
from xpca._sources.base import Block, Work
from xpca._sources.files.arrow import POOL, number_column, text_column

_LARGEST_GROUP_BYTES = 64 << 20
_CHUNK_BYTES = 64 << 10
# A row group is held as blocks, as columns and as pages.
_GROUP_COPIES = 3
# Encoding text touches this much of Arrow's own allocator, however little of it is in use.
_LABEL_BYTES = 24 << 20
# Parquet keeps this much for each column of each row group, until it writes the footer.
_FOOTER_BYTES_PER_CHUNK = 1500
# Arrow's description of one column of a block.
_BYTES_PER_ARRAY = 1000

# Carried text is copied several times on its way into CSV, so it goes in pieces of this size.
_PIECE_BYTES = 256 << 10
_CHARACTERS = {2: 6, 4: 10, 8: 18}
_SECONDS_PER_CHARACTER = 5e-9
# Spreadsheets in East Asian locales take the full-width signs too.
_FORMULA = r"^\s*[=+\-@＝＋－＠]\s*\S"
_SIGNED_NUMBER = r"^\s*[+\-][\d.,]+([eE][+\-]?\d+)?\s*$"

_Rows = tuple[np.ndarray, pa.Table]
"""The numbers, and the other columns: the carried ones, then the diagnostics."""
_Lines = tuple[bytes, int]
"""Some lines of text, and how many of their cells were escaped."""


class _Table(Format):
    @cached_property
    def _number_names(self) -> list[str]:
        if self.vector_column:
            return [self.vector_column]
        return list(self.names or (f"x{column}" for column in range(self.width)))

    def _split(self, rows: np.ndarray, block: Block) -> _Rows:
        others = dict(zip(self.diagnostics, rows.T[self.width :], strict=True))
        labels = self.carried.names if self.carried else []
        columns = block.carried.select(labels).columns if block.carried is not None else []
        columns += [number_column(values.astype(np.float64)) for values in others.values()]
        names = [*labels, *others]
        return self._cast(rows[:, : self.width], block), pa.Table.from_arrays(columns, names)

    def _joined(self, numbers: np.ndarray, others: pa.Table) -> pa.Table:
        if self.vector_column:
            own = [pa.FixedSizeListArray.from_arrays(number_column(numbers.ravel()), self.width)]
        else:
            own = list(map(number_column, np.ascontiguousarray(numbers.T)))
        columns, names, place = others.columns, others.column_names, len(self.carried or ())
        columns[place:place], names[place:place] = own, self._number_names
        return pa.Table.from_arrays(columns, names)

    def _empty(self) -> pa.Table:
        """A table of no rows, which shows before any work whether the columns can be written."""
        fields, own = list(self.carried or ()), [*self._number_names, *self.diagnostics]
        if self.vector_column in self.diagnostics:
            raise InputError(Option("vector_column", self.vector_column), " names a diagnostic.")
        if clashes := sorted({field.name for field in fields}.intersection(own)):
            raise InputError(
                f"The carried column {clashes[0]!r} has the name of an output column. "
                "Leave it out with ",
                Option("exclude"),
                ", or rename it.",
            )
        nothing = [pa.nulls(0, field.type) for field in fields]
        carried = pa.Table.from_arrays(nothing, schema=pa.schema(fields))
        rows = np.empty((0, self.width + len(self.diagnostics)), self.dtype)
        return self._joined(*self._split(rows, Block(rows, carried=carried)))


class Parquet(_Table):
    @property
    def _group_bytes(self) -> float:
        """Small groups leave room for reading, but many columns need larger ones for the footer."""
        wanted = max(self.budget / 24, self.width * _CHUNK_BYTES)
        return min(wanted, self.budget / 12, _LARGEST_GROUP_BYTES)

    def encode(self, rows: np.ndarray, block: Block) -> _Rows:
        return self._split(rows, block)

    @contextmanager
    def writing(self, file: BinaryIO) -> Iterator[Write]:
        from pyarrow import parquet

        labels = self.carried.names if self.carried else []
        # Scores neither repeat nor compress.
        writer = parquet.ParquetWriter(
            file,
            self._empty().schema,
            use_dictionary=labels,
            write_statistics=labels,
            # Larger dictionaries, as of IDs, would hold many times the budget.
            dictionary_pagesize_limit=1 << 16,
            compression=dict.fromkeys(labels, "snappy") or "none",
            memory_pool=POOL,
        )
        blocks: list[_Rows] = []
        size = 0

        def flush() -> None:
            nonlocal size
            shape = (sum(len(rows) for rows, _ in blocks), self.width)
            numbers = np.empty(shape, self.dtype, "C" if self.vector_column else "F")
            np.concatenate([rows for rows, _ in blocks], out=numbers)
            others = pa.concat_tables(table for _, table in blocks)
            blocks.clear()
            size = 0
            writer.write_table(self._joined(numbers, others))

        def write(block: _Rows) -> None:
            nonlocal size
            blocks.append(block)
            size += sum(part.nbytes for part in block)
            if size >= self._group_bytes:
                flush()

        with closing(writer):
            yield write
            if blocks:
                flush()

    def added_to(self, work: Work, n_rows: int | None) -> Work:
        work = super().added_to(work, n_rows)
        size = self._group_bytes if n_rows is None else self.disk_bytes(n_rows)
        groups = size // self._group_bytes + 1
        footer = len(self._number_names) * (_BYTES_PER_ARRAY + groups * _FOOTER_BYTES_PER_CHUNK)
        # Carried text may fill a row group, however few the numbers are.
        group = _GROUP_COPIES * (
            self._group_bytes if self.carried else min(size, self._group_bytes)
        )
        labels = min(_LABEL_BYTES, self.budget / 8) if self.carried else 0
        return work._replace(held_bytes=work.held_bytes + group + labels + footer)


class Text(_Table):
    """CSV or TSV in UTF-8. Text is always quoted, and numbers never are."""

    def encode(self, rows: np.ndarray, block: Block) -> list[_Lines]:
        numbers, others = self._split(rows, block)
        if numbers.dtype == np.float16:
            numbers = _short_halves()[numbers.view(np.uint16)]
        step = max(1, len(numbers) * _PIECE_BYTES // max(1, others.nbytes))
        starts = range(0, len(numbers), step)
        return [self._lines(numbers[at : at + step], others.slice(at, step)) for at in starts]

    def _lines(self, numbers: np.ndarray, others: pa.Table) -> _Lines:
        escaped = list(map(self._escape, others.columns, others.column_names))
        others = pa.Table.from_arrays([column for column, _ in escaped], others.column_names)
        text = self._text(self._joined(numbers, others), header=False)
        return text, sum(count for _, count in escaped)

    @contextmanager
    def writing(self, file: BinaryIO) -> Iterator[Write]:
        def write(pieces: list[_Lines]) -> None:
            for text, n_escaped in pieces:
                file.write(text)
                self.n_escaped += n_escaped

        for field in self.carried or ():
            if pa.types.is_nested(_stored_type(field.type)) or field.type == pa.uuid():
                raise _not_for_csv(field.name, field.type)
        names, n_escaped = self._escape(text_column(self._empty().column_names), "header")
        header = pa.Table.from_arrays([text_column([])] * len(names), names.to_pylist())
        write([(self._text(header, header=True), n_escaped)])
        yield write

    def _text(self, table: pa.Table, header: bool) -> bytes:
        delimiter = "\t" if self.kind.startswith("tsv") else ","
        sink = pa.BufferOutputStream(POOL)
        options = pyarrow.csv.WriteOptions(include_header=header, delimiter=delimiter)
        pyarrow.csv.write_csv(table, sink, options, POOL)
        # A gzip file may be a series of members, so the workers compress too.
        text = sink.getvalue()
        return gzip.compress(text, compresslevel=1, mtime=0) if self.kind.endswith(".gz") else text

    def _escape(self, column: pa.Array, name: str) -> tuple[pa.Array, int]:
        """`column` as it is to be written, and how many of its texts were escaped."""
        import pyarrow.compute as pc

        if not any(word in str(_stored_type(column.type)) for word in ("string", "binary")):
            return column, 0
        try:
            text = pc.cast(column, pa.string(), memory_pool=POOL)
        except pa.ArrowInvalid:
            raise _not_for_csv(name, "bytes that are not text") from None
        if not self.escape_formulas:
            return text, 0
        formula = pc.and_not(
            pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _SIGNED_NUMBER)
        )
        if count := pc.sum(formula).as_py():
            marked = pc.utf8_replace_slice(text, 0, 0, "'", memory_pool=POOL)
            return pc.if_else(formula, marked, text, memory_pool=POOL), count
        return text, 0

    def disk_bytes(self, n_rows: int) -> float:
        if self.kind.endswith(".gz"):
            return super().disk_bytes(n_rows)
        return n_rows * self.width * _CHARACTERS[self.dtype.itemsize]

    def added_to(self, work: Work, n_rows: int | None) -> Work:
        work = super().added_to(work, n_rows)
        characters = self.width * _CHARACTERS[self.dtype.itemsize]
        return work._replace(
            row_seconds=work.row_seconds + characters * _SECONDS_PER_CHARACTER,
            # Arrow turns each column into strings, joins them, and grows its output by doubling.
            row_bytes=work.row_bytes + 6 * characters,
            held_bytes=work.held_bytes + 4 * self.width * _BYTES_PER_ARRAY,
        )


def _stored_type(kind: pa.DataType) -> pa.DataType:
    """The type of the values behind an extension type or a dictionary."""
    return kind.value_type if pa.types.is_dictionary(kind) else getattr(kind, "storage_type", kind)


def _not_for_csv(column: str, contents: object) -> InputError:
    return InputError(
        f"The carried column {column!r} holds {contents}, which CSV can't. "
        "Write Parquet, or leave it out with ",
        Option("exclude"),
        ".",
    )


@cache
def _short_halves() -> np.ndarray:
    """For each float16, the float32 of its shortest decimal. Arrow would print 13 digits."""
    return np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(str).astype(np.float32)
