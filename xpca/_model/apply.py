"""A model's maps from rows to rows, each a function over blocks."""

from __future__ import annotations

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from operator import add
from typing import Any

import numpy as np

from xpca._backend import Backend, backend_of, to_numpy
from xpca._model import gaussian
from xpca._model.arrays import ModelArrays
from xpca._model.columns import require_same_columns
from xpca._model.gaps import Completion
from xpca._model.model import NEGLIGIBLE_TAIL, ROUNDING_MARGIN, Model
from xpca._operators.steps import BlockSteps
from xpca._operators.tiles import operands, require_finite
from xpca._operators.work import mapping_work
from xpca._sources import Block, Source, Work
from xpca._sources.mapped import both
from xpca._sources.memory.arrays import result_type_of
from xpca._types import BYTES, Array, Float


def needs_gradient(data: object) -> bool:
    """Whether `data` is a tensor whose operations PyTorch is recording."""
    torch = sys.modules.get("torch")
    is_tensor = torch is not None and isinstance(data, torch.Tensor)
    return is_tensor and data.requires_grad and torch.is_grad_enabled()  # type: ignore


class RowMap(ABC):
    """A picklable function from a block to `width` numbers for each of its rows."""

    width: int
    label = "Transforming"

    def __init__(self, model: Model) -> None:
        self.model = model

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (replace(self.model, moments=None),)

    def __call__(self, block: Block) -> Array:
        dtype = result_type_of(block.values)
        if steps := self._steps(dtype):
            return steps.then(partial(self._of_prepared, dtype), block)
        return self._of_prepared(dtype, block)

    def _of_prepared(self, dtype: Float, block: Block) -> Array:
        arrays = self._arrays(block.values, dtype)
        backend = arrays.backend
        with np.errstate(all="ignore"), backend.active():
            block = completion(block) if (completion := self._completion()) else block
            rows = self._map(arrays, block)
            rows = rows if arrays.dtype == dtype else backend.asarray(rows, dtype)
            # NaN and infinity spread to every column of the result, so one column shows them.
            if not abs(backend.xp.sum(rows[:, 0])) < math.inf:
                require_finite(block, self._column_names())
                self._require_in_range(backend, rows, dtype)
        return rows

    def _arrays(self, values: Array, dtype: Float) -> ModelArrays:
        model, backend = self.model, backend_of(values)
        # PyTorch's autograd refuses the tensors that were made in its inference mode.
        key = (backend, dtype, needs_gradient(values))
        if key not in model.derived:
            model.derived[key] = ModelArrays(model, backend, dtype)
        return model.derived[key]

    def _steps(self, dtype: Float) -> BlockSteps:
        return self.model.steps(dtype)

    def _column_names(self) -> tuple[str, ...] | None:
        return self.model.of_prepared_rows().names

    @abstractmethod
    def _map(self, arrays: ModelArrays, block: Block) -> Array: ...

    def _require_in_range(self, backend: Backend, rows: Array, dtype: Float) -> None:
        if not backend.xp.all(backend.xp.isfinite(rows)):
            raise ValueError(f"The results overflow {dtype}. Use a larger unit or a wider type.")

    def _completion(self) -> Completion | None:
        """The function that fills a row's gaps under missing="impute"."""
        model = self.model
        if model.options.missing == "impute" and "completion" not in model.derived:
            model.derived["completion"] = Completion(replace(model))
        return model.derived.get("completion")

    def check(self, source: Source) -> None:
        require_same_columns(source.layout, len(self.model.mean), self.model.names, self.model.grid)

    def dtype(self, source: Source) -> Float:
        return source.layout.dtype

    def work(self, source: Source) -> Work:
        count, width = self.model.components.shape
        dtype = source.layout.dtype
        seconds = mapping_work(source, count, dtype).row_seconds
        seconds += 2 * self.width * (count / source.resources.backend.rates.flops[dtype])
        row_bytes = (count + self.width) * BYTES[dtype]
        entries = count * width
        work = Work(seconds, 0, row_bytes, 16 * entries, self.label, operand_bytes=8 * entries)
        steps, completion = self._steps(dtype), self._completion()
        work = both(work, steps.cost(source)) if steps else work
        return completion.added_to(work, source) if completion else work

    def run(self, source: Source, data: Array = None) -> Array:
        """The map of every row. `data` is what the source was opened from."""
        self.check(source)
        if needs_gradient(data):
            # A source's blocks are detached, so autograd gets the tensor as one block.
            return self(Block(data.to_dense()))
        with source.resources.backend.active():
            return source.collect(self, self.width, self.dtype(source), self.work(source))


def _scores(arrays: ModelArrays, values: Array, out: Array | None = None) -> Array:
    backend, projection = arrays.backend, arrays.projection
    shift, remainder = arrays.centring(values)
    rows = backend.product_rows(values, arrays.dtype, projection.shape[1], shift is not None)
    tiles = operands(backend, values, shift, arrays.dtype, rows)
    parts = ((span, operand.times(projection)) for span, operand in tiles)
    return backend.stacked_less(parts, remainder, values.shape[0], out)


def _expanded(arrays: ModelArrays, scores: Array, out: Array | None) -> Array:
    return arrays.backend.affine(scores, arrays.expansion, arrays.dtype, out)


def _scores_and_errors(
    arrays: ModelArrays, values: Array, components: Array
) -> Iterator[tuple[Array, Array]]:
    """For each tile, the unwhitened scores and what the components leave of its rows."""
    backend = arrays.backend
    shift, remainder, factors = arrays.standardising
    rows = backend.tile_rows(values, arrays.dtype, 64)
    for _, tile in backend.tiles(values, shift, arrays.dtype, rows):
        tile -= remainder
        tile *= factors
        scores = backend.matmul(tile, components.mT)
        # The error is formed explicitly, because ‖x‖² − ‖scores‖² would cancel where it is small.
        tile -= backend.matmul(scores, components)
        yield scores, tile


def _row_squares(arrays: ModelArrays, rows: Array) -> Array:
    return arrays.backend.column_squares(rows.mT)


class Scores(RowMap):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.width = len(model.components)

    def _map(self, arrays: ModelArrays, block: Block) -> Array:
        return _scores(arrays, block.values, block.out)


class Reconstruction(RowMap):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.width = len(model.mean)

    def _map(self, arrays: ModelArrays, block: Block) -> Array:
        return _expanded(arrays, _scores(arrays, block.values), block.out)


class Inverse(Reconstruction):
    """From scores to the original units."""

    def check(self, source: Source) -> None:
        given, count = source.layout.n_columns, len(self.model.components)
        if given != count:
            raise ValueError(
                f"The scores have {given} columns, but the model has {count} components. Pass the "
                "output of transform."
            )
        names = tuple(map(str, source.layout.names or ()))
        for prefix, first in (("pca", 0), ("PC", 1)):
            ordered = tuple(f"{prefix}{first + number}" for number in range(count))
            if names != ordered and set(names) == set(ordered):
                raise ValueError(f"The scores' columns are out of order. Put {ordered[0]} first.")

    def _steps(self, dtype: Float) -> BlockSteps:
        return BlockSteps(dtype)

    def _column_names(self) -> None:
        return None

    def _completion(self) -> None:
        return None

    def _map(self, arrays: ModelArrays, block: Block) -> Array:
        values = block.values
        _, scores = next(arrays.backend.tiles(values, None, arrays.dtype, values.shape[0]))
        return _expanded(arrays, scores, block.out)


class SquaredErrors(RowMap):
    width = 1

    def _map(self, arrays: ModelArrays, block: Block) -> Array:
        tiles = _scores_and_errors(arrays, block.values, arrays.components)
        errors = [_row_squares(arrays, rest) for _, rest in tiles]
        return arrays.backend.stacked(errors)[:, None]


class HotellingT2(RowMap):
    width = 1

    def _map(self, arrays: ModelArrays, block: Block) -> Array:
        scores = _scores(arrays, block.values)
        whitened = scores if self.model.options.whiten else scores * arrays.whitening
        return _row_squares(arrays, whitened)[:, None]


class LogLikelihoods(RowMap):
    """Under a singular covariance: the density within its subspace, and −inf outside it."""

    width = 1

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._singular = gaussian.is_singular(model)
        self._normaliser = gaussian.log_normaliser(model)

    def _map(self, arrays: ModelArrays, block: Block) -> Array:
        model, xp, distances = self.model, arrays.backend.xp, []
        unit = model.noise_variance
        if self._singular:
            unit = model.rounding_limit(arrays.dtype)
            unit += ROUNDING_MARGIN * NEGLIGIBLE_TAIL * model.total_variance
        for scores, rest in _scores_and_errors(arrays, block.values, arrays.varying_components):
            within = _row_squares(arrays, scores * arrays.whitening)
            # Scaled before squaring, which could leave float32's range.
            outside = _row_squares(arrays, rest * unit**-0.5 if unit else rest)
            if self._singular:
                # The axes' own error leaves more of a row that lies far out along them.
                beyond = outside > (1 + within if unit else 0)
                distances.append(xp.where(beyond, xp.full_like(within, math.inf), within))
            else:
                distances.append(within + outside if unit else within)
        return (self._normaliser - arrays.backend.stacked(distances) / 2)[:, None]

    def _require_in_range(self, backend: Backend, rows: Array, dtype: Float) -> None:
        if not self._singular or backend.xp.any(backend.xp.isnan(rows)):
            super()._require_in_range(backend, rows, dtype)

    def mean(self, source: Source) -> float:
        self.check(source)
        total, count = source.reduce(self._total, add, self.work(source))
        return float(total / count)

    def _total(self, block: Block) -> np.ndarray:
        rows = to_numpy(self(block))
        return np.array([rows.sum(dtype=np.float64), len(rows)])
