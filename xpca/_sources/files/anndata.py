"""AnnData's names: those of the variables name the columns, those of the cells are carried."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from xpca._sources.base import Block, Loader
from xpca._sources.files.arrow import text_column
from xpca._sources.files.base import FileError, FormatReader, RelayReader, loaded
from xpca._sources.files.chunked import Cursor, Opener
from xpca._sources.files.whole import flip

_NAME_BYTES = 160  # As a Python string, and in a table.
_UNNAMED_INDEX = {"_index": "obs_names"}


def annotated(reader: FormatReader, open_root: Opener, root: Any, key: str) -> FormatReader:
    """`reader`, of the matrix at `key`, with the names that belong to its rows and columns."""
    section = key.partition("/")[0]
    if section not in ("X", "layers", "raw", "obsm") or "_index" not in root["obs"].attrs:
        return reader
    names = None
    if key == "raw/X" or section in ("X", "layers"):
        names = tuple(_text(_index(root["raw/var" if section == "raw" else "var"])[:]))
    n_names, n_cells = len(names or ()), _index(root["obs"]).shape[0]
    if n_cells != reader.layout.n_rows or n_names not in (0, reader.layout.n_columns):
        raise FileError(f"The shape of {key} differs from its obs and var. Write the file again.")
    return _AnnotatedReader(reader, open_root, names, root["obs"].attrs["_index"])


def _index(frame: Any) -> Any:
    index = frame[frame.attrs["_index"]]
    return index if hasattr(index, "shape") else index["values"]


def _text(values: Any) -> list[str]:
    return [value.decode() if isinstance(value, bytes) else str(value) for value in values]


class _AnnotatedReader(RelayReader):
    def __init__(
        self, source: FormatReader, open_root: Opener, names: tuple[str, ...] | None, index: str
    ) -> None:
        super().__init__(source)
        self.open_root = open_root
        self.layout = source.layout._replace(names=names)
        self.analysed = names or ()
        self.carried_schema = pa.schema({_UNNAMED_INDEX.get(index, index): pa.string()})
        self.loaded_row_bytes += _NAME_BYTES

    def loaders(self, rows: int) -> Iterator[Loader]:
        with self.open_root() as root:
            cells = Cursor(_index(root["obs"]))
            # Only a loaded block tells how many names it takes.
            for block in (load() for load in self.source.loaders(rows)):
                yield loaded(self._named(block, cells.take(block.values.shape[0])))

    def _named(self, block: Block, cells: Any) -> Block:
        names = pa.Table.from_arrays([text_column(_text(cells))], schema=self.carried_schema)
        return block._replace(carried=names)

    @property
    def loading_bytes(self) -> float:
        return self.source.loading_bytes + _NAME_BYTES * (self.layout.n_rows or 0)

    def load(self) -> Block:
        with self.open_root() as root:
            return self._named(self.source.load(), _index(root["obs"])[:])

    def transposed(self) -> Any:
        return self.source.transposed()

    def flipped(self) -> FormatReader:
        return flip(self.source)
