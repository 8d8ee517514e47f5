"""A model's maps from rows to rows, each a function over blocks."""

from __future__ import annotations

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from xpca._backend import Backend, backend_of, is_sparse, to_numpy
from xpca._model import gaussian
from xpca._model.columns import require_same_columns
from xpca._model.gaps import Completion
from xpca._model.model import NEGLIGIBLE_TAIL, ROUNDING_MARGIN, Model
from xpca._operators.preprocessing import full_columns
from xpca._operators.tiles import operands, require_finite
from xpca._operators.work import mapping_work
from xpca._sources import Block, Source, Work
from xpca._sources.memory.arrays import result_type_of
from xpca._types import BYTES, Array, Float

# A mean within this many spreads in every column costs a few ε if it is taken off the scores
# instead, which saves a copy of each tile.
_HARMLESS_OFFSET = 32
_CHEAP_TO_SHIFT = 1 << 16


class _Forms:
    """A model's arrays on one backend and in one type, each made when first used."""

    def __init__(self, model: Model, backend: Backend, dtype: Float) -> None:
        # Not the model itself, which holds this object.
        self._model = replace(model)
        self.backend = backend
        self.dtype = dtype

    def _put(self, array: np.ndarray) -> Array:
        return self.backend.contiguous(array, self.dtype)

    @cached_property
    def _projection(self) -> np.ndarray:
        return self._model.projection.T

    @cached_property
    def projection(self) -> Array:
        return self._put(self._projection)

    def _centring(self, shifted: np.ndarray | bool) -> tuple[Array | None, Array]:
        mean = self._model.mean
        shift = (mean * shifted).astype(self.dtype)
        centre = self._put((mean - shift) @ self._projection.astype(self.dtype))
        return (self._put(shift) if np.any(shifted) else None), centre

    @cached_property
    def shifted(self) -> tuple[Array | None, Array]:
        """A row to subtract before projecting, and one to subtract after."""
        return self._centring(True)

    @cached_property
    def shifted_if_far(self) -> tuple[Array | None, Array]:
        model = self._model
        near = np.abs(model.mean) <= _HARMLESS_OFFSET * np.sqrt(model.column_variances)
        # Whitening a small component would magnify the rounding.
        mild = not model.options.whiten or model.variances[-1] > 1e-3 * model.variances[0]
        return self._centring(False) if near.all() and mild else self.shifted

    @cached_property
    def shifted_if_full(self) -> tuple[Array | None, Array]:
        return self._centring(full_columns(self._model.mean, self._model.column_variances))

    @cached_property
    def expansion(self) -> Array:
        """The matrix that takes scores back to the original units, with the mean as a last row."""
        model = self._model
        axes = model.components if model.scale is None else model.components * model.scale
        axes = axes * np.sqrt(model.variances)[:, None] if model.options.whiten else axes
        return self._put(np.concatenate([axes, model.mean[None]], dtype=self.dtype))

    @cached_property
    def standardising(self) -> tuple[Array, Array, Array]:
        """A shift, what it leaves of the mean, and the columns' factors."""
        mean = self._model.mean
        shift = mean.astype(self.dtype)
        return self._put(shift), self._put(mean - shift), self._put(1 / self._model.spread)

    @cached_property
    def components(self) -> Array:
        return self._put(self._model.components)

    @cached_property
    def varying_components(self) -> Array:
        """With zeros in place of the axes that have no variance."""
        model = self._model
        return self._put(model.components * (model.variances > 0)[:, None])

    @cached_property
    def whitening(self) -> Array:
        return self._put(self._model.whitening)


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
        backend, dtype = backend_of(block.values), result_type_of(block.values)
        # PyTorch's autograd refuses the tensors that were made in its inference mode.
        key = (backend, dtype, needs_gradient(block.values))
        forms = self.model.derived.get(key) or self.model.derived.setdefault(
            key, _Forms(self.model, backend, dtype)
        )
        with np.errstate(all="ignore"), backend.active():
            if (completion := self._completion()) and not is_sparse(block.values):
                block = completion(block)
            rows = self._map(forms, block)
            # NaN and infinity spread to every column of the result.
            if not backend.xp.isfinite(backend.xp.sum(rows[:, 0])):
                require_finite(block, self.model.names)
                self._require_in_range(backend, rows, dtype)
        return rows

    @abstractmethod
    def _map(self, forms: _Forms, block: Block) -> Array: ...

    def _require_in_range(self, backend: Backend, rows: Array, dtype: Float) -> None:
        if not backend.xp.all(backend.xp.isfinite(rows)):
            raise ValueError(f"The results overflow {dtype}. Use a larger unit or a wider type.")

    def _completion(self) -> Completion | None:
        """What fills the gaps of a row, for a model that was fitted with some."""
        model = self.model
        if model.options.missing == "impute" and "completion" not in model.derived:
            model.derived["completion"] = Completion(replace(model))
        return model.derived.get("completion")

    def check(self, source: Source) -> None:
        require_same_columns(source.layout, len(self.model.mean), self.model.names)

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
        completion = self._completion()
        return completion.added_to(work, source) if completion else work

    def run(self, source: Source, data: Array = None) -> Array:
        """The map of every row. `data` is what the source was opened from."""
        self.check(source)
        if needs_gradient(data):
            # A source's blocks are detached, so autograd gets the tensor as one block.
            return self(Block(data.to_dense()))
        with source.resources.backend.active():
            return source.collect(self, self.width, self.dtype(source), self.work(source))


def _scores(forms: _Forms, values: Array, out: Array | None = None) -> Array:
    backend, projection = forms.backend, forms.projection
    if is_sparse(values):
        shift, centre = forms.shifted_if_full
    elif math.prod(values.shape) < _CHEAP_TO_SHIFT:
        shift, centre = forms.shifted
    else:
        shift, centre = forms.shifted_if_far
    rows = backend.product_rows(values, forms.dtype, projection.shape[1], shift is not None)
    tiles = operands(backend, values, shift, forms.dtype, rows)
    parts = ((span, operand.times(projection)) for span, operand in tiles)
    return backend.stacked_less(parts, centre, values.shape[0], out)


def _expanded(forms: _Forms, scores: Array, out: Array | None) -> Array:
    return forms.backend.affine(scores, forms.expansion, forms.dtype, out)


def _split(forms: _Forms, values: Array, components: Array) -> Iterator[tuple[Array, Array]]:
    """For each tile, the unwhitened scores and what the components leave of its rows."""
    backend = forms.backend
    shift, remainder, factors = forms.standardising
    rows = backend.tile_rows(values, forms.dtype, 64)
    for _, tile in backend.tiles(values, shift, forms.dtype, rows):
        tile -= remainder
        tile *= factors
        scores = backend.matmul(tile, components.mT)
        # Subtracted, since ‖x‖² − ‖scores‖² would lose the small errors.
        tile -= backend.matmul(scores, components)
        yield scores, tile


def _row_squares(forms: _Forms, rows: Array) -> Array:
    return forms.backend.column_squares(rows.mT)


class Scores(RowMap):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.width = len(model.components)

    def _map(self, forms: _Forms, block: Block) -> Array:
        return _scores(forms, block.values, block.out)


class Reconstruction(RowMap):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.width = len(model.mean)

    def _map(self, forms: _Forms, block: Block) -> Array:
        return _expanded(forms, _scores(forms, block.values), block.out)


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

    def _completion(self) -> None:
        return None

    def _map(self, forms: _Forms, block: Block) -> Array:
        values = block.values
        _, scores = next(forms.backend.tiles(values, None, forms.dtype, values.shape[0]))
        return _expanded(forms, scores, block.out)


class SquaredErrors(RowMap):
    width = 1

    def _map(self, forms: _Forms, block: Block) -> Array:
        errors = [
            _row_squares(forms, rest) for _, rest in _split(forms, block.values, forms.components)
        ]
        return forms.backend.stacked(errors)[:, None]


class HotellingT2(RowMap):
    width = 1

    def _map(self, forms: _Forms, block: Block) -> Array:
        scores = _scores(forms, block.values)
        whitened = scores if self.model.options.whiten else scores * forms.whitening
        return _row_squares(forms, whitened)[:, None]


class LogLikelihoods(RowMap):
    """Under a singular covariance: the density within its subspace, and −inf outside it."""

    width = 1

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._singular = gaussian.is_singular(model)
        self._normaliser = gaussian.log_normaliser(model)

    def _map(self, forms: _Forms, block: Block) -> Array:
        model, xp, distances = self.model, forms.backend.xp, []
        unit = model.noise_variance
        if self._singular:
            unit = model.rounding_limit(forms.dtype)
            unit += ROUNDING_MARGIN * NEGLIGIBLE_TAIL * model.total_variance
        for scores, rest in _split(forms, block.values, forms.varying_components):
            within = _row_squares(forms, scores * forms.whitening)
            # Scaled before squaring, which could leave float32's range.
            outside = _row_squares(forms, rest * unit**-0.5 if unit else rest)
            if self._singular:
                # Further out along the components, their own error leaves more of a row.
                beyond = outside > (1 + within if unit else 0)
                distances.append(xp.where(beyond, xp.full_like(within, math.inf), within))
            else:
                distances.append(within + outside if unit else within)
        return (self._normaliser - forms.backend.stacked(distances) / 2)[:, None]

    def _require_in_range(self, backend: Backend, rows: Array, dtype: Float) -> None:
        if not self._singular or backend.xp.any(backend.xp.isnan(rows)):
            super()._require_in_range(backend, rows, dtype)

    def mean(self, source: Source) -> float:
        self.check(source)
        total, count = source.reduce(self._total, _add_totals, self.work(source))
        return total / count

    def _total(self, block: Block) -> tuple[float, int]:
        rows = to_numpy(self(block))
        return float(rows.sum(dtype=np.float64)), len(rows)


def _add_totals(left: tuple[float, int], right: tuple[float, int]) -> tuple[float, int]:
    return left[0] + right[0], left[1] + right[1]
