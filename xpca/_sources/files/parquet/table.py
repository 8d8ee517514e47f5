"""Parquet files: what their footer and first rows tell."""

from collections.abc import Iterator

import pyarrow as pa

from xpca._sources.files.base import FormatReader
from xpca._sources.files.input_file import InputFile
from xpca._sources.files.parquet.columns import ColumnsReader
from xpca._sources.files.parquet.rows import ParquetReader, open_parquet, small_batches
from xpca._sources.files.request import Request
from xpca._sources.files.tables.roles import Roles, Table
from xpca._sources.files.tables.typed import TypedTable


def open_file(file: InputFile, request: Request) -> Table:
    return _ParquetTable(file)


class _ParquetTable(TypedTable):
    def __init__(self, file: InputFile) -> None:
        self._file = file
        with open_parquet(file) as parquet:
            super().__init__(parquet.schema_arrow, parquet.metadata.num_rows)

    def first_batches(self, names: list[str]) -> Iterator[Iterator[pa.Array]]:
        with open_parquet(self._file) as parquet:
            for name in names:
                yield (batch[name] for batch in small_batches(parquet, [name]))

    def reader(self, roles: Roles, own: dict[str, str]) -> FormatReader:
        columns = self.columns(roles, own)
        with open_parquet(self._file) as parquet:
            kind = ParquetReader if columns.is_list else ColumnsReader
            return kind(self._file, parquet.metadata, columns)
