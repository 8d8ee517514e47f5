"""JAX: products in full precision, and the budget and rates of the card that holds an array."""

from contextlib import AbstractContextManager
from types import ModuleType

import jax
import numpy as np

from xpca._backend.base import Backend
from xpca._backend.gpu import GpuBackend
from xpca._types import Array, Float

# What an accelerator that doesn't tell is taken to have.
_USUAL_BYTES = 16 << 30


def jax_backend(xp: ModuleType, device: jax.Device, float64_backend: Backend | None) -> Backend:
    if device.platform == "cpu":
        return JaxBackend(xp, device, float64_backend)
    # Only NVIDIA's cards have a compute capability such as "9.0".
    major, _, minor = getattr(device, "compute_capability", "").partition(".")
    capability = (int(major), int(minor)) if minor else (0, 0)
    total_bytes = (device.memory_stats() or {}).get("bytes_limit", _USUAL_BYTES)
    return JaxGpuBackend(xp, device, capability, total_bytes, float64_backend)


def has_float64() -> bool:
    """A program can turn this on and off at any time."""
    return jax.dtypes.canonicalize_dtype(np.float64) == np.float64


def first_device(array: Array) -> jax.Device:
    """Where the work on an array is done, also if it is sharded over several devices."""
    return min(array.sharding.addressable_devices, key=lambda device: device.id)


class JaxBackend(Backend):
    def active(self) -> AbstractContextManager[object]:
        # By default, a GPU rounds float32 operands to TF32. The setting is this thread's alone.
        return jax.default_matmul_precision("highest")

    def owns(self, array: Array) -> bool:
        return isinstance(array, jax.Array) and array.devices() == {self.device}

    def asarray(self, array: Array, dtype: Float | None = None) -> Array:
        if isinstance(array, jax.Array) and not self.owns(array):
            array = jax.device_put(array, self.device)
        return super().asarray(array, dtype)

    def matmul(self, left: Array, right: Array) -> Array:
        return jax.numpy.matmul(left, right, precision="highest")


class JaxGpuBackend(GpuBackend, JaxBackend):
    def free_bytes(self) -> int:
        stats = self.device.memory_stats() or {}
        return stats.get("bytes_limit", _USUAL_BYTES) - stats.get("bytes_in_use", 0)

    def float16_matmul(self, left: Array, right: Array) -> Array:
        return jax.numpy.matmul(left, right, precision="default", preferred_element_type=np.float32)

    # JAX's arrays can't be written to, so a sum isn't built up in panels.
    add_scatter = Backend.add_scatter
