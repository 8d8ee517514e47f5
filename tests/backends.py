"""The array libraries and devices that the tests run on."""

from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import array_api_compat as compat
import numpy as np
import pytest

from xpca import _backend
from xpca._backend.gpu import GpuBackend

HOST = ["numpy", "strict", "strict-device1", "strict-no_float64", "strict-no_x64", "torch", "jax"]
GPU = ["cupy", "torch-cuda", "jax-gpu"]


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
    elif name.startswith("jax"):
        jax = pytest.importorskip("jax", reason="JAX is not installed")
        if name == "jax-gpu" and jax.default_backend() != "gpu":
            pytest.skip("JAX finds no GPU")
        sample = jax.numpy.zeros(1, device=jax.devices(name.partition("-")[2] or "cpu")[0])
    else:
        cupy = pytest.importorskip("cupy", reason="CuPy is not installed")
        if not cupy.is_available():
            pytest.skip("CuPy finds no GPU")
        sample = cupy.zeros(1)
    return Library(name, compat.array_namespace(sample), compat.device(sample))


def counting():
    """A context that records every call to CUDA. Only the stand-in for CUDA has one."""
    if not on_stand_in():
        pytest.skip("needs the stand-in for CUDA: run `make test-cuda`")
    return pytest.importorskip("cuda_on_cpu").counting


def on_stand_in() -> bool:
    load("cupy")
    runtime = pytest.importorskip("cupy").cuda.runtime
    return runtime.getDeviceProperties(0)["name"] == b"CUDA on CPU"


@contextmanager
def treated_as_gpu(name: str):
    """Gives "torch" or "jax", whose CPU arrays get their library's GPU backend meanwhile."""
    library = load(name)
    float64_backend = None if library.has_float64 else _backend.CPU
    if name == "jax":
        from xpca._backend.jax import JaxGpuBackend as Card
    else:
        from xpca._backend.torch import TorchGpuBackend

        class Card(TorchGpuBackend):
            """Replaces the calls that PyTorch has only for CUDA."""

            wait = GpuBackend.wait
            free_bytes = GpuBackend.free_bytes
            right_singular_pairs = GpuBackend.right_singular_pairs

            def float16_matmul(self, left, right):
                assert left.dtype == right.dtype == library.xp.float16
                return left.float() @ right.float()

    card = Card(library.xp, library.device, (9, 0), 1 << 30, float64_backend)
    with mock.patch.object(_backend, "_portable", return_value=card):
        yield library
