"""The rows of an Arrow file, which Arrow reads a record batch at a time."""

from __future__ import annotations

import mmap
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from copy import copy

import pyarrow as pa

from xpca._sources.base import Loader
from xpca._sources.files.base import (
    COPY_SECONDS,
    DECODE_SECONDS,
    FormatReader,
    dense_layout,
    loaded,
)
from xpca._sources.files.errors import FileError
from xpca._sources.files.input_file import InputFile
from xpca._sources.files.ipc.sizes import FILE_MAGIC, batch_sizes
from xpca._sources.files.request import Request
from xpca._sources.files.tables.roles import Roles, Table
from xpca._sources.files.tables.typed import Columns, TypedTable

# The batch that blocks still use and the next one, which may also be there as it is stored.
_BATCHES_ALIVE = 2
_SHARE_FOR_BATCHES = 1 / 3
# The kernel maps the neighbours of a page too, up to a huge page on each side.
_MAPPED_BYTES = 16 << 20
_SAMPLE_ROWS = 64
# Each of Arrow's threads would keep the memory that it frees.
_OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)


def open_file(file: InputFile, request: Request) -> Table:
    return _ArrowTable(file, request)


class _ArrowTable(TypedTable):
    def __init__(self, file: InputFile, request: Request) -> None:
        self.file = file
        with file.open() as stream:
            self._is_stream = stream.read(len(FILE_MAGIC)) != FILE_MAGIC
            sizes = [size for size in batch_sizes(stream, file.size) if size.rows]
        self.n_rows = sum(size.rows for size in sizes)
        self.row_bytes = max((size.decoded_bytes / size.rows for size in sizes), default=0)
        self.is_compressed = any(size.is_compressed for size in sizes)
        largest = max((size.decoded_bytes for size in sizes), default=0)
        self.buffer_bytes = largest * (min(len(sizes), _BATCHES_ALIVE) + self.is_compressed)
        # Arrow can take part of a batch only from a memory map. That is the last resort, because a
        # file that is truncated under a map kills the process.
        can_map = not (self.is_compressed or file.is_remote) and hasattr(mmap, "MADV_DONTNEED")
        fits = request.budget.allows(self.buffer_bytes / _SHARE_FOR_BATCHES)
        self._maps = can_map and not fits and self.buffer_bytes > _MAPPED_BYTES
        self.buffer_bytes = _MAPPED_BYTES if self._maps else self.buffer_bytes
        job = f"{file.path} is read a record batch at a time, which"
        request.budget.require(self.buffer_bytes, job, "write it in smaller batches")
        with self._opened() as (reader, _):
            super().__init__(reader.schema, self.n_rows)

    @contextmanager
    def _opened(self) -> Iterator[tuple[pa.RecordBatchReader, mmap.mmap | None]]:
        open_reader = pa.ipc.open_stream if self._is_stream else pa.ipc.open_file
        with self.file.open() if self._maps else self.file.open_for_arrow() as stream:
            pages = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) if self._maps else None
            yield open_reader(pa.py_buffer(pages) if pages else stream, options=_OPTIONS), pages

    def slices(self, rows: int) -> Generator[pa.RecordBatch, None, None]:
        """The batches, cut after every `rows` rows of the file."""
        with self._opened() as (reader, pages):
            if not self._is_stream:
                reader = map(reader.get_batch, range(reader.num_record_batches))
            done = 0
            for batch in reader:
                batch.validate()  # Arrow trusts the lengths that a file gives.
                while count := min(len(batch), rows - done % rows):
                    yield batch[:count]
                    batch, done = batch[count:], done + count
                    if pages:
                        pages.madvise(mmap.MADV_DONTNEED)

    def first_batches(self, names: list[str]) -> Iterator[Iterator[pa.Array]]:
        with closing(self.slices(_SAMPLE_ROWS)) as slices:
            first = list(_up_to(min(self.sampled_rows, _SAMPLE_ROWS), slices)) if names else []
        for name in names:
            yield (_checked(batch, [name])[name] for batch in first)

    def reader(self, roles: Roles, own: dict[str, str]) -> FormatReader:
        return _ArrowReader(self, self.columns(roles, own))


class _ArrowReader(FormatReader):
    def __init__(self, table: _ArrowTable, columns: Columns) -> None:
        self._table, self._columns, self.carried_schema = table, columns, columns.carried_schema
        seconds = DECODE_SECONDS if table.is_compressed else 2 * COPY_SECONDS
        self.layout = dense_layout((table.n_rows, columns.width), columns.dtype, seconds)
        self.loaded_row_bytes = self.layout.row_bytes + len(columns.weights) * table.row_bytes
        self.buffer_bytes = table.buffer_bytes

    @property
    def carried_row_bytes(self) -> float:
        # A carried column keeps all of its batch alive.
        return self._table.row_bytes if self._columns.carried else 0

    def values_only(self) -> _ArrowReader:
        reader = copy(self)
        reader._columns, reader.carried_schema = self._columns.values_only(), None
        return reader

    def loaders(self, rows: int) -> Iterator[Loader]:
        columns, n_rows = self._columns, self._table.n_rows
        with closing(self._table.slices(rows)) as slices:
            for start in range(0, n_rows, rows):
                count = min(rows, n_rows - start)
                batches = (_checked(batch, columns.all) for batch in _up_to(count, slices))
                block = columns.block(batches, start, count)
                if block is None or len(block.values) < count:
                    raise FileError("It holds fewer rows than its headers claim. Write it again.")
                yield loaded(block)


def _up_to(rows: int, slices: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    while rows > 0 and (batch := next(slices, None)) is not None:
        rows -= len(batch)
        yield batch


def _checked(batch: pa.RecordBatch, names: list[str]) -> pa.RecordBatch:
    """These columns, whose offsets could otherwise lead outside their buffers."""
    batch = batch.select(names)
    batch.validate(full=True)
    return batch
