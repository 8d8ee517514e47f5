"""CuPy on one card."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

import array_api_compat.cupy as xp
import cupy
import cupyx
import numpy as np
from cupy.cuda import cublas, runtime

from xpca._backend.base import Operand
from xpca._backend.cuda import kernels
from xpca._backend.cuda.discovery import cuda_backend
from xpca._backend.cuda.float16 import FusedFloat16Product
from xpca._backend.gpu import GpuBackend
from xpca._backend.link import PinnedStream, StagingBackend, is_by_columns
from xpca._backend.sparse import is_sparse, on_host
from xpca._types import Array, Float

_LARGEST_INT = 2**31 - 1
_DATA_TYPES = {"e": runtime.CUDA_R_16F, "f": runtime.CUDA_R_32F, "d": runtime.CUDA_R_64F}
_COMPUTE_TYPES = {"f": cublas.CUBLAS_COMPUTE_32F, "d": cublas.CUBLAS_COMPUTE_64F}


class CudaBackend(GpuBackend, StagingBackend):
    """All work is queued on the calling thread's current stream of this card.

    CuPy's elementwise kernels walk along rows, so a column-ordered matrix is transposed for them.
    """

    float16_product = FusedFloat16Product
    out_of_memory = (cupy.cuda.memory.OutOfMemoryError,)

    def __init__(self, index: int) -> None:
        facts = runtime.getDeviceProperties(index)
        capability = facts["major"], facts["minor"]
        super().__init__(xp, cupy.cuda.Device(index), capability, facts["totalGlobalMem"])

    def __reduce__(self) -> tuple[Callable[[str], object], tuple[str]]:
        return cuda_backend, (self.name,)

    @property
    def name(self) -> str:
        return f"cuda:{self.device.id}"

    def load_libraries(self) -> None:
        """CuPy loads its compiler and cuBLAS on first use. If one is missing, fail now."""
        with self.active():
            self.column_squares(cupy.ones((2, 2), "float32"))

    @contextmanager
    def active(self) -> Iterator[None]:
        with self.device, cupyx.errstate(linalg="raise"), self.finishing():
            yield

    def wait(self) -> None:
        cupy.cuda.get_current_stream().synchronize()

    def serial_work(self, seconds: float) -> AbstractContextManager[object]:
        # A check would stall each factorisation. A failed one shows in the step's residuals.
        return cupyx.errstate(linalg="ignore")

    def free_bytes(self) -> int:
        with self.device:
            pool = cupy.get_default_memory_pool()
            free = self.device.mem_info[0] + pool.free_bytes()
            limit = pool.get_limit()
            return min(free, limit - pool.used_bytes()) if limit else free

    def owns(self, array: Array) -> bool:
        return isinstance(array, cupy.ndarray) and array.device == self.device

    def asarray(self, array: Array, dtype: Float | None = None) -> Array:
        with self.device, self.finishing():
            if is_sparse(array):
                return _sparse_on_card(array)
            if not (dtype and self.owns(array) and array.dtype != dtype):
                return super().asarray(array, dtype)
            return _elementwise(kernels.convert, dtype, array)

    def contiguous(self, array: Array, dtype: Float) -> Array:
        with self.device, self.finishing():
            return cupy.ascontiguousarray(self.asarray(array, dtype))

    def record_event(self) -> cupy.cuda.Event:
        return cupy.cuda.get_current_stream().record(cupy.cuda.Event(disable_timing=True))

    def pinned_stream(self, size: int) -> PinnedStream:
        self.device.use()
        return _CudaPinnedStream(size)

    def tiles(
        self, values: Array, shift: Array | None, dtype: Float, rows: int
    ) -> Iterator[tuple[slice, Array]]:
        if shift is None:
            yield from super().tiles(values, shift, dtype, rows)
            return
        for start in range(0, values.shape[0], rows):
            span = slice(start, min(start + rows, values.shape[0]))
            tile = values[span].toarray() if is_sparse(values) else values[span]
            offsets = shift[None, :] if shift.ndim == 1 else shift[span]
            yield span, _elementwise(kernels.subtract, dtype, tile, offsets)

    def scale_rows(self, tile: Array, factors: Array) -> Array:
        return _elementwise(cupy.multiply, tile.dtype, tile, factors[:, None])

    def column_sums(self, matrix: Array) -> Array:
        ones = cupy.ones((matrix.shape[0], 1), matrix.dtype)
        return self.transposed_times(matrix, ones)[:, 0]

    def column_squares(self, matrix: Array) -> Array:
        return self.column_sums(_elementwise(cupy.multiply, matrix.dtype, matrix, matrix))

    def short_sums(
        self, values: Array, shift: Array | None, weights: Array | None, dtype: Float
    ) -> tuple[Array, Array]:
        if is_sparse(values):
            return super().short_sums(values, shift, weights, dtype)
        shift = cupy.zeros(1, dtype) if shift is None else shift
        return kernels.Shifted(values, shift).column_sums(weights)

    def short_transposed_times(self, tile: Array, other: Array) -> Array:
        if tile.dtype != "float32":
            return super().short_transposed_times(tile, other)
        return kernels.Shifted(tile, cupy.zeros(1, tile.dtype)).short_transposed_times(other)

    def shifted(self, values: Array, shift: Array | None, dtype: Float) -> Operand | None:
        # cuBLAS is faster wherever it can read the values as they are.
        if dtype != "float32" or is_sparse(values) or (shift is None and values.dtype == dtype):
            return None
        return kernels.Shifted(values, cupy.zeros(1, dtype) if shift is None else shift)

    def matmul(self, left: Array, right: Array) -> Array:
        # `@` would copy strided operands, and follow the process-wide TF32 switch.
        dtype = np.result_type(left.dtype, right.dtype)
        if dtype.char not in _COMPUTE_TYPES or not (left.size and right.size):
            return left @ right
        left, right = left.astype(dtype, copy=False), right.astype(dtype, copy=False)
        if left.ndim == 1:
            return self.matmul(left[None], right).squeeze(-min(2, right.ndim))
        if right.ndim == 1:
            return self.matmul(left, right[:, None])[..., 0]
        return _gemm(left, right, dtype)

    def float16_matmul(self, left: Array, right: Array) -> Array:
        return _gemm(left, right, np.dtype("float32"))

    def triangular_factor(self, matrix: Array) -> Array:
        # Householder QR can't fail, and checking that it didn't would stall every block.
        with cupyx.errstate(linalg="ignore"):
            return cupy.linalg.qr(matrix, mode="r")

    def leading_eigh(
        self, matrix: Array, count: int | Callable[[np.ndarray], int]
    ) -> tuple[np.ndarray, Array]:
        with self.active():
            return super().leading_eigh(matrix, count)


class _CudaPinnedStream(PinnedStream):
    def __init__(self, size: int) -> None:
        self.buffer = cupyx.empty_pinned(size, np.uint8)
        self._stream = cupy.cuda.Stream(non_blocking=True)

    def send(self, staged: np.ndarray, target: Array, after: cupy.cuda.Event) -> None:
        self._stream.wait_event(after)
        target.set(staged, stream=self._stream)
        self._stream.synchronize()

    def fetch(self, source: Array, staged: np.ndarray, after: cupy.cuda.Event) -> None:
        self._stream.wait_event(after)
        source.get(stream=self._stream, out=staged)


def _elementwise(kernel: Callable[..., Array], dtype: Float, *operands: Array) -> Array:
    """The kernel's result in `dtype`, in the memory order of the first operand."""
    if is_by_columns(operands[0]):
        return _elementwise(kernel, dtype, *(operand.T for operand in operands)).T
    return kernel(*operands, cupy.empty(operands[0].shape, dtype))


def _gemm(left: Array, right: Array, dtype: np.dtype) -> Array:
    """The product of two matrices or stacks. cuBLAS sees transposes, so `right` goes first."""
    (rows, inner), columns = left.shape[-2:], right.shape[-1]
    if inner != right.shape[-2]:
        raise ValueError(f"Can't multiply the shapes {left.shape} and {right.shape}.")
    stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    result = cupy.empty((*stack, rows, columns), dtype)
    right, right_operation, right_step = _operand(right)
    left, left_operation, left_step = _operand(left)
    one, zero = np.ones(1, dtype), np.zeros(1, dtype)

    def described(matrix: Array, step: int) -> tuple[int, ...]:
        between = cupy.broadcast_to(matrix, (*stack, *matrix.shape[-2:])).strides[:-2]
        kind = _DATA_TYPES[matrix.dtype.char]
        return matrix.data.ptr, kind, step, *(stride // matrix.itemsize for stride in between)

    (cublas.gemmStridedBatchedEx if stack else cublas.gemmEx)(
        cupy.cuda.get_cublas_handle(),
        *(right_operation, left_operation, columns, rows, inner),
        one.ctypes.data,
        *described(right, right_step),
        *described(left, left_step),
        zero.ctypes.data,
        *described(result, columns),
        *stack,
        _COMPUTE_TYPES[dtype.char],
        cublas.CUBLAS_GEMM_DEFAULT,
    )
    return result


def _operand(matrix: Array) -> tuple[Array, int, int]:
    """`matrix`, copied only if cuBLAS can't read it, with its operation and leading dimension."""
    rows, columns = matrix.shape[-2:]
    down, across = (stride // matrix.itemsize for stride in matrix.strides[-2:])
    if across == 1 and columns <= down <= _LARGEST_INT:
        return matrix, cublas.CUBLAS_OP_N, down
    if down == 1 and rows <= across <= _LARGEST_INT:
        return matrix, cublas.CUBLAS_OP_T, across
    return matrix.copy(order="C"), cublas.CUBLAS_OP_N, columns


def _sparse_on_card(matrix: Array) -> Array:
    from cupyx.scipy import sparse

    if not on_host(matrix):
        if matrix.data.device.id == runtime.getDevice():
            return matrix
        with matrix.data.device:
            matrix = matrix.get()
    # cuSPARSE multiplies no integers. CuPy casts them after the copy.
    dtype = "float32" if matrix.dtype == "float32" else "float64"
    moved = (sparse.csc_matrix if matrix.format == "csc" else sparse.csr_matrix)(
        matrix, dtype=dtype
    )
    moved.sum_duplicates()  # Sorts our own copy, once and not in every product.
    return moved
