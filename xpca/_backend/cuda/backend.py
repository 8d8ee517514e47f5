"""CuPy on one card. This is the code that only a GPU can run."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import array_api_compat.cupy as xp
import cupy
import cupyx
import numpy as np
from cupy.cuda import cublas, runtime

from xpca._backend.cuda.discovery import cuda_backend
from xpca._backend.gpu import GpuBackend
from xpca._backend.link import PinnedStream, Staging, by_columns
from xpca._backend.sparse import is_sparse, on_host
from xpca._types import Array, Float

_LARGEST_INT = 2**31 - 1
_GEMM_TYPES = {
    "f": (runtime.CUDA_R_32F, cublas.CUBLAS_COMPUTE_32F),
    "d": (runtime.CUDA_R_64F, cublas.CUBLAS_COMPUTE_64F),
}


class CudaBackend(GpuBackend, Staging):
    """All work is queued on the calling thread's current stream of this card.

    CuPy's elementwise kernels walk along rows, so a column-ordered matrix is turned for them.
    """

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
        with self.device, cupyx.errstate(linalg="raise"):
            yield

    def serial_work(self, seconds: float) -> AbstractContextManager[Any]:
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
        with self.device:
            if is_sparse(array):
                return _sparse_on_card(array)
            if dtype and self.owns(array) and array.dtype != dtype and by_columns(array):
                return array.T.astype(dtype).T
            return super().asarray(array, dtype)

    def contiguous(self, array: Array, dtype: Float) -> Array:
        with self.device:
            return cupy.ascontiguousarray(self.asarray(array), dtype)

    def mark(self) -> Any:
        return cupy.cuda.get_current_stream().record(cupy.cuda.Event(disable_timing=True))

    def lane(self, size: int) -> PinnedStream:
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
            yield span, _elementwise(cupy.subtract, tile, offsets, dtype)

    def scale_rows(self, tile: Array, factors: Array) -> Array:
        return _elementwise(cupy.multiply, tile, factors[:, None], tile.dtype)

    def column_sums(self, matrix: Array) -> Array:
        ones = cupy.ones((matrix.shape[0], 1), matrix.dtype)
        return self.transposed_times(matrix, ones)[:, 0]

    def column_squares(self, matrix: Array) -> Array:
        return self.column_sums(_elementwise(cupy.multiply, matrix, matrix, matrix.dtype))

    def matmul(self, left: Array, right: Array) -> Array:
        # `@` would copy strided operands, and follow the process-wide TF32 switch.
        alike = left.dtype == right.dtype and left.shape[:-2] == right.shape[:-2]
        matrices = left.ndim == right.ndim in (2, 3) and left.shape[-1] == right.shape[-2]
        if not (alike and matrices and left.dtype.char in _GEMM_TYPES and left.size and right.size):
            return left @ right
        kind, compute = _GEMM_TYPES[left.dtype.char]
        return _gemm(left, right, kind, compute)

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

    def send(self, staged: np.ndarray, target: Array, after: Any) -> None:
        self._stream.wait_event(after)
        target.set(staged, stream=self._stream)
        self._stream.synchronize()

    def fetch(self, source: Array, staged: np.ndarray, after: Any) -> None:
        self._stream.wait_event(after)
        source.get(stream=self._stream, out=staged)


def _elementwise(ufunc: Any, matrix: Array, other: Array, dtype: Any) -> Array:
    """One kernel that casts `matrix` to the type of `other`, and the result to `dtype`."""
    turned = by_columns(matrix)
    left, right = (matrix.T, other.T) if turned else (matrix, other)
    result = ufunc(left, right, out=cupy.empty(left.shape, dtype), dtype=other.dtype)
    return result.T if turned else result


def _gemm(left: Array, right: Array, kind: int, compute: int) -> Array:
    """The product of two matrices or stacks. cuBLAS sees transposes, so `right` goes first."""
    (rows, inner), columns = left.shape[-2:], right.shape[-1]
    result = cupy.empty((*left.shape[:-1], columns), left.dtype)
    (right, turn_right, right_step), (left, turn_left, left_step) = _operand(right), _operand(left)
    one, zero = np.ones(1, left.dtype), np.zeros(1, left.dtype)
    stacked = left.ndim == 3

    def described(matrix: Array, step: int) -> tuple[int, ...]:
        between = [matrix.strides[0] // matrix.itemsize] if stacked else []
        return matrix.data.ptr, kind, step, *between

    (cublas.gemmStridedBatchedEx if stacked else cublas.gemmEx)(
        cupy.cuda.get_cublas_handle(),
        *(turn_right, turn_left, columns, rows, inner),
        one.ctypes.data,
        *described(right, right_step),
        *described(left, left_step),
        zero.ctypes.data,
        *described(result, columns),
        *left.shape[:-2],
        compute,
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
