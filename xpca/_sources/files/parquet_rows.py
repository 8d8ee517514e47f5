"""The rows of a Parquet file: what its two layouts have in common."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet, types

from xpca._backend import CPU
from xpca._sources.base import Block, Loader
from xpca._sources.files.base import DECODE_SECONDS, FileError, FormatReader, dense_layout, loaded
from xpca._sources.files.batches import Locate, numbers_in, weights_in
from xpca._sources.files.columns import Roles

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
FEWER_ROWS = "It holds fewer rows than its footer claims. Write the file again."


@contextmanager
def open_parquet(path: str, metadata: Any = None) -> Iterator[Any]:
    # Given as text, a path could be taken for a URL.
    with pa.OSFile(path) as stored:
        yield parquet.ParquetFile(
            stored,
            metadata=metadata,
            buffer_size=_READ_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
        )


def first_rows(file: Any, name: str, count: int) -> Any:
    return next(file.iter_batches(count, columns=[name], use_threads=False))[name]


def is_number(kind: Any) -> bool:
    tests = types.is_floating, types.is_integer, types.is_boolean, types.is_decimal
    return any(test(kind) for test in tests)


def is_text(kind: Any) -> bool:
    return types.is_string(kind) or types.is_large_string(kind)


def item_type(kind: Any) -> Any:
    """The type of the numbers in a list column, or None for any other column."""
    kind = getattr(kind, "storage_type", kind)
    is_list = types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)
    return kind.value_type if is_list and is_number(kind.value_type) else None


def float_type(kinds: Iterable[Any]) -> Any:
    return np.float32 if set(kinds) <= {pa.float16(), pa.float32()} else np.float64


class ParquetReader(FormatReader):
    """Row groups that fit in a block are decoded by the workers, and larger ones in order."""

    _uses_threads = False
    """Whether Arrow's own threads decode what is read in order."""

    def __init__(
        self, path: str, file: Any, roles: Roles, own: dict[str, str], width: int, dtype: Any
    ) -> None:
        self.path, metadata, schema = path, file.metadata, file.schema_arrow
        self._analysed = [own[name] for name in roles.analysed]
        self._carried = [own[name] for name in roles.carried]
        self._weights = None if roles.weights is None else own[roles.weights]
        weights = [require_numbers(schema.field(self._weights)).name] if self._weights else []
        self._others = list(dict.fromkeys(self._carried + weights))
        if roles.carried:
            kinds = [schema.field(name).type for name in self._carried]
            self.carried_schema = pa.schema(zip(roles.carried, kinds, strict=True))
        groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        self._sizes = [group.num_rows for group in groups]
        if sum(self._sizes) != metadata.num_rows:
            raise FileError("Its footer contradicts itself about the rows. Write the file again.")
        self.layout = dense_layout((metadata.num_rows, width), dtype, DECODE_SECONDS)
        self._batch_rows = max(1, int(BATCH_BYTES / self.layout.row_bytes))
        self._footer_bytes = _FOOTER_GROWTH * metadata.serialized_size
        self._feature_pages = self._other_pages = other_bytes = 0.0
        if metadata.num_rows:
            group = max(groups, key=lambda group: group.total_byte_size)
            paged = (metadata.created_by or "").startswith(_PAGING_WRITERS)
            self._feature_pages = _page_bytes(_chunks(group, self._analysed), paged)
            others = _chunks(group, self._others)
            self._other_pages = _page_bytes(others, paged)
            other_bytes = sum(chunk.total_uncompressed_size for chunk in others)
            other_bytes /= max(1, group.num_rows)
        self.loaded_row_bytes = self.layout.row_bytes + 2 * other_bytes + 64 * len(self._others)

    @abstractmethod
    def _store(self, values: np.ndarray, table: pa.Table, locate: Locate) -> None:
        """Write the features in `table` to `values`."""

    @abstractmethod
    def _empty(self, rows: int) -> np.ndarray: ...

    @property
    def _decoder_bytes(self) -> float:
        batches = BATCH_COPIES * min(self._batch_rows, max(self._sizes, default=0))
        return self._feature_pages + self._other_pages + batches * self.layout.row_bytes

    def use_spare(self, spare_bytes: float) -> None:
        self._share(spare_bytes, self._decoder_bytes, self._decoder_bytes)

    def _share(self, spare_bytes: float, in_a_worker: float, in_order: float) -> None:
        """Decide where to decode, given what that takes in each place."""
        in_workers = (CPU.threads + 1) * in_a_worker
        self._in_workers = in_workers <= spare_bytes
        self.buffer_bytes = self._footer_bytes + max(in_order, in_workers * self._in_workers)
        largest = max(self._sizes, default=0)
        is_modest = largest * self.layout.row_bytes <= _LARGEST_NATURAL_BYTES
        self.natural_rows = largest if self._in_workers and is_modest else 0

    def loaders(self, rows: int) -> Iterator[Loader]:
        with open_parquet(self.path) as file:
            for groups, start, count in _runs_of_groups(self._sizes, rows):
                if count <= rows and self._in_workers:
                    yield partial(self._reopened, file.metadata, groups, start, count)
                else:
                    yield from map(loaded, self._streamed(file, groups, start, count, rows))

    def _reopened(self, metadata: Any, groups: list[int], start: int, count: int) -> Block:
        with open_parquet(self.path, metadata) as file:
            return self._whole_groups(file, groups, start, count)

    def _whole_groups(self, file: Any, groups: list[int], start: int, count: int) -> Block:
        return self._block(self._batches(file, groups, self._batch_rows), start, count)

    def _streamed(
        self, file: Any, groups: list[int], start: int, count: int, rows: int
    ) -> Iterator[Block]:
        per_block = math.ceil(rows / self._batch_rows)
        batches = self._batches(file, groups, rows // per_block)
        stop = start + count
        while start < stop:
            block = self._block(islice(batches, per_block), start, min(rows, stop - start))
            yield block
            start += len(block.values)

    def _batches(self, file: Any, groups: list[int], rows: int) -> Iterator[pa.RecordBatch]:
        columns = list(dict.fromkeys(self._analysed + self._others))
        return file.iter_batches(rows, groups, columns, use_threads=self._uses_threads)

    def _block(self, batches: Iterable[pa.RecordBatch], start: int, most: int) -> Block:
        values, others, filled = self._empty(most), [], 0
        for batch in batches:
            table = pa.Table.from_batches([batch])
            self._store(values[filled : filled + len(batch)], table, locator(start + filled))
            others.append(batch.select(self._others))
            filled += len(batch)
        if not filled:
            raise FileError(FEWER_ROWS)
        return self._completed(Block(values[:filled], start), pa.Table.from_batches(others))

    def _completed(self, block: Block, others: pa.Table) -> Block:
        if self._weights is not None:
            locate = locator(block.start)
            column = as_floats(others[self._weights], self._weights, np.float64, locate)
            block = block._replace(weights=weights_in(column, self._weights, locate))
        if self._carried:
            columns = others.select(self._carried).columns
            carried = pa.Table.from_arrays(columns, schema=self.carried_schema)
            block = block._replace(carried=carried)
        return block


def locator(start: int) -> Locate:
    return lambda row: f"Row {start + row}"


def require_numbers(field: Any) -> Any:
    kind = field.type.value_type if types.is_dictionary(field.type) else field.type
    if not (is_number(kind) or is_text(kind) or types.is_null(kind)):
        raise FileError(f"Column {field.name!r} holds {field.type}, not numbers. Leave it out.")
    return field


def as_floats(column: Any, name: str, dtype: Any, locate: Locate) -> Any:
    if types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if is_text(column.type):
        column = numbers_in(column, name, locate, "Correct it, or carry the column with --keep.")
    kind = pa.from_numpy_dtype(dtype)
    return column if column.type == kind else column.cast(kind, safe=False)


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


def _chunks(group: Any, names: Sequence[str]) -> list[Any]:
    """The stored columns of a row group that belong to `names`."""
    wanted = set(names)
    chunks = map(group.column, range(group.num_columns))
    return [
        chunk
        for chunk in chunks
        if {chunk.path_in_schema, chunk.path_in_schema.partition(".")[0]} & wanted
    ]


def _page_bytes(chunks: Sequence[Any], paged: bool) -> float:
    """The memory for decoding `chunks`: a page as stored and decompressed, and a dictionary."""
    sizes = [(chunk.total_uncompressed_size, chunk.has_dictionary_page) for chunk in chunks]
    pages = ((min(size, _PAGE_BYTES) if paged else size) * (2 + listed) for size, listed in sizes)
    return sum(pages) + _BYTES_PER_COLUMN * len(chunks)
