"""The shards of a job, one after another, as one matrix."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from functools import partial
from itertools import chain

import numpy as np

from xpca._backend import CPU
from xpca._backend.budget import Budget
from xpca._sources.base import Block, Layout, Loader, Reader, Storage
from xpca._sources.files.base import COPY_SECONDS
from xpca._sources.files.shard import Shard

# Shares of the budget: for files that are held to save time, and for those that have to be.
_SHARE_TO_HOLD = 0.5
_SHARE_TO_LOAD = 0.9
# Values that are this much larger than their files take decoding, as genotypes do.
_PACKED = 8


class FilesReader(Reader):
    """`analysed`, `carried` and `left_out` name the columns, and are empty for plain arrays.

    `description` says which array was read, and what the file's metadata decided about it.
    """

    def __init__(self, shards: Sequence[Shard]) -> None:
        first = shards[0]
        self.analysed, self.left_out = first.analysed, first.left_out
        self.description = "; ".join(first.notes)
        self._take(shards)

    def _take(self, shards: Sequence[Shard]) -> None:
        self.shards = list(shards)
        self.paths = tuple(shard.path for shard in shards)
        self.carried_schema = shards[0].carried_schema
        self.carried = () if self.carried_schema is None else tuple(self.carried_schema.names)
        rows = [shard.estimated_rows or 0 for shard in shards]
        self.estimated_rows = total = sum(rows)
        self.layout = _joined_layout([shard.layout for shard in shards], rows)
        buffers = [shard.buffer_bytes for shard in shards]
        self.buffer_bytes = sum(buffers) if shards[0].is_held else max(buffers)
        natural = max(shard.natural_rows for shard in shards)
        self.natural_rows = natural if total >= 2 * CPU.threads * natural else 0
        weights = [shard.weights for shard in shards if shard.weights is not None]
        self.weights = np.concatenate(weights) if len(weights) == len(shards) else None

    @property
    def storage(self) -> Storage:
        companions = (file.path for shard in self.shards for file in shard.file.companions)
        return super().storage._replace(paths=(*self.paths, *companions))

    @property
    def stamps(self) -> dict[str, str]:
        """For each path, text that is the same in another process while the file is unchanged."""
        return {shard.path: shard.file.stamp for shard in self.shards}

    @property
    def stored_bytes(self) -> int:
        return sum(shard.file.size for shard in self.shards)

    @property
    def carried_row_bytes(self) -> float:
        """The decoded size of a row's carried columns. Finding it may take a look at all text."""
        return max(shard.carried_row_bytes for shard in self.shards)

    @property
    def loaded_row_bytes(self) -> float:  # type: ignore[override]
        return max(shard.loaded_row_bytes for shard in self.shards)

    def column_property(self, name: str) -> np.ndarray:
        """A value for each analysed column, such as AnnData's `var["highly_variable"]`."""
        return self.shards[0].column_property(name)

    def select(self, indices: Iterable[int]) -> FilesReader:
        """A reader of just these shards."""
        return self._of([copy(self.shards[index]) for index in indices])

    def values_only(self) -> FilesReader:
        return self._of([shard.values_only() for shard in self.shards]) if self.carried else self

    def _of(self, shards: Sequence[Shard]) -> FilesReader:
        reader = copy(self)
        reader._take(shards)
        return reader

    def adapt(self, budget: Budget) -> None:
        for shard in self.shards:
            shard.adapt(budget)
        if self._should_hold(budget):
            for shard in self.shards:
                shard.hold()
        self._take(self.shards)

    def _should_hold(self, budget: Budget) -> bool:
        """Sparse and wide data take many passes, which should not each decode the files."""
        layout, readers = self.layout, [shard.reader for shard in self.shards]

        def peak() -> float:
            loading = max(reader.loading_bytes - reader.whole_bytes for reader in readers)
            return loading + sum(reader.whole_bytes for reader in readers)

        if any(shard.is_held for shard in self.shards):
            return False
        if any(reader.whole_only for reader in readers):
            return len(readers) == 1 or budget.allows(peak() / _SHARE_TO_LOAD)
        is_wide = (self.estimated_rows or 0) < layout.n_columns
        is_encoded = layout.read_seconds > 5 * COPY_SECONDS * layout.row_bytes
        is_packed = _PACKED * self.stored_bytes < (self.estimated_rows or 0) * layout.row_bytes
        repeats = layout.density is not None or (is_wide and (is_encoded or is_packed))
        return repeats and budget.allows(peak() / _SHARE_TO_HOLD)

    def loaders(self, rows: int) -> Iterator[Loader]:
        return chain.from_iterable(shard.loaders(rows) for shard in self.shards)

    def transposed(self) -> Reader | None:
        parts = self._views(Shard.transposed)
        if len(parts) == 1:
            return parts[0]
        # Only readers that slice anywhere cut their blocks at the same rows.
        sliced = self.layout.density is None and all(part.slices_anywhere for part in parts)
        return _SideBySide(parts) if parts and sliced else None

    def sampled(self, step: int) -> Reader | None:
        parts = self._views(lambda shard: shard.sampled(step))
        return self._of(parts) if parts else None

    def _views(self, view: Callable[[Shard], Shard | None]) -> list[Shard]:
        """A view of each shard that has rows, or none if any shard lacks it."""
        views = [view(shard) for shard in self.shards if shard.layout.n_rows != 0]
        return list(filter(None, views)) if all(views) else []


def _joined_layout(layouts: Sequence[Layout], rows: Sequence[int]) -> Layout:
    def mean(field: str) -> float:
        values = [getattr(layout, field) for layout in layouts]
        return float(np.average(values, weights=rows if any(rows) else None))

    integer_sizes = [layout.integer_bytes for layout in layouts]
    return layouts[0]._replace(
        n_rows=None if any(layout.n_rows is None for layout in layouts) else sum(rows),
        row_bytes=mean("row_bytes"),
        read_seconds=mean("read_seconds"),
        density=None if layouts[0].density is None else mean("density"),
        integer_bytes=max(integer_sizes) if all(integer_sizes) else 0,
    )


class _SideBySide(Reader):
    """Transposed dense shards. Each gives some of the columns of every block."""

    def __init__(self, parts: Sequence[Shard]) -> None:
        self._parts = parts
        layouts = [part.layout for part in parts]
        self.layout = _joined_layout(layouts, [1] * len(parts))._replace(
            n_rows=layouts[0].n_rows,
            n_columns=sum(layout.n_columns for layout in layouts),
            row_bytes=sum(layout.row_bytes for layout in layouts),
            read_seconds=sum(layout.read_seconds for layout in layouts),
        )
        self.loaded_row_bytes = self.layout.row_bytes + sum(part.loaded_row_bytes for part in parts)
        self.buffer_bytes = sum(part.buffer_bytes for part in parts)

    def loaders(self, rows: int) -> Iterator[Loader]:
        for loads in zip(*(part.loaders(rows) for part in self._parts), strict=True):
            yield partial(_side_by_side, loads)


def _side_by_side(loads: Sequence[Loader]) -> Block:
    blocks = [load() for load in loads]
    return Block(np.concatenate([block.values.T for block in blocks]).T, blocks[0].start)
