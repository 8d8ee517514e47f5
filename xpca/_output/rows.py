"""Stream a function of each block into files or an array."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import array_api_compat as compat
import numpy as np

from xpca._backend import CPU, backend_of
from xpca._output.atomic import PathLike, atomic_write, check_output, require_space
from xpca._output.formats import Format, Npy, format_class, require_kind
from xpca._output.overlap import files_behind, require_apart
from xpca._sources import Work
from xpca._sources.base import Block, Source
from xpca._sources.memory.memmap import release_pages
from xpca._types import Float


class RowMap(Protocol):
    """A function from a block to `width` numbers for each of its rows."""

    width: int

    def __call__(self, block: Block) -> Any: ...
    def check(self, source: Source) -> None: ...
    def dtype(self, source: Source) -> Float: ...
    def work(self, source: Source) -> Work: ...


def write_rows(source: Source, row_map: RowMap, out: Any) -> Any:
    """Write `row_map` of every row to `out`: a path, or an array of the right shape."""
    row_map.check(source)
    if isinstance(out, str | os.PathLike):
        _write_file(source, row_map, out)
    else:
        _fill(source, row_map, out)
    return out


def score_names(count: int) -> tuple[str, ...]:
    return tuple(f"PC{number}" for number in range(1, count + 1))


def stream(
    source: Source,
    row_map: RowMap,
    form: Format,
    write: Callable[[Block, Any], object],
    longest: int | None,
) -> int:
    """Hand `write` each block and its encoded result, and count the rows.

    No file has more than `longest` rows.
    """
    n_rows = 0

    def sink(block: Block, encoded: Any) -> None:
        nonlocal n_rows
        n_rows += block.values.shape[0]
        write(block, encoded)

    work = form.added_to(row_map.work(source), longest)
    with source.resources.backend.active():
        source.map(partial(_encode, row_map, form), sink, work)
    return n_rows


def _encode(row_map: RowMap, form: Format, block: Block) -> Any:
    return form.encode(_narrowed(CPU.asarray(row_map(block)), form.dtype, block), block.carried)


def _narrowed(rows: np.ndarray, dtype: np.dtype, block: Block) -> np.ndarray:
    try:
        with np.errstate(over="raise", under="ignore"):
            return rows.astype(dtype, copy=False)
    except FloatingPointError:
        row, column = np.unravel_index(np.argmax(np.abs(rows)), rows.shape)
        place = f" of {block.place}" if block.place else ""
        raise ValueError(
            f"Row {block.start + int(row)}{place} gives {rows[row, column]:.6g}, and {dtype} ends "
            f"at {np.finfo(dtype).max:.6g}. Write a wider type, or fit with whiten=True."
        ) from None


def _write_file(source: Source, row_map: RowMap, path: PathLike) -> None:
    kind, reader = require_kind(path), getattr(source, "reader", None)
    check_output(path, files_behind(reader))
    form = format_class(kind)(
        kind,
        row_map.width,
        np.dtype(row_map.dtype(source)),
        score_names(row_map.width),
        getattr(reader, "carried_schema", None),
        source.resources.budget.limit,
    )
    require_space(path, form.disk_bytes(source.layout.n_rows or 0))
    with atomic_write(path) as file, form.writing(file) as write:
        stream(source, row_map, form, lambda _, rows: write(rows), source.layout.n_rows)
    if form.formulas:
        warnings.warn(
            f"A spreadsheet would run {form.formulas:,} of the texts in {os.fspath(path)} as "
            "formulas. To open it in one, write it with `xpca transform --escape-formulas`.",
            stacklevel=4,
        )


def _fill(source: Source, row_map: RowMap, out: Any) -> None:
    dtype, reader = _float_type(out), getattr(source, "reader", None)
    require_apart(out, reader)
    n_rows, filled = source.layout.n_rows, 0

    def require_rows(right: bool, count: object) -> None:
        if not right or tuple(out.shape[1:]) != (row_map.width,):
            raise ValueError(
                f"out has the shape {tuple(out.shape)}, and the result has {count} rows of "
                f"{row_map.width} columns. Pass an array of that shape."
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
    stream(source, row_map, Npy("npy", row_map.width, dtype), store, n_rows)
    require_rows(filled == out.shape[0], filled)


def _float_type(out: Any) -> np.dtype:
    if not (hasattr(out, "dtype") and hasattr(out, "__setitem__")) or compat.is_jax_array(out):
        raise TypeError(f"out must be a path or a writable array, not {type(out).__name__}.")
    name = str(getattr(out.dtype, "name", out.dtype)).rpartition(".")[2]
    if name not in ("float16", "float32", "float64"):
        raise ValueError(f"out must hold float16, float32 or float64, not {out.dtype}.")
    return np.dtype(name)
