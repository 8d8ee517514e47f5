"""A pass over the data for a plot: a few numbers for each row, and the row's label and text."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa

from xpca._backend import is_sparse, to_numpy
from xpca._model.apply import HotellingT2, RowMap, Scores, SquaredErrors
from xpca._model.model import Model
from xpca._operators.tiles import require_finite
from xpca._sources import Block, Source, Work
from xpca._sources.files import Files

T = TypeVar("T")
Column: TypeAlias = pa.ChunkedArray | str | None
"""A value for each row, or the name of a column that the blocks carry."""

# A row's coordinates, colour channels and cell, and their temporaries.
_DRAWING_BYTES_PER_ROW = 128


def as_column(values: Any, argument: str) -> Column:
    if values is None or isinstance(values, str):
        return values
    # A list goes through objects, because NumPy would turn a NaN among strings into "nan".
    dtype = object if isinstance(values, list | tuple) else None
    values = to_numpy(values) if hasattr(values, "__dlpack__") else np.asarray(values, dtype)
    if values.ndim != 1:
        raise ValueError(f"{argument} has shape {values.shape}. Pass one label for each row.")
    try:
        return pa.table({argument: pa.array(values, from_pandas=True)})[argument]
    except pa.ArrowException as error:
        raise ValueError(f"{argument} must be all text or all numbers. {error}") from None


def carrying(X: Any, *columns: Column) -> Any:
    """X, with the columns that are given by name carried beside its values."""
    names = [column for column in columns if isinstance(column, str)]
    if not names or isinstance(X, Source):
        return X
    first = X[0] if isinstance(X, list | tuple) and X else X
    if isinstance(first, str | os.PathLike):
        X = Files(X)
    if not isinstance(X, Files):
        raise ValueError(
            f"{names[0]!r} names a column of files, and X is not a path. "
            "Pass the values themselves, one for each row."
        )
    return replace(X, keep=tuple(dict.fromkeys([*(X.keep or ()), *names])))


@dataclass(frozen=True)
class Rows:
    """A source, a function from its blocks to a few numbers for each row, and columns to join."""

    source: Source
    measure: Callable[[Block], np.ndarray]
    work: Work
    columns: Sequence[Column] = ()

    def read(self, sink: Callable[..., None]) -> None:
        """Call `sink(block, numbers, *columns)` for each block, in order."""
        n_rows = 0

        def receive(block: Block, numbers: np.ndarray) -> None:
            nonlocal n_rows
            span = slice(n_rows, n_rows + len(numbers))
            n_rows = span.stop
            sink(block, numbers, *(_values_in(block, span, column) for column in self.columns))

        work = self.work._replace(row_bytes=self.work.row_bytes + _DRAWING_BYTES_PER_ROW)
        self.source.map(self.measure, receive, work)
        for column in self.columns:
            if isinstance(column, pa.ChunkedArray) and len(column) != n_rows:
                raise _wrong_length(column, str(n_rows))


def _values_in(block: Block, span: slice, column: Column) -> pa.Array | None:
    if column is None:
        return None
    if not isinstance(column, str):
        if len(column) < span.stop:
            raise _wrong_length(column, "more")
        return column[span].combine_chunks()
    if block.carried is None or column not in block.carried.column_names:
        raise ValueError(f"{block.place} has no column {column!r}, or it is excluded.")
    return decoded(block.carried[column])


def decoded(column: pa.ChunkedArray) -> pa.Array:
    values = column.combine_chunks()
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def _wrong_length(column: pa.ChunkedArray, n_rows: str) -> ValueError:
    return ValueError(
        f"There are {len(column)} labels for {n_rows} rows. Pass one label for each row."
    )


class Measures:
    """Each row's scores on some components, followed by its T² and squared error if asked."""

    def __init__(self, model: Model, components: Sequence[int], distances: bool = False) -> None:
        self.components = list(components)
        self.scores = Scores(_leading(model, max(components) + 1))
        self.distances: list[RowMap] = [HotellingT2(model), SquaredErrors(model)] * distances

    def __call__(self, block: Block) -> np.ndarray:
        scores = to_numpy(self.scores(block))[:, self.components]
        return np.hstack([scores, *(to_numpy(f(block)) for f in self.distances)], dtype=np.float64)

    def of(self, source: Source, columns: Sequence[Column] = ()) -> Rows:
        maps = [self.scores, *self.distances]
        self.scores.check(source)
        work = maps[-1].work(source)
        work = work._replace(row_seconds=len(maps) * work.row_seconds, label="Measuring rows")
        return Rows(source, self, work, columns)


def prepared_columns(
    model: Model, block: Block, columns: Sequence[int] | None = None
) -> np.ndarray:
    """Columns of a block after the model's row steps, dense and on the host.

    One that the model leaves out is NaN.
    """
    wanted = np.arange(len(model.mean)) if columns is None else np.array(columns)
    is_kept, places = model.weights[wanted] > 0, np.cumsum(model.weights > 0)[wanted] - 1

    def select(prepared: Block) -> np.ndarray:
        parts = [prepared.values]
        if columns is not None:
            parts = [prepared.values[:, i : i + 1] for i in places[is_kept].tolist()]
        dense = np.hstack([to_numpy(x.toarray() if is_sparse(x) else x) for x in parts])
        if model.options.missing != "impute" and not np.isfinite(dense).all():
            require_finite(prepared)
        return dense

    rows = np.full((block.values.shape[0], len(wanted)), np.nan)
    rows[:, is_kept] = model.steps(model.dtype).then(select, block)
    return rows


def _leading(model: Model, count: int) -> Model:
    """A model with the same first `count` scores, and no others to compute."""
    if model.options.missing == "impute":  # Gaps are filled from all components.
        return model
    return replace(model, components=model.components[:count], variances=model.variances[:count])


@dataclass
class Largest(Generic[T]):
    """The `count` rows with the largest keys so far, largest first. Earlier rows win ties."""

    count: int
    keys: np.ndarray = field(default_factory=lambda: np.empty(0))
    rows: list[T] = field(default_factory=list)

    def add(self, keys: np.ndarray, describe: Callable[[int], T], above: float = -np.inf) -> None:
        """Take a block's keys. `describe` gives what to keep of the row at an index."""
        held = len(self.rows)
        new = np.flatnonzero(keys > (self.keys[-1] if held == self.count else above))
        merged = np.concatenate([self.keys, keys[new]])
        best = np.argsort(-merged, kind="stable")[: self.count]
        self.rows = [self.rows[i] if i < held else describe(int(new[i - held])) for i in best]
        self.keys = merged[best]
