"""Operations that the Array API lacks, for each array library and device."""

from collections.abc import Hashable
from functools import cache
from types import ModuleType
from typing import Any

import array_api_compat as compat
import numpy as np

from xpca._backend.base import Backend, Rates, to_numpy
from xpca._backend.cpu.backend import CPU
from xpca._backend.sparse import is_sparse
from xpca._types import Array

__all__ = ["CPU", "Backend", "Rates", "backend_named", "backend_of", "is_sparse", "to_numpy"]


def backend_of(array: Array) -> Backend:
    """The library and device that hold `array`."""
    if isinstance(array, np.ndarray | np.generic):
        return CPU
    if is_sparse(array):
        return backend_of(array.data)
    if compat.is_cupy_array(array):
        return backend_named(f"cuda:{array.device.id}")
    xp = compat.array_namespace(array)
    if compat.is_jax_array(array):
        from xpca._backend.jax import first_device, has_float64

        return _portable(xp, first_device(array), has_float64())
    device = compat.device(array)
    return _portable(xp, device, _has_float64(xp, device))


def backend_named(device: str) -> Backend:
    """The backend for "cpu", "cuda" or "cuda:N"."""
    if device == "cpu":
        return CPU
    from xpca._backend.cuda.discovery import cuda_backend

    return cuda_backend(device)


@cache
def _has_float64(xp: ModuleType, device: Hashable) -> bool:
    return "float64" in xp.__array_namespace_info__().dtypes(device=device)


@cache
def _portable(xp: ModuleType, device: Any, has_float64: bool) -> Backend:
    float64_backend = None if has_float64 else CPU
    if compat.is_torch_namespace(xp):
        from xpca._backend.torch import torch_backend

        return torch_backend(xp, device, float64_backend)
    if compat.is_jax_namespace(xp):
        from xpca._backend.jax import jax_backend

        return jax_backend(xp, device, float64_backend)
    return Backend(xp, device, float64_backend)
