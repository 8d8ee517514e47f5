"""A source whose blocks are changed on their way, so that no changed copy is kept."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from xpca._sources.base import Block, Source, Work
from xpca._sources.wrapper import SourceWrapper
from xpca._types import Array, Float

T = TypeVar("T")


def _after(step: Callable[[Block], Block], f: Callable[[Block], T], block: Block) -> T:
    return f(step(block))


class MappedSource(SourceWrapper):
    """Functions see `step` of each block, which is picklable, keeps the shape and has this `cost`.

    A step needs whole rows, so there is no transpose.
    """

    def __init__(self, source: Source, step: Callable[[Block], Block], cost: Work) -> None:
        super().__init__(source)
        self._step, self._cost = step, cost
        seconds = source.layout.read_seconds + cost.row_seconds
        self.layout = source.layout._replace(read_seconds=seconds, integer_bytes=0)

    def _on_changed(self, f: Callable[[Block], T]) -> Callable[[Block], Any]:
        return partial(_after, self._step, f)

    def reduce(self, f: Callable[[Block], T], merge: Callable[[T, T], T], work: Work) -> T:
        return self.source.reduce(self._on_changed(f), merge, both(work, self._cost))

    def map(self, f: Callable[[Block], T], sink: Callable[[Block, T], None], work: Work) -> None:
        self.source.map(self._on_changed(f), sink, both(work, self._cost))

    def collect(self, f: Callable[[Block], Array], width: int, dtype: Float, work: Work) -> Array:
        return self.source.collect(self._on_changed(f), width, dtype, both(work, self._cost))

    @property
    def buffer_bytes(self) -> float:
        return self.source.buffer_bytes + self._cost.held_bytes

    def sampled(self, step: int) -> Source | None:
        sample = self.source.sampled(step)
        return None if sample is None else MappedSource(sample, self._step, self._cost)


def both(work: Work, other: Work) -> Work:
    """`work`, with the cost of `other` on the same blocks."""
    return work._replace(
        row_seconds=work.row_seconds + other.row_seconds,
        row_bytes=work.row_bytes + other.row_bytes,
        held_bytes=work.held_bytes + other.held_bytes,
    )
