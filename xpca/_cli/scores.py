"""The scores as the command writes them: perhaps normalised, and perhaps with diagnostics."""

from functools import reduce

import numpy as np

from xpca._backend import CPU
from xpca._model.apply import HotellingT2, Scores, SquaredErrors
from xpca._model.model import Model
from xpca._sources import Block, Source, Work
from xpca._sources.mapped import both

DIAGNOSTICS = {"hotelling_t2": HotellingT2, "squared_error": SquaredErrors}


class WrittenScores:
    """A `RowMap` of `width` scores. With `diagnostics`, those columns follow them."""

    def __init__(self, model: Model, normalize: bool, diagnostics: bool) -> None:
        scores = Scores(model)
        self.width, self.check, self.dtype = scores.width, scores.check, scores.dtype
        self._maps = [scores, *(kind(model) for kind in DIAGNOSTICS.values() if diagnostics)]
        self._normalize = normalize

    def __call__(self, block: Block) -> np.ndarray:
        scores, *others = (CPU.asarray(row_map(block)) for row_map in self._maps)
        scores = _unit_rows(scores) if self._normalize else scores
        return np.hstack([scores, *others]) if others else scores

    def work(self, source: Source) -> Work:
        work = reduce(both, (row_map.work(source) for row_map in self._maps))
        copies = 2 * self._normalize + (len(self._maps) > 1)
        return work._replace(row_bytes=work.row_bytes + copies * 8 * self.width)


def _unit_rows(rows: np.ndarray) -> np.ndarray:
    """A row of zeros stays zero."""
    # Dividing by the largest entry first keeps the squares in range.
    largest = np.abs(rows).max(axis=1, keepdims=True)
    rows = rows / np.where(largest > 0, largest, 1)
    rows /= np.maximum(np.sqrt(np.einsum("ij,ij->i", rows, rows)), 1)[:, None]
    return rows
