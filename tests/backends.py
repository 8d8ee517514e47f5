"""The array libraries and devices that the tests run on."""

from dataclasses import dataclass
from typing import Any

import array_api_compat as compat
import numpy as np
import pytest

HOST = ["numpy", "strict", "strict-device1", "strict-no_float64", "strict-no_x64", "torch", "jax"]
GPU = ["cupy", "torch-cuda"]


@dataclass(frozen=True)
class Library:
    name: str
    xp: Any
    device: Any

    @property
    def has_float64(self) -> bool:
        return "float64" in self.xp.__array_namespace_info__().dtypes(device=self.device)

    def representable(self, values) -> np.ndarray:
        """`values` in NumPy, narrowed to what this device can hold."""
        values = np.asarray(values)
        if values.dtype.itemsize == 8 and not self.has_float64:
            return values.astype(f"{values.dtype.kind}4")
        return values

    def asarray(self, values):
        """A copy of `values` in this library, on this device."""
        return self.xp.asarray(np.array(self.representable(values), order="C"), device=self.device)

    def holds(self, array) -> bool:
        return compat.array_namespace(array) is self.xp and compat.device(array) == self.device


def load(name: str) -> Library:
    """The library of that name. Skips the test, with the reason, where it can't run."""
    if name == "numpy":
        sample = np.zeros(1)
    elif name.startswith("strict"):
        strict = pytest.importorskip("array_api_strict")
        sample = strict.zeros(1, device=strict.Device(name.partition("-")[2] or "CPU_DEVICE"))
    elif name.startswith("torch"):
        torch = pytest.importorskip("torch", reason="PyTorch is not installed")
        if name == "torch-cuda" and not torch.cuda.is_available():
            pytest.skip("PyTorch finds no GPU")
        sample = torch.zeros(1, device=name.partition("-")[2] or "cpu")
    elif name == "jax":
        sample = pytest.importorskip("jax.numpy", reason="JAX is not installed").zeros(1)
    else:
        cupy = pytest.importorskip("cupy", reason="CuPy is not installed")
        if not cupy.is_available():
            pytest.skip("CuPy finds no GPU")
        sample = cupy.zeros(1)
    return Library(name, compat.array_namespace(sample), compat.device(sample))
