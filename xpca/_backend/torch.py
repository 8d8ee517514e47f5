"""PyTorch: products in the precision asked for, whatever the program has set for its own."""

from contextlib import AbstractContextManager
from typing import Any

import torch

from xpca._backend.base import Backend
from xpca._backend.gpu import GpuBackend
from xpca._types import Array


def torch_backend(xp: Any, device: Any) -> Backend:
    """The backend for tensors on the CPU or on a CUDA device."""
    if device.type == "cpu":
        return TorchBackend(xp, device)
    facts = torch.cuda.get_device_properties(device)
    return TorchGpuBackend(xp, device, (facts.major, facts.minor), facts.total_memory)


class TorchBackend(Backend):
    def active(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, enabled=False)

    def matmul(self, left: Array, right: Array) -> Array:
        if left.dtype == torch.float32 and self._rounds_float32():
            # The setting is the whole process's, and PyTorch has no way to lift it for one call.
            return (left.double() @ right.double()).float()
        return super().matmul(left, right)

    def _rounds_float32(self) -> bool:
        library = torch.backends.mkldnn if self.device.type == "cpu" else torch.backends.cuda
        if torch.__version__ >= "2.9":
            return library.matmul.fp32_precision not in ("none", "ieee")
        return torch.get_float32_matmul_precision() != "highest"


class TorchGpuBackend(GpuBackend, TorchBackend):
    def free_bytes(self) -> int:
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return torch.cuda.mem_get_info(self.device)[0] + cached

    def triangular_factor(self, matrix: Array) -> Array:
        return torch.linalg.qr(matrix, mode="r")[1]
