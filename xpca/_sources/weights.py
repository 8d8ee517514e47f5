"""Weights for the rows of another reader."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from xpca._backend import to_numpy
from xpca._errors import InputError, Option
from xpca._sources.base import Block, Loader, Reader, ReaderWrapper
from xpca._sources.sliced import Sample, SlicedReader
from xpca._types import Array


def checked_weights(weights: Array) -> np.ndarray:
    """`weights` as a float64 vector on the host, all finite and none negative."""
    is_array = hasattr(weights, "__dlpack__") and hasattr(weights, "device")
    masked = np.ma.is_masked(weights)
    weights = np.asarray(to_numpy(weights) if is_array else weights)
    if masked or weights.dtype.kind == "c":
        raise InputError(
            Option("sample_weight"), " has masked or complex values. Pass real numbers."
        )
    weights = np.asarray(weights, np.float64)
    if weights.ndim != 1:
        raise InputError(
            Option("sample_weight"), f" must be one-dimensional, not of shape {weights.shape}."
        )
    if len(weights) and not (weights.min() >= 0 and np.isfinite(weights.max())):
        row = int(np.argmin(np.isfinite(weights) & (weights >= 0)))
        raise ValueError(
            f"Weights must be finite and not negative, but row {row} has {weights[row]}. "
            "Give it 0 to leave it out."
        )
    return weights


class WeightedReader(ReaderWrapper):
    weights: np.ndarray

    def __init__(self, reader: Reader, weights: np.ndarray) -> None:
        super().__init__(reader.values_only())
        self.weights = weights
        if self.layout.n_rows not in (None, len(weights)):
            raise self._mismatch(self.layout.n_rows)

    def loaders(self, rows: int) -> Iterator[Loader]:
        if isinstance(self.reader, SlicedReader):
            for load in self.reader.loaders(rows):
                yield partial(self._weigh, load, None)
            return
        # A block of a file doesn't know its first row's index, so these are loaded in order.
        start = 0
        for load in self.reader.loaders(rows):
            block = load()
            yield partial(self._weigh, partial(Block._make, block), start)
            start += block.values.shape[0]
        if start != len(self.weights):
            raise self._mismatch(start)

    def _weigh(self, load: Loader, start: int | None) -> Block:
        block = load()
        start = block.start if start is None else start
        stop = start + block.values.shape[0]
        if stop > len(self.weights):
            raise self._mismatch("more")
        return block._replace(weights=self.weights[start:stop])

    def _mismatch(self, n_rows: object) -> ValueError:
        return InputError(
            Option("sample_weight"),
            f" has {len(self.weights)} entries, but the data has {n_rows} rows. "
            "Pass one weight for each row.",
        )

    def transposed(self) -> Reader | None:
        return self.reader.transposed()

    def sampled(self, step: int) -> Reader | None:
        if not isinstance(self.reader, SlicedReader):
            return None
        sample = self.reader.sampled(step)
        sample = sample if isinstance(sample, Sample) else self.reader.sampled_in_runs(step)
        sample.whole_weights = self.weights
        return sample
