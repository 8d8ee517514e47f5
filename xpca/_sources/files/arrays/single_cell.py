"""The names in AnnData and Cell Ranger files: genes name the columns, and cells label the rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import compress

import numpy as np
import pyarrow as pa

from xpca._errors import Option
from xpca._sources.files.arrays.chunked import Opener
from xpca._sources.files.arrays.decoding import text_of
from xpca._sources.files.arrays.tree import Node, open_node
from xpca._sources.files.arrow import number_column, text_column
from xpca._sources.files.base import FormatReader, Labels
from xpca._sources.files.errors import FileError, listed
from xpca._sources.files.names import named_by, positions

_CELL_BYTES = 160  # For each column: a Python string, and its place in a table.
# Labels are read this many at once, since each read decodes whole chunks.
_WINDOW_ROWS = 16_384
_GENES = "Gene Expression"


def add_anndata_names(
    reader: FormatReader, open_root: Opener, root: Node, key: str, keep: Sequence[str] | None
) -> None:
    """Name the rows and columns of the matrix at `key`, and carry the `obs` columns in `keep`."""
    section = key.partition("/")[0]
    if section not in ("X", "layers", "raw", "obsm") or not (index := _index_name(root["obs"])):
        return
    if key == "raw/X" or section in ("X", "layers"):
        var = "raw/var" if section == "raw" else "var"
        _name_columns(reader, _column(root[var], _index_name(root[var]), slice(None)).to_pylist())
        reader.column_property = partial(_var_column, partial(open_node, open_root, var))
    obs, n_rows = root["obs"], reader.layout.n_rows or 0
    if len(_column(obs, index, slice(max(0, n_rows - 1), None))) != min(1, n_rows):
        raise FileError(f"The shape of {key} differs from its obs. Write the file again.")
    own = {"obs_names" if name in ("_index", "index") else name: name for name in _columns(obs)}
    names = list(own)
    kept = [names[place] for place in [0, *positions(keep or (), names, named_by("keep"))]]
    open_obs = partial(open_node, open_root, "obs")
    reader.labels = _labels(open_obs, obs, {name: own[name] for name in kept}, n_rows)


def add_cell_ranger_names(reader: FormatReader, opener: Opener, group: Node) -> None:
    def texts(name: str) -> list[str]:
        return _column(group, name, slice(None)).to_pylist() if name in group else []

    name_genes(
        reader, texts("features/name") or texts("gene_names"), texts("features/feature_type")
    )
    reader.labels = _labels(opener, group, {"barcode": "barcodes"}, reader.layout.n_rows or 0)


def name_genes(reader: FormatReader, symbols: Sequence[str], kinds: Sequence[str]) -> None:
    """As scanpy reads 10x data: repeated symbols are numbered, and only genes are analysed."""
    seen, names = Counter[str](), []
    for symbol in symbols:
        names.append(f"{symbol}-{seen[symbol]}" if seen[symbol] else symbol)
        seen[symbol] += 1
    reader.notes += ("cells as rows",)
    if names:
        _name_columns(reader, names)
    if _GENES in kinds:
        reader.analysed = tuple(compress(names, (kind == _GENES for kind in kinds)))


def _name_columns(reader: FormatReader, names: Sequence[object]) -> None:
    if len(names) != reader.layout.n_columns:
        raise FileError(
            f"It names {len(names):,} genes, but its matrix has {reader.layout.n_columns:,}. "
            "Write the file again."
        )
    reader.analysed = tuple(map(str, names))
    reader.layout = reader.layout._replace(names=reader.analysed)


def _var_column(open_var: Opener, name: str) -> np.ndarray:
    with open_var() as var:
        if name not in (names := _columns(var)):
            raise FileError(f"Its var has no column {name!r}, only {listed(names)}.")
        values = np.array(_column(var, name, slice(None)).to_pylist())
    if values.dtype.kind not in "biuf":
        option = Option("feature_weight")
        raise FileError(option, f" needs numbers or booleans, without gaps, and {name!r} has none.")
    return values


def _labels(opener: Opener, frame: Node, columns: dict[str, str], n_rows: int) -> Labels:
    """`columns` maps the names to carry to the stored ones."""
    types = {name: _column(frame, own, slice(0, 0)).type for name, own in columns.items()}
    row_bytes = _CELL_BYTES * len(columns)
    buffer_bytes = row_bytes * min(n_rows, 2 * _WINDOW_ROWS)
    return Labels(pa.schema(types), _Window(opener, columns), row_bytes, buffer_bytes)


class _Window:
    """Gives rows of a stored data frame, from the last run of them that it read."""

    def __init__(self, opener: Opener, columns: dict[str, str]) -> None:
        self._opener, self._columns = opener, columns
        self._held = 0, pa.Table.from_arrays([])

    def __call__(self, start: int, stop: int) -> pa.Table:
        first, table = self._held
        if not first <= start <= stop <= first + len(table):
            first = start - start % _WINDOW_ROWS
            span = slice(first, stop + -stop % _WINDOW_ROWS)
            with self._opener() as frame:
                columns = [_column(frame, name, span) for name in self._columns.values()]
            table = pa.Table.from_arrays(columns, list(self._columns))
            self._held = first, table
        return table[start - first : stop - first]


def _index_name(frame: Node) -> str:
    if hasattr(frame, "dtype"):  # Before AnnData 0.7, a frame was an array of records.
        return (frame.dtype.names or [""])[0]
    return text_of(frame.attrs.get("_index", ""))


def _columns(frame: Node) -> list[str]:
    """The index, and then the other columns."""
    names = frame.dtype.names if hasattr(frame, "dtype") else frame.attrs.get("column-order", ())
    return list(dict.fromkeys([_index_name(frame), *map(text_of, names)]))


def _column(frame: Node, name: str, span: slice) -> pa.Array:
    """Part of a column, in any of the forms that AnnData has stored them in."""
    if hasattr(frame, "dtype"):
        categories = frame.parent.get(f"uns/{name}_categories")
        values = frame[span][name]
        return _as_arrow(values) if categories is None else _decoded(values, categories)
    node = frame[name]
    if hasattr(node, "shape"):
        if "categories" in node.attrs:
            return _decoded(node[span], frame[f"__categories/{name}"])
        return _as_arrow(node[span])
    if "codes" in node:
        categories = node["categories"]
        categories = categories if hasattr(categories, "shape") else categories["values"]
        return _decoded(node["codes"][span], categories)
    return _as_arrow(node["values"][span], node["mask"][span])


def _decoded(codes: np.ndarray, categories: Node) -> pa.Array:
    """The categories that `codes` stand for. There may be too many to read them all."""
    used = np.unique(codes[codes >= 0])
    values = _as_arrow(categories[used] if len(used) else categories[:0])
    return values.take(number_column(np.searchsorted(used, codes), codes < 0))


def _as_arrow(values: np.ndarray, missing: np.ndarray | None = None) -> pa.Array:
    if values.dtype.kind == "b":
        return number_column(values.astype(np.uint8), missing).cast(pa.bool_())
    if values.dtype.kind in "iuf":
        return number_column(np.array(values, values.dtype.newbyteorder("=")), missing)
    return text_column(list(map(text_of, values)), missing)
