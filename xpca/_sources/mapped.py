"""A source whose blocks are changed on their way, so that no changed copy is kept."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from xpca._sources.base import Block, Source, Work
from xpca._types import Array, Float

T = TypeVar("T")


@dataclass(frozen=True)
class _After:
    step: Callable[[Block], Block]
    f: Callable[[Block], Any]

    def __call__(self, block: Block) -> Any:
        return self.f(self.step(block))


class MappedSource(Source):
    """Functions see `step` of each block, which is picklable, keeps the shape and has this `cost`.

    A step needs whole rows, so there is no transpose.
    """

    def __init__(self, source: Source, step: Callable[[Block], Block], cost: Work) -> None:
        self._source, self._step, self._cost = source, step, cost
        self.resources = source.resources
        seconds = source.layout.read_seconds + cost.row_seconds
        self.layout = source.layout._replace(read_seconds=seconds)

    def reduce(self, f: Callable[[Block], T], merge: Callable[[T, T], T], work: Work) -> T:
        return self._source.reduce(_After(self._step, f), merge, both(work, self._cost))

    def map(self, f: Callable[[Block], T], sink: Callable[[Block, T], None], work: Work) -> None:
        self._source.map(_After(self._step, f), sink, both(work, self._cost))

    def collect(self, f: Callable[[Block], Array], width: int, dtype: Float, work: Work) -> Array:
        return self._source.collect(_After(self._step, f), width, dtype, both(work, self._cost))

    @property
    def device(self) -> str:
        return self._source.device

    @property
    def buffer_bytes(self) -> float:
        return self._source.buffer_bytes + self._cost.held_bytes

    def sampled(self, step: int) -> MappedSource | None:
        sample = self._source.sampled(step)
        return sample and MappedSource(sample, self._step, self._cost)


def both(work: Work, other: Work) -> Work:
    """`work`, with the cost of `other` on the same blocks."""
    return work._replace(
        row_seconds=work.row_seconds + other.row_seconds,
        row_bytes=work.row_bytes + other.row_bytes,
        held_bytes=work.held_bytes + other.held_bytes,
    )
