"""A source whose blocks go through `BlockSteps` on their way, so that no changed copy is kept."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from xpca._backend import backend_of, is_sparse
from xpca._operators.steps import BlockSteps, filled
from xpca._sources import Block, Source, Work
from xpca._sources.mapped import MappedSource

T = TypeVar("T")


def prepared(source: Source, steps: BlockSteps) -> Source:
    return _PreparedRows(source, steps) if steps else source


class _PreparedRows(MappedSource):
    def __init__(self, source: Source, steps: BlockSteps) -> None:
        super().__init__(source, steps, steps.cost(source))
        self._steps = steps
        if not steps.changes_values:
            self.layout = self.layout._replace(integer_bytes=source.layout.integer_bytes)
        self._narrow_layout()

    def _narrow_layout(self) -> None:
        if (kept := self._steps.kept) is not None:
            names = self.layout.names and tuple(self.layout.names[column] for column in kept)
            self.layout = self.layout._replace(n_columns=len(kept), names=names)

    def _on_changed(self, f: Callable[[Block], T]) -> Callable[[Block], Any]:
        return partial(self._steps.then, f)

    def transposed(self) -> Source | None:
        # A row step needs whole rows.
        source = None if self._steps.row_steps else self.source.transposed()
        return source and _PreparedColumns(source, self._steps)

    def sampled(self, step: int) -> Source | None:
        source = self.source.sampled(step)
        return source and type(self)(source, self._steps)


class _PreparedColumns(_PreparedRows):
    """The transpose. A block whose columns are all left out has the result None."""

    def _narrow_layout(self) -> None:
        if (kept := self._steps.kept) is not None and self.layout.n_rows is not None:
            self.layout = self.layout._replace(n_rows=min(self.layout.n_rows, len(kept)))

    def _on_changed(self, f: Callable[[Block], T]) -> Callable[[Block], T | None]:
        return _OnKeptColumns(self._steps, f)

    def reduce(self, f: Callable[[Block], T], merge: Callable[[T, T], T], work: Work) -> T:
        return super().reduce(f, partial(_merge_present, merge), work)

    def map(self, f: Callable[[Block], T], sink: Callable[[Block, T], None], work: Work) -> None:
        super().map(f, lambda block, result: None if result is None else sink(block, result), work)

    def transposed(self) -> None:
        return None

    def sampled(self, step: int) -> Source | None:
        # A sample could hold no kept column at all.
        return super().sampled(step) if self._steps.kept is None else None


@dataclass(frozen=True)
class _OnKeptColumns:
    steps: BlockSteps
    f: Callable[[Block], Any]

    def __call__(self, block: Block) -> Any:
        steps, values, start = self.steps, block.values, block.start
        backend, stop = backend_of(values), start + values.shape[0]
        with backend.active():
            if steps.kept is not None:
                start, stop = map(int, np.searchsorted(steps.kept, [start, stop]))
                if start == stop:
                    return None
                rows = backend.asarray(steps.kept[start:stop] - block.start)
                values = (
                    values[rows] if is_sparse(values) else backend.xp.take(values, rows, axis=0)
                )
            if steps.fill is not None:
                values = filled(values, steps.fill[start:stop, None], steps.dtype)
        return self.f(block._replace(values=values, start=start))


def _merge_present(merge: Callable[[T, T], T], left: T | None, right: T | None) -> T | None:
    return merge(left, right) if left is not None and right is not None else left or right
