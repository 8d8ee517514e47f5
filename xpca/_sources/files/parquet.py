"""Parquet files: what their footer and first rows tell."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from xpca._sources.files.base import FileError, FormatReader, listed
from xpca._sources.files.cells import Evidence
from xpca._sources.files.columns import Roles, Table
from xpca._sources.files.header import ROW_NUMBERS
from xpca._sources.files.parquet_columns import ColumnsReader
from xpca._sources.files.parquet_lists import ListReader
from xpca._sources.files.parquet_rows import first_rows, is_number, is_text, item_type, open_parquet
from xpca._sources.files.request import Files

_SAMPLE_CELLS = 20_000
_SAMPLE_ROWS = 12, 1000


def open_table(path: str, files: Files) -> Table:
    return _ParquetTable(path)


class _ParquetTable(Table):
    def __init__(self, path: str) -> None:
        self.path = path
        with open_parquet(path) as file:
            schema, n_rows = file.schema_arrow, file.metadata.num_rows
        self.names = tuple(schema.names)
        self._types = dict(zip(self.names, schema.types, strict=True))
        if len(self._types) < len(self.names):
            repeated = [name for name in self._types if len(schema.get_all_field_indices(name)) > 1]
            raise FileError(f"It repeats the column {listed(repeated)}. Make the names unique.")
        fewest, most = _SAMPLE_ROWS
        self.sampled_rows = min(n_rows, most, max(fewest, _SAMPLE_CELLS // max(1, len(schema))))
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        self.labels = frozenset(
            name for name in self.names if not name or name in index or ROW_NUMBERS.fullmatch(name)
        )
        self.lists = frozenset(name for name, kind in self._types.items() if item_type(kind))

    def stores_as_text(self, name: str) -> bool:
        return not is_number(self._types[name])

    def evidence(self) -> list[Evidence]:
        with open_parquet(self.path) as file:
            return [self._evidence(file, name, kind) for name, kind in self._types.items()]

    def _evidence(self, file: Any, name: str, kind: Any) -> Evidence:
        is_whole = pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and not kind.scale)
        if self.sampled_rows and (is_whole or is_text(kind)):
            cells = first_rows(file, name, self.sampled_rows).to_pylist()
            return Evidence.of(["" if cell is None else str(cell).strip() for cell in cells])
        return Evidence(numbers=1) if is_number(kind) else Evidence(words=1)

    def reader(self, roles: Roles, own: dict[str, str]) -> FormatReader:
        kind = ListReader if own[roles.analysed[0]] in self.lists else ColumnsReader
        with open_parquet(self.path) as file:
            return kind(self.path, file, roles, own)
