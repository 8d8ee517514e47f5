"""A model's arrays on one backend and in one type, each made when it is first used."""

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from xpca._backend import Backend, is_sparse
from xpca._model.model import Model
from xpca._operators.preprocessing import columns_to_shift
from xpca._types import Array, Float

# A block of fewer values is always shifted, since that copy costs next to nothing.
_CHEAP_TO_SHIFT = 1 << 16
# Whitening a component with a smaller share of the largest variance would magnify its rounding.
_SMALL_VARIANCE = 1e-3
# A GPU's float32 kernels flush denormals to zero, which spoils data beyond these variances.
_GPU_VARIANCES = 1e-56, 1e56


class Centring(NamedTuple):
    """The mean, split into a part to subtract from the rows and a part to subtract from scores."""

    shift: Array | None
    remainder: Array


class ModelArrays:
    """All but `expansion` are for prepared blocks, which have only the kept columns."""

    def __init__(self, model: Model, backend: Backend, dtype: Float) -> None:
        # A copy, because the model itself caches this object.
        self._whole = replace(model)
        self._model = self._whole.of_prepared_rows()
        self._centrings: dict[tuple[bool, bool], Centring] = {}
        self.backend = backend
        can_widen = dtype != "float64" and backend.float64_backend is backend
        self.dtype: Float = "float64" if can_widen and self._is_beyond_float32() else dtype

    def _is_beyond_float32(self) -> bool:
        model = self._model
        if not self.backend.is_host and _has_extreme_unit(model):
            return True
        # Scaling and whitening divide by spreads, whose inverses may overflow though no score does.
        whitening = max(1, model.whitening.max()) if model.options.whiten else 1
        return float(whitening / model.spread.min()) > float(np.finfo("float32").max)

    def centring(self, values: Array) -> Centring:
        sparse = is_sparse(values)
        key = sparse, not sparse and math.prod(values.shape) < _CHEAP_TO_SHIFT
        return self._centrings.get(key) or self._centrings.setdefault(key, self._centring(*key))

    def _centring(self, sparse: bool, is_small: bool) -> Centring:
        model, variances = self._model, self._model.variances
        magnifies = model.options.whiten and variances[-1] <= _SMALL_VARIANCE * variances[0]
        always = not sparse and (is_small or magnifies)
        chosen = always or columns_to_shift(model.mean, model.column_variances, sparse)
        shift = (model.mean * chosen).astype(self.dtype)
        remainder = model.projection.astype(self.dtype) @ (model.mean - shift)
        return Centring(self._put(shift) if shift.any() else None, self._put(remainder))

    @cached_property
    def projection(self) -> Array:
        return self._put(self._model.projection.T)

    @cached_property
    def expansion(self) -> Array:
        """The matrix that takes scores back to the original units, with the mean as a last row."""
        model = self._whole
        axes = model.components * model.spread if model.is_scaled else model.components
        axes = axes * np.sqrt(model.variances)[:, None] if model.options.whiten else axes
        return self._put(np.concatenate([axes, model.mean[None]], dtype=self.dtype))

    @cached_property
    def standardising(self) -> tuple[Array, Array, Array]:
        """The mean in this type, what its rounding left, and the columns' factors."""
        mean = self._model.mean
        shift = mean.astype(self.dtype)
        return self._put(shift), self._put(mean - shift), self._put(1 / self._model.spread)

    @cached_property
    def components(self) -> Array:
        return self._put(self._model.components)

    @cached_property
    def varying_components(self) -> Array:
        """With zeros in place of the axes that have no variance."""
        return self._put(self._model.components * (self._model.variances > 0)[:, None])

    @cached_property
    def whitening(self) -> Array:
        return self._put(self._model.whitening)

    def _put(self, array: np.ndarray) -> Array:
        return self.backend.contiguous(array, self.dtype)


def _has_extreme_unit(model: Model) -> bool:
    variances = model.column_variances if model.is_scaled else np.array([model.total_variance])
    variances = variances[variances > 0]
    return bool(((variances < _GPU_VARIANCES[0]) | (variances > _GPU_VARIANCES[1])).any())
