"""A source that counts the passes made over it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from xpca._sources.base import Block, Source, Work
from xpca._sources.wrapper import SourceWrapper
from xpca._types import Array, Float

T = TypeVar("T")


class CountingSource(SourceWrapper):
    """Passes over its transpose count too, and those over a sample by their share."""

    def __init__(self, source: Source, shares: list[float] | None = None, share: float = 1) -> None:
        super().__init__(source)
        self.shares = [] if shares is None else shares
        self._share = share

    def reduce(self, f: Callable[[Block], T], merge: Callable[[T, T], T], work: Work) -> T:
        self.shares.append(self._share)
        return self.source.reduce(f, merge, work)

    def map(self, f: Callable[[Block], T], sink: Callable[[Block, T], None], work: Work) -> None:
        self.shares.append(self._share)
        self.source.map(f, sink, work)

    def collect(self, f: Callable[[Block], Array], width: int, dtype: Float, work: Work) -> Array:
        self.shares.append(self._share)
        return self.source.collect(f, width, dtype, work)

    def transposed(self) -> Source | None:
        source = self.source.transposed()
        return source and CountingSource(source, self.shares)

    def sampled(self, step: int) -> Source | None:
        source = self.source.sampled(step)
        return source and CountingSource(source, self.shares, 1 / step)
