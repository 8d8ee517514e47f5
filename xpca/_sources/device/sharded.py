"""A JAX array that is spread over several devices. Its blocks are gathered on the first."""

from __future__ import annotations

import array_api_compat as compat

from xpca._sources.base import Reader
from xpca._sources.memory.arrays import ArrayReader
from xpca._sources.sliced import SlicedReader
from xpca._types import Array


def is_sharded(data: object) -> bool:
    return compat.is_jax_array(data) and len(data.devices()) > 1


class ShardedReader(ArrayReader):
    def __init__(self, data: Array) -> None:
        if not data.is_fully_addressable:
            raise ValueError(
                "Some of the array's shards belong to other processes. Fit each process's rows "
                "with partial_fit, and merge the models."
            )
        super().__init__(data)
        # By the first row and column of each shard. Replicas share those, so one of them is kept.
        self._bands: dict[int, dict[int, Array]] = {}
        for shard in data.addressable_shards:
            row, column = (span.start or 0 for span in shard.index)
            self._bands.setdefault(row, {}).setdefault(column, shard.data)

    def rows(self, start: int, stop: int) -> Array:
        home, parts = self.layout.home, []
        for first, band in sorted(self._bands.items()):
            if first < stop and start < first + len(band[0]):
                span = slice(max(0, start - first), stop - first)
                pieces = [home.asarray(band[column][span]) for column in sorted(band)]
                parts.append(home.xp.concat(pieces, axis=1))
        return home.stacked(parts)

    take = SlicedReader.take

    def transposed(self) -> ShardedReader:
        return ShardedReader(self.array.mT)

    def sampled(self, step: int) -> Reader:
        return self.sampled_in_runs(step)
