"""A source that adds to another."""

from collections.abc import Callable
from typing import TypeVar

from xpca._sources.base import Block, Source, Work
from xpca._types import Array, Float

T = TypeVar("T")


class SourceWrapper(Source):
    """Passes every call on. It has no transpose or sample unless a subclass wraps those too."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.layout = source.layout
        self.resources = source.resources
        self.storage = source.storage

    def reduce(self, f: Callable[[Block], T], merge: Callable[[T, T], T], work: Work) -> T:
        return self.source.reduce(f, merge, work)

    def map(self, f: Callable[[Block], T], sink: Callable[[Block, T], None], work: Work) -> None:
        self.source.map(f, sink, work)

    def collect(self, f: Callable[[Block], Array], width: int, dtype: Float, work: Work) -> Array:
        return self.source.collect(f, width, dtype, work)

    @property
    def weights(self) -> Array | None:
        return self.source.weights

    @property
    def device(self) -> str:
        return self.source.device

    @property
    def buffer_bytes(self) -> float:
        return self.source.buffer_bytes
