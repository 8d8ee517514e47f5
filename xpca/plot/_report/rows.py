"""What the page says of single rows, found in one pass and bounded memory."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from xpca._model.model import Model
from xpca._sources import Block, Source
from xpca.plot._canvas import excerpt
from xpca.plot._ends import Ends
from xpca.plot._labels import MOST_CLASSES
from xpca.plot._marks import Limits
from xpca.plot._rows import Largest, Measures, decoded

_MOST_COLUMNS = 5
_ROWS_AT_EACH_END = 5
_LONGEST_TEXT = 160
_ROWS_TO_CHOOSE_BY = 1000


class Outlier(NamedTuple):
    t2: float
    error: float
    place: str
    position: int
    carried: list[str]


@dataclass
class Ranking:
    """The rows with the largest value of one distance, and how many are over its limit."""

    farthest: Largest[Outlier]
    limit: float | None
    over: int = 0


class RowSummary:
    """The outliers, the text at both ends of the first `components`, and a column of classes."""

    def __init__(
        self,
        model: Model,
        source: Source,
        limits: Limits,
        components: int,
        top: int,
        text_column: str | None,
    ) -> None:
        self.n_rows = 0
        self.text_column = text_column
        self.columns: list[str] = []
        """The carried columns that are shown for an outlier."""
        self.rankings = [Ranking(Largest(top), limit) for limit in limits]
        self.ends = [Ends(min(top, _ROWS_AT_EACH_END), _LONGEST_TEXT) for _ in range(components)]
        self._classes: dict[str, set[object]] = {}
        Measures(model, range(components), distances=True).of(source).read(self._add)

    @property
    def class_column(self) -> str | None:
        """The first column that sorts the rows into a few groups."""
        most = min(MOST_CLASSES, self.n_rows // 2)
        return next((name for name, seen in self._classes.items() if 1 < len(seen) <= most), None)

    def _add(self, block: Block, measures: np.ndarray) -> None:
        carried: pa.Table = block.carried
        scores, distances = measures[:, :-2], measures[:, -2:]
        if self.n_rows == 0 and carried is not None:
            self._choose_columns(carried)
        self.n_rows += len(measures)
        for name, seen in self._classes.items():
            if len(seen) <= MOST_CLASSES:
                seen.update(carried[name].unique()[: MOST_CLASSES + 1].to_pylist())
        if self.text_column is not None:
            texts = decoded(carried[self.text_column])
            for ends, column in zip(self.ends, scores.T, strict=True):
                ends.add(column, texts)

        def outlier(index: int) -> Outlier:
            cells = [excerpt(carried[name][index].as_py(), _LONGEST_TEXT) for name in self.columns]
            t2, error = distances[index]
            return Outlier(t2, error, block.place, block.start + index, cells)

        for ranking, values in zip(self.rankings, distances.T, strict=True):
            ranking.farthest.add(values, outlier)
            if ranking.limit is not None:
                ranking.over += int(np.count_nonzero(values > ranking.limit))

    def _choose_columns(self, carried: pa.Table) -> None:
        flat = [column.name for column in carried.schema if not pa.types.is_nested(column.type)]
        self.columns = flat[:_MOST_COLUMNS]
        self._classes = {name: set() for name in flat}

        def distinct_characters(name: str) -> int:
            values = set(carried[name][:_ROWS_TO_CHOOSE_BY].to_pylist())
            return sum(len(value) for value in values if isinstance(value, str))

        self.text_column = self.text_column or max(flat, key=distinct_characters, default=None)
