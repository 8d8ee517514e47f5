"""A user's files as one matrix in memory, which is the form that every peer takes."""

from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse

from xpca._backend import CPU, is_sparse
from xpca._backend.budget import format_size
from xpca._errors import InputError, Option
from xpca._sources import Block, Source, Work
from xpca._sources.base import EnoughRows


def read_matrix(source: Source, most_rows: int | None) -> Any:
    """The first `most_rows` rows, in their own type. Sparse data stays sparse."""
    layout, parts, n_rows = source.layout, [], 0
    room = CPU.free_bytes() / 2  # Joining the blocks holds the matrix twice.

    def require_room(n_rows: int) -> None:
        if min(n_rows, most_rows or n_rows) * layout.row_bytes > room:
            raise InputError(
                f"The peers need the matrix in memory, and it is over the {format_size(room)} "
                "that there is room for. Race on a part of it, with ",
                Option("rows", int(room / layout.row_bytes / 2)),
                ".",
            )

    def keep(block: Block, _: None) -> None:
        nonlocal n_rows
        values = block.values[: most_rows and most_rows - n_rows]
        if np.isnan(values.data if is_sparse(values) else values).any():
            raise InputError("The data has NaN, and the peers take none. Race on complete data.")
        parts.append(values.copy())  # A block may be a view of a buffer that is used again.
        n_rows += values.shape[0]
        require_room(n_rows)
        if n_rows == most_rows:
            raise EnoughRows

    require_room(layout.n_rows or 0)
    with suppress(EnoughRows):
        source.map(lambda block: None, keep, Work(0, label="Reading"))
    if is_sparse(parts[0]):
        return sparse.vstack(parts, format="csr", dtype=layout.dtype)
    is_native = parts[0].dtype.kind in "biu" and parts[0].dtype.isnative
    return np.concatenate(parts, dtype=None if is_native else layout.dtype)
