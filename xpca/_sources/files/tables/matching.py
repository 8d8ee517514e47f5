"""Tables as shards of one matrix: the first decides the roles, and the rest match it by name."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from xpca._errors import Option
from xpca._sources.base import NoRowsError
from xpca._sources.files.arrow import text_column
from xpca._sources.files.base import FormatReader, held_labels, require_plausible
from xpca._sources.files.errors import FileError, listed
from xpca._sources.files.input_file import InputFile
from xpca._sources.files.names import positions
from xpca._sources.files.request import Request
from xpca._sources.files.tables.cells import Evidence
from xpca._sources.files.tables.partitions import partition_labels
from xpca._sources.files.tables.roles import Roles, Table, assign_roles
from xpca._sources.files.whole import flip

_ENOUGH_ROWS = 200
_SCAN_BYTES = 2 << 20


def table_readers(
    tables: list[Table], inputs: list[InputFile], request: Request
) -> list[FormatReader]:
    pairs = list(zip(tables, inputs, strict=True))
    if request.files.transpose:
        return [_flipped(*pair, request._replace(names=None, array_name=None)) for pair in pairs]
    filled = [(table, file) for table, file in pairs if table.sampled_rows]
    if not filled:
        raise NoRowsError(f"{inputs[0].path}: The table has no rows (0 samples).")
    first, first_file = filled[0]
    partitions, files = partition_labels(inputs, first.names, request.files)
    # Without a header, columns go by position.
    names = (
        request.names if first.has_header or {*(request.names or ())} <= {*first.names} else None
    )
    request = request._replace(files=files, names=names)
    with first_file.naming_errors():
        roles = assign_roles(first, request, partial(_evidence, filled))
    is_list = roles.analysed[0] in first.lists
    is_chosen = roles.explicit or files.exclude or files.keep or files.weights
    names = (names or roles.analysed) if (first.has_header or is_chosen) and not is_list else None
    readers = []
    for (table, file), labels in zip(pairs, partitions, strict=True):
        with file.naming_errors():
            reader = table.reader(roles, _spellings(table, roles, first_file.path))
            require_plausible(reader.layout, file.size)
        array_name = roles.analysed[0] if is_list else None
        reader.layout = reader.layout._replace(names=names, array_name=array_name)
        reader.analysed, reader.left_out, reader.labels = roles.analysed, roles.left_out, labels
        readers.append(reader)
    return readers


def _evidence(tables: Sequence[tuple[Table, InputFile]]) -> dict[str, Evidence]:
    """From as many of the first shards as it takes to see enough rows."""
    total: dict[str, Evidence] = {}
    rows = 0
    for table, file in tables:
        with file.naming_errors():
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
            "analyse with ",
            Option("columns"),
            ".",
        )
    return own


def _flipped(table: Table, file: InputFile, request: Request) -> FormatReader:
    """The first carried column names the features, and the header labels the samples."""
    with file.naming_errors():
        roles = assign_roles(table, request, partial(_evidence, [(table, file)]))
        source = table.reader(roles, {name: name for name in table.names})
        count, features = 0, list[object]()
        for load in source.loaders(max(1, int(_SCAN_BYTES / source.layout.row_bytes))):
            block = load()
            count += len(block.values)
            features += [] if block.carried is None else block.carried[0].to_pylist()
        if not count:
            raise FileError("It has no rows, so its transpose has no columns.")
    source.estimated_rows = count
    reader = flip(source)
    reader.analysed, reader.notes = tuple(map(str, features)), ("transposed",)
    reader.layout = reader.layout._replace(names=reader.analysed or None)
    if table.has_header and not table.lists:
        reader.labels = held_labels(pa.Table.from_arrays([text_column(roles.analysed)], ["sample"]))
    return reader
