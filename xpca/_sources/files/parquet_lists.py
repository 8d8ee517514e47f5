"""Parquet rows from one column of lists, as embeddings are stored."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from xpca._sources.files.arrow import as_vector
from xpca._sources.files.base import DEFAULT_SPARE, FileError
from xpca._sources.files.batches import Locate
from xpca._sources.files.columns import Roles
from xpca._sources.files.pages import empty_block
from xpca._sources.files.parquet_rows import (
    ParquetReader,
    as_floats,
    first_rows,
    float_type,
    item_type,
)


class ListReader(ParquetReader):
    def __init__(self, path: str, file: Any, roles: Roles, own: dict[str, str]) -> None:
        self._name = name = own[roles.analysed[0]]
        kind = file.schema_arrow.field(name).type
        width = getattr(getattr(kind, "storage_type", kind), "list_size", None)
        if width is None and file.metadata.num_rows:
            width = len(first_rows(file, name, 1)[0].as_py() or ())
            if not width:
                raise FileError(f"Row 0, column {name!r}: the list is missing or empty.")
        super().__init__(path, file, roles, own, width or 1, float_type([item_type(kind)]))
        self.use_spare(DEFAULT_SPARE)

    def _empty(self, rows: int) -> np.ndarray:
        return empty_block((rows, self.layout.n_columns), self.layout.dtype)

    def _store(self, values: np.ndarray, table: pa.Table, locate: Locate) -> None:
        (lists,), width = table[self._name].chunks, self.layout.n_columns
        lists = getattr(lists, "storage", lists)
        lengths = np.full(len(lists), width)
        if hasattr(lists, "offsets"):
            lengths = np.diff(as_vector(lists.offsets))
        if lists.null_count:
            lengths = np.where(lists.is_null(), 0, lengths)
        if np.any(lengths != width):
            row = int(np.argmax(lengths != width))
            raise FileError(
                f"{locate(row)}, column {self._name!r}: the list has {lengths[row]} values, but "
                f"the first row's has {width}. Correct or remove that row."
            )
        items = as_floats(lists.flatten(), self._name, self.layout.dtype, locate)
        values[:] = as_vector(items).reshape(-1, width)
