"""Tables whose columns have Arrow types, as those of Parquet and Arrow files do."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import closing
from copy import copy

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike
from pyarrow import types

from xpca._errors import Message, Option
from xpca._sources.base import Block
from xpca._sources.files.arrow import as_vector, fill
from xpca._sources.files.errors import FileError, listed
from xpca._sources.files.names import repeated
from xpca._sources.files.tables.cells import Evidence, Locate, numbers_in, weights_in
from xpca._sources.files.tables.roles import ID_NAME, ROW_NUMBERS, Roles, Table

_SAMPLE_CELLS = 20_000
_SAMPLE_ROWS = 12, 1000
_SAMPLE_BYTES = 1 << 20


class TypedTable(Table):
    def __init__(self, schema: pa.Schema, n_rows: int) -> None:
        self.schema, self.names = schema, tuple(schema.names)
        if twice := repeated(self.names):
            raise FileError(f"It repeats the column {listed(twice)}. Make the names unique.")
        fewest, most = _SAMPLE_ROWS
        self.sampled_rows = min(n_rows, most, max(fewest, _SAMPLE_CELLS // max(1, len(schema))))
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        self.labels = frozenset(
            name for name in self.names if not name or name in index or ROW_NUMBERS.fullmatch(name)
        )
        self.lists = frozenset(field.name for field in schema if _item_type(field.type))

    @abstractmethod
    def first_batches(self, names: list[str]) -> Iterator[Iterator[pa.Array]]:
        """For each of these columns, its first rows in short runs."""

    def stores_as_text(self, name: str) -> bool:
        return not _is_number(self.schema.field(name).type)

    def evidence(self) -> list[Evidence]:
        found = {
            field.name: Evidence(numbers=1) if _is_number(field.type) else Evidence(words=1)
            for field in self.schema
        }
        names = [field.name for field in self.schema if self.sampled_rows and self._in_doubt(field)]
        for name, batches in zip(names, self.first_batches(names), strict=True):
            cells, size = [], 0
            for batch in batches:
                cells += ["" if cell is None else str(cell).strip() for cell in batch.to_pylist()]
                if len(cells) >= self.sampled_rows or (size := size + batch.nbytes) > _SAMPLE_BYTES:
                    break
            found[name] = Evidence.of(cells[: self.sampled_rows])
        return list(found.values())

    def _in_doubt(self, field: pa.Field) -> bool:
        """Whether only its values tell its role. Looking at every float column would be slow."""
        kind = field.type
        if types.is_floating(kind) or (types.is_decimal(kind) and kind.scale):
            return field.name == self.names[0] or bool(ID_NAME.fullmatch(field.name))
        return types.is_integer(kind) or types.is_decimal(kind) or _is_text(kind)

    def columns(self, roles: Roles, own: dict[str, str]) -> Columns:
        name, width = own[roles.analysed[0]], None
        if name in self.lists:
            width = getattr(_storage(self.schema.field(name).type), "list_size", None)
            if width is None and self.sampled_rows:
                with closing(self.first_batches([name])) as columns:  # type: ignore[type-var]
                    width = len(next(next(columns))[0].as_py() or ())
                if not width:
                    raise FileError(f"Row 0, column {name!r}: the list is missing or empty.")
        return Columns(self.schema, roles, own, width or (1 if name in self.lists else None))


class Columns:
    """Turns record batches into blocks. The features are one list column, or a column each."""

    def __init__(
        self, schema: pa.Schema, roles: Roles, own: dict[str, str], list_width: int | None
    ) -> None:
        self.analysed = [own[name] for name in roles.analysed]
        self.carried = [own[name] for name in roles.carried]
        self.weights = [] if roles.weights is None else [own[roles.weights]]
        self.is_list, self.width = list_width is not None, list_width or len(self.analysed)
        for name in self.weights + ([] if self.is_list else self.analysed):
            _require_numbers(schema.field(name))
        kinds = {schema.field(name).type for name in self.analysed}
        kinds = {_item_type(kind) or kind for kind in kinds}
        self.dtype = np.float32 if kinds <= {pa.float16(), pa.float32()} else np.float64
        self._converts = kinds != {pa.from_numpy_dtype(self.dtype)}
        # Few of Arrow's functions take the views that Polars writes.
        carried = [_without_views(schema.field(name).type) for name in self.carried]
        self.carried_schema = pa.schema(zip(roles.carried, carried, strict=True)) or None

    @property
    def others(self) -> list[str]:
        return list(dict.fromkeys(self.carried + self.weights))

    @property
    def all(self) -> list[str]:
        return list(dict.fromkeys(self.analysed + self.others))

    def values_only(self) -> Columns:
        columns = copy(self)
        columns.carried, columns.carried_schema = [], None
        return columns

    def empty(self, rows: int) -> np.ndarray:
        return np.empty((rows, self.width), self.dtype, order="C" if self.is_list else "F")

    def block(self, batches: Iterable[pa.RecordBatch], start: int, most_rows: int) -> Block | None:
        """The rows of `batches`, each of which is dropped as soon as it is copied."""
        values, others, filled = self.empty(most_rows), [], 0
        for batch in batches:
            place, locate = values[filled : filled + len(batch)], locator(start + filled)
            if self.is_list:
                place[:] = self.list_values(batch[self.analysed[0]], locate)
            else:
                fill(place, self.floats(pa.Table.from_batches([batch]), self.analysed, locate))
            others.append(batch.select(self.others))
            filled += len(batch)
        if not filled:
            return None
        return self.completed(Block(values[:filled], start), pa.Table.from_batches(others))

    def floats(self, table: pa.Table, names: list[str], locate: Locate) -> pa.Table:
        if not self._converts:
            return table.select(names)
        columns = [as_floats(table[name], name, self.dtype, locate) for name in names]
        return pa.Table.from_arrays(columns, names)

    def list_values(self, lists: pa.Array, locate: Locate) -> np.ndarray:
        lists, (name,), width = getattr(lists, "storage", lists), self.analysed, self.width
        if hasattr(lists, "offsets"):
            offsets = as_vector(lists.offsets)
            lengths, first = np.diff(offsets), offsets[0]
        else:
            lengths, first = np.full(len(lists), lists.type.list_size), lists.offset * width
        if lists.null_count:
            lengths = np.where(lists.is_null(), 0, lengths)
        if np.any(lengths != width):
            row = int(np.argmax(lengths != width))
            raise FileError(
                f"{locate(row)}, column {name!r}: the list has {lengths[row]} values, but "
                f"the first row's has {width}. Correct or remove that row."
            )
        items = as_floats(lists.values.slice(first, len(lists) * width), name, self.dtype, locate)
        return as_vector(items).reshape(len(lists), width)

    def completed(self, block: Block, others: pa.Table) -> Block:
        """`block` with its weights and carried columns."""
        for name in self.weights:
            locate = locator(block.start)
            column = as_floats(others[name], name, np.float64, locate)
            block = block._replace(weights=weights_in(column, name, locate))
        if self.carried:
            columns = others.select(self.carried).columns
            carried = pa.Table.from_arrays(columns, schema=self.carried_schema)
            block = block._replace(carried=carried)
        return block


def locator(start: int) -> Locate:
    return lambda row: f"Row {start + row}"


def as_floats(column: pa.Array, name: str, dtype: DTypeLike, locate: Locate) -> pa.Array:
    if types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if _is_text(column.type):
        remedy = Message("Correct it, or carry the column with ", Option("keep"), ".")
        column = numbers_in(column.cast(pa.string()), name, locate, remedy)
    kind = pa.from_numpy_dtype(dtype)
    return column if column.type == kind else column.cast(kind, safe=False)


def _require_numbers(field: pa.Field) -> None:
    kind = field.type.value_type if types.is_dictionary(field.type) else field.type
    if not (_is_number(kind) or _is_text(kind) or types.is_null(kind)):
        raise FileError(f"Column {field.name!r} holds {field.type}, not numbers. Leave it out.")


def _is_number(kind: pa.DataType) -> bool:
    tests = types.is_floating, types.is_integer, types.is_boolean, types.is_decimal
    return any(test(kind) for test in tests)


def _is_text(kind: pa.DataType) -> bool:
    return types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind)


def _without_views(kind: pa.DataType) -> pa.DataType:
    if types.is_string_view(kind):
        return pa.large_string()
    return pa.large_binary() if types.is_binary_view(kind) else kind


def _storage(kind: pa.DataType) -> pa.DataType:
    return getattr(kind, "storage_type", kind)


def _item_type(kind: pa.DataType) -> pa.DataType | None:
    """The type of the numbers in a list column, or None for any other column."""
    kind = _storage(kind)
    is_list = types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)
    return kind.value_type if is_list and _is_number(kind.value_type) else None
