"""The rows that a model fits worst, found in one pass and bounded memory."""

from contextlib import suppress
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from xpca._backend import to_numpy
from xpca._fit.limits import control_limits
from xpca._model.apply import HotellingT2, RowMap, SquaredErrors
from xpca._model.model import Model
from xpca._sources import Block, Source
from xpca.plot._labels import MOST_CLASSES

ALPHA = 0.01
_MOST_COLUMNS = 5


class Row(NamedTuple):
    t2: float
    error: float
    place: str
    position: int
    carried: list[Any]


@dataclass
class Ranking:
    """The rows with the largest value of one statistic, and how many are over its limit."""

    statistic: str
    count: int
    limit: float | None
    over: int = 0
    rows: list[Row] = field(default_factory=list)

    def add(self, block: Block, statistics: np.ndarray, carried: pa.Table | None) -> None:
        values = statistics[Row._fields.index(self.statistic)]
        if self.limit is not None:
            self.over += int(np.count_nonzero(values > self.limit))
        bar = getattr(self.rows[-1], self.statistic) if len(self.rows) == self.count else -1
        contenders = np.flatnonzero(values > bar)
        for index in contenders[np.argsort(-values[contenders], kind="stable")[: self.count]]:
            cells = [] if carried is None else [column[index].as_py() for column in carried]
            t2, error = statistics[:, index]
            self.rows.append(Row(t2, error, block.place, block.start + int(index), cells))
        self.rows = sorted(self.rows, key=attrgetter(self.statistic), reverse=True)[: self.count]


@dataclass
class Outliers:
    by_t2: Ranking
    by_error: Ranking
    n_rows: int = 0
    columns: list[str] = field(default_factory=list)
    """The carried columns that the rows show."""
    _classes: dict[str, set[Any]] = field(default_factory=dict)

    def add(self, block: Block, statistics: np.ndarray) -> None:
        self.n_rows += statistics.shape[1]
        carried = block.carried
        if carried is not None:
            flat = [column.name for column in carried.schema if not pa.types.is_nested(column.type)]
            self.columns = flat[:_MOST_COLUMNS]
            carried = carried.select(self.columns)
            for name in self.columns:
                seen = self._classes.setdefault(name, set())
                if len(seen) <= MOST_CLASSES:
                    seen.update(carried[name].unique()[: MOST_CLASSES + 1].to_pylist())
        self.by_t2.add(block, statistics, carried)
        self.by_error.add(block, statistics, carried)

    @property
    def class_column(self) -> str | None:
        """The first of the columns that sorts the rows into a few groups."""
        most = min(MOST_CLASSES, self.n_rows // 2)
        return next((name for name, seen in self._classes.items() if 1 < len(seen) <= most), None)


@dataclass(frozen=True)
class _Statistics:
    maps: tuple[RowMap, ...]

    def __call__(self, block: Block) -> np.ndarray:
        return np.array([to_numpy(row_map(block))[:, 0] for row_map in self.maps], np.float64)


def find_outliers(model: Model, source: Source, count: int) -> Outliers:
    t2_limit = error_limit = None
    # The limits need the training data's covariance, and the source may hold other rows.
    if model.moments is not None:
        with suppress(ValueError):
            t2_limit, error_limit = control_limits(model, ALPHA, None)
    outliers = Outliers(Ranking("t2", count, t2_limit), Ranking("error", count, error_limit))
    errors = SquaredErrors(model)
    errors.check(source)
    work = errors.work(source)
    work = work._replace(row_seconds=3 * work.row_seconds, label="Ranking rows")
    source.map(_Statistics((HotellingT2(model), errors)), outliers.add, work)
    return outliers
