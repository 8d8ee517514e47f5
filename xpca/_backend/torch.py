"""PyTorch: products in the precision asked for, whatever the program has set for its own."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from types import ModuleType

import torch

from xpca._backend.base import Backend
from xpca._backend.gpu import GpuBackend
from xpca._types import Array


def torch_backend(xp: ModuleType, device: torch.device, float64_backend: Backend | None) -> Backend:
    if device.type != "cuda":
        return TorchBackend(xp, device, float64_backend)
    facts = torch.cuda.get_device_properties(device)
    return TorchGpuBackend(xp, device, (facts.major, facts.minor), facts.total_memory)


class TorchBackend(Backend):
    def active(self) -> AbstractContextManager[object]:
        return torch.autocast(self.device.type, enabled=False)

    def matmul(self, left: Array, right: Array) -> Array:
        if left.dtype == torch.float32 and self._rounds_float32():
            # The setting is the whole process's, and PyTorch has no way to lift it for one call.
            return (left.double() @ right.double()).float()
        return left @ right

    def column_sums(self, matrix: Array) -> Array:
        return matrix.sum(dim=0)

    def _rounds_float32(self) -> bool:
        library = {"cpu": torch.backends.mkldnn, "cuda": torch.backends.cuda}.get(self.device.type)
        if library is None:
            return False
        if torch.__version__ >= "2.9":
            return library.matmul.fp32_precision not in ("none", "ieee")
        return torch.get_float32_matmul_precision() != "highest"


class TorchGpuBackend(GpuBackend, TorchBackend):
    out_of_memory = (torch.cuda.OutOfMemoryError,)

    @contextmanager
    def active(self) -> Iterator[None]:
        with super().active(), self.finishing():
            yield

    def wait(self) -> None:
        torch.cuda.current_stream(self.device).synchronize()

    def free_bytes(self) -> int:
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return torch.cuda.mem_get_info(self.device)[0] + cached

    def float16_matmul(self, left: Array, right: Array) -> Array:
        if torch.__version__ < "2.8":
            raise NotImplementedError
        return torch.bmm(left, right, out_dtype=torch.float32)

    def triangular_factor(self, matrix: Array) -> Array:
        return torch.linalg.qr(matrix, mode="r")[1]

    def right_singular_pairs(self, matrix: Array, count: int) -> tuple[Array, Array]:
        # The default, Jacobi's method, loses the small values of an ill-conditioned matrix.
        padded = torch.nn.functional.pad(matrix, (0, 0, 0, max(0, count - len(matrix))))
        return torch.linalg.svd(padded, full_matrices=False, driver="gesvd")[1:]
