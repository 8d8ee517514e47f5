"""Between Arrow and NumPy, by way of buffers.

`pyarrow.array` and `Array.to_numpy` import pandas if it is installed, which takes 55 MB of the
budget, and longer than a small job.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import pyarrow as pa

_PIECE_ROWS = 8192

POOL = pa.system_memory_pool()
"""For writing. The readers use Arrow's own pool, as their aligned buffers fragment the heap."""


def fill(values: np.ndarray, table: pa.Table) -> np.ndarray:
    """`values`, holding the floats of `table`, with NaN for nulls."""
    start = 0
    for batch in filter(len, table.to_batches()):
        tensor = batch.to_tensor(null_to_nan=True, row_major=False)
        values[start : start + len(batch)] = tensor.to_numpy()
        start += len(batch)
    return values


def as_vector(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """A column of numbers, with NaN for nulls."""
    if isinstance(column, pa.Array) and not column.null_count:
        return np.from_dlpack(column)
    return fill(np.empty((len(column), 1)), pa.Table.from_arrays([column], [""]))[:, 0]


def number_column(values: np.ndarray, missing: np.ndarray | None = None) -> pa.Array:
    """A view of a contiguous vector."""
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [_validity(missing), pa.py_buffer(values)])


def text_column(texts: Sequence[str], missing: np.ndarray | None = None) -> pa.Array:
    encoded = [text.encode() for text in texts]
    ends = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [_validity(missing), pa.py_buffer(ends), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(texts), buffers)


def text_table(rows: Iterator[Sequence[str]], names: Sequence[str]) -> pa.Table:
    """The first cells of `rows`, in pieces, since Python strings take far more memory."""
    schema, pieces = pa.schema(dict.fromkeys(names, pa.string())), []
    while piece := list(islice(rows, _PIECE_ROWS)):
        columns = [text_column([row[place] for row in piece]) for place in range(len(names))]
        pieces.append(pa.RecordBatch.from_arrays(columns, schema=schema))
    return pa.Table.from_batches(pieces, schema)


def _validity(missing: np.ndarray | None) -> pa.Buffer | None:
    return None if missing is None else pa.py_buffer(np.packbits(~missing, bitorder="little"))
