"""Tables as shards of one matrix: the first decides the roles, and the rest match it by name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from xpca._sources.base import Block
from xpca._sources.files.arrow import text_column
from xpca._sources.files.base import FileError, FormatReader, listed, require_plausible
from xpca._sources.files.cells import Evidence
from xpca._sources.files.columns import Roles, Table, assign_roles
from xpca._sources.files.named import positions
from xpca._sources.files.request import Files
from xpca._sources.files.watch import Watch
from xpca._sources.files.whole import FlippedReader

_ENOUGH_ROWS = 200
_SCAN_BYTES = 2 << 20


def table_readers(
    tables: list[Table], watches: list[Watch], files: Files, names: tuple[str, ...] | None
) -> list[FormatReader]:
    if files.transpose:
        return [_flipped(table, watch, files) for table, watch in zip(tables, watches, strict=True)]
    filled = [pair for pair in zip(tables, watches, strict=True) if pair[0].sampled_rows]
    if not filled:
        raise ValueError(f"{watches[0].path}: The table has no rows (0 samples).")
    first, first_watch = filled[0]
    if not (first.has_header or set(names or ()) <= set(first.names)):
        names = None  # Without a header, columns go by position.
    evidence = {} if names else _evidence(filled)
    with first_watch.naming_errors():
        roles = assign_roles(first, evidence, files, names)
    readers = []
    for table, watch in zip(tables, watches, strict=True):
        with watch.naming_errors():
            reader = table.reader(roles, _spellings(table, roles, first_watch.path))
            require_plausible(reader.layout, watch.size)
        chosen = roles.explicit or files.exclude or files.keep or files.weights
        is_named = (first.has_header or chosen) and roles.analysed[0] not in first.lists
        reader.layout = reader.layout._replace(
            names=(names or roles.analysed) if is_named else None
        )
        reader.analysed, reader.left_out = roles.analysed, roles.left_out
        readers.append(reader)
    return readers


def _evidence(tables: Sequence[tuple[Table, Watch]]) -> dict[str, Evidence]:
    """From as many of the first shards as it takes to see enough rows."""
    total: dict[str, Evidence] = {}
    rows = 0
    for table, watch in tables:
        with watch.naming_errors():
            for name, seen in zip(table.names, table.evidence(), strict=True):
                total[name] = total[name].merged(seen) if name in total else seen
        rows += table.sampled_rows
        if rows >= _ENOUGH_ROWS:
            break
    return total


def _spellings(table: Table, roles: Roles, first_path: str) -> dict[str, str]:
    weights = () if roles.weights is None else (roles.weights,)
    needed = list(dict.fromkeys(roles.analysed + roles.carried + weights))
    found = positions(needed, table.names, f"which {first_path} has")
    own = {name: table.names[index] for name, index in zip(needed, found, strict=True)}
    known = {*own.values(), *roles.left_out, *(table.unnamed if table.has_header else ())}
    if not roles.explicit and (extra := [name for name in table.names if name not in known]):
        raise FileError(
            f"It has the column {listed(extra)}, which {first_path} lacks. Name the columns to "
            "analyse with --columns."
        )
    return own


def _flipped(table: Table, watch: Watch, files: Files) -> FormatReader:
    evidence = _evidence([(table, watch)])
    with watch.naming_errors():
        roles = assign_roles(table, evidence, files, None)
        source = table.reader(roles, {name: name for name in table.names})
        samples = roles.analysed if table.has_header and not table.lists else None
        return _FlippedTable(source, samples)


class _FlippedTable(FlippedReader):
    """The first carried column names the features, and the header labels the samples."""

    def __init__(self, source: FormatReader, samples: tuple[str, ...] | None) -> None:
        count, features = 0, list[Any]()
        for load in source.loaders(max(1, int(_SCAN_BYTES / source.layout.row_bytes))):
            block = load()
            count += len(block.values)
            features += [] if block.carried is None else block.carried[0].to_pylist()
        if not count:
            raise FileError("It has no rows, so its transpose has no columns.")
        source.estimated_rows = count
        super().__init__(source, count)
        self.analysed = tuple(map(str, features))
        self.layout = self.layout._replace(names=self.analysed or None)
        self._labels = samples and pa.Table.from_arrays([text_column(samples)], ["sample"])
        self.carried_schema = self._labels.schema if self._labels else None

    def load(self) -> Block:
        return super().load()._replace(carried=self._labels)
