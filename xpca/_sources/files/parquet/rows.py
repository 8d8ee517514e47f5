"""The rows of a Parquet file, decoded in batches."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cached_property, partial
from itertools import islice

import pyarrow as pa
from pyarrow.parquet import FileMetaData, ParquetFile, RowGroupMetaData

from xpca._backend import CPU
from xpca._sources.base import Block, Loader
from xpca._sources.files.base import (
    DECODE_SECONDS,
    DEFAULT_SPARE,
    FormatReader,
    dense_layout,
    loaded,
)
from xpca._sources.files.errors import FileError
from xpca._sources.files.input_file import InputFile
from xpca._sources.files.tables.typed import Columns

_READ_BYTES = 16 << 10
# Values are decoded in batches that stay in the cache.
BATCH_BYTES = 1 << 20
BATCH_COPIES = 6
# These writers cut columns into pages of about this size. Others may write one page.
_PAGE_BYTES = 1_100_000
_PAGING_WRITERS = ("parquet-cpp", "parquet-mr", "parquet-rs", "Polars")
_BYTES_PER_COLUMN = 2 * _READ_BYTES
_FOOTER_GROWTH = 12
_LARGEST_NATURAL_BYTES = 256 << 20
_SMALL_BATCH_ROWS = 4, 512
FEWER_ROWS = "It holds fewer rows than its footer claims. Write the file again."


@contextmanager
def open_parquet(file: InputFile, metadata: FileMetaData | None = None) -> Iterator[ParquetFile]:
    with file.open_for_arrow() as stream:
        yield ParquetFile(
            stream,
            metadata=metadata,
            buffer_size=_READ_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
        )


def small_batches(parquet: ParquetFile, names: list[str]) -> Iterator[pa.RecordBatch]:
    """Batches of columns whose decoded size is unknown, each sized by the one before."""
    fewest, most = _SMALL_BATCH_ROWS
    for batch in parquet.iter_batches(fewest, columns=names, use_threads=False):
        yield batch
        fitting = len(batch) * BATCH_BYTES // max(1, batch.nbytes)
        parquet.reader.set_batch_size(max(1, min(most, fitting, 4 * len(batch))))


class ParquetReader(FormatReader):
    """Row groups that fit in a block are decoded by the workers, and larger ones in order."""

    _uses_threads = False
    """Whether Arrow's own threads decode what is read in order."""

    def __init__(self, file: InputFile, metadata: FileMetaData, columns: Columns) -> None:
        self.file, self.columns, self.carried_schema = file, columns, columns.carried_schema
        groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        self._sizes = [group.num_rows for group in groups]
        if sum(self._sizes) != metadata.num_rows:
            raise FileError("Its footer contradicts itself about the rows. Write the file again.")
        self.layout = dense_layout(
            (metadata.num_rows, columns.width), columns.dtype, DECODE_SECONDS
        )
        # Beside the values: a column as it is decoded, converted and copied, and the weights.
        self.loaded_row_bytes = self.layout.row_bytes + 64
        self._footer_bytes = _FOOTER_GROWTH * metadata.serialized_size
        paged = (metadata.created_by or "").startswith(_PAGING_WRITERS)
        largest = max(groups, key=lambda group: group.total_byte_size, default=None)
        self._feature_pages = _page_bytes(largest, columns.analysed + columns.weights, paged)
        self._carried_pages = _page_bytes(largest, columns.carried, paged)
        self.use_spare(DEFAULT_SPARE)

    @cached_property
    def carried_row_bytes(self) -> float:
        """The footer gives only encoded sizes, and a dictionary stores a repeated text once."""
        names, schema = self.columns.carried, self.columns.carried_schema
        uneven = [name for name, field in zip(names, schema or (), strict=True) if _varies(field)]
        size = 32.0 * len(names)
        if uneven:
            with open_parquet(self.file) as parquet:
                batches = small_batches(parquet, uneven)
                size += max((_decoded_bytes(batch) / len(batch) for batch in batches), default=0)
        return size

    def values_only(self) -> ParquetReader:
        reader = copy(self)
        vars(reader).pop("carried_row_bytes", None)
        reader.columns, reader.carried_schema = self.columns.values_only(), None
        reader._carried_pages = 0
        reader.use_spare(self._spare_bytes)
        return reader

    def use_spare(self, spare_bytes: float) -> None:
        self._batch_rows = max(1, int(BATCH_BYTES / self.layout.row_bytes))
        self._share(spare_bytes, self._decoder_bytes, self._decoder_bytes)

    @property
    def _decoder_bytes(self) -> float:
        batches = BATCH_COPIES * min(self._batch_rows, max(self._sizes, default=0))
        return self._feature_pages + self._carried_pages + batches * self.layout.row_bytes

    def _share(self, spare_bytes: float, in_a_worker: float, in_order: float) -> None:
        """Decide where to decode, given what that takes in each place."""
        self._spare_bytes, in_workers = spare_bytes, (CPU.threads + 1) * in_a_worker
        # A URL is read through one stream, which can then read ahead.
        self._in_workers = in_workers <= spare_bytes and not self.file.is_remote
        self.buffer_bytes = self._footer_bytes + max(in_order, in_workers * self._in_workers)
        largest = max(self._sizes, default=0)
        is_modest = largest * self.layout.row_bytes <= _LARGEST_NATURAL_BYTES
        self.natural_rows = largest if self._in_workers and is_modest else 0

    def loaders(self, rows: int) -> Iterator[Loader]:
        with open_parquet(self.file) as parquet:
            for groups, start, count in _runs_of_groups(self._sizes, rows):
                if count <= rows and self._in_workers:
                    yield partial(self._reopened, parquet.metadata, groups, start, count)
                else:
                    yield from map(loaded, self._streamed(parquet, groups, start, count, rows))

    def _reopened(self, metadata: FileMetaData, groups: list[int], start: int, count: int) -> Block:
        with open_parquet(self.file, metadata) as parquet:
            return self._whole_groups(parquet, groups, start, count)

    def _whole_groups(
        self, parquet: ParquetFile, groups: list[int], start: int, count: int
    ) -> Block:
        return self._block(self._batches(parquet, groups, self._batch_rows), start, count)

    def _streamed(
        self, parquet: ParquetFile, groups: list[int], start: int, count: int, rows: int
    ) -> Iterator[Block]:
        per_block = math.ceil(rows / self._batch_rows)
        batches, stop = self._batches(parquet, groups, rows // per_block), start + count
        while start < stop:
            block = self._block(islice(batches, per_block), start, min(rows, stop - start))
            yield block
            start += len(block.values)

    def _batches(
        self, parquet: ParquetFile, groups: list[int], rows: int
    ) -> Iterator[pa.RecordBatch]:
        return parquet.iter_batches(rows, groups, self.columns.all, use_threads=self._uses_threads)

    def _block(self, batches: Iterable[pa.RecordBatch], start: int, most_rows: int) -> Block:
        if block := self.columns.block(batches, start, most_rows):
            return block
        raise FileError(FEWER_ROWS)


def _varies(field: pa.Field) -> bool:
    return not (pa.types.is_primitive(field.type) or pa.types.is_decimal(field.type))


def _decoded_bytes(batch: pa.RecordBatch) -> int:
    """With categories spelled out, as they are when they are written as text."""
    return sum(
        (column.dictionary_decode() if pa.types.is_dictionary(column.type) else column).nbytes
        for column in batch.columns
    )


def _runs_of_groups(sizes: Sequence[int], rows: int) -> Iterator[tuple[list[int], int, int]]:
    """Row groups that total at most `rows`, or one larger one; their first row; their rows."""
    groups: list[int] = []
    start = count = 0
    for index, size in enumerate(sizes):
        if count and count + size > rows:
            yield groups, start, count
            groups, start, count = [], start + count, 0
        groups += [index] if size else []
        count += size
    if count:
        yield groups, start, count


def _page_bytes(group: RowGroupMetaData | None, names: Sequence[str], paged: bool) -> float:
    """The memory to decode these columns: a page as stored and decompressed, and a dictionary."""
    wanted, total = set(names), 0
    for chunk in map(group.column, range(group.num_columns)) if group and names else ():
        if {chunk.path_in_schema, chunk.path_in_schema.partition(".")[0]} & wanted:
            page = size = chunk.total_uncompressed_size
            if paged:  # They check a page's size only after 1,024 values, which may be long texts.
                page = min(size, _PAGE_BYTES + size * 1024 // max(1, chunk.num_values))
            total += page * (2 + chunk.has_dictionary_page) + _BYTES_PER_COLUMN
    return total
