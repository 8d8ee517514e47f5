"""Stream a function of each block into files or an array."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import Protocol

import array_api_compat as compat
import numpy as np

from xpca._backend import CPU, backend_of
from xpca._errors import InputError, Message, Option
from xpca._output.atomic import PathLike, atomic_write, check_output, require_space
from xpca._output.formats import Encoded, Format, checked_format, require_kind
from xpca._output.overlap import input_files, require_apart
from xpca._sources import Block, Source, Work
from xpca._sources.memory.memmap import release_pages
from xpca._types import Array, Float

_OUT = Option("out")


class RowMap(Protocol):
    """A function from a block to `width` numbers for each of its rows."""

    width: int

    def __call__(self, block: Block) -> Array: ...
    def check(self, source: Source) -> None: ...
    def dtype(self, source: Source) -> Float: ...
    def work(self, source: Source) -> Work: ...


def write_rows(
    source: Source, row_map: RowMap, out: PathLike | Array, escape_formulas: bool = True
) -> PathLike | Array:
    """Write `row_map` of every row to `out`: a path, a URL, or an array of the right shape."""
    row_map.check(source)
    if not isinstance(out, str | os.PathLike):
        _fill(source, row_map, out)
        return out
    kind = require_kind(out)
    check_output(out, input_files(source))
    form = checked_format(
        kind,
        row_map.width,
        row_map.dtype(source),
        names=score_names(row_map.width),
        carried=source.storage.carried_schema,
        escape_formulas=escape_formulas,
    )
    write_file(source, row_map, form, out, source.layout.n_rows)
    form.warn_if_escaped(out)
    return out


def score_names(count: int) -> tuple[str, ...]:
    return tuple(f"PC{number}" for number in range(1, count + 1))


def write_file(
    source: Source,
    row_map: RowMap,
    form: Format,
    path: PathLike,
    n_rows: int | None,
    replace: bool = True,
) -> int:
    """Write one file, and count its rows. `n_rows` is that count, if it is already known."""
    require_space(path, form.disk_bytes(n_rows or 0))
    with atomic_write(path, replace) as file, form.writing(file) as write:
        return stream(source, row_map, form, lambda _, rows: write(rows), n_rows)


def stream(
    source: Source,
    row_map: RowMap,
    form: Format,
    write: Callable[[Block, Encoded], object],
    rows_per_file: int | None,
) -> int:
    """Hand `write` each block and its encoded result, and count the rows."""
    n_rows = 0

    def sink(block: Block, encoded: Encoded) -> None:
        nonlocal n_rows
        n_rows += block.values.shape[0]
        write(block, encoded)

    form.budget = source.resources.budget.limit
    work = form.added_to(row_map.work(source), rows_per_file)
    with source.resources.backend.active():
        source.map(partial(_encode, row_map, form), sink, work)
    return n_rows


def _encode(row_map: RowMap, form: Format, block: Block) -> Encoded:
    return form.encode(CPU.asarray(row_map(block)), block)


def _fill(source: Source, row_map: RowMap, out: Array) -> None:
    form = checked_format("npy", row_map.width, _float_type(out))
    require_apart(out, source)
    n_rows, filled = source.layout.n_rows, 0

    def require_rows(right: bool, count: object) -> None:
        if not right or tuple(out.shape[1:]) != (row_map.width,):
            raise InputError(
                _OUT,
                f" has the shape {tuple(out.shape)}, and the result has {count} rows of "
                f"{row_map.width} columns. Pass an array of that shape.",
            )

    def store(block: Block, rows: np.ndarray) -> None:
        nonlocal filled
        start, filled = filled, filled + len(rows)
        require_rows(filled <= out.shape[0], "more")
        with home.active():
            out[start:filled, :] = home.asarray(rows)
        release_pages(out)

    home = backend_of(out) if compat.is_array_api_obj(out) else CPU
    require_rows(n_rows is None or tuple(out.shape[:1]) == (n_rows,), n_rows or "some")
    stream(source, row_map, form, store, n_rows)
    require_rows(filled == out.shape[0], filled)


def _float_type(out: Array) -> str:
    if not (hasattr(out, "dtype") and hasattr(out, "__setitem__")) or compat.is_jax_array(out):
        raise TypeError(
            Message(_OUT, f" must be a path or a writable array, not {type(out).__name__}.")
        )
    name = str(getattr(out.dtype, "name", out.dtype)).rpartition(".")[2]
    if name not in ("float16", "float32", "float64"):
        raise InputError(_OUT, f" must hold float16, float32 or float64, not {out.dtype}.")
    return name
